"""The kinematic state that planning starts from and that a controller tracks."""

from dataclasses import dataclass

import numpy as np

from jmod2_planner.common.arrays import Array, Position


@dataclass(frozen=True)
class Setpoint:
    position: Position
    velocity: Array
    acceleration: Array
    yaw: float

    def to_array(self) -> Array:
        return np.concatenate([self.position, self.velocity, self.acceleration, [self.yaw]])
