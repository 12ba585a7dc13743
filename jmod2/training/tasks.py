"""The training tasks: each network with its data, loss and validation metrics."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from jmod2.evaluation.metrics import average_metrics, compute_depth_metrics
from jmod2.evaluation.paper_metrics import MetricAccumulator
from jmod2.io.images import MASK_OBSTACLE, MASK_SKY
from jmod2.perception.inference import Prediction, get_focal_ratio
from jmod2.sim.textures import Textures
from jmod2.training.batches import BatchSource, StoredBatches
from jmod2.training.dataset import FrameDataset, Sample
from jmod2.training.losses import compute_joint_loss, compute_published_loss
from jmod2.training.muon import Muon
from jmod2.training.network import ExportWrapper, JMod2
from jmod2.training.refiner import Refiner
from jmod2.training.refiner_dataset import SimulatedClips, StoredClips
from jmod2.training.refiner_losses import RefinerBatch, compute_refiner_loss, compute_refiner_metrics
from jmod2.training.vgg19_model import JMod2Vgg19
from jmod2_planner.common.errors import InputError

MAX_VALIDATION_WORLDS = 30


class TrainingTask(Protocol):
    name: str

    @property
    def training(self) -> BatchSource: ...

    def create_network(self) -> nn.Module: ...

    def initialize_weights(self, network: Any) -> None:
        """Set the initial weights of a new network."""

    def create_optimizer(self, network: nn.Module, **options: Any) -> torch.optim.Optimizer: ...

    def compute_loss(self, network: nn.Module, batch: list[Tensor]) -> Tensor: ...

    def compute_validation_metrics(self, network: nn.Module, device: torch.device) -> dict[str, float]: ...


class ModelSpec(NamedTuple):
    """A single-image network, and its loss on a batch."""

    network: Callable[[], nn.Module]
    loss: Callable[[nn.Module, Sample], Tensor]


MODEL_SPECS = {
    "compact": ModelSpec(JMod2, lambda network, batch: compute_joint_loss(network(batch.image), batch)),
    "paper": ModelSpec(JMod2Vgg19, lambda network, batch: compute_published_loss(network(batch.image), batch)),
}


def _split_worlds(directories: Sequence[Path], part: str) -> tuple[list[Path], list[Path]]:
    """The training and validation worlds among those with the subdirectory `part`. One in fifty validates."""
    worlds = [path.parent for directory in directories for path in sorted(directory.glob(f"[!.]*/{part}"))]
    if len(worlds) < 2:
        raise InputError(f"{directories[0]} holds fewer than two worlds. Make them with `jmod2 dataset`.")
    validation_worlds = worlds[::50][:MAX_VALIDATION_WORLDS]
    return [world for world in worlds if world not in validation_worlds], validation_worlds


class DepthDetectionTask:
    """J-MOD², on frames with depth and masks. `pretrained` may be a file of ImageNet weights, in the hub's place."""

    name = "jmod2"

    def __init__(self, data: Sequence[Path], spec: ModelSpec, pretrained: Path | bool) -> None:
        training, self._validation = map(FrameDataset, _split_worlds(data, "mask"))
        self.training = StoredBatches(training)
        self._spec = spec
        self._pretrained = pretrained

    def create_network(self) -> nn.Module:
        return self._spec.network()

    def initialize_weights(self, network: Any) -> None:
        if self._pretrained:
            network.encoder.load_pretrained(None if self._pretrained is True else self._pretrained)

    def create_optimizer(self, network: nn.Module, **options: Any) -> torch.optim.Optimizer:
        return torch.optim.AdamW(network.parameters(), **options)

    def compute_loss(self, network: nn.Module, batch: list[Tensor]) -> Tensor:
        return self._spec.loss(network, Sample(*batch))

    def compute_validation_metrics(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        """Single-image depth, sky and box metrics."""
        deployed = ExportWrapper(network)
        frame_metrics = []
        accumulator = MetricAccumulator()
        for frame in map(self._validation.__getitem__, range(len(self._validation))):
            outputs = [output[0].cpu().numpy() for output in deployed(torch.from_numpy(frame.image[None]).to(device))]
            prediction = Prediction.from_outputs(outputs, get_focal_ratio(frame.camera), frame.camera.size)
            sky = float(np.mean((prediction.sky > 0.5) != (frame.mask == MASK_SKY)))
            frame_metrics.append(compute_depth_metrics(prediction.depth, frame.depth) | {"sky_error": sky})
            accumulator.add_frame(prediction.depth, prediction.boxes, frame.depth, frame.mask == MASK_OBSTACLE)
        return average_metrics(frame_metrics) | {
            name: accumulator.compute_metrics().get(name, 0.0) for name in ("precision", "recall")
        }


class RefinerTask:
    """The refiner, on clips."""

    name = "refiner"

    def __init__(self, training: BatchSource, validation: Iterable[list[Tensor]]) -> None:
        self.training = training
        self._validation = validation

    @classmethod
    def from_directories(cls, data: Sequence[Path]) -> "RefinerTask":
        training, validation = map(StoredClips, _split_worlds(data, "clues"))
        return cls(StoredBatches(training), validation)

    @classmethod
    def from_simulator(cls, textures: Textures, seed: int, workers: int) -> "RefinerTask":
        clips = SimulatedClips(textures, seed)
        return cls(clips, clips.render_validation_batches(workers))

    def create_network(self) -> nn.Module:
        return Refiner()

    def initialize_weights(self, network: Refiner) -> None:
        """It starts close to the filled depth as it is."""

    def create_optimizer(self, network: nn.Module, **options: Any) -> torch.optim.Optimizer:
        return Muon(network, **options)

    def compute_loss(self, network: nn.Module, batch: list[Tensor]) -> Tensor:
        return compute_refiner_loss(network, RefinerBatch(*batch).augment_samples())

    def compute_validation_metrics(self, network: nn.Module, device: torch.device) -> dict[str, float]:
        batches = (RefinerBatch(*(tensor.to(device) for tensor in batch)) for batch in self._validation)
        return compute_refiner_metrics(network, batches)


def create_task(data: Sequence[Path], network: str, pretrained: Path | bool) -> TrainingTask:
    if network == "refiner" or any(data[0].glob("*/clues")):
        return RefinerTask.from_directories(data)
    return DepthDetectionTask(data, MODEL_SPECS[network], pretrained)
