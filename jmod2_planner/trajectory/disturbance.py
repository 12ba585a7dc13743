"""Estimates how much acceleration to keep in reserve for a horizontal disturbance, such as wind.

A disturbance takes thrust that a turn or a stop then lacks. It shows as a sustained tracking error until the
controller's integrator has absorbed it, and from then on only in the vehicle's tilt.
"""

import math
from contextlib import suppress

import numpy as np

from jmod2_planner.common.arrays import Array, Vector, norm, validate_vector
from jmod2_planner.common.errors import Error
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.trajectory.odometry_monitor import ODOMETRY_TIMEOUT

FILTER_TIME_CONSTANT = 1.0  # s
RESERVE_STEP = 0.25  # m/s²; a smaller change does not change the limits
MAX_SETPOINT_LATENCY = 0.05  # s; a lag along the track that this explains is not a disturbance
CALM_ERROR = 0.15  # m of filtered error that manoeuvres and light gusts cause
RESERVE_PER_ERROR = 12.0  # m/s² per m beyond `CALM_ERROR`
MAX_HOVER_SPEED = 0.5  # m/s; at a higher speed, the airframe's own drag also tilts it
CALM_DISTURBANCE = 1.0  # m/s² that light gusts and attitude errors cause
MIN_TILT_COSINE = 0.5
GRAVITY = 9.81  # m/s²


def _apply_low_pass(filtered: Array, value: Array, interval: float) -> Array:
    return filtered + (1 - math.exp(-interval / FILTER_TIME_CONSTANT)) * (value - filtered)


class DisturbanceEstimator:
    """`acceleration_reserve` [m/s²] is the larger of the estimates from tracking error and from tilt.

    The first never falls, because tracking within lower limits cannot show that the disturbance has ended. The second
    is measured again in each hover.
    """

    def __init__(self) -> None:
        self.acceleration_reserve = 0.0
        self._filtered_error = np.zeros(2)
        self._error_time = math.inf
        self._max_error = 0.0
        self._hover_disturbance: Array | None = None
        self._velocity = np.zeros(3)
        self._stamp = -math.inf

    def add_tracking_error(self, reference: Setpoint, measured: Setpoint, now: float) -> None:
        error = (reference.position - measured.position)[:2]
        velocity = reference.velocity[:2]
        latency = min(max(error @ velocity / (velocity @ velocity + 1e-9), 0.0), MAX_SETPOINT_LATENCY)
        interval = min(max(now - self._error_time, 0.0), ODOMETRY_TIMEOUT)
        self._error_time = now
        self._filtered_error = _apply_low_pass(self._filtered_error, error - latency * velocity, interval)
        self._max_error = max(self._max_error, norm(self._filtered_error))

    def add_tilt(self, thrust_axis: Vector, velocity: Array, stamp: float) -> None:
        """Take the attitude and velocity of a valid odometry sample. An invalid `thrust_axis` is ignored."""
        interval = stamp - self._stamp
        velocity_change = velocity - self._velocity
        self._velocity = velocity
        self._stamp = stamp
        if norm(velocity) > MAX_HOVER_SPEED or not 0 < interval < ODOMETRY_TIMEOUT:
            return
        with suppress(Error):
            axis = validate_vector(thrust_axis, "thrust_axis")
            if axis[2] > MIN_TILT_COSINE * norm(axis):
                thrust = GRAVITY * axis[:2] / axis[2]
                # The difference of two velocities is too noisy to initialise the filter.
                previous = -thrust if self._hover_disturbance is None else self._hover_disturbance
                self._hover_disturbance = _apply_low_pass(previous, velocity_change[:2] / interval - thrust, interval)

    def update_reserve(self) -> bool:
        """Returns whether `acceleration_reserve` has changed."""
        disturbance = 0.0 if self._hover_disturbance is None else norm(self._hover_disturbance)
        tilt_reserve = disturbance if disturbance > CALM_DISTURBANCE else 0.0
        reserve = max(tilt_reserve, RESERVE_PER_ERROR * (self._max_error - CALM_ERROR))
        if abs(reserve - self.acceleration_reserve) < RESERVE_STEP:
            return False
        self.acceleration_reserve = reserve
        return True
