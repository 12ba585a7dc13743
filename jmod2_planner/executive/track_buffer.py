"""Keeps the latest tracks of moving obstacles, across late messages and odometry resets."""

import math
from dataclasses import replace

import numpy as np

from jmod2_planner.common.moving_obstacles import MovingObstacles
from jmod2_planner.trajectory.odometry_monitor import FrameReset
from jmod2_planner.trajectory.prediction import Prediction

TRACK_TIMEOUT = 3.0  # s for which tracks are extrapolated without an update


class TrackBuffer:
    def __init__(self) -> None:
        self.obstacles = MovingObstacles.create_empty(0.0)
        self._min_stamp = -math.inf

    def replace_obstacles(self, obstacles: MovingObstacles) -> bool:
        """Returns whether the prediction has changed. Tracks from before the last ones or a reset are ignored."""
        if 0 < self._min_stamp - obstacles.stamp < TRACK_TIMEOUT:  # A longer step back is a restart of the clock.
            return False
        has_changed = len(obstacles) > 0 or len(self.obstacles) > 0
        self.obstacles = obstacles
        self._min_stamp = obstacles.stamp
        return has_changed

    def create_prediction(self, now: float, padding: float) -> Prediction | None:
        """None without tracks that are current."""
        if not len(self.obstacles) or abs(now - self.obstacles.stamp) > TRACK_TIMEOUT:
            return None
        return Prediction.from_obstacles(self.obstacles, now, padding)

    def apply_frame_reset(self, reset: FrameReset) -> None:
        obstacles = self.obstacles
        rotation = reset.rotate_vectors(np.eye(3))
        self.obstacles = replace(
            obstacles,
            positions=reset.transform_points(obstacles.positions),
            velocities=obstacles.velocities @ rotation,
            half_extents=obstacles.half_extents @ np.abs(rotation),
            position_stds=np.sqrt(obstacles.position_stds**2 @ rotation**2),
            velocity_stds=np.sqrt(obstacles.velocity_stds**2 @ rotation**2),
        )
        self._min_stamp = reset.stamp
