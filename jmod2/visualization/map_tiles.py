"""The occupied voxels of a changing map in tiles, so that a recording need only repeat the tiles that changed."""

from collections.abc import Iterator

import numpy as np

from jmod2_planner.common.arrays import Labels, Points, VoxelKeys
from jmod2_planner.mapping.scan import EVICTED, OCCUPIED, MapUpdate
from jmod2_planner.mapping.voxel_hash import STEP_X, STEP_Y, STEP_Z, compute_centres, unpack_keys

TILE_SIDE = 32  # voxels; a power of 2
TILE_MASK = ~((TILE_SIDE - 1) * (STEP_X + STEP_Y + STEP_Z))
_NO_KEYS = np.empty(0, np.int64)


class MapTiles:
    """Unlike the map, it keeps the voxels of evicted blocks."""

    def __init__(self) -> None:
        self.resolution = 0.0
        self._occupied_keys: dict[int, VoxelKeys] = {}  # sorted, by their tile's key
        self._changed_tiles: set[int] = set()

    def apply_update(self, update: MapUpdate) -> None:
        self.resolution = update.resolution
        if update.is_snapshot:
            self._changed_tiles.update(self._occupied_keys)
            self._occupied_keys.clear()
        is_voxel = update.labels != EVICTED
        # A voxel of a restored block can occur twice. Its last label holds.
        keys, indices = np.unique(update.keys[is_voxel][::-1], return_index=True)
        labels = update.labels[is_voxel][::-1][indices]
        order = np.argsort(keys & TILE_MASK, kind="stable")
        tiles, starts = np.unique(keys[order] & TILE_MASK, return_index=True)
        for tile, members in zip(tiles.tolist(), np.split(order, starts)[1:], strict=True):
            self._update_tile(tile, keys[members], labels[members])

    def _update_tile(self, tile: int, keys: VoxelKeys, labels: Labels) -> None:
        old_keys = self._occupied_keys.get(tile, _NO_KEYS)
        new_keys = np.sort(np.r_[np.setdiff1d(old_keys, keys, assume_unique=True), keys[labels == OCCUPIED]])
        if not np.array_equal(old_keys, new_keys):
            self._occupied_keys[tile] = new_keys
            self._changed_tiles.add(tile)

    def pop_changed_tiles(self) -> Iterator[tuple[str, Points]]:
        """The name and the occupied voxels' centres of each tile that has changed since the last call."""
        while self._changed_tiles:
            tile = self._changed_tiles.pop()
            name = "_".join(map(str, unpack_keys(np.array([tile]))[0] // TILE_SIDE))
            yield name, compute_centres(self._occupied_keys.get(tile, _NO_KEYS), self.resolution)
