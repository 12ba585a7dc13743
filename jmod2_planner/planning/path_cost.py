"""The constraints on a path, and its cost."""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Polyline
from jmod2_planner.common.field_of_view import REFERENCE_FIELD_OF_VIEW
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.common.points import Point, get_point
from jmod2_planner.mapping.distance_field import DistanceFieldView, get_truncation_distance, query_distance, query_label
from jmod2_planner.mapping.scan import UNKNOWN
from jmod2_planner.planning.altitude_band import (
    BAND_TOLERANCE,
    NO_BAND,
    PREFERENCE_RANGE,
    AltitudeBand,
    clip_height,
    compute_band_excess,
    query_ground,
)
from jmod2_planner.planning.polyline import compute_distance, interpolate_point

ESCAPE_RATE = 0.25  # m per m by which the required clearance grows, from a start inside the padding
# From a start deep inside the padding, a path must lead away from the obstacle at once, and not along it.
URGENT_CLEARANCE_RATIO = 0.55  # of the padding
URGENT_ESCAPE_DISTANCE = 0.3  # m
URGENT_ESCAPE_RATE = 0.6  # m per m
UNTRUSTED_OBSTACLE_COST = 8.0  # m of cost per m inside the padding
OVERHEAD_COST_WEIGHT = 0.08
ALTITUDE_COST_WEIGHT = 0.25  # m of cost per m, times the square of the height above the preferred altitude
BAND_ESCAPE_DISTANCE = 2.0  # m over which a path may stay as far outside the altitude band as its start is
SKIP_MARGIN = 1.75  # voxels, which exceeds a voxel's diagonal


class PathConstraints(NamedTuple):
    """Where a path may go, and what it costs besides its length."""

    padding: float  # m
    lower: Point
    upper: Point
    start: Point
    start_clearance: float  # m
    max_slope: float = math.inf  # m of climb or descent per m
    cost_radius: float = 0.0  # m of clearance below which proximity adds cost
    unknown_cost: float = 0.0  # per m; infinity keeps a path in known space
    trusted_range: float = math.inf  # m from the start; a farther obstacle may be false, and only adds cost
    obstacle_cost: float = 0.0  # per m at the edge of the padding
    cost_z_offset: float = 0.0  # m above the vehicle at which proximity is evaluated
    escape_distance: float = 0.5  # m from a start inside the padding before the required clearance grows
    view_slopes: tuple[float, float] = REFERENCE_FIELD_OF_VIEW.view_slopes
    band: AltitudeBand = NO_BAND  # applies besides `lower` and `upper`


@inlined
def clip_point(constraints: PathConstraints, point: Point) -> Point:
    x = min(max(point[0], constraints.lower[0]), constraints.upper[0])
    y = min(max(point[1], constraints.lower[1]), constraints.upper[1])
    z = clip_height(constraints.band, x, y, point[2]) if constraints.band.is_active else point[2]
    return x, y, min(max(z, constraints.lower[2]), constraints.upper[2])


@lean
def _evaluate_altitude(band: AltitudeBand, start: Point, point: Point) -> tuple[bool, float]:
    """Whether the band excludes `point` from a path that begins at `start`, and its cost per metre."""
    height, is_known = query_ground(band.ground, point[0], point[1])
    altitude = point[2] - height
    distance = compute_distance(point, start)
    cost = ALTITUDE_COST_WEIGHT * max(altitude - band.preferred_altitude, 0) ** 2 * (distance < PREFERENCE_RANGE)
    if not is_known:
        return band.requires_ground, cost
    excess = max(band.min_altitude - altitude, altitude - band.max_altitude)
    if excess > BAND_TOLERANCE and distance < BAND_ESCAPE_DISTANCE and not band.requires_ground:
        excess -= compute_band_excess(band, start[0], start[1], start[2])
    return excess > BAND_TOLERANCE, cost


@lean
def compute_required_clearance(constraints: PathConstraints, point: Point, radius: float = 0.0) -> float:
    """The clearance required within `radius` of `point`: the padding, or less after a start inside it."""
    if constraints.start_clearance >= constraints.padding:
        return constraints.padding
    start_distance = compute_distance(point, constraints.start) + radius
    gradual_clearance = constraints.start_clearance + ESCAPE_RATE * max(start_distance - constraints.escape_distance, 0)
    urgent_clearance = constraints.start_clearance + URGENT_ESCAPE_RATE * (start_distance - URGENT_ESCAPE_DISTANCE)
    urgent_clearance = min(urgent_clearance, URGENT_CLEARANCE_RATIO * constraints.padding)
    return min(max(gradual_clearance, urgent_clearance), constraints.padding)


@inlined
def compute_effective_clearance(
    field: DistanceFieldView, constraints: PathConstraints, point: Point, clearance: float
) -> float:
    """The clearance for speed and cost: evaluated `cost_z_offset` higher, with at most twice the actual margin."""
    return min(
        query_distance(field, point[0], point[1], point[2] + constraints.cost_z_offset)[0],
        2 * clearance - constraints.padding,
    )


@lean
def evaluate_edge(
    field: DistanceFieldView, constraints: PathConstraints, start: Point, end: Point, budget: float
) -> tuple[float, float]:
    """Traverse every voxel from `start` to `end` that could block. Returns the fraction reached, and the cost.

    The cost is infinite unless `end` is reached within `budget`.
    """
    length = compute_distance(start, end)
    resolution = field.resolution
    max_rise = constraints.max_slope * math.hypot(end[0] - start[0], end[1] - start[1]) + resolution
    if length > budget or abs(end[2] - start[2]) > max_rise:
        return 0.0, math.inf
    cost_radius = min(constraints.cost_radius, get_truncation_distance(field))
    fraction = 0.0
    previous_fraction = 0.0
    cost = length
    while True:
        point = interpolate_point(start, end, fraction)
        clearance = query_distance(field, point[0], point[1], point[2])[0]
        is_unknown = constraints.unknown_cost > 0 and query_label(field, point[0], point[1], point[2]) == UNKNOWN
        is_blocked = clearance < constraints.padding and clearance < compute_required_clearance(constraints, point)
        altitude_cost = 0.0
        if constraints.band.is_active:
            is_outside_band, altitude_cost = _evaluate_altitude(constraints.band, constraints.start, point)
            is_blocked |= is_outside_band
        is_untrusted = is_blocked and compute_distance(point, constraints.start) > constraints.trusted_range
        if (is_blocked and not is_untrusted) or cost > budget or (is_unknown and constraints.unknown_cost == math.inf):
            return previous_fraction, math.inf
        if fraction >= 1 or length == 0:
            return 1.0, cost
        step = math.inf
        for axis in range(3):
            if end[axis] != start[axis]:
                voxel_boundary = (np.floor(point[axis] * (1 / resolution)) + (end[axis] > start[axis])) * resolution
                step = min(step, (voxel_boundary - point[axis]) * (1 / (end[axis] - start[axis])))
        if constraints.unknown_cost == 0:
            # No obstacle is nearer than the clearance, so the voxels up to there are skipped.
            step = max(step, (clearance - constraints.padding - SKIP_MARGIN * resolution) * (1 / length))
        previous_fraction = fraction
        fraction = min(fraction + max(step, 0) + 1e-7, 1.0)
        step_length = (fraction - previous_fraction) * length
        cost += step_length * altitude_cost
        if cost_radius:
            # An obstacle overhead may have a pole or twigs below it that have not been observed yet.
            overhead_clearance = query_distance(field, point[0], point[1], point[2] + cost_radius)[0]
            proximity_cost = (
                max(cost_radius - max(compute_effective_clearance(field, constraints, point, clearance), 0), 0) ** 2
                + OVERHEAD_COST_WEIGHT * max(cost_radius - max(overhead_clearance, 0), 0) ** 2
            )
            normalizer = (cost_radius - constraints.padding + resolution) ** 2
            cost += step_length * constraints.obstacle_cost * proximity_cost / normalizer
        if is_untrusted:
            cost += step_length * UNTRUSTED_OBSTACLE_COST
        if is_unknown:
            cost += step_length * constraints.unknown_cost


@lean
def compute_path_cost(field: DistanceFieldView, constraints: PathConstraints, path: Polyline) -> float:
    """A path's length with its penalties, or infinity if it is blocked."""
    cost = 0.0
    for index in range(len(path) - 1):
        cost += evaluate_edge(field, constraints, get_point(path, index), get_point(path, index + 1), math.inf)[1]
    return cost
