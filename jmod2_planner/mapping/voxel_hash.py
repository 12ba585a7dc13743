"""Sparse voxels: blocks of 8×8×8, indexed by a hash table.

A voxel's key packs its three indices into one integer, so that a step along an axis is one addition.
"""

from typing import Any, NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Position, VoxelKeys
from jmod2_planner.common.errors import Error, InputError
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.mapping.scan import UNKNOWN

KEY_BITS = 21
KEY_OFFSET = 1 << KEY_BITS - 1
STEP_X = 1 << 2 * KEY_BITS
STEP_Y = 1 << KEY_BITS
STEP_Z = 1
BLOCK_MASK = ~(7 * (STEP_X + STEP_Y + STEP_Z))
VOXELS_PER_BLOCK = 512  # voxels in a block
MAX_BLOCKS = 1 << 20
MIN_CAPACITY = 1024  # blocks
BUCKETS_PER_SLOT = 8
_BLOCK_KEY = 0  # the columns of a bucket
_SLOT = 1
# The key offset of each cell within a block.
CELL_KEYS = np.indices((8, 8, 8)).reshape(3, -1).T @ np.array([STEP_X, STEP_Y, STEP_Z])


class HashTable(NamedTuple):
    buckets: Array  # a block's key and its slot; key 0 marks an empty bucket
    keys: VoxelKeys  # the key of the block in each slot
    block_count: Array  # one element: the number of slots in use


@inlined
def compute_key(x: float, y: float, z: float, scale: float) -> int:
    """The key of the voxel that holds a point, with `scale` voxels per metre."""
    i = int(np.floor(x * scale))
    j = int(np.floor(y * scale))
    k = int(np.floor(z * scale))
    return (i + KEY_OFFSET) * STEP_X + (j + KEY_OFFSET) * STEP_Y + k + KEY_OFFSET


@inlined
def hash_key(key: int, bucket_count: int) -> Any:
    """`bucket_count` is a power of two."""
    return np.uint64(key ^ key >> 31) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40) & np.uint64(bucket_count - 1)


@inlined
def compute_cell_index(key: int) -> int:
    return (key >> 2 * KEY_BITS - 6 & 0o700) | (key >> KEY_BITS - 3 & 0o70) | (key & 7)


@inlined
def _find_bucket(buckets: Array, block: int) -> Any:
    mask = np.uint64(len(buckets) - 1)
    bucket = hash_key(block, len(buckets))
    while buckets[bucket, _BLOCK_KEY] != block and buckets[bucket, _BLOCK_KEY] != 0:
        bucket = bucket + np.uint64(1) & mask
    return bucket


@lean
def find_slot(table: HashTable, key: int) -> int:
    """The slot of the block that holds a voxel, or -1."""
    return int(table.buckets[_find_bucket(table.buckets, key & BLOCK_MASK), _SLOT])


@inlined
def claim_slot(table: HashTable, key: int) -> int:
    """Like `find_slot`, but allocates a slot for a new block. Returns -1 only if the table is full."""
    block = key & BLOCK_MASK
    bucket = _find_bucket(table.buckets, block)
    if table.buckets[bucket, _BLOCK_KEY] != block and table.block_count[0] < len(table.keys):
        table.buckets[bucket, _BLOCK_KEY] = block
        table.buckets[bucket, _SLOT] = table.block_count[0]
        table.keys[table.block_count[0]] = block
        table.block_count[0] += 1
    return int(table.buckets[bucket, _SLOT])


@lean
def _find_slots(table: HashTable, keys: VoxelKeys, slots: Array, add: bool) -> None:
    for index in range(len(keys)):
        slots[index] = claim_slot(table, keys[index]) if add else find_slot(table, keys[index])


def pack_keys(indices: Array) -> VoxelKeys:
    return np.asarray((indices.astype(np.int64) + KEY_OFFSET) @ np.array([STEP_X, STEP_Y, STEP_Z]))


def unpack_keys(keys: VoxelKeys) -> Array:
    return np.asarray((keys >> np.array([[2 * KEY_BITS], [KEY_BITS], [0]]) & (1 << KEY_BITS) - 1).T - KEY_OFFSET)


@lean
def _write_centres(keys: VoxelKeys, resolution: float, centres: Array) -> None:
    for axis in range(3):
        row = centres[axis]
        for index in range(len(keys)):
            voxel_index = np.int32((keys[index] >> (2 - axis) * KEY_BITS & (1 << KEY_BITS) - 1) - KEY_OFFSET)
            row[index] = (voxel_index + 0.5) * resolution


def compute_centres(keys: VoxelKeys, resolution: float) -> Array:
    """N×3 points, whose transpose is contiguous."""
    centres = np.empty((3, len(keys)))
    _write_centres(np.array(keys, np.int64), float(resolution), centres)
    return centres.T


def compute_cell_indices(keys: VoxelKeys) -> Array:
    return np.asarray(compute_cell_index.py_func(keys))  # type: ignore[attr-defined]


def compute_max_coordinate(resolution: float) -> float:
    """The distance from the origin [m] beyond which the keys around a point could wrap."""
    return KEY_OFFSET / 2 * resolution


def check_coordinate_range(point: Position, resolution: float, name: str, error_type: type[Error] = InputError) -> None:
    """Reject a point so far from the origin that keys around it could wrap."""
    if max(map(abs, point.tolist())) > (max_coordinate := compute_max_coordinate(resolution)):
        raise error_type(f"The {name} is over {max_coordinate / 1000:.0f} km from the origin. Use a local frame.")


class BlockHashMap:
    """A table, and layers that hold a row for each of its blocks. `defaults` are the rows of a new block."""

    def __init__(self, *defaults: Array) -> None:
        self._defaults = defaults
        self.layers = [np.empty((0, *default.shape), default.dtype) for default in defaults]
        self.table = HashTable(np.empty((0, 2), np.int64), np.empty(0, np.int64), np.zeros(1, np.int64))
        self.grow_capacity()

    @property
    def keys(self) -> VoxelKeys:
        return self.table.keys[: self.table.block_count[0]]

    def get_known_voxels(self, labels: Labels) -> tuple[VoxelKeys, Labels]:
        """The keys and labels of the voxels whose label in the layer `labels` is not unknown."""
        is_known = labels[: len(self.keys)] != UNKNOWN
        return (self.keys[:, None] + CELL_KEYS)[is_known], labels[: len(self.keys)][is_known]

    def grow_capacity(self) -> None:
        keys = self.keys
        capacity = max(2 * len(self.table.keys), MIN_CAPACITY)
        if capacity > MAX_BLOCKS:
            raise InputError(
                f"The map would hold over {MAX_BLOCKS * VOXELS_PER_BLOCK // 10**6} million voxels. Increase resolution."
            )
        for index, (layer, default) in enumerate(zip(self.layers, self._defaults, strict=True)):
            self.layers[index] = np.empty((capacity, *default.shape), default.dtype)
            self.layers[index][: len(layer)] = layer
            self.layers[index][len(layer) :] = default
        self.table = HashTable(
            np.tile(np.array([0, -1]), (BUCKETS_PER_SLOT * capacity, 1)),
            np.zeros(capacity, np.int64),
            np.zeros(1, np.int64),
        )
        self.find_slots(keys, add=True)

    def clear(self) -> None:
        for layer, default in zip(self.layers, self._defaults, strict=True):
            layer[: len(self.keys)] = default
        self._clear_table()

    def remove(self, slots: Array) -> None:
        """Remove blocks. The last ones move into their slots."""
        keys = self.keys.copy()
        remaining_count = len(self.keys) - len(slots)
        free_slots = slots[slots < remaining_count]
        moved_slots = np.setdiff1d(np.arange(remaining_count, len(keys)), slots)
        for layer, default in zip([keys, *self.layers], [0, *self._defaults], strict=True):
            layer[free_slots] = layer[moved_slots]
            layer[remaining_count : len(keys)] = default
        self._clear_table()
        self.find_slots(keys[:remaining_count], add=True)

    def _clear_table(self) -> None:
        self.table.buckets[:, _BLOCK_KEY] = 0
        self.table.buckets[:, _SLOT] = -1
        self.table.block_count[0] = 0

    def find_slots(self, keys: VoxelKeys, add: bool = False) -> Array:
        """The slot of each key's block. A missing block is added if `add`, or else gives -1."""
        slots = np.empty(len(keys), np.int64)
        _find_slots(self.table, np.ascontiguousarray(keys), slots, add)
        while add and (slots < 0).any():
            self.grow_capacity()
            _find_slots(self.table, np.ascontiguousarray(keys), slots, add)
        return slots
