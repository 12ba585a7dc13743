"""The mock autopilot's flight modes: what PX4 and ArduCopter do with setpoints, timeouts and their fence."""

import math
from dataclasses import replace

import numpy as np

from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import Command
from jmod2.autopilot.status import IN_AIR, LANDING, ON_GROUND, TAKING_OFF
from jmod2.sim.collision_prevention import CollisionPrevention
from jmod2.sim.controllers import PositionController, limit_length
from jmod2.sim.vehicle import STEP, Vehicle
from jmod2_planner import Error, PlannerConfig, Setpoint, Trajectory
from jmod2_planner.common.arrays import Position
from jmod2_planner.mapping.fence import Circle, Fence, Polygon
from jmod2_planner.trajectory.generator import TrajectoryGenerator
from jmod2_planner.trajectory.limits import combine_limits

MANUAL_FLIGHT = PlannerConfig(max_acceleration=2.5, max_jerk=5.0)
MAX_STREAM_GAP = 0.5  # s since the last setpoint, within which PX4 accepts Offboard mode
LANDING_SPEED = 0.7  # m/s
STICK_GAIN = 3.0  # 1/s


class FlightModes:
    """Positions are in the frame of the vehicle's odometry. `is_offboard` also stands for Guided mode.

    `target` is the last accepted setpoint. ArduCopter's has no velocity if it is a take-off's or a ground station's.
    `navigation_target` is where the firmware flies by itself.
    """

    def __init__(self, name: str, vehicle: Vehicle, takeoff_goal: Position) -> None:
        vehicle.controller = PositionController(name)
        self.is_px4 = name == "px4"
        self.parameters = vehicle.controller.parameters
        self.home = np.array(vehicle.state.position)
        self.zones: list[Circle | Polygon] = []
        self.is_armed = False
        self.mode = FlightMode.POSITION
        self.landed_state = ON_GROUND
        self.has_breached_fence = False
        self.target: Command | None = None
        self.has_position_target = False
        self.navigation_target: Position | None = None
        self.collision_prevention = CollisionPrevention(self.is_px4, self.parameters)
        self._vehicle = vehicle
        self._is_stick_forward = False
        self._ground_z = float(vehicle.position[2])
        self._takeoff_goal = takeoff_goal
        self._generator = TrajectoryGenerator(combine_limits(MANUAL_FLIGHT))
        self._target_time = -math.inf
        self._trajectory = self._plan_hold()

    @property
    def is_offboard(self) -> bool:
        return self.mode is FlightMode.OFFBOARD

    @property
    def has_arrived(self) -> bool:
        """Whether the firmware's own move is over."""
        return bool(self._vehicle.time > self._trajectory.stamp + self._trajectory.times[-1])

    def take_off(self) -> None:
        """The pilot arms and climbs. ArduCopter does that in Guided mode, where a setpoint would end it."""
        if self.landed_state == ON_GROUND:
            if not (self.is_armed or self.collision_prevention.allows_arming(self._vehicle.time)):
                raise Error("ArduCopter refuses to arm, because PRX1_TYPE is set and no ranges arrive.")
            self.is_armed = True
            self.start_takeoff(self._takeoff_goal, FlightMode.POSITION if self.is_px4 else FlightMode.OFFBOARD)

    def start_takeoff(self, goal: Position, mode: FlightMode) -> None:
        self._lift_off(TAKING_OFF)
        self.mode = mode
        self.has_position_target = self.is_offboard
        self._trajectory = self._plan_move(goal)

    def select_mode(self, mode: FlightMode) -> None:
        """It ends a take-off or a landing, and the vehicle brakes."""
        self.mode = mode
        self.has_position_target = False
        self._is_stick_forward = False
        self.target = self.target if self.is_px4 and self.is_offboard else None
        self._trajectory = self._plan_hold()
        self.navigation_target = self._trajectory.positions[-1] if mode is FlightMode.HOLD else None
        if self.landed_state != ON_GROUND:
            self.landed_state = LANDING if mode is FlightMode.LAND else IN_AIR

    def fly_to(self, position: Position) -> None:
        """In a straight line, with no avoidance."""
        self.navigation_target = position
        self._trajectory = self._plan_move(position)

    def engage(self) -> None:
        if self.is_px4 and self._vehicle.time - self._target_time > MAX_STREAM_GAP:
            raise Error("PX4 refuses Offboard mode, because it receives no setpoints.")
        if not self.is_offboard:
            self.select_mode(FlightMode.OFFBOARD)

    def take_over(self) -> None:
        self.select_mode(FlightMode.POSITION)

    def compute_distance(self, position: Position) -> float:
        """From the vehicle, in the horizontal plane [m]."""
        return math.dist(position[:2], self._vehicle.state.position[:2])

    def push_stick(self) -> None:
        """Hold the stick fully forward in Position or Loiter mode, until the next change of mode."""
        self.take_over()
        self._is_stick_forward = True

    def accept_reposition(self, position: Position) -> None:
        """A ground station's "fly to here". PX4 flies it in Hold mode, and ArduCopter in Guided mode."""
        self.mode = FlightMode.HOLD if self.is_px4 else FlightMode.OFFBOARD
        self.has_position_target = not self.is_px4
        self.target = None if self.is_px4 else Command(position, np.zeros(3), None, None)
        self.fly_to(position)

    def accept_setpoint(self, command: Command) -> None:
        """ArduCopter drops, without a reply, one that comes in another mode or lies outside its fence."""
        if not self.is_px4:
            if not self.is_offboard or (command.position is not None and not self._is_inside_fence(command.position)):
                return
            self.landed_state = IN_AIR if self.landed_state == TAKING_OFF else self.landed_state
            self.has_position_target = False
            self.navigation_target = None
        self.target = command
        self._target_time = self._vehicle.time

    def compute_setpoint(self) -> Setpoint:
        """The position controller's setpoint for this step."""
        vehicle = self._vehicle
        if self.landed_state == TAKING_OFF and self.has_arrived:
            self.landed_state = IN_AIR
            if self.mode is FlightMode.TAKEOFF:
                self.select_mode(FlightMode.HOLD)
        if self.landed_state == LANDING:
            return self._compute_descent_setpoint()
        if self._is_stick_forward and self.mode is FlightMode.POSITION and self.landed_state == IN_AIR:
            return self._follow_stick()
        if self.landed_state == IN_AIR and not self._is_inside_fence(np.asarray(vehicle.state.position)):
            self.has_breached_fence = True
            self.take_over()
        if self.is_offboard and self.is_px4 and vehicle.time - self._target_time > self.parameters["COM_OF_LOSS_T"]:
            self.take_over()
        if not (self.is_offboard and self.target) or self.has_position_target:
            return self._trajectory.sample(vehicle.time)
        self.target = self._advance_target(self.target)
        return self.target.to_setpoint(self._get_measured_setpoint())

    def _compute_descent_setpoint(self) -> Setpoint:
        """The ground is level with the take-off point. The vehicle disarms there."""
        vehicle = self._vehicle
        if vehicle.position[2] <= self._ground_z:
            vehicle.velocity = np.zeros(3)
            vehicle.land(vehicle.position)
            self.landed_state = ON_GROUND
            self.is_armed = False
        hold = self._trajectory.sample(math.inf)
        position = np.append(hold.position[:2], vehicle.state.position[2])
        return Setpoint(position, np.array([0, 0, -LANDING_SPEED]), np.zeros(3), hold.yaw)

    def _follow_stick(self) -> Setpoint:
        measured = self._get_measured_setpoint()
        max_speed = self.parameters["MPC_VEL_MANUAL" if self.is_px4 else "LOIT_SPEED_MS"]
        speed = self.collision_prevention.limit_speed(max_speed, self._vehicle.time)
        hold = self._trajectory.sample(math.inf)
        position = np.append(measured.position[:2], hold.position[2])
        velocity = speed * np.array([math.cos(hold.yaw), math.sin(hold.yaw), 0])
        acceleration = limit_length(STICK_GAIN * (velocity - measured.velocity), MANUAL_FLIGHT.max_acceleration)
        return Setpoint(position, measured.velocity * (1, 1, 0), acceleration * (1, 1, 0), hold.yaw)

    def _advance_target(self, target: Command) -> Command:
        """PX4 keeps its last setpoint as it is. ArduCopter integrates it until the timeout."""
        age = self._vehicle.time - self._target_time
        if self.is_px4:
            is_above = target.position is not None and target.position[2] > self._vehicle.state.position[2]
            if self.is_armed and self.landed_state == ON_GROUND and (is_above or target.velocity[2] > 0):
                self._lift_off(IN_AIR)
            return target
        if age > self.parameters["GUID_TIMEOUT"]:
            return target._replace(velocity=np.zeros(3), acceleration=None)
        if age == 0:
            return target
        velocity = target.velocity + (0 if target.acceleration is None else STEP * target.acceleration)
        position = None if target.position is None else target.position + STEP * velocity
        return target._replace(position=position, velocity=velocity)

    def _is_inside_fence(self, position: Position) -> bool:
        parameters = self.parameters
        if self.is_px4:
            is_enabled = parameters["GF_ACTION"] > 0
            radius = parameters["GF_MAX_HOR_DIST"] or math.inf
            height = parameters["GF_MAX_VER_DIST"] or math.inf
        else:
            is_enabled = parameters["FENCE_ENABLE"] > 0
            radius = parameters["FENCE_RADIUS"]
            height = parameters["FENCE_ALT_MAX"]
        offset = position - self.home
        is_in_cylinder = math.hypot(offset[0], offset[1]) <= radius and offset[2] <= height
        return not is_enabled or (is_in_cylinder and Fence(zones=self.zones).allows_position(position))

    def _lift_off(self, landed_state: int) -> None:
        self.landed_state = landed_state
        self._vehicle.landed = False

    def _get_measured_setpoint(self) -> Setpoint:
        state = self._vehicle.state
        return Setpoint(np.asarray(state.position), np.asarray(state.velocity), np.zeros(3), state.yaw)

    def _plan_hold(self) -> Trajectory:
        self._vehicle.controller.reset_reference()
        return Trajectory.from_samples(self._vehicle.time, self._generator.plan_braking(self._get_measured_setpoint()))

    def _plan_move(self, goal: Position) -> Trajectory:
        start = replace(self._get_measured_setpoint(), velocity=np.zeros(3))
        return Trajectory.from_samples(self._vehicle.time, self._generator.plan_lateral_move(start, goal))
