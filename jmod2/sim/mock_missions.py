"""The mock autopilot's mission protocol, and its own Mission mode, which avoids nothing."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jmod2.autopilot.firmware import FenceItem, Home, convert_zones
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.mission_legs import SEA_LEVEL_FRAMES, WAYPOINT_COMMANDS, get_first_index
from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import FENCE_MISSION_TYPE, PX4, AutopilotProfile, mavlink
from jmod2.autopilot.status import IN_AIR, ON_GROUND
from jmod2.sim.flight_modes import FlightModes
from jmod2_planner.common.arrays import Position
from jmod2_planner.mapping.fence import Circle

SPOOL_UP_STEP_COUNT = 50  # from the start of a mission on the ground to the lift-off
PX4_ACCEPTANCE_RADIUS = 10.0  # m within which a waypoint counts as reached; the default of NAV_ACC_RAD
DEFAULT_TAKEOFF_HEIGHT = 2.5  # m, of PX4 in a mission that has no take-off


@dataclass
class Upload:
    mission_type: int
    item_count: int
    items: list[MissionItem] = field(default_factory=list)


class MockMissions:
    """`items` is the stored mission. ArduCopter's begins with the home position."""

    def __init__(self, profile: AutopilotProfile, modes: FlightModes, home: Home) -> None:
        self.items: list[MissionItem] = []
        self.current_index = 0
        self.frame = home.make_frame(profile.earth_radius)
        self._profile = profile
        self._modes = modes
        self._home = home
        self._upload: Upload | None = None
        self._download_types: dict[Any, int] = {}  # PX4's transfer on each port
        self._is_started = False
        self._spool_up_step_count = 0

    @property
    def can_start(self) -> bool:
        """ArduCopter refuses Auto mode while armed on the ground, unless the mission has a take-off."""
        is_waiting = self._profile is not PX4 and self._modes.is_armed and self._modes.landed_state == ON_GROUND
        return len(self.items) > get_first_index(self._profile) and not (is_waiting and not self._find_takeoff())

    def start_mission(self) -> int:
        """MAV_CMD_MISSION_START, which arms PX4. Returns a MAV_RESULT."""
        if not self.can_start:
            return mavlink.MAV_RESULT_FAILED
        self._modes.select_mode(FlightMode.MISSION)
        self._modes.is_armed |= self._profile is PX4
        self._is_started = True
        return mavlink.MAV_RESULT_ACCEPTED

    def run_mission(self) -> None:
        """One step of Mission mode. Without MAV_CMD_MISSION_START, ArduCopter waits on the ground for the throttle."""
        modes = self._modes
        if modes.mode is not FlightMode.MISSION:
            self._is_started = False
            self._spool_up_step_count = 0
        elif modes.landed_state == ON_GROUND and modes.is_armed and (self._is_started or self._profile is PX4):
            self._spool_up_step_count += 1
            if self._spool_up_step_count == SPOOL_UP_STEP_COUNT:
                takeoff = self._find_takeoff()
                z = self.locate_item(takeoff)[2] if takeoff else modes.home[2] + DEFAULT_TAKEOFF_HEIGHT
                modes.start_takeoff(np.append(modes.home[:2], z), FlightMode.MISSION)
        elif modes.landed_state == IN_AIR and (modes.navigation_target is None or modes.has_arrived):
            first_index = self.current_index + (modes.navigation_target is not None)
            for index in range(max(first_index, get_first_index(self._profile)), len(self.items)):
                if self.items[index].command in WAYPOINT_COMMANDS:
                    self.current_index = index
                    modes.fly_to(target := self.locate_item(self.items[index]))
                    if self._profile is not PX4 or modes.compute_distance(target) > PX4_ACCEPTANCE_RADIUS:
                        break

    def locate_item(self, item: MissionItem) -> Position:
        assert self._home.altitude is not None
        height = item.altitude - self._home.altitude * (item.frame in SEA_LEVEL_FRAMES)
        return self.frame.compute_position(item.latitude, item.longitude, height)

    def read_message(self, message: Any, encoder: Any) -> None:
        """Handle any MISSION_* message. `encoder` is that of the port on which it came."""
        name = message.get_type()
        sender = message.get_srcSystem(), message.get_srcComponent()
        if name == "MISSION_SET_CURRENT":
            if encoder not in self._download_types and message.seq < len(self.items):
                self.current_index = message.seq
                encoder.mission_current_send(message.seq)
        elif name == "MISSION_ACK":
            self._download_types.pop(encoder, None)
        elif name in ("MISSION_REQUEST_LIST", "MISSION_REQUEST_INT"):
            self._answer_download(message, encoder, sender)
        elif name == "MISSION_COUNT":
            self._upload = Upload(message.mission_type, message.count)
            self._continue_upload(self._upload, encoder, sender)
        elif name == "MISSION_ITEM_INT" and self._upload and message.seq == len(self._upload.items):
            self._upload.items.append(MissionItem.from_message(message))
            self._continue_upload(self._upload, encoder, sender)

    def _answer_download(self, message: Any, encoder: Any, sender: tuple[int, int]) -> None:
        """PX4 ignores a second transfer on one port. ArduCopter denies any download during an upload."""
        mission_type = message.mission_type
        items = self._list_fence_items() if mission_type == FENCE_MISSION_TYPE else self.items
        if self._profile is PX4 and self._download_types.setdefault(encoder, mission_type) != mission_type:
            return
        if self._profile is not PX4 and self._upload and self._upload.mission_type == mission_type:
            encoder.mission_ack_send(*sender, mavlink.MAV_MISSION_DENIED, mission_type)
        elif message.get_type() == "MISSION_REQUEST_LIST":
            encoder.mission_count_send(*sender, len(items), mission_type)
        elif message.seq < len(items):
            encoder.send(items[message.seq].to_message(sender, message.seq, mission_type))

    def _continue_upload(self, upload: Upload, encoder: Any, sender: tuple[int, int]) -> None:
        if len(upload.items) < upload.item_count:
            encoder.mission_request_int_send(*sender, len(upload.items), upload.mission_type)
            return
        if upload.mission_type == FENCE_MISSION_TYPE:
            items = [FenceItem(item.command, item.param1, item.latitude, item.longitude) for item in upload.items]
            self._modes.zones = convert_zones(items, self._home, self._profile.earth_radius)
        else:
            self.items = upload.items
            self.current_index = 0
        self._upload = None
        encoder.mission_ack_send(*sender, mavlink.MAV_MISSION_ACCEPTED, upload.mission_type)

    def _find_takeoff(self) -> MissionItem | None:
        return next((item for item in self.items if item.command == mavlink.MAV_CMD_NAV_TAKEOFF), None)

    def _list_fence_items(self) -> list[MissionItem]:
        rows: list[tuple[int, float, tuple[float, float]]] = []
        for zone in self._modes.zones:
            # Each exclusion command follows its inclusion command.
            if isinstance(zone, Circle):
                command = mavlink.MAV_CMD_NAV_FENCE_CIRCLE_INCLUSION + (not zone.is_inclusion)
                rows.append((command, zone.radius, zone.center))
            else:
                command = mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_INCLUSION + (not zone.is_inclusion)
                rows += [(command, len(zone.vertices), vertex) for vertex in zone.vertices]
        return [
            MissionItem(command, mavlink.MAV_FRAME_GLOBAL, size, 0, *self.frame.compute_coordinates(*point))
            for command, size, point in rows
        ]
