"""The range to the nearest obstacle in each horizontal direction, for an autopilot's collision prevention.

An autopilot takes a range as proof that the space before it is free. So a range ends at the frontier, where observed
space ends, if that is nearer than an occupied voxel.
"""

import math
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Position
from jmod2_planner.common.jit import lean
from jmod2_planner.mapping.log_odds import PREDICTION, STALE
from jmod2_planner.mapping.occupancy import OccupancyMap
from jmod2_planner.mapping.ray_casting import MapView
from jmod2_planner.mapping.scan import Scan
from jmod2_planner.mapping.voxel_hash import compute_cell_index, compute_key, find_slot

SECTOR_COUNT = 72
SECTOR_WIDTH = 2 * math.pi / SECTOR_COUNT  # rad
FIRST_BEARING = -math.pi  # rad from the heading to the centre of sector 0, counterclockwise
BLIND_RADIUS = 0.6  # m within which unknown voxels are ignored: the vehicle itself, and the apex of the view's frustum
# A frontier beside the vehicle is only the edge of the view. Within its margin, an autopilot would back away from it.
MIN_UNVIEWED_FRONTIER = 3.0  # m
MAX_ASSUMED_FREE_LENGTH = 4.0  # m of a ray that may be free by prediction alone, which bounds the speed there
MAX_VIEW_SLOPE = 0.2  # of a sensor's ray that counts as horizontal
VIEW_MARGIN = 2  # sectors at each edge of the view that count as outside it
VIEW_RAY_STRIDE = 3  # between the rays of a scan from which its view is found


class RangeScan(NamedTuple):
    """A value for each sector. By REP 117, a range is NaN if it is unknown, and +inf if free up to `max_range`."""

    ranges: Array  # m
    is_occupied: Array  # true if the range ends at an occupied voxel, and not at the frontier
    max_range: float  # m


@lean
def _get_log_odds(view: MapView, key: int) -> float:
    slot = find_slot(view.table, key)
    return float(view.log_odds[slot, compute_cell_index(key)]) if slot >= 0 else np.nan


@lean
def _trace_ray(
    view: MapView, position: Position, bearing: float, half_height: float, max_range: float
) -> tuple[float, float]:
    """The ranges of the first voxel that is occupied within `half_height`, and of the frontier. Each may be +inf."""
    scale = 1 / view.resolution
    step = view.resolution / 2
    direction_x = math.cos(bearing)
    direction_y = math.sin(bearing)
    level = math.floor(position[2] * scale)
    lowest_offset = math.floor((position[2] - half_height) * scale) - level
    highest_offset = math.floor((position[2] + half_height) * scale) - level
    frontier_range = np.inf
    assumed_free_length = 0.0
    for index in range(int(max_range / step)):
        free_range = index * step
        distance = free_range + step
        key = compute_key(
            position[0] + distance * direction_x, position[1] + distance * direction_y, position[2], scale
        )
        for offset in range(lowest_offset, highest_offset + 1):
            if _get_log_odds(view, key + offset) >= 0:
                return free_range, frontier_range
        log_odds = _get_log_odds(view, key)
        assumed_free_length += step * (log_odds == -PREDICTION or log_odds == -STALE)
        if (math.isnan(log_odds) and distance > BLIND_RADIUS) or assumed_free_length > MAX_ASSUMED_FREE_LENGTH:
            frontier_range = min(frontier_range, free_range)
        if distance > max(frontier_range, MIN_UNVIEWED_FRONTIER):
            break
    return np.inf, frontier_range


@lean
def _trace_sectors(
    view: MapView, position: Position, yaw: float, half_height: float, max_range: float, ranges: Array
) -> None:
    """Lower each sector's row of `ranges` to the results of `_trace_ray`, with rays that skip no voxel."""
    ray_count = math.ceil(max_range * SECTOR_WIDTH / view.resolution)
    for sector in range(SECTOR_COUNT):
        for ray in range(ray_count):
            bearing = yaw + FIRST_BEARING + (sector + (ray + 0.5) / ray_count - 0.5) * SECTOR_WIDTH
            obstacle_range, frontier_range = _trace_ray(view, position, bearing, half_height, max_range)
            ranges[sector, 0] = min(ranges[sector, 0], obstacle_range)
            ranges[sector, 1] = min(ranges[sector, 1], frontier_range)


def find_viewed_sectors(scan: Scan, yaw: float) -> Array:
    """Whether each sector is well inside the horizontal view of the sensor of `scan`, which is in the world frame."""
    x, y, z = (scan.points[::VIEW_RAY_STRIDE] - scan.origin).T
    is_horizontal = (np.abs(z) < MAX_VIEW_SLOPE * np.hypot(x, y)) & np.isfinite(x + y)
    bearings = np.arctan2(y[is_horizontal], x[is_horizontal]) - yaw - FIRST_BEARING
    has_ray = np.zeros(SECTOR_COUNT, bool)
    has_ray[np.rint(bearings / SECTOR_WIDTH).astype(int) % SECTOR_COUNT] = True
    neighbours = np.arange(SECTOR_COUNT)[:, None] + np.arange(-VIEW_MARGIN, VIEW_MARGIN + 1)
    is_viewed: Array = has_ray[neighbours % SECTOR_COUNT].all(axis=1)
    return is_viewed


def compute_range_scan(
    occupancy_map: OccupancyMap, position: Position, yaw: float, is_viewed: Array, half_height: float, max_range: float
) -> RangeScan:
    """Scan the voxels within `half_height` [m] of the height of `position`. `max_range` [m] is that of the map's rays.

    Where `is_viewed` is false, a frontier nearer than `MIN_UNVIEWED_FRONTIER` makes the sector unknown, unless there
    is an occupied voxel within that range.
    """
    max_range = max(max_range - BLIND_RADIUS, max_range / 2)  # The sensor may be behind `position`.
    sector_ranges = np.full((SECTOR_COUNT, 2), np.inf)
    origin = np.array(position, np.float64)
    _trace_sectors(occupancy_map.view, origin, float(yaw), float(half_height), float(max_range), sector_ranges)
    obstacle_ranges, frontier_ranges = sector_ranges.T
    is_unknown = ~is_viewed & (frontier_ranges < MIN_UNVIEWED_FRONTIER)
    is_occupied = obstacle_ranges < np.where(is_unknown, MIN_UNVIEWED_FRONTIER, frontier_ranges)
    ranges = np.where(is_occupied, obstacle_ranges, np.where(is_unknown, np.nan, frontier_ranges))
    return RangeScan(ranges, is_occupied, max_range)
