"""The scripted motion of pedestrians and road vehicles. They do not react to the aircraft, except to start."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import Direction, Points, Position
from jmod2_planner.common.arrays import Array

STRIDE_LENGTH = 1.4  # m for a full cycle of the gait
PROFILE_INTERVAL = 0.05  # s between the samples of a `MotionProfile`


class MotionProfile(NamedTuple):
    """The distance [m] along a straight line at each of `times` [s]. The last holds, unless there is a `period`."""

    times: Array
    distances: Array
    period: float | None = None  # s

    @classmethod
    def from_speeds(cls, times: list[float], speeds: list[float], is_periodic: bool = False) -> "MotionProfile":
        """The signed speed [m/s] changes linearly between `times`."""
        samples = np.linspace(0, times[-1], math.ceil(times[-1] / PROFILE_INTERVAL) + 1)
        values = np.interp(samples, times, speeds)
        distances = np.r_[0, np.cumsum((values[1:] + values[:-1]) / 2 * np.diff(samples))]
        return cls(samples, distances, times[-1] if is_periodic else None)

    def sample_distance(self, time: float) -> float:
        return float(np.interp(time % self.period if self.period else time, self.times, self.distances))


def compute_gait_offsets(swings: Points, distance: float) -> Points:
    """The offset of each part of a body that has covered `distance` [m]. `swings` are their amplitudes."""
    return swings * math.sin(math.tau * distance / STRIDE_LENGTH)


@dataclass
class Actor:
    """A body that was built at the world's origin, and moves from `start` along `direction`."""

    parts: slice  # of the world's
    swings: Points  # m; the amplitude of each part in the gait
    start: Position
    direction: Direction
    profile: MotionProfile
    start_time: float = 0.0  # s; infinite while it waits for its trigger
    trigger_distance: float = 0.0  # m from `start`, within which the aircraft starts a waiting actor

    def compute_position(self, time: float) -> Position:
        return self.start + self.direction * self.profile.sample_distance(time - self.start_time)

    def compute_displacements(self, time: float) -> Points:
        distance = self.profile.sample_distance(time - self.start_time)
        return self.start + self.direction * distance + compute_gait_offsets(self.swings, distance)

    def check_trigger(self, aircraft_position: Position, time: float) -> None:
        if time < self.start_time and math.dist(aircraft_position[:2], self.start[:2]) < self.trigger_distance:
            self.start_time = time
