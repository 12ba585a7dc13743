"""The recoveries, in the order in which `RecoveryManager` runs them."""

import math
from dataclasses import dataclass

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, Position, norm
from jmod2_planner.executive.recovery import PlanningCycle, Recovery
from jmod2_planner.executive.status import Reason
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import OCCUPIED, UNKNOWN, MapUpdate
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths, interpolate_path
from jmod2_planner.trajectory.collision_checker import compute_risk
from jmod2_planner.trajectory.generator import LATERAL_SPEED
from jmod2_planner.trajectory.samples import POSITION, YAW

MIN_DETOUR = 10.0  # m by which a path must grow to count as a detour
DETOUR_WAIT = 3.6  # s
VIEWPOINT_TOLERANCE = 0.25  # m
VIEWPOINT_TIMEOUT = 6.0  # s
BACK_UP_DISTANCE = 3.5  # m from the goal
CLIMB_SLOPE_RATIO = 0.8  # of the maximum slope
MIN_CLIMB_DISTANCE = 2.5  # m, horizontally
CLIMB_RETRY_YAW = 2  # rad
MIN_PADDING_RATIO = 0.85  # of the padding
REDUCED_PADDING_DISTANCE = 1.0  # m
MAX_SCAN_START_SPEED = 1.2 * LATERAL_SPEED  # m/s
SCAN_PHASE_DURATION = 1.2  # s
SCAN_AMPLITUDE = 0.6  # m
SCAN_LOOK_AT_DISTANCE = 10.0  # m
SCAN_TURN_TANGENT = 0.3  # of the yaw step
STATIONARY_TOLERANCE = 0.25  # m and rad that a stationary trajectory may span
PARALLAX_DURATION = 1.0  # s
PARALLAX_PERIOD = 5.0  # s between such moves, which leaves time to block the space instead
# In m to the left and up, in order of preference.
PARALLAX_OFFSETS = (0.3, 0.3), (-0.3, 0.3), (0.3, -0.3), (-0.3, -0.3), (0.0, 0.35), (0.0, -0.35), (0.3, 0), (-0.3, 0)
# Perception accepts only a baseline that exceeds odometry's drift, so each repeated move is one such offset longer.
MAX_PARALLAX_SCALE = 3
MIN_PARALLAX_DISTANCE = 0.7  # m; a trajectory this long gives parallax, and a target this near needs none
OBSERVATION_TIMEOUT = 0.8  # s
VIRTUAL_OBSTACLE_LIFETIME = 15.0  # s
_UNIT_CIRCLE = np.array([(math.cos(k * math.pi / 8), math.sin(k * math.pi / 8), 0) for k in range(16)])


def is_stationary(samples: Array) -> bool:
    extent = np.ptp(samples, axis=0)
    return bool(max(extent[POSITION].max(), extent[YAW]) <= STATIONARY_TOLERANCE)


def _count_unknown_neighbors(cycle: PlanningCycle, position: Position) -> int:
    """Among points on a level circle around `position`, whose radius is the padding."""
    points = position + cycle.constraints.padding * _UNIT_CIRCLE
    return int(np.count_nonzero(cycle.planner.distance_field.query_points(points)[1] == UNKNOWN))


class WaitBeforeDetour(Recovery):
    """Stops before a long detour, to observe again the obstacle that blocked the shorter path."""

    name = "wait_before_detour"

    def __init__(self) -> None:
        self._start_time = -math.inf

    def review_path(self, cycle: PlanningCycle) -> None:
        self.is_active = False
        planner = cycle.planner.global_planner
        if cycle.planner.config.stop_to_replan or not len(cycle.previous_path) or not len(planner.path):
            return
        if cycle.planner.is_cable_in_view:  # A line that was fitted to several metres of hits needs no second look.
            return
        if compute_arc_lengths(planner.path)[-1] > compute_arc_lengths(cycle.previous_path)[-1] + MIN_DETOUR:
            if not 0 <= cycle.now - self._start_time < 2 * DETOUR_WAIT:
                self._start_time = cycle.now
            if cycle.now - self._start_time < DETOUR_WAIT:
                self.is_active = True
                planner.path = cycle.previous_path
                cycle.has_path = False


@dataclass
class Viewpoint:
    """A temporary goal. There is one at a time, and `owner` is the name of the recovery that set it."""

    position: Position | None = None
    start_time: float = -math.inf
    owner: str = ""


class ViewpointRecovery(Recovery):
    """Diverts the vehicle to a viewpoint, until it arrives or `VIEWPOINT_TIMEOUT` has passed."""

    def __init__(self, viewpoint: Viewpoint) -> None:
        self._viewpoint = viewpoint

    def prepare_search(self, cycle: PlanningCycle) -> None:
        viewpoint = self._viewpoint
        self.is_active = False
        if viewpoint.owner != self.name or viewpoint.position is None:
            return
        if norm(viewpoint.position - cycle.start.position) < VIEWPOINT_TOLERANCE:
            viewpoint.start_time = -math.inf
        if 0 <= cycle.now - viewpoint.start_time < VIEWPOINT_TIMEOUT:
            self.is_active = True
            cycle.viewpoint = viewpoint.position

    def start_leg(self) -> None:
        self._viewpoint.position = None

    def _set_viewpoint(self, cycle: PlanningCycle, position: Position) -> None:
        position = cycle.constraints.band.clip_points(position)
        self._viewpoint.position = np.clip(position, cycle.constraints.lower, cycle.constraints.upper)
        self._viewpoint.start_time = cycle.now
        self._viewpoint.owner = self.name
        cycle.progress.reset_stall_time()


class BackUp(ViewpointRecovery):
    """Observes a blocked goal from a distance, once, before the mission fails.

    At close range, a false obstacle above or beside the vehicle is outside the field of view and is never cleared.
    """

    name = "back_up"
    _was_attempted = False

    def review_path(self, cycle: PlanningCycle) -> None:
        if not (cycle.is_stalled and cycle.is_at_target):
            return
        if not cycle.envelope.is_within_bounds(cycle.goal):
            cycle.failure = Reason.GOAL_OUTSIDE_LIMITS
        elif self._was_attempted:
            cycle.failure = Reason.GOAL_BLOCKED
        else:
            self._was_attempted = True
            heading = np.array([math.cos(cycle.start.yaw), math.sin(cycle.start.yaw), 0])
            self._set_viewpoint(cycle, cycle.goal - BACK_UP_DISTANCE * heading)

    def start_leg(self) -> None:
        super().start_leg()
        self._was_attempted = False


class ClimbManeuver(ViewpointRecovery):
    """Reaches a target too steeply above or below for the camera by flying out to half its height, and back."""

    name = "climb_maneuver"

    def review_path(self, cycle: PlanningCycle) -> None:
        if not cycle.is_stalled or cycle.is_at_target or not cycle.has_path:
            return
        east, north, rise = cycle.target - cycle.start.position
        max_slope = cycle.constraints.max_slope
        if abs(rise) <= max_slope * math.hypot(east, north) + VIEWPOINT_TOLERANCE:
            return
        distance = max(abs(rise) / (2 * CLIMB_SLOPE_RATIO * max_slope), MIN_CLIMB_DISTANCE)
        # A retry takes another direction, because a wall or the fence may have blocked the last one.
        yaw = cycle.start.yaw + (self._viewpoint.position is not None) * CLIMB_RETRY_YAW
        self._set_viewpoint(cycle, cycle.target + (distance * math.cos(yaw), distance * math.sin(yaw), -rise / 2))


class ReducePadding(Recovery):
    """Frees a vehicle that has stalled without a path at the padding's edge, where every exit is slightly narrower."""

    name = "reduce_padding"

    def __init__(self) -> None:
        self._stall_position: Position | None = None

    def adjust_constraints(self, constraints: PathConstraints) -> PathConstraints:
        position = self._stall_position
        if position is not None and norm(constraints.start - position) > REDUCED_PADDING_DISTANCE:
            self._stall_position = None
        is_near_obstacle = MIN_PADDING_RATIO * constraints.start_clearance < constraints.padding
        self.is_active = self._stall_position is not None and is_near_obstacle
        if not self.is_active:
            return constraints
        start_clearance = min(constraints.start_clearance, MIN_PADDING_RATIO * constraints.padding)
        return constraints._replace(start_clearance=start_clearance, escape_distance=REDUCED_PADDING_DISTANCE)

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        if cycle.is_stalled and not cycle.has_path:
            self._stall_position = cycle.start.position

    def start_leg(self) -> None:
        self._stall_position = None


class LateralScan(Recovery):
    """Without a path, moves left, moves right and yaws. Only parallax can clear false obstacles."""

    name = "lateral_scan"

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        start = cycle.start
        self.is_active = not cycle.has_path and norm(start.velocity) <= MAX_SCAN_START_SPEED
        if not self.is_active:
            return
        generator = cycle.planner.generator
        phase = int(cycle.now / SCAN_PHASE_DURATION) % 3
        heading = complex(math.cos(start.yaw), math.sin(start.yaw))
        if phase < 2:
            offset = heading * 1j * SCAN_AMPLITUDE * (1 - 2 * phase)
            position = start.position + (offset.real, offset.imag, 0)
            samples = generator.plan_lateral_move(
                start, np.clip(position, cycle.constraints.lower, cycle.constraints.upper)
            )
        else:
            offset = SCAN_LOOK_AT_DISTANCE * heading * complex(1, SCAN_TURN_TANGENT)
            samples = generator.plan_braking(start, start.position + (offset.real, offset.imag, 0))
        if compute_risk(cycle.planner.distance_field, cycle.constraints, samples) == 0:
            cycle.samples = samples


class GainParallax(Recovery):
    """Moves sideways and vertically when unknown space stops the vehicle. A level cable needs the vertical part."""

    name = "gain_parallax"

    def __init__(self) -> None:
        self._start_time = -math.inf
        self._positions: list[Position] = []
        self._repeat_count = 0

    @property
    def _scale(self) -> int:
        return min(self._repeat_count + 1, MAX_PARALLAX_SCALE)

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        self.is_active = False
        start = cycle.start
        if not cycle.has_path or cycle.samples is None or norm(cycle.target - start.position) < MIN_PARALLAX_DISTANCE:
            return
        if not 0 <= cycle.now - self._start_time < PARALLAX_PERIOD and is_stationary(cycle.samples):
            is_repeated = 0 <= cycle.now - self._start_time < 2 * PARALLAX_PERIOD
            self._repeat_count = self._repeat_count + 1 if is_repeated else 0
            self._start_time = cycle.now
            self._positions = self._rank_positions(cycle)
        is_blocked = norm(cycle.samples[-1, POSITION] - start.position) < MIN_PARALLAX_DISTANCE
        if not (is_blocked and 0 <= cycle.now - self._start_time < self._scale * PARALLAX_DURATION):
            return
        for position in self._positions:
            position = np.clip(position, cycle.constraints.lower, cycle.constraints.upper)
            samples = cycle.planner.generator.plan_lateral_move(start, position)
            if compute_risk(cycle.planner.distance_field, cycle.constraints, samples) == 0:
                cycle.samples = samples
                self.is_active = True
                return

    def _rank_positions(self, cycle: PlanningCycle) -> list[Position]:
        """The best move keeps the distance to unknown space, which the trajectory has chosen as safe."""
        start = cycle.start
        left = np.array([-math.sin(start.yaw), math.cos(start.yaw), 0])
        sign = (-1) ** self._repeat_count  # so that repeated moves do not add up
        offsets = [sign * (side * left + (0, 0, rise)) for side, rise in PARALLAX_OFFSETS]
        # A climb would take missing ground farther out of view.
        offsets = [offset for offset in offsets if offset[2] <= 0 or not cycle.lacks_ground]
        positions = [start.position + scale * offset for scale in range(self._scale, 0, -1) for offset in offsets]
        count = _count_unknown_neighbors(cycle, start.position)
        return sorted(positions, key=lambda point: abs(_count_unknown_neighbors(cycle, point) - count))


class BlockUnobservableSpace(Recovery):
    """Puts a virtual obstacle into space that stays unknown while the camera faces it, as at a textureless wall."""

    name = "block_unobservable_space"

    def __init__(self) -> None:
        self._keys = np.empty(0, np.int64)
        self._stamps = np.empty(0)
        self._last_motion_time = -math.inf

    def prepare_search(self, cycle: PlanningCycle) -> None:
        if (is_expired := np.abs(cycle.now - self._stamps) > VIRTUAL_OBSTACLE_LIFETIME).any():
            cycle.planner.distance_field.replace_label(self._keys[is_expired], OCCUPIED, UNKNOWN)
            self._filter_voxels(~is_expired)

    def review_trajectory(self, cycle: PlanningCycle) -> None:
        if cycle.has_path and cycle.samples is not None and not cycle.lacks_ground:
            stationary_time = cycle.now - self._last_motion_time
            if not is_stationary(cycle.samples) or not 0 <= stationary_time < 2 * OBSERVATION_TIMEOUT:
                self._last_motion_time = cycle.now
            elif stationary_time > OBSERVATION_TIMEOUT:
                path = cycle.planner.global_planner.path
                self._add_obstacle(cycle.planner.distance_field, cycle.constraints.padding, path, cycle.now)
                self._last_motion_time = cycle.now
        self.is_active = len(self._keys) > 0

    def apply_map_update(self, update: MapUpdate) -> None:
        """An observed voxel gets the map's label again."""
        if len(self._keys):
            self._filter_voxels(~np.isin(self._keys, update.keys) & (not update.is_snapshot))

    def _add_obstacle(self, field: DistanceField, padding: float, path: Polyline, now: float) -> None:
        """Block the unknown voxels ahead on `path`, or beside it if it only passes near them."""
        min_radius = padding / 2 + field.resolution
        center = interpolate_path(path, padding + 2 * min_radius)
        for radius in (min_radius, 2 * min_radius, 3 * min_radius):
            if norm(center - path[-1]) <= padding + min_radius + radius:
                return
            points = field.compute_sphere_voxels(center, radius)
            is_clear_of_vehicle = np.linalg.norm(points - path[0], axis=1) > padding + field.resolution
            if len(keys := field.assume_label(points[is_clear_of_vehicle], OCCUPIED)):
                self._keys = np.r_[self._keys, keys]
                self._stamps = np.r_[self._stamps, np.full(len(keys), now)]
                return

    def _filter_voxels(self, mask: Array) -> None:
        self._keys = self._keys[mask]
        self._stamps = self._stamps[mask]
