"""Quantisation-aware training: the integer network learns to give the outputs of the float one."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from jmod2.training.batches import BatchRequest, TrainingConfig
from jmod2.training.export import load_weights
from jmod2.training.network import Output
from jmod2.training.quantization import QuantizedNetwork
from jmod2.training.refiner import Refiner, RefinerPrediction
from jmod2.training.refiner_losses import MAX_SCORED_LOG_DEPTH, RefinerBatch
from jmod2.training.tasks import TrainingTask

CALIBRATION_BATCH_SIZE = 48
CALIBRATION_BUFFER_SIZE = 1000  # samples to draw from, if they are rendered
MIN_PROBABILITY = 0.003  # below which the logarithm of a probability flattens


def _compress_probability(probability: Tensor) -> Tensor:
    """Its logarithm, because the free range and the speed zones depend on small probabilities."""
    return (probability + MIN_PROBABILITY).log()


def _weigh_outputs(outputs: Output | RefinerPrediction) -> list[Tensor]:
    """The quantities whose mean absolute errors add up to the loss."""
    if isinstance(outputs, Output):
        return [2 * outputs.log_depth, outputs.sky.sigmoid(), outputs.obstacle.sigmoid(), 2 * outputs.grid]
    return [
        5 * outputs.maps[:, 0].clamp(max=MAX_SCORED_LOG_DEPTH),
        3 * outputs.maps[:, 1:].sigmoid(),
        2 * _compress_probability(outputs.nearest_logits.softmax(1)),
        0.3 * _compress_probability(outputs.moving_logit.sigmoid()),
        _compress_probability(outputs.collision_logits.sigmoid()),
    ]


class DistillationTask:
    """Quantises the network of `weights_file` on the samples of `task`. Only the validation uses their ground truth."""

    def __init__(self, task: TrainingTask, weights_file: Path) -> None:
        self.name = task.name
        self.training = task.training
        self._task = task
        self._teacher = task.create_network().eval()
        load_weights(self._teacher, weights_file)

    def _prepare_inputs(self, batch: list[Tensor]) -> list[Tensor]:
        return RefinerBatch(*batch).augment_samples().inputs if isinstance(self._teacher, Refiner) else batch[:1]

    def create_network(self) -> nn.Module:
        config = TrainingConfig(1, CALIBRATION_BATCH_SIZE, rate=0, seed=0, buffer=CALIBRATION_BUFFER_SIZE)
        request = BatchRequest(config, range(1), 0, 1, 0, torch.device("cpu"))
        return QuantizedNetwork(self._teacher, self._prepare_inputs(next(self.training.iterate_batches(request))))

    def initialize_weights(self, network: Any) -> None:
        """It starts as the teacher, rounded."""

    def create_optimizer(self, network: nn.Module, **options: Any) -> torch.optim.Optimizer:
        return torch.optim.AdamW(network.parameters(), **options | {"weight_decay": 0})

    def compute_loss(self, network: nn.Module, batch: list[Tensor]) -> Tensor:
        inputs = self._prepare_inputs(batch)
        with torch.no_grad():
            targets = self._teacher.to(inputs[0].device, memory_format=torch.channels_last)(*inputs)
        pairs = zip(_weigh_outputs(network(*inputs)), _weigh_outputs(targets), strict=True)
        return torch.stack([(output - target).abs().mean() for output, target in pairs]).sum()

    def compute_validation_metrics(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        return self._task.compute_validation_metrics(network, device)
