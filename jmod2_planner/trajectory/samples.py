"""A trajectory as an array of samples in time."""

import math
from dataclasses import dataclass

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Samples
from jmod2_planner.common.setpoint import Setpoint

SAMPLE_PERIOD = 0.05  # s
# The columns of `Samples`. Each vector has x, y and z in consecutive columns.
VELOCITY_X = 3
ACCELERATION_X = 6
YAW = 9
COLUMN_COUNT = 10
POSITION = slice(0, VELOCITY_X)
VELOCITY = slice(VELOCITY_X, ACCELERATION_X)
ACCELERATION = slice(ACCELERATION_X, YAW)


@dataclass(frozen=True)
class Trajectory:
    """`samples` of position, velocity, acceleration and yaw at `times` after `stamp`. The last is at rest."""

    stamp: float
    times: Array
    samples: Samples

    @classmethod
    def from_samples(cls, stamp: float, samples: Samples) -> "Trajectory":
        return cls(stamp, np.arange(len(samples)) * SAMPLE_PERIOD, samples)

    @property
    def positions(self) -> Points:
        return self.samples[:, POSITION]

    @property
    def velocities(self) -> Array:
        return self.samples[:, VELOCITY]

    @property
    def accelerations(self) -> Array:
        return self.samples[:, ACCELERATION]

    @property
    def yaws(self) -> Array:
        return self.samples[:, YAW]

    def sample(self, now: float) -> Setpoint:
        """The setpoint at `now`. After the end, that is the final sample."""
        next_index = int(self.times.searchsorted(now - self.stamp, "right"))
        index = max(next_index - 1, 0)
        next_index = min(next_index, len(self.times) - 1)
        previous_sample = self.samples[index]
        next_sample = self.samples[next_index]
        elapsed = now - self.stamp - self.times[index]
        fraction = elapsed / (self.times[next_index] - self.times[index]) if index < next_index else 0.0
        sample = previous_sample + fraction * (next_sample - previous_sample)
        yaw = previous_sample[YAW] + fraction * math.remainder(next_sample[YAW] - previous_sample[YAW], math.tau)
        return Setpoint(sample[POSITION], sample[VELOCITY], sample[ACCELERATION], math.remainder(yaw, math.tau))
