"""The nominal planning steps, from constraints through a path to a trajectory, on the synchronised map."""

import math

from jmod2_planner.common.arrays import Position, Samples, norm
from jmod2_planner.common.field_of_view import REFERENCE_FIELD_OF_VIEW, FieldOfView
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.executive.envelope import FlightEnvelope
from jmod2_planner.executive.map_synchronizer import MapSynchronizer
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.planning.global_planner import GlobalPlanner, PathSearch, find_nearest_safe_point
from jmod2_planner.planning.path_cost import PathConstraints, compute_path_cost
from jmod2_planner.planning.polyline import interpolate_path, to_point
from jmod2_planner.trajectory.collision_checker import compute_max_overspeed
from jmod2_planner.trajectory.emergency_stop import plan_emergency_stop
from jmod2_planner.trajectory.generator import TrajectoryGenerator
from jmod2_planner.trajectory.limits import AutopilotLimits, PlannerConfig, combine_limits
from jmod2_planner.trajectory.samples import Trajectory

COST_MARGIN = 0.9  # m beyond the padding within which an obstacle adds to a path's cost
# The ground is measured well, while thin branches overhead are not. So that cost is evaluated above the vehicle.
COST_OFFSET_RATIO = 0.55  # of the padding
# The cost of a metre at the padding. It grows with speed, because slowing for a gap then loses more time.
MIN_OBSTACLE_COST = 2.0  # m
MAX_OBSTACLE_COST = 6.0  # m
OBSTACLE_COST_SPEED = 3.5  # m/s
LOOK_AT_DISTANCE = 1.5  # m along a path that cannot be followed, at which the stopped vehicle points its camera


class MotionPlanner:
    def __init__(self, config: PlannerConfig, map_sync: MapSynchronizer, search: PathSearch) -> None:
        self.config = config
        self.global_planner = GlobalPlanner(search)
        self.generator = TrajectoryGenerator(combine_limits(config))
        self._field_of_view = REFERENCE_FIELD_OF_VIEW
        self._map_sync = map_sync

    @property
    def distance_field(self) -> DistanceField:
        return self._map_sync.distance_field

    @property
    def is_cable_in_view(self) -> bool:
        return self._map_sync.is_cable_in_view

    def set_limits(self, config: PlannerConfig, autopilot_limits: AutopilotLimits, field_of_view: FieldOfView) -> None:
        self._field_of_view = field_of_view
        self.config = config
        self.generator = TrajectoryGenerator(combine_limits(config, autopilot_limits, field_of_view))

    def compute_constraints(self, envelope: FlightEnvelope, start: Setpoint) -> PathConstraints:
        padding = self.config.padding
        lower, upper = envelope.compute_path_bounds()
        speed_ratio = max(norm(start.velocity) / OBSTACLE_COST_SPEED, 1.0)
        return PathConstraints(
            padding=padding,
            lower=to_point(lower),
            upper=to_point(upper),
            start=to_point(start.position),
            start_clearance=float(self.distance_field.query_points(start.position)[0]),
            max_slope=self._field_of_view.max_path_slope,
            cost_radius=0.0 if self.config.stop_to_replan else padding + COST_MARGIN,
            obstacle_cost=min(MIN_OBSTACLE_COST * speed_ratio**2, MAX_OBSTACLE_COST),
            cost_z_offset=COST_OFFSET_RATIO * padding,
            view_slopes=self._field_of_view.view_slopes,
            band=envelope.compute_path_band(),
        )

    def update_path(
        self,
        constraints: PathConstraints,
        start: Setpoint,
        target: Position,
        viewpoint: Position | None,
        is_slow: bool,
        is_stalled: bool,
        now: float,
    ) -> bool:
        """Plan to `viewpoint` if there is one, or else to `target`. Returns whether there is a path."""
        self._map_sync.expire_retained_obstacles(now)
        if viewpoint is not None:
            target = find_nearest_safe_point(self.distance_field, constraints, viewpoint)
        if self.config.stop_to_replan:
            return self.global_planner.keep_path_until_blocked(self.distance_field, constraints, start, target, is_slow)
        self.global_planner.trusts_distant_obstacles = self.is_cable_in_view
        return self.global_planner.update_path(self.distance_field, constraints, start, target, now, is_stalled)

    def is_path_clear(self, constraints: PathConstraints) -> bool:
        return compute_path_cost(self.distance_field.view, constraints, self.global_planner.path) < math.inf

    def follow_path(
        self, constraints: PathConstraints, start: Setpoint, speed: float, previous: Trajectory | None, now: float
    ) -> Samples:
        """Fly the path, unless it is too late to turn onto it and the replaced one needs less overspeed."""
        field = self.distance_field
        planner = self.global_planner
        samples = self.generator.follow_path(field, constraints, start, planner.path, speed)
        if (overspeed := compute_max_overspeed(field, constraints, samples)) and len(planner.replaced_path):
            alternative = self.generator.follow_path(field, constraints, start, planner.replaced_path, speed)
            if compute_max_overspeed(field, constraints, alternative) < overspeed:
                samples = alternative
                planner.path = planner.replaced_path
        if samples is None:
            return self.plan_stop(constraints, start, previous, now, interpolate_path(planner.path, LOOK_AT_DISTANCE))
        return samples

    def plan_stop(
        self,
        constraints: PathConstraints,
        start: Setpoint,
        previous: Trajectory | None,
        now: float,
        look_at: Position | None = None,
    ) -> Samples:
        path = self.global_planner.path
        remainder = previous.positions[previous.times > now - previous.stamp] if previous else path
        return plan_emergency_stop(
            self.generator, self.distance_field, constraints, start, [remainder, path[1:]], look_at
        )
