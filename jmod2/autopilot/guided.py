"""ArduPilot's Guided mode: setpoints that are safe as the last one sent, and targets that others have set.

ArduCopter integrates a setpoint's velocity and acceleration until `GUID_TIMEOUT`. So it is sent neither. It gets a
position at rest, ahead of the reference by the distance at which its own shaping gives the reference's motion.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.protocol import IGNORE_POSITION, IGNORE_VELOCITY
from jmod2_planner.common.arrays import Array, Position, norm

# A ground station selects Guided first, and sends its target up to this much later.
ENTRY_DELAY = 1.0  # s
TARGET_TIMEOUT = 0.5  # s without POSITION_TARGET_LOCAL_NED
TARGET_TOLERANCE = 0.005  # m


def invert_square_root_law(rate: float, gain: float, max_second_derivative: float) -> float:
    """The error for which ArduPilot's square-root controller, linear with `gain` near zero, commands `rate`."""
    if rate <= max_second_derivative / gain:
        return rate / gain
    return rate**2 / (2 * max_second_derivative) + max_second_derivative / (2 * gain**2)


class Shaping(NamedTuple):
    """The limits with which Guided mode shapes a setpoint, horizontally or vertically."""

    max_acceleration: float  # m/s²
    max_jerk: float  # m/s³
    has_feedforward: bool  # of the square-root law's rate of change, as from Copter 4.7

    def compute_lead(self, velocity: Array, acceleration: Array) -> Array:
        """The offset of a target at rest towards which a vehicle at `velocity` is given `acceleration`."""
        gain = self.max_jerk / self.max_acceleration
        target_velocity = velocity + acceleration / gain
        target_speed = norm(target_velocity)
        direction = target_velocity / (target_speed + 1e-12)
        if not self.has_feedforward:
            return direction * invert_square_root_law(target_speed, gain / 2, self.max_acceleration / 2)
        closing_speed = float(velocity @ direction)
        if closing_speed < 0:
            # The feed-forward acts only towards the target, so keep that ahead for as long as it can be.
            return direction * (target_speed + closing_speed) / gain
        linear_speed = self.max_acceleration / gain
        speed = target_speed + closing_speed
        if speed > linear_speed:
            speed = (target_speed + math.sqrt(target_speed**2 + 4 * linear_speed * closing_speed)) / 2
        return direction * invert_square_root_law(speed, gain, self.max_acceleration)


@dataclass
class GuidedTargetMonitor:
    """Reads back the target of one period in Guided mode. `is_foreign` says that someone else has set one."""

    entry_time: float
    is_foreign: bool = False
    own_position: Position | None = None
    _report_time: float = -math.inf
    _accepted_position: Position | None = None  # of a take-off, or of a foreign target that was adopted
    _foreign_position: Position | None = None
    _foreign_time: float = math.inf

    def add_report(self, type_mask: int, position: Position, velocity: Array, is_airborne: bool, now: float) -> None:
        """Handle a POSITION_TARGET_LOCAL_NED. Ours has a position and a velocity, and a ground station's has one."""
        self._report_time = now
        has_position = not type_mask & IGNORE_POSITION
        has_velocity = not type_mask & IGNORE_VELOCITY
        self.own_position = position if has_position and has_velocity else None
        if has_velocity:
            self.is_foreign |= bool(velocity.any())
            self._accepted_position = None
            self._foreign_time = math.inf
        elif has_position and not is_airborne and self._accepted_position is None:
            self._accepted_position = position
        elif self._accepted_position is None or not np.array_equal(position, self._accepted_position):
            self.is_foreign = True
            self._foreign_position = position
            self._foreign_time = min(self._foreign_time, now) if has_position else math.inf

    def has_foreign_position(self, time: float) -> bool:
        """Whether someone else's target was a position by `time`, and still is."""
        return self._foreign_time <= time

    def adopt_position(self) -> None:
        """Take control at once, to fly to the foreign position with avoidance."""
        self.is_foreign = False
        self.entry_time = -math.inf
        self._accepted_position = self._foreign_position
        self._foreign_time = math.inf

    def is_reporting(self, now: float) -> bool:
        return abs(now - self._report_time) < TARGET_TIMEOUT

    def has_settled(self, now: float) -> bool:
        return abs(now - self.entry_time) >= ENTRY_DELAY
