"""Offline planning: one path through a complete map."""

import math
from typing import Literal, NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, Position, Vector, validate_vector
from jmod2_planner.common.errors import NavigationError
from jmod2_planner.common.points import Point
from jmod2_planner.mapping.distance_field import DistanceField, DistanceFieldView
from jmod2_planner.mapping.ground import CELL_VOXELS, MAX_EXTRAPOLATION, GroundGrid, segment_ground, summarize_columns
from jmod2_planner.mapping.occupancy import OccupancyMap
from jmod2_planner.mapping.scan import OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import check_coordinate_range, unpack_keys
from jmod2_planner.planning.altitude_band import BAND_TOLERANCE, NO_BAND, AltitudeBand
from jmod2_planner.planning.block_astar import search_block_astar
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import compute_arc_lengths, resample_path, to_point
from jmod2_planner.planning.rrt_connect import search_rrt_connect
from jmod2_planner.planning.shortcutting import shortcut_path

SEARCH_ITERATIONS = 1000  # of RRT-Connect; a path that it has not found by then leads through narrow gaps
SHORTCUT_ITERATIONS_PER_VERTEX = 2
MAX_SHORTCUT_ITERATIONS = 200
REFINEMENT_ITERATIONS_PER_VERTEX = 200  # of shortcutting the route that is returned
MAX_REFINEMENT_ITERATIONS = 20_000
MAX_DISTANCE = 10_000.0  # m
UNKNOWN_COST = 4.0  # m of cost per m
SEARCH_MARGIN = 20.0  # m beyond the endpoints and the outermost obstacles
FIELD_MARGIN = 4  # voxels beyond the padding at which the distance field is truncated
MAX_GROUND_CELLS = 8_000_000
GROUND_SEARCH_RADIUS = 5.0  # m around the start
Geofence = tuple[float, float, float, float]  # min x, min y, max x, max y [m]
NO_GEOFENCE = (-math.inf, -math.inf, math.inf, math.inf)


class Route(NamedTuple):
    waypoints: Polyline
    length: float  # m
    unknown_length: float  # m of it in unknown space


def _format_point(name: str, point: Position) -> str:
    return f"The {name} ({', '.join(f'{value:g}' for value in point)})"


def _format_geofence(geofence: Geofence) -> str:
    return f"the geofence [{', '.join(f'{value:g}' for value in geofence)}]"


def find_path(field: DistanceFieldView, constraints: PathConstraints, goal: Point, seed: int) -> Polyline:
    """A shortcut path from `constraints.start`, or no vertices."""
    path = search_rrt_connect(field, constraints, constraints.start, goal, SEARCH_ITERATIONS, seed)
    if not len(path):
        path = search_block_astar(field, constraints, constraints.start, goal)
    if not len(path):
        return path
    iterations = min(SHORTCUT_ITERATIONS_PER_VERTEX * len(path), MAX_SHORTCUT_ITERATIONS)
    return shortcut_path(field, constraints, path, iterations, seed)


def _find_ground(field: DistanceField, lower: Array, upper: Array, start: Position) -> GroundGrid:
    """The ground between the corners `lower` and `upper` that continues the lowest surfaces near `start`."""
    cell_size = CELL_VOXELS * field.resolution
    if np.prod((upper - lower) / cell_size) > MAX_GROUND_CELLS:
        raise NavigationError(
            f"With altitude_reference terrain, the map and the endpoints may span "
            f"{MAX_GROUND_CELLS * cell_size**2 / 1e6:.2g} km², not {np.prod(upper - lower) / 1e6:.2g} km². "
            "Crop the map, or use larger voxels."
        )
    columns = summarize_columns(field, lower, upper)
    indices = np.argwhere(columns.surfaces < start[2])
    points = np.c_[columns.corner + (indices + 0.5) * cell_size, columns.surfaces[tuple(indices.T)]]
    distances = np.linalg.norm((points - start)[:, :2], axis=1)
    if not (distances <= GROUND_SEARCH_RADIUS).any():
        raise NavigationError(
            f"{_format_point('start', start)} has no mapped ground within {GROUND_SEARCH_RADIUS:g} m. "
            "Move it, or use altitude_reference takeoff."
        )
    # The median of the nearest surfaces, since any one of them may be an obstacle or a false surface.
    nearest = points[distances <= distances.min() + MAX_EXTRAPOLATION]
    seed = nearest[nearest[:, 2].argsort()[len(nearest) // 2]]
    return segment_ground(columns, seed, np.r_[start[:2], seed[2]])


def _validate_position(name: str, vector: Vector, resolution: float) -> Position:
    point = validate_vector(vector, name, NavigationError)
    check_coordinate_range(point, resolution, name, NavigationError)
    return point


def _check_endpoint(
    name: str,
    point: Position,
    field: DistanceField,
    altitudes: tuple[float, float],
    band: AltitudeBand,
    geofence: Geofence,
) -> None:
    subject = _format_point(name, point)
    min_x, min_y, max_x, max_y = geofence
    ground_height, is_ground_known = band.query_ground(point) if band.is_active else (0.0, True)
    if not is_ground_known:
        raise NavigationError(
            f"{subject} is not above mapped ground that continues the start's. "
            "Move it, or use altitude_reference takeoff."
        )
    if not altitudes[0] <= point[2] - ground_height <= altitudes[1]:
        limits = f"min_altitude {altitudes[0]:g} and max_altitude {altitudes[1]:g}"
        limits += f" above the ground at z = {ground_height:.2f}" if band.is_active else ""
        raise NavigationError(f"{subject} is not between {limits}. Move it, or change the limits.")
    if not (min_x <= point[0] <= max_x and min_y <= point[1] <= max_y):
        raise NavigationError(f"{subject} is outside {_format_geofence(geofence)}. Move it, or change the geofence.")
    if field.query_points(point)[0] < 0:
        raise NavigationError(f"{subject} is inside an obstacle. Move it into free space.")


def plan_route(
    occupancy_map: OccupancyMap,
    start: Vector,
    goal: Vector,
    padding: float,
    altitudes: tuple[float, float],
    seed: int = 0,
    geofence: Geofence = NO_GEOFENCE,
    altitude_reference: Literal["takeoff", "terrain"] = "takeoff",
) -> Route:
    """A short path that keeps `padding` from occupied voxels, and stays in known free space where it can.

    It stays inside `geofence`: min x, min y, max x, max y. `altitudes` count from z = 0, or with `terrain` from the
    mapped ground, above which the path then stays.
    """
    if altitude_reference not in ("takeoff", "terrain"):
        raise NavigationError(f"altitude_reference must be takeoff or terrain, not {altitude_reference!r}.")
    field = DistanceField(occupancy_map.resolution, padding + FIELD_MARGIN * occupancy_map.resolution)
    voxels = occupancy_map.create_snapshot(measured_only=True)
    field.apply_update(voxels)
    start = _validate_position("start", start, field.resolution)
    goal = _validate_position("goal", goal, field.resolution)
    occupied_points = unpack_keys(voxels.keys[voxels.labels == OCCUPIED]) * occupancy_map.resolution
    points = np.vstack([start, goal, occupied_points])[:, :2]
    band = NO_BAND
    z_range = altitudes
    if altitude_reference == "terrain":
        ground = _find_ground(field, points.min(axis=0), points.max(axis=0), start)
        band = AltitudeBand(ground, float(altitudes[0]), float(altitudes[1]), requires_ground=True)
        z_range = band.compute_z_range()
        band = band.widen_limits(-BAND_TOLERANCE, -BAND_TOLERANCE)
    _check_endpoint("start", start, field, altitudes, band, geofence)
    _check_endpoint("goal", goal, field, altitudes, band, geofence)
    subject = _format_point("goal", goal)
    (start_clearance, goal_clearance), labels = field.query_points(np.array([start, goal]))
    if goal_clearance < padding:
        raise NavigationError(f"{subject} is within {padding:g} m of an obstacle. Move it, or reduce the padding.")
    if np.linalg.norm(goal - start) > MAX_DISTANCE:
        raise NavigationError(f"The goal is over {MAX_DISTANCE / 1000:g} km from the start. Split the route.")
    fence_lower, fence_upper = np.reshape(geofence, (2, 2))
    search_lower = points.min(axis=0) - padding - SEARCH_MARGIN
    search_upper = points.max(axis=0) + padding + SEARCH_MARGIN
    lower = to_point(np.r_[np.maximum(search_lower, fence_lower), z_range[0]])
    upper = to_point(np.r_[np.minimum(search_upper, fence_upper), z_range[1]])
    constraints = PathConstraints(float(padding), lower, upper, to_point(start), float(start_clearance), band=band)
    for unknown_cost in [math.inf] * (UNKNOWN not in labels) + [UNKNOWN_COST]:
        constraints = constraints._replace(unknown_cost=unknown_cost)
        path = find_path(field.view, constraints, to_point(goal), seed)
        if len(path):
            iterations = min(REFINEMENT_ITERATIONS_PER_VERTEX * len(path), MAX_REFINEMENT_ITERATIONS)
            path = shortcut_path(field.view, constraints, path, iterations, seed)
            length = float(compute_arc_lengths(path)[-1])
            is_unknown = field.query_points(resample_path(path, occupancy_map.resolution / 2))[1] == UNKNOWN
            return Route(path, length, length * float(is_unknown.mean()))
    is_fenced = (fence_lower > search_lower).any() or (fence_upper < search_upper).any()
    region = f" inside {_format_geofence(geofence)}" if is_fenced else ""
    region += " above the mapped ground" if band.is_active else ""
    raise NavigationError(f"{subject} is unreachable{region} with {padding:g} m of padding. Move it, or reduce that.")
