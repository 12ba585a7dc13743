"""A multirotor under a position controller, and its odometry."""

import math
from collections import deque

import numpy as np

from jmod2.geometry.poses import get_yaw, make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.controllers import PositionController, limit_length
from jmod2_planner import Setpoint, State
from jmod2_planner.common.arrays import Array

STEP = 0.02  # s
HISTORY_DURATION = 2.0  # s
RADIUS = 0.3  # m
MAX_ACCELERATION = 7.0  # m/s²
THRUST_LAG = 0.12  # s
MAX_YAW_RATE = math.radians(120)  # per second
GUST_STDDEV = 0.25  # m/s²
GUST_TIME_CONSTANT = 1.0  # s
GRAVITY = np.array([0, 0, 9.81])  # m/s²
YAW_GAIN = 8.0  # 1/s
WIND_DRAG = 0.3  # m/s² for each m/s of wind
# The standard deviations of odometry's errors.
SCALE_ERROR = 0.015  # relative
DRIFT = 0.01  # m/√s
ATTITUDE_BIAS = math.radians(0.3)
ATTITUDE_JITTER = math.radians(0.08)
VELOCITY_NOISE = 0.02  # m/s


class Vehicle:
    """Follows setpoints by its own odometry. `truth` and `estimate` keep the last seconds of body poses."""

    def __init__(
        self, start: Array, rng: np.random.Generator, noise: float, controller: str = "generic", yaw: float = 0.0
    ) -> None:
        """`noise` multiplies every error of odometry."""
        self.controller = PositionController(controller)
        self.wind = np.zeros(3)  # m/s, in the true world frame
        self._rng = rng
        self._start = start
        self._steps = 0
        self._noise = noise
        self._frame = np.eye(4)
        self.position = start.copy()
        self.velocity = np.zeros(3)
        self._yaw = yaw
        self._thrust = np.zeros(3)
        self._gust = np.zeros(3)
        self._drift = np.zeros(3)
        self._scale = 1 + rng.normal(0, noise * SCALE_ERROR)
        self._bias = rng.normal(0, noise * ATTITUDE_BIAS, 3)
        self.truth: deque[Array] = deque(maxlen=round(HISTORY_DURATION / STEP))
        self.estimate: deque[Array] = deque(maxlen=round(HISTORY_DURATION / STEP))
        self.landed = False
        self.reset_count = 0
        self.has_reset_counter = True
        self.is_engaged = True
        self.state = self._measure_state()

    @property
    def time(self) -> float:
        return self._steps * STEP

    def land(self, position: Array) -> None:
        """Stay at `position` until `landed` is cleared."""
        self.position = position
        self.landed = True
        self.state = self._measure_state()

    def advance(self, setpoint: Setpoint) -> None:
        if not self.landed:
            self._integrate_dynamics(setpoint)
        self._drift += self._rng.normal(0, self._noise * DRIFT * math.sqrt(STEP), 3)
        self._steps += 1
        self.state = self._measure_state()

    def _integrate_dynamics(self, setpoint: Setpoint) -> None:
        command = limit_length(self.controller.compute_acceleration(setpoint, self.state, STEP), MAX_ACCELERATION)
        self._thrust += (command @ self._frame[:3, :3] - self._thrust) * (1 - math.exp(-STEP / THRUST_LAG))
        self._gust += (
            self._rng.normal(0, GUST_STDDEV * math.sqrt(2 * STEP / GUST_TIME_CONSTANT), 3)
            - self._gust * STEP / GUST_TIME_CONSTANT
        )
        change = (self._thrust + self._gust + WIND_DRAG * self.wind) * STEP
        self.position = self.position + (self.velocity + change / 2) * STEP
        self.velocity = self.velocity + change
        yaw_rate = YAW_GAIN * math.remainder(setpoint.yaw - self.state.yaw, math.tau)
        self._yaw += min(max(yaw_rate, -MAX_YAW_RATE), MAX_YAW_RATE) * STEP

    def shift_odometry(self, offset: Array, yaw: float) -> None:
        """Translate odometry's frame by `offset` [m], and rotate it by `yaw` [rad] about the vehicle."""
        rotation = make_rotation(np.array([0, 0, yaw]))
        position = self.estimate[-1][:3, 3]
        self._frame = make_pose(position - rotation @ position + offset, rotation) @ self._frame
        self.reset_count += self.has_reset_counter
        self.controller.reset_reference()

    def add_drift(self, offset: Array) -> None:
        """Add `offset` [m] to odometry's error, with no reset."""
        self._drift += offset

    def _measure_state(self) -> State:
        up = self._thrust + GRAVITY
        horizontal_thrust = math.hypot(up[0], up[1])
        attitude = make_rotation(
            np.array([-up[1], up[0], 0]) * math.atan2(horizontal_thrust, up[2]) / (horizontal_thrust + 1e-12)
        ) @ make_rotation(np.array([0, 0, self._yaw]))
        position = self._start + self._scale * (self.position - self._start) + self._drift
        self.truth.append(make_pose(self.position, attitude))
        self.estimate.append(
            self._frame
            @ make_pose(
                position, attitude @ make_rotation(self._bias + self._rng.normal(0, self._noise * ATTITUDE_JITTER, 3))
            )
        )
        velocity = self._scale * self.velocity + self._rng.normal(0, self._noise * VELOCITY_NOISE, 3)
        pose = self.estimate[-1]
        reset_count = self.reset_count if self.has_reset_counter else None
        return State(
            pose[:3, 3],
            self._frame[:3, :3] @ velocity,
            get_yaw(pose),
            self.time,
            self.is_engaged,
            reset_count,
            thrust_axis=pose[:3, 2],
        )
