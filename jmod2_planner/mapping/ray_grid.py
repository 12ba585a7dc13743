"""Marking the voxels along many rays in a dense grid, in fixed-point arithmetic.

A ray leaves each of its voxels through a plane between two layers of the grid. For one axis, the points at which it
crosses those planes are evenly spaced, so they need neither the comparisons of a voxel traversal nor a hash lookup.
A crossing within the rounding error of a voxel's edge is a tie. Ties are left to the exact traversal in `ray_casting`.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Position
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.mapping.voxel_hash import KEY_OFFSET, STEP_X, STEP_Y, HashTable, claim_slot

MAX_CELLS = 1 << 26
MAX_CELLS_PER_RAY = 4096  # beyond which reading the grid would take longer than traversing the rays
FRACTION_BITS = 21  # of an `int32` coordinate, which therefore spans 1024 voxels
MAX_RADIUS = 504  # voxels from the sensor, so that a side has at most 1024 when it is rounded to blocks
LANES = 32  # rays that are cast together
BATCH_SIZE = 4  # crossings of each lane that are computed before their cells are written
_ONE = 1 << FRACTION_BITS
_TIME_TOLERANCE = 1e-8  # voxels along a ray; far above the rounding error of OctoMap's sums
_FIRST_CELL = 64  # Idle lanes write to cell 0, which is no voxel.
# The offset of each quantity's lanes. They share an array, so that the compiler can prove that they do not overlap.
# In the array of `float64`, a time is a distance along the ray [m]. Each of these has a row for each axis:
_LENGTH = 0
_END = 3 * LANES  # the end point's coordinate [m]
_ENTRY_TIME = 6 * LANES  # into the end point's layer
_EXIT_TIME = 9 * LANES  # from that layer
_FIRST_TIME = 12 * LANES  # of the first crossing
_PERIOD = 15 * LANES  # between crossings
_START = 18 * LANES  # fixed-point coordinate at time 0, less 1 so that rounding never makes it too high
_VELOCITY = 21 * LANES  # fixed-point coordinate per metre
_CROSSING_COUNT = 24 * LANES
_EXACT_LENGTH = 27 * LANES  # one row, as in `ExactRays`, or minus infinity
_FLOAT_SIZE = 28 * LANES
# In the array of `int32`, for the planes of one axis:
_POSITION = 0  # 2 rows: the fixed-point coordinates of the next crossing within its plane
_SLOPE = 2 * LANES  # 2 rows: their change between crossings
_LAYER = 4 * LANES  # the index of the first cell in the layer that the next crossing leaves
_LAYER_STEP = 5 * LANES
_COUNT = 6 * LANES
_RAY = 7 * LANES
_CELL = 8 * LANES  # `BATCH_SIZE` rows
_INTEGER_SIZE = _CELL + BATCH_SIZE * LANES
_int32 = np.int32  # numba widens every integer result, and 32 bits give twice the lanes in a vector
_uint = np.uint64  # an unsigned index needs no test for a negative value


class RayGrid(NamedTuple):
    """A mark for each voxel of a box of whole blocks. The cells are in the order z, x, y."""

    cells: Array
    corner: tuple[int, int, int]  # the lowest voxel indices
    shape: tuple[int, int, int]


class ExactRays(NamedTuple):
    """The rays that the exact traversal must complete."""

    indices: Array
    lengths: Array  # m, up to the last tie, or infinity for the whole ray


def fit_grid(cells: Array, origin: Position, bounds: Array, resolution: float, ray_count: int) -> RayGrid:
    """A grid over `bounds` (2×3 [m]), or over their part near `origin`. It reuses `cells`, which must be zero."""
    lower, upper, start = ([math.floor(x * (1 / resolution)) for x in row.tolist()] for row in (*bounds, origin))
    radius = MAX_RADIUS
    while True:
        x, y, z = (max(index, center - radius) & ~7 for index, center in zip(lower, start, strict=True))
        last = [min(index, center + radius) | 7 for index, center in zip(upper, start, strict=True)]
        shape = last[0] + 1 - x, last[1] + 1 - y, last[2] + 1 - z
        if math.prod(shape) <= min(MAX_CELLS, MAX_CELLS_PER_RAY * max(ray_count, 1)):
            break
        radius = radius * 7 // 8
    if len(cells) < _FIRST_CELL + math.prod(shape):
        cells = np.zeros(_FIRST_CELL + min(2 * math.prod(shape), MAX_CELLS), np.uint8)
    return RayGrid(cells, (x, y, z), shape)


@inlined
def _count_crossings(row: Array, origin: np.float32, resolution: float, corner: int, size: int) -> None:
    """Find each lane's crossings on one axis, from the same rounded direction and boundary as OctoMap's traversal.

    A lane that needs the exact traversal for its whole length gets an exit time of minus infinity.
    """
    scale = 1 / resolution
    start = np.floor(origin * scale)
    forward_gap = (start + 0.5) * resolution + np.float32(resolution * 0.5) - origin
    backward_gap = origin - ((start + 0.5) * resolution - np.float32(resolution * 0.5))
    forward_start = (start - corner + 1 - forward_gap * scale) * _ONE - 1
    backward_start = (start - corner + backward_gap * scale) * _ONE - 1
    center = corner + (size - 1) / 2
    for lane in range(LANES):
        length = row[_LENGTH + lane]
        end = np.floor(row[_END + lane] * scale)
        direction = np.float64((np.float32(row[_END + lane]) - origin) / np.float32(length))
        gap = forward_gap if direction > 0 else backward_gap
        inverse = 1 / abs(direction)
        count = abs(end - start)
        exit_time = (gap + count * resolution) * inverse
        entry_time = exit_time - resolution * inverse if count > 0 else -np.inf
        is_regular = (
            (abs(end - center) < size / 2)
            & (abs(entry_time - length) > _TIME_TOLERANCE * resolution)
            & (gap * inverse > -0.5 / _ONE * resolution)
        )
        row[_FIRST_TIME + lane] = gap * inverse
        row[_PERIOD + lane] = resolution * inverse
        row[_START + lane] = forward_start if direction > 0 else backward_start
        row[_VELOCITY + lane] = direction * (scale * _ONE)
        row[_CROSSING_COUNT + lane] = count - 1 if entry_time > length else count
        row[_ENTRY_TIME + lane] = entry_time
        row[_EXIT_TIME + lane] = exit_time if is_regular else -np.inf


@inlined
def _reject_irregular_rays(lanes: Array, resolution: float) -> None:
    """Leave to the exact traversal each ray that has no crossing, or whose rounded direction misses its last voxel."""
    for lane in range(LANES):
        entry_time = -np.inf
        exit_time = np.inf
        count = 0.0
        for offset in range(0, 3 * LANES, LANES):
            axis_entry_time = lanes[_ENTRY_TIME + offset + lane]
            axis_exit_time = lanes[_EXIT_TIME + offset + lane]
            entry_time = axis_entry_time if axis_entry_time > entry_time else entry_time
            exit_time = axis_exit_time if axis_exit_time < exit_time else exit_time
            count += lanes[_CROSSING_COUNT + offset + lane]
        is_regular = (count > 0) & (exit_time - entry_time > _TIME_TOLERANCE * resolution)
        lanes[_EXACT_LENGTH + lane] = -np.inf if is_regular else np.inf
        for offset in range(0, 3 * LANES, LANES):
            count = lanes[_CROSSING_COUNT + offset + lane]
            lanes[_CROSSING_COUNT + offset + lane] = count if is_regular else 0.0


@inlined
def _initialize_coordinate(row: Array, other_row: Array, integers: Array) -> None:
    """Set one coordinate of the crossings of the axis in `row`. It is rounded down."""
    for lane in range(LANES):
        count = row[_CROSSING_COUNT + lane]
        velocity = other_row[_VELOCITY + lane]
        position = other_row[_START + lane] + row[_FIRST_TIME + lane] * velocity
        slope = row[_PERIOD + lane] * velocity
        integers[_POSITION + lane] = _int32(np.floor(position if count > 0 else 0.0))
        integers[_SLOPE + lane] = _int32(np.floor(slope if count > 1 else 0.0))


@inlined
def _initialize_layers(row: Array, integers: Array, first_layer: int, stride: int) -> int:
    """Returns the highest number of crossings in a lane."""
    max_count = _int32(0)
    for lane in range(LANES):
        count = _int32(row[_CROSSING_COUNT + lane])
        integers[_COUNT + lane] = count
        integers[_LAYER + lane] = _FIRST_CELL + first_layer * stride
        integers[_LAYER_STEP + lane] = stride if row[_VELOCITY + lane] > 0 else -stride
        max_count = max(max_count, count)
    return int(max_count)


@inlined
def _advance_lanes(integers: Array, first_crossing: int, u_stride: int, v_stride: int, max_fraction: int) -> bool:
    """Compute the cells that a batch of crossings leaves. `u` and `v` are the coordinates within a plane.

    Returns whether one of them has a fractional part above `max_fraction`.
    """
    ties = _int32(0)
    for lane in range(LANES):
        u = integers[_POSITION + lane]
        v = integers[_POSITION + LANES + lane]
        layer = integers[_LAYER + lane]
        u_slope = integers[_SLOPE + lane]
        v_slope = integers[_SLOPE + LANES + lane]
        layer_step = integers[_LAYER_STEP + lane]
        remaining_count = _int32(integers[_COUNT + lane] - first_crossing)
        fraction = _int32(0)
        for offset in range(BATCH_SIZE):
            fraction = max(fraction, max(_int32(u & _ONE - 1), _int32(v & _ONE - 1)))
            u_offset = _int32(_int32(u >> FRACTION_BITS) * _int32(u_stride))
            v_offset = _int32(_int32(v >> FRACTION_BITS) * _int32(v_stride))
            cell = _int32(layer + _int32(u_offset + v_offset))
            integers[_CELL + offset * LANES + lane] = cell if remaining_count > offset else _int32(0)
            u = _int32(u + u_slope)
            v = _int32(v + v_slope)
            layer = _int32(layer + layer_step)
        integers[_POSITION + lane] = u
        integers[_POSITION + LANES + lane] = v
        integers[_LAYER + lane] = layer
        ties = _int32(ties | _int32(max_fraction - fraction))
    return bool(ties < 0)


@inlined
def _defer_ties(
    row: Array, exact_lengths: Array, integers: Array, first_crossing: int, max_fraction: int, resolution: float
) -> None:
    """Leave to the exact traversal each crossing of the last batch that has a fractional part above `max_fraction`."""
    for index in range(BATCH_SIZE * LANES):
        lane = _uint(index % LANES)
        offset = index // LANES
        u = integers[_uint(_POSITION) + lane] - (BATCH_SIZE - offset) * integers[_uint(_SLOPE) + lane]
        v = integers[_uint(_POSITION + LANES) + lane] - (BATCH_SIZE - offset) * integers[_uint(_SLOPE + LANES) + lane]
        if max(u & _ONE - 1, v & _ONE - 1) > max_fraction and first_crossing + offset < integers[_uint(_COUNT) + lane]:
            integers[_CELL + index] = 0
            time = row[_uint(_FIRST_TIME) + lane] + (first_crossing + offset) * row[_uint(_PERIOD) + lane]
            exact_lengths[lane] = max(exact_lengths[lane], time + _TIME_TOLERANCE * resolution)


@inlined
def _mark_lanes(grid: RayGrid, origin: Position, resolution: float, mark: int, lanes: Array, integers: Array) -> None:
    """Mark the rays whose end points are in `lanes`."""
    origin_x = origin[0]
    origin_y = origin[1]
    origin_z = origin[2]
    for lane in range(LANES):
        x = np.float32(lanes[_END + lane]) - origin_x
        y = np.float32(lanes[_END + LANES + lane]) - origin_y
        z = np.float32(lanes[_END + 2 * LANES + lane]) - origin_z
        length = np.sqrt(x * x + y * y + z * z)
        for axis in range(3):
            lanes[_LENGTH + axis * LANES + lane] = length
    for axis in range(3):
        _count_crossings(lanes[axis * LANES :], origin[axis], resolution, grid.corner[axis], grid.shape[axis])
    _reject_irregular_rays(lanes, resolution)
    cells = grid.cells
    strides = grid.shape[1], 1, grid.shape[0] * grid.shape[1]
    for axis in range(3):
        row = lanes[axis * LANES :]
        for index in range(2):
            _initialize_coordinate(row, lanes[(axis + 1 + index) % 3 * LANES :], integers[index * LANES :])
        first_layer = int(np.floor(origin[axis] * (1 / resolution))) - grid.corner[axis]
        u_stride = strides[(axis + 1) % 3]
        v_stride = strides[(axis + 2) % 3]
        for first_crossing in range(0, _initialize_layers(row, integers, first_layer, strides[axis]), BATCH_SIZE):
            # A coordinate starts less than 3 units too low, and each step adds less than 1 to that.
            max_fraction = _ONE - 4 - BATCH_SIZE - first_crossing
            if _advance_lanes(integers, first_crossing, u_stride, v_stride, max_fraction):
                _defer_ties(row, lanes[_EXACT_LENGTH:], integers, first_crossing, max_fraction, resolution)
            for offset in range(BATCH_SIZE):
                for lane in range(LANES):
                    cells[np.uint32(integers[_CELL + offset * LANES + lane])] = mark


@lean
def _mark_rays(
    grid: RayGrid,
    origin: Position,
    end_points: Points,
    ray_marks: Array,
    marks: Array,
    resolution: float,
    exact_rays: ExactRays,
    lanes: Array,
    integers: Array,
) -> int:
    exact_count = 0
    for mark in marks:
        ray = 0
        while ray < len(end_points):
            lane_count = 0
            while lane_count < LANES and ray < len(end_points):
                if ray_marks[_uint(ray)] == mark:
                    integers[_uint(_RAY + lane_count)] = ray
                    for axis in range(3):
                        lanes[_uint(_END + axis * LANES + lane_count)] = end_points[_uint(ray), axis]
                    lane_count += 1
                ray += 1
            # A ray of length 0 has no crossing.
            for lane in range(lane_count, LANES):
                for axis in range(3):
                    lanes[_END + axis * LANES + lane] = origin[axis]
            _mark_lanes(grid, origin, resolution, mark, lanes, integers)
            for lane in range(lane_count):
                if lanes[_EXACT_LENGTH + lane] > -np.inf:
                    exact_rays.indices[exact_count] = integers[_RAY + lane]
                    exact_rays.lengths[exact_count] = lanes[_EXACT_LENGTH + lane]
                    exact_count += 1
    return exact_count


def mark_rays(
    grid: RayGrid, origin: Position, end_points: Points, ray_marks: Array, marks: Array, resolution: float
) -> ExactRays:
    """Write each of `marks` in turn along the rays that have it in `ray_marks`, without their last voxels."""
    exact_rays = ExactRays(np.empty(len(end_points), np.int32), np.empty(len(end_points)))
    lanes = np.empty(_FLOAT_SIZE)
    integers = np.empty(_INTEGER_SIZE, np.int32)
    count = _mark_rays(grid, origin, end_points, ray_marks, marks, resolution, exact_rays, lanes, integers)
    return ExactRays(exact_rays.indices[:count], exact_rays.lengths[:count])


@lean
def move_marks(grid: RayGrid, words: Array, table: HashTable, marks: Array) -> bool:
    """Move the grid's marks into empty blocks. `words` are its cells as `int64`.

    Returns false if the table filled up. Another call then moves the rest.
    """
    row_size = grid.shape[1] // 8
    layer_size = grid.shape[0] * row_size
    for z in range(0, grid.shape[2], 8):
        for x in range(grid.shape[0]):
            first_word = _FIRST_CELL // 8 + z * layer_size + x * row_size
            for word in range(first_word, first_word + row_size):
                any_marks = 0
                for layer in range(8):
                    any_marks |= words[_uint(word + layer * layer_size)]
                if not any_marks:
                    continue
                i = grid.corner[0] + x + KEY_OFFSET
                j = grid.corner[1] + 8 * (word - first_word) + KEY_OFFSET
                slot = claim_slot(table, i * STEP_X + j * STEP_Y + grid.corner[2] + z + KEY_OFFSET)
                if slot < 0:
                    return False
                for layer in range(8):
                    index = _uint(word + layer * layer_size)
                    row = words[index]
                    words[index] = 0
                    for y in range(8):
                        marks[_uint(slot), _uint(64 * (x & 7) + 8 * y + layer)] = row >> 8 * y & 255
    return True
