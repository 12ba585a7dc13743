"""The matching cost of the plane sweep: zero-mean normalised cross-correlation (ZNCC) of 6×6 windows."""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage
from jmod2.perception.numerics import interpolate_linearly
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, tight, vectorised
from jmod2_planner.common.simd import (
    FLOAT32_LANES,
    Lanes,
    add_pairs,
    gather_vector,
    load_vector,
    permute_lanes,
    store_vector,
)

PLANES = 32
MARGIN = 32  # px around a warped keyframe
UNIT = 512  # the integer that represents a cost of 1
OUT_OF_VIEW = -1  # in place of the cost of a window that leaves the keyframe
# Added to the summed variance of a window's 36 pixels, so that noise on a textureless surface matches nothing.
NOISE_FLOOR = 0.5 * 36  # grey levels²
_F = np.float32
_I = np.int16
_U = np.uint64


class SweepBuffers(NamedTuple):
    """Rows are padded to whole vectors of cells."""

    starts: Array  # the keyframe's column at which each vector of samples starts
    offsets: Array  # from there to the column on the left of each sample
    weights: Array  # the interpolation weight of the next column
    cells: Array  # the sums over the cells of the last row, of the last two rows, and of the last three

    @classmethod
    def allocate_for_width(cls, width: int) -> "SweepBuffers":
        padded_width = width + -width % (2 * FLOAT32_LANES)
        starts = np.zeros(padded_width // FLOAT32_LANES, np.int64)
        cells = np.zeros((3, 3, padded_width // 2 + 2 * FLOAT32_LANES), _F)
        return cls(starts, np.zeros(padded_width, np.int32), np.zeros(padded_width, _F), cells)


@vectorised
def _sum_windows(cells: Array, sums: Array) -> None:
    """Sums over 3×3 cells. `cells` has a border of one."""
    for y in range(sums.shape[0]):
        a = cells[y]
        b = cells[y + 1]
        c = cells[y + 2]
        row_sums = sums[y]
        for x in range(len(row_sums)):
            row_sums[x] = a[x] + a[x + 1] + a[x + 2] + b[x] + b[x + 1] + b[x + 2] + c[x] + c[x + 1] + c[x + 2]


@vectorised
def _describe_windows(grey: GreyImage) -> tuple[Array, Array]:
    height = grey.shape[0] // 2 - 1
    width = grey.shape[1] // 2 - 1
    subimages = np.empty((height, 4, width), _F)
    cells = np.zeros((6, height + 2, width + 2), _F)
    products = np.empty((2, 3, 2 * width), _F)
    for y in range(height):
        for half in range(2):
            a = grey[2 * y + half]
            b = grey[2 * y + half + 1]
            c = grey[2 * y + half + 2]
            row_products = products[half]
            for x in range(2 * width):
                gradient_x = a[x + 2] - a[x] + _F(2) * (b[x + 2] - b[x]) + c[x + 2] - c[x]
                gradient_y = c[x] - a[x] + _F(2) * (c[x + 1] - a[x + 1]) + c[x + 2] - a[x + 2]
                row_products[0, x] = gradient_x * gradient_x
                row_products[1, x] = gradient_x * gradient_y
                row_products[2, x] = gradient_y * gradient_y
            for x in range(width):
                subimages[y, 2 * half, x] = b[2 * x + 1]
                subimages[y, 2 * half + 1, x] = b[2 * x + 2]
        p = subimages[y, 0]
        q = subimages[y, 1]
        r = subimages[y, 2]
        s = subimages[y, 3]
        count = cells[0, y + 1]
        linear_sums = cells[1, y + 1]
        square_sums = cells[2, y + 1]
        for x in range(width):
            count[x + 1] = 4
            linear_sums[x + 1] = p[x] + q[x] + r[x] + s[x]
            square_sums[x + 1] = p[x] * p[x] + q[x] * q[x] + r[x] * r[x] + s[x] * s[x]
        for k in range(3):
            upper = products[0, k]
            lower = products[1, k]
            cell_sums = cells[3 + k, y + 1]
            for x in range(width):
                cell_sums[x + 1] = upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]
    sums = np.empty((6, height, width), _F)
    windows = np.empty((height, 3, width), _F)
    for k in range(6):
        _sum_windows(cells[k], sums[k])
    for y in range(height):
        for x in range(width):
            weight = _F(1) / sums[0, y, x]
            total = sums[1, y, x]
            windows[y, 0, x] = weight
            windows[y, 1, x] = total * weight
            windows[y, 2, x] = max(sums[2, y, x] - total * total * weight, _F(0))
        xx = sums[3, y]
        xy = sums[4, y]
        yy = sums[5, y]
        for x in range(width):
            scale = _F(2) / (xx[x] + yy[x] + _F(0.03))
            xx[x] *= scale
            xy[x] *= scale
            yy[x] *= scale
    return windows, sums[3:]


def describe_windows(grey: GreyImage) -> tuple[Array, Array, Array]:
    """The image with rows of whole vectors; each window's 1/count, mean and summed variance; and its structure tensor.

    `grey` has a border of one pixel. The tensor is scaled so that isotropic texture gives the identity.
    """
    image = grey[1:-1, 1:-1]
    padding = -image.shape[1] % (2 * FLOAT32_LANES)
    return cv2.copyMakeBorder(image, 0, 0, 0, padding, cv2.BORDER_CONSTANT), *_describe_windows(grey)


@inlined
def _sample_row(keyframe: GreyImage, row_start: int, row_weight: np.float32, buffers: SweepBuffers, x: int) -> Lanes:
    """Bilinear samples for the vector of the frame's columns from `x`. `row_start` is a flat index."""
    offsets = load_vector(buffers.offsets, x)
    upper = row_start + buffers.starts[_U(x) // _U(FLOAT32_LANES)]
    lower = upper + keyframe.shape[1]
    # Unless the plane is magnified in the keyframe, all the samples lie within one vector of its columns.
    if buffers.offsets[_U(x + FLOAT32_LANES - 1)] < FLOAT32_LANES:
        left = interpolate_linearly(load_vector(keyframe, upper), load_vector(keyframe, lower), row_weight)
        right = interpolate_linearly(load_vector(keyframe, upper + 1), load_vector(keyframe, lower + 1), row_weight)
        left = permute_lanes(left, offsets)
        right = permute_lanes(right, offsets)
    else:
        left = interpolate_linearly(
            gather_vector(keyframe, upper, offsets), gather_vector(keyframe, lower, offsets), row_weight
        )
        right = interpolate_linearly(
            gather_vector(keyframe, upper + 1, offsets), gather_vector(keyframe, lower + 1, offsets), row_weight
        )
    return interpolate_linearly(left, right, load_vector(buffers.weights, x))


@inlined
def _locate_row(keyframe: GreyImage, coordinate: float) -> tuple[int, np.float32]:
    """The flat index of the row above `coordinate`, and the weight of the row below, which is NaN out of view."""
    if 0 <= coordinate < len(keyframe) - 1:
        return int(coordinate) * keyframe.shape[1], _F(coordinate - int(coordinate))
    return 0, _F(np.nan)


@inlined
def _push_cells(cells: Array, kind: int, x: int, sums: Lanes) -> None:
    """Add a vector of a new row's `sums` to the running sums over rows."""
    index = kind * cells.shape[2] + FLOAT32_LANES + x
    stride = 3 * cells.shape[2]
    store_vector(cells, index + 2 * stride, load_vector(cells, index + stride) + sums)
    store_vector(cells, index + stride, load_vector(cells, index) + sums)
    store_vector(cells, index, sums)


@inlined
def _sum_cells(image: Array, y: int, keyframe: GreyImage, row: float, scale: float, buffers: SweepBuffers) -> None:
    """Sums over each 2×2 cell of row `y`: of the keyframe, of its squares, and of its products with the frame."""
    width = image.shape[1]
    upper_start, upper_weight = _locate_row(keyframe, row)
    lower_start, lower_weight = _locate_row(keyframe, row + scale)
    for x in range(0, width, 2 * FLOAT32_LANES):
        a = _sample_row(keyframe, upper_start, upper_weight, buffers, x)
        b = _sample_row(keyframe, lower_start, lower_weight, buffers, x)
        c = _sample_row(keyframe, upper_start, upper_weight, buffers, x + FLOAT32_LANES)
        d = _sample_row(keyframe, lower_start, lower_weight, buffers, x + FLOAT32_LANES)
        index = 2 * y * width + x
        left_products = a * load_vector(image, index) + b * load_vector(image, index + width)
        index += FLOAT32_LANES
        right_products = c * load_vector(image, index) + d * load_vector(image, index + width)
        _push_cells(buffers.cells, 0, x >> 1, add_pairs(a + b, c + d))
        _push_cells(buffers.cells, 1, x >> 1, add_pairs(a * a + b * b, c * c + d * d))
        _push_cells(buffers.cells, 2, x >> 1, add_pairs(left_products, right_products))


@tight
def _correlate_row(sums: Array, windows: Array, costs: Array) -> None:
    """The costs of a row, from the `sums` over three rows of cells and the frame's own `windows`."""
    for kind in range(3):
        sums[kind, FLOAT32_LANES + len(costs)] = 0
    linear_sums = sums[0, FLOAT32_LANES - 1 :]
    square_sums = sums[1, FLOAT32_LANES - 1 :]
    product_sums = sums[2, FLOAT32_LANES - 1 :]
    for x in range(len(costs)):
        total = linear_sums[x] + linear_sums[x + 1] + linear_sums[x + 2]
        variance = square_sums[x] + square_sums[x + 1] + square_sums[x + 2] - total * total * windows[0, x]
        covariance = product_sums[x] + product_sums[x + 1] + product_sums[x + 2] - total * windows[1, x]
        cost = _F(1) - covariance / np.sqrt((abs(variance) + _F(NOISE_FLOOR)) * (windows[2, x] + _F(NOISE_FLOOR)))
        costs[x] = _I(cost * _F(UNIT) if cost > _F(-0.001) else _F(OUT_OF_VIEW))


@tight
def _locate_columns(scale: float, shift: float, column_count: int, buffers: SweepBuffers) -> None:
    for x in range(len(buffers.offsets)):
        coordinate = scale * x + shift
        column = int(min(max(coordinate, 0), column_count - 2)) if scale > 0 else 0
        if x % FLOAT32_LANES == 0:
            buffers.starts[x // FLOAT32_LANES] = min(column, column_count - FLOAT32_LANES - 1)
        buffers.offsets[x] = column - buffers.starts[x // FLOAT32_LANES]
        buffers.weights[x] = coordinate - column if scale > 0 and 0 <= coordinate < column_count - 1 else np.nan


@tight
def sweep_planes(
    image: Array,
    windows: Array,
    keyframe: GreyImage,
    plane_warps: tuple[Array, ...],
    costs: Array,
    buffers: SweepBuffers,
) -> None:
    """1 − ZNCC of each 6×6 window on each plane, as H×planes×W. `keyframe` must be contiguous.

    The keyframe is derotated, so a fronto-parallel plane only scales and shifts it, and resampling is separable.
    `plane_warps` holds each plane's scale, column shift and row shift.
    """
    height = len(windows)
    scales, column_shifts, row_shifts = plane_warps
    cells = buffers.cells
    for plane in range(PLANES):
        scale = scales[plane]
        _locate_columns(scale, column_shifts[plane], keyframe.shape[1], buffers)
        cells[0] = 0
        for y in range(height):
            _sum_cells(image, y, keyframe, 2 * y * scale + row_shifts[plane], scale, buffers)
            if y:
                _correlate_row(cells[2], windows[y - 1], costs[y - 1, plane])
        _correlate_row(cells[1], windows[height - 1], costs[height - 1, plane])
