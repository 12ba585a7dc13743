"""Samples the planner's trajectories. It brings the vehicle to rest even if the planner stops."""

import cmath
import math
from dataclasses import replace

import numpy as np

from jmod2_planner.common.arrays import Array, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.trajectory.generator import TrajectoryGenerator
from jmod2_planner.trajectory.limits import AutopilotLimits, PlannerConfig, combine_limits
from jmod2_planner.trajectory.odometry_monitor import FrameReset, OdometryMonitor, State
from jmod2_planner.trajectory.samples import Trajectory

MAX_POSITION_ERROR = 2.0  # m by which a setpoint may lead the vehicle
MAX_STAMP_LEAD = 0.5  # s by which a trajectory's stamp may lie in the future
# For a stop that no trajectory covers, as when the vehicle is engaged at speed while no planner runs.
BRAKING_CONFIG = PlannerConfig(max_acceleration=3.0)

# For a vehicle that takes velocity commands.
VELOCITY_COMMAND_LAG = 0.2  # s
POSITION_GAIN = 1.5  # 1/s
YAW_GAIN = 4.0  # 1/s
MAX_YAW_RATE = 2.0  # rad/s


class TrajectoryTracker:
    """`trajectory` is the one being followed, and `measured` the state at the last setpoint, if it was valid."""

    def __init__(self) -> None:
        self.odometry = OdometryMonitor()
        self.autopilot_limits = AutopilotLimits()
        self.accepts_trajectories = True
        self.measured: Setpoint | None = None
        self.trajectory: Trajectory | None = None
        self._pending_trajectory: Trajectory | None = None
        self._min_stamp = -math.inf
        self._now = -math.inf

    def drop_trajectory(self, now: float) -> None:
        """Brake from the measured state, and accept no trajectory from before `now`."""
        self.trajectory = None
        self._pending_trajectory = None
        self._min_stamp = now

    def offer_trajectory(self, trajectory: Trajectory) -> None:
        """The next setpoint uses it, unless it starts at another position or dates from before an odometry reset."""
        self._pending_trajectory = trajectory

    def add_state(self, state: State, now: float) -> FrameReset | None:
        """Take the next odometry sample. After a reset, the trajectory keeps its physical location."""
        reset = self.odometry.add_sample(state, now, self.trajectory)
        if reset:
            self._min_stamp = reset.stamp
            self.trajectory = self.trajectory and reset.transform_trajectory(self.trajectory)
        return reset

    def compute_setpoint(self, now: float, is_engaged: bool) -> Setpoint | None:
        """None while there is neither odometry nor a trajectory. While not engaged, it is the measured state."""
        if now < self._now:
            self.trajectory = None
            self._min_stamp = -math.inf
        self._now = now
        measured = self.odometry.predict_state(now)
        self.measured = measured
        if not is_engaged:
            self.drop_trajectory(now)
            return measured
        if (
            self._pending_trajectory
            and self.accepts_trajectories
            and self._is_acceptable(self._pending_trajectory, now)
        ):
            self.trajectory = self._pending_trajectory
        self._pending_trajectory = None
        if not self.trajectory and measured:
            generator = TrajectoryGenerator(combine_limits(BRAKING_CONFIG, self.autopilot_limits))
            self.trajectory = Trajectory.from_samples(now, generator.plan_braking(measured))
        return limit_position_error(self.trajectory.sample(now), measured) if self.trajectory else None

    def _is_acceptable(self, trajectory: Trajectory, now: float) -> bool:
        """A gust may have displaced the vehicle, so continuing the present trajectory suffices."""
        if not self._min_stamp <= trajectory.stamp <= now + MAX_STAMP_LEAD:
            return False
        position = trajectory.sample(now).position
        references = filter(None, (self.measured, self.trajectory.sample(now) if self.trajectory else None))
        return any(norm(position - reference.position) <= MAX_POSITION_ERROR for reference in references)


def limit_position_error(setpoint: Setpoint, measured: Setpoint | None) -> Setpoint:
    """Move `setpoint` to within `MAX_POSITION_ERROR` of the vehicle."""
    if measured is None:
        return setpoint
    error = setpoint.position - measured.position
    if norm(error) <= MAX_POSITION_ERROR:
        return setpoint
    return replace(setpoint, position=measured.position + error * (MAX_POSITION_ERROR / norm(error)))


def compute_velocity_command(setpoint: Setpoint, measured: Setpoint | None, max_speed: float) -> tuple[Array, float]:
    """The velocity, in the heading's level frame, and the yaw rate that track `setpoint`. Zero with no odometry."""
    if not measured:
        return np.zeros(3), 0.0
    velocity = setpoint.velocity + VELOCITY_COMMAND_LAG * setpoint.acceleration
    velocity += POSITION_GAIN * (setpoint.position - measured.position)
    x, y, z = velocity * (max_speed / max(norm(velocity), max_speed))
    level_velocity = complex(x, y) * cmath.exp(-1j * measured.yaw)
    yaw_rate = YAW_GAIN * math.remainder(setpoint.yaw - measured.yaw, math.tau)
    return np.array([level_velocity.real, level_velocity.imag, z]), min(max(yaw_rate, -MAX_YAW_RATE), MAX_YAW_RATE)
