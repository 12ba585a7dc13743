"""Ground segmentation: a grid of ground heights from the voxels of a distance field.

A column's lowest surface is a candidate unless free space was observed below it. Region growing from a known height
then accepts the candidates that continue the ground, which rejects roofs, canopy and false surfaces underground.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Position
from jmod2_planner.common.jit import kernel, lean
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import FREE, OCCUPIED
from jmod2_planner.mapping.voxel_hash import unpack_keys

CELL_VOXELS = 4  # along a cell's edge, which is half a block
MIN_COLUMN_COUNT = 2  # of a cell's columns that must give a height
MAX_SURFACE_VOXELS = 3  # of a column's lowest run of occupied voxels, whose middle is the surface
MAX_GROUND_SLOPE = 0.35  # m per m between a candidate and the nearest ground
MAX_SLOPE_DISTANCE = 4.0  # m beyond which that allowance stops growing, or a wide roof would count as ground
MAX_STEP_VOXELS = 1.25  # besides the slope
MAX_EXTRAPOLATION = 2.5  # m from mapped ground within which its height is used
ANCHOR_RADIUS = 5.0  # m around an anchor; a forward camera does not see the ground below it
TREND_RADIUS = 5.0  # m around the seed within which a plane is fitted
TREND_REGULARIZATION = 4.0  # m², which keeps the plane level where few cells are mapped
MIN_DROP = 0.7  # m; free space this far below the extrapolated ground shows that the ground ends


class GroundGrid(NamedTuple):
    """Square cells, indexed by x and y."""

    heights: Array  # m; that of the nearest ground where it is not known
    is_known: Array
    min_x: float  # m
    min_y: float  # m
    cell_size: float  # m


class ColumnGrid(NamedTuple):
    """Median heights [m] over each cell's columns, or NaN."""

    surfaces: Array  # of the lowest surface, if no free space lies below it
    free_bottoms: Array  # of the lowest free voxel
    corner: Array  # the least x and y [m]
    cell_size: float  # m

    def get_index(self, position: Position) -> tuple[int, int] | None:
        i, j = np.floor((position[:2] - self.corner) / self.cell_size).astype(int).tolist()
        return (i, j) if 0 <= i < self.surfaces.shape[0] and 0 <= j < self.surfaces.shape[1] else None


@lean
def _scan_columns(
    labels: Labels, slots: Array, rows: Array, bases: Array, surfaces: Array, free_bottoms: Array
) -> None:
    """Find each column's lowest free voxel and the lowest surface below it, in blocks of ascending z `bases`."""
    for block in range(len(slots)):
        row = rows[block]
        for column in range(64):
            for offset in range(8):
                if not math.isnan(free_bottoms[row, column]):
                    break
                z = bases[block] + offset
                label = labels[slots[block], 8 * column + offset]
                bottom = surfaces[0, row, column]
                if label == FREE:
                    free_bottoms[row, column] = z
                elif label == OCCUPIED and math.isnan(bottom):
                    surfaces[0, row, column] = z
                    surfaces[1, row, column] = z + 1
                elif label == OCCUPIED and z == surfaces[1, row, column] and z < bottom + MAX_SURFACE_VOXELS:
                    surfaces[1, row, column] = z + 1


def _compute_cell_medians(heights: Array) -> Array:
    """From N×64 columns to N×2×2 cells, ignoring NaN."""
    cells = np.sort(heights.reshape(-1, 2, CELL_VOXELS, 2, CELL_VOXELS).swapaxes(2, 3).reshape(-1, CELL_VOXELS**2))
    counts = np.isfinite(cells).sum(axis=1)
    return np.where(counts >= MIN_COLUMN_COUNT, cells[np.arange(len(cells)), counts // 2], np.nan).reshape(-1, 2, 2)


def summarize_columns(field: DistanceField, lower: Array, upper: Array) -> ColumnGrid:
    """The cells of the blocks between the corners `lower` and `upper`, which are x and y [m]."""
    view = field.view
    block_size = 8 * field.resolution
    first_block = np.floor(lower / block_size).astype(int)
    shape = np.floor(upper / block_size).astype(int) - first_block + 1
    indices = unpack_keys(view.table.keys[: view.table.block_count[0]])
    blocks = indices[:, :2] // 8 - first_block
    slots = np.flatnonzero(((blocks >= 0) & (blocks < shape)).all(axis=1))
    slots = slots[indices[slots, 2].argsort()]
    block_ids, rows = np.unique(blocks[slots] @ (shape[1], 1), return_inverse=True)
    surfaces = np.full((2, len(block_ids), 64), np.nan, np.float32)  # the bottom and the top of each
    free_bottoms = np.full((len(block_ids), 64), np.nan, np.float32)
    _scan_columns(view.labels, slots, rows, indices[slots, 2], surfaces, free_bottoms)
    grids = np.full((2, shape[0], 2, shape[1], 2), np.nan)
    for grid, heights in zip(grids, (surfaces.mean(axis=0), free_bottoms), strict=True):
        grid[block_ids // shape[1], :, block_ids % shape[1]] = field.resolution * _compute_cell_medians(heights)
    surface_grid, free_grid = grids.reshape(2, *2 * shape)
    return ColumnGrid(surface_grid, free_grid, first_block * block_size, CELL_VOXELS * field.resolution)


@kernel
def _grow_region(candidates: Array, heights: Array, cell_size: float) -> Array:
    """Fill the NaN cells of `heights` from the nearest source. A candidate that continues it becomes a source too.

    Returns each cell's distance [m] from its source.
    """
    row_count, column_count = heights.shape
    distances = np.full(heights.shape, np.inf)
    queue = [(0.0, 0, 0)][:0]
    for i in range(row_count):
        for j in range(column_count):
            if not math.isnan(heights[i, j]):
                distances[i, j] = 0.0
                queue.append((0.0, i, j))
    while queue:
        distance, i, j = heapq.heappop(queue)
        if distance > distances[i, j]:
            continue
        tolerance = MAX_STEP_VOXELS * cell_size / CELL_VOXELS + MAX_GROUND_SLOPE * min(distance, MAX_SLOPE_DISTANCE)
        if abs(candidates[i, j] - heights[i, j]) <= tolerance:
            heights[i, j] = candidates[i, j]
            distances[i, j] = 0.0
        for next_i in range(max(i - 1, 0), min(i + 2, row_count)):
            for next_j in range(max(j - 1, 0), min(j + 2, column_count)):
                next_distance = distances[i, j] + cell_size * math.sqrt((next_i - i) ** 2 + (next_j - j) ** 2)
                if next_distance < distances[next_i, next_j]:
                    distances[next_i, next_j] = next_distance
                    heights[next_i, next_j] = heights[i, j]
                    heapq.heappush(queue, (next_distance, next_i, next_j))
    return distances


def _smooth_heights(heights: Array) -> Array:
    """The mean of 3×3 cells."""
    padded = np.pad(heights, 1, mode="edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    return np.asarray((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9)


def _fit_trend(columns: ColumnGrid, is_ground: Array, seed: Position) -> Array:
    """The height [m] in each cell of a plane with the slope of the ground around `seed`, up to a constant."""
    offsets = columns.corner - seed[:2] + (np.indices(is_ground.shape).transpose(1, 2, 0) + 0.5) * columns.cell_size
    is_near = is_ground & (np.linalg.norm(offsets, axis=2) < TREND_RADIUS)
    if not is_near.any():
        return np.zeros(is_ground.shape)
    centered = offsets[is_near] - offsets[is_near].mean(axis=0)
    normal_matrix = centered.T @ centered + TREND_REGULARIZATION * np.eye(2)
    return np.asarray(offsets @ np.linalg.solve(normal_matrix, centered.T @ columns.surfaces[is_near]))


def _fill_gaps(heights: Array, cell_size: float) -> tuple[Array, Array]:
    """`heights` with the nearest value in each NaN cell, and the distance [m] to that."""
    filled = heights.copy()
    return filled, _grow_region(np.full(heights.shape, np.nan), filled, cell_size)


def segment_ground(
    columns: ColumnGrid, seed: Position, anchor: Position | None = None, extends_descent: bool = False
) -> GroundGrid:
    """The ground that is connected to `seed`, a point of the grid near it.

    `anchor` is a point that is known to be on the ground, although that may not be mapped. With `extends_descent`,
    unmapped ground continues the downward slope at `seed`, since a descending vehicle sees little of it.
    """
    surfaces = columns.surfaces
    grown = np.full(surfaces.shape, np.nan)
    grown[columns.get_index(seed)] = seed[2]
    is_ground = (_grow_region(surfaces, grown, columns.cell_size) == 0) & (grown == surfaces)
    heights = np.where(is_ground, surfaces, np.nan)
    is_known = np.zeros(surfaces.shape, bool)
    if anchor is not None and (index := columns.get_index(anchor)):
        heights[index] = heights[index] if is_ground[index] else anchor[2]
        i, j = np.indices(surfaces.shape)
        is_known = np.hypot(i - index[0], j - index[1]) * columns.cell_size <= ANCHOR_RADIUS
    filled, distances = _fill_gaps(heights, columns.cell_size)
    if extends_descent:
        trend = _fit_trend(columns, is_ground, seed)
        filled = np.minimum(filled, _fill_gaps(heights - trend, columns.cell_size)[0] + trend)
    is_known |= distances <= MAX_EXTRAPOLATION
    heights = np.nan_to_num(filled, nan=seed[2])
    # Above a roof or a canopy, the altitude counts from the ground beside it.
    is_known |= surfaces > heights
    is_known &= ~(columns.free_bottoms < heights - MIN_DROP) | is_ground
    # Free space bounds the ground from above. So the vehicle descends where the ground falls out of its view.
    heights = np.fmin(heights, np.maximum(columns.free_bottoms, heights - MAX_GROUND_SLOPE * distances))
    min_x, min_y = map(float, columns.corner)
    return GroundGrid(_smooth_heights(heights), is_known, min_x, min_y, columns.cell_size)
