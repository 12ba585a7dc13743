"""From a path, which may lead through unknown space, to a trajectory that ends at rest in checked space."""

import math

import numpy as np

from jmod2_planner.common.arrays import Array, Labels, Points, Polyline, Position, Samples, norm
from jmod2_planner.common.jit import kernel
from jmod2_planner.common.points import get_point
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.mapping.distance_field import DistanceField, DistanceFieldView
from jmod2_planner.mapping.scan import FREE, UNKNOWN
from jmod2_planner.mapping.speed_zones import MAX_CABLE_ZONE_SPEED
from jmod2_planner.planning.elastic_band import smooth_path
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths, interpolate_path, resample_path
from jmod2_planner.trajectory.collision_checker import (
    check_collisions,
    compute_overspeed,
    compute_safe_speed,
    compute_violations,
)
from jmod2_planner.trajectory.deflection import DEFLECTION_LENGTH, RISK_RADIUS, deflect_path, limit_altitudes
from jmod2_planner.trajectory.limits import MotionLimits
from jmod2_planner.trajectory.rollout import VELOCITY_LAG, compute_velocity_profile, simulate_pure_pursuit
from jmod2_planner.trajectory.samples import POSITION
from jmod2_planner.trajectory.undulation import Undulation

PATH_SPACING = 0.1  # m
UNMEASURED_SPACE_SPEED = 2.0  # m/s in space that is only predicted or assumed to be free
LATERAL_SPEED = 0.6  # m/s
HORIZON_TIME = 2.5  # s at the speed limit that a trajectory covers at most
MIN_HORIZON = 3.0  # m
MIN_BRAKING_PATH_LENGTH = 10.0  # m
STOP_MARGIN = 0.2  # m before a violation at which a trajectory ends
# Unknown space may begin with a textureless wall, so a trajectory ends one padding before it. At high speed that
# margin shrinks, and braking restores it.
UNKNOWN_MARGIN_PER_SPEED = 0.25  # m less per m/s
FULL_UNKNOWN_MARGIN_SPEED = 3.5  # m/s
# Hard braking pitches the way ahead out of view, so the other cables of a span are not ranged until the braking ends.
CABLE_APPROACH_DECELERATION = 2.5  # m/s²
PITCHED_UP_DECELERATION = 3.5  # m/s², above which the vehicle brakes on to the next speed
PITCHED_UP_ZONE_SPEED = 1.0  # m/s
# A cable is often suspected at too short a range, and an accelerating vehicle needs much longer to stop.
EXIT_DISTANCES = np.linspace(0, 1.5, 6)  # m behind the vehicle, at which a zone still limits its speed
EXIT_ACCELERATION = 0.7  # m/s²
MIN_EXIT_SPEED = 2.4  # m/s
# On a descent, a cable ahead is seen only against the ground, where it may be ranged as late as 2.7 m.
DESCENT_SLOPES = 0.04, 0.1
DESCENT_SPEEDS = 5.5, 3.4  # m/s at those slopes
DESCENT_CHECK_LENGTH = 5.0  # m
MAX_ATTEMPTS = 7
OVERSPEED_ATTEMPTS = 5  # the last of which accepts an overspeed
SLOWDOWN_ATTEMPTS = 5  # after which a trajectory stops before its first violation
APPROACH_DISTANCE = 1.5  # m before a violation over which the speed is reduced
MIN_APPROACH_SPEED = 0.1  # m/s
VIOLATION_SPEED_RATIO = 0.8  # to the last attempt's speed, after a collision check failed
OVERSPEED_SPEED_RATIO = 0.87  # the same, after only an overspeed
SMOOTHING_CHECK_LENGTH = 8.0  # m over which a smoothed path must keep the padding


def compute_horizon(speed: float) -> float:
    """The longest trajectory [m] at a speed limit [m/s]."""
    return MIN_HORIZON + speed * HORIZON_TIME


def _discretize_path(path: Polyline, max_length: float) -> tuple[Polyline, float]:
    """Evenly spaced points along the first `max_length` metres of `path`, and their spacing."""
    points = resample_path(path, PATH_SPACING, max_length)
    return points, max(min(compute_arc_lengths(path)[-1], max_length) / (len(points) - 1), 1e-3)


@kernel
def _compute_speed_limits(
    field: DistanceFieldView, constraints: PathConstraints, points: Points, labels: Labels, speed: float
) -> Array:
    limits = np.empty(len(points))
    for index in range(len(points)):
        safe_speed = compute_safe_speed(field, constraints, get_point(points, index))
        limits[index] = min(safe_speed if labels[index] == FREE else UNMEASURED_SPACE_SPEED, speed)
    return limits


def _compute_max_speeds(
    field: DistanceField,
    constraints: PathConstraints,
    points: Points,
    spacing: float,
    max_speed: float,
    start_speed: float,
) -> Array:
    """The speed limit at each point. It is zero from a margin before unknown space or an obstacle, and at the end."""
    view = field.view
    margins, labels, _ = check_collisions(view, constraints, points)
    max_speeds = _compute_speed_limits(view, constraints, points, labels, float(max_speed))
    max_speeds[-1] = 0
    excess_speed = max(start_speed - FULL_UNKNOWN_MARGIN_SPEED, 0)
    unknown_margin = max(constraints.padding - UNKNOWN_MARGIN_PER_SPEED * excess_speed, STOP_MARGIN)
    for is_blocked, margin in ((labels[1:] == UNKNOWN, unknown_margin), (margins[1:] < -field.resolution, STOP_MARGIN)):
        if is_blocked.any():
            max_speeds[max(is_blocked.argmax() - int(margin / spacing), 0) :] = 0
    return max_speeds


def _avoid_high_risks(field: DistanceField, constraints: PathConstraints, path: Polyline) -> Polyline:
    """`path` deflected around the high risks near its start, if that passes the collision check, or else unchanged."""
    near_points = resample_path(path, PATH_SPACING, DEFLECTION_LENGTH)
    risks = field.speed_zones.find_high_risks(near_points, PATH_SPACING, RISK_RADIUS, field.query_clearances)
    if not len(risks):
        return path
    deflected = limit_altitudes(path, deflect_path(path, risks), constraints)
    points = resample_path(deflected, PATH_SPACING, SMOOTHING_CHECK_LENGTH)
    margins, _, violations = check_collisions(field.view, constraints, points)
    return deflected if margins.min() >= 0 and not violations[: len(near_points)].any() else path


def _compute_descent_speed(path: Polyline) -> float:
    slope = (path[0, 2] - interpolate_path(path, DESCENT_CHECK_LENGTH)[2]) / DESCENT_CHECK_LENGTH
    return float(np.interp(slope, DESCENT_SLOPES, DESCENT_SPEEDS, left=math.inf))


def _compute_exit_speeds(field: DistanceField, points: Points, spacing: float, start: Setpoint) -> Array:
    """The limit at each point for a vehicle that is in a speed zone, or has just left one."""
    direction = start.velocity / (norm(start.velocity) + 1e-9)
    zone_speed = field.compute_zone_speeds(start.position - np.outer(EXIT_DISTANCES, direction)).min()
    speeds = np.sqrt(zone_speed**2 + 2 * EXIT_ACCELERATION * spacing * np.arange(len(points)))
    return np.asarray(np.maximum(speeds, MIN_EXIT_SPEED))


def _compute_zone_speeds(
    field: DistanceField, points: Points, spacing: float, start: Setpoint, limits: MotionLimits
) -> Array:
    """The speed zones' limit at each point, with an approach to cables that keeps them in view."""
    speeds = np.minimum(field.compute_zone_speeds(points, spacing), _compute_exit_speeds(field, points, spacing, start))
    is_cable_zone = speeds <= MAX_CABLE_ZONE_SPEED
    if not is_cable_zone.any():
        return speeds
    deceleration = -start.acceleration[:2] @ start.velocity[:2] / (norm(start.velocity) + 1e-9)
    if deceleration > PITCHED_UP_DECELERATION * limits.pitch_scale:
        speeds[is_cable_zone] = PITCHED_UP_ZONE_SPEED
    ramp = 2 * CABLE_APPROACH_DECELERATION * limits.pitch_scale * spacing * np.arange(len(points))
    squared_speeds = np.minimum.accumulate((np.where(is_cable_zone, speeds**2, np.inf) + ramp)[::-1])[::-1] - ramp
    return np.asarray(np.minimum(speeds, np.sqrt(squared_speeds)))


class TrajectoryGenerator:
    """Generates trajectories within one vehicle's limits."""

    def __init__(self, limits: MotionLimits) -> None:
        self.limits = limits
        self._fixed_yaw_limits = limits._replace(yaw_rate=0.0)

    def plan_braking(self, start: Setpoint, look_at: Position | None = None) -> Samples:
        """Samples that stop as soon as the limits allow, and then turn towards `look_at`."""
        target = np.array([start.position if look_at is None else look_at])
        limits = self._fixed_yaw_limits if look_at is None else self.limits
        return simulate_pure_pursuit(start.to_array(), target, np.zeros(1), PATH_SPACING, limits, allow_sideways=False)

    def plan_braking_along(self, start: Setpoint, path: Polyline, braking_ratio: float) -> Samples:
        """Samples that stop with `braking_ratio` of the acceleration limit while they follow `path`."""
        speed = norm(start.velocity)
        points, spacing = _discretize_path(path, MIN_BRAKING_PATH_LENGTH + speed * HORIZON_TIME)
        arc_lengths = np.arange(len(points)) * spacing
        lag = self.limits.time_scale * VELOCITY_LAG
        deceleration = braking_ratio * self.limits.acceleration
        stopping_distance = min(speed * (speed / (2 * deceleration) + lag), arc_lengths[-1]) + 1e-9
        speeds = speed * np.sqrt(np.maximum(1 - arc_lengths / stopping_distance, 0))
        return simulate_pure_pursuit(start.to_array(), points, speeds, spacing, self.limits, allow_sideways=True)

    def plan_lateral_move(self, start: Setpoint, position: Position, speed: float = LATERAL_SPEED) -> Samples:
        """Samples that move to a nearby position at constant yaw, at up to `speed` [m/s]."""
        points, spacing = _discretize_path(np.array([start.position, position]), math.inf)
        max_speeds = np.r_[np.full(len(points) - 1, min(speed, self.limits.speed)), 0]
        speeds = compute_velocity_profile(points, max_speeds, spacing, self.limits)
        return simulate_pure_pursuit(
            start.to_array(), points, speeds, spacing, self._fixed_yaw_limits, allow_sideways=True
        )

    def follow_path(
        self, field: DistanceField, constraints: PathConstraints, start: Setpoint, path: Polyline, speed: float
    ) -> Samples | None:
        """The fastest samples along `path` that pass the collision check, or None if even slow ones fail."""
        view = field.view
        length = compute_horizon(speed)
        undulation = Undulation.fit_to_path(field, constraints, path, speed, self.limits)
        velocity = undulation.subtract_velocity(start.velocity)
        smoothed = smooth_path(view, constraints, path, length, velocity, speed, self.limits.acceleration)
        smoothed = undulation.displace_path(smoothed, constraints)
        checked_points = resample_path(smoothed, PATH_SPACING, SMOOTHING_CHECK_LENGTH)
        use_smoothed = constraints.cost_radius and check_collisions(view, constraints, checked_points)[0].min() >= 0
        nominal = smoothed if use_smoothed else path
        deflected = _avoid_high_risks(field, constraints, nominal) if use_smoothed else nominal
        points, spacing = _discretize_path(deflected, length)
        max_speeds = _compute_max_speeds(field, constraints, points, spacing, speed, norm(start.velocity))
        np.minimum(max_speeds, _compute_zone_speeds(field, points, spacing, start, self.limits), out=max_speeds)
        if deflected is not nominal:
            # The space beside a high risk often holds fainter twigs, so a deflection must not raise the speed.
            nominal_speeds = field.compute_zone_speeds(*_discretize_path(nominal, length))[: len(points)]
            max_speeds[: len(nominal_speeds)] = np.minimum(max_speeds[: len(nominal_speeds)], nominal_speeds)
        np.minimum(max_speeds, _compute_descent_speed(path), out=max_speeds)
        safe_samples = None
        for attempt in range(MAX_ATTEMPTS):
            speeds = compute_velocity_profile(points, max_speeds, spacing, self.limits)
            samples = simulate_pure_pursuit(
                start.to_array(), points, speeds, spacing, self.limits, allow_sideways=False
            )
            curve, violations = compute_violations(field, constraints, samples)
            if not violations.any():
                safe_samples = samples
                curve = samples[:, POSITION]
                violations = compute_overspeed(view, constraints, samples)
                if not violations.any() or attempt + 1 >= OVERSPEED_ATTEMPTS:
                    break
            # Approach the first violation more slowly, and in the last attempts stop before it.
            index = int(np.linalg.norm(points - curve[(violations > 0).argmax()], axis=1).argmin())
            if attempt < SLOWDOWN_ATTEMPTS:
                approach = max_speeds[max(index - int(APPROACH_DISTANCE / spacing), 0) : index + 1]
                ratio = OVERSPEED_SPEED_RATIO if safe_samples is samples else VIOLATION_SPEED_RATIO
                np.minimum(approach, ratio * speeds[index] + MIN_APPROACH_SPEED, out=approach)
            else:
                max_speeds[max(index - int(STOP_MARGIN / spacing), 0) :] = 0
        return safe_samples
