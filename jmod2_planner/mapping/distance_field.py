"""A truncated Euclidean distance field (ESDF), maintained from the map's updates alone.

An update only marks the blocks around it as stale. A block's distances are computed when they are next queried.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Points, Position, VoxelKeys
from jmod2_planner.common.bits import count_leading_zeros, count_trailing_zeros
from jmod2_planner.common.errors import ConfigurationError
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.common.simd import INT16_LANES, Lanes, broadcast_scalar, load_vector, store_vector
from jmod2_planner.mapping.fence import NO_BOUNDARIES, compute_fence_clearance
from jmod2_planner.mapping.scan import EVICTED, OCCUPIED, UNKNOWN, MapUpdate
from jmod2_planner.mapping.speed_zones import SpeedZones
from jmod2_planner.mapping.voxel_hash import (
    STEP_X,
    STEP_Y,
    VOXELS_PER_BLOCK,
    BlockHashMap,
    HashTable,
    compute_cell_index,
    compute_cell_indices,
    compute_key,
    find_slot,
    pack_keys,
)

MAX_TRUNCATION_VOXELS = 64
INSIDE_DISTANCE = -1.0  # m
_STALE = 0
_CURRENT = 1


class _Layers(NamedTuple):
    """The layers of the field's blocks."""

    labels: Labels
    squared_distances: Array
    states: Array
    occupied_counts: Array


class DistanceFieldView(NamedTuple):
    """A `DistanceField` as kernels take it."""

    table: HashTable
    labels: Labels
    squared_distances: Array  # voxels²
    states: Array  # whether each block's distances are stale
    occupied_counts: Array  # occupied voxels in each block
    # Squared, from each index of the neighbourhood to the 8×8 cells of a block's plane: in y, and in z.
    axis_distances: Array
    planes: Array  # a scratch buffer
    resolution: float
    fence: Array  # `Fence.boundaries`, which count as walls


@inlined
def _keep_minimum(values: Array, index: int, candidates: Lanes) -> None:
    store_vector(values, index, min(load_vector(values, index), candidates))


@inlined
def _fill_vectors(values: Array, value: np.int16) -> None:
    for index in range(0, values.size, INT16_LANES):
        store_vector(values, index, broadcast_scalar(value))


@lean
def _transform_block(field: DistanceFieldView, slot: int) -> None:
    """A distance transform of one block's neighbourhood: within each of its planes of one x, and then across them."""
    axis_distances = field.axis_distances
    planes = field.planes
    squared_distances = field.squared_distances[slot]
    block_radius = len(axis_distances) // 16
    max_squared_distance = np.int16((len(axis_distances) // 2 - 4) ** 2)
    _fill_vectors(squared_distances, max_squared_distance)
    for i in range(2 * block_radius + 1):
        _fill_vectors(planes, max_squared_distance)
        occupied_planes = 0
        for j in range(2 * block_radius + 1):
            for k in range(2 * block_radius + 1):
                step = (i - block_radius) * STEP_X + (j - block_radius) * STEP_Y + k - block_radius
                neighbour_slot = find_slot(field.table, field.table.keys[slot] + 8 * step)
                if neighbour_slot < 0 or not field.occupied_counts[neighbour_slot]:
                    continue
                for column, labels in enumerate(field.labels[neighbour_slot].view(np.int64)):
                    # Eight labels at a time: only OCCUPIED has the lowest bit without the next.
                    occupied_bits = labels & ~(labels >> 1) & 0x0101010101010101
                    while occupied_bits:
                        # From above or below, only a column's nearest voxel counts.
                        lowest_bit = count_trailing_zeros(occupied_bits)
                        bit = 63 - count_leading_zeros(occupied_bits) if k < block_radius else lowest_bit
                        occupied_bits = occupied_bits & occupied_bits - 1 if k == block_radius else 0
                        occupied_planes = occupied_planes | 1 << (column >> 3)
                        y_start = 128 * (8 * j + (column & 7))
                        z_start = 128 * (8 * k + (bit >> 3)) + 64
                        for cell in range(0, 64, INT16_LANES):
                            y_distances = load_vector(axis_distances, y_start + cell)
                            z_distances = load_vector(axis_distances, z_start + cell)
                            _keep_minimum(planes, 64 * (column >> 3) + cell, y_distances + z_distances)
        while occupied_planes:
            x = count_trailing_zeros(occupied_planes)
            occupied_planes = occupied_planes & occupied_planes - 1
            for output_x in range(8):
                x_distance = axis_distances[8 * i + x, 1, output_x]
                for cell in range(0, 64, INT16_LANES):
                    _keep_minimum(
                        squared_distances, 64 * output_x + cell, load_vector(planes, 64 * x + cell) + x_distance
                    )
    field.states[slot] = _CURRENT


@inlined
def update_block(field: DistanceFieldView, slot: int) -> None:
    if field.states[slot] == _STALE:
        _transform_block(field, slot)


@inlined
def get_truncation_distance(field: DistanceFieldView) -> float:
    """The distance [m] at which the field saturates."""
    return (len(field.axis_distances) // 2 - 4) * field.resolution


@inlined
def query_distance(field: DistanceFieldView, x: float, y: float, z: float) -> tuple[float, int]:
    """A distance to the nearest occupied voxel's surface that is valid throughout the point's voxel, and its label."""
    key = compute_key(x, y, z, 1 / field.resolution)
    slot = find_slot(field.table, key)
    cell = compute_cell_index(key)
    fence_clearance = compute_fence_clearance(field.fence, x, y, get_truncation_distance(field))
    if slot < 0:
        return fence_clearance, UNKNOWN
    update_block(field, slot)
    squared_distance = field.squared_distances[np.uint64(slot), np.uint64(cell)]
    # In this order, a caller that needs only the distance seldom loads the label.
    if squared_distance == 0 and field.labels[slot, cell] == OCCUPIED:
        return INSIDE_DISTANCE, OCCUPIED
    return min(math.sqrt(squared_distance) * field.resolution, fence_clearance), int(field.labels[slot, cell])


@inlined
def query_label(field: DistanceFieldView, x: float, y: float, z: float) -> int:
    key = compute_key(x, y, z, 1 / field.resolution)
    slot = find_slot(field.table, key)
    return UNKNOWN if slot < 0 else int(field.labels[slot, compute_cell_index(key)])


@lean
def _query_points(field: DistanceFieldView, points: Points, distances: Array, labels: Labels) -> None:
    for index in range(len(points)):
        distances[index], labels[index] = query_distance(field, points[index, 0], points[index, 1], points[index, 2])


@lean
def _query_labels(field: DistanceFieldView, points: Points, labels: Labels) -> None:
    for index in range(len(points)):
        labels[index] = query_label(field, points[index, 0], points[index, 1], points[index, 2])


@lean
def _write_labels(
    labels: Labels, occupied_counts: Array, slots: Array, keys: VoxelKeys, new_labels: Labels, is_changed: Array
) -> None:
    for index in range(len(keys)):
        slot = slots[index]
        cell = compute_cell_index(keys[index])
        change = int(new_labels[index] == OCCUPIED) - int(labels[slot, cell] == OCCUPIED)
        labels[slot, cell] = new_labels[index]
        occupied_counts[slot] += change
        is_changed[slot] |= change != 0


class DistanceField:
    """Labels, and distances up to at least `truncation_distance` metres."""

    def __init__(self, resolution: float, truncation_distance: float, fence: Array = NO_BOUNDARIES) -> None:
        if truncation_distance > MAX_TRUNCATION_VOXELS * resolution:
            raise ConfigurationError(
                f"The padding is too large for resolution={resolution:g}. Reduce it, or use larger voxels."
            )
        self.resolution = resolution
        self.fence = fence
        self.speed_zones = SpeedZones()
        block_radius = math.ceil(truncation_distance / resolution / 8 - 1e-9)
        neighbourhood = np.arange(-8 * block_radius, 8 * block_radius + 8)
        offsets = np.abs(neighbourhood[:, None, None] - np.indices((8, 8)).reshape(2, 64))
        self._axis_distances = (np.maximum(offsets - 1, 0) ** 2).astype(np.int16)
        self._planes = np.empty((8, 64), np.int16)
        block_offsets = np.indices([2 * block_radius + 1] * 3).reshape(3, -1).T - block_radius
        self._neighbour_offsets = pack_keys(8 * block_offsets) - pack_keys(np.zeros(3))
        defaults = _Layers(
            labels=np.full(VOXELS_PER_BLOCK, UNKNOWN, np.int8),
            squared_distances=np.full(VOXELS_PER_BLOCK, (8 * block_radius) ** 2, np.int16),
            states=np.array(_STALE, np.int8),
            occupied_counts=np.array(0, np.int16),
        )
        self._blocks = BlockHashMap(*defaults)

    @property
    def _layers(self) -> _Layers:
        return _Layers(*self._blocks.layers)

    @property
    def view(self) -> DistanceFieldView:
        return DistanceFieldView(
            self._blocks.table, *self._layers, self._axis_distances, self._planes, self.resolution, self.fence
        )

    def with_truncation_distance(self, truncation_distance: float) -> "DistanceField":
        """A copy with another truncation distance [m]."""
        copy = DistanceField(self.resolution, truncation_distance, self.fence)
        copy.speed_zones = self.speed_zones
        copy.set_labels(*self._blocks.get_known_voxels(self._layers.labels))
        return copy

    def apply_update(self, update: MapUpdate) -> None:
        blocks = self._blocks
        if update.is_snapshot:
            blocks.clear()
        keys = update.keys
        labels = update.labels
        if (is_evicted := labels == EVICTED).any():
            self._evict_blocks(keys[is_evicted])
            keys = keys[~is_evicted]
            labels = labels[~is_evicted]
        slots = blocks.find_slots(keys, add=True)
        is_changed = np.zeros(len(blocks.keys), np.bool_)
        _write_labels(self._layers.labels, self._layers.occupied_counts, slots, keys, labels, is_changed)
        stale_slots = blocks.find_slots((blocks.keys[is_changed][:, None] + self._neighbour_offsets).ravel(), add=True)
        self._layers.states[stale_slots] = _STALE

    def _evict_blocks(self, keys: VoxelKeys) -> None:
        """Remove blocks, and the neighbours that are kept only for their distances."""
        own_slots = np.unique(self._blocks.find_slots(keys))
        neighbourhood = np.unique(self._blocks.find_slots((keys[:, None] + self._neighbour_offsets).ravel()))
        is_empty = (self._layers.labels[neighbourhood] == UNKNOWN).all(axis=1)
        evicted_slots = np.union1d(own_slots, neighbourhood[is_empty])
        self._layers.states[neighbourhood[neighbourhood >= 0]] = _STALE
        self._blocks.remove(evicted_slots[evicted_slots >= 0])

    def compute_sphere_voxels(self, center: Position, radius: float) -> Points:
        """The centres of a sphere's voxels."""
        radius_voxels = math.ceil(radius / self.resolution)
        offsets = np.indices([2 * radius_voxels + 1] * 3).reshape(3, -1).T - radius_voxels
        indices = offsets + np.floor(center / self.resolution)
        points = (indices + 0.5) * self.resolution
        return np.asarray(points[np.linalg.norm(points - center, axis=1) <= radius])

    def assume_label(self, points: Points, label: int) -> VoxelKeys:
        """Assign `label` to the unknown voxels at `points` until they are observed. Returns their keys."""
        return self.replace_label(pack_keys(np.floor(points / self.resolution)), UNKNOWN, label)

    def set_labels(self, keys: VoxelKeys, labels: Labels) -> None:
        self.apply_update(MapUpdate(0, 0.0, self.resolution, keys, labels))

    def replace_label(self, keys: VoxelKeys, old_label: int, new_label: int) -> VoxelKeys:
        """Change those voxels that have `old_label`. Returns their keys."""
        slots = self._blocks.find_slots(keys, add=True)
        keys = keys[self._layers.labels[slots, compute_cell_indices(keys)] == old_label]
        self.set_labels(keys, np.full(len(keys), new_label, np.int8))
        return keys

    def query_clearances(self, points: Points) -> Array:
        return self.query_points(points)[0]

    def compute_zone_speeds(self, points: Points, spacing: float = math.inf) -> Array:
        """The speed zones' limit [m/s] at each of `points`. If those form a path, they lie `spacing` [m] apart."""
        return self.speed_zones.compute_speed_limits(points, spacing, self.query_clearances)

    def query_labels(self, points: Points) -> Labels:
        """The label at each point. Unlike `query_points`, it updates no distances."""
        labels = np.empty(points.shape[:-1], np.int8)
        _query_labels(self.view, np.ascontiguousarray(points, np.float64).reshape(-1, 3), labels.ravel())
        return labels

    def query_points(self, points: Points) -> tuple[Array, Labels]:
        """The clearance and the label at each point. The clearance is negative inside an occupied voxel."""
        flat_points = np.ascontiguousarray(points, np.float64).reshape(-1, 3)
        distances = np.empty(len(flat_points))
        labels = np.empty(len(flat_points), np.int8)
        _query_points(self.view, flat_points, distances, labels)
        return distances.reshape(points.shape[:-1]), labels.reshape(points.shape[:-1])
