"""Elastic band smoothing: the start of a path becomes a low-curvature curve that obstacles repel."""

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Polyline, norm
from jmod2_planner.common.jit import inlined, kernel, lean
from jmod2_planner.common.points import Point, get_point, set_point
from jmod2_planner.mapping.distance_field import DistanceFieldView, query_distance
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, compute_required_clearance
from jmod2_planner.planning.polyline import resample_path

SEGMENT_LENGTH = 0.5  # m
ITERATIONS = 10
STIFFNESS = 0.3  # times the square of the minimum turn radius at the expected speed
SQUARED_SPEED_GAIN = 5.0  # m²/s² per m by which the square of the expected speed grows
CRUISE_SPEED = 6.0  # m/s at which it stops growing
BARRIER_MARGIN = 0.25  # m outside the padding within which `BARRIER_WEIGHT` applies
BARRIER_WEIGHT = 10.0
TENSION = 0.5  # the weight of the band's length
FIXED_POINT_WEIGHT = 1e12
MIN_POINT_COUNT = 5  # a shorter path is not smoothed
DAMPING = 0.05  # limits each step, so that an iteration cannot move a point through an obstacle


@inlined
def _add_repulsion(
    field: DistanceFieldView, point: Point, desired_clearance: float, weight: float, force: Array
) -> float:
    """Add the force on a point with less than `desired_clearance`. Returns the stiffness of that force."""
    resolution = field.resolution
    clearance = 0.0
    x_gradient = 0.0
    y_gradient = 0.0
    z_gradient = 0.0
    if query_distance(field, point[0], point[1], point[2])[0] > desired_clearance + resolution:
        return 0.0
    # Trilinear interpolation of the distance and its gradient.
    x = point[0] - resolution / 2
    y = point[1] - resolution / 2
    z = point[2] - resolution / 2
    x_fraction = x / resolution % 1
    y_fraction = y / resolution % 1
    z_fraction = z / resolution % 1
    for corner in range(8):
        i = corner & 1
        j = corner >> 1 & 1
        k = corner >> 2
        distance = query_distance(field, x + i * resolution, y + j * resolution, z + k * resolution)[0]
        corner_distance = max(distance, -resolution)
        x_weight = x_fraction if i else 1 - x_fraction
        y_weight = y_fraction if j else 1 - y_fraction
        z_weight = z_fraction if k else 1 - z_fraction
        clearance += x_weight * y_weight * z_weight * corner_distance
        x_gradient += (2 * i - 1) * y_weight * z_weight * corner_distance
        y_gradient += (2 * j - 1) * x_weight * z_weight * corner_distance
        z_gradient += (2 * k - 1) * x_weight * y_weight * corner_distance
    for axis, gradient in enumerate((x_gradient, y_gradient, z_gradient)):
        force[axis] += weight * max(desired_clearance - clearance, 0) * gradient / resolution
    return weight * (clearance < desired_clearance)


@lean
def _solve_banded(bands: Array, right_hand_sides: Array) -> None:
    """Solve a symmetric system in place, given its diagonal and the two bands above that."""
    count = len(right_hand_sides)
    for row in range(count):
        for step in range(1, min(3, count - row)):
            factor = bands[row, step] / bands[row, 0]
            for band in range(3 - step):
                bands[row + step, band] -= factor * bands[row, step + band]
            for axis in range(3):
                right_hand_sides[row + step, axis] -= factor * right_hand_sides[row, axis]
    for row in range(count - 1, -1, -1):
        for axis in range(3):
            for step in range(1, min(3, count - row)):
                right_hand_sides[row, axis] -= bands[row, step] * right_hand_sides[row + step, axis]
            right_hand_sides[row, axis] /= bands[row, 0]


@lean
def _add_stencil(bands: Array, first: int, stencil: Point, weight: float) -> None:
    for i in range(3):
        for j in range(i, 3):
            bands[first + i, j - i] += weight * stencil[i] * stencil[j]


@lean
def _add_obstacle_terms(
    field: DistanceFieldView, constraints: PathConstraints, points: Points, bands: Array, right_hand_sides: Array
) -> None:
    """Add each point's repulsion and damping. Coordinates are relative to the second point, the vehicle's."""
    for index in range(len(points)):
        x, y, z = get_point(points, index)
        force = right_hand_sides[index]
        diagonal = FIXED_POINT_WEIGHT
        if 1 < index < len(points) - 1:
            raised_point = x, y, z + constraints.cost_z_offset
            cost_weight = constraints.obstacle_cost / 2
            diagonal = DAMPING + _add_repulsion(field, raised_point, constraints.cost_radius, cost_weight, force)
            barrier_clearance = compute_required_clearance(constraints, (x, y, z)) + BARRIER_MARGIN
            diagonal += _add_repulsion(field, (x, y, z), barrier_clearance, BARRIER_WEIGHT, force)
        bands[index, 0] += diagonal
        for axis in range(3):
            force[axis] += diagonal * (points[index, axis] - points[1, axis])


@kernel
def _optimize_band(
    field: DistanceFieldView,
    constraints: PathConstraints,
    initial_points: Points,
    segment_length: float,
    stiffness: Array,
) -> Polyline:
    """Move all of a band but its first two points and its last, by Gauss-Newton steps."""
    count = len(initial_points)
    points = initial_points.copy()
    smoothness_bands = np.zeros((count + 1, 3))
    for index in range(count - 2):
        _add_stencil(smoothness_bands, index, (1.0, -2.0, 1.0), stiffness[index] / segment_length**4)
        _add_stencil(smoothness_bands, index + 1, (1.0, -1.0, 0.0), TENSION / segment_length**2)
    for _ in range(ITERATIONS):
        bands = smoothness_bands.copy()
        right_hand_sides = np.zeros((count, 3))
        _add_obstacle_terms(field, constraints, points, bands, right_hand_sides)
        _solve_banded(bands, right_hand_sides)
        for index in range(2, count - 1):
            for axis in range(3):
                points[index, axis] = right_hand_sides[index, axis] + initial_points[1, axis]
            set_point(points, index, clip_point(constraints, get_point(points, index)))
    return points


def smooth_path(
    field: DistanceFieldView,
    constraints: PathConstraints,
    path: Polyline,
    length: float,
    velocity: Array,
    max_speed: float,
    acceleration: float,
) -> Polyline:
    """A smooth curve that replaces a path's first `length` metres, which leaves along `velocity`. It is not checked."""
    initial_points = resample_path(path, SEGMENT_LENGTH, length)
    speed = norm(velocity)
    if len(initial_points) < MIN_POINT_COUNT:
        return path
    segment_length = norm(initial_points[1] - initial_points[0]) + 1e-3
    squared_speeds = np.minimum(
        speed**2 + SQUARED_SPEED_GAIN * segment_length * np.arange(len(initial_points)),
        max(min(max_speed, CRUISE_SPEED), speed) ** 2,
    )
    previous_point = initial_points[0] - velocity * (segment_length / (speed + 1e-9))
    stiffness = STIFFNESS * (squared_speeds / acceleration) ** 2
    return _optimize_band(field, constraints, np.vstack([previous_point, initial_points]), segment_length, stiffness)[
        1:
    ]
