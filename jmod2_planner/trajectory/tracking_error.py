"""How the trajectory responds to a vehicle with a tracking error.

The reference never moves sideways to the vehicle: that would remove the position error by which the controller
returns it after a gust.
"""

import math
from dataclasses import dataclass, replace

from jmod2_planner.common.arrays import Position, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.trajectory.tracker import MAX_POSITION_ERROR

MAX_LAG = 0.6  # m along the track, beyond which the reference is moved back
RESTORED_LAG = 0.4  # m
MIN_LAG_SPEED = 0.3  # m/s; a slower reference is holding its position
SLOWDOWN_ERROR = 0.3  # m, from which the speed limit falls
HOLD_ERROR = 1.0  # m, at which the vehicle holds
RESUME_ERROR = 0.5  # m
MIN_SPEED_FRACTION = 0.3  # of the speed limit, at `HOLD_ERROR`
MAX_SPEED_ERROR = 2.0  # m/s by which the speed limit may exceed the speed of a vehicle that lags
# A controller that limits jerk falls behind each acceleration, and then oscillates. This shows as the vehicle leaves a
# hover, while it can still stop within lower limits.
MAX_VELOCITY_LAG = 0.7  # m/s along the reference's acceleration
MIN_TEST_ACCELERATION = 1.5  # m/s²
MAX_TEST_SPEED = 3.5  # m/s
FALLBACK_JERK = 5.0  # m/s³, ArduCopter's default
# A vehicle that stays within this radius for this long is holding a position, and is not drifting in wind.
HOVER_RADIUS = 0.5  # m
HOVER_DURATION = 2.0  # s


def limit_lag(reference: Setpoint, measured: Setpoint) -> Setpoint:
    """`reference` itself, or a copy moved back along its track if it leads the vehicle by over `MAX_LAG`."""
    speed = norm(reference.velocity)
    if speed < MIN_LAG_SPEED:
        return reference
    direction = reference.velocity / speed
    lag = float((reference.position - measured.position) @ direction)
    if lag <= MAX_LAG:
        return reference
    return replace(reference, position=reference.position - (lag - RESTORED_LAG) * direction)


@dataclass
class TrackingMonitor:
    """`is_displaced` is true while the vehicle is too far from the collision-checked reference to continue.

    `max_jerk` [m/s³] is lowered permanently once the vehicle has failed to follow an acceleration.
    """

    is_displaced: bool = False
    max_jerk: float = math.inf
    _error: float = 0.0
    _measured_speed: float = 0.0
    _hover_position: Position | None = None
    _hover_start_time: float = 0.0

    def detect_rejected_reference(self, reference: Setpoint, measured: Setpoint, now: float) -> bool:
        """Whether the vehicle hovers so far from `reference` that the tracker rejects trajectories from there.

        It is then at the end of an earlier trajectory, because later ones were late or lost, and will not return.
        """
        if norm(reference.position - measured.position) <= MAX_POSITION_ERROR:
            self._hover_position = None
            return False
        if self._hover_position is None or norm(measured.position - self._hover_position) > HOVER_RADIUS:
            self._hover_position = measured.position
            self._hover_start_time = now
        return abs(now - self._hover_start_time) > HOVER_DURATION

    def update_error(self, reference: Setpoint, measured: Setpoint) -> None:
        self._error = norm(reference.position - measured.position)
        self._measured_speed = norm(measured.velocity)
        self.is_displaced = self._error > (RESUME_ERROR if self.is_displaced else HOLD_ERROR)

    def detect_jerk_limit(self, reference: Setpoint, measured: Setpoint, age: float) -> bool:
        """Whether `max_jerk` has just been lowered. `age` [s] is that of the measured velocity."""
        acceleration = norm(reference.acceleration)
        if (
            self.max_jerk < math.inf
            or acceleration < MIN_TEST_ACCELERATION
            or norm(reference.velocity) > MAX_TEST_SPEED
        ):
            return False
        velocity_lag = (reference.velocity - measured.velocity) @ reference.acceleration / acceleration
        if velocity_lag - age * acceleration > MAX_VELOCITY_LAG:
            self.max_jerk = FALLBACK_JERK
        return self.max_jerk < math.inf

    def limit_speed(self, max_speed: float) -> float:
        if self._error <= SLOWDOWN_ERROR:
            return max_speed
        excess = min((self._error - SLOWDOWN_ERROR) / (HOLD_ERROR - SLOWDOWN_ERROR), 1.0)
        return min(max_speed * (1 - excess * (1 - MIN_SPEED_FRACTION)), self._measured_speed + MAX_SPEED_ERROR)
