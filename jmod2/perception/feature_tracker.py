"""Corner detection, and tracking into an image that has been warped into approximate alignment."""

import math

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Mask, Pixels
from jmod2.perception.numerics import interpolate_linearly
from jmod2_planner.common.arrays import Array, find_argmin
from jmod2_planner.common.jit import inlined, tight, vectorised
from jmod2_planner.common.simd import FLOAT32_LANES, Lanes, broadcast_scalar, load_vector, store_vector, sum_lanes

CORNER_CELL_SIZE = 12  # px
MIN_EIGENVALUE = 120.0  # of the structure tensor [grey levels²]
PATCH_SIZE = FLOAT32_LANES  # px, so that a row of a patch is one vector
SEARCH_SIZE = 16  # offsets along each axis, at half resolution
MIN_CORRELATION = 0.8
MAX_ITERATIONS = 7
STEP_DAMPING = 0.8
CONVERGENCE_STEP = 0.03  # px
_F = np.float32
# An offset's cost is this minus its correlation. Among equal matches, as on a periodic texture, the nearest wins.
_SCORE_OFFSETS = (2 + 0.002 * ((np.indices((SEARCH_SIZE,) * 2) - SEARCH_SIZE // 2) ** 2).sum(0)).astype(_F).ravel()


@vectorised
def find_corners(grey: GreyImage) -> Pixels:
    """The strongest Shi-Tomasi corner of each grid cell, if it exceeds `MIN_EIGENVALUE`."""
    height = grey.shape[0] // 2
    width = grey.shape[1] // 2
    gradient_products = np.zeros((3, height, width), np.float32)
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            a = np.float32(grey[2 * y, 2 * x])
            b = np.float32(grey[2 * y, 2 * x + 1])
            c = np.float32(grey[2 * y + 1, 2 * x])
            d = np.float32(grey[2 * y + 1, 2 * x + 1])
            gradient_x = b + d - a - c
            gradient_y = c + d - a - b
            gradient_products[0, y, x] = gradient_x * gradient_x
            gradient_products[1, y, x] = gradient_x * gradient_y
            gradient_products[2, y, x] = gradient_y * gradient_y
    cell_size = CORNER_CELL_SIZE // 2
    count = 0
    corners = np.empty(((height // cell_size + 1) * (width // cell_size + 1), 2), np.float32)
    for top in range(2, height - 3, cell_size):
        for left in range(2, width - 3, cell_size):
            best_eigenvalue = MIN_EIGENVALUE
            position = (np.float32(-1), np.float32(-1))
            for y in range(top, min(top + cell_size, height - 3), 2):
                for x in range(left, min(left + cell_size, width - 3), 2):
                    xx = np.float32(0)
                    xy = np.float32(0)
                    yy = np.float32(0)
                    for v in range(y - 1, y + 2):
                        for u in range(x - 1, x + 2):
                            xx = xx + gradient_products[0, v, u]
                            xy = xy + gradient_products[1, v, u]
                            yy = yy + gradient_products[2, v, u]
                    min_eigenvalue = (xx + yy - np.sqrt((xx - yy) ** 2 + 4 * xy**2)) / 2
                    if min_eigenvalue > best_eigenvalue:
                        best_eigenvalue = min_eigenvalue
                        position = (np.float32(2 * x), np.float32(2 * y))
            if position[0] >= 0:
                corners[count, 0], corners[count, 1] = position
                count += 1
    return corners[:count]


@inlined
def _interpolate_row(image: GreyImage, index: int, fraction: np.float32) -> Lanes:
    return interpolate_linearly(load_vector(image, index), load_vector(image, index + 1), fraction)


@tight
def _sample_patch(image: GreyImage, left: float, top: float, patch: Array) -> np.float32:
    """Fill the flat `patch` by bilinear interpolation, and subtract its mean. Returns its sum of squares."""
    index = int(top) * image.shape[1] + int(left)
    x_fraction = _F(left - int(left))
    y_fraction = _F(top - int(top))
    sums = squares = broadcast_scalar(_F(0))
    above = _interpolate_row(image, index, x_fraction)
    for row in range(PATCH_SIZE):
        below = _interpolate_row(image, index + (row + 1) * image.shape[1], x_fraction)
        values = interpolate_linearly(above, below, y_fraction)
        store_vector(patch, row * PATCH_SIZE, values)
        sums += values
        above = below
    mean = sum_lanes(sums) / _F(PATCH_SIZE**2)
    for row in range(PATCH_SIZE):
        values = load_vector(patch, row * PATCH_SIZE) - mean
        store_vector(patch, row * PATCH_SIZE, values)
        squares += values * values
    return sum_lanes(squares)


@tight
def _compute_patch_variances(image: GreyImage, row_sums: Array, variances: Array) -> None:
    """Write the variance of the patch that starts at each pixel, except near the last row and column.

    `row_sums` is scratch space for two images.
    """
    width = image.shape[1]
    count = image.size - 2 * PATCH_SIZE
    zeros = broadcast_scalar(_F(0))
    for index in range(0, count, FLOAT32_LANES):
        sums = squares = zeros
        for column in range(PATCH_SIZE):
            values = load_vector(image, index + column)
            sums += values
            squares += values * values
        store_vector(row_sums, index, sums)
        store_vector(row_sums, image.size + index, squares)
    for index in range(0, count - PATCH_SIZE * width, FLOAT32_LANES):
        sums = squares = zeros
        for row in range(PATCH_SIZE):
            sums += load_vector(row_sums, index + row * width)
            squares += load_vector(row_sums, image.size + index + row * width)
        mean = sums * (1 / PATCH_SIZE**2)
        store_vector(variances, index, max(squares * (1 / PATCH_SIZE**2) - mean * mean, 0))


@tight
def _correlate_patch(patch: Array, image: GreyImage, start: int, scores: Array) -> None:
    """Fill the flat `scores` with the correlation of `patch` at each offset from the flat index `start` of `image`."""
    width = image.shape[1]
    for top in range(0, SEARCH_SIZE, 4):
        for left in range(0, SEARCH_SIZE, FLOAT32_LANES):
            # Four rows of offsets share their loads, and hide the latency of each other's sums.
            a = b = c = d = broadcast_scalar(_F(0))
            for column in range(PATCH_SIZE):
                for row in range(PATCH_SIZE):
                    index = start + (top + row) * width + left + column
                    weight = patch[row * PATCH_SIZE + column]
                    a += weight * load_vector(image, index)
                    b += weight * load_vector(image, index + width)
                    c += weight * load_vector(image, index + 2 * width)
                    d += weight * load_vector(image, index + 3 * width)
            store_vector(scores, top * SEARCH_SIZE + left, a)
            store_vector(scores, (top + 1) * SEARCH_SIZE + left, b)
            store_vector(scores, (top + 2) * SEARCH_SIZE + left, c)
            store_vector(scores, (top + 3) * SEARCH_SIZE + left, d)


@vectorised
def search_displacements(image: GreyImage, other: GreyImage, inverse_stddev: Array, corners: Pixels) -> Pixels:
    """The integer displacement at which each corner's patch correlates best with `other`.

    Both images are padded by `SEARCH_SIZE`. `inverse_stddev` is that of the patch of `other` that starts at each pixel.
    """
    displacements = np.empty(corners.shape, _F)
    patch = np.empty(PATCH_SIZE**2, _F)
    scores = np.empty(SEARCH_SIZE**2, _F)
    width = other.shape[1]
    for index in range(len(corners)):
        left = int(corners[index, 0]) + SEARCH_SIZE - PATCH_SIZE // 2
        top = int(corners[index, 1]) + SEARCH_SIZE - PATCH_SIZE // 2
        scale = 1 / math.sqrt(_sample_patch(image, float(left), float(top), patch) * PATCH_SIZE**2 + 1)
        start = (top - SEARCH_SIZE // 2) * width + left - SEARCH_SIZE // 2
        _correlate_patch(patch, other, start, scores)
        for offset in range(0, SEARCH_SIZE**2, FLOAT32_LANES):
            scales = scale * load_vector(inverse_stddev, start + offset // SEARCH_SIZE * width + offset % SEARCH_SIZE)
            costs = load_vector(_SCORE_OFFSETS, offset) - load_vector(scores, offset) * scales
            store_vector(scores, offset, max(costs, 0))
        best_row, best_column = divmod(find_argmin(scores), SEARCH_SIZE)
        displacements[index, 0] = best_column - SEARCH_SIZE // 2
        displacements[index, 1] = best_row - SEARCH_SIZE // 2
    return displacements


@inlined
def _compute_gradients(image: GreyImage, index: int) -> tuple[Lanes, Lanes]:
    """Central differences along x and y, for the vector at the flat `index`."""
    width = image.shape[1]
    return (
        0.5 * (load_vector(image, index + 1) - load_vector(image, index - 1)),
        0.5 * (load_vector(image, index + width) - load_vector(image, index - width)),
    )


@vectorised
def refine_displacements(image: GreyImage, other: GreyImage, corners: Pixels, displacements: Pixels) -> Array:
    """Refine `displacements` in place by Lucas-Kanade. Returns each patch's correlation, or 0 without convergence."""
    patch = np.empty(PATCH_SIZE**2, _F)
    other_patch = np.empty(PATCH_SIZE**2, _F)
    correlations = np.zeros(len(corners))
    zeros = broadcast_scalar(_F(0))
    for index in range(len(corners)):
        left = float(int(corners[index, 0]) + SEARCH_SIZE + 1 - PATCH_SIZE // 2)
        top = float(int(corners[index, 1]) + SEARCH_SIZE + 1 - PATCH_SIZE // 2)
        start = int(top) * image.shape[1] + int(left)
        squares = _sample_patch(image, left, top, patch)
        xx_sums = xy_sums = yy_sums = zeros
        for row in range(PATCH_SIZE):
            gradient_x, gradient_y = _compute_gradients(image, start + row * image.shape[1])
            xx_sums += gradient_x * gradient_x
            xy_sums += gradient_x * gradient_y
            yy_sums += gradient_y * gradient_y
        xx = sum_lanes(xx_sums) + _F(1e-3)
        xy = sum_lanes(xy_sums)
        yy = sum_lanes(yy_sums) + _F(1e-3)
        for _ in range(MAX_ITERATIONS):
            x = left + displacements[index, 0]
            y = top + displacements[index, 1]
            if not (0 <= x < other.shape[1] - PATCH_SIZE - 1 and 0 <= y < other.shape[0] - PATCH_SIZE - 1):
                break
            contrast_ratio = math.sqrt(squares / (_sample_patch(other, x, y, other_patch) + _F(1)))
            x_sums = y_sums = errors = zeros
            for row in range(PATCH_SIZE):
                gradient_x, gradient_y = _compute_gradients(image, start + row * image.shape[1])
                offset = row * PATCH_SIZE
                residuals = load_vector(patch, offset) - contrast_ratio * load_vector(other_patch, offset)
                x_sums += residuals * gradient_x
                y_sums += residuals * gradient_y
                errors += residuals * residuals
            a = sum_lanes(x_sums)
            b = sum_lanes(y_sums)
            u = (yy * a - xy * b) / (xx * yy - xy * xy)
            v = (xx * b - xy * a) / (xx * yy - xy * xy)
            displacements[index, 0] += STEP_DAMPING * u
            displacements[index, 1] += STEP_DAMPING * v
            if u * u + v * v < CONVERGENCE_STEP**2:
                correlations[index] = 1 - sum_lanes(errors) / (2 * squares + 1)
                break
    return correlations


def _pad_image(image: GreyImage) -> GreyImage:
    padded = cv2.copyMakeBorder(image, SEARCH_SIZE, SEARCH_SIZE, SEARCH_SIZE, SEARCH_SIZE, cv2.BORDER_REPLICATE)
    return padded.astype(_F, copy=False)


def _downsample_and_pad(image: GreyImage) -> GreyImage:
    return _pad_image(cv2.resize(image, None, fx=0.5, fy=0.5))


class FeatureTracker:
    """The `corners` of `image`, subsampled evenly to at most `max_count`."""

    def __init__(self, image: GreyImage, max_count: float = np.inf) -> None:
        corners = find_corners(image)
        self._image = _pad_image(image)
        self._half_image = _downsample_and_pad(image)
        if len(corners) > max_count:
            corners = corners[np.linspace(0, len(corners) - 1, int(max_count), dtype=int)]
        self.corners = corners

    def track_corners(self, other: GreyImage) -> tuple[Pixels, Mask]:
        """The positions of the corners in `other`, and which of them were found."""
        half_image = _downsample_and_pad(other)
        variances = np.zeros_like(half_image)
        _compute_patch_variances(half_image, np.empty((2, half_image.size), _F), variances)
        inverse_stddev = 1 / np.sqrt(variances + 1)
        displacements = 2 * search_displacements(self._half_image, half_image, inverse_stddev, self.corners / 2)
        is_found = refine_displacements(self._image, _pad_image(other), self.corners, displacements) > MIN_CORRELATION
        return self.corners + displacements, is_found
