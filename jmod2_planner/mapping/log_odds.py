"""A voxel's log-odds: their encoding, the label that they give, and their update by a scan's marks.

NaN is unknown. A magnitude of `PREDICTION` or `STALE` is a prediction, and any other value is measured.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, LogOdds, VoxelKeys
from jmod2_planner.common.bits import count_trailing_zeros
from jmod2_planner.common.jit import inlined, kernel, lean
from jmod2_planner.mapping.ray_casting import INVALIDATED, LOW_PRECISION_HIT, MISS, PREDICTED_HIT, RETRACTED
from jmod2_planner.mapping.scan import ASSUMED_FREE, FREE, OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import CELL_KEYS


class SensorModel(NamedTuple):
    """The log-odds that a hit and a miss add, and the limits to which their sum is clamped."""

    hit: np.float32
    miss: np.float32
    lower_clamp: np.float32
    upper_clamp: np.float32


OCTOMAP_MODEL = SensorModel(*(np.float32(math.log(p / (1 - p))) for p in (0.7, 0.4, 0.1192, 0.971)))
# Two hits outweigh any run of misses, and seven misses any run of hits.
FLIGHT_MODEL = SensorModel(*map(np.float32, (0.85, -0.4, -1.0, 2.5)))
# The log-odds of a prediction. Predictions replace each other, and any measurement outweighs them.
PREDICTION = np.float32(2**-10)
# Replaces `PREDICTION` where the voxel was measured as free before it was loaded or evicted. Odometry has drifted
# since, so in flight it behaves as a prediction, but it is exported as free. No float lies between the two.
STALE = np.nextafter(PREDICTION, np.float32(0))
# The log-odds that a retraction subtracts from a voxel that was hit only once. Such hits are often outliers behind
# depth edges, and close gaps.
RETRACTION_STEP = np.float32(0.3)
# The log-odds that an evicted voxel is restored with. `quantize_log_odds` gives indices into these two.
QUANTIZED_LOG_ODDS = np.array(
    [np.nan, -STALE, -PREDICTION, STALE, PREDICTION, FLIGHT_MODEL.hit, 2 * FLIGHT_MODEL.hit], np.float32
)
QUANTIZED_MEASURED_LABELS = np.array([UNKNOWN, FREE, UNKNOWN, OCCUPIED, OCCUPIED, OCCUPIED, OCCUPIED], np.int8)


@inlined
def _compute_label(log_odds: Any) -> int:
    is_assumed_free = (log_odds == -PREDICTION) | (log_odds == -STALE)
    return OCCUPIED * (log_odds >= 0) + ASSUMED_FREE * is_assumed_free + UNKNOWN * (log_odds != log_odds)


@kernel
def compute_labels(log_odds: LogOdds) -> Labels:
    labels = np.empty(log_odds.size, np.int8)
    for index, value in enumerate(log_odds.ravel()):
        labels[index] = _compute_label(value)
    return labels.reshape(log_odds.shape)


@kernel
def compute_measured_labels(log_odds: LogOdds) -> Labels:
    """The labels for export, in which predicted free space is unknown. A predicted obstacle stays occupied."""
    labels = np.empty(log_odds.size, np.int8)
    for index, value in enumerate(log_odds.ravel()):
        labels[index] = OCCUPIED * (value >= 0) + UNKNOWN * ((value != value) | (value == -PREDICTION))
    return labels.reshape(log_odds.shape)


@kernel
def quantize_log_odds(log_odds: LogOdds) -> Array:
    """Each voxel's index into `QUANTIZED_LOG_ODDS`, which keeps predictions, single hits and repeated hits apart."""
    indices = np.empty(log_odds.size, np.int8)
    for index, value in enumerate(log_odds.ravel()):
        occupied_index = 3 if value == STALE else 4 if value == PREDICTION else 5 if value <= FLIGHT_MODEL.hit else 6
        indices[index] = occupied_index if value >= 0 else 2 if value == -PREDICTION else 1 if value < 0 else 0
    return indices.reshape(log_odds.shape)


@inlined
def _apply_mark(old: Any, mark: int, model: SensorModel) -> tuple[Any, Any]:
    """A voxel's new log-odds, and whether its label has changed. It has no branch, so that its loop vectorises."""
    is_stale = abs(old) == STALE
    is_measured = (abs(old) > PREDICTION) | (abs(old) < STALE)
    total = (old if is_measured else np.float32(0)) + (model.hit if mark > MISS else model.miss)
    total = model.lower_clamp if total < model.lower_clamp else total
    total = model.upper_clamp if total > model.upper_clamp else total
    magnitude = STALE if is_stale else PREDICTION
    prediction = magnitude if mark >= PREDICTED_HIT else -magnitude
    prediction = prediction if (mark != RETRACTED) | is_stale else np.float32(np.nan) if old > 0 else old
    is_measurement = (mark >= MISS) & (is_measured | (mark != LOW_PRECISION_HIT))
    new = total if is_measurement else old if is_measured | (mark == 0) else prediction
    retracted = old - RETRACTION_STEP if old > RETRACTION_STEP + PREDICTION else np.float32(np.nan)
    new = retracted if (mark == RETRACTED) & (old > PREDICTION) & (old <= model.hit) else new
    new = new if mark != INVALIDATED else old if old >= 0 else np.float32(np.nan)
    is_changed = ((new >= 0) ^ (old >= 0)) | ((new == new) ^ (old == old))
    return new, is_changed | ((new == -magnitude) ^ (old == -magnitude))


@lean
def apply_marks(
    log_odds: LogOdds,
    slots: Array,
    block_keys: VoxelKeys,
    marks: Array,
    model: SensorModel,
    keys: VoxelKeys,
    labels: Labels,
) -> int:
    """Update each marked voxel once. Lists those whose label changed in `keys` and `labels`, and returns how many."""
    change_count = 0
    for block in range(len(slots)):
        values = log_odds[slots[block]]
        block_marks = marks[block]
        words = block_marks.view(np.int64)
        for slice_index in range(8):
            # A scan leaves many 8×8 slices of its blocks unmarked.
            any_marks = 0
            for word in range(8):
                any_marks |= words[np.uint64(8 * slice_index + word)]
            if not any_marks:
                continue
            for offset in range(64):
                index = np.uint64(64 * slice_index + offset)
                values[index], block_marks[index] = _apply_mark(values[index], block_marks[index], model)
        # Change flags have replaced the marks. Few are set, so they are read eight at a time.
        for word, flags in enumerate(words):
            while flags:
                cell = 8 * word + (count_trailing_zeros(flags) >> 3)
                flags = flags & flags - 1
                keys[change_count] = block_keys[block] + CELL_KEYS[cell]
                labels[change_count] = _compute_label(values[cell])
                change_count += 1
    return change_count
