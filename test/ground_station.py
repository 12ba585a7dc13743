"""A ground station that uploads and starts missions by the messages that QGroundControl sends."""

import math

from jmod2.autopilot import protocol
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.protocol import FENCE_MISSION_TYPE, mavlink
from jmod2_planner.mapping.fence import Circle

SYSTEM_ID = 254
AUTOPILOT = 1, 1
MISSION_TYPE = mavlink.MAV_MISSION_TYPE_MISSION
TAKEOFF = mavlink.MAV_CMD_NAV_TAKEOFF
WAYPOINT = mavlink.MAV_CMD_NAV_WAYPOINT
LOITER = mavlink.MAV_CMD_NAV_LOITER_TIME
LAND = mavlink.MAV_CMD_NAV_LAND
RETURN_ITEM = MissionItem(mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH, mavlink.MAV_FRAME_MISSION)


def make_speed_item(speed):
    return MissionItem(mavlink.MAV_CMD_DO_CHANGE_SPEED, mavlink.MAV_FRAME_MISSION, 1, speed)


class GroundStation:
    """`wait_until` runs the other side until a condition holds. Offsets are east and north of `home`, in metres."""

    def __init__(self, device, name, wait_until):
        self.port = protocol.open_connection(device, 0, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self.port.mav.srcSystem = SYSTEM_ID
        self.home = None
        self.texts = []
        self.mission_indices = []
        self.is_armed = None
        self.custom_mode = None
        self._is_px4 = name == "px4"
        self._wait_until = wait_until
        self._replies = []

    @property
    def transcript(self):
        return " ".join(self.texts)

    def poll_messages(self):
        while message := self.port.recv_msg():
            name = message.get_type()
            if name == "STATUSTEXT" and message.get_srcComponent() == mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE:
                self.texts.append(message.text)
            elif name == "HEARTBEAT" and message.type == mavlink.MAV_TYPE_QUADROTOR:
                self.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
                self.custom_mode = message.custom_mode
            elif name == "MISSION_CURRENT" and self.mission_indices[-1:] != [message.seq]:
                self.mission_indices.append(message.seq)
            elif getattr(message, "target_system", 0) == SYSTEM_ID:
                self._replies.append(message)

    def wait_until(self, condition):
        self._wait_until(lambda: self.poll_messages() or condition())

    def compute_coordinates(self, east, north):
        """Independent of the conversion under test, and right to a centimetre within 100 m."""
        latitude, longitude = self.home
        metres_per_degree = 111_195 if self._is_px4 else 111_319
        longitude += east / metres_per_degree / math.cos(math.radians(latitude))
        return latitude + north / metres_per_degree, longitude

    def make_item(self, command, east, north, height, hold_time=0):
        frame = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT
        return MissionItem(command, frame, hold_time, 0, *self.compute_coordinates(east, north), height)

    def upload_mission(self, items):
        home_items = [] if self._is_px4 else [self.make_item(WAYPOINT, 0, 0, 0)]
        self._upload_items([*home_items, *items], MISSION_TYPE)

    def upload_fence(self, zones):
        items = []
        for zone in zones:
            if isinstance(zone, Circle):
                command = mavlink.MAV_CMD_NAV_FENCE_CIRCLE_INCLUSION + (not zone.is_inclusion)
                items.append(self.make_item(command, *zone.center, 0, zone.radius))
            else:
                command = mavlink.MAV_CMD_NAV_FENCE_POLYGON_VERTEX_INCLUSION + (not zone.is_inclusion)
                items += [self.make_item(command, *vertex, 0, len(zone.vertices)) for vertex in zone.vertices]
        self._upload_items(items, FENCE_MISSION_TYPE)

    def arm_vehicle(self):
        self.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def start_mission(self):
        """PX4 is put into Mission mode and then armed. ArduCopter is armed in Guided mode, and then started."""
        self._wait_for_heartbeat()
        if self._is_px4:
            self.send_command(mavlink.MAV_CMD_DO_SET_MODE, 1, 4, 4)
        elif not self.is_armed:
            self.send_command(mavlink.MAV_CMD_DO_SET_MODE, 1, 4)
        if not self.is_armed:
            self.arm_vehicle()
        if not self._is_px4:
            self.send_command(mavlink.MAV_CMD_MISSION_START)

    def fly_to_here(self, east, north, altitude):
        """`altitude` is above sea level."""
        location = *(round(1e7 * value) for value in self.compute_coordinates(east, north)), altitude
        header = *AUTOPILOT, mavlink.MAV_FRAME_GLOBAL, mavlink.MAV_CMD_DO_REPOSITION, 0, 0
        self.port.mav.command_int_send(*header, -1, 1, 0, math.nan, *location)
        assert self._receive_reply("COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED

    def send_command(self, command, *parameters):
        self._wait_for_heartbeat()
        protocol.send_command_long(self.port.mav, AUTOPILOT, command, *parameters)
        assert self._receive_reply("COMMAND_ACK").result == mavlink.MAV_RESULT_ACCEPTED, command

    def _upload_items(self, items, mission_type):
        self._wait_for_heartbeat()
        self.port.mav.mission_count_send(*AUTOPILOT, len(items), mission_type)
        names = "MISSION_REQUEST", "MISSION_REQUEST_INT", "MISSION_ACK"
        while (reply := self._receive_reply(*names)).get_type() != "MISSION_ACK":
            self.port.mav.send(items[reply.seq].to_message(AUTOPILOT, reply.seq, mission_type))
        assert reply.type == mavlink.MAV_MISSION_ACCEPTED

    def _wait_for_heartbeat(self):
        self.wait_until(lambda: self.is_armed is not None)
        self._replies.clear()

    def _receive_reply(self, *names):
        self.wait_until(lambda: any(message.get_type() in names for message in self._replies))
        reply = next(message for message in self._replies if message.get_type() in names)
        self._replies.clear()
        return reply
