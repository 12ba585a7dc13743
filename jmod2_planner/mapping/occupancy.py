"""The occupancy map."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, LogOdds, Points, Position, Vector, VoxelKeys, validate_vector
from jmod2_planner.common.errors import ConfigurationError, Error, InputError, OutputError
from jmod2_planner.common.file_io import PathLike, read_bytes, write_file
from jmod2_planner.common.jit import lean
from jmod2_planner.common.points import get_point
from jmod2_planner.mapping import octree
from jmod2_planner.mapping.block_store import BlockStore
from jmod2_planner.mapping.config import DEFAULT_MIN_RANGE, MappingConfig
from jmod2_planner.mapping.log_odds import (
    FLIGHT_MODEL,
    OCTOMAP_MODEL,
    PREDICTION,
    QUANTIZED_LOG_ODDS,
    QUANTIZED_MEASURED_LABELS,
    STALE,
    SensorModel,
    apply_marks,
    compute_labels,
    compute_measured_labels,
    quantize_log_odds,
)
from jmod2_planner.mapping.ray_casting import MapView, RayCaster
from jmod2_planner.mapping.scan import EVICTED, UNKNOWN, ZONE_TYPES, MapUpdate, Scan, validate_cloud
from jmod2_planner.mapping.voxel_hash import (
    BLOCK_MASK,
    CELL_KEYS,
    KEY_OFFSET,
    MAX_BLOCKS,
    STEP_X,
    STEP_Y,
    VOXELS_PER_BLOCK,
    BlockHashMap,
    HashTable,
    check_coordinate_range,
    claim_slot,
    compute_cell_index,
    compute_cell_indices,
    compute_centres,
    compute_key,
    pack_keys,
    unpack_keys,
)

MAX_RAY_VOXELS = 20_000
MAX_RESIDENT_BLOCKS = 12_000  # beyond which `integrate_scan` evicts distant blocks to the block store
EVICTION_BATCH_SIZE = 256  # blocks per scan
EVICTION_RANGE_RATIO = 3  # of `max_range`; no nearer block is evicted
_FIRST_ZONE_TYPE = min(ZONE_TYPES)


@lean
def _fill_leaves(table: HashTable, log_odds: LogOdds, corners: Array, edge_lengths: Array, values: Array) -> bool:
    """Write cubes of voxels. Returns false if the table filled up."""
    for leaf in range(len(corners)):
        for x in range(edge_lengths[leaf]):
            for y in range(edge_lengths[leaf]):
                for z in range(edge_lengths[leaf]):
                    key = corners[leaf] + x * STEP_X + y * STEP_Y + z
                    slot = claim_slot(table, key)
                    if slot < 0:
                        return False
                    log_odds[slot, compute_cell_index(key)] = values[leaf]
    return True


@lean
def _select_zone_voxels(points: Points, scale: float, keys: VoxelKeys, types: Array) -> int:
    """Move the valid zone points to the start of `types`, and write their `keys`. Returns their number."""
    limit = (KEY_OFFSET - 1) / scale
    count = 0
    for index in range(len(points)):
        x, y, z = get_point(points, index)
        if types[index] >= _FIRST_ZONE_TYPE and abs(x) < limit and abs(y) < limit and abs(z) < limit:
            keys[count] = compute_key(x, y, z, scale)
            types[count] = types[index]
            count += 1
    return count


def _prepend_changes(update: MapUpdate, keys: VoxelKeys, labels: Labels) -> MapUpdate:
    if not len(keys):
        return update
    return replace(update, keys=np.concatenate([keys, update.keys]), labels=np.concatenate([labels, update.labels]))


class OccupancyMap:
    """Voxels that are unknown, free or occupied, by OctoMap's rule."""

    def __init__(self, resolution: float = 0.2) -> None:
        self.resolution = MappingConfig(resolution=resolution).resolution
        self._voxels = BlockHashMap(np.full(VOXELS_PER_BLOCK, np.nan, np.float32))
        self._ray_caster = RayCaster()
        self._sequence_number = 0
        self._stamp = -math.inf
        self._block_store = BlockStore()
        quantize_log_odds(self._resident_log_odds)  # Compile it now: the first eviction happens in flight.

    def insert(
        self, points: Points, origin: Vector, max_range: float = math.inf, min_range: float = DEFAULT_MIN_RANGE
    ) -> MapUpdate:
        """Fuse a cloud in the world frame by OctoMap's rule.

        Points that are not finite, or within `min_range` of `origin`, are skipped. Unlike in OctoMap, an occupied voxel
        at the boundary of `max_range` is still updated.
        """
        scan = replace(
            Scan.from_surface_points(validate_cloud(points), self._stamp), origin=validate_vector(origin, "origin")
        )
        return self._fuse_scan(scan, min_range, max_range if max_range >= 0 else math.inf, OCTOMAP_MODEL)

    def integrate_scan(self, scan: Scan, max_range: float, min_range: float = DEFAULT_MIN_RANGE) -> MapUpdate:
        """Fuse a scan in the world frame, with a sensor model that reacts within a few frames.

        A large map keeps only the blocks near the sensor in memory. `labels` and `save` still cover all of it.
        """
        check_coordinate_range(scan.origin, self.resolution, "sensor")
        evicted_keys = self._evict_blocks(scan.origin, EVICTION_RANGE_RATIO * max_range)
        update = self._fuse_scan(scan, min_range, max_range, FLIGHT_MODEL)
        update = self._add_zones(update, scan)
        return _prepend_changes(update, evicted_keys, np.full(len(evicted_keys), EVICTED, np.int8))

    def _add_zones(self, update: MapUpdate, scan: Scan) -> MapUpdate:
        """`update` with the scan's points for the speed zones, without those that are not finite or out of range."""
        points = np.array(validate_cloud(scan.points), np.float32, order="C")
        keys = np.empty(len(points), np.int64)
        zone_types = np.array(scan.ray_types, np.uint8)
        count = _select_zone_voxels(points, 1 / self.resolution, keys, zone_types)
        return replace(update, zone_keys=keys[:count], zone_types=zone_types[:count])

    def _evict_blocks(self, origin: Position, radius: float) -> VoxelKeys:
        """Evict the farthest blocks beyond `radius` [m] if there are too many. Returns their keys."""
        keys = self._voxels.keys
        if len(keys) <= MAX_RESIDENT_BLOCKS:
            return keys[:0]
        squared_distances = np.square(unpack_keys(keys) * self.resolution - origin) @ np.ones(3)
        slots = np.argpartition(squared_distances, -EVICTION_BATCH_SIZE)[-EVICTION_BATCH_SIZE:]
        slots = slots[squared_distances[slots] > radius**2]
        evicted_keys = keys[slots]
        self._block_store.write_blocks(evicted_keys, quantize_log_odds(self._resident_log_odds[slots]))
        self._voxels.remove(slots)
        return evicted_keys

    def _restore_blocks(self, keys: VoxelKeys) -> tuple[VoxelKeys, Labels]:
        """Restore those of the blocks that were evicted. Returns their known voxels' keys and labels."""
        keys, indices = self._block_store.read_blocks(keys[self._voxels.find_slots(keys) < 0])
        slots = self._voxels.find_slots(keys, add=True)
        rows, cells = np.nonzero(indices)
        self._log_odds[slots] = QUANTIZED_LOG_ODDS[indices]
        return keys[rows] + CELL_KEYS[cells], compute_labels(QUANTIZED_LOG_ODDS[indices[rows, cells]])

    def _fuse_scan(self, scan: Scan, min_range: float, max_range: float, model: SensorModel) -> MapUpdate:
        valid_count = self._mark_voxels(scan, min_range, max_range)
        marks = self._ray_caster.marks
        restored = self._restore_blocks(marks.keys) if self._block_store.has_blocks else None
        slots = self._voxels.find_slots(marks.keys, add=True)
        keys = np.empty(len(slots) * VOXELS_PER_BLOCK + 1, np.int64)
        labels = np.empty(len(slots) * VOXELS_PER_BLOCK + 1, np.int8)
        change_count = apply_marks(self._log_odds, slots, marks.keys, marks.layers[0], model, keys, labels)
        self._sequence_number += 1
        self._stamp = scan.stamp if valid_count else self._stamp
        update = MapUpdate(
            self._sequence_number, self._stamp, self.resolution, keys[:change_count], labels[:change_count]
        )
        return _prepend_changes(update, *restored) if restored else update

    def _mark_voxels(self, scan: Scan, min_range: float, max_range: float) -> int:
        """Returns the number of valid points."""
        if not 0 <= min_range < math.inf:
            raise ConfigurationError(f"min_range must be finite and at least 0, not {min_range!r}.")
        check_coordinate_range(scan.origin, self.resolution, "sensor")
        with np.errstate(over="ignore"):
            points = validate_cloud(scan.points).astype(np.float32, order="C")
            origin = scan.origin.astype(np.float32)
        limit = MAX_RAY_VOXELS * self.resolution
        if not max_range <= limit and np.abs(points - origin).max(initial=0, where=np.isfinite(points)) > limit:
            raise InputError(f"The cloud has points over {limit:g} m from its origin. Pass a max_range below that.")
        ray_types = np.ascontiguousarray(scan.ray_types, np.uint8)
        return self._ray_caster.cast_rays(self.view, origin, points, ray_types, float(min_range), float(max_range))

    def labels(self, points: Points) -> Labels:
        """-1 for each point in unknown space, 0 in measured free space and 1 in occupied."""
        indices = np.floor(validate_cloud(points).astype(np.float32).astype(np.float64) * (1 / self.resolution))
        is_in_range = np.abs(indices).max(axis=1) < KEY_OFFSET - 8
        keys = pack_keys(np.where(is_in_range[:, None], indices, 0))
        cells = compute_cell_indices(keys)
        slots = self._voxels.find_slots(keys)
        labels = np.where(slots >= 0, compute_measured_labels(self._log_odds[slots, cells]), UNKNOWN)
        if self._block_store.has_blocks:
            block_keys = keys & BLOCK_MASK
            stored_keys, stored_blocks = self._block_store.read_blocks(np.unique(block_keys[slots < 0]))
            is_evicted = np.isin(block_keys, stored_keys)
            order = stored_keys.argsort()
            rows = order[np.searchsorted(stored_keys[order], block_keys[is_evicted])]
            labels[is_evicted] = QUANTIZED_MEASURED_LABELS[stored_blocks[rows, cells[is_evicted]]]
        return np.where(is_in_range, labels, UNKNOWN)

    def get_occupied_points(self) -> Points:
        """The centres of the occupied voxels that are in memory."""
        slots, cells = np.divmod(np.flatnonzero(self._resident_log_odds >= 0), VOXELS_PER_BLOCK)
        return compute_centres(self._voxels.keys[slots] + CELL_KEYS[cells], self.resolution)

    def create_snapshot(self, measured_only: bool = False) -> MapUpdate:
        """Every known voxel in memory, for a reader that starts late or has missed an update.

        With `measured_only`, the labels are those of `labels` and `save`.
        """
        label_function = compute_measured_labels if measured_only else compute_labels
        keys, labels = self._voxels.get_known_voxels(label_function(self._resident_log_odds))
        return MapUpdate(self._sequence_number, self._stamp, self.resolution, keys, labels, is_snapshot=True)

    def compute_update_from(self, old: OccupancyMap, stamp: float) -> MapUpdate:
        """The update that turns `old` into this map."""
        self._voxels.find_slots(old._voxels.keys, add=True)
        slots = old._voxels.find_slots(self._voxels.keys)
        labels = compute_labels(self._resident_log_odds)
        old_labels = np.where(slots[:, None] >= 0, compute_labels(old._log_odds[slots]), UNKNOWN)
        self._sequence_number = old._sequence_number + 1
        self._stamp = stamp
        rows, cells = np.nonzero(labels != old_labels)
        keys = self._voxels.keys[rows] + CELL_KEYS[cells]
        return MapUpdate(self._sequence_number, stamp, self.resolution, keys, labels[rows, cells])

    def mark_free_space_stale(self) -> OccupancyMap:
        """Prepare a loaded map for flight: its free space counts as predicted until it is observed again."""
        log_odds = self._resident_log_odds
        log_odds[(log_odds < 0) & (log_odds != -PREDICTION)] = -STALE
        return self

    def to_stream(self) -> bytes:
        """The part in memory, as the data of an `Octomap` message."""
        return octree.encode_octree(self._voxels.keys, compute_measured_labels(self._resident_log_odds))

    def save(self, path: PathLike) -> None:
        """Write a `.bt` file, in which free space that was only predicted is unknown.

        An empty map never replaces an existing file.
        """
        if str(path).lower().endswith(".ot"):
            raise OutputError(f"Maps are saved in OctoMap's binary format. Use the suffix .bt for {path}.")
        keys, indices = self._block_store.read_blocks()
        is_evicted = self._voxels.find_slots(keys) < 0
        labels = np.vstack(
            [compute_measured_labels(self._resident_log_odds), QUANTIZED_MEASURED_LABELS[indices[is_evicted]]]
        )
        stream = octree.encode_octree(np.r_[self._voxels.keys, keys[is_evicted]], labels)
        content = octree.encode_binary_file(stream, self.resolution)
        if not stream and Path(path).is_file() and read_bytes(path) not in (b"", content):
            raise OutputError(
                f"The map is empty, so {path} was not replaced. Delete that file first, or save to another."
            )
        write_file(path, content)

    @classmethod
    def load(cls, path: PathLike) -> OccupancyMap:
        """Read a `.bt` or `.ot` file."""
        content = read_bytes(path)
        try:
            return cls.from_leaves(octree.decode_octree(content))
        except Error as error:
            raise InputError(f"Cannot load the map {path}. {error}") from None

    @classmethod
    def from_leaves(cls, leaves: octree.Leaves) -> OccupancyMap:
        if (leaves.edge_lengths.astype(np.float64) ** 3).sum() > MAX_BLOCKS * VOXELS_PER_BLOCK:
            raise InputError(f"The tree has over {MAX_BLOCKS * VOXELS_PER_BLOCK // 10**6} million voxels.")
        occupancy_map = cls(leaves.resolution)
        voxels = occupancy_map._voxels
        corners = pack_keys(leaves.corners)
        edge_lengths = np.ascontiguousarray(leaves.edge_lengths)
        log_odds = leaves.log_odds.clip(OCTOMAP_MODEL.lower_clamp, OCTOMAP_MODEL.upper_clamp)
        while not _fill_leaves(voxels.table, occupancy_map._log_odds, corners, edge_lengths, log_odds):
            voxels.grow_capacity()
        return occupancy_map

    @property
    def view(self) -> MapView:
        """The voxels in memory, for kernels. It is valid until the map changes."""
        return MapView(self._voxels.table, self._log_odds, self.resolution)

    @property
    def _log_odds(self) -> LogOdds:
        """A row for each slot, used or not."""
        return self._voxels.layers[0]

    @property
    def _resident_log_odds(self) -> LogOdds:
        return self._log_odds[: len(self._voxels.keys)]
