"""Searches for the stop with the least collision risk."""

from operator import attrgetter
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Polyline, Position, Samples, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths
from jmod2_planner.trajectory.collision_checker import compute_risk
from jmod2_planner.trajectory.generator import TrajectoryGenerator

MIN_STEERING_SPEED = 0.3  # m/s; a slower vehicle brakes straight
BRAKING_RATIOS = (0.9, 0.5)  # of the acceleration limit
DEFLECTION_SLOPES = (0.5, 0.25, 0.12, 0.06)  # m per m of path, each applied to the best candidate so far
VERTICAL_DEFLECTION_RATIO = 0.45  # to the horizontal deflection
STRAIGHT_PATH_LENGTH = 50.0  # m


class _Candidate(NamedTuple):
    risk: float
    samples: Samples
    path: Polyline
    braking_ratio: float


def plan_emergency_stop(
    generator: TrajectoryGenerator,
    field: DistanceField,
    constraints: PathConstraints,
    start: Setpoint,
    paths: list[Polyline],
    look_at: Position | None,
) -> Samples:
    """Brake straight if that is safe, or else with the least risk: along one of `paths`, or deflected from it."""
    straight_stop = generator.plan_braking(start, look_at)
    speed = norm(start.velocity)
    if speed < MIN_STEERING_SPEED or not (risk := compute_risk(field, constraints, straight_stop)):
        return straight_stop
    forward = start.velocity / speed
    left = np.array([-forward[1], forward[0], 0])
    up = np.array([0, 0, VERTICAL_DEFLECTION_RATIO])

    def evaluate_stop(path: Polyline, braking_ratio: float) -> _Candidate:
        samples = generator.plan_braking_along(start, path, braking_ratio)
        return _Candidate(compute_risk(field, constraints, samples), samples, path, braking_ratio)

    paths = [np.array([start.position + STRAIGHT_PATH_LENGTH * forward]), *paths]
    candidates = [evaluate_stop(np.vstack([start.position, path]), ratio) for path in paths for ratio in BRAKING_RATIOS]
    for slope in DEFLECTION_SLOPES:
        best = min(candidates, key=attrgetter("risk"))
        if best.risk:
            shear = slope * compute_arc_lengths(best.path)[:, None]
            candidates += [
                evaluate_stop(best.path + shear * direction, best.braking_ratio) for direction in (left, -left, up, -up)
            ]
    best = min(candidates, key=attrgetter("risk"))
    return best.samples if best.risk < risk else straight_stop
