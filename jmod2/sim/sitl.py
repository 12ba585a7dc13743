"""A real firmware's own simulation (SITL) as the simulated vehicle, with a pilot who flies it by the sticks."""

import math
import os
import signal
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jmod2.autopilot import protocol
from jmod2.autopilot.modes import FlightMode, encode_mode
from jmod2.autopilot.protocol import PX4, mavlink, swap_enu_ned
from jmod2.autopilot.status import IN_AIR, ON_GROUND, TAKING_OFF
from jmod2.geometry.array_types import Pose
from jmod2.geometry.poses import get_yaw, interpolate_poses, invert_pose, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.controllers import get_profile
from jmod2.sim.mock_autopilot import compute_takeoff_position
from jmod2.sim.simulation import Simulation
from jmod2.sim.vehicle import STEP, Vehicle
from jmod2_planner import Setpoint, State
from jmod2_planner.common.arrays import Array, Position, norm

GROUND_STATION_ID = 255  # the system id from which ArduPilot accepts sticks
TRUTH_RATE = 125  # Hz. The true state has no stamp, and takes that of an ATTITUDE_QUATERNION at the same rate.
POSITION_FILTER_GAIN = 0.1  # per step. True positions come in steps of 1 cm, and their stamps jitter.
MAX_MESSAGES_PER_POLL = 200
# PX4 sends these at 50 Hz, and decoding them would slow the simulation.
UNUSED_STREAMS = "POSITION_TARGET_LOCAL_NED", "GLOBAL_POSITION_INT", "ATTITUDE", "ATTITUDE_TARGET", "SERVO_OUTPUT_RAW"
REQUEST_PERIOD = 1.0  # s
STICK_PERIOD = 0.1  # s
CLIMB_THROTTLE = 0.75  # of the stick's range
HOVER_THROTTLE = 0.5  # of the stick's range
HOVER_HEIGHT = 2.2  # m, which a barometer's error leaves within the default altitude limits
MIN_AIRBORNE_HEIGHT = 1.0  # m above which the pilot centres the throttle during a take-off by the firmware
CLIMB_LEAD_TIME = 0.6  # s before that height at which the stick is centred
HOVER_SPEED = 0.15  # m/s
HEADING_TOLERANCE = math.radians(2)
HEADING_GAIN = 0.8  # of full deflection per rad
MIN_YAW_STICK = 0.12  # of full deflection, which is just outside PX4's dead zone
MAX_YAW_STICK = 0.3  # of full deflection
ARDUCOPTER_YAW_FACTOR = 0.5  # on those deflections. It turns faster, and would oscillate.
SWAY_PITCH_FREQUENCY = 2.5  # rad/s
SWAY_YAW_FREQUENCY = 1.75  # rad/s
SWAY_PITCH_STICK = 0.25  # of full deflection
SWAY_YAW_STICK = 0.35  # of full deflection


class FirmwareSample(NamedTuple):
    """True and estimated body poses and velocities, each in its own east-north-up frame."""

    time: float
    true_pose: Pose
    true_velocity: Array
    estimated_pose: Pose
    estimated_velocity: Array


def compute_alignment(pose: Pose, position: Position) -> Array:
    """The level transform that takes `pose` to `position`, heading along x."""
    return make_pose(position, np.eye(3)) @ invert_pose(
        make_pose(pose[:3, 3], make_rotation(np.array([0, 0, get_yaw(pose)])))
    )


class FirmwareVehicle(Vehicle):
    """Replays `samples` in the world's frame. `odometry_to_world` takes the firmware's local frame there."""

    def __init__(self, position: Position, samples: deque[FirmwareSample]) -> None:
        super().__init__(position, np.random.default_rng(0), 0.0)
        self._samples = samples
        self._start_time = 0.0
        self._truth_to_world = np.eye(4)
        self.odometry_to_world = np.eye(4)

    def align_frames(self) -> None:
        """Take the newest sample as the vehicle's present pose, at time 0."""
        sample = self._samples[-1]
        self._samples.clear()
        self._samples.append(sample)
        self._start_time = sample.time
        self._truth_to_world = compute_alignment(sample.true_pose, self.position)
        self.odometry_to_world = compute_alignment(sample.estimated_pose, self.position)

    def convert_time(self, firmware_time: float) -> float:
        return firmware_time - self._start_time

    def advance(self, setpoint: Setpoint) -> None:
        """Take the next step's state. The firmware has had its own setpoints."""
        self._steps += 1
        while self.convert_time(self._samples[1].time) < self.time:
            self._samples.popleft()
        before = self._samples[0]
        after = self._samples[1]
        fraction = (self.time - self.convert_time(before.time)) / (after.time - before.time)
        pose = self._truth_to_world @ interpolate_poses(before.true_pose, after.true_pose, fraction)
        true_velocity = self._truth_to_world[:3, :3] @ after.true_velocity
        predicted = self.position + STEP * (self.velocity + true_velocity) / 2
        self.position = predicted + POSITION_FILTER_GAIN * (pose[:3, 3] - predicted)
        # PX4's floor acts only on a net downward force, so a slow landing sinks through it.
        self.position[2] = max(self.position[2], self._start[2])
        self.velocity = true_velocity
        self.truth.append(make_pose(self.position, pose[:3, :3]))
        self.estimate.append(self.odometry_to_world @ after.estimated_pose)
        velocity = self.odometry_to_world[:3, :3] @ after.estimated_velocity
        self.state = State(self.estimate[-1][:3, 3], velocity, get_yaw(self.estimate[-1]), self.time)


class SitlPilot:
    """A ground station and a transmitter on `device`. It replaces `simulation.vehicle`.

    With the firmware's `process_id`, it can pause the firmware, whose clock counts its own steps.
    """

    def __init__(self, name: str, device: str, simulation: Simulation, process_id: int = 0) -> None:
        self._process_id = process_id
        self.landed_state = ON_GROUND
        self.is_swaying = False
        self._profile = get_profile(name)
        self._truth_message = "HIL_STATE_QUATERNION" if self._profile is PX4 else "SIM_STATE"
        self._port = protocol.open_connection(device, 0, mavlink.MAV_COMP_ID_MISSIONPLANNER)
        self._port.mav.srcSystem = GROUND_STATION_ID
        self._messages: dict[str, Any] = {}
        self._samples: deque[FirmwareSample] = deque()
        self._origin: Array | None = None
        self._vehicle = FirmwareVehicle(compute_takeoff_position(simulation), self._samples)
        simulation.vehicle = self._vehicle
        self._goal = simulation.world.goal
        self._is_ready = False
        self._is_climbing = False
        self._mode = FlightMode.POSITION
        self._stick = 0.0
        self._request_time = -math.inf
        self._stick_time = -math.inf

    def poll_messages(self) -> float:
        """Exchange messages, and return the firmware's time since it was ready to arm, or 0 until then."""
        for _ in range(MAX_MESSAGES_PER_POLL):
            if not (message := self._port.recv_msg()):
                break
            if message.get_srcComponent() == mavlink.MAV_COMP_ID_AUTOPILOT1:
                self._read_message(message)
        return self._vehicle.convert_time(self._samples[-1].time) if self._is_ready else 0.0

    def set_paused(self, is_paused: bool) -> None:
        if self._process_id:
            with suppress(ProcessLookupError):
                os.kill(self._process_id, signal.SIGSTOP if is_paused else signal.SIGCONT)

    def convert_to_odometry(self, position: Position) -> Array:
        """A position of the world in the frame of the stack's odometry."""
        return (invert_pose(self._vehicle.odometry_to_world) @ np.append(position, 1))[:3]

    def take_off(self) -> None:
        """Arm in Position or Loiter mode, and climb to `HOVER_HEIGHT`."""
        if self.landed_state == ON_GROUND:
            self.landed_state = TAKING_OFF
            self._is_climbing = True
            self.take_over()

    def engage(self) -> None:
        self._request_mode(FlightMode.OFFBOARD)

    def take_over(self) -> None:
        self._request_mode(FlightMode.POSITION)

    def push_stick(self) -> None:
        """Hold the stick fully forward in Position or Loiter mode, facing the world's goal, until a change of mode."""
        self.take_over()
        self._stick = 1.0

    def start_sway(self) -> None:
        """Oscillate in yaw and pitch for `jmod2 check`, until the next change of mode."""
        self.take_over()
        self.is_swaying = True

    def run_step(self) -> Setpoint:
        """Follow the take-off. The result is a placeholder, which `FirmwareVehicle` does not use."""
        vehicle = self._vehicle
        if vehicle.position[2] + CLIMB_LEAD_TIME * vehicle.velocity[2] > HOVER_HEIGHT:
            self._is_climbing = False
        if self.landed_state == TAKING_OFF and not self._is_climbing and norm(vehicle.velocity) < HOVER_SPEED:
            self.landed_state = IN_AIR
        return Setpoint(vehicle.position, vehicle.velocity, np.zeros(3), vehicle.state.yaw)

    def close(self) -> None:
        self.set_paused(False)
        self._port.close()

    def _request_mode(self, mode: FlightMode) -> None:
        self.is_swaying = False
        self._stick = 0.0
        self._mode = mode
        if self._is_ready:
            self._send_mode()

    def _read_message(self, message: Any) -> None:
        self._messages[message.get_type()] = message
        if message.get_type() == "HEARTBEAT" and not self._is_ready:
            self._request_streams()
        elif message.get_type() == "ATTITUDE_QUATERNION":
            self._add_sample(message)
            self._send_controls(message.time_boot_ms / 1000)

    def _add_sample(self, attitude: Any) -> None:
        truth = self._messages.pop(self._truth_message, None)
        estimate = self._messages.get("LOCAL_POSITION_NED")
        time = attitude.time_boot_ms / 1000
        if not (truth and estimate) or (self._samples and time <= self._samples[-1].time):
            return
        quaternion = attitude.q1, attitude.q2, attitude.q3, attitude.q4
        estimated_pose = protocol.pose_from_ned((estimate.x, estimate.y, estimate.z), quaternion)
        estimated_velocity = swap_enu_ned((estimate.vx, estimate.vy, estimate.vz))
        self._samples.append(FirmwareSample(time, *self._convert_truth(truth), estimated_pose, estimated_velocity))
        status = self._messages.get("SYS_STATUS")
        # With collision prevention, ArduPilot's pre-arm check waits for the stack, which waits for this simulation.
        is_armable = status and (
            status.onboard_control_sensors_health & mavlink.MAV_SYS_STATUS_PREARM_CHECK
            or status.onboard_control_sensors_present & mavlink.MAV_SYS_STATUS_SENSOR_PROXIMITY
        )
        if not self._is_ready and is_armable and "HOME_POSITION" in self._messages:
            self._vehicle.align_frames()
            self._is_ready = True

    def _convert_truth(self, message: Any) -> tuple[Array, Array]:
        """The pose and the velocity, from the first position."""
        if self._profile is PX4:
            coordinates = np.array([message.lat * 1e-7, message.lon * 1e-7, message.alt / 1000])
            quaternion = message.attitude_quaternion
            velocity = np.array([message.vx, message.vy, message.vz]) / 100
        else:
            coordinates = np.array([message.lat_int * 1e-7, message.lon_int * 1e-7, message.alt])
            quaternion = message.q1, message.q2, message.q3, message.q4
            velocity = np.array([message.vn, message.ve, message.vd])
        self._origin = coordinates if self._origin is None else self._origin
        metres_per_degree = math.radians(self._profile.earth_radius)
        offset = (coordinates - self._origin) * (
            metres_per_degree,
            metres_per_degree * math.cos(math.radians(self._origin[0])),
            -1,
        )
        return protocol.pose_from_ned(offset, quaternion), swap_enu_ned(velocity)

    def _request_streams(self) -> None:
        rates = {self._truth_message: TRUTH_RATE, "ATTITUDE_QUATERNION": TRUTH_RATE, "LOCAL_POSITION_NED": 50}
        for name, rate in (rates | {"SYS_STATUS": 1, "HOME_POSITION": 1}).items():
            self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, protocol.get_message_id(name), 1e6 / rate)
        for name in UNUSED_STREAMS:
            self._send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, protocol.get_message_id(name), -1)

    def _send_controls(self, time: float) -> None:
        heartbeat = self._messages.get("HEARTBEAT")
        if not heartbeat or abs(time - self._stick_time) < STICK_PERIOD:
            return
        self._stick_time = time
        is_armed = heartbeat.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED
        throttle = 0.0
        if is_armed and (self.landed_state != ON_GROUND or self._vehicle.position[2] > MIN_AIRBORNE_HEIGHT):
            throttle = CLIMB_THROTTLE if self._is_climbing else HOVER_THROTTLE
        pitch = self._stick + self.is_swaying * SWAY_PITCH_STICK * math.cos(SWAY_PITCH_FREQUENCY * time)
        yaw = self.is_swaying * SWAY_YAW_STICK * math.cos(SWAY_YAW_FREQUENCY * time)
        yaw += self._compute_yaw_stick() if self._stick else 0
        sticks = (round(1000 * value) for value in (pitch, 0, throttle, yaw))
        self._port.mav.manual_control_send(heartbeat.get_srcSystem(), *sticks, 0)
        if abs(time - self._request_time) >= REQUEST_PERIOD:
            self._request_time = time
            self._port.mav.heartbeat_send(mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0)
            if self.landed_state == TAKING_OFF and not is_armed:
                self._send_mode()
                self._send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def _compute_yaw_stick(self) -> float:
        """Turn clockwise, if positive, towards the goal. PX4's velocity error alone would take it past a trunk."""
        x, y, _ = self._goal - self._vehicle.position
        error = math.remainder(get_yaw(self._vehicle.truth[-1]) - math.atan2(y, x), math.tau)
        deflection = min(MIN_YAW_STICK + HEADING_GAIN * abs(error), MAX_YAW_STICK)
        deflection *= 1 if self._profile is PX4 else ARDUCOPTER_YAW_FACTOR
        return math.copysign(deflection, error) if abs(error) > HEADING_TOLERANCE else 0.0

    def _send_mode(self) -> None:
        self._send_command(mavlink.MAV_CMD_DO_SET_MODE, *encode_mode(self._profile, self._mode))

    def _send_command(self, command: int, *parameters: float) -> None:
        peer = self._messages["HEARTBEAT"].get_srcSystem(), mavlink.MAV_COMP_ID_AUTOPILOT1
        protocol.send_command_long(self._port.mav, peer, command, *parameters)
