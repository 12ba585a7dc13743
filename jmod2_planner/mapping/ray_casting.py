"""Marking the voxels that a scan touches, with OctoMap's arithmetic so that every voxel agrees."""

from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, LogOdds, Points, Position, VoxelKeys
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.mapping.ray_grid import ExactRays, fit_grid, mark_rays, move_marks
from jmod2_planner.mapping.scan import CLEARS, HITS, INVALIDATES, LOW_PRECISION, PREDICTED, RETRACTS
from jmod2_planner.mapping.voxel_hash import (
    BLOCK_MASK,
    STEP_X,
    STEP_Y,
    STEP_Z,
    VOXELS_PER_BLOCK,
    BlockHashMap,
    HashTable,
    claim_slot,
    compute_cell_index,
    compute_key,
    find_slot,
)

# Where rays of one scan disagree about a voxel, the highest mark wins.
RETRACTED = 1
PREDICTED_MISS = 2
PREDICTED_HIT = 3
MISS = 4
INVALIDATED = 5
LOW_PRECISION_HIT = 6
HIT = 7
_MISS_MARKS = RETRACTED, PREDICTED_MISS, MISS
_IF_OCCUPIED = 8  # added to a mark that applies only to a voxel that is occupied in the map
_uint = np.uint64  # an unsigned index needs no test for a negative value
_INFINITE_DISTANCE = 1e300
_VOXEL_DIAGONAL = 3**0.5  # voxels
# For each ray type without CLEARS and HITS, its mark along the ray and its mark at the end.
_RAY_MARKS = np.zeros((256, 2), np.uint8)
_RAY_MARKS[RETRACTS] = RETRACTED, 0
_RAY_MARKS[PREDICTED] = PREDICTED_MISS, PREDICTED_HIT
_RAY_MARKS[0] = MISS, HIT
_RAY_MARKS[INVALIDATES] = 0, INVALIDATED
_RAY_MARKS[LOW_PRECISION] = 0, LOW_PRECISION_HIT


class MapView(NamedTuple):
    """The map that a scan is cast into."""

    table: HashTable
    log_odds: LogOdds
    resolution: float


class _Rays(NamedTuple):
    """A scan's rays, truncated at the maximum range, and the voxels to mark at their ends."""

    end_points: Points
    miss_marks: Array  # 0 for a point without a ray
    bounds: Array  # 2×3 [m], of the origin and the rays
    end_keys: VoxelKeys  # from index 1; index 0 is a sentinel
    end_marks: Array


@inlined
def _compute_norm(x: np.float32, y: np.float32, z: np.float32) -> float:
    return float(np.sqrt(np.float64(x * x + y * y + z * z)))


@inlined
def _append_end(keys: VoxelKeys, marks: Array, count: int, key: int, mark: int) -> int:
    """Returns the new count. An entry that repeats the one before is dropped."""
    keys[_uint(count)] = key
    marks[_uint(count)] = mark
    return count + ((key != keys[_uint(count - 1)]) | (mark != marks[_uint(count - 1)]))


@lean
def _truncate_rays(
    origin: Position,
    ray_types: Array,
    min_range: float,
    max_range: float,
    resolution: float,
    rays: _Rays,
) -> tuple[int, int]:
    """Truncate `rays.end_points` in place, and fill the rest. Returns the numbers of valid points and end voxels.

    OctoMap never updates the voxel in which a ray is truncated, so an obstacle there would never be cleared. Here an
    occupied voxel at that boundary gets a miss from a truncated ray, unless the scan still has a surface in it.
    """
    scale = 1 / resolution
    points = rays.end_points
    origin_x = origin[0]
    origin_y = origin[1]
    origin_z = origin[2]
    lower = origin_x, origin_y, origin_z
    upper = lower
    valid_count = 0
    end_count = 1
    rays.end_keys[0] = 0
    for index in range(_uint(len(points))):
        flags = ray_types[index]
        miss_mark = _RAY_MARKS[_uint(flags & ~(CLEARS | HITS)), 0]
        hit_mark = _RAY_MARKS[_uint(flags & ~(CLEARS | HITS)), 1]
        x = points[index, 0]
        y = points[index, 1]
        z = points[index, 2]
        length = _compute_norm(x - origin_x, y - origin_y, z - origin_z)
        if not (miss_mark | hit_mark and length < np.inf) or (length < min_range and flags & HITS):
            continue
        valid_count += 1
        if flags & HITS and hit_mark and length <= max_range + _VOXEL_DIAGONAL * resolution:
            mark = hit_mark + _IF_OCCUPIED * (length > max_range)
            end_count = _append_end(rays.end_keys, rays.end_marks, end_count, compute_key(x, y, z, scale), mark)
        if not flags & (CLEARS | RETRACTS):
            continue
        if length > max_range:
            x = origin_x + (x - origin_x) / np.float32(length) * np.float32(max_range)
            y = origin_y + (y - origin_y) / np.float32(length) * np.float32(max_range)
            z = origin_z + (z - origin_z) / np.float32(length) * np.float32(max_range)
            mark = miss_mark + _IF_OCCUPIED
            end_count = _append_end(rays.end_keys, rays.end_marks, end_count, compute_key(x, y, z, scale), mark)
            points[index, 0] = x
            points[index, 1] = y
            points[index, 2] = z
        rays.miss_marks[index] = miss_mark
        lower = x if x < lower[0] else lower[0], y if y < lower[1] else lower[1], z if z < lower[2] else lower[2]
        upper = x if x > upper[0] else upper[0], y if y > upper[1] else upper[1], z if z > upper[2] else upper[2]
    for axis in range(3):
        rays.bounds[0, axis] = lower[axis]
        rays.bounds[1, axis] = upper[axis]
    return valid_count, end_count


@inlined
def _mark_voxel(marks: Array, slot: int, key: int, mark: int) -> None:
    cell = _uint(slot), _uint(compute_cell_index(key))
    marks[cell] = max(marks[cell], mark)


@inlined
def _initialize_axis(origin: np.float32, direction: np.float32, resolution: float) -> tuple[float, float]:
    """The distance along a ray to its first voxel boundary on one axis, and the distance between those boundaries."""
    if direction == 0:
        return _INFINITE_DISTANCE, _INFINITE_DISTANCE
    center = (np.floor(origin * (1 / resolution)) + 0.5) * resolution
    half_size = np.float32(resolution * 0.5)
    boundary = center + (half_size if direction > 0 else -half_size)
    return (boundary - origin) / direction, float(resolution / abs(direction))


@inlined
def _traverse_ray(
    table: HashTable, marks: Array, origin: Position, end: Position, max_length: float, resolution: float, mark: int
) -> bool:
    """Mark a ray's voxels but the last, up to `max_length` [m], by the traversal of Amanatides and Woo."""
    key = compute_key(origin[0], origin[1], origin[2], 1 / resolution)
    end_key = compute_key(end[0], end[1], end[2], 1 / resolution)
    x = end[0] - origin[0]
    y = end[1] - origin[1]
    z = end[2] - origin[2]
    length = np.float32(_compute_norm(x, y, z))
    x_time, x_period = _initialize_axis(origin[0], x / length, resolution)
    y_time, y_period = _initialize_axis(origin[1], y / length, resolution)
    z_time, z_period = _initialize_axis(origin[2], z / length, resolution)
    max_length = min(max_length, float(length))
    block = 0
    slot = -1
    while key != end_key:
        if key & BLOCK_MASK != block:
            block = key & BLOCK_MASK
            slot = claim_slot(table, block)
            if slot < 0:
                return False
        _mark_voxel(marks, slot, key, mark)
        if x_time < y_time and x_time < z_time:
            key += STEP_X if x > 0 else -STEP_X
            x_time += x_period
        elif y_time < z_time:
            key += STEP_Y if y > 0 else -STEP_Y
            y_time += y_period
        else:
            key += STEP_Z if z > 0 else -STEP_Z
            z_time += z_period
        if not (x_time <= max_length or y_time <= max_length or z_time <= max_length):
            break
    return True


@lean
def _complete_rays(
    table: HashTable, marks: Array, origin: Position, rays: _Rays, exact_rays: ExactRays, resolution: float
) -> bool:
    """Returns false if the table filled up. Another call then completes the rest."""
    for index, ray in enumerate(exact_rays.indices):
        length = exact_rays.lengths[index]
        if not _traverse_ray(table, marks, origin, rays.end_points[ray], length, resolution, rays.miss_marks[ray]):
            return False
        exact_rays.lengths[index] = -np.inf
    return True


@lean
def _mark_ends(table: HashTable, marks: Array, map_view: MapView, keys: VoxelKeys, end_marks: Array) -> bool:
    """Returns false if the table filled up."""
    for index in range(len(keys)):
        key = keys[index]
        if end_marks[index] & _IF_OCCUPIED:
            map_slot = find_slot(map_view.table, key)
            if map_slot < 0 or not map_view.log_odds[map_slot, compute_cell_index(key)] >= 0:
                continue
        slot = claim_slot(table, key)
        if slot < 0:
            return False
        _mark_voxel(marks, slot, key, end_marks[index] & ~_IF_OCCUPIED)
    return True


class RayCaster:
    """`marks` holds the mark of each voxel that the latest scan touched."""

    def __init__(self) -> None:
        self.marks = BlockHashMap(np.zeros(VOXELS_PER_BLOCK, np.uint8))
        self._grid_cells = np.zeros(0, np.uint8)

    def cast_rays(
        self, map_view: MapView, origin: Position, points: Points, ray_types: Array, min_range: float, max_range: float
    ) -> int:
        """Mark the voxels that `float32` rays touch, overwriting `points`. Returns the number of valid points."""
        resolution = map_view.resolution
        rays = _Rays(
            points,
            np.zeros(len(points), np.uint8),
            np.empty((2, 3)),
            np.empty(2 * len(points) + 1, np.int64),
            np.empty(2 * len(points) + 1, np.uint8),
        )
        valid_count, end_count = _truncate_rays(origin, ray_types, min_range, max_range, resolution, rays)
        grid = fit_grid(self._grid_cells, origin, rays.bounds, resolution, int(np.count_nonzero(rays.miss_marks)))
        # The cells are kept only once they are zero again, so that an exception cannot leave marks for the next scan.
        self._grid_cells = np.zeros(0, np.uint8)
        miss_marks = np.array([mark for mark in _MISS_MARKS if mark in rays.miss_marks], np.uint8)
        exact_rays = mark_rays(grid, origin, rays.end_points, rays.miss_marks, miss_marks, resolution)
        marks = self.marks
        marks.clear()
        ends = rays.end_keys[1:end_count], rays.end_marks[1:end_count]
        while not (
            move_marks(grid, grid.cells.view(np.int64), marks.table, marks.layers[0])
            and _complete_rays(marks.table, marks.layers[0], origin, rays, exact_rays, resolution)
            and _mark_ends(marks.table, marks.layers[0], map_view, *ends)
        ):
            marks.grow_capacity()
        self._grid_cells = grid.cells
        return valid_count
