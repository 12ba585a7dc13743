"""Running the refiner, and decoding its distribution over the nearest surface in each cell."""

from typing import NamedTuple

import numpy as np

from jmod2.perception.collision_risk import RISK_STRIDE
from jmod2.perception.inference import MODELS, get_metadata, open_model
from jmod2.perception.refiner_inputs import CELL_SIZE, RefinerInputs
from jmod2.perception.stereo.plane_sweep import PlaneSpacing
from jmod2.perception.stereo.zncc_cost import PLANES
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ModelError
from jmod2_planner.common.jit import tight
from jmod2_planner.common.simd import (
    FLOAT32_LANES,
    broadcast_scalar,
    load_vector,
    pad_to_vectors,
    select_lanes,
    store_vector,
)

REFINER_FORMAT = {"jmod2_refiner_format": "3"}
STRIDE = 32  # pixels; the sides of the refiner's image are multiples of this
FREE_RANGE_RISK = 0.03  # probability of a surface in front of the free range
POSSIBLE_SURFACE_RISK = 0.15
LIKELY_FREE_RISK = 0.4
MIN_PEAK_PROBABILITY = 0.4  # on three adjacent planes
MAX_DEPTH = 100.0  # m
_F = np.float32


class NearestSurface(NamedTuple):
    """The nearest surface in each cell's footprint. Depths are along the optical axis [m]."""

    free_range: Array  # the `FREE_RANGE_RISK` quantile
    possible_depth: Array  # the `POSSIBLE_SURFACE_RISK` quantile
    likely_free_range: Array  # the `LIKELY_FREE_RISK` quantile
    depth: Array  # of the distribution's nearest peak
    probability: Array  # of that peak; 0 if there is none

    def clear_cells(self, mask: Array) -> None:
        """Make the cells in `mask` neither clear nor hit."""
        for values in self:
            values[mask] = 0


class RefinerOutputs(NamedTuple):
    """Maps at half the image's size, then two at a quarter, and the last at an eighth."""

    log_depth: Array
    confidence_logit: Array
    sky_logit: Array
    obstacle_logit: Array
    nearest: NearestSurface
    moving_logit: Array
    collision_risk: Array  # at each of `RISK_DEPTHS`


@tight
def _find_quantiles(probabilities: Array, risk: float, plane_indices: Array) -> None:
    """Write the plane index at which each cell's probabilities, summed from near to far, reach `risk`."""
    cell_count = probabilities.shape[1]
    for cell in range(0, cell_count, FLOAT32_LANES):
        remaining_risk = broadcast_scalar(_F(risk))
        index = excess = crossing_probability = broadcast_scalar(_F(-1))
        for plane in range(PLANES - 1, -1, -1):
            own = load_vector(probabilities, plane * cell_count + cell)
            is_reached = remaining_risk > 0
            index = select_lanes(is_reached, plane + 0.5, index)
            excess = select_lanes(is_reached, remaining_risk, excess)
            crossing_probability = select_lanes(is_reached, own, crossing_probability)
            remaining_risk -= own
        store_vector(plane_indices, cell, index - min(excess / (crossing_probability + 1e-12), 1))


@tight
def _find_first_peaks(probabilities: Array, peaks: Array) -> None:
    """Write the plane index and the probability of each cell's nearest peak, or zeros if it has none."""
    cell_count = probabilities.shape[1]
    zeros = broadcast_scalar(_F(0))
    for cell in range(0, cell_count, FLOAT32_LANES):
        following = farther = index = asymmetry = probability = zeros
        own = load_vector(probabilities, cell)
        for plane in range(PLANES):
            nearer = load_vector(probabilities, (plane + 1) * cell_count + cell) if plane < PLANES - 1 else zeros
            mass = farther + own + nearer
            is_peak = (mass > MIN_PEAK_PROBABILITY) & (nearer >= following)
            index = select_lanes(is_peak, plane, index)
            asymmetry = select_lanes(is_peak, nearer - farther, asymmetry)
            probability = select_lanes(is_peak, mass, probability)
            following, farther, own = farther, own, nearer
        store_vector(peaks, cell, index + asymmetry / (probability + 1e-12))
        store_vector(peaks, cell_count + cell, probability)


def decode_distribution(probabilities: Array, spacing: PlaneSpacing) -> NearestSurface:
    """`probabilities` are planes×H×W, and sum to 1 in each cell."""
    cells = pad_to_vectors(probabilities.reshape(PLANES, -1).astype(_F, copy=False))
    scanned = np.empty((5, cells.shape[1]), _F)
    for risk, plane_indices in zip((FREE_RANGE_RISK, POSSIBLE_SURFACE_RISK, LIKELY_FREE_RISK), scanned, strict=False):
        _find_quantiles(cells, risk, plane_indices)
    _find_first_peaks(cells, scanned[3:])
    scanned = scanned[:, : probabilities[0].size].reshape(-1, *probabilities.shape[1:])
    free_range, possible_depth, likely_free_range, depth = 1 / np.maximum(
        spacing.to_inverse_depth(scanned[:-1]), 1 / MAX_DEPTH
    )
    # The last plane also stands for everything nearer, so a quantile on it or next to it bounds nothing.
    return NearestSurface(
        free_range * (scanned[0] < PLANES - 2.5), possible_depth, likely_free_range, depth, scanned[-1]
    )


def _pad_to_stride(maps: Array, stride: int) -> Array:
    _, height, width = maps.shape
    padding = (0, 0), (0, -height % stride), (0, -width % stride)
    return np.pad(maps, padding, "edge") if height % stride or width % stride else maps


class RefinerModel:
    def __init__(self) -> None:
        path = MODELS / "refiner.onnx"
        if not REFINER_FORMAT.items() <= get_metadata(path).items():
            raise ModelError(
                f"{path} has an earlier format. Restore the shipped file, or train your refiner further with "
                "`jmod2 train --network refiner --start refiner.safetensors`."
            )
        self._session = open_model(path)

    def refine_depth(self, inputs: RefinerInputs) -> RefinerOutputs:
        padded = inputs._replace(
            image=_pad_to_stride(inputs.image, STRIDE),
            features=_pad_to_stride(inputs.features, STRIDE // 2),
            volume=_pad_to_stride(inputs.volume, STRIDE // CELL_SIZE),
        )
        feed = {name: value[None] for name, value in padded._asdict().items()}
        maps, probabilities, moving, collision = self._session.run(None, feed)
        _, height, width = inputs.features.shape
        probabilities = probabilities[0, :, : height // 2, : width // 2]
        log_depth, confidence, sky, obstacle = maps[0, :, :height, :width]
        nearest = decode_distribution(probabilities, PlaneSpacing(*inputs.spacing.tolist()))
        moving_logit = moving[0, 0, : height // 2, : width // 2]
        collision_risk = collision[0, :, : -(-2 * height // RISK_STRIDE), : -(-2 * width // RISK_STRIDE)]
        return RefinerOutputs(log_depth, confidence, sky, obstacle, nearest, moving_logit, collision_risk)
