"""The conditions for engagement, and the setpoints to the autopilot. It never arms, takes off or changes mode."""

import math

import numpy as np

from jmod2.autopilot.feedforward import FeedforwardEstimator
from jmod2.autopilot.firmware import GUIDED_PERIOD, Firmware, Home
from jmod2.autopilot.guided import TARGET_TOLERANCE
from jmod2.autopilot.protocol import PX4, Command
from jmod2.autopilot.status import ON_GROUND, AutopilotStatus, OdometrySample
from jmod2.geometry.poses import get_yaw
from jmod2_planner import AutopilotLimits, Error, Setpoint, State, TrajectoryTracker
from jmod2_planner.common.arrays import norm
from jmod2_planner.trajectory.odometry_monitor import ODOMETRY_TIMEOUT, FrameReset

LIMITS_PERIOD = 0.25  # s
MIN_GUIDED_INTERVAL = 0.75 * GUIDED_PERIOD  # s; less than the period, to tolerate jitter
MAX_EXTERNAL_POSITION_ERROR = 0.5  # m
MAX_EXTERNAL_YAW_ERROR = math.radians(15)
# PX4 needs a stream before it enters Offboard. It takes any position above its estimate as a take-off, but not this.
STANDBY_COMMAND = Command(None, np.zeros(3), None, None)


def describe_disagreement(autopilot_state: Setpoint | None, external_state: State | None, now: float) -> str:
    """Why setpoints in the frame of external odometry would be wrong for the autopilot, or an empty string."""
    if not (autopilot_state and external_state and abs(age := now - (external_state.stamp or now)) < ODOMETRY_TIMEOUT):
        return "External odometry or the autopilot's has timed out."
    position_error = norm(
        np.add(external_state.position, np.multiply(external_state.velocity, age)) - autopilot_state.position
    )
    yaw_error = abs(math.remainder(external_state.yaw - autopilot_state.yaw, math.tau))
    if position_error <= MAX_EXTERNAL_POSITION_ERROR and yaw_error <= MAX_EXTERNAL_YAW_ERROR:
        return ""
    errors = f"{position_error:.1f} m and {math.degrees(yaw_error):.0f}°"
    return f"External odometry disagrees with the autopilot's by {errors}. Feed it to the autopilot's estimator."


class VehicleControl:
    """Turns `tracker`'s setpoints into commands. It owns `takeoff_height`.

    `limits` is None until the firmware's are known, and `fault` says why `is_engaged` cannot be true.
    """

    def __init__(self, status: AutopilotStatus, tracker: TrajectoryTracker) -> None:
        self.status = status
        self.tracker = tracker
        self.firmware: Firmware | None = None
        self.limits: AutopilotLimits | None = None
        self.speed_limits: dict[str, float] = {}  # a mission's, by the field of `AutopilotLimits`
        self.takeoff_height: float | None = None
        self.feedforward = FeedforwardEstimator()
        self.is_engaged = False
        self.fault = ""
        self._takeoff_position: Home | None = None
        self._limits_fault = ""
        self._limits_time = -math.inf
        self._last_command = STANDBY_COMMAND
        self._command_time = -math.inf

    def add_odometry(self, sample: OdometrySample, now: float) -> FrameReset | None:
        position = sample.pose[:3, 3]
        state = State(position, sample.velocity, get_yaw(sample.pose), sample.stamp, reset_count=sample.reset_count)
        reset = self.tracker.add_state(state, now)
        trajectory = self.tracker.trajectory
        if reset or not trajectory or self.tracker.odometry.fault:
            self.feedforward.restart_filters()
        else:
            self.feedforward.add_sample(sample, trajectory.sample(sample.stamp).velocity)
        if self.status.landed_state == ON_GROUND and not self.tracker.odometry.fault:
            self._takeoff_position = Home(position)
            self.takeoff_height = float(position[2])
        elif self.takeoff_height is None and self.status.home:
            self.takeoff_height = float(self.status.home.position[2])
        elif self.takeoff_height is not None and reset:
            self.takeoff_height += float(reset.translation[2])
        return reset

    def compute_command(self, now: float, external_fault: str = "", is_target_fresh: bool = False) -> Command | None:
        """The command to send now, if any. `is_target_fresh` says that ArduPilot has only just reported its target."""
        if abs(now - self._limits_time) >= LIMITS_PERIOD:
            self._update_limits(now)
        has_control = self.status.has_control(now)
        self.fault = self.status.get_fault(now) or self._get_own_fault() or external_fault
        is_engaged = has_control and not self.fault
        if is_engaged != self.is_engaged:
            self.tracker.drop_trajectory(now)
        self.is_engaged = is_engaged
        self.tracker.accepts_trajectories = is_engaged
        setpoint = self.tracker.compute_setpoint(now, has_control)
        if self.status.link_fault:
            return None
        command = None
        if has_control and setpoint and self.firmware:
            corrected = self.feedforward.correct_setpoint(setpoint) if self.status.profile is PX4 else setpoint
            command = self.firmware.encode_setpoint(corrected)
        if self.status.profile is PX4:
            return command or STANDBY_COMMAND
        return command if command and is_target_fresh and self._is_due(command, now) else None

    def compute_final_command(self, now: float) -> Command | None:
        """For PX4, which would fly on until its timeout. Every command to ArduPilot ends at rest already."""
        self.tracker.drop_trajectory(now)
        self.tracker.compute_setpoint(now, self.status.has_control(now))
        if self.status.profile is not PX4 or not self.tracker.trajectory:
            return None
        final_setpoint = self.tracker.trajectory.sample(math.inf)
        return Command(final_setpoint.position, final_setpoint.velocity, None, final_setpoint.yaw)

    def _is_due(self, command: Command, now: float) -> bool:
        """Each command to ArduPilot overwrites a ground station's target, which might then never be reported."""
        assert self.status.guided_target and command.position is not None
        reported_position = self.status.guided_target.own_position
        is_unchanged = reported_position is not None and norm(reported_position - command.position) < TARGET_TOLERANCE
        is_too_early = 0 <= now - self._command_time < MIN_GUIDED_INTERVAL
        if is_too_early or (is_unchanged and command.yaw == self._last_command.yaw):
            return False
        self._last_command = command
        self._command_time = now
        return True

    def _update_limits(self, now: float) -> None:
        status = self.status
        self._limits_time = now
        try:
            if status.profile is None:
                raise Error("The autopilot's firmware is not known yet.")
            self.firmware = Firmware(status.profile, status.parameters)
            self.tracker.autopilot_limits = self.firmware.motion_limits
            if status.fence_items is None:
                raise Error("The autopilot's fence has not been downloaded yet.")
            if not (home := status.home or self._takeoff_position):
                raise Error("The take-off position is not known. Start this node before taking off.")
            fence = self.firmware.compute_fence(home, status.fence_items, status.is_fence_enabled)
            drag = round(self.feedforward.drag, 1)
            limits = self.firmware.motion_limits
            speed_limits = {name: min(speed, getattr(limits, name)) for name, speed in self.speed_limits.items()}
            self.limits = limits.model_copy(update={"fence": fence, "drag": drag, **speed_limits})
            self._limits_fault = ""
        except Error as error:
            self._limits_fault = str(error)

    def _get_own_fault(self) -> str:
        if self.tracker.odometry.stamp == -math.inf or self.takeoff_height is None:
            return self._limits_fault or "No valid odometry comes from the autopilot."
        return self._limits_fault
