"""Yaws the camera towards a moving obstacle that could still reach the course, so that its track does not coast."""

import math

import numpy as np

from jmod2_planner.common.arrays import Polyline, Samples, norm
from jmod2_planner.common.field_of_view import REFERENCE_HORIZONTAL_ANGLE
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.planning.polyline import interpolate_path
from jmod2_planner.trajectory.limits import MotionLimits
from jmod2_planner.trajectory.prediction import Prediction
from jmod2_planner.trajectory.samples import SAMPLE_PERIOD, YAW

MAX_OBSTACLE_ACCELERATION = 2.0  # m/s²
MIN_APPROACH_SPEED = 2.5  # m/s that is assumed for the time until a slower vehicle passes an obstacle
MAX_APPROACH_TIME = 4.0  # s
COMMIT_TIME = 0.6  # s before it passes an obstacle, from which the vehicle could no longer stop for it
MIN_COURSE_DISTANCE = 1.5  # m along the path, to the point that defines the course
COURSE_TIME = 0.5  # s, which adds to that distance
GAZE_LAG = 0.25  # s
# These angles are multiplied by `MotionLimits.heading_scale`.
MAX_OBSTACLE_ANGLE = REFERENCE_HORIZONTAL_ANGLE / 2 - math.radians(15)  # from the heading
MAX_GAZE_ANGLE = math.radians(25)  # between the heading and the course, which stays in view
MAX_START_ANGLE = math.radians(40)  # the same at the start; with a larger one, the vehicle is turning onto the path


def _find_critical_bearing(prediction: Prediction, start: Setpoint, course: float) -> float:
    """The angle [rad] from `course` to the next obstacle that could reach it before the vehicle passes, or else 0."""
    axes = np.array([[math.cos(course), -math.sin(course), 0], [math.sin(course), math.cos(course), 0], [0, 0, 1]])
    ahead, left, up = ((prediction.positions + prediction.age * prediction.velocities - start.position) @ axes).T
    _, half_widths, half_heights = (prediction.half_extents @ np.abs(axes)).T + prediction.clearance
    times = ahead / max(norm(start.velocity), MIN_APPROACH_SPEED)
    gaps = np.abs(left) + np.sign(left) * (prediction.velocities @ axes[:, 1]) * times - half_widths
    can_collide = (gaps < MAX_OBSTACLE_ACCELERATION * times**2 / 2) & (np.abs(up) < half_heights)
    times = np.where(can_collide & (times > COMMIT_TIME), times, math.inf)
    row = times.argmin()
    return math.atan2(left[row], ahead[row]) if times[row] < MAX_APPROACH_TIME else 0.0


def direct_gaze(
    prediction: Prediction, start: Setpoint, path: Polyline, samples: Samples, limits: MotionLimits
) -> Samples:
    """`samples` along `path`, or a copy whose yaw keeps the critical obstacle in view as well as the course."""
    east, north, _ = interpolate_path(path, MIN_COURSE_DISTANCE + COURSE_TIME * norm(start.velocity)) - start.position
    course = math.atan2(north, east)
    scale = limits.heading_scale
    if math.hypot(east, north) < MIN_COURSE_DISTANCE / 2:
        return samples
    if abs(math.remainder(course - start.yaw, math.tau)) > scale * MAX_START_ANGLE:
        return samples
    bearing = _find_critical_bearing(prediction, start, course)
    angle = min(abs(bearing) - scale * MAX_OBSTACLE_ANGLE, scale * MAX_GAZE_ANGLE)
    if angle <= 0:
        return samples
    turn = math.remainder(course + math.copysign(angle, bearing) - start.yaw, math.tau)
    times = np.arange(len(samples)) * SAMPLE_PERIOD
    turned_angles = np.minimum(abs(turn) * (1 - np.exp(-times / GAZE_LAG)), limits.yaw_rate * times)
    samples = samples.copy()
    samples[:, YAW] = start.yaw + np.copysign(turned_angles, turn)
    return samples
