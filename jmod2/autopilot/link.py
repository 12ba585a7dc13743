"""One MAVLink connection to an autopilot: it reads status and odometry, on the computer's clock, and sends commands."""

import math
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from jmod2.autopilot import protocol
from jmod2.autopilot.clock import ClockSync
from jmod2.autopilot.firmware import FenceItem, Home, list_parameter_names
from jmod2.autopilot.item_download import ItemDownload
from jmod2.autopilot.modes import decode_mode
from jmod2.autopilot.obstacle_distance import MIN_DISTANCE, SECTOR_WIDTH, ObstacleDistances
from jmod2.autopilot.protocol import (
    ARDUPILOT,
    FENCE_MISSION_TYPE,
    PX4,
    AutopilotProfile,
    Command,
    mavlink,
    swap_enu_ned,
)
from jmod2.autopilot.proximity import list_proximity_parameters
from jmod2.autopilot.status import AutopilotStatus, GlobalTarget, OdometrySample
from jmod2.autopilot.status_text import StatusLine
from jmod2.autopilot.streams import StreamMonitor
from jmod2.autopilot.yaw_resets import YawResetCounter
from jmod2_planner.common.errors import ConfigurationError, InputError

REQUEST_PERIOD = 0.1  # s
HEARTBEAT_PERIOD = 1.0  # s
DISCOVERY_TIME = 1.5  # s of listening in which every autopilot on the link has sent a heartbeat
MAX_MESSAGES_PER_POLL = 50
MAX_PARAMETER_REQUESTS = 4  # at once; ArduPilot drops those that overflow its queue
MAX_SKEW = 0.1  # s by which ArduPilot's position may be older than its attitude
# MAV_TYPE: quadrotor, coaxial, helicopter, hexarotor, octorotor, tricopter, dodecarotor, decarotor and any multirotor.
ROTORCRAFT_TYPES = {2, 3, 4, 13, 14, 15, 29, 35, 43}
# PX4 sends MISSION_CURRENT unasked.
MISSION_STREAM_RATES = {
    PX4: (("POSITION_TARGET_GLOBAL_INT", 25),),
    ARDUPILOT: (("POSITION_TARGET_GLOBAL_INT", 25), ("MISSION_CURRENT", 5)),
}
NO_MISSION_INDEX = 2**16 - 1  # PX4 reports this after an upload.
# A build without collision prevention lacks the parameter.
COLLISION_PREVENTION_PARAMETERS = {PX4: "CP_DIST", ARDUPILOT: "PRX1_TYPE"}
MAVLINK_PROXIMITY_TYPE = 2  # of PRX1_TYPE


class MavlinkConnection:
    """Keeps `status` up to date. With a `target_system` of 0, it accepts an autopilot only if it is the only one."""

    def __init__(
        self, device: str, baud: int, get_time: Callable[[], float], target_system: int = 0, reads_mission: bool = False
    ) -> None:
        self.status = AutopilotStatus()
        self.clock = ClockSync()
        self.streams = StreamMonitor(())
        self.is_target_fresh = False  # whether the last poll read ArduPilot's target
        self._port = protocol.open_connection(device, baud, mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE)
        self._device = device
        self._get_time = get_time
        self._target_system = target_system
        self._system_ids: set[int] = set()
        self._peer = (0, 0)
        self._reads_mission = reads_mission
        self._download: ItemDownload | None = None
        self._pending_mission_index: int | None = None
        self._discovery_time = math.inf
        self._request_time = -math.inf
        self._heartbeat_time = -math.inf
        self._timesync_stamps: deque[int] = deque(maxlen=4)
        self._parameter_index = 0
        self._position_message: Any = None
        self._yaw_resets = YawResetCounter()
        self._handlers: dict[str, Callable[[Any, float], object]] = {
            "HEARTBEAT": self._read_heartbeat,
            "CURRENT_MODE": self._read_current_mode,
            "EXTENDED_SYS_STATE": lambda message, now: self.status.set_landed_state(message.landed_state, now),
            "SYS_STATUS": self._read_system_status,
            "HOME_POSITION": self._read_home,
            "PARAM_VALUE": self._read_parameter,
            "TIMESYNC": self._read_timesync,
            "COMMAND_ACK": self._read_acknowledgement,
            "POSITION_TARGET_LOCAL_NED": self._read_target,
            "LOCAL_POSITION_NED": lambda message, _: setattr(self, "_position_message", message),
            "POSITION_TARGET_GLOBAL_INT": self._read_global_target,
            "MISSION_COUNT": self._read_item,
            "MISSION_ITEM_INT": self._read_item,
            "MISSION_CURRENT": self._read_mission_index,
        }

    def poll_messages(self) -> list[OdometrySample]:
        """Read up to `MAX_MESSAGES_PER_POLL`, and send the requests that are due. Call it every few milliseconds."""
        self.is_target_fresh = False
        samples = []
        try:
            for _ in range(MAX_MESSAGES_PER_POLL):
                if not (message := self._port.recv_msg()):
                    break
                if sample := self._read_message(message):
                    samples.append(sample)
            self._send_requests(self._get_time())
        except OSError as error:
            raise InputError(f"Cannot read from the autopilot: {error}") from None
        return samples

    def send_command(self, command: Command) -> None:
        type_mask = protocol.IGNORE_YAW_RATE | protocol.IGNORE_YAW * (command.yaw is None)
        type_mask |= protocol.IGNORE_POSITION * (command.position is None)
        type_mask |= protocol.IGNORE_ACCELERATION * (command.acceleration is None)
        vectors = command.position, command.velocity, command.acceleration
        motion = np.concatenate([np.zeros(3) if vector is None else swap_enu_ned(vector) for vector in vectors])
        now = self._get_time()
        milliseconds = round(1000 * (now - (self.clock.offset or now))) % 2**32
        yaw = protocol.swap_yaw_enu_ned(command.yaw or 0.0)
        self._port.mav.set_position_target_local_ned_send(
            milliseconds, *self._peer, mavlink.MAV_FRAME_LOCAL_NED, type_mask, *motion.tolist(), yaw, 0
        )

    def send_command_long(self, command: int, *parameters: float) -> None:
        protocol.send_command_long(self._port.mav, self._peer, command, *parameters)

    def send_status_line(self, line: StatusLine) -> None:
        self._port.mav.statustext_send(line.severity, line.text.encode("ascii", "replace"))

    def send_obstacle_distances(self, obstacles: ObstacleDistances) -> None:
        now = self._get_time()
        microseconds = max(round(1e6 * (now - (self.clock.offset or now))), 0)
        sectors = obstacles.distances, SECTOR_WIDTH, MIN_DISTANCE, obstacles.max_distance, SECTOR_WIDTH, 0
        self._port.mav.obstacle_distance_send(
            microseconds, mavlink.MAV_DISTANCE_SENSOR_UNKNOWN, *sectors, mavlink.MAV_FRAME_BODY_FRD
        )

    def refresh_items(self) -> None:
        """Download the mission and the fence now, and leave the firmware's current item as it is."""
        self._pending_mission_index = None
        if self._download:
            self._download.request_refresh(self._get_time())

    def set_mission_index(self, index: int) -> None:
        self._pending_mission_index = index

    def close(self) -> None:
        self._port.close()

    def _read_message(self, message: Any) -> OdometrySample | None:
        name = message.get_type()
        if name == "HEARTBEAT":
            self._identify_autopilot(message)
        profile = self.status.profile
        if not profile or (message.get_srcSystem(), message.get_srcComponent()) != self._peer:
            return None
        self.streams.count_message(name)
        if name in self._handlers:
            self._handlers[name](message, self._get_time())
        elif name == profile.odometry_message and self.clock.offset is not None:
            sample = self._convert_odometry(message) if profile is PX4 else self._pair_attitude(message)
            return sample and sample._replace(stamp=sample.stamp + self.clock.offset)
        return None

    def _identify_autopilot(self, heartbeat: Any) -> None:
        """Ground stations and cameras send heartbeats too."""
        system_id = heartbeat.get_srcSystem()
        profiles = [item for item in protocol.PROFILES.values() if item.autopilot_type == heartbeat.autopilot]
        if not profiles or self._target_system not in (0, system_id):
            return
        self._system_ids.add(system_id)
        if self.status.profile:
            return
        if heartbeat.type not in ROTORCRAFT_TYPES:
            raise ConfigurationError(
                f"The {profiles[0].name} vehicle is not a multirotor: its MAV_TYPE is {heartbeat.type}."
            )
        self.status.profile = profiles[0]
        mission_rates = MISSION_STREAM_RATES[profiles[0]] if self._reads_mission else ()
        self.streams = StreamMonitor((*profiles[0].stream_rates, *mission_rates))
        self._peer = system_id, heartbeat.get_srcComponent()
        self._port.mav.srcSystem = system_id
        mission_types = (mavlink.MAV_MISSION_TYPE_MISSION,) if self._reads_mission else ()
        self._download = ItemDownload(self._port.mav, self._peer, (*mission_types, FENCE_MISSION_TYPE))
        self._heartbeat_time = -math.inf
        self._discovery_time = self._get_time()

    def _describe_fault(self, now: float) -> str:
        """Once a vehicle is being flown, another that joins the link does not change the choice."""
        if not self.status.profile:
            id_text = f" with system id {self._target_system}" * bool(self._target_system)
            return f"Waiting for an autopilot{id_text} on {self._device}"
        if self._target_system:
            return ""
        if len(self._system_ids) > 1:
            return (
                f"Autopilots with the system ids {sorted(self._system_ids)} are on {self._device}. Set target_system."
            )
        if abs(now - self._discovery_time) < DISCOVERY_TIME:
            return f"Listening for other autopilots on {self._device}"
        if self.status.has_control(now):
            self._target_system = self._peer[0]
        return ""

    def _send_requests(self, now: float) -> None:
        encoder = self._port.mav
        profile = self.status.profile
        self.status.link_fault = self._describe_fault(now)
        if abs(now - self._heartbeat_time) >= HEARTBEAT_PERIOD:
            self._heartbeat_time = now
            role = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
            encoder.heartbeat_send(*role, 0, 0, mavlink.MAV_STATE_ACTIVE)
            if profile:
                self.send_command_long(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_HOME_POSITION)
                encoder.param_request_read_send(*self._peer, COLLISION_PREVENTION_PARAMETERS[profile].encode(), -1)
        if not (profile and self._download):
            return
        self._download.start_if_due(now)
        if abs(now - self._request_time) < REQUEST_PERIOD:
            return
        self._request_time = now
        self._timesync_stamps.append(round(now * 1e9))
        encoder.timesync_send(0, self._timesync_stamps[-1])
        if name := self.streams.pop_request(now):
            interval = 1e6 / self.streams.rates[name]
            self.send_command_long(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, protocol.get_message_id(name), interval)
        self._request_parameters(profile)
        # PX4 rejects this during a transfer.
        if self._pending_mission_index is not None and not self._download.is_running:
            encoder.mission_set_current_send(*self._peer, self._pending_mission_index)
            self._pending_mission_index = None

    def _request_parameters(self, profile: AutopilotProfile) -> None:
        """Request the missing parameters or else, since they may change in flight, all of them in rotation."""
        names = list_parameter_names(profile, self.status.parameters)
        missing_names = [name for name in names if name not in self.status.parameters]
        # A build may lack these, so they are only part of the rotation.
        names += list_proximity_parameters(self.status)
        for _ in range(min(len(missing_names), MAX_PARAMETER_REQUESTS) or 1):
            self._parameter_index += 1
            name = (missing_names or names)[self._parameter_index % len(missing_names or names)]
            self._port.mav.param_request_read_send(*self._peer, name.encode(), -1)

    def _read_heartbeat(self, message: Any, now: float) -> None:
        self.status.heartbeat_time = now
        self.status.is_armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
        self._read_mode(message, now)

    def _read_mode(self, message: Any, now: float) -> None:
        assert self.status.profile
        self.status.set_flight_mode(decode_mode(self.status.profile, message.custom_mode), now)

    def _read_current_mode(self, message: Any, now: float) -> None:
        self.status.is_failsafe = message.intended_custom_mode not in (0, message.custom_mode)
        self._read_mode(message, now)

    def _read_system_status(self, message: Any, _: float) -> None:
        self.status.is_fence_enabled = bool(message.onboard_control_sensors_enabled & mavlink.MAV_SYS_STATUS_GEOFENCE)

    def _read_home(self, message: Any, _: float) -> None:
        position = swap_enu_ned((message.x, message.y, message.z))
        if np.isfinite(position).all():
            coordinates = message.latitude * 1e-7, message.longitude * 1e-7
            self.status.home = Home(position, coordinates, message.altitude / 1000)

    def _read_parameter(self, message: Any, _: float) -> None:
        assert self.status.profile
        value = message.param_value
        if self.status.profile is PX4 and message.param_type != mavlink.MAV_PARAM_TYPE_REAL32:
            (value,) = struct.unpack("<i", struct.pack("<f", value))  # PX4 sends an integer's bytes.
        names = list_parameter_names(self.status.profile, self.status.parameters)
        if message.param_id in (*names, *list_proximity_parameters(self.status)):
            self.status.parameters[message.param_id] = value
        elif message.param_id == COLLISION_PREVENTION_PARAMETERS[self.status.profile]:
            is_px4 = self.status.profile is PX4
            self.status.has_collision_prevention = value > 0 if is_px4 else value == MAVLINK_PROXIMITY_TYPE
            self.status.collision_margin = value if is_px4 else 0.0

    def _read_timesync(self, message: Any, now: float) -> None:
        if message.tc1 and message.ts1 in self._timesync_stamps:
            self.clock.add_exchange(message.ts1 * 1e-9, message.tc1 * 1e-9, now)

    def _read_acknowledgement(self, message: Any, now: float) -> None:
        is_accepted = message.result == mavlink.MAV_RESULT_ACCEPTED
        is_addressed_to_us = message.target_component in (0, mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE)
        if is_addressed_to_us:
            self.status.command_results[message.command] = message.result
        if message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL and is_addressed_to_us:
            self.streams.add_acknowledgement(is_accepted, now)
        elif message.command == mavlink.MAV_CMD_DO_REPOSITION and is_accepted and self.status.guided_target:
            self.status.guided_target.is_foreign = True

    def _read_target(self, message: Any, now: float) -> None:
        position = swap_enu_ned((message.x, message.y, message.z))
        self.status.add_guided_target(
            message.type_mask, position, swap_enu_ned((message.vx, message.vy, message.vz)), now
        )
        self.is_target_fresh = True

    def _read_global_target(self, message: Any, now: float) -> None:
        if math.isfinite(message.alt):
            self.status.global_target = GlobalTarget(now, message.lat_int * 1e-7, message.lon_int * 1e-7, message.alt)

    def _read_mission_index(self, message: Any, _: float) -> None:
        self.status.mission_index = 0 if message.seq == NO_MISSION_INDEX else message.seq

    def _read_item(self, message: Any, now: float) -> None:
        download = self._download
        if not download or message.target_component not in (0, mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE):
            return
        download.add_message(message, now)
        if download.is_running:
            return
        self.status.mission_items = download.items.get(mavlink.MAV_MISSION_TYPE_MISSION)
        self.status.download_time = min(download.start_times.values())
        if (items := download.items.get(FENCE_MISSION_TYPE)) is not None:
            self.status.fence_items = [
                FenceItem(item.command, item.param1, item.latitude, item.longitude) for item in items
            ]

    @staticmethod
    def _convert_odometry(message: Any) -> OdometrySample:
        if message.frame_id not in (mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_LOCAL_FRD):
            raise InputError(f"The autopilot's odometry is in MAV_FRAME {message.frame_id}, and not in a local frame.")
        pose = protocol.pose_from_ned((message.x, message.y, message.z), message.q)
        velocity = message.vx, message.vy, message.vz
        is_in_body_frame = message.child_frame_id == mavlink.MAV_FRAME_BODY_FRD
        world_velocity = pose[:3, :3] @ protocol.swap_flu_frd(velocity) if is_in_body_frame else swap_enu_ned(velocity)
        return OdometrySample(message.time_usec * 1e-6, pose, world_velocity, message.reset_counter)

    def _pair_attitude(self, attitude: Any) -> OdometrySample | None:
        position = self._position_message
        if not position or abs(skew := (attitude.time_boot_ms - position.time_boot_ms) / 1000) > MAX_SKEW:
            return None
        velocity = np.array([position.vx, position.vy, position.vz])
        quaternion = attitude.q1, attitude.q2, attitude.q3, attitude.q4
        pose = protocol.pose_from_ned((position.x, position.y, position.z) + skew * velocity, quaternion)
        stamp = attitude.time_boot_ms / 1000
        body_rates = protocol.swap_flu_frd((attitude.rollspeed, attitude.pitchspeed, attitude.yawspeed))
        self._yaw_resets.add_attitude(stamp, pose, body_rates)
        return OdometrySample(stamp, pose, swap_enu_ned(velocity), self._yaw_resets.count)
