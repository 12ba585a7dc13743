"""Fits the silhouette of an upright person on the ground plane to a foreground mask.

A silhouette is a grid of cells, with row 0 at the feet. A placement is its feet's column and row [px] and its height
[m]. A template is each cell's mean colour, or NaN for a cell that has not been observed.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Image, Mask
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel, tight

ROW_COUNT = 18
COLUMN_COUNT = 6
CELL_WIDTH = 0.047  # of the height
TORSO_ROW = 8  # the first
HEAD_ROW = 15  # the first
HALF_WIDTHS = np.array([2] * TORSO_ROW + [3] * (HEAD_ROW - TORSO_ROW) + [1] * (ROW_COUNT - HEAD_ROW))  # cells
UNEXPLAINED = -10.0  # the score of a pixel outside every silhouette
FOREGROUND_SCORE = 0.3
COLOUR_SCORE = 1.0  # added for a foreground pixel that has the template's colour
MISS_SCORE = -0.4  # of a background pixel within a silhouette, unless a static occluder is there
END_SEARCH_ROW_COUNT = 13
STRIDE_CELL_COUNT = 2  # on each side of the silhouette, which a foot may reach
MIN_ROW_CELL_COUNT = 2
MIN_INVERSE_DEPTH = 1e-4  # 1/m
COLOUR_STD = 12.0  # grey levels
COLOUR_STD_RATIO = 0.15  # of the template's brightness, added to `COLOUR_STD`
CELL_COUNT = 2 * int(HALF_WIDTHS.sum())
EMPTY_TEMPLATE = np.full((ROW_COUNT, COLUMN_COUNT, 3), np.nan, np.float32)
WIDTH_RATIO = COLUMN_COUNT * CELL_WIDTH  # of the height
MIN_HEAD_DEPTH = 0.3  # of the feet's depth
MIN_ROW_SIZE = 0.6  # px
MIN_ROW_RATIO = 0.7  # of a cell's width; a steeper view shows no head above the shoulders
MIN_HEAD_COVERAGE = 0.6
MAX_HEAD_WIDTH_RATIO = 0.7  # of the torso's width
MAX_HALO_COVERAGE = 0.34  # on each side of the head, and above it


class Projection(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    ground: Array  # `GroundPlane.coefficients`


class Foreground(NamedTuple):
    colour: Image  # float32, at the background's exposure
    mask: Mask
    miss_scores: Array  # of a silhouette's pixel that is not in `mask`


@kernel
def back_project(projection: Projection, x: float, y: float) -> tuple[float, float, float]:
    """The point of the ground at a pixel."""
    fx, fy, cx, cy, ground = projection
    ray_x = (x - cx) / fx
    ray_y = (y - cy) / fy
    depth = 1 / max(ground[0] * ray_x + ground[1] * ray_y + ground[2], MIN_INVERSE_DEPTH)
    return ray_x * depth, ray_y * depth, depth


@tight
def compute_cell_axes(projection: Projection, x: float, y: float, height: float) -> tuple[float, float, float, float]:
    """The image vectors [px] from one cell to the next row's, and to the next column's. Zero above the horizon."""
    fx, fy, cx, cy, ground = projection
    ray_x = (x - cx) / fx
    ray_y = (y - cy) / fy
    size = height * (ground[0] * ray_x + ground[1] * ray_y + ground[2])
    rise = -size / math.sqrt(ground[0] ** 2 + ground[1] ** 2 + ground[2] ** 2)
    head_z = 1 + rise * ground[2]
    if size <= 0 or head_z < MIN_HEAD_DEPTH:
        return 0.0, 0.0, 0.0, 0.0
    row_x = fx * ((ray_x + rise * ground[0]) / head_z - ray_x) / ROW_COUNT
    row_y = fy * ((ray_y + rise * ground[1]) / head_z - ray_y) / ROW_COUNT
    ratio = fx * CELL_WIDTH * size * 2 / (1 + head_z) / (math.hypot(row_x, row_y) + 1e-9)
    return row_x, row_y, -ratio * row_y, ratio * row_x


def compute_row_size(projection: Projection, placement: Array) -> float:
    """The height [px] of a row of cells."""
    return math.hypot(*compute_cell_axes(projection, *placement.tolist())[:2])


def compute_corners(projection: Projection, placement: Array) -> Array:
    """The upper left and the lower right corner [px] of a silhouette's bounding box."""
    row_axis, column_axis = np.reshape(compute_cell_axes(projection, *placement.tolist()), (2, 2))
    half_size = (np.abs(row_axis) * ROW_COUNT + np.abs(column_axis) * COLUMN_COUNT) / 2
    return np.asarray(placement[:2] + row_axis * ROW_COUNT / 2 + np.array([-half_size, half_size]))


@inlined
def _find_cell_pixel(placement: Array, axes: tuple[float, ...], row: int, column: int, mask: Mask) -> tuple[int, int]:
    """The row and column of the pixel at a cell's centre. The row is -1 outside the image."""
    offset = column + 0.5 - COLUMN_COUNT / 2
    x = math.floor(placement[0] + (row + 0.5) * axes[0] + offset * axes[2] + 0.5)
    y = math.floor(placement[1] + (row + 0.5) * axes[1] + offset * axes[3] + 0.5)
    return y if 0 <= x < mask.shape[1] and 0 <= y < mask.shape[0] else -1, x


@inlined
def _score_pixel(foreground: Foreground, y: int, x: int, template: Array, row: int, column: int) -> float:
    """The log-likelihood ratio, up to a factor, that a pixel shows a template's cell and not the background."""
    colour, mask, miss_scores = foreground
    if not mask[y, x]:
        return float(miss_scores[y, x])
    if math.isnan(template[row, column, 0]):
        return FOREGROUND_SCORE + COLOUR_SCORE / 2
    squares = 0.0
    brightness = 0.0
    for channel in range(3):
        squares += (colour[y, x, channel] - template[row, column, channel]) ** 2 / 3
        brightness += template[row, column, channel] / 3
    variance = (COLOUR_STD + COLOUR_STD_RATIO * brightness) ** 2
    return FOREGROUND_SCORE + COLOUR_SCORE * variance / (variance + squares)


@tight
def draw_silhouette(
    explained: Array, foreground: Foreground, projection: Projection, placement: Array, template: Array, margin: float
) -> None:
    """Raise `explained` to each pixel's score, within `margin` [cells] of the silhouette."""
    mask = foreground.mask
    row_x, row_y, column_x, column_y = compute_cell_axes(projection, placement[0], placement[1], placement[2])
    determinant = row_x * column_y - row_y * column_x
    centre_x = placement[0] + row_x * ROW_COUNT / 2
    centre_y = placement[1] + row_y * ROW_COUNT / 2
    half_width = abs(row_x) * (ROW_COUNT / 2 + margin) + abs(column_x) * (COLUMN_COUNT / 2 + margin)
    half_height = abs(row_y) * (ROW_COUNT / 2 + margin) + abs(column_y) * (COLUMN_COUNT / 2 + margin)
    for y in range(max(math.ceil(centre_y - half_height), 0), min(math.ceil(centre_y + half_height), mask.shape[0])):
        for x in range(max(math.ceil(centre_x - half_width), 0), min(math.ceil(centre_x + half_width), mask.shape[1])):
            along = ((x - placement[0]) * column_y - (y - placement[1]) * column_x) / determinant
            across = ((y - placement[1]) * row_x - (x - placement[0]) * row_y) / determinant
            row = min(max(int(along), 0), ROW_COUNT - 1)
            if -margin <= along < ROW_COUNT + margin and abs(across) < HALF_WIDTHS[row] + margin:
                column = min(max(int(across + COLUMN_COUNT / 2), 0), COLUMN_COUNT - 1)
                explained[y, x] = max(explained[y, x], _score_pixel(foreground, y, x, template, row, column))


@tight
def score_placement(
    explained: Array, foreground: Foreground, projection: Projection, placement: Array, template: Array
) -> float:
    """The mean gain over `explained`. A pixel in two silhouettes counts for the one that explains it better."""
    mask = foreground.mask
    axes = compute_cell_axes(projection, placement[0], placement[1], placement[2])
    total = 0.0
    for row in range(ROW_COUNT):
        for column in range(COLUMN_COUNT // 2 - HALF_WIDTHS[row], COLUMN_COUNT // 2 + HALF_WIDTHS[row]):
            y, x = _find_cell_pixel(placement, axes, row, column, mask)
            if y >= 0:
                score = _score_pixel(foreground, y, x, template, row, column)
                is_shared = explained[y, x] > UNEXPLAINED and mask[y, x]
                total += max(score - explained[y, x], 0.0) if is_shared else score
    return total / CELL_COUNT


@kernel
def score_placements(
    explained: Array, foreground: Foreground, projection: Projection, placements: Array, template: Array
) -> Array:
    return np.array([score_placement(explained, foreground, projection, row, template) for row in placements])


@kernel
def compute_areas(projection: Projection, placements: Array) -> Array:
    """The area [px²] of a cell, for each placement."""
    areas = np.empty(len(placements))
    for index, placement in enumerate(placements):
        row_x, row_y, column_x, column_y = compute_cell_axes(projection, placement[0], placement[1], placement[2])
        areas[index] = abs(row_x * column_y - row_y * column_x)
    return areas


@kernel
def compute_distances(projection: Projection, placements: Array, position: Array, information: Array) -> Array:
    """The squared Mahalanobis distance of each placement's feet from `position`."""
    distances = np.zeros(len(placements))
    for index in range(len(placements)):
        point = back_project(projection, placements[index, 0], placements[index, 1])
        for i in range(3):
            for j in range(3):
                distances[index] += (point[i] - position[i]) * information[i, j] * (point[j] - position[j])
    return distances


@kernel
def sample_cells(
    explained: Array, foreground: Foreground, projection: Projection, placement: Array
) -> tuple[Array, float, float]:
    """The template of the foreground outside `explained`, and the fractions of cells in foreground and in view."""
    colour, mask, _ = foreground
    axes = compute_cell_axes(projection, placement[0], placement[1], placement[2])
    template = np.full((ROW_COUNT, COLUMN_COUNT, 3), np.nan, np.float32)
    foreground_count = 0
    in_view_count = 0
    for row in range(ROW_COUNT):
        for column in range(COLUMN_COUNT // 2 - HALF_WIDTHS[row], COLUMN_COUNT // 2 + HALF_WIDTHS[row]):
            y, x = _find_cell_pixel(placement, axes, row, column, mask)
            in_view_count += y >= 0
            if y >= 0 and mask[y, x]:
                foreground_count += 1
                if explained[y, x] == UNEXPLAINED:
                    for channel in range(3):
                        template[row, column, channel] = colour[y, x, channel]
    return template, foreground_count / CELL_COUNT, in_view_count / CELL_COUNT


@tight
def find_body_end(
    explained: Array, foreground: Foreground, projection: Projection, placement: Array, start_row: int, step: int
) -> float:
    """The row at which the foreground ends, from `start_row` in the direction `step`. NaN if that is out of reach.

    Legs are thin and spread, so a few cells anywhere in a row continue the body. An occluded row is neutral.
    """
    _, mask, miss_scores = foreground
    axes = compute_cell_axes(projection, placement[0], placement[1], placement[2])
    total = 0.0
    best_total = 0.0
    end_row = math.nan
    for row in range(start_row, start_row + step * END_SEARCH_ROW_COUNT, step):
        cell_count = 0
        visibility = 0.0
        for column in range(-STRIDE_CELL_COUNT * (step < 0), COLUMN_COUNT + STRIDE_CELL_COUNT * (step < 0)):
            y, x = _find_cell_pixel(placement, axes, row, column, mask)
            is_central = 0 < column < COLUMN_COUNT - 1
            if y < 0 and is_central:
                return end_row if total < best_total else math.nan
            if y >= 0 and explained[y, x] == UNEXPLAINED:
                cell_count += mask[y, x]
                visibility += is_central * miss_scores[y, x] / MISS_SCORE / (COLUMN_COUNT - 2)
        total += 1.0 if cell_count >= MIN_ROW_CELL_COUNT else -visibility
        if total > best_total:
            best_total = total
            end_row = row + 0.5 + step / 2
    return end_row if total < best_total - 1 else math.nan


@tight
def _measure_coverage(
    mask: Mask, placement: Array, axes: tuple[float, ...], rows: tuple[int, int], columns: tuple[int, int]
) -> float:
    """The fraction of the cells in these half-open ranges whose pixel is in `mask`."""
    count = 0
    for row in range(rows[0], rows[1]):
        for column in range(columns[0], columns[1]):
            y, x = _find_cell_pixel(placement, axes, row, column, mask)
            count += y >= 0 and mask[y, x]
    return count / ((rows[1] - rows[0]) * (columns[1] - columns[0]))


@tight
def _has_human_shape(mask: Mask, placement: Array, axes: tuple[float, ...]) -> bool:
    head_rows = HEAD_ROW, ROW_COUNT
    head = _measure_coverage(mask, placement, axes, head_rows, (2, 4))
    if head < MIN_HEAD_COVERAGE:
        return False
    halo = max(
        _measure_coverage(mask, placement, axes, (ROW_COUNT, ROW_COUNT + 2), (1, 5)),
        _measure_coverage(mask, placement, axes, (HEAD_ROW + 1, ROW_COUNT), (-1, 1)),
        _measure_coverage(mask, placement, axes, (HEAD_ROW + 1, ROW_COUNT), (5, 7)),
    )
    head_width = _measure_coverage(mask, placement, axes, head_rows, (0, COLUMN_COUNT)) / head
    torso_width = _measure_coverage(mask, placement, axes, (TORSO_ROW + 1, HEAD_ROW - 1), (0, COLUMN_COUNT))
    return halo < MAX_HALO_COVERAGE and head_width < MAX_HEAD_WIDTH_RATIO * torso_width


@kernel
def check_shapes(mask: Mask, projection: Projection, placements: Array) -> Mask:
    """Whether `mask` has, at each placement, a free-standing head that is narrower than the torso."""
    is_human = np.zeros(len(placements), np.bool_)
    for index, placement in enumerate(placements):
        axes = compute_cell_axes(projection, placement[0], placement[1], placement[2])
        if math.hypot(axes[0], axes[1]) > max(MIN_ROW_SIZE, MIN_ROW_RATIO * math.hypot(axes[2], axes[3])):
            is_human[index] = _has_human_shape(mask, placement, axes)
    return is_human
