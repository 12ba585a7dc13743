"""Detects a ground station's "fly to here", from the target that the firmware reports."""

from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import PX4
from jmod2.autopilot.status import IN_AIR, AutopilotStatus
from jmod2_planner import Setpoint
from jmod2_planner.common.arrays import Position, norm

# PX4's Hold mode also has a target when it only brakes. That lies near a stop within these limits.
BRAKING_TOLERANCE = 1.5  # m
BRAKING_DELAY = 1.0  # s
BRAKING_DECELERATION = 2.0  # m/s²
CONFIRMATION_TIME = 0.15  # s in Hold mode, after which a target is not the previous mode's
MIN_TARGET_CHANGE = 0.5  # m


def is_braking_target(target: Position, measured: Setpoint) -> bool:
    speed = norm(measured.velocity)
    direction = measured.velocity / (speed + 1e-12)
    offset = target - measured.position
    max_distance = speed * (BRAKING_DELAY + speed / (2 * BRAKING_DECELERATION))
    return norm(offset - direction * min(max(offset @ direction, 0), max_distance)) < BRAKING_TOLERANCE


class RepositionDetector:
    def __init__(self, status: AutopilotStatus) -> None:
        self._status = status
        self._hold_position: Position | None = None

    def detect_target(self, measured: Setpoint | None) -> Position | None:
        """The position that the firmware has begun to fly to by itself."""
        status = self._status
        target = status.global_target
        home = status.home
        if not (target and measured and status.profile and home and home.altitude is not None):
            self._hold_position = None
            return None
        if status.landed_state != IN_AIR or status.is_failsafe:
            return None
        frame = home.make_frame(status.profile.earth_radius)
        position = frame.compute_position(target.latitude, target.longitude, target.altitude - home.altitude)
        if status.profile is not PX4:
            return position if status.guided_target and status.guided_target.has_foreign_position(target.time) else None
        if status.mode is not FlightMode.HOLD or target.time - status.mode_time < CONFIRMATION_TIME:
            return None
        if self._hold_position is not None and norm(position - self._hold_position) < MIN_TARGET_CHANGE:
            return None
        self._hold_position = position
        return None if is_braking_target(position, measured) else position
