"""A resolution-complete search, for where sampling finds no path: A* over the connected components of blocks.

A block's voxels are 8 words of bits, a word for each x, so that a flood fill processes 64 of them at once.
"""

import heapq
import math

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline
from jmod2_planner.common.bits import count_trailing_zeros
from jmod2_planner.common.jit import inlined, kernel, lean
from jmod2_planner.common.points import Point
from jmod2_planner.mapping.distance_field import DistanceFieldView, update_block
from jmod2_planner.mapping.scan import OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import (
    BLOCK_MASK,
    CELL_KEYS,
    KEY_BITS,
    KEY_OFFSET,
    STEP_X,
    STEP_Y,
    VOXELS_PER_BLOCK,
    compute_cell_index,
    compute_key,
    find_slot,
)
from jmod2_planner.planning.altitude_band import AltitudeBand, query_ground
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, compute_required_clearance
from jmod2_planner.planning.polyline import compute_distance

MAX_COMPONENTS = 1 << 20
HEURISTIC_WEIGHT = 1.5
_STEPS = STEP_X, STEP_Y, 1, -STEP_X, -STEP_Y, -1  # the key offset to each side
_BLOCK_DIAGONAL = 14  # voxels, rounded up
# Masks of a word's bits.
_FIRST_Y = 0xFF  # y = 0
_LOW_Y = (1 << 56) - 1  # y below 7
_FIRST_Z = 0x0101010101010101  # z = 0
_LOW_Z = 0x7F7F7F7F7F7F7F7F  # z below 7
_BITS = 1 << np.arange(64)


@inlined
def _compute_center(key: int, resolution: float) -> Point:
    x = key >> 2 * KEY_BITS
    y = key >> KEY_BITS & (1 << KEY_BITS) - 1
    z = key & (1 << KEY_BITS) - 1
    return (x - KEY_OFFSET + 0.5) * resolution, (y - KEY_OFFSET + 0.5) * resolution, (z - KEY_OFFSET + 0.5) * resolution


@inlined
def _contains_voxel(bits: Array, key: int) -> bool:
    return (bits[compute_cell_index(key) >> 6] & _BITS[compute_cell_index(key) & 63]) != 0


@lean
def _restrict_to_band(band: AltitudeBand, first_center: Point, resolution: float, bits: Array) -> None:
    """Clear the bits of a block's voxels that are outside the band, or above unknown ground."""
    x, y, z = first_center
    for column in range(64):
        height, is_known = query_ground(band.ground, x + (column >> 3) * resolution, y + (column & 7) * resolution)
        for offset in range(8):
            if not (is_known and band.min_altitude <= z + offset * resolution - height <= band.max_altitude):
                bits[column >> 3] &= ~_BITS[8 * (column & 7) + offset]


@lean
def _compute_traversable(field: DistanceFieldView, constraints: PathConstraints, block: int, bits: Array) -> None:
    """The voxels of a block that a path may use."""
    resolution = field.resolution
    slot = find_slot(field.table, block)
    x, y, z = _compute_center(block, field.resolution)
    excluded_label = UNKNOWN if constraints.unknown_cost == math.inf else OCCUPIED
    y_mask = 0
    z_mask = 0
    for offset in range(8):
        y_mask |= (_FIRST_Y << 8 * offset) * (constraints.lower[1] <= y + offset * resolution <= constraints.upper[1])
        z_mask |= (_FIRST_Z << offset) * (constraints.lower[2] <= z + offset * resolution <= constraints.upper[2])
    for word_index in range(8):
        is_x_allowed = constraints.lower[0] <= x + word_index * resolution <= constraints.upper[0]
        bits[word_index] = (y_mask & z_mask) * is_x_allowed
    if constraints.band.is_active:
        _restrict_to_band(constraints.band, (x, y, z), resolution, bits)
    if slot >= 0:
        update_block(field, slot)
    elif excluded_label == UNKNOWN:
        bits[:] = 0
    min_required_clearance = compute_required_clearance(constraints, (x, y, z), -_BLOCK_DIAGONAL * resolution)
    is_escaping = min_required_clearance < constraints.padding
    min_squared_distance = int((constraints.padding / resolution) ** 2)
    min_squared_distance += math.sqrt(min_squared_distance) * resolution < constraints.padding
    for word_index in range(8 * (slot >= 0)):
        squared_distances = field.squared_distances[slot, 64 * word_index :]
        labels = field.labels[slot, 64 * word_index :]
        word = 0
        for bit in range(64):
            word |= (
                _BITS[bit] if (squared_distances[bit] >= min_squared_distance) & (labels[bit] != excluded_label) else 0
            )
        for bit in range(64 * is_escaping):
            required_clearance = compute_required_clearance(
                constraints, _compute_center(block + CELL_KEYS[64 * word_index + bit], resolution), resolution
            )
            if (
                math.sqrt(squared_distances[bit]) * resolution >= required_clearance
                and labels[bit] != excluded_label
                and labels[bit] != OCCUPIED
            ):
                word |= _BITS[bit]
        bits[word_index] &= word
    # A start exactly on a bound lies in a voxel whose centre is beyond it.
    start_key = compute_key(constraints.start[0], constraints.start[1], constraints.start[2], 1 / resolution)
    bits[compute_cell_index(start_key) >> 6] |= _BITS[compute_cell_index(start_key) & 63] * (
        start_key & BLOCK_MASK == block
    )


@lean
def _flood_fill(traversable: Array, key: int, wavefronts: Array) -> int:
    """Fill each row of `wavefronts` with the voxels one step farther from `key`. Returns the last row's index."""
    wavefronts[0] = 0
    wavefront = 0
    new_bits = 1
    wavefronts[0, 1 + (compute_cell_index(key) >> 6)] = _BITS[compute_cell_index(key) & 63]
    while new_bits:
        previous_words = wavefronts[wavefront]
        next_words = wavefronts[wavefront + 1]
        new_bits = 0
        for word_index in range(8):
            word = previous_words[word_index + 1]
            neighbours = word << 8 | word >> 8 & _LOW_Y | (word & _LOW_Z) << 1 | word >> 1 & _LOW_Z
            neighbours |= previous_words[word_index] | previous_words[word_index + 2]
            next_words[word_index + 1] = word | neighbours & traversable[word_index]
            new_bits |= next_words[word_index + 1] ^ word
        wavefront += 1
    return wavefront


@inlined
def _get_adjacent_bits(component: Array, side: int, word_index: int) -> int:
    """Word `word_index` of the voxels that touch a component, in the block on that side of it."""
    if side == 0 or side == 3:
        return component[7 - word_index] if word_index == (0 if side == 0 else 7) else 0
    if side == 1 or side == 4:
        return component[word_index] >> 56 & _FIRST_Y if side == 1 else component[word_index] << 56
    return component[word_index] >> 7 & _FIRST_Z if side == 2 else (component[word_index] & _FIRST_Z) << 7


@kernel
def _reconstruct_path(
    field: DistanceFieldView,
    constraints: PathConstraints,
    entry_keys: Array,
    parent_links: Array,
    component: int,
    key: int,
) -> Polyline:
    """The vertices of a path from a voxel of a component back to the search's origin."""
    vertices = [_compute_center(key, field.resolution)]
    traversable = np.empty(8, np.int64)
    wavefronts = np.zeros((VOXELS_PER_BLOCK + 2, 10), np.int64)
    while component >= 0:
        _compute_traversable(field, constraints, key & BLOCK_MASK, traversable)
        step = _STEPS[0]
        wavefront = _flood_fill(traversable, entry_keys[component], wavefronts)
        while key != entry_keys[component]:
            while _contains_voxel(wavefronts[wavefront, 1:], key):
                wavefront -= 1
            for next_step in (step, *_STEPS):
                is_in_block = (key + next_step) & BLOCK_MASK == key & BLOCK_MASK
                if is_in_block and _contains_voxel(wavefronts[wavefront, 1:], key + next_step):
                    break
            if next_step != step:
                vertices.append(_compute_center(key, field.resolution))
            key = key + next_step
            step = next_step
        vertices.append(_compute_center(key, field.resolution))
        side = parent_links[component] & 7
        component = parent_links[component] >> 3
        if component >= 0:
            key -= _STEPS[side]
            vertices.append(_compute_center(key, field.resolution))
    for index in range(len(vertices)):
        vertices[index] = clip_point(constraints, vertices[index])
    return np.array(vertices)


@kernel
def search_block_astar(field: DistanceFieldView, constraints: PathConstraints, start: Point, goal: Point) -> Polyline:
    """A path of steps along the axes as N×3 vertices, or none. It ignores `max_slope` and the cost terms."""
    resolution = field.resolution
    wavefronts = np.zeros((VOXELS_PER_BLOCK + 2, 10), np.int64)
    # From the goal, since that is the end that may be enclosed.
    goal_key = compute_key(goal[0], goal[1], goal[2], 1 / resolution)
    start_key = compute_key(start[0], start[1], start[2], 1 / resolution)
    entry_keys = np.empty(MAX_COMPONENTS, np.int64)  # the voxel by which the search entered each component
    parent_links = np.empty(MAX_COMPONENTS, np.int64)  # its parent, with the side of that in the 3 low bits
    depths = np.empty(MAX_COMPONENTS, np.int64)
    components = np.empty((MAX_COMPONENTS, 8), np.int64)
    unvisited = np.empty((MAX_COMPONENTS, 8), np.int64)
    block_rows = {goal_key & BLOCK_MASK: 0}
    queue = [(0.0, 0)]
    component_count = 1
    _compute_traversable(field, constraints, goal_key & BLOCK_MASK, unvisited[0])
    entry_keys[0] = goal_key
    parent_links[0] = -1
    depths[0] = 0
    components[0] = wavefronts[_flood_fill(unvisited[0], goal_key, wavefronts), 1:9]
    unvisited[0] &= ~components[0]
    while queue and max(component_count, len(block_rows)) < MAX_COMPONENTS - VOXELS_PER_BLOCK:
        component = heapq.heappop(queue)[1]
        is_start_block = entry_keys[component] & BLOCK_MASK == start_key & BLOCK_MASK
        if is_start_block and _contains_voxel(components[component], start_key):
            vertices = _reconstruct_path(field, constraints, entry_keys, parent_links, component, start_key)
            return np.vstack((np.array([start]), vertices, np.array([goal])))
        for side in range(6):
            block = (entry_keys[component] & BLOCK_MASK) + 8 * _STEPS[side]
            if block not in block_rows:
                _compute_traversable(field, constraints, block, unvisited[len(block_rows)])
                block_rows[block] = len(block_rows)
            row = block_rows[block]
            for word_index in range(8):
                adjacent_bits = _get_adjacent_bits(components[component], side, word_index)
                while adjacent_bits & unvisited[row, word_index]:
                    bit = count_trailing_zeros(adjacent_bits & unvisited[row, word_index])
                    entry_key = block + CELL_KEYS[64 * word_index + bit]
                    wavefront = _flood_fill(unvisited[row], entry_key, wavefronts)
                    for word in range(8):
                        components[component_count, word] = wavefronts[wavefront, word + 1]
                        unvisited[row, word] &= ~wavefronts[wavefront, word + 1]
                    entry_keys[component_count] = entry_key
                    parent_links[component_count] = component << 3 | side
                    depths[component_count] = depths[component] + 1
                    remaining_distance = compute_distance(_compute_center(entry_key, resolution), start)
                    cost = depths[component_count] + HEURISTIC_WEIGHT * (remaining_distance / (8 * resolution))
                    heapq.heappush(queue, (cost, component_count))
                    component_count += 1
    return np.empty((0, 3))
