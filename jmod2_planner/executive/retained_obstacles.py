"""The obstacles beside the vehicle, retained across an odometry reset.

The map is replaced after a reset, and these obstacles are outside the camera's field of view.
"""

import math

import numpy as np

from jmod2_planner.common.arrays import Position
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.overlay import ObstacleOverlay
from jmod2_planner.mapping.scan import OCCUPIED, MapUpdate
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.trajectory.odometry_monitor import FrameReset

RETENTION_RADIUS = 2.5  # m around the stopping position
RETENTION_TIME = 15.0  # s for which the new map cannot clear them
MAX_RADIUS_VOXELS = 25  # so that a fine map does not delay the stop


class RetainedObstacleLayer:
    def __init__(self) -> None:
        self._points = np.empty((0, 3))
        self._capture_time = -math.inf
        self._overlay = ObstacleOverlay()

    def capture_obstacles(self, field: DistanceField, center: Position, now: float) -> None:
        points = field.compute_sphere_voxels(center, min(RETENTION_RADIUS, MAX_RADIUS_VOXELS * field.resolution))
        self._points = points[field.query_points(points)[1] == OCCUPIED]
        self._capture_time = now

    def apply_frame_reset(self, reset: FrameReset) -> None:
        self._points = reset.transform_points(self._points)

    def overlay_obstacles(self, field: DistanceField, update: MapUpdate) -> None:
        """Call this after `update` was applied. Its labels for these voxels are restored when they expire."""
        if update.is_snapshot:
            self._overlay = ObstacleOverlay()
            self._overlay.add_voxels(field, pack_keys(np.floor(self._points / field.resolution)), self._capture_time)
        else:
            self._overlay.cover_changes(field, update)

    def expire_obstacles(self, field: DistanceField, now: float) -> None:
        if len(self._points) and abs(now - self._capture_time) > RETENTION_TIME:
            self._overlay.remove_voxels(field, np.ones(len(self._overlay.keys), bool))
            self._points = self._points[:0]
