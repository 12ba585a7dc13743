"""An autopilot's last reported status, independent of the link."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from jmod2.autopilot.firmware import FenceItem, Home
from jmod2.autopilot.guided import GuidedTargetMonitor
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import ARDUPILOT, AutopilotProfile
from jmod2.geometry.array_types import Pose
from jmod2_planner.common.arrays import Array, Position

# MAV_LANDED_STATE, which MAVROS shares.
ON_GROUND = 1
IN_AIR = 2
TAKING_OFF = 3
LANDING = 4
STATUS_TIMEOUT = 2.5  # s


class OdometrySample(NamedTuple):
    """The body's pose and its velocity in the world frame, by REP 103 and on our clock."""

    stamp: float
    pose: Pose
    velocity: Array
    reset_count: int | None = None


class GlobalTarget(NamedTuple):
    """The firmware's own navigation target, as received at `time`."""

    time: float
    latitude: float  # °
    longitude: float  # °
    altitude: float  # m above sea level


@dataclass
class AutopilotStatus:
    """`is_offboard` stands for PX4's Offboard and ArduPilot's Guided mode. `link_fault` is the link's own."""

    profile: AutopilotProfile | None = None
    heartbeat_time: float = -math.inf
    is_armed: bool = False
    is_offboard: bool = False
    landed_state: int = 0
    landed_state_time: float = -math.inf
    guided_target: GuidedTargetMonitor | None = None
    parameters: dict[str, float] = field(default_factory=dict)
    home: Home | None = None
    fence_items: list[FenceItem] | None = None
    is_fence_enabled: bool = False
    link_fault: str = ""
    collision_margin: float = 0.0  # m; PX4's CP_DIST
    # Only a MAVLink connection reports the rest.
    mode: FlightMode = FlightMode.OTHER
    mode_time: float = -math.inf  # of the last change
    is_failsafe: bool = False  # whether PX4 is in another mode than the one selected
    global_target: GlobalTarget | None = None
    mission_items: list[MissionItem] | None = None
    mission_index: int = 0
    download_time: float = -math.inf  # at which the older of `mission_items` and `fence_items` was requested
    command_results: dict[int, int] = field(default_factory=dict)  # the last MAV_RESULT of each MAV_CMD
    has_collision_prevention: bool = False

    def set_flight_mode(self, mode: FlightMode, now: float) -> None:
        if mode is not self.mode:
            self.mode = mode
            self.mode_time = now
            self.global_target = None
        self.set_mode(mode is FlightMode.OFFBOARD, now)

    def set_mode(self, is_offboard: bool, now: float) -> None:
        self.is_offboard = is_offboard
        if not (is_offboard and self.is_armed and self.profile is ARDUPILOT):
            self.guided_target = None
        elif self.guided_target is None:
            self.guided_target = GuidedTargetMonitor(now)

    def set_landed_state(self, landed_state: int, now: float) -> None:
        self.landed_state = landed_state
        self.landed_state_time = now

    def add_guided_target(self, type_mask: int, position: Position, velocity: Array, now: float) -> None:
        if self.guided_target:
            self.guided_target.add_report(type_mask, position, velocity, self.landed_state == IN_AIR, now)

    def has_control(self, now: float) -> bool:
        """Whether the vehicle is airborne, follows our setpoints, and has no target from a ground station."""
        target = self.guided_target
        if target and (target.is_foreign or not (target.has_settled(now) and target.is_reporting(now))):
            return False
        is_airborne = self.landed_state == IN_AIR and abs(now - self.landed_state_time) < STATUS_TIMEOUT
        return self.is_armed and self.is_offboard and is_airborne

    def get_fault(self, now: float) -> str:
        """Why the stack may not fly the vehicle, other than the operator's choice of mode."""
        target = self.guided_target
        if self.link_fault:
            return self.link_fault
        if not abs(now - self.heartbeat_time) < STATUS_TIMEOUT:
            return "No heartbeat comes from the autopilot."
        if not (self.landed_state and abs(now - self.landed_state_time) < STATUS_TIMEOUT):
            return "The autopilot does not report whether it has landed (EXTENDED_SYS_STATE)."
        if target and target.is_foreign:
            return "A ground station has set its own target, which avoids nothing. Select Guided anew to engage."
        if target and target.has_settled(now) and not target.is_reporting(now):
            return "The autopilot does not report its target (POSITION_TARGET_LOCAL_NED)."
        return ""
