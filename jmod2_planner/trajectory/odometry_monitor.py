"""The vehicle's state, and the monitor that detects odometry timeouts and resets of its frame."""

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Position, Vector, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.trajectory.samples import Trajectory

ODOMETRY_TIMEOUT = 0.3  # s
MAX_PLAUSIBLE_SPEED = 100.0  # m/s; a faster state has diverged
MIN_MOVING_SPEED = 0.5  # m/s; above this, a state that does not change is a stale one

# From one sample to the next, a larger innovation is a reset, besides what these accelerations explain.
MAX_POSITION_INNOVATION = 0.4  # m
MAX_YAW_INNOVATION = math.radians(8)
MAX_ACCELERATION = 20.0  # m/s²
MAX_YAW_ACCELERATION = 30.0  # rad/s²
MAX_YAW_RATE = 3.5  # rad/s
YAW_RATE_TIME_CONSTANT = 0.04  # s

# Across a timeout, the vehicle has followed its setpoints or has coasted to a stop under the autopilot's failsafe.
MAX_COASTING_TIME = 2.5  # s
TIMEOUT_POSITION_TOLERANCE = 1.5  # m
TIMEOUT_YAW_TOLERANCE = math.radians(20)
TRAJECTORY_HISTORY_LENGTH = 50  # of those issued, any of which the tracker may be following after a stall

# Resets that add up to no more than this within the window are corrections, and goals keep their meaning.
MAX_CORRECTION_DISTANCE = 0.4  # m
MAX_CORRECTION_YAW = math.radians(5)
CORRECTION_WINDOW = 5.0  # s
MAX_HISTORY_LENGTH = 100  # innovations or corrections
MAX_REPORT_DELAY = 0.1  # s by which `report_reset` may follow the sample that jumped


@dataclass(frozen=True)
class State:
    """The vehicle in the world frame, as odometry measured it at `stamp`.

    `reset_count` is the estimator's reset counter, where it has one. `thrust_axis` is the body's z axis, which shows
    a steady wind before the vehicle moves.
    """

    position: Vector
    velocity: Vector
    yaw: float
    stamp: float | None = None
    engaged: bool = True
    reset_count: int | None = None
    thrust_axis: Vector | None = None


@dataclass(frozen=True)
class FrameReset:
    """A change of the world frame: what was at `old_position` is at `new_position`, rotated about it by `yaw`."""

    old_position: Position
    new_position: Position
    yaw: float
    stamp: float
    is_large: bool = False  # whether goals and the geofence now mean other locations

    @property
    def translation(self) -> Array:
        return self.new_position - self.old_position

    @property
    def size(self) -> float:
        """As a fraction of the largest correction."""
        return max(norm(self.translation) / MAX_CORRECTION_DISTANCE, abs(self.yaw) / MAX_CORRECTION_YAW)

    def rotate_vectors(self, vectors: Array) -> Array:
        cos = math.cos(self.yaw)
        sin = math.sin(self.yaw)
        return vectors @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def transform_points(self, points: Points) -> Points:
        return self.rotate_vectors(points - self.old_position) + self.new_position

    def transform_trajectory(self, trajectory: Trajectory) -> Trajectory:
        columns = (
            self.transform_points(trajectory.positions),
            self.rotate_vectors(trajectory.velocities),
            self.rotate_vectors(trajectory.accelerations),
            trajectory.yaws + self.yaw,
        )
        return replace(trajectory, samples=np.column_stack(columns))


class OdometryMonitor:
    """Validates each odometry sample, and compares it with the previous one.

    `stamp` is that of the newest valid sample, and `fault` is the cause if the last one was invalid.
    A position with a coordinate beyond `max_coordinate` [m] has diverged.
    """

    def __init__(self, max_coordinate: float = math.inf) -> None:
        self.max_coordinate = max_coordinate
        self.stamp = -math.inf
        self.fault = ""
        self._sample: Setpoint | None = None
        self._yaw_rate: float | None = None
        self._tracking_error = np.zeros(3)
        self._last_commanded: Trajectory | None = None
        self._issued_trajectories: deque[Trajectory] = deque(maxlen=TRAJECTORY_HISTORY_LENGTH)
        self._has_stalled = False
        self._reset_count: int | None = None
        self._is_reset_reported = False
        self._poll_time = -math.inf
        self._innovations: deque[FrameReset] = deque(maxlen=MAX_HISTORY_LENGTH)
        self._corrections: deque[FrameReset] = deque(maxlen=MAX_HISTORY_LENGTH)

    def covers_stamp(self, stamp: float) -> bool:
        """False if odometry is known to have had no sample at `stamp`, so that a pose for it can only be an old one."""
        return not self.stamp + ODOMETRY_TIMEOUT / 3 < stamp <= self._poll_time

    def report_reset(self) -> None:
        """Note a reset that the estimator announced apart from its samples. The next sample accounts for it."""
        self._is_reset_reported = True

    def record_trajectory(self, trajectory: Trajectory) -> None:
        """Note a trajectory that was sent to a tracker in another process, which may or may not accept it."""
        self._issued_trajectories.append(trajectory)

    def predict_state(self, now: float) -> Setpoint | None:
        """The newest sample extrapolated to `now`, or None if it is invalid or has timed out."""
        self._has_stalled |= now - self._poll_time > ODOMETRY_TIMEOUT
        self._poll_time = now
        sample = self._sample
        if self.fault or sample is None or not abs(now - self.stamp) <= ODOMETRY_TIMEOUT:
            return None
        position = sample.position + (now - self.stamp) * sample.velocity
        return Setpoint(position, sample.velocity, sample.acceleration, sample.yaw)

    def add_sample(self, state: State, now: float, commanded: Trajectory | None) -> FrameReset | None:
        """Return the reset that `state` shows, if any. `commanded` is the trajectory that the vehicle follows."""
        sample, stamp = self._validate_state(state, now)
        previous = self._sample
        if sample is None:
            return None
        is_counted = None not in (self._reset_count, state.reset_count) and state.reset_count != self._reset_count
        is_repeated = (
            previous is not None
            and sample.yaw == previous.yaw
            and np.array_equal(sample.to_array(), previous.to_array())
        )
        if is_repeated and not is_counted and (stamp == self.stamp or norm(sample.velocity) > MIN_MOVING_SPEED):
            return None
        reset = None
        if previous is not None:
            self._has_stalled |= now - self._poll_time > ODOMETRY_TIMEOUT
            reset = self._detect_reset(previous, sample, stamp, is_counted, commanded)
        position = (commanded.sample(stamp) if commanded and not reset else sample).position
        self._tracking_error = sample.position - position
        self._last_commanded = None if reset else commanded
        if reset:
            self._issued_trajectories.clear()
        self._has_stalled = False
        self._sample = sample
        self.stamp = stamp
        self._reset_count = state.reset_count
        self._is_reset_reported = False
        return reset and self._classify_reset(reset)

    def _validate_state(self, state: State, now: float) -> tuple[Setpoint | None, float]:
        try:
            position, velocity = np.array([state.position, state.velocity], np.float64).reshape(2, 3)
            sample = Setpoint(position, velocity, np.zeros(3), float(state.yaw))
            stamp = now if state.stamp is None else float(state.stamp)
        except (TypeError, ValueError):
            self.fault = "its position and velocity must be three numbers each, and its yaw and stamp one each"
            return None, now
        if not math.isfinite(norm(position) + norm(velocity) + sample.yaw):
            self.fault = "it is not finite"
        elif max(map(abs, position.tolist())) > self.max_coordinate or norm(velocity) > MAX_PLAUSIBLE_SPEED:
            self.fault = f"it is {norm(position):.3g} m from the origin, at {norm(velocity):.3g} m/s"
        elif not abs(now - stamp) <= ODOMETRY_TIMEOUT:
            self.fault = f"its stamp is {now - stamp:.3g} s before now"
        else:
            self.fault = ""
        return None if self.fault else sample, stamp

    def _detect_reset(
        self, previous: Setpoint, sample: Setpoint, stamp: float, is_counted: bool, commanded: Trajectory | None
    ) -> FrameReset | None:
        interval = stamp - self.stamp
        is_reported = is_counted or self._is_reset_reported
        if interval <= -ODOMETRY_TIMEOUT and not is_reported:
            return None  # The clock has restarted, as in a looped bag.
        if abs(interval) < ODOMETRY_TIMEOUT:
            innovation, is_explained = self._compare_with_prediction(previous, sample, stamp)
        else:
            innovation, is_explained = self._compare_across_timeout(previous, sample, stamp, commanded)
            # The vehicle may have taken none of the trajectories that were made during the timeout. If the caller
            # itself has stalled, it may have made earlier ones too late as well.
            alternatives = [self._last_commanded, *(self._issued_trajectories if self._has_stalled else ())]
            is_explained = is_explained or any(
                self._compare_across_timeout(previous, sample, stamp, trajectory)[1] for trajectory in alternatives
            )
        if is_counted or not is_explained:
            self._innovations.clear()
            return innovation
        self._innovations.append(innovation)
        if not is_reported:
            return None
        candidates = [candidate for candidate in self._innovations if abs(stamp - candidate.stamp) <= MAX_REPORT_DELAY]
        self._innovations.clear()
        return max(candidates, key=lambda candidate: (candidate.is_large, candidate.size))

    def _compare_with_prediction(self, previous: Setpoint, sample: Setpoint, stamp: float) -> tuple[FrameReset, bool]:
        """The innovation at constant velocity and yaw rate, and whether the vehicle's own motion explains it."""
        interval = stamp - self.stamp
        yaw_change = math.remainder(sample.yaw - previous.yaw, math.tau)
        yaw_error = yaw_change - (self._yaw_rate or 0.0) * interval
        innovation = FrameReset(previous.position + interval * previous.velocity, sample.position, yaw_error, stamp)
        max_position_error = MAX_POSITION_INNOVATION + MAX_ACCELERATION * interval**2 / 2
        max_rate_error = MAX_YAW_RATE
        if self._yaw_rate is not None:
            max_rate_error = min(MAX_YAW_ACCELERATION * abs(interval) / 2, MAX_YAW_RATE)
        max_yaw_error = MAX_YAW_INNOVATION + max_rate_error * abs(interval)
        is_explained = norm(innovation.translation) <= max_position_error and abs(yaw_error) <= max_yaw_error
        if is_explained and interval > 0:
            yaw_rate = (self._yaw_rate or 0.0) + yaw_error / max(interval, YAW_RATE_TIME_CONSTANT)
            self._yaw_rate = min(max(yaw_rate, -MAX_YAW_RATE), MAX_YAW_RATE)
        return innovation, is_explained

    def _compare_across_timeout(
        self, previous: Setpoint, sample: Setpoint, stamp: float, commanded: Trajectory | None
    ) -> tuple[FrameReset, bool]:
        """The same after a timeout. The prediction is too coarse to show that a reported reset is small."""
        interval = abs(stamp - self.stamp)
        expected = replace(previous, position=previous.position + min(interval, MAX_COASTING_TIME) * previous.velocity)
        coasting_offset = expected.position - previous.position
        fraction = (sample.position - previous.position) @ coasting_offset / (coasting_offset @ coasting_offset + 1e-12)
        distance = norm(previous.position + min(max(fraction, 0.0), 1.0) * coasting_offset - sample.position)
        if commanded:
            setpoint = commanded.sample(stamp)
            expected = replace(setpoint, position=setpoint.position + self._tracking_error)
            distance = min(distance, norm(expected.position - sample.position))
        yaw_error = math.remainder(sample.yaw - expected.yaw, math.tau)
        commanded_turn = math.remainder(expected.yaw - previous.yaw, math.tau)
        yaw_excess = abs(yaw_error + commanded_turn / 2) - abs(commanded_turn / 2)
        self._yaw_rate = None
        is_explained = distance <= TIMEOUT_POSITION_TOLERANCE and yaw_excess <= TIMEOUT_YAW_TOLERANCE
        return FrameReset(expected.position, sample.position, yaw_error, stamp, is_large=True), is_explained

    def _classify_reset(self, reset: FrameReset) -> FrameReset:
        self._corrections.append(reset)
        recent = [entry for entry in self._corrections if abs(reset.stamp - entry.stamp) <= CORRECTION_WINDOW]
        translation = np.sum([correction.translation for correction in recent], axis=0)
        total = FrameReset(np.zeros(3), translation, sum(correction.yaw for correction in recent), reset.stamp)
        if reset.is_large or max(reset.size, total.size) > 1:
            self._corrections.clear()
            return replace(reset, is_large=True)
        return reset
