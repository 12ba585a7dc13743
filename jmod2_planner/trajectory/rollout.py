"""Velocity profiles, and pure pursuit of a path by a point mass with limited acceleration and jerk."""

import math

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, Position, Samples
from jmod2_planner.common.jit import inlined, kernel, lean
from jmod2_planner.common.points import get_point
from jmod2_planner.planning.polyline import compute_distance, interpolate_point
from jmod2_planner.trajectory.limits import MotionLimits
from jmod2_planner.trajectory.samples import (
    ACCELERATION_X,
    COLUMN_COUNT,
    SAMPLE_PERIOD,
    VELOCITY_X,
    YAW,
)

MAX_SAMPLES = 1200
MAX_BRAKING_SAMPLES = 200  # of those, reserved for the stop
# Time constants of the tracking loops. All but the yaw's are multiplied by `MotionLimits.time_scale`.
VELOCITY_LAG = 0.22  # s
ACCELERATION_LAG = 0.08  # s
LOOKAHEAD_TIME = 0.38  # s
YAW_LAG = 0.3  # s
MIN_LOOKAHEAD_DISTANCE = 0.35  # m
# The heading follows a point farther along the path than the velocity does.
YAW_LOOKAHEAD_TIME = 0.8  # s
MIN_YAW_LOOKAHEAD_DISTANCE = 1.3  # m
MIN_COURSE_DISTANCE = 0.15  # m to the pursued point, horizontally, below which the course is undefined
# Ratios to the acceleration limit, which keep a reserve.
ACCELERATION_RATIO = 0.8
BRAKING_RATIO = 0.9
TURNING_RATIO = 0.9
# Forward acceleration pitches the camera down, and at speed it must still see obstacles overhead. These limits are
# multiplied by `MotionLimits.pitch_scale`.
MAX_INITIAL_ACCELERATION = 3.2  # m/s² from rest
ACCELERATION_FALLOFF = 0.3  # m/s² less per m/s
CRUISE_ACCELERATION = 2.0  # m/s², the lowest value of that limit: a pitch of 12°
MAX_FORWARD_THRUST = 4.2  # m/s² for acceleration and drag together: a pitch of 23°
CORNER_WINDOW = 3.0  # m before and after a corner over which it is rounded
# Between the heading and the course. These angles are multiplied by `MotionLimits.heading_scale`.
FULL_SPEED_ANGLE = math.radians(35)
ZERO_SPEED_ANGLE = math.radians(60)
MAX_YAW_LEAD = 0.8 * FULL_SPEED_ANGLE  # a larger one would put the path before a turn outside the field of view
MIN_TARGET_SPEED = 0.05  # m/s; a lower one starts the stop
REST_SPEED = 0.01  # m/s
REST_ACCELERATION = 0.1  # m/s²
REST_YAW_RATE = 0.02  # rad/s


@inlined
def _compute_norm(vector: Array) -> float:
    return math.sqrt(vector[0] ** 2 + vector[1] ** 2 + vector[2] ** 2)


@inlined
def _wrap_angle(angle: float) -> float:
    return (angle + math.pi) % math.tau - math.pi


@inlined
def _clip_magnitude(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def compute_velocity_profile(path: Polyline, max_speeds: Array, spacing: float, limits: MotionLimits) -> Array:
    """The speed at each point of an evenly spaced path that keeps turns and braking within the limits."""
    speeds = max_speeds.copy()
    window = max(int(CORNER_WINDOW / spacing), 1)
    max_acceleration = limits.acceleration
    for index in range(len(path) - 1, -1, -1):
        previous_point = get_point(path, max(index - window, 0))
        point = get_point(path, index)
        next_point = get_point(path, min(index + window, len(path) - 1))
        incoming_length = compute_distance(previous_point, point)
        outgoing_length = compute_distance(point, next_point)
        if incoming_length > 0 and outgoing_length > 0:
            outgoing = interpolate_point(point, next_point, 1 / outgoing_length)
            incoming = interpolate_point(point, previous_point, -1 / incoming_length)
            vertical_curvature = abs(outgoing[2] - incoming[2]) * max_acceleration / limits.vertical_acceleration
            # Next to the path's ends, a short segment's direction is unreliable.
            weight = min(incoming_length, outgoing_length, 1.0)
            curvature = max(compute_distance(outgoing, incoming), vertical_curvature) * weight
            turn_speed = math.sqrt(TURNING_RATIO * max_acceleration * CORNER_WINDOW / (curvature + 1e-9))
            speeds[index] = min(speeds[index], turn_speed)
        if index + 1 < len(path):
            braking_speed = math.sqrt(speeds[index + 1] ** 2 + 2 * BRAKING_RATIO * max_acceleration * spacing)
            speeds[index] = min(speeds[index], braking_speed)
    return speeds


@lean
def _project_onto_path(path: Polyline, spacing: float, position: Position, index: int) -> tuple[int, float]:
    """The first segment from `index` on that `position` has not passed, and the fraction of it that it has."""
    while index < len(path) - 1:
        fraction = 0.0
        for axis in range(3):
            fraction += (position[axis] - path[index, axis]) * (path[index + 1, axis] - path[index, axis]) / spacing**2
        if fraction < 1:
            return index, max(fraction, 0.0)
        index += 1
    return index, 0.0


@lean
def _compute_target_speed(
    speeds: Array,
    spacing: float,
    index: int,
    fraction: float,
    velocity: Array,
    acceleration: Array,
    limits: MotionLimits,
) -> float:
    """The velocity profile, read as far ahead as the tracking loops lag."""
    last_index = len(speeds) - 1
    speed = _compute_norm(velocity)
    lag = limits.time_scale * VELOCITY_LAG + limits.time_scale * ACCELERATION_LAG
    preview = min(index + fraction + speed * lag / spacing, last_index)
    speed_change = speeds[min(int(preview) + 1, last_index)] - speeds[int(preview)]
    target_speed: float = speeds[int(preview)] + preview % 1 * speed_change
    # A vehicle that is still accelerating needs time to reverse that, or it would overshoot a short path.
    specific_power = acceleration[0] * velocity[0] + acceleration[1] * velocity[1] + acceleration[2] * velocity[2]
    tangential_acceleration = specific_power / (speed + 1e-9)
    if tangential_acceleration > 0:
        lag += 2 * tangential_acceleration / limits.jerk
        remaining_distance = max((last_index - index) * spacing - speed * lag, 0.01)
        target_speed = min(target_speed, math.sqrt(2 * BRAKING_RATIO * limits.acceleration * remaining_distance))
    return target_speed


@lean
def _control_heading(
    look_at: Position, position: Position, pursuit_offset: Array, yaw: float, limits: MotionLimits
) -> tuple[float, float]:
    """The yaw rate towards `look_at`, and the ratio of the target speed that the present heading allows."""
    east = look_at[0] - position[0]
    north = look_at[1] - position[1]
    target_yaw = math.atan2(north, east)
    speed_ratio = 1.0
    if math.hypot(pursuit_offset[0], pursuit_offset[1]) > MIN_COURSE_DISTANCE:
        course = math.atan2(pursuit_offset[1], pursuit_offset[0])
        target_yaw = course + _clip_magnitude(_wrap_angle(target_yaw - course), limits.heading_scale * MAX_YAW_LEAD)
        course_error = abs(_wrap_angle(course - yaw)) / limits.heading_scale
        speed_ratio = min(max((ZERO_SPEED_ANGLE - course_error) / (ZERO_SPEED_ANGLE - FULL_SPEED_ANGLE), 0.0), 1.0)
    elif math.hypot(east, north) <= 2 * MIN_COURSE_DISTANCE:
        return 0.0, speed_ratio
    return _clip_magnitude(_wrap_angle(target_yaw - yaw) / YAW_LAG, limits.yaw_rate), speed_ratio


@lean
def _compute_max_forward_acceleration(speed: float, limits: MotionLimits) -> float:
    pitch_limit = limits.pitch_scale * max(MAX_INITIAL_ACCELERATION - ACCELERATION_FALLOFF * speed, CRUISE_ACCELERATION)
    acceleration = min(ACCELERATION_RATIO * limits.acceleration, pitch_limit)
    if limits.drag:
        return min(acceleration, limits.pitch_scale * MAX_FORWARD_THRUST - limits.drag * speed)
    return acceleration


@lean
def _control_velocity(
    pursuit_offset: Array, target_speed: float, is_stopping: bool, velocity: Array, limits: MotionLimits, command: Array
) -> None:
    """Write to `command` the acceleration towards `target_speed` along `pursuit_offset`, within the limits."""
    distance = _compute_norm(pursuit_offset)
    scale = 0.0 if is_stopping else target_speed / max(distance, 0.1)
    max_vertical_speed = limits.climb_speed if pursuit_offset[2] > 0 else limits.descent_speed
    scale = min(scale, max_vertical_speed / (abs(pursuit_offset[2]) + 1e-9))
    forward_command = 0.0
    for axis in range(3):
        command[axis] = (pursuit_offset[axis] * scale - velocity[axis]) / (limits.time_scale * VELOCITY_LAG)
        forward_command += command[axis] * pursuit_offset[axis] / (distance + 1e-9)
    if not is_stopping:
        excess = max(forward_command - _compute_max_forward_acceleration(_compute_norm(velocity), limits), 0)
        for axis in range(3):
            command[axis] -= excess * pursuit_offset[axis] / (distance + 1e-9)
    scale = min(limits.acceleration / (_compute_norm(command) + 1e-9), 1.0)
    command[2] = math.copysign(min(abs(command[2]), limits.vertical_acceleration / scale), command[2])
    for axis in range(3):
        command[axis] *= scale


@lean
def _integrate_sample(state: Array, command: Array, yaw_rate: float, limits: MotionLimits) -> None:
    """Advance `state` by one period of limited jerk towards the acceleration `command`, which is overwritten."""
    for axis in range(3):
        command[axis] = (command[axis] - state[ACCELERATION_X + axis]) / (limits.time_scale * ACCELERATION_LAG)
    scale = min(limits.jerk / (_compute_norm(command) + 1e-9), 1.0)
    state[YAW] += yaw_rate * SAMPLE_PERIOD
    for axis in range(3):
        jerk = command[axis] * scale
        velocity = state[VELOCITY_X + axis]
        acceleration = state[ACCELERATION_X + axis]
        state[axis] += SAMPLE_PERIOD * (velocity + SAMPLE_PERIOD * (acceleration / 2 + SAMPLE_PERIOD * jerk / 6))
        state[VELOCITY_X + axis] += SAMPLE_PERIOD * (acceleration + SAMPLE_PERIOD * jerk / 2)
        state[ACCELERATION_X + axis] += SAMPLE_PERIOD * jerk


@kernel
def simulate_pure_pursuit(
    start: Array, path: Polyline, speeds: Array, spacing: float, limits: MotionLimits, allow_sideways: bool
) -> Samples:
    """Samples from `start` to rest that follow and face an evenly spaced path, up to the first speed of zero.

    With `allow_sideways`, the speed does not depend on the heading.
    """
    samples = np.empty((MAX_SAMPLES, COLUMN_COUNT))
    for column in range(COLUMN_COUNT):  # Assigning the row would take numba 2 s longer to compile.
        samples[0, column] = start[column]
    state = start.copy()
    position = state[:VELOCITY_X]
    velocity = state[VELOCITY_X:ACCELERATION_X]
    acceleration = state[ACCELERATION_X:YAW]
    pursuit_offset = np.empty(3)
    command = np.empty(3)
    index = 0
    last_index = len(path) - 1
    is_stopping = False
    for row in range(1, MAX_SAMPLES):
        index, fraction = _project_onto_path(path, spacing, position, index)
        target_speed = _compute_target_speed(speeds, spacing, index, fraction, velocity, acceleration, limits)
        is_stopping |= target_speed < MIN_TARGET_SPEED or row > MAX_SAMPLES - MAX_BRAKING_SAMPLES
        speed = _compute_norm(velocity)
        lookahead = MIN_LOOKAHEAD_DISTANCE + limits.time_scale * LOOKAHEAD_TIME * speed
        yaw_lookahead = MIN_YAW_LOOKAHEAD_DISTANCE + YAW_LOOKAHEAD_TIME * speed
        pursuit_index = min(index + int(lookahead / spacing), last_index)
        look_at = path[min(index + int(yaw_lookahead / spacing), last_index)]
        # A sharp corner is cut, and so is never passed. Without this the vehicle would circle the point beyond it.
        point = position[0], position[1], position[2]
        middle_index = (index + pursuit_index) // 2
        if compute_distance(point, get_point(path, middle_index)) < compute_distance(point, get_point(path, index)):
            index = middle_index
        for axis in range(3):
            pursuit_offset[axis] = path[pursuit_index, axis] - position[axis]
        yaw_rate, speed_ratio = _control_heading(look_at, position, pursuit_offset, state[YAW], limits)
        target_speed *= 1.0 if allow_sideways else speed_ratio
        _control_velocity(pursuit_offset, target_speed, is_stopping, velocity, limits, command)
        _integrate_sample(state, command, yaw_rate, limits)
        for column in range(COLUMN_COUNT):
            samples[row, column] = state[column]
        is_at_rest = _compute_norm(velocity) < REST_SPEED and _compute_norm(acceleration) < REST_ACCELERATION
        if is_stopping and is_at_rest and abs(yaw_rate) < REST_YAW_RATE:
            break
    samples[row, VELOCITY_X:YAW] = 0
    return samples[: row + 1].copy()
