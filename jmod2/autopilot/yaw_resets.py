"""Counts the yaw resets of ArduPilot's estimator, which reports none.

It realigns its yaw after each take-off, at 2.5 m. Unless perception is told, a jump of a few degrees under an unchanged
image is taken for a frozen camera.
"""

import math
from typing import NamedTuple

from jmod2.geometry.array_types import Pose
from jmod2.geometry.poses import get_yaw
from jmod2_planner.common.arrays import Array

MAX_INTERVAL = 0.045  # s between two samples whose rates bound the turn between them
MIN_JUMP = math.radians(0.7)
TURN_TOLERANCE = 0.25  # of the turn, for stamps in whole milliseconds and for the gyroscope's filter
MIN_PITCH_COSINE = 0.5


class YawSample(NamedTuple):
    stamp: float
    yaw: float  # rad
    rate: float  # rad/s


class YawResetCounter:
    def __init__(self) -> None:
        self.count = 0
        self._previous = YawSample(-math.inf, 0.0, 0.0)

    def add_attitude(self, stamp: float, pose: Pose, body_rates: Array) -> None:
        """`body_rates` [rad/s] are the gyroscope's, in the frame of `pose`."""
        forward_z, left_z, up_z = pose[2, :3].tolist()
        yaw_rate = (left_z * body_rates[1] + up_z * body_rates[2]) / max(1 - forward_z**2, MIN_PITCH_COSINE**2)
        previous = self._previous
        self._previous = YawSample(stamp, get_yaw(pose), yaw_rate)
        if not 0 < (interval := stamp - previous.stamp) <= MAX_INTERVAL:
            return
        min_turn, max_turn = sorted((previous.rate * interval, yaw_rate * interval))
        tolerance = MIN_JUMP + TURN_TOLERANCE * max(-min_turn, max_turn)
        turn = math.remainder(self._previous.yaw - previous.yaw, math.tau)
        self.count += not min_turn - tolerance <= turn <= max_turn + tolerance
