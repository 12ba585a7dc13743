"""Searches observed free space for a position that is out of the way of moving obstacles."""

import math
from collections.abc import Iterator

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Position
from jmod2_planner.common.jit import kernel
from jmod2_planner.common.points import get_point, set_point
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.mapping.distance_field import DistanceFieldView
from jmod2_planner.planning.path_cost import PathConstraints, clip_point, evaluate_edge
from jmod2_planner.planning.polyline import compute_distance
from jmod2_planner.trajectory.generator import UNMEASURED_SPACE_SPEED
from jmod2_planner.trajectory.limits import MotionLimits
from jmod2_planner.trajectory.maneuvers import simulate_maneuver
from jmod2_planner.trajectory.prediction import Prediction

EVASION_SPEED = UNMEASURED_SPACE_SPEED  # m/s, which every point of observed free space allows
MIN_EVASION_DISTANCE = 0.5  # m; shorter moves could add up to a drift into unknown space
DISTANCE_COST = 0.1  # s per m
_AZIMUTHS = np.radians(np.arange(0, 360, 30))
_LEVEL_DIRECTIONS = np.column_stack([np.cos(_AZIMUTHS), np.sin(_AZIMUTHS), np.zeros(len(_AZIMUTHS))])
# In m forward, to the left and up.
_OFFSETS = np.vstack(
    [
        *(distance * _LEVEL_DIRECTIONS for distance in (1.0, 2.0, 3.2, 4.8)),
        3.2 * _LEVEL_DIRECTIONS[::3] + (0, 0, 1.5),
        [(0, 0, 1.2), (0, 0, 2.4)],
    ]
)


@kernel
def _evaluate_targets(
    prediction: Prediction,
    field: DistanceFieldView,
    constraints: PathConstraints,
    limits: MotionLimits,
    start: Array,
    origin: Position,
) -> tuple[Points, Array]:
    """The targets around `origin`, and the cost [s] of each. It is infinite unless the line to it is observed free."""
    cos = math.cos(start[-1])
    sin = math.sin(start[-1])
    targets = np.empty((len(_OFFSETS), 3))
    costs = np.full(len(_OFFSETS), math.inf)
    origin_point = origin[0], origin[1], origin[2]
    for index in range(len(_OFFSETS)):
        forward, left, up = get_point(_OFFSETS, index)
        x = origin[0] + cos * forward - sin * left
        y = origin[1] + sin * forward + cos * left
        target = clip_point(constraints, (x, y, origin[2] + up))
        set_point(targets, index, target)
        distance = compute_distance(origin_point, target)
        if distance >= MIN_EVASION_DISTANCE and evaluate_edge(field, constraints, origin_point, target, 1e9)[1] < 1e9:
            speed = min(EVASION_SPEED, limits.speed)
            cost = simulate_maneuver(prediction, start, targets[index : index + 1], speed, limits, True)[0]
            costs[index] = cost + DISTANCE_COST * distance
    return targets, costs


def rank_evasion_targets(
    prediction: Prediction,
    field: DistanceFieldView,
    constraints: PathConstraints,
    limits: MotionLimits,
    start: Setpoint,
    origin: Position,
) -> Iterator[Position]:
    """Positions around `origin`, where the vehicle can stop, cheapest first."""
    observed_only = constraints._replace(unknown_cost=math.inf, max_slope=1e9, cost_radius=0.0)
    targets, costs = _evaluate_targets(prediction, field, observed_only, limits, start.to_array(), origin.copy())
    return (targets[index] for index in np.argsort(costs, kind="stable") if costs[index] < math.inf)
