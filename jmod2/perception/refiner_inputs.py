"""The refiner's inputs: depth features, the plane sweep's correlations, and the image with its reprojection errors."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.perception.inference import get_focal_ratio
from jmod2.perception.stereo.plane_sweep import CostVolume
from jmod2.perception.stereo.zncc_cost import MARGIN, PLANES, UNIT
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import tight, vectorised
from jmod2_planner.common.simd import (
    FLOAT32_LANES,
    broadcast_scalar,
    load_vector,
    select_lanes,
    store_vector,
    sum_lanes,
)

CELL_SIZE = 4  # pixels of the working image on each side of a cell
KEYFRAME_COUNT = 2
IMAGE_CHANNEL_COUNT = 3 + KEYFRAME_COUNT
ZERO_ERROR = 128  # grey value that encodes no reprojection error
# The volume's channels: each keyframe's correlations, then the peaks of each keyframe and of their mean, then the x, y
# and length of each keyframe's parallax, and last the planes' spacing and the focal length.
PEAK_CHANNEL = KEYFRAME_COUNT * PLANES
PARALLAX_CHANNEL = PEAK_CHANNEL + 3 * KEYFRAME_COUNT + 2
VOLUME_CHANNEL_COUNT = PARALLAX_CHANNEL + 3 * KEYFRAME_COUNT + 2
MEAN_LOG_DEPTH = 1.6  # of a scene whose feature `level` is 0
_F = np.float32


class DepthFeatures(NamedTuple):
    """Maps at half the image's size. Depths are logarithms: `filled` minus `level`, the next four minus `filled`."""

    filled: Array  # the network's depth, fitted to the measurements
    measured: Array  # accumulated over frames
    matched: Array  # from this frame alone
    trend: Array
    prior: Array
    level: Array  # half of the scene's median above `MEAN_LOG_DEPTH`
    support: Array
    parallax: Array
    expected_parallax: Array  # that `filled` would show in this frame
    cost: Array
    margin: Array
    neighborhood_weight: Array  # of the measurements around the pixel
    sky: Array
    obstacle: Array
    grey: Array
    blue: Array


def decode_level(level: Any) -> Any:
    """The scene's median log depth [m], from an array or a tensor of the feature `level`."""
    return 2 * level + MEAN_LOG_DEPTH


class RefinerInputs(NamedTuple):
    """The ONNX model's inputs, without the batch axis."""

    image: Array  # 5×H×W bytes: RGB, and each keyframe's reprojection error
    features: Array  # `DepthFeatures`, 16×H/2×W/2
    volume: Array  # VOLUME_CHANNEL_COUNT×H/4×W/4
    spacing: Array  # `PlaneSpacing`


@vectorised
def _pool_correlations(costs: Array, correlations: Array) -> None:
    """The mean of each 2×2 of H×planes×W `costs`, as planes×H/2×W/2 correlations. Out of view counts as 0."""
    sums = np.empty(costs.shape[2], np.int16)
    for y in range(correlations.shape[1]):
        for plane in range(PLANES):
            upper = costs[2 * y, plane]
            lower = costs[2 * y + 1, plane]
            row = correlations[plane, y]
            for x in range(len(sums)):
                sums[x] = (upper[x] if upper[x] >= 0 else UNIT) + (lower[x] if lower[x] >= 0 else UNIT)
            for x in range(len(row)):
                row[x] = _F(1) - _F(sums[2 * x] + sums[2 * x + 1]) * _F(0.25 / UNIT)


@tight
def _find_foreground_peaks(correlations: Array, surface_index: Array, peaks: Array) -> None:
    """Write the best correlation in front of the estimated surface and its offset, and if there is room the best on it.

    A twig is such a second peak, not the winning plane.
    """
    cell_count = surface_index.size
    for start in range(0, cell_count, FLOAT32_LANES):
        cell = min(start, cell_count - FLOAT32_LANES)
        index = load_vector(surface_index, cell)
        best = best_offset = on_surface = broadcast_scalar(_F(0))
        for plane in range(PLANES):
            correlation = load_vector(correlations, plane * cell_count + cell)
            offset = plane - index
            in_front = select_lanes(offset > 1.5, correlation, 0)
            best_offset = select_lanes(in_front > best, offset, best_offset)
            best = max(best, in_front)
            on_surface = max(on_surface, select_lanes((offset >= -1) & (offset <= 1), correlation, 0))
        store_vector(peaks, cell, best)
        store_vector(peaks, cell_count + cell, best_offset * 0.125)
        if len(peaks) > 2:
            store_vector(peaks, 2 * cell_count + cell, on_surface)


@lru_cache(maxsize=4)
def _compute_cell_rays(camera: Camera) -> tuple[Array, Array]:
    """The x of each column of cells, and the y of each row, at a depth of 1."""
    grid = camera.with_size(camera.width // CELL_SIZE, camera.height // CELL_SIZE)
    ray_x = (np.arange(grid.width, dtype=_F) - float(grid.cx)) / float(grid.fx)
    ray_y = (np.arange(grid.height, dtype=_F) - float(grid.cy)) / float(grid.fy)
    return ray_x, ray_y[:, None]


def _build_volume(volume: CostVolume, inverse_depth: Array) -> Array:
    """The channels of a missing keyframe are 0."""
    camera = volume.camera
    ray_x, ray_y = _compute_cell_rays(camera)
    channels = np.empty((VOLUME_CHANNEL_COUNT, len(ray_y), len(ray_x)), _F)
    channels[len(volume.keyframes) * PLANES :] = 0
    channels[-2] = math.log(volume.spacing.knee) / 2 + 1
    channels[-1] = math.log(get_focal_ratio(camera))
    surface_index = np.minimum(volume.spacing.to_index(cv2.resize(inverse_depth, channels.shape[:0:-1])), PLANES - 1)
    for index, keyframe in enumerate(volume.keyframes):
        correlations = channels[index * PLANES :][:PLANES]
        _pool_correlations(volume.costs[index], correlations)
        _find_foreground_peaks(correlations, surface_index, channels[PEAK_CHANNEL + 3 * index :][:3])
        x, y, z = (keyframe.baseline * camera.fx * volume.spacing.knee).tolist()
        parallax_x = x - ray_x * z
        parallax_y = y - ray_y * z
        length = 1 + np.sqrt(parallax_x**2 + parallax_y**2)
        channels[PARALLAX_CHANNEL + 3 * index :][:3] = parallax_x / length, parallax_y / length, cv2.log(length) / 2
    summed = channels[:PLANES] + channels[PLANES:PEAK_CHANNEL]
    _find_foreground_peaks(summed, surface_index, channels[PARALLAX_CHANNEL - 2 : PARALLAX_CHANNEL])
    return channels


@vectorised
def _compute_pixel_map(inverse_depth: Array, center: tuple[float, float], shift: tuple[float, float, float]) -> Array:
    """Where each pixel lies in a keyframe. `shift` is the baseline, with x and y multiplied by the focal lengths."""
    height, width = inverse_depth.shape
    pixel_map = np.empty((2, height, width), _F)
    cx = _F(center[0])
    cy = _F(center[1])
    shift_x = _F(shift[0])
    shift_y = _F(shift[1])
    shift_z = _F(shift[2])
    for y in range(height):
        row = inverse_depth[y]
        columns = pixel_map[0, y]
        rows = pixel_map[1, y]
        for x in range(width):
            scale = _F(1) / max(_F(1) + row[x] * shift_z, _F(0.01))
            columns[x] = scale * (_F(x) - cx + shift_x * row[x]) + cx + _F(MARGIN)
            rows[x] = scale * (_F(y) - cy + shift_y * row[x]) + cy + _F(MARGIN)
    return pixel_map


@tight
def _compute_error(grey: Array, warped: Array) -> None:
    """Replace `warped`, which is NaN where unseen, by its encoded difference from `grey` at a matched exposure.

    Both are `float32`, and their size is a multiple of `FLOAT32_LANES`.
    """
    grey_sums = warped_sums = broadcast_scalar(_F(0))
    for index in range(0, grey.size, FLOAT32_LANES):
        values = load_vector(warped, index)
        grey_sums += select_lanes(values >= 0, load_vector(grey, index), 0)
        warped_sums += select_lanes(values >= 0, values, 0)
    gain = (sum_lanes(grey_sums) + 1) / (sum_lanes(warped_sums) + 1)
    for index in range(0, grey.size, FLOAT32_LANES):
        values = load_vector(warped, index)
        difference = select_lanes(values >= 0, 2 * (load_vector(grey, index) - gain * values), 0)
        store_vector(warped, index, max(difference + ZERO_ERROR, 0))


def _build_image(volume: CostVolume, inverse_depth: Array, colour: Array) -> Array:
    """What is too thin for the estimated depth appears twice in a reprojection error, with opposite signs."""
    camera = volume.camera
    image = np.full((IMAGE_CHANNEL_COUNT, camera.height, camera.width), ZERO_ERROR, np.uint8)
    cv2.split(colour, list(image[:3]))
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY).astype(_F)
    inverse_depth = cv2.resize(inverse_depth, camera.size)
    for keyframe, error in zip(volume.keyframes, image[3:], strict=False):
        x, y, z = keyframe.baseline.tolist()
        center = float(camera.cx), float(camera.cy)
        columns, rows = _compute_pixel_map(inverse_depth, center, (float(camera.fx * x), float(camera.fy * y), z))
        warped = cv2.remap(keyframe.image, columns, rows, cv2.INTER_LINEAR, borderValue=(math.nan,))
        _compute_error(grey, warped)
        cv2.convertScaleAbs(warped, error)
    return image


def build_refiner_inputs(features: DepthFeatures, log_depth: Array, volume: CostVolume, colour: Array) -> RefinerInputs:
    """`log_depth` is the estimate that `features` are relative to, and `colour` the working image."""
    inverse_depth = cv2.exp(-log_depth)
    return RefinerInputs(
        _build_image(volume, inverse_depth, colour),
        np.stack(features),
        _build_volume(volume, inverse_depth),
        np.array(volume.spacing, _F),
    )
