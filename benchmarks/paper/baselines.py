"""Train the six networks of the paper's Table I side by side, on the same batches: baselines.py DATA RUNS

Training runs in cycles, each from the last one's weights and at half its rate, until a cycle improves no network's
validation. Each has a subdirectory of RUNS, which gets the last one's models. A second run resumes.
"""

import argparse
import json
import shutil
from pathlib import Path

import torch
from networks import JRN, DepthOnly, DetectorOnly, Eigen, FullMAE, Joint
from torch import nn

from jmod2.training.batches import TrainingConfig
from jmod2.training.losses import DepthLoss
from jmod2.training.tasks import DepthDetectionTask, ModelSpec
from jmod2.training.trainer import train

LEARNING_RATE = 1e-3
CHECKPOINT_INTERVAL = 1000  # steps
# At the default of 0.1, the running statistics of batches of 4 cover about 40 images, which makes evaluation noisy.
BATCH_NORM_MOMENTUM = 0.01
MIN_IMPROVEMENT = 0.02  # relative, per cycle


def create_networks():
    """The three variants of J-MOD² start from the same weights, so that only their losses differ."""
    networks = nn.ModuleDict({"jmod2": Joint(), "depth": DepthOnly(), "detector": DetectorOnly(), "eigen": Eigen()})
    networks.update({"full-mae": FullMAE(), "jrn": JRN(networks["eigen"])})
    for name in ("depth", "detector"):
        networks[name].load_state_dict(networks["jmod2"].state_dict())
    for layer in networks.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = BATCH_NORM_MOMENTUM
    return networks


def compute_total_loss(networks, batch):
    """The frozen stages are the same in every encoder, so they run once. JRN's loss includes Eigen's."""
    first_levels = networks["jmod2"].encoder.run_frozen_stages(batch.image)
    depth_loss = DepthLoss.with_sky(batch)
    return sum(
        network.compute_loss(batch, first_levels, depth_loss) for name, network in networks.items() if name != "eigen"
    )


class BaselinesTask(DepthDetectionTask):
    previous_checkpoint = None

    def __init__(self, data, pretrained):
        super().__init__([data], ModelSpec(create_networks, compute_total_loss), pretrained)

    def initialize_weights(self, networks):
        if self.previous_checkpoint:
            networks.load_state_dict(torch.load(self.previous_checkpoint)["network"])
            return
        for name, network in networks.items():
            if name != "full-mae":
                super().initialize_weights(network)

    def create_optimizer(self, networks, **options):
        """One parameter group per network, so that each one's gradient is clipped independently."""
        groups = [
            {"params": [value for key, value in network.named_parameters() if not key.startswith("eigen.")]}
            for network in networks.values()
        ]
        return torch.optim.AdamW(groups, **options)

    def compute_validation_metrics(self, networks, device):
        metrics = {}
        for name, network in networks.items():
            for key, value in super().compute_validation_metrics(network, device).items():
                metrics[f"{name}/{key}"] = value
        return metrics


def get_validation_errors(cycle_directory):
    """Each network's error at the end of a cycle: its depth's RMSE, and one minus its boxes' F1 score."""
    metrics = json.loads((cycle_directory / "history.json").read_text())[-1]
    errors = {name: metrics[f"{name}/rmse"] for name in ("jmod2", "depth", "eigen", "full-mae", "jrn")}
    for name in ("jmod2", "detector"):
        precision, recall = metrics[f"{name}/precision"], metrics[f"{name}/recall"]
        errors[f"{name} boxes"] = 1 - 2 * precision * recall / max(precision + recall, 1e-9)
    return errors


def train_until_converged(task, options):
    previous_errors = None
    for cycle in range(options.cycles):
        directory = options.runs / f"cycle-{cycle}"
        directory.mkdir(parents=True, exist_ok=True)
        config = TrainingConfig(options.steps, options.batch, LEARNING_RATE / 2**cycle, cycle)
        for metrics in train(task, directory, config, None, CHECKPOINT_INTERVAL, options.workers):
            print({key: round(value, 3) for key, value in metrics.items()}, flush=True)
        for model in directory.glob("*.onnx"):
            shutil.copy(model, options.runs)
        errors = get_validation_errors(directory)
        print(f"Cycle {cycle}:", {name: round(error, 3) for name, error in errors.items()}, flush=True)
        if previous_errors and all(errors[name] > (1 - MIN_IMPROVEMENT) * previous_errors[name] for name in errors):
            return
        previous_errors, task.previous_checkpoint = errors, directory / "checkpoint.pt"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--steps", type=int, default=12000, help="Per cycle")
    parser.add_argument("--cycles", type=int, default=10, help="At most")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0, help="Processes that load data")
    parser.add_argument("--encoder", type=Path, help="ImageNet weights, in place of the hub's")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    train_until_converged(BaselinesTask(options.data, options.encoder or True), options)
