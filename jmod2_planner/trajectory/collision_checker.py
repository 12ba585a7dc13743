"""Checks a curve against the distance field: clearance, unknown space, bounds and speed."""

import math

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Points, Samples
from jmod2_planner.common.jit import kernel, lean
from jmod2_planner.common.points import Point, get_point
from jmod2_planner.mapping.distance_field import DistanceField, DistanceFieldView, query_distance, query_label
from jmod2_planner.mapping.scan import FREE, OCCUPIED, UNKNOWN
from jmod2_planner.planning.altitude_band import compute_band_excess, query_ground
from jmod2_planner.planning.path_cost import PathConstraints, compute_effective_clearance, compute_required_clearance
from jmod2_planner.planning.polyline import compute_distance, resample_path
from jmod2_planner.trajectory.samples import POSITION, SAMPLE_PERIOD, VELOCITY_X

NARROW_GAP_SPEED = 2.0  # m/s at the edge of the padding
# The outermost twigs of a tree are observed last, so a higher speed needs more clearance.
CLEARANCE_PER_SPEED = 0.1  # m per m/s
OPEN_SPACE_MARGIN = 0.85  # m beyond the padding, from which clearance does not limit the speed
OVERSPEED_TOLERANCE = 0.7  # m/s
REACTION_TIME = 0.4  # s at the start of a trajectory in which an overspeed cannot be avoided
SHALLOW_PENETRATION = 0.22  # m into the padding, beyond which the risk grows with the fourth power
UNKNOWN_SPACE_VIOLATION = 0.01  # m² for each point in unknown space
BOUNDS_TOLERANCE = 0.17  # m by which a curve may leave the bounds of paths
# Foliage hangs down from the space overhead, which a camera that is pitched forward observes last.
HEADROOM_RATIO = 1.5  # to the body's half height
# Vectors to the outline of the vehicle's body and its headroom, in half widths and half heights.
_BODY_OFFSETS = np.array(
    [(math.cos(k * math.pi / 4), math.sin(k * math.pi / 4), 0) for k in range(8)]
    + [(math.cos(k * math.pi / 2), math.sin(k * math.pi / 2), 1) for k in range(4)]
    + [(0, 0, 1), (0, 0, -1), (0, 0, HEADROOM_RATIO)]
)


@lean
def _check_point(
    field: DistanceFieldView, constraints: PathConstraints, point: Point, start_distance: float
) -> tuple[float, int]:
    """The clearance margin at `point`, and the least certain label across the vehicle's body."""
    x, y, z = point
    clearance, label = query_distance(field, x, y, z)
    horizontal_slope, vertical_slope = constraints.view_slopes
    half_width = min(constraints.padding / 2, horizontal_slope * start_distance)
    half_height = min(constraints.padding / 2, vertical_slope * start_distance)
    for offset_index in range(len(_BODY_OFFSETS)):
        if label == UNKNOWN:
            break
        body_label = query_label(
            field,
            x + half_width * _BODY_OFFSETS[offset_index, 0],
            y + half_width * _BODY_OFFSETS[offset_index, 1],
            z + min(half_height * _BODY_OFFSETS[offset_index, 2], vertical_slope * start_distance),
        )
        label = label if body_label in (FREE, OCCUPIED) else body_label
    return clearance - compute_required_clearance(constraints, point), label


@kernel
def check_collisions(
    field: DistanceFieldView, constraints: PathConstraints, points: Points
) -> tuple[Array, Labels, Array]:
    """For each point of a curve: the clearance margin, the label, and the size of its constraint violation."""
    margins = np.empty(len(points))
    labels = np.empty(len(points), np.int8)
    violations = np.empty(len(points))
    start = get_point(points, 0)
    for index in range(len(points)):
        point = get_point(points, index)
        bounds_excess = BOUNDS_TOLERANCE
        start_distance = compute_distance(point, start)
        margins[index], labels[index] = _check_point(field, constraints, point, start_distance)
        for axis in range(3):
            lower_bound = min(constraints.lower[axis], start[axis])
            upper_bound = max(constraints.upper[axis], start[axis])
            bounds_excess = max(bounds_excess, lower_bound - point[axis], point[axis] - upper_bound)
        if constraints.band.is_active:
            start_excess = compute_band_excess(constraints.band, start[0], start[1], start[2])
            excess = compute_band_excess(constraints.band, point[0], point[1], point[2]) - start_excess
            if query_ground(constraints.band.ground, point[0], point[1])[1]:
                bounds_excess = max(bounds_excess, excess)
            else:
                labels[index] = UNKNOWN
        penetration = max(-margins[index], 0)
        is_unknown = labels[index] == UNKNOWN and start_distance > field.resolution
        violations[index] = (
            penetration**2
            + (penetration**2 / SHALLOW_PENETRATION) ** 2
            + UNKNOWN_SPACE_VIOLATION * is_unknown
            + (bounds_excess - BOUNDS_TOLERANCE) ** 2
        )
    return margins, labels, violations


@lean
def compute_safe_speed(field: DistanceFieldView, constraints: PathConstraints, point: Point) -> float:
    """The speed limit [m/s] for the clearance at `point`."""
    clearance = query_distance(field, point[0], point[1], point[2])[0]
    margin = compute_effective_clearance(field, constraints, point, clearance) - constraints.padding
    return NARROW_GAP_SPEED + max(margin, 0) / CLEARANCE_PER_SPEED if margin < OPEN_SPACE_MARGIN else np.inf


@kernel
def compute_overspeed(field: DistanceFieldView, constraints: PathConstraints, samples: Samples) -> Array:
    """By how much [m/s] each sample exceeds the speed limit for its clearance."""
    overspeed = np.zeros(len(samples))
    velocities = samples[:, VELOCITY_X:]
    for index in range(int(REACTION_TIME / SAMPLE_PERIOD), len(samples)):
        speed = compute_distance(get_point(velocities, index), (0.0, 0.0, 0.0))
        safe_speed = compute_safe_speed(field, constraints, get_point(samples, index))
        overspeed[index] = max(speed - safe_speed - OVERSPEED_TOLERANCE, 0)
    return overspeed


def compute_max_overspeed(field: DistanceField, constraints: PathConstraints, samples: Samples | None) -> float:
    """The largest overspeed [m/s] of `samples`, or infinity for None."""
    return math.inf if samples is None else float(compute_overspeed(field.view, constraints, samples).max())


def compute_violations(field: DistanceField, constraints: PathConstraints, samples: Samples) -> tuple[Points, Array]:
    """Points along a trajectory, and the size of the constraint violation at each."""
    points = resample_path(samples[:, POSITION], field.resolution / 2)
    return points, check_collisions(field.view, constraints, points)[2]


def compute_risk(field: DistanceField, constraints: PathConstraints, samples: Samples) -> float:
    """The sum of the violations: zero for a trajectory in known space that keeps the padding and the bounds."""
    return float(compute_violations(field, constraints, samples)[1].sum())
