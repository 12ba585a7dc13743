"""Blocks evicted from the map, stored in a temporary file so that memory stays bounded."""

import json
import sqlite3
import zlib

import numpy as np

from jmod2_planner.common.arrays import Array, VoxelKeys
from jmod2_planner.common.errors import OutputError
from jmod2_planner.mapping.voxel_hash import VOXELS_PER_BLOCK


class BlockStore:
    """Blocks of one `int8` a voxel, indexed by key."""

    def __init__(self) -> None:
        # With no name, SQLite spills to a file that is deleted when the process ends.
        self._connection = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self.has_blocks = False
        self._connection.execute("CREATE TABLE blocks (key INTEGER PRIMARY KEY, voxels BLOB)")

    def write_blocks(self, keys: VoxelKeys, voxels: Array) -> None:
        rows = zip(keys.tolist(), (zlib.compress(block.tobytes(), 1) for block in voxels), strict=True)
        try:
            self._connection.executemany("REPLACE INTO blocks VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            raise OutputError(f"Cannot write evicted map blocks to a temporary file: {error}.") from None
        self.has_blocks = True

    def read_blocks(self, keys: VoxelKeys | None = None) -> tuple[VoxelKeys, Array]:
        """The stored blocks among `keys`, or all of them."""
        rows = []
        if self.has_blocks:
            where_clause = "" if keys is None else " WHERE key IN (SELECT value FROM json_each(?))"
            parameters = () if keys is None else (json.dumps(keys.tolist()),)
            rows = self._connection.execute(f"SELECT key, voxels FROM blocks{where_clause}", parameters).fetchall()
        voxels = np.frombuffer(b"".join(zlib.decompress(compressed) for _, compressed in rows), np.int8)
        return np.array([key for key, _ in rows], np.int64), voxels.reshape(-1, VOXELS_PER_BLOCK)

    def __del__(self) -> None:
        self._connection.close()
