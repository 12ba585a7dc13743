"""Measures how long the vehicle has made no progress towards its goal."""

import math
from dataclasses import dataclass

from jmod2_planner.common.arrays import Position

MIN_PROGRESS = 1.0  # m
STALL_TIMEOUT = 20.0  # s of stall time before the mission fails
DETOUR_TIMEOUT = 40.0  # s of detour time before it fails, besides the time for `MAX_DETOUR`
MAX_DETOUR = 100.0  # m


@dataclass
class ProgressChecker:
    """`stall_time` [s] counts from the last `MIN_PROGRESS` moved, and `detour_time` from the last one gained.

    While `is_paused`, neither advances.
    """

    stall_time: float = 0.0
    detour_time: float = 0.0
    is_paused: bool = False
    _update_time: float = 0.0
    _reference_position: Position | None = None
    _reference_time: float = 0.0
    _min_goal_distance: float = math.inf
    _min_goal_distance_time: float = 0.0

    def has_timed_out(self, max_speed: float) -> bool:
        return self.stall_time > STALL_TIMEOUT or self.detour_time > DETOUR_TIMEOUT + MAX_DETOUR / max_speed

    def reset_stall_time(self) -> None:
        self._reference_position = None

    def update_timers(self, position: Position, goal: Position, now: float) -> None:
        if self.is_paused:
            self._reference_time += now - self._update_time
            self._min_goal_distance_time += now - self._update_time
        self._update_time = now
        if self._reference_position is None or math.dist(position, self._reference_position) > MIN_PROGRESS:
            self._reference_position = position
            self._reference_time = now
        goal_distance = math.dist(position, goal)
        if goal_distance < self._min_goal_distance - MIN_PROGRESS:
            self._min_goal_distance = goal_distance
            self._min_goal_distance_time = now
        self.stall_time = now - self._reference_time
        self.detour_time = now - self._min_goal_distance_time
