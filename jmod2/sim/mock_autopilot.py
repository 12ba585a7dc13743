"""A mock of PX4 or ArduCopter that flies the simulated vehicle over real MAVLink, with a pilot's controls."""

import math
import struct
from typing import Any

import cv2
import numpy as np

from jmod2.autopilot import protocol
from jmod2.autopilot.firmware import Home
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.modes import CUSTOM_MODES, FlightMode, encode_mode
from jmod2.autopilot.protocol import ARDUPILOT, PX4, Command, mavlink, swap_enu_ned
from jmod2.autopilot.status import ON_GROUND
from jmod2.sim.controllers import get_profile
from jmod2.sim.flight_modes import FlightModes
from jmod2.sim.mock_missions import MockMissions
from jmod2.sim.simulation import Simulation
from jmod2.sim.vehicle import STEP
from jmod2_planner import Error, Setpoint
from jmod2_planner.common.arrays import Array, Position

ORIGIN = np.array([0, 0, 8.0])  # m between the origins of its estimate and of the simulator's odometry
UPTIME = 1234.5  # s by which its clock is ahead
HOME_LATITUDE = 47.0  # °
HOME_LONGITUDE = 8.0  # °
HOME_ALTITUDE = 400.0  # m above sea level
LANDING_GEAR_HEIGHT = 0.4  # m from the ground to the vehicle's centre
COMMON_STREAMS = (
    *("EXTENDED_SYS_STATE", "HOME_POSITION", "LOCAL_POSITION_NED", "ATTITUDE_QUATERNION", "SYS_STATUS"),
    "POSITION_TARGET_GLOBAL_INT",
)
# The messages whose rate each accepts.
STREAMS = {
    PX4: (*COMMON_STREAMS, "ODOMETRY", "CURRENT_MODE"),
    ARDUPILOT: (*COMMON_STREAMS, "HEARTBEAT", "POSITION_TARGET_LOCAL_NED", "MISSION_CURRENT"),
}


def compute_takeoff_position(simulation: Simulation) -> Array:
    """The vehicle's centre while it stands on the ground below the course's start."""
    start = simulation.world.start
    return start - (0, 0, simulation.world.compute_distance(start) - LANDING_GEAR_HEIGHT)


class MockAutopilot:
    """The vehicle starts on the ground. `ORIGIN` is added to every position that it reports or is sent.

    A ground station on `ground_station_device` gets replies, heartbeats and the stack's STATUSTEXT, but no streams.
    """

    def __init__(self, name: str, device: str, simulation: Simulation, ground_station_device: str = "") -> None:
        self._profile = get_profile(name)
        self._vehicle = simulation.vehicle
        self._vehicle.land(compute_takeoff_position(simulation))
        self.modes = FlightModes(name, self._vehicle, simulation.world.start)
        self.stream_rates = {"HEARTBEAT": 1.0, "MISSION_CURRENT": 1.0}  # Hz
        home = Home(self.modes.home, (HOME_LATITUDE, HOME_LONGITUDE), HOME_ALTITUDE)
        self.missions = MockMissions(self._profile, self.modes, home)
        devices = filter(None, (device, ground_station_device))
        self._ports = [protocol.open_connection(device, 0, mavlink.MAV_COMP_ID_AUTOPILOT1) for device in devices]
        self._port = self._ports[0]
        self._reported_mode = 0

    @property
    def landed_state(self) -> int:
        return self.modes.landed_state

    def convert_to_odometry(self, position: Position) -> Array:
        return position + ORIGIN

    def take_off(self) -> None:
        self.modes.take_off()

    def engage(self) -> None:
        self.modes.engage()

    def take_over(self) -> None:
        self.modes.take_over()

    def push_stick(self) -> None:
        self.modes.push_stick()

    def run_step(self) -> Setpoint:
        """Receive, send, and return the position controller's setpoint."""
        for port in self._ports:
            while message := port.recv_msg():
                if getattr(message, "target_system", 0) in (0, port.mav.srcSystem):
                    self._read_message(message, port.mav)
        previous_index = self.missions.current_index
        self.missions.run_mission()
        if self.missions.current_index != previous_index:
            self._send_message("MISSION_CURRENT")
        setpoint = self.modes.compute_setpoint()
        for name, rate in self.stream_rates.items():
            if round(self._vehicle.time / STEP) % max(round(1 / rate / STEP), 1) == 0:
                self._send_message(name)
        return setpoint

    def close(self) -> None:
        for port in self._ports:
            port.close()

    def _read_message(self, message: Any, encoder: Any) -> None:
        name = message.get_type()
        sender = message.get_srcSystem(), message.get_srcComponent()
        if name == "TIMESYNC" and not message.tc1:
            encoder.timesync_send(round((self._vehicle.time + UPTIME) * 1e9), message.ts1)
        elif name == "PARAM_REQUEST_READ" and message.param_id in self.modes.parameters:
            self._send_parameter(message.param_id)
        elif name in ("COMMAND_LONG", "COMMAND_INT"):
            encoder.command_ack_send(message.command, self._execute_command(message), 0, 0, *sender)
        elif name == "SET_POSITION_TARGET_LOCAL_NED" and message.coordinate_frame == mavlink.MAV_FRAME_LOCAL_NED:
            self.modes.accept_setpoint(decode_command(message))
        elif name.startswith("MISSION_"):
            self.missions.read_message(message, encoder)
        elif name == "OBSTACLE_DISTANCE":
            self.modes.collision_prevention.add_distances(message, self._vehicle.time)
        elif name == "STATUSTEXT":
            for port in self._ports[1:]:
                port.write(message.get_msgbuf())

    def _execute_command(self, message: Any) -> int:
        """Returns a MAV_RESULT."""
        modes = self.modes
        match message.command:
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL | mavlink.MAV_CMD_REQUEST_MESSAGE:
                return self._request_stream(message)
            case mavlink.MAV_CMD_DO_SET_MODE:
                return self._set_mode((message.param1, message.param2, message.param3))
            case mavlink.MAV_CMD_MISSION_START:
                return self.missions.start_mission()
            case mavlink.MAV_CMD_NAV_TAKEOFF:
                return self._start_takeoff(message)
            case mavlink.MAV_CMD_COMPONENT_ARM_DISARM if modes.landed_state == ON_GROUND:
                if message.param1 and not modes.collision_prevention.allows_arming(self._vehicle.time):
                    return mavlink.MAV_RESULT_FAILED
                modes.is_armed = bool(message.param1)
            case mavlink.MAV_CMD_NAV_LAND:
                modes.select_mode(FlightMode.LAND)
            case mavlink.MAV_CMD_DO_REPOSITION if message.get_type() == "COMMAND_INT":
                modes.accept_reposition(self.missions.locate_item(MissionItem.from_message(message)))
            case _:
                return mavlink.MAV_RESULT_UNSUPPORTED
        return mavlink.MAV_RESULT_ACCEPTED

    def _set_mode(self, parameters: tuple[float, float, float]) -> int:
        modes = {encode_mode(self._profile, mode): mode for mode in CUSTOM_MODES[self._profile]}
        mode = modes.get((int(parameters[0]), int(parameters[1]), int(parameters[2])))
        if mode is None or (mode is FlightMode.MISSION and not self.missions.can_start):
            return mavlink.MAV_RESULT_FAILED
        try:
            if mode is FlightMode.OFFBOARD:
                self.modes.engage()
            else:
                self.modes.select_mode(mode)
        except Error:
            return mavlink.MAV_RESULT_TEMPORARILY_REJECTED
        return mavlink.MAV_RESULT_ACCEPTED

    def _start_takeoff(self, message: Any) -> int:
        """PX4 takes an altitude above sea level. ArduCopter takes one above home, and only in Guided mode."""
        modes = self.modes
        is_px4 = self._profile is PX4
        height = message.param7 - HOME_ALTITUDE * is_px4
        if not (modes.is_armed and modes.landed_state == ON_GROUND and height > 0 and (is_px4 or modes.is_offboard)):
            return mavlink.MAV_RESULT_FAILED
        goal = np.append(self._vehicle.state.position[:2], modes.home[2] + height)
        modes.start_takeoff(goal, FlightMode.TAKEOFF if is_px4 else FlightMode.OFFBOARD)
        return mavlink.MAV_RESULT_ACCEPTED

    def _request_stream(self, message: Any) -> int:
        name = {protocol.get_message_id(name): name for name in STREAMS[self._profile]}.get(int(message.param1))
        if name is None:
            return mavlink.MAV_RESULT_FAILED
        if message.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            self._send_message(name)
        elif message.param2 > 0:
            self.stream_rates[name] = 1e6 / message.param2
        return mavlink.MAV_RESULT_ACCEPTED

    def _send_parameter(self, name: str) -> None:
        value = self.modes.parameters[name]
        value_type = mavlink.MAV_PARAM_TYPE_INT32 if isinstance(value, int) else mavlink.MAV_PARAM_TYPE_REAL32
        if self._profile is PX4 and isinstance(value, int):
            (value,) = struct.unpack("<f", struct.pack("<i", value))
        self._port.mav.param_value_send(name.encode(), value, value_type, len(self.modes.parameters), 0)

    def _send_message(self, name: str) -> None:
        encoder = self._port.mav
        modes = self.modes
        mode = CUSTOM_MODES[self._profile][modes.mode]
        if name == "HEARTBEAT":
            base_mode = mavlink.MAV_MODE_FLAG_SAFETY_ARMED * modes.is_armed | mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
            role = mavlink.MAV_TYPE_QUADROTOR, self._profile.autopilot_type
            for port in self._ports:
                port.mav.heartbeat_send(*role, base_mode, mode, mavlink.MAV_STATE_ACTIVE)
        elif name == "MISSION_CURRENT":
            encoder.mission_current_send(self.missions.current_index)
        elif name == "POSITION_TARGET_GLOBAL_INT":
            self._send_global_target()
        elif name == "CURRENT_MODE" and mode != self._reported_mode:
            self._reported_mode = mode
            encoder.current_mode_send(0, mode, mode)
        elif name == "EXTENDED_SYS_STATE":
            encoder.extended_sys_state_send(0, modes.landed_state)
        elif name == "SYS_STATUS":
            sensors = mavlink.MAV_SYS_STATUS_GEOFENCE * bool(modes.parameters.get("FENCE_ENABLE"))
            encoder.sys_status_send(sensors, sensors, sensors, *[0] * 10)
        elif name == "HOME_POSITION":
            coordinates = round(1e7 * HOME_LATITUDE), round(1e7 * HOME_LONGITUDE), round(1e3 * HOME_ALTITUDE)
            encoder.home_position_send(*coordinates, *swap_enu_ned(ORIGIN + modes.home), (1, 0, 0, 0), 0, 0, 0)
        elif name == "POSITION_TARGET_LOCAL_NED" and modes.is_offboard:
            self._send_target()
        else:
            self._send_odometry(name)

    def _send_global_target(self) -> None:
        if (target := self.modes.navigation_target) is not None:
            latitude, longitude = self.missions.frame.compute_coordinates(target[0], target[1])
            location = round(1e7 * latitude), round(1e7 * longitude), HOME_ALTITUDE + target[2] - self.modes.home[2]
            self._port.mav.position_target_global_int_send(0, mavlink.MAV_FRAME_GLOBAL_INT, 0, *location, *[0] * 8)

    def _send_target(self) -> None:
        position, velocity, _, _ = self.modes.target or Command(None, np.zeros(3), None, None)
        type_mask = protocol.IGNORE_POSITION * (position is None)
        if self.modes.has_position_target:
            type_mask = protocol.IGNORE_VELOCITY | protocol.IGNORE_ACCELERATION
        motion = *swap_enu_ned(np.zeros(3) if position is None else position + ORIGIN), *swap_enu_ned(velocity)
        milliseconds = round((self._vehicle.time + UPTIME) * 1e3)
        frame = mavlink.MAV_FRAME_LOCAL_NED
        self._port.mav.position_target_local_ned_send(milliseconds, frame, type_mask, *motion, *[0] * 5)

    def _send_odometry(self, name: str) -> None:
        encoder = self._port.mav
        pose = self._vehicle.estimate[-1]
        seconds = self._vehicle.time + UPTIME
        position = swap_enu_ned(pose[:3, 3] + ORIGIN)
        velocity = np.asarray(self._vehicle.state.velocity)
        if name == "ODOMETRY":
            frames = mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_BODY_FRD
            motion = *position, protocol.attitude_to_ned(pose), *protocol.swap_flu_frd(velocity @ pose[:3, :3]), 0, 0, 0
            covariance = [math.nan] * 21
            encoder.odometry_send(
                round(seconds * 1e6), *frames, *motion, covariance, covariance, self._vehicle.reset_count
            )
        elif name == "LOCAL_POSITION_NED":
            encoder.local_position_ned_send(round(seconds * 1e3), *position, *swap_enu_ned(velocity))
        elif name == "ATTITUDE_QUATERNION":
            rotation = self._vehicle.truth[-2][:3, :3].T @ self._vehicle.truth[-1][:3, :3]
            body_rates = protocol.swap_flu_frd(cv2.Rodrigues(rotation)[0].ravel() / STEP)
            encoder.attitude_quaternion_send(round(seconds * 1e3), *protocol.attitude_to_ned(pose), *body_rates)


def decode_command(message: Any) -> Command:
    """A SET_POSITION_TARGET_LOCAL_NED in the frame of the vehicle's odometry."""

    def read_vector(prefix: str, ignore_bits: int) -> Array | None:
        return (
            None
            if message.type_mask & ignore_bits
            else swap_enu_ned([getattr(message, prefix + axis) for axis in "xyz"])
        )

    position = read_vector("", protocol.IGNORE_POSITION)
    velocity = read_vector("v", protocol.IGNORE_VELOCITY)
    return Command(
        None if position is None else position - ORIGIN,
        np.zeros(3) if velocity is None else velocity,
        read_vector("af", protocol.IGNORE_ACCELERATION),
        None if message.type_mask & protocol.IGNORE_YAW else protocol.swap_yaw_enu_ned(message.yaw),
    )
