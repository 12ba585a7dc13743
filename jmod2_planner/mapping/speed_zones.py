"""Where the vehicle flies slowly although the map is free: at a risk of collision, and above and below cables."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, VoxelKeys
from jmod2_planner.common.jit import inlined, lean, vectorised
from jmod2_planner.common.points import Point, get_point
from jmod2_planner.mapping.cable_tracks import CableTrack, CableTracker
from jmod2_planner.mapping.scan import CABLE, HIGH_RISK, LOW_RISK, MEDIUM_RISK, MapUpdate
from jmod2_planner.mapping.voxel_hash import compute_centres, hash_key

ClearanceQuery = Callable[[Points], Array]  # the distance [m] from each point to a mapped obstacle


class ZoneSettings(NamedTuple):
    speed: float  # m/s
    radius: float  # m
    lifetime: float  # s
    lead_distance: float = 0.0  # m of path before the zone, over which its speed already holds
    z_weight: float = 1.0  # on differences of height, in the distance that `radius` limits
    is_cable: bool = False  # so no mapped obstacle explains it
    # An obstacle explains a risk only if it is also near to the point this far above that [m]. The ground limits
    # no speed, and would otherwise explain every twig at the lowest altitudes.
    probe_height: float = 0.0


ZONE_SETTINGS = {
    # Perception repeats these two in each frame, for as long as they hold.
    LOW_RISK: ZoneSettings(speed=3.8, radius=0.4, lifetime=0.05, lead_distance=2.5),
    MEDIUM_RISK: ZoneSettings(speed=2.7, radius=0.4, lifetime=0.05, lead_distance=1.2, probe_height=0.4),
    # Braking from full speed pitches the way ahead out of view for most of a second.
    HIGH_RISK: ZoneSettings(speed=1.8, radius=0.45, lifetime=0.95, lead_distance=0.8, probe_height=0.4),
    # Cables hang above each other, and one on the horizon may be ranged only at 1.2 m. Only their tracks last.
    CABLE: ZoneSettings(speed=1.4, radius=1.2, lifetime=0.15, z_weight=0.0, is_cable=True),
}
MAX_CABLE_ZONE_SPEED = 1.7  # m/s on a flight across a span, at up to 35° to its normal; every other limit is higher
SEGMENT_POINT_COUNT = 16  # consecutive points of a path that share one bounding sphere
# A risk this near to a mapped obstacle is that obstacle's, whose clearance limits the speed already.
EXPLAINED_CLEARANCE = 0.95  # m
# A tracked span has the radius and the speed of `CABLE` on the way towards it.
SPAN_EXIT_DISTANCE = 0.7  # m behind it
MIN_APPROACH_RATIO = 0.5  # of the speed towards a span to the whole speed, which limits a flight along it


@inlined
def _compute_distances(
    point: Point, centres: Array, z_weight: float, limit: float, distances: Array, keeps_minimum: bool
) -> bool:
    """Write the squared distance to each of the first `centres`. Returns whether one is below `limit`."""
    count = 0
    xs = centres[0]
    ys = centres[1]
    zs = centres[2]
    for index in range(len(distances)):
        x = point[0] - xs[index]
        y = point[1] - ys[index]
        z = z_weight * (point[2] - zs[index])
        distance = x * x + y * y + z * z
        count += distance < limit
        old_distance = distances[index]
        distances[index] = old_distance if keeps_minimum & (old_distance < distance) else distance
    return count > 0


@vectorised
def _find_close_points(
    points: Points, spacing: float, centres: Array, radius: float, z_weight: float
) -> tuple[Array, Array]:
    """Which of `points`, at most `spacing` apart, and which of the 3×N `centres` lie within `radius` of one another.

    Differences of z are scaled by `z_weight`, which is at most 1.
    """
    is_covered = np.zeros(len(points), np.bool_)
    is_close = np.zeros(centres.shape[1], np.bool_)
    distances = np.empty(len(is_close))
    near_indices = np.empty(len(is_close) + 1, np.int64)
    near_centres = np.empty(centres.shape)
    for start in range(0, len(points), SEGMENT_POINT_COUNT):
        end = min(start + SEGMENT_POINT_COUNT, len(points))
        # The segment's bounding sphere leaves few centres to compare with each of its points.
        max_distance = (radius + SEGMENT_POINT_COUNT / 2 * spacing) ** 2
        middle = get_point(points, (start + end) // 2)
        if not _compute_distances(middle, centres, z_weight, max_distance, distances, False):
            continue
        count = 0
        for centre in range(len(is_close)):
            near_indices[count] = centre
            count += distances[centre] < max_distance
        for index in range(count):
            distances[index] = np.inf
            for axis in range(3):
                near_centres[axis, index] = centres[axis, near_indices[index]]
        for index in range(start, end):
            point = get_point(points, index)
            is_covered[index] = _compute_distances(point, near_centres, z_weight, radius**2, distances[:count], True)
        for index in range(count):
            is_close[near_indices[index]] |= distances[index] < radius**2
    return is_covered, is_close


@lean
def _remove_duplicates(keys: VoxelKeys, stamps: Array, buckets: Array) -> int:
    """Move the first entry of each key to the front. Returns their number. `buckets` are zeros, and a power of two."""
    count = 0
    for index in range(len(keys)):
        bucket = hash_key(keys[index], len(buckets))
        while buckets[bucket] != 0 and buckets[bucket] != keys[index]:
            bucket = bucket + np.uint64(1) & np.uint64(len(buckets) - 1)
        keys[count] = keys[index]
        stamps[count] = stamps[index]
        count += buckets[bucket] == 0
        buckets[bucket] = keys[index]
    return count


class _Zone:
    def __init__(self, settings: ZoneSettings) -> None:
        self._settings = settings
        self._probe_offsets = np.array([[[0, 0, 0]], [[0, 0, settings.probe_height]]])
        self._centres = np.empty((3, 0))
        self._keys = np.empty(0, np.int64)
        self._stamps = np.empty(0)

    def add_voxels(self, keys: VoxelKeys, stamp: float, resolution: float) -> None:
        if len(keys) or len(self._keys):
            is_alive = np.abs(stamp - self._stamps) < self._settings.lifetime
            stamps = np.concatenate([np.full(len(keys), float(stamp)), self._stamps[is_alive]])
            keys = np.concatenate([keys, self._keys[is_alive]])
            count = _remove_duplicates(keys, stamps, np.zeros(2 << len(keys).bit_length(), np.int64))
            self._keys = keys[:count]
            self._stamps = stamps[:count]
            self._centres = compute_centres(self._keys, resolution).T

    def find_points(self, points: Points, spacing: float, radius: float, query_clearances: ClearanceQuery) -> Array:
        """The 3×N centres within `radius` [m] of `points`, without those that a mapped obstacle explains."""
        if not self._centres.size:
            return self._centres
        is_close = _find_close_points(points, spacing, self._centres, radius, self._settings.z_weight)[1]
        centres = self._centres.compress(is_close, axis=1)
        if not centres.size or self._settings.is_cable:
            return centres
        clearances = query_clearances(centres.T + self._probe_offsets)
        return centres.compress(np.maximum(*clearances) > EXPLAINED_CLEARANCE, axis=1)

    def limit_speeds(self, speeds: Array, points: Points, spacing: float, query_clearances: ClearanceQuery) -> None:
        speed, radius, _, lead_distance, z_weight, *_ = self._settings
        centres = self.find_points(points, spacing, radius, query_clearances)
        if not centres.size:
            return
        is_covered = _find_close_points(points, spacing, centres, radius, z_weight)[0]
        is_covered = np.convolve(is_covered, np.ones(int(lead_distance / spacing) + 1, bool))[-len(points) :]
        np.minimum(speeds, speed, out=speeds, where=is_covered)


def _limit_speeds_at_span(speeds: Array, points: Points, spacing: float, track: CableTrack) -> None:
    along, across = track.axis.compute_offsets(points)
    distances = np.abs(across)
    is_covered = (distances < ZONE_SETTINGS[CABLE].radius) & (np.abs(along) < track.half_length)
    if is_covered.any():
        ratios = np.ones(len(points))
        if spacing < np.inf:
            rates = np.gradient(across) / spacing
            is_covered &= (distances < SPAN_EXIT_DISTANCE) | (rates * np.sign(across) < MIN_APPROACH_RATIO)
            ratios = np.abs(rates).clip(MIN_APPROACH_RATIO, 1)
        np.minimum(speeds, ZONE_SETTINGS[CABLE].speed / ratios, out=speeds, where=is_covered)


class SpeedZones:
    def __init__(self) -> None:
        self._zones = {zone_type: _Zone(settings) for zone_type, settings in ZONE_SETTINGS.items()}
        self.cable_tracker = CableTracker()

    def apply_update(self, update: MapUpdate) -> None:
        for zone_type, zone in self._zones.items():
            zone.add_voxels(update.zone_keys[update.zone_types == zone_type], update.stamp, update.resolution)
        cable_points = compute_centres(update.zone_keys[update.zone_types == CABLE], update.resolution)
        self.cable_tracker.update_tracks(cable_points, update.stamp)

    def find_high_risks(
        self, points: Points, spacing: float, radius: float, query_clearances: ClearanceQuery
    ) -> Points:
        return self._zones[HIGH_RISK].find_points(points, spacing, radius, query_clearances).T

    def compute_speed_limits(self, points: Points, spacing: float, query_clearances: ClearanceQuery) -> Array:
        """The limit [m/s] at each of `points`, which lie `spacing` [m] apart on a path. Infinite outside the zones."""
        speeds = np.full(len(points), np.inf)
        for zone in self._zones.values():
            zone.limit_speeds(speeds, points, spacing, query_clearances)
        for track in self.cable_tracker.tracks:
            _limit_speeds_at_span(speeds, points, spacing, track)
        return speeds
