"""Replanning with hysteresis: keeps a low-cost path to the goal while the vehicle moves and the map changes."""

import math
from collections.abc import Callable

import numpy as np

from jmod2_planner.common.arrays import Polyline, Position, norm
from jmod2_planner.common.points import Point
from jmod2_planner.common.setpoint import Setpoint
from jmod2_planner.mapping.distance_field import DistanceField, DistanceFieldView
from jmod2_planner.planning.altitude_band import drape_path
from jmod2_planner.planning.barrier_crossing import Crossing, find_crossing, ramp_path
from jmod2_planner.planning.path_cost import PathConstraints, compute_path_cost
from jmod2_planner.planning.polyline import compute_arc_lengths, interpolate_path, resample_path, to_point
from jmod2_planner.planning.shortcutting import shortcut_path

SEARCH_ITERATIONS = 8000
REPLAN_ITERATIONS = 300  # while the current path is collision-free
SHORTCUT_ITERATIONS = 128
LEAD_TIME = 0.3  # s ahead of the vehicle at which a path starts, so that it leaves along the velocity
REPLAN_HYSTERESIS = 1.0  # m of cost by which a new path must win, or the vehicle alternates between a tree's sides
BARRIER_EXTENSION_COST = 2.0  # m expected of a detour around a barrier's unobserved end, per m of observed width
RETRY_PERIOD = 0.4  # s between searches while there is no collision-free path
TRUSTED_RANGE = 9  # voxels beyond the padding within which an obstacle blocks an optimistic path
TRUSTED_RANGE_PER_SPEED = 0.6  # m per m/s
GOAL_SEARCH_RADIUS = 4.0  # m
START_DISTANCE_WEIGHT = 0.5  # in the choice of a substitute goal, against 1 for the distance from the goal
BLOCKED_SEARCH_COUNT = 3  # searches in one cycle while the current path is not collision-free
STALL_RESTART_PERIOD = 20  # seeds
MIN_TURN_LOOKAHEAD = 1.5  # m
TURN_LOOKAHEAD_TIME = 0.5  # s
MIN_TURN_COST = 0.7  # m per rad, to which each m/s adds 1
MIN_COURSE_SPEED = 1.0  # m/s; a slower vehicle turns from its yaw, and not from its course
TRIM_SEARCH_SPACING = 0.1  # m
TRIM_SEARCH_LENGTH = 6.0  # m of the old path in which the vehicle's nearest point is searched for
TRIM_DISTANCE = 1.0  # m beyond that point at which the old path is rejoined
_NO_PATH = np.empty((0, 3))
_UNIT_CUBE = np.indices((25, 25, 25)).reshape(3, -1).T / 12 - 1
# The offsets of the candidates for a substitute goal, nearest first.
_UNIT_BALL = _UNIT_CUBE[np.argsort(np.linalg.norm(_UNIT_CUBE, axis=1), kind="stable")][1:7000]
# Takes the field, the constraints, a start, a goal, an iteration budget and a seed. Its path is collision-checked.
PathSearch = Callable[[DistanceFieldView, PathConstraints, Point, Point, int, int], Polyline]


def find_nearest_safe_point(field: DistanceField, constraints: PathConstraints, goal: Position) -> Position:
    """`goal` itself, or else the nearest point outside the padding, by preference on the vehicle's side."""
    if field.query_points(goal)[0] >= constraints.padding:
        return goal
    points = np.clip(
        constraints.band.clip_points(goal + _UNIT_BALL * GOAL_SEARCH_RADIUS), constraints.lower, constraints.upper
    )
    points = points[field.query_points(points)[0] >= constraints.padding]
    costs = np.linalg.norm(points - goal, axis=1) + START_DISTANCE_WEIGHT * np.linalg.norm(
        points - constraints.start, axis=1
    )
    return np.asarray(points[costs.argmin()]) if len(points) else goal


def _make_optimistic(field: DistanceField, constraints: PathConstraints, speed: float) -> PathConstraints:
    """Constraints under which only nearby obstacles block a path."""
    trusted_range = constraints.padding + TRUSTED_RANGE * field.resolution + TRUSTED_RANGE_PER_SPEED * speed
    return constraints._replace(trusted_range=trusted_range)


def _compute_lead_position(
    view: DistanceFieldView, constraints: PathConstraints, start: Setpoint, goal: Position
) -> Position:
    lead_position: Position = np.clip(start.position + LEAD_TIME * start.velocity, constraints.lower, constraints.upper)
    if norm(goal - start.position) < 2 * LEAD_TIME * norm(start.velocity):
        return start.position
    is_clear = compute_path_cost(view, constraints, np.array([start.position, lead_position])) < math.inf
    return lead_position if is_clear else start.position


def _follow_ground(view: DistanceFieldView, constraints: PathConstraints, path: Polyline) -> Polyline:
    """`path` draped over the terrain, if that costs less."""
    if not constraints.band.is_active:
        return path
    draped = drape_path(constraints.band, path, constraints.max_slope)
    draped[1:-1] = draped[1:-1].clip(constraints.lower, constraints.upper)
    return min(path, draped, key=lambda candidate: compute_path_cost(view, constraints, candidate))


def _compute_turn_cost(start: Setpoint, path: Polyline) -> float:
    """The cost [m] of the change of heading onto `path`."""
    speed = norm(start.velocity)
    direction = interpolate_path(path, MIN_TURN_LOOKAHEAD + TURN_LOOKAHEAD_TIME * speed) - path[0]
    heading = math.atan2(start.velocity[1], start.velocity[0]) if speed > MIN_COURSE_SPEED else start.yaw
    turn_angle = math.remainder(math.atan2(direction[1], direction[0]) - heading, math.tau)
    return abs(turn_angle) * (MIN_TURN_COST + speed)


class GlobalPlanner:
    """`replaced_path` is the path that `path` has just replaced, if that may still be flown.

    While `trusts_distant_obstacles`, the current path is dropped wherever it is blocked, and not only nearby.
    """

    def __init__(self, search: PathSearch) -> None:
        self.path = _NO_PATH
        self.replaced_path = _NO_PATH
        self.trusts_distant_obstacles = False
        self._search = search
        self._seed = 0
        self._search_time = -math.inf
        self._is_optimistic = False
        self._crossing: Crossing | None = None  # that `path` leads through

    def clear_path(self) -> None:
        self.path = _NO_PATH
        self._crossing = None

    def update_path(
        self,
        field: DistanceField,
        constraints: PathConstraints,
        start: Setpoint,
        goal: Position,
        now: float,
        is_stalled: bool,
    ) -> bool:
        """Find a collision-free path, or else an optimistic one that approaches the obstacle to observe it again."""
        if not (self._is_optimistic and 0 <= now - self._search_time < RETRY_PERIOD):
            previous_path = self.path
            self._search_time = now
            self._is_optimistic = not self._improve_path(field, constraints, start, goal, is_stalled)
            if self._is_optimistic:
                self.path = previous_path
        if self._is_optimistic:
            self._improve_path(field, _make_optimistic(field, constraints, 0.0), start, goal, is_stalled)
        return bool(len(self.path))

    def keep_path_until_blocked(
        self, field: DistanceField, constraints: PathConstraints, start: Setpoint, goal: Position, is_at_rest: bool
    ) -> bool:
        """The paper's policy: follow a path until it is blocked, and search for the next only at rest."""
        if len(self.path):
            remainder = self._trim_path(start.position, goal)
            self.path = remainder if compute_path_cost(field.view, constraints, remainder) < math.inf else _NO_PATH
        elif is_at_rest:
            self._improve_path(field, constraints, start, goal, False)
        return bool(len(self.path))

    def _improve_path(
        self, field: DistanceField, constraints: PathConstraints, start: Setpoint, goal: Position, is_stalled: bool
    ) -> bool:
        """Shortcut the path, or replace it if it is blocked or another costs less. A stall drops it periodically."""
        view = field.view
        lead_position = _compute_lead_position(view, constraints, start, goal)
        self._seed += 1
        best_path = _NO_PATH
        min_cost = math.inf
        is_clear = False
        if len(self.path) and not (is_stalled and self._seed % STALL_RESTART_PERIOD == 0):
            # Distant gaps are measured narrower than they are, so a distant obstacle only adds cost to the path.
            optimistic = _make_optimistic(field, constraints, norm(start.velocity))
            optimistic = constraints if self.trusts_distant_obstacles else optimistic
            remainder = _follow_ground(view, optimistic, self._trim_path(lead_position, goal))
            best_path = shortcut_path(view, optimistic, remainder, SHORTCUT_ITERATIONS, self._seed)
            min_cost = (
                compute_path_cost(view, optimistic, best_path)
                + _compute_turn_cost(start, best_path)
                - REPLAN_HYSTERESIS
            )
            is_clear = compute_path_cost(view, constraints, best_path) < math.inf
        if self._crossing and is_clear and self._crossing.is_ahead(start.position):
            min_cost -= BARRIER_EXTENSION_COST * self._crossing.barrier_width
        else:
            self._crossing = None
        old_path = best_path if min_cost < math.inf else _NO_PATH
        for _ in range(1 if is_clear else BLOCKED_SEARCH_COUNT):
            self._seed += 1
            budget = SEARCH_ITERATIONS if min_cost == math.inf else SEARCH_ITERATIONS // 4
            iterations = REPLAN_ITERATIONS if is_clear else budget
            path = self._search(view, constraints, to_point(lead_position), to_point(goal), iterations, self._seed)
            if not len(path):
                break
            path = shortcut_path(view, constraints, path, SHORTCUT_ITERATIONS, self._seed)
            cost = compute_path_cost(view, constraints, path) + _compute_turn_cost(start, path)
            if cost < min_cost:
                best_path = path
                min_cost = cost
                self._crossing = None
        if min_cost < math.inf and constraints.cost_radius and not self._crossing:
            best_path = self._prefer_gap(field, constraints, start, best_path, min_cost)
        self.path = np.vstack([start.position, best_path]) if min_cost < math.inf else _NO_PATH
        is_replaced = len(old_path) and best_path is not old_path
        self.replaced_path = np.vstack([start.position, old_path]) if is_replaced else _NO_PATH
        return min_cost < math.inf

    def _prefer_gap(
        self, field: DistanceField, constraints: PathConstraints, start: Setpoint, path: Polyline, cost: float
    ) -> Polyline:
        """`path`, or one through a gap in a barrier that it avoids, or one that first changes to that gap's height."""
        crossing = find_crossing(field, constraints, path)
        if crossing is None:
            return path
        view = field.view
        if not crossing.is_ready:
            ramped = ramp_path(path, crossing.entry[2], constraints.max_slope)
            return ramped if compute_path_cost(view, constraints, ramped) < math.inf else path
        tail = self._search(
            view, constraints, to_point(crossing.exit), to_point(path[-1]), REPLAN_ITERATIONS, self._seed
        )
        candidate = np.vstack([path[0], crossing.entry, tail])
        if not len(tail) or compute_path_cost(view, constraints, candidate) == math.inf:
            return path
        candidate = shortcut_path(view, constraints, candidate, SHORTCUT_ITERATIONS, self._seed)
        candidate_cost = compute_path_cost(view, constraints, candidate) + _compute_turn_cost(start, candidate)
        if candidate_cost >= cost + BARRIER_EXTENSION_COST * crossing.barrier_width:
            return path
        self._crossing = crossing
        return candidate

    def _trim_path(self, position: Position, goal: Position) -> Polyline:
        """The current path from `position` on, ending at `goal`."""
        points = resample_path(self.path, TRIM_SEARCH_SPACING, TRIM_SEARCH_LENGTH)
        nearest_index = np.linalg.norm(points - position, axis=1).argmin()
        arc_length = compute_arc_lengths(points)[nearest_index] + TRIM_DISTANCE
        vertices = self.path[:-1][compute_arc_lengths(self.path)[:-1] > arc_length]
        return np.vstack([position, interpolate_path(self.path, arc_length), vertices, goal])
