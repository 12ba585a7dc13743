"""The waypoints of a mission that remain."""

import math

import numpy as np

from jmod2_planner.common.arrays import Points, Position

REPEAT_TOLERANCE = 0.3  # m within which two requests name the same waypoints
REPEAT_TIMEOUT = 3.0  # s after the last request in which its repetition does not restart a mission that has ended


class WaypointQueue:
    """`revision` changes whenever `points` does. `reached_count` counts the mission's waypoints that were passed."""

    def __init__(self) -> None:
        self.points = np.empty((0, 3))
        self.revision = 0
        self.reached_count = 0
        self._request = self.points
        self._request_time = -math.inf

    def __len__(self) -> int:
        return len(self.points)

    def submit_request(self, points: Points, now: float) -> bool:
        """Start a mission, unless `points` only repeats the last request. Returns whether it is a new one.

        Many programs publish their goal periodically. That must neither reset the progress timers nor restart a
        mission that has failed.
        """
        is_repeat = (
            points.shape == self._request.shape
            and len(points) > 0
            and np.linalg.norm(points - self._request, axis=1).max() <= REPEAT_TOLERANCE
            and (len(self) > 0 or abs(now - self._request_time) < REPEAT_TIMEOUT)
        )
        self._request_time = now
        if is_repeat:
            self._set_points(points[len(points) - len(self) :])
            return False
        self._request = points
        self.reached_count = 0
        self._set_points(points)
        return True

    def discard_request(self) -> None:
        """Make the next request start a mission, even if it repeats the last one."""
        self._request = self.points[:0]

    def drop_reached(self, position: Position, tolerance: float) -> bool:
        """Drop the leading waypoints within `tolerance` [m] of `position`, except the last. Returns whether any."""
        reached_count = 0
        while reached_count < len(self) - 1 and math.dist(self.points[reached_count], position) < tolerance:
            reached_count += 1
        if reached_count:
            self.reached_count += reached_count
            self._set_points(self.points[reached_count:])
        return reached_count > 0

    def clear(self) -> None:
        self._set_points(self.points[:0])

    def _set_points(self, points: Points) -> None:
        self.points = points
        self.revision += 1
