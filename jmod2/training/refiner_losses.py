"""The refiner's loss and validation metrics."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import binary_cross_entropy_with_logits

from jmod2.perception.collision_risk import COLLISION_RADIUS
from jmod2.perception.refiner import FREE_RANGE_RISK
from jmod2.perception.refiner_inputs import PARALLAX_CHANNEL, DepthFeatures
from jmod2.training.clips import MOVING_LABEL
from jmod2.training.collision_head import (
    CLEAR_RADIUS,
    compute_collision_loss,
    compute_plane_index,
    find_collisions,
)
from jmod2.training.losses import compute_edge_loss
from jmod2.training.refiner import (
    LEVEL,
    RefinerPrediction,
    compute_filled_log_depth,
    compute_plane_offsets,
)

MAX_LOG_DEPTH = math.log(80)
MAX_SCORED_LOG_DEPTH = math.log(40)
THIN_WEIGHT = 3.0  # added to the loss weight of a cell whose nearest surface is thin
THIN_RATIO = 1.3  # of inverse depths, by which a thin surface stands out from its background
FOREGROUND_WEIGHT = 1.5  # added to the depth loss weight of a pixel on a pole or a moving object
MOVING_WEIGHT = 3.0  # of the loss on the mask of moving objects, which few cells contribute to
COLLISION_WEIGHT = 5.0
ALARM_PROBABILITY = 0.2  # of a collision, at which the validation metrics are taken
NEAR_RANGE = 8.0  # m within which the free range matters
INVERTED_SAMPLE_PERIOD = 16  # one sample in so many is upside down
SCENE_SCALES = 1.0, 0.5, 1.0, 0.3, 0.7, 1.0, 0.4  # which the samples of a batch cycle through
# Of the distance from the depths that geometry gives. A free estimate learns the simulator's scenes, not real ones.
DEVIATION_WEIGHT = 0.5
GEOMETRIC_DEPTHS = [DepthFeatures._fields.index(name) for name in ("measured", "matched")]


class RefinerBatch(NamedTuple):
    """`RefinerInputs`, and their ground truth."""

    image: Tensor
    features: Tensor
    volume: Tensor
    spacing: Tensor
    log_depth: Tensor  # infinite for sky
    labels: Tensor  # 0 for ground and sky, 1 for a static obstacle, MOVING_LABEL for a moving one
    nearest_inverse_depth: Tensor

    @property
    def log_focal_ratio(self) -> Tensor:
        return self.volume[:, -1, 0, 0]

    @property
    def inputs(self) -> list[Tensor]:
        return [*(tensor.to(torch.float32, memory_format=torch.channels_last) for tensor in self[:3]), self.spacing]

    def augment_samples(self) -> "RefinerBatch":
        batch = self.mirror_samples()
        batch.scale_scenes()
        return batch

    def mirror_samples(self) -> "RefinerBatch":
        """A copy with half of the samples mirrored left to right, and a few top to bottom."""
        batch = RefinerBatch(*(tensor.clone() for tensor in self))
        for axis, samples in enumerate((slice(0, None, 2), slice(1, None, INVERTED_SAMPLE_PERIOD))):
            for tensor in batch:
                if tensor is not batch.spacing:
                    tensor[samples] = tensor[samples].flip(-1 - axis)
            batch.volume[samples, PARALLAX_CHANNEL + axis : -2 : 3] *= -1
        return batch

    def scale_scenes(self) -> None:
        """Shrink some near scenes and their baselines in place, which changes no image. Few worlds are within 1 m.

        Scenes beyond `MEAN_LOG_DEPTH` keep their size, because a cable's apparent width is a cue to its range.
        """
        scales = self.spacing.new_tensor(np.resize(SCENE_SCALES, len(self.spacing)))
        scales[self.features[:, LEVEL, 0, 0] > 0] = 1
        self.spacing[:, 0] /= scales
        scales = scales[:, None, None]
        self.features[:, LEVEL] += scales.log() / 2
        self.volume[:, -2] -= scales.log() / 2
        self.log_depth.add_(scales.log())
        self.nearest_inverse_depth.div_(scales)


def _run_network(network: nn.Module, batch: RefinerBatch) -> RefinerPrediction:
    with torch.autocast(batch.image.device.type, torch.bfloat16, enabled=batch.image.is_cuda):
        return RefinerPrediction(*network(*batch.inputs))


def _open_map(values: Tensor, rows: int, columns: int) -> Tensor:
    """Morphological opening, which removes peaks narrower than the window."""
    window = (rows, columns), 1, (rows // 2, columns // 2)
    return functional.max_pool2d(-functional.max_pool2d(-values, *window), *window)


def _find_correct_pixels(log_depth: Tensor, is_predicted_sky: Tensor, truth: Tensor) -> Tensor:
    is_close = (log_depth - truth.clamp(max=MAX_LOG_DEPTH)).abs() < math.log(1.25)
    return torch.where(is_predicted_sky, truth > MAX_SCORED_LOG_DEPTH, is_close & truth.isfinite())


def _find_thin_cells(inverse_depth: Tensor) -> Tensor:
    return (inverse_depth > 1 / NEAR_RANGE) & (inverse_depth > THIN_RATIO * _open_map(inverse_depth, 3, 3))


def _find_moving_cells(batch: RefinerBatch) -> Tensor:
    return functional.avg_pool2d((batch.labels[:, None] == MOVING_LABEL).float(), 2)


def _compute_depth_loss(maps: Tensor, batch: RefinerBatch) -> Tensor:
    log_depth, confidence, sky, obstacle = maps.unbind(1)
    is_sky = batch.log_depth.isinf()
    truth = batch.log_depth.float().clamp(max=MAX_LOG_DEPTH)
    is_upright = functional.max_pool2d(truth, (7, 1), 1, (3, 0)) < truth + 0.1
    is_pole = (-_open_map(-truth, 1, 25) > truth + 0.4) & is_upright & (truth < math.log(10))
    weight = (1 + FOREGROUND_WEIGHT * (is_pole | (batch.labels == MOVING_LABEL))) * ~is_sky
    error = (log_depth - truth).abs()
    is_correct = _find_correct_pixels(log_depth, sky > 0, batch.log_depth.float())
    offsets = batch.features[:, GEOMETRIC_DEPTHS].float()
    change = log_depth - compute_filled_log_depth(batch.features.float())[:, 0]
    deviation = (change - offsets.amax(1).relu()).relu() + (offsets.amin(1).clamp(max=0) - change).relu()
    return (
        DEVIATION_WEIGHT * (deviation * ~is_sky * (batch.labels != MOVING_LABEL)).mean()
        # Under a square root, one outlier does not drag a whole surface between two depths.
        + (weight * (0.7 * (error + 0.03).sqrt() + 0.5 * error)).mean()
        + 0.1 * compute_edge_loss(log_depth, truth, ~is_sky)
        + 0.3 * binary_cross_entropy_with_logits(confidence, is_correct.float())
        + 0.7 * binary_cross_entropy_with_logits(sky, is_sky.float())
        + 0.3 * binary_cross_entropy_with_logits(obstacle, (batch.labels > 0).float())
    )


def _compute_nearest_loss(logits: Tensor, batch: RefinerBatch) -> Tensor:
    """Cross-entropy over the planes, and of whether each plane is free, which calibrates the distribution's tail."""
    truth = batch.nearest_inverse_depth[:, None].float()
    offsets = compute_plane_offsets(compute_plane_index(truth, batch.spacing))
    log_probabilities = logits.log_softmax(1)
    cross_entropy = -((1 - offsets.abs()).relu() * log_probabilities).sum(1, keepdim=True)
    # The probability that the surface lies on each plane or beyond it.
    free = log_probabilities.exp().cumsum(1).clamp(1e-6, 1 - 1e-6)
    is_free = (1 - offsets).clamp(0, 1)
    ordinal_loss = -(is_free * free.log() + (1 - is_free) * (1 - free).log()).mean(1, keepdim=True)
    weight = 1 + THIN_WEIGHT * _find_thin_cells(truth)
    # The second term keeps the logits far inside MAX_LOGIT.
    return (weight * (0.25 * cross_entropy + 2.5 * ordinal_loss)).mean() + 1e-5 * logits.amax(1).square().mean()


def compute_refiner_loss(network: nn.Module, batch: RefinerBatch) -> Tensor:
    maps, nearest_logits, moving_logit, collision_logits = _run_network(network, batch)
    return (
        _compute_depth_loss(maps, batch)
        + _compute_nearest_loss(nearest_logits, batch)
        + MOVING_WEIGHT * binary_cross_entropy_with_logits(moving_logit, _find_moving_cells(batch))
        + COLLISION_WEIGHT
        * compute_collision_loss(collision_logits, batch.nearest_inverse_depth, batch.log_focal_ratio)
    )


def _evaluate_batch(network: nn.Module, batch: RefinerBatch) -> dict[str, tuple[Tensor, Tensor]]:
    """For each metric, where its condition holds and where it is scored."""
    maps, logits, moving_logit, collision_logits = _run_network(network, batch)
    truth = batch.log_depth.float()
    is_scored = truth < MAX_SCORED_LOG_DEPTH
    filled = compute_filled_log_depth(batch.features.float())[:, 0]
    nearest = batch.nearest_inverse_depth[:, None].float()
    is_near = nearest > 1 / NEAR_RANGE
    is_thin = _find_thin_cells(nearest)
    probabilities = logits.softmax(1)
    free_index = (probabilities.cumsum(1) < 1 - FREE_RANGE_RISK).sum(1, keepdim=True)
    overshoots = free_index < compute_plane_index(nearest / 1.1, batch.spacing) - 0.5
    offsets = compute_plane_offsets(compute_plane_index(nearest, batch.spacing))
    is_moving = _find_moving_cells(batch) > 0.5
    is_collision, is_close = (
        find_collisions(batch.nearest_inverse_depth, batch.log_focal_ratio, radius)
        for radius in (COLLISION_RADIUS, CLEAR_RADIUS)
    )
    is_alarm = collision_logits.sigmoid() > ALARM_PROBABILITY
    return {
        "collision_recall": (is_alarm, is_collision),
        "false_alarms": (is_alarm, ~is_close),
        "delta1_before": (_find_correct_pixels(filled, torch.zeros_like(is_scored), truth), is_scored),
        "delta1": (_find_correct_pixels(maps[:, 0], maps[:, 2] > 0, truth), is_scored),
        "overshoot": (overshoots, is_near),
        "tight": (free_index < compute_plane_index(nearest / 0.6, batch.spacing), is_near),
        "thin_overshoot": (overshoots, is_thin),
        "thin_recall": ((probabilities * (offsets.abs() < 1.5)).sum(1, keepdim=True) > 0.4, is_thin),
        "moving_iou": ((moving_logit > 0) & is_moving, (moving_logit > 0) | is_moving),
    }


def compute_refiner_metrics(network: nn.Module, batches: Iterable[RefinerBatch]) -> dict[str, float]:
    """Fractions of the scored pixels or cells in all `batches`."""
    counts: dict[str, Tensor] = defaultdict(lambda: torch.zeros(2, dtype=torch.int64))
    for batch in batches:
        for name, (condition, is_scored) in _evaluate_batch(network, batch).items():
            counts[name] += torch.stack([(condition & is_scored).sum(), is_scored.sum()]).cpu()
    return {name: float(count[0] / count[1].clamp(min=1)) for name, count in counts.items()}
