"""Voxels that are occupied in the planner's distance field, whatever the map says of them."""

import numpy as np

from jmod2_planner.common.arrays import Array, VoxelKeys
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import EVICTED, OCCUPIED, UNKNOWN, MapUpdate
from jmod2_planner.mapping.voxel_hash import compute_centres


class ObstacleOverlay:
    """Keeps the map's label of each voxel, to restore it when the voxel is removed. `keys` are sorted.

    If it `is_provisional`, it covers only unknown voxels, and each only until the map has observed it.
    """

    def __init__(self, is_provisional: bool = False) -> None:
        self.keys = np.empty(0, np.int64)
        self.stamps = np.empty(0)
        self._map_labels = np.empty(0, np.int8)
        self._is_provisional = is_provisional

    @property
    def added_keys(self) -> VoxelKeys:
        """Of the voxels that are not occupied in the map."""
        return np.asarray(self.keys[self._map_labels != OCCUPIED])

    def add_voxels(self, field: DistanceField, keys: VoxelKeys, stamp: float) -> None:
        map_labels = field.query_labels(compute_centres(keys, field.resolution))
        if self._is_provisional:
            keys = keys[map_labels == UNKNOWN]
            map_labels = map_labels[map_labels == UNKNOWN]
        self.keys, indices = np.unique(np.concatenate([self.keys, keys]), return_index=True)
        self.stamps = np.concatenate([self.stamps, np.full(len(keys), stamp)])[indices]
        self._map_labels = np.concatenate([self._map_labels, map_labels])[indices]
        field.set_labels(keys, np.full(len(keys), OCCUPIED, np.int8))

    def remove_voxels(self, field: DistanceField, is_removed: Array) -> None:
        if is_removed.any():
            field.set_labels(self.keys[is_removed], self._map_labels[is_removed])
            self.keys = self.keys[~is_removed]
            self.stamps = self.stamps[~is_removed]
            self._map_labels = self._map_labels[~is_removed]

    def cover_changes(self, field: DistanceField, update: MapUpdate) -> None:
        """Call this after `update`, which is no snapshot, was applied to `field`."""
        if len(self.keys):
            indices = np.minimum(np.searchsorted(self.keys, update.keys), len(self.keys) - 1)
            is_changed = (self.keys[indices] == update.keys) & (update.labels != EVICTED)
            self._map_labels[indices[is_changed]] = update.labels[is_changed]
            if self._is_provisional:
                self.remove_voxels(field, self._map_labels != UNKNOWN)
            else:
                field.set_labels(self.keys, np.full_like(self._map_labels, OCCUPIED))
