"""Keeps the planner's distance field consistent with the occupancy map, across lost updates and odometry resets."""

import math

from jmod2_planner.common.arrays import Array, Position
from jmod2_planner.executive.retained_obstacles import RetainedObstacleLayer
from jmod2_planner.executive.status import Reason
from jmod2_planner.mapping.cable_spans import CableLayer
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import ASSUMED_FREE, MapUpdate
from jmod2_planner.trajectory.odometry_monitor import FrameReset

FRESH_FRAME_AGE = 0.3  # s; an older frame slows the vehicle
FRAME_TIMEOUT = 1.0  # s; an older frame stops it
CABLE_VIEW_TIMEOUT = 5.0  # s
MAP_RESET_DELAY = 1.0  # s after an odometry reset, by which no frame from before it is still in the pipeline


class MapSynchronizer:
    """While `is_synchronized` is false it needs a snapshot of the map, and while `needs_new_map`, of an empty one."""

    def __init__(self, resolution: float, truncation_distance: float) -> None:
        self.distance_field = DistanceField(resolution, truncation_distance)
        self.is_synchronized = True
        self.needs_new_map = False
        self._truncation_distance = truncation_distance
        self._free_radius = 0.0
        self._retained_obstacles = RetainedObstacleLayer()
        self._cables = CableLayer()
        self._engagement_position: Position | None = None
        self._reset_time: float | None = None
        self._sequence_number = 0
        self._stamp = -math.inf

    @property
    def is_valid(self) -> bool:
        """False from an odometry reset until the new map arrives."""
        return self._reset_time is None

    @property
    def is_cable_in_view(self) -> bool:
        return abs(self._stamp - self._cables.span_stamp) < CABLE_VIEW_TIMEOUT

    def configure_field(self, truncation_distance: float, fence_boundaries: Array) -> None:
        if truncation_distance != self._truncation_distance:
            self.distance_field = self.distance_field.with_truncation_distance(truncation_distance)
            self._truncation_distance = truncation_distance
        self.distance_field.fence = fence_boundaries

    def apply_update(self, update: MapUpdate) -> None:
        """After a gap in the sequence numbers, updates are ignored until the next snapshot."""
        if update.is_snapshot:
            self.distance_field = DistanceField(update.resolution, self._truncation_distance, self.distance_field.fence)
            if self.needs_new_map and update.stamp == -math.inf:
                self.needs_new_map = False
                self._reset_time = None
                self._engagement_position = None
        is_next = (
            update.sequence_number == self._sequence_number + 1 and update.resolution == self.distance_field.resolution
        )
        self.is_synchronized = update.is_snapshot or (self.is_synchronized and is_next)
        if self.is_synchronized:
            self.distance_field.apply_update(update)
            self.distance_field.speed_zones.apply_update(update)
            self._cables.apply_update(self.distance_field, update)
            self._retained_obstacles.overlay_obstacles(self.distance_field, update)
            self._sequence_number = update.sequence_number
            self._stamp = update.stamp
        if update.is_snapshot and self._engagement_position is not None:
            self._assume_free_sphere(self._engagement_position)

    def get_hold_reason(self, now: float) -> Reason:
        if not self.is_synchronized:
            return Reason.MAP_OUT_OF_SYNC
        return Reason.NONE if abs(now - self._stamp) <= FRAME_TIMEOUT else Reason.NO_FRAMES

    def limit_speed(self, max_speed: float, now: float) -> float:
        """`max_speed` [m/s], reduced in proportion once the last frame is older than `FRESH_FRAME_AGE`."""
        return max_speed * min(FRESH_FRAME_AGE / max(now - self._stamp, 1e-3), 1)

    def update_engagement(self, position: Position, is_engaged: bool, free_radius: float) -> None:
        """On engagement, unknown space within `free_radius` [m] of `position` is assumed to be free."""
        if not is_engaged:
            self._engagement_position = None
        elif self._engagement_position is None:
            self._engagement_position = position
            self._free_radius = free_radius
            self._assume_free_sphere(position)

    def invalidate_map(self, now: float) -> None:
        self._reset_time = now

    def update_reset_timer(self, now: float) -> None:
        self.needs_new_map |= self._reset_time is not None and not 0 <= now - self._reset_time < MAP_RESET_DELAY

    def retain_obstacles(self, center: Position, now: float) -> None:
        self._retained_obstacles.capture_obstacles(self.distance_field, center, now)

    def expire_retained_obstacles(self, now: float) -> None:
        self._retained_obstacles.expire_obstacles(self.distance_field, now)

    def apply_frame_reset(self, reset: FrameReset) -> None:
        if not self.is_valid:
            self._retained_obstacles.apply_frame_reset(reset)

    def _assume_free_sphere(self, center: Position) -> None:
        points = self.distance_field.compute_sphere_voxels(center, self._free_radius)
        self.distance_field.assume_label(points, ASSUMED_FREE)
