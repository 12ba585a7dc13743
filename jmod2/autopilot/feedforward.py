"""Estimates two causes of tracking error in flight: the airframe's drag, and the bias of the estimated velocity.

PX4 leaves drag to a slow integrator, and turns the bias into a position error. Both are fed forward to it, which
leaves its own loop gains as they are. The planner also needs the drag, because that tilts the camera down.
"""

from dataclasses import replace

import numpy as np

from jmod2.autopilot.status import OdometrySample
from jmod2_planner import Setpoint
from jmod2_planner.common.arrays import Array
from jmod2_planner.trajectory.odometry_monitor import ODOMETRY_TIMEOUT

GRAVITY = 9.81  # m/s²
MIN_TILT_COSINE = 0.5
# For the drag, signals are band-passed between these. That rejects noise, and steady wind and attitude bias.
BAND_TIME_CONSTANTS = np.array([0.3, 4.0])  # s
DRAG_MEMORY_TIME = 60.0  # s
PRIOR_WEIGHT = 0.3  # m²/s of evidence for no drag
MAX_DRAG = 1.2  # 1/s
BIAS_TIME_CONSTANT = 0.7  # s
MAX_VELOCITY_BIAS = 0.5  # m/s


class FeedforwardEstimator:
    """`drag` [1/s] is the horizontal deceleration for each m/s.

    `velocity_bias` is the estimated velocity less the estimated position's rate of change.
    """

    def __init__(self) -> None:
        self.drag = 0.0
        self.velocity_bias = np.zeros(3)
        self._previous: OdometrySample | None = None
        self._filter_states = np.zeros((2, 3, 2))
        self._correlations = np.zeros(2)

    def restart_filters(self) -> None:
        self._previous = None
        self.velocity_bias = np.zeros(3)

    def add_sample(self, sample: OdometrySample, reference_velocity: Array) -> None:
        previous = self._previous
        self._previous = sample
        thrust_axis = sample.pose[:3, 2]
        thrust = GRAVITY * thrust_axis[:2] / max(thrust_axis[2], MIN_TILT_COSINE)
        signals = np.array([thrust, sample.velocity[:2], reference_velocity[:2]])
        if previous is None or not 0 < (interval := sample.stamp - previous.stamp) < ODOMETRY_TIMEOUT:
            self._filter_states[:] = signals
            return
        signals[0] -= (sample.velocity - previous.velocity)[:2] / interval
        self._update_drag(signals, interval)
        bias = (sample.velocity + previous.velocity) / 2 - (sample.pose - previous.pose)[:3, 3] / interval
        filtered_bias = self.velocity_bias + (bias - self.velocity_bias) * interval / (BIAS_TIME_CONSTANT + interval)
        self.velocity_bias = np.clip(filtered_bias, -MAX_VELOCITY_BIAS, MAX_VELOCITY_BIAS)

    def _update_drag(self, signals: Array, interval: float) -> None:
        """A gust moves the vehicle, and would bias least squares. The reference is the instrumental variable."""
        gains = interval / (BAND_TIME_CONSTANTS + interval)
        self._filter_states += (signals - self._filter_states) * gains[:, None, None]
        band_passed = self._filter_states[0] - self._filter_states[1]
        self._correlations += interval * (band_passed[:2] @ band_passed[2] - self._correlations / DRAG_MEMORY_TIME)
        drag_correlation, velocity_correlation = self._correlations.tolist()
        self.drag = min(max(drag_correlation / (max(velocity_correlation, 0) + PRIOR_WEIGHT), 0.0), MAX_DRAG)

    def correct_setpoint(self, setpoint: Setpoint) -> Setpoint:
        acceleration = setpoint.acceleration + setpoint.velocity * (self.drag, self.drag, 0)
        return replace(setpoint, velocity=setpoint.velocity + self.velocity_bias, acceleration=acceleration)
