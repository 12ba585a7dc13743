"""Replaces the trajectories that the static map allows with ones that also avoid moving obstacles."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from jmod2_planner.common.arrays import Position, Samples, norm
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.motion_planner import MotionPlanner
from jmod2_planner.executive.recovery import PlanningCycle
from jmod2_planner.executive.recovery_behaviors import is_stationary
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import interpolate_path
from jmod2_planner.trajectory.collision_checker import compute_risk
from jmod2_planner.trajectory.evasion import EVASION_SPEED, MIN_EVASION_DISTANCE, rank_evasion_targets
from jmod2_planner.trajectory.gaze import direct_gaze
from jmod2_planner.trajectory.maneuvers import NOMINAL_SHAPE, Maneuver, rank_maneuvers
from jmod2_planner.trajectory.prediction import (
    PREDICTION_HORIZON,
    Prediction,
    compute_min_margin,
    compute_proximity_cost,
)
from jmod2_planner.trajectory.samples import POSITION, SAMPLE_PERIOD, VELOCITY

REST_DURATION = 0.5  # s after its end for which a trajectory must stay clear
MAX_CHECK_DURATION = 2.5  # s of a trajectory under way that must be clear
MIN_CRUISE_SPEED = 1.5  # m/s that is assumed while unknown space slows the nominal trajectory
MAX_MANEUVER_ATTEMPTS = 3
LOOK_AT_DISTANCE = 4.0  # m along the path, at which a waiting vehicle points its camera
MAX_EVASION_ATTEMPTS = 12
EVASION_CANDIDATE_COUNT = 2  # that pass the static check, and whose trajectories are compared
EVASION_HYSTERESIS = 0.3  # s of cost by which a new evasion must win
TARGET_TOLERANCE = 0.15  # m


def _is_clear(prediction: Prediction, samples: Samples) -> bool:
    """Whether `samples`, which a later cycle will extend, keep the clearance from every predicted extent."""
    duration = min(len(samples) * SAMPLE_PERIOD + REST_DURATION, MAX_CHECK_DURATION)
    return compute_min_margin(prediction, samples, duration) >= 0


def plan_checked_move(
    planner: MotionPlanner, constraints: PathConstraints, start: Setpoint, target: Position, speed: float
) -> Samples | None:
    """Samples to `target` at constant yaw, or None unless they keep to observed free space."""
    samples = planner.generator.plan_lateral_move(start, target, speed)
    return None if compute_risk(planner.distance_field, constraints, samples) else samples


class MovingObstacleAvoidance:
    """`evasion_target` is the position that the vehicle is moving to while it gives way."""

    def __init__(self, planner: MotionPlanner) -> None:
        self.evasion_target: Position | None = None
        self._planner = planner
        self._shape = NOMINAL_SHAPE

    def review_cycle(self, prediction: Prediction | None, cycle: PlanningCycle, is_nominal: bool, speed: float) -> bool:
        """Replace `cycle.samples` if they conflict with `prediction`. Returns whether the vehicle waits or evades.

        `is_nominal` is false for the samples of a recovery, which do not follow the path.
        """
        samples = cycle.samples
        if samples is None:
            return False
        is_following = is_nominal and not is_stationary(samples)
        if prediction is None or (
            not is_following and compute_min_margin(prediction, samples, PREDICTION_HORIZON) >= 0
        ):
            self.evasion_target = None
            return False
        if not cycle.has_path:
            cycle.samples = None
            return False
        limits = self._planner.generator.limits
        rejected_samples: list[Samples] = []
        if is_following:
            for maneuver, candidate in self._plan_maneuvers(prediction, cycle.constraints, cycle.start, samples, speed):
                if _is_clear(prediction, candidate):
                    self.evasion_target = None
                    self._shape = maneuver.shape
                    cycle.samples = direct_gaze(prediction, cycle.start, maneuver.path, candidate, limits)
                    return False
                rejected_samples.append(candidate)
        path = self._planner.global_planner.path
        look_at = interpolate_path(path, LOOK_AT_DISTANCE)
        stop = self._planner.plan_stop(cycle.constraints, cycle.start, cycle.previous_trajectory, cycle.now, look_at)
        samples = self.review_stop(prediction, cycle.constraints, cycle.start, stop, rejected_samples)
        cycle.samples = direct_gaze(prediction, cycle.start, path, samples, limits)
        return True

    def _plan_maneuvers(
        self, prediction: Prediction, constraints: PathConstraints, start: Setpoint, samples: Samples, speed: float
    ) -> Iterator[tuple[Maneuver, Samples]]:
        """The best maneuvers that the static map allows, with their samples. `samples` are the nominal ones."""
        field = self._planner.distance_field
        generator = self._planner.generator
        nominal = Maneuver(NOMINAL_SHAPE, self._planner.global_planner.path, speed)
        peak_speed = float(np.linalg.norm(samples[:, VELOCITY], axis=1).max())
        cruise_speed = min(max(peak_speed, MIN_CRUISE_SPEED), speed)
        maneuvers = rank_maneuvers(
            prediction, field.view, constraints, generator.limits, start, nominal, cruise_speed, self._shape
        )
        for maneuver in islice(maneuvers, MAX_MANEUVER_ATTEMPTS):
            candidate: Samples | None = samples
            if maneuver is not nominal:
                # Without a cost radius the path is not smoothed. The elastic band would straighten the deflection.
                shaped = constraints if maneuver.shape == NOMINAL_SHAPE else constraints._replace(cost_radius=0.0)
                candidate = generator.follow_path(field, shaped, start, maneuver.path, maneuver.speed)
            if candidate is not None and not is_stationary(candidate):
                yield maneuver, candidate

    def review_stop(
        self,
        prediction: Prediction | None,
        constraints: PathConstraints,
        start: Setpoint,
        stop: Samples,
        alternatives: Sequence[Samples] = (),
    ) -> Samples:
        """`stop` if the vehicle can stay at its end, or else the evasion or alternative with the least cost."""
        evasion = self._continue_evasion(constraints, start)
        if prediction is None:
            return stop if evasion is None else evasion
        current = stop if evasion is None else evasion
        if compute_min_margin(prediction, current, PREDICTION_HORIZON) >= 0:
            return current
        min_cost = compute_proximity_cost(prediction, current) - EVASION_HYSTERESIS
        candidates = [(None, samples) for samples in (stop, *alternatives) if samples is not current]
        evasions = islice(self._plan_evasions(prediction, constraints, start, stop), EVASION_CANDIDATE_COUNT)
        for target, samples in (*candidates, *evasions):
            if (cost := compute_proximity_cost(prediction, samples)) < min_cost:
                min_cost = cost
                current = samples
                self.evasion_target = target
        return current

    def _continue_evasion(self, constraints: PathConstraints, start: Setpoint) -> Samples | None:
        target = self.evasion_target
        samples = None
        if target is not None and norm(target - start.position) > TARGET_TOLERANCE:
            samples = plan_checked_move(self._planner, constraints, start, target, EVASION_SPEED)
        if samples is None:
            self.evasion_target = None
        return samples

    def _plan_evasions(
        self, prediction: Prediction, constraints: PathConstraints, start: Setpoint, stop: Samples
    ) -> Iterator[tuple[Position, Samples]]:
        planner = self._planner
        view = planner.distance_field.view
        targets = rank_evasion_targets(
            prediction, view, constraints, planner.generator.limits, start, stop[-1, POSITION]
        )
        for target in islice(targets, MAX_EVASION_ATTEMPTS):
            if math.dist(target, start.position) >= MIN_EVASION_DISTANCE:
                samples = plan_checked_move(planner, constraints, start, target, EVASION_SPEED)
                if samples is not None:
                    yield target, samples
