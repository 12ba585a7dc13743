"""OctoMap's formats: the binary stream of `.bt` files and messages, and the full stream of `.ot` files."""

import re
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, LogOdds, VoxelKeys
from jmod2_planner.common.errors import InputError, OutputError
from jmod2_planner.common.jit import kernel
from jmod2_planner.mapping.scan import OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import CELL_KEYS, KEY_OFFSET, unpack_keys

TREE_DEPTH = 16
HALF_EXTENT = 1 << TREE_DEPTH - 1  # voxels
MAX_NODES_PER_BLOCK = 1 + 8 + 64  # inner nodes
MAX_HEADER_SIZE = 4096  # bytes
BINARY_HEADER = b"# Octomap OcTree binary file"
# Bytes that a node's value takes in an `.ot` file, by the tree's type.
VALUE_SIZES = {b"OcTree": 4, b"OcTreeStamped": 4, b"ColorOcTree": 7}
_FREE_LEAF = 1
_OCCUPIED_LEAF = 2
_PARENT = 3


class Leaves(NamedTuple):
    """Cubes of one value each."""

    resolution: float
    corners: Array  # the lowest voxel's indices
    edge_lengths: Array  # in voxels
    log_odds: LogOdds  # infinite where only the label is known


def _compute_morton_codes(indices: Array) -> Array:
    bits = indices[:, :, None] >> np.arange(TREE_DEPTH) & 1
    return np.asarray((bits << 3 * np.arange(TREE_DEPTH) + np.arange(3)[:, None]).sum(axis=(1, 2)))


_CELL_ORDER = np.argsort(_compute_morton_codes(unpack_keys(CELL_KEYS) + KEY_OFFSET))


@kernel
def _write_nodes(codes: Array, slots: Array, labels: Labels, stream: Array) -> int:
    """Visit known voxels in depth-first order. A node whose eight children are the same leaf becomes that leaf."""
    open_nodes = np.zeros(TREE_DEPTH, np.int64)
    size = 1
    depth = 0
    last_code = 0
    for block in range(len(slots) + 1):
        for step in range(len(_CELL_ORDER) if block < len(slots) else 1):
            label = labels[slots[block], _CELL_ORDER[step]] if block < len(slots) else OCCUPIED
            if label == UNKNOWN:
                continue
            code = codes[block] + step if block < len(slots) else -1
            while depth and (code ^ last_code) >> 3 * (TREE_DEPTH - depth):
                node = stream[open_nodes[depth]]
                state = _PARENT
                if node == 0x5555 * _FREE_LEAF or node == 0x5555 * _OCCUPIED_LEAF:
                    size = open_nodes[depth]
                    state = node & 3
                stream[open_nodes[depth - 1]] |= state << 2 * (last_code >> 3 * (TREE_DEPTH - depth) & 7)
                depth -= 1
            if code >= 0:
                while depth < TREE_DEPTH - 1:
                    depth += 1
                    open_nodes[depth] = size
                    stream[size] = 0
                    size += 1
                stream[open_nodes[depth]] |= (_OCCUPIED_LEAF if label == OCCUPIED else _FREE_LEAF) << 2 * (code & 7)
                last_code = code
    return size if stream[0] else 0


def encode_octree(keys: VoxelKeys, labels: Labels) -> bytes:
    """The binary stream for blocks of labels."""
    corners = unpack_keys(keys) + HALF_EXTENT
    if ((corners < 0) | (corners >= 2 * HALF_EXTENT)).any():
        raise OutputError(f"The map exceeds OctoMap's {HALF_EXTENT} voxels from the origin. Use larger voxels.")
    codes = _compute_morton_codes(corners)
    order = np.argsort(codes)
    stream = np.zeros(len(keys) * (MAX_NODES_PER_BLOCK + TREE_DEPTH) + 1, "<u2")
    return stream[: _write_nodes(codes[order], order, labels, stream)].tobytes()


def encode_binary_file(stream: bytes, resolution: float) -> bytes:
    states = np.frombuffer(stream, np.uint8)
    node_count = bool(stream) + sum(np.count_nonzero(states >> shift & 3) for shift in (0, 2, 4, 6))
    return BINARY_HEADER + f"\nid OcTree\nsize {node_count}\nres {resolution!r}\ndata\n".encode() + stream


@kernel
def _read_nodes(stream: Array, value_size: int, cubes: Array, values: Array) -> tuple[int, int]:
    """The node count and the leaf count, or -1 for a corrupt tree. `value_size` is 0 for a binary stream."""
    stack = [(-HALF_EXTENT, -HALF_EXTENT, -HALF_EXTENT, 2 * HALF_EXTENT, _PARENT)]
    offset = 0
    node_count = 0
    leaf_count = 0
    while stack:
        x, y, z, edge_length, state = stack.pop()
        children = 0
        value = np.inf if state == _OCCUPIED_LEAF else -np.inf
        if state == _PARENT:
            if offset + max(value_size + 1, 2) > len(stream):
                return -1, -1
            if value_size:
                value = stream[offset : offset + 4].copy().view(np.float32)[0]
                for child in range(8):
                    children |= _PARENT * (int(stream[offset + value_size]) >> child & 1) << 2 * child
            else:
                children = int(stream[offset]) + 256 * int(stream[offset + 1])
            offset += max(value_size + 1, 2)
        if (children and edge_length == 1) or np.isnan(value) or leaf_count == len(values):
            return -1, -1
        half_length = edge_length // 2
        node_count += 1
        for child in range(7, -1, -1):
            if children >> 2 * child & 3:
                corner = (
                    x + half_length * (child & 1),
                    y + half_length * (child >> 1 & 1),
                    z + half_length * (child >> 2),
                )
                stack.append((*corner, half_length, children >> 2 * child & 3))
        if not children and (value_size or state != _PARENT):
            cubes[leaf_count] = (x, y, z, edge_length)
            values[leaf_count] = value
            leaf_count += 1
    return node_count, leaf_count


def decode_octree(content: bytes) -> Leaves:
    """Read a `.bt` or `.ot` file."""
    header = re.match(rb"# Octomap OcTree (binary )?file.*\n((?:.*\n){1,50}?)data\r?\n", content[:MAX_HEADER_SIZE])
    if not header:
        raise InputError("It is not an OctoMap file.")
    fields = dict(re.findall(rb"(?m)^(\w+) +(\S+)", header[2]))
    try:
        node_count = int(fields[b"size"])
        resolution = float(fields[b"res"])
        value_size = 0 if header[1] else VALUE_SIZES[fields[b"id"]]
    except (KeyError, ValueError):
        raise InputError("Its header lacks the size, the resolution or a supported tree type.") from None
    return decode_stream(np.frombuffer(content, np.uint8, offset=header.end()), resolution, value_size, node_count)


def decode_stream(stream: Array, resolution: float, value_size: int, expected_node_count: int | None = None) -> Leaves:
    """Read the body of a file, which must hold `expected_node_count` nodes, or the data of a message."""
    capacity = 4 * len(stream)
    if expected_node_count is not None:
        capacity = min(max(expected_node_count, 0), capacity)
    cubes = np.empty((capacity, 4), np.int32)  # a corner and an edge length
    values = np.empty(capacity, np.float32)
    # The copy is writable whatever the source, so that one compiled kernel serves.
    node_count, leaf_count = _read_nodes(stream.copy(), value_size, cubes, values) if len(stream) else (0, 0)
    if node_count < 0 or expected_node_count not in (None, node_count):
        raise InputError("It is truncated or corrupt. Save or copy it again.")
    return Leaves(resolution, cubes[:leaf_count, :3], cubes[:leaf_count, 3], values[:leaf_count])
