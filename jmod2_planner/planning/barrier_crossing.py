"""Finds gaps over, under or through a wide obstacle, such as a wall, a hedge or a span of cables.

A search treats unknown space as free, so the end of such a barrier always seems to lie just outside the camera's view.
A path around it then costs less than a narrow gap in every cycle, however long the barrier turns out to be.
"""

from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points, Polyline, Position, norm
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import FREE, UNKNOWN
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths, resample_path

# These lengths are in voxels, so that they shrink with the map indoors.
MIN_DETOUR_OFFSET = 20  # from the direct line to the goal
DETOUR_LOOKAHEAD = 75  # along the path
LANE_SPACING = 6  # between the probe lines, which are parallel to the direct line
STATION_SPACING = 2  # between the samples of a lane
MAX_LEVEL_OFFSET = 20  # above and below the vehicle
GAP_MARGIN = 1  # beyond the padding, since an obstacle grows in the map as the vehicle approaches
LANES_PER_SIDE = 5
MIN_BARRIER_LANES = 6
MAX_STATION_STEP = 3  # between adjacent lanes at the front of one barrier
APPROACH_STATIONS = 2  # of level flight before and after the barrier's padding
CLEARANCE_WEIGHT = 8.0  # m of path length that one more metre of clearance in the gap is worth
_LANE_OFFSETS = LANE_SPACING * np.arange(-LANES_PER_SIDE, LANES_PER_SIDE + 1)
_STATION_OFFSETS = np.arange(-6, 42, STATION_SPACING)
_VERTICAL_OFFSETS = np.array([[[0, 0, -1]], [[0, 0, 0]], [[0, 0, 1]]])
_LEVEL_OFFSETS = np.arange(-MAX_LEVEL_OFFSET, MAX_LEVEL_OFFSET + 1)


class Crossing(NamedTuple):
    """A level segment through a gap."""

    entry: Position
    exit: Position
    barrier_width: float  # m that have been observed
    is_ready: bool  # whether the gap has been observed, and the straight line to `entry` keeps `max_slope`

    def is_ahead(self, position: Position) -> bool:
        """Whether `position` is before the middle of the segment."""
        return bool((self.entry + self.exit - 2 * position) @ (self.exit - self.entry) > 0)


def _is_unobserved_detour(field: DistanceField, path: Polyline, left: Array) -> bool:
    """Whether `path` leaves the direct line far to one side, and turns back in unknown space."""
    points = resample_path(path, LANE_SPACING * field.resolution, DETOUR_LOOKAHEAD * field.resolution)
    offsets = np.abs((points - path[0]) @ left)
    is_wide = offsets.max() > MIN_DETOUR_OFFSET * field.resolution
    return bool(is_wide and field.query_points(points[offsets.argmax()])[1] == UNKNOWN)


def _make_probe_grid(
    constraints: PathConstraints, start: Position, forward: Array, left: Array, length: float, resolution: float
) -> Points:
    """Points by lane, station and level, within the altitude bounds and at most `length` [m] ahead."""
    stations = resolution * _STATION_OFFSETS[resolution * _STATION_OFFSETS < length]
    heights = start[2] + resolution * _LEVEL_OFFSETS
    heights = heights[(constraints.lower[2] <= heights) & (heights <= constraints.upper[2])]
    columns = start + resolution * _LANE_OFFSETS[:, None, None] * left + stations[:, None] * forward
    points = np.repeat(columns[:, :, None], len(heights), axis=2)
    points[..., 2] = heights
    return points


def _locate_barrier(is_blocked: Array) -> tuple[Array, Array, Array]:
    """The lanes of the barrier across the direct line, with each one's first blocked station and the next open one."""
    has_started = np.logical_or.accumulate(is_blocked, axis=1)
    fronts = is_blocked.argmax(axis=1)
    backs = (~np.logical_or.accumulate(has_started & ~is_blocked, axis=1)).sum(axis=1)
    is_hit = has_started[:, -1]
    is_joined = is_hit[1:] & is_hit[:-1] & (np.abs(np.diff(fronts)) <= MAX_STATION_STEP)
    components = np.r_[0, np.cumsum(~is_joined)]
    lanes = np.flatnonzero(components == components[LANES_PER_SIDE])
    return lanes, fronts[lanes], backs[lanes]


def find_crossing(field: DistanceField, constraints: PathConstraints, path: Polyline) -> Crossing | None:
    """The best gap in a barrier that `path` avoids around an unobserved end, by preference one that is ready."""
    start = path[0]
    goal = path[-1]
    goal_distance = norm((goal - start) * (1, 1, 0))
    forward = (goal - start) * (1, 1, 0) / (goal_distance + 1e-9)
    left = np.array([-forward[1], forward[0], 0])
    if not _is_unobserved_detour(field, path, left):
        return None
    points = _make_probe_grid(constraints, start, forward, left, goal_distance, field.resolution)
    clearances = field.query_points(points)[0]
    is_in_band = constraints.band.clip_points(points)[..., 2] == points[..., 2]
    lanes, fronts, backs = _locate_barrier(((clearances < constraints.padding) & is_in_band).any(axis=2))
    if len(lanes) < MIN_BARRIER_LANES:
        return None
    stations = np.arange(points.shape[1])
    first = np.maximum(fronts - APPROACH_STATIONS, 0)
    last = np.minimum(backs - 1 + APPROACH_STATIONS, stations[-1])
    is_in_segment = (first[:, None] <= stations) & (stations <= last[:, None])
    gap_clearances = (clearances * is_in_band)[lanes].min(axis=1, where=is_in_segment[..., None], initial=np.inf)
    ends = np.array([points[lanes, first], points[lanes, last]])
    is_open = gap_clearances >= constraints.padding + GAP_MARGIN * field.resolution
    is_open &= (backs <= last)[:, None] & ((constraints.lower <= ends) & (ends <= constraints.upper)).all(axis=(0, 3))
    if not is_open.any():
        return None
    entries, exits = ends[:, is_open]
    distances = np.linalg.norm(entries - start, axis=1)
    slope_distances = np.abs(entries[:, 2] - start[2]) / constraints.max_slope
    costs = np.maximum(distances, slope_distances) + np.linalg.norm(goal - entries, axis=1)
    # A gap whose upper or lower side is out of view may have an obstacle there.
    sides = (entries + exits) / 2 + constraints.padding * _VERTICAL_OFFSETS
    is_observed = (field.query_points(sides)[1] == FREE).all(axis=0)
    is_ready = is_observed & (slope_distances <= distances)
    best = np.lexsort((costs - CLEARANCE_WEIGHT * gap_clearances[is_open], ~is_observed, ~is_ready))[0]
    return Crossing(entries[best], exits[best], len(lanes) * LANE_SPACING * field.resolution, bool(is_ready[best]))


def ramp_path(path: Polyline, height: float, max_slope: float) -> Polyline:
    """`path` with its inner vertices as near to `height` [m] as `max_slope` allows from both of its ends."""
    arc_lengths = compute_arc_lengths(path * (1, 1, 0))
    ramped = path.copy()
    ramped[:, 2] = height
    for end, distances in ((path[0], arc_lengths), (path[-1], arc_lengths[-1] - arc_lengths)):
        ramped[:, 2] = ramped[:, 2].clip(end[2] - max_slope * distances, end[2] + max_slope * distances)
    return ramped
