"""A lattice of maneuvers around a path, ranked against moving obstacles by a coarse model of the vehicle.

A trajectory ends within observed space, too near to decide on which side an obstacle is passed. The model looks
farther ahead, and is cheap enough for every maneuver. Only the selected one becomes a trajectory.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Polyline
from jmod2_planner.common.jit import kernel, lean
from jmod2_planner.common.points import get_point, set_point
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.mapping.distance_field import DistanceFieldView
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, compute_path_cost
from jmod2_planner.planning.polyline import compute_arc_lengths, compute_distance, resample_path
from jmod2_planner.trajectory.limits import MotionLimits
from jmod2_planner.trajectory.prediction import COST_MARGIN, PREDICTION_HORIZON, Prediction, compute_cost_rate
from jmod2_planner.trajectory.samples import ACCELERATION_X, VELOCITY_X, YAW

# Each shape is an offset to the left [m], the length of path over which it is reached [m], and a climb [m].
_LEFT_SHAPES = [(1, 5, 0), (2, 5, 0), (3.5, 5, 0), (6, 6, 0), (3, 1.5, 0), (6, 1.5, 0), (2, 5, 3)]
SHAPES = np.array([(0, 1, 0), (0, 1, 1), (0, 1, 3), *_LEFT_SHAPES, *np.multiply(_LEFT_SHAPES, (-1, 1, 1))], np.float64)
NOMINAL_SHAPE = 0
SPEED_RATIOS = np.array([1.0, 0.65, 0.4, 0.22])  # to the speed limit
VERTEX_SPACING = 1.0  # m
DIRECTION_VERTEX_COUNT = 8  # along the path, whose chord the offsets are perpendicular to
CLIMB_SLOPE_RATIO = 0.85  # of the maximum slope
# A deflection turns the camera away from the path and from what is to be passed, so waiting is often safer.
MAX_CROSSING_OFFSET = 1.0  # m; a larger offset only passes an obstacle that stays on the path
MAX_OBSTRUCTION_SPEED = 0.7  # m/s across the path, below which an obstacle stays on it
OFFSET_COST = 0.08  # s per m² of offset
TURN_COST = 0.8  # s per rad of deflection
CLIMB_COST = 0.03  # s per m
SWITCH_COST = 0.15  # s for a change of shape, as hysteresis
MEAN_DISTANCE_WEIGHT = 0.5  # against 1 for the distance that remains at the horizon
TRUSTED_RANGE = 5.0  # m within which a static obstacle blocks a maneuver; a farther one adds cost
# The model of the vehicle.
MODEL_STEP = 0.2  # s
MODEL_VELOCITY_LAG = 0.3  # s
MODEL_ACCELERATION_RATIO = 0.7  # of the limit
MODEL_LOOKAHEAD_DISTANCE = 0.8  # m
MODEL_LOOKAHEAD_TIME = 0.3  # s
MODEL_HEADING_TOLERANCE = math.radians(50)  # between heading and course, beyond which the vehicle yaws first


class Maneuver(NamedTuple):
    shape: int  # a row of `SHAPES`
    path: Polyline
    speed: float  # m/s


@lean
def simulate_maneuver(
    prediction: Prediction, start: Array, path: Polyline, speed: float, limits: MotionLimits, allow_sideways: bool
) -> tuple[float, float]:
    """Pursue `path` until the horizon. Returns the proximity cost [s], and the progress along its vertices."""
    x, y, z = start[0], start[1], start[2]
    velocity_x, velocity_y, velocity_z = start[VELOCITY_X], start[VELOCITY_X + 1], start[VELOCITY_X + 2]
    change_x = start[ACCELERATION_X] * MODEL_STEP
    change_y = start[ACCELERATION_X + 1] * MODEL_STEP
    change_z = start[ACCELERATION_X + 2] * MODEL_STEP
    yaw = start[YAW]
    acceleration = MODEL_ACCELERATION_RATIO * limits.acceleration
    last_index = len(path) - 1
    step_count = round(PREDICTION_HORIZON / MODEL_STEP)
    index = 0
    cost = 0.0
    progress = 0.0
    progress_sum = 0.0
    for step in range(step_count):
        lookahead = MODEL_LOOKAHEAD_DISTANCE + MODEL_LOOKAHEAD_TIME * math.hypot(velocity_x, velocity_y)
        while index < last_index and compute_distance((x, y, z), get_point(path, index)) < lookahead:
            index += 1
        distance = compute_distance((x, y, z), get_point(path, index)) + 1e-9
        target_speed = speed
        if last_index - index < speed**2 / (acceleration * VERTEX_SPACING):
            end_distance = compute_distance((x, y, z), get_point(path, last_index))
            target_speed = min(speed, math.sqrt(acceleration * end_distance), end_distance / (2 * MODEL_VELOCITY_LAG))
        if not allow_sideways:
            course = math.atan2(path[index, 1] - y, path[index, 0] - x)
            heading_error = (course - yaw + math.pi) % math.tau - math.pi
            yaw += min(max(heading_error, -limits.yaw_rate * MODEL_STEP), limits.yaw_rate * MODEL_STEP)
            target_speed *= abs(heading_error) < limits.heading_scale * MODEL_HEADING_TOLERANCE
        scale = target_speed / distance
        climb_speed = min(max((path[index, 2] - z) * scale, -limits.descent_speed), limits.climb_speed)
        error_x = (path[index, 0] - x) * scale - velocity_x
        error_y = (path[index, 1] - y) * scale - velocity_y
        error_z = climb_speed - velocity_z
        error = math.sqrt(error_x**2 + error_y**2 + error_z**2) + 1e-9
        gain = MODEL_STEP * min(1 / (limits.time_scale * MODEL_VELOCITY_LAG), acceleration / error)
        # The mean of the last command and this one stands for the jerk limit.
        velocity_x += (change_x + gain * error_x) / 2
        velocity_y += (change_y + gain * error_y) / 2
        velocity_z += (change_z + gain * error_z) / 2
        change_x = gain * error_x
        change_y = gain * error_y
        change_z = gain * error_z
        x += MODEL_STEP * (velocity_x - change_x / 2)
        y += MODEL_STEP * (velocity_y - change_y / 2)
        z += MODEL_STEP * (velocity_z - change_z / 2)
        cost += MODEL_STEP * compute_cost_rate(prediction, (x, y, z), (step + 1) * MODEL_STEP)
        progress = index - compute_distance((x, y, z), get_point(path, index)) / VERTEX_SPACING
        progress_sum += progress
    return cost, progress + MEAN_DISTANCE_WEIGHT * progress_sum / step_count


@kernel
def _deform_path(constraints: PathConstraints, points: Points, arc_lengths: Array, total_length: float) -> Array:
    """`points` in each of `SHAPES`. Every shape returns to the path by its end, at `total_length` [m]."""
    chord_end = get_point(points, min(DIRECTION_VERTEX_COUNT, len(points) - 1))
    chord = chord_end[0] - points[0, 0], chord_end[1] - points[0, 1]
    chord_length = math.hypot(chord[0], chord[1]) + 1e-9
    slope = CLIMB_SLOPE_RATIO * constraints.max_slope
    paths = np.empty((len(SHAPES), len(points), 3))
    for shape in range(len(SHAPES)):
        offset, ramp_length, climb = SHAPES[shape]
        set_point(paths[shape], 0, get_point(points, 0))
        for index in range(1, len(points)):
            remaining_length = max(total_length - arc_lengths[index], 0.0)
            scale = offset * min(arc_lengths[index], remaining_length, ramp_length) / ramp_length / chord_length
            x, y, z = get_point(points, index)
            if climb:
                max_z = points[-1, 2] + slope * remaining_length
                z = max(z, min(points[0, 2] + min(climb, slope * arc_lengths[index]), max_z))
            point = x - scale * chord[1], y + scale * chord[0], z
            set_point(paths[shape], index, clip_point(constraints, point) if remaining_length > 1e-6 else point)
    return paths


@kernel
def _compute_costs(
    prediction: Prediction, start: Array, paths: Array, speeds: Array, limits: MotionLimits
) -> tuple[Array, float]:
    """The cost [s] of each path at each speed, and that of stopping."""
    costs = np.empty((len(paths), len(speeds)))
    for shape in range(len(paths)):
        offset, ramp_length, climb = SHAPES[shape]
        shape_cost = OFFSET_COST * offset**2 + TURN_COST * math.atan(abs(offset) / ramp_length) + CLIMB_COST * climb
        for column in range(len(speeds)):
            cost, progress = simulate_maneuver(prediction, start, paths[shape], speeds[column], limits, False)
            costs[shape, column] = shape_cost + cost - progress * VERTEX_SPACING / speeds[0]
    cost, progress = simulate_maneuver(prediction, start, paths[NOMINAL_SHAPE], 0.0, limits, False)
    return costs, cost - progress * VERTEX_SPACING / speeds[0]


def _is_path_obstructed(prediction: Prediction, points: Points) -> bool:
    """Whether an obstacle is on the path and does not move across it, so that waiting would not clear it."""
    offsets = points[:, :2] - prediction.positions[:, None, :2]
    radii = (prediction.half_extents + prediction.position_stds)[:, None, :2] + prediction.clearance + COST_MARGIN
    is_on_path = (np.abs(offsets) < radii).all(axis=2).any(axis=1)
    east, north, _ = points[-1] - points[0]
    crossing_speeds = np.abs(prediction.velocities[:, :2] @ (-north, east)) / (math.hypot(east, north) + 1e-9)
    return bool((is_on_path & (crossing_speeds < MAX_OBSTRUCTION_SPEED)).any())


def rank_maneuvers(
    prediction: Prediction,
    field: DistanceFieldView,
    constraints: PathConstraints,
    limits: MotionLimits,
    start: Setpoint,
    nominal: Maneuver,
    cruise_speed: float,
    previous_shape: int,
) -> Iterator[Maneuver]:
    """The maneuvers that cost less than stopping, cheapest first. `nominal` itself may be one of them.

    `cruise_speed` [m/s] is the speed that observed space allows, which may be below `nominal.speed`.
    """
    state = start.to_array()
    total_length = compute_arc_lengths(nominal.path)[-1]
    points = resample_path(nominal.path, VERTEX_SPACING, (PREDICTION_HORIZON + 1) * nominal.speed + TRUSTED_RANGE)
    if not simulate_maneuver(prediction, state, points, cruise_speed, limits, False)[0]:
        yield nominal
    paths = _deform_path(constraints, points, compute_arc_lengths(points), total_length)
    speeds = SPEED_RATIOS * nominal.speed
    costs, stop_cost = _compute_costs(prediction, state, paths, np.minimum(speeds, cruise_speed), limits)
    if not _is_path_obstructed(prediction, points):
        costs[np.abs(SHAPES[:, 0]) > MAX_CROSSING_OFFSET] = math.inf
    costs += SWITCH_COST
    costs[[NOMINAL_SHAPE, previous_shape]] -= SWITCH_COST
    # The distance field is costly to query, so a shape's static cost is added only once it ranks first.
    optimistic = constraints._replace(trusted_range=TRUSTED_RANGE)
    static_costs: dict[int, float] = {}
    while costs.min() < stop_cost:
        shape, column = divmod(int(costs.argmin()), len(speeds))
        if shape != NOMINAL_SHAPE and shape not in static_costs:
            for row in {NOMINAL_SHAPE, shape} - static_costs.keys():
                length = compute_arc_lengths(paths[row])[-1]
                static_costs[row] = (compute_path_cost(field, optimistic, paths[row]) - length) / nominal.speed
            shape_cost = static_costs[shape]
            costs[shape] += math.inf if math.isinf(shape_cost) else max(shape_cost - static_costs[NOMINAL_SHAPE], 0.0)
            continue
        costs[shape, column] = math.inf
        if shape != NOMINAL_SHAPE:
            yield Maneuver(shape, paths[shape], float(speeds[column]))
        else:
            yield nominal._replace(speed=float(speeds[column])) if column else nominal
