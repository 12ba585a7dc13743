"""Converts a level range scan into OBSTACLE_DISTANCE, for the firmware's own collision prevention."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from jmod2.autopilot.protocol import PX4
from jmod2.autopilot.proximity import describe_proximity_fault
from jmod2.autopilot.status import ON_GROUND, AutopilotStatus, OdometrySample
from jmod2.geometry.poses import get_yaw
from jmod2_planner.common.arrays import Array

SECTOR_COUNT = 72
SECTOR_WIDTH = 360 // SECTOR_COUNT  # °
UNKNOWN_DISTANCE = 2**16 - 1
MIN_DISTANCE = 10  # cm. Both firmwares ignore anything nearer, so that is reported as just beyond it.
CORRIDOR_HALF_WIDTH = 1.0  # m
CORRIDOR_HALF_ANGLE = math.radians(30)
MAX_INTRUSION = 0.8  # m into its margin that PX4 is ever sent. It then backs away at up to about 1 m/s.
MAX_SCAN_AGE = 1.0  # s
HISTORY_LENGTH = 150  # odometry samples


class LevelScan(NamedTuple):
    """A range [m] for each bearing [rad, counterclockwise from the heading], with the special values of REP 117.

    `is_frontier` is true where a range ends with the observed space, and not at an obstacle.
    """

    stamp: float
    bearings: Array
    ranges: Array
    max_range: float
    is_frontier: Array | bool = False


class ObstacleDistances(NamedTuple):
    """`distances` [cm] run clockwise from straight ahead.

    A free sector has `max_distance` - 1, and not more, so that ArduPilot also keeps its stop within that range.
    """

    distances: list[int]
    max_distance: int


def encode_distances(scan: LevelScan) -> ObstacleDistances:
    """Each sector has its nearest range. One with an unknown ray and no finite range is unknown, and never free."""
    max_distance = min(round(100 * scan.max_range), UNKNOWN_DISTANCE - 2)
    sectors = _find_sectors(scan.bearings)
    distances = np.full(SECTOR_COUNT, float(UNKNOWN_DISTANCE))
    np.fmin.at(distances, sectors, np.clip(np.floor(100 * scan.ranges), MIN_DISTANCE + 1, max_distance - 1))
    has_unknown_ray = np.isin(np.arange(SECTOR_COUNT), sectors[np.isnan(scan.ranges)])
    distances[has_unknown_ray & (distances >= max_distance - 1)] = UNKNOWN_DISTANCE
    return ObstacleDistances(distances.astype(int).tolist(), max_distance)


def _find_sectors(bearings: Array) -> Array:
    return np.rint(-np.degrees(bearings) / SECTOR_WIDTH).astype(int) % SECTOR_COUNT


def limit_retreat(scan: LevelScan, margin: float) -> LevelScan:
    """Move each range within `margin` [m] towards it. PX4 stops there, and backs away in proportion to any intrusion.

    It does so into unobserved space too. So a frontier has no intrusion, and that of an obstacle, which may be false,
    saturates. A small one stays nearly as it is, to counter the drift from an error in PX4's velocity estimate.
    """
    intrusions = np.where(scan.is_frontier, 0, margin - np.clip(scan.ranges, 0, margin))
    ranges = margin - intrusions / (1 + intrusions / MAX_INTRUSION)
    return scan._replace(ranges=np.where(scan.ranges < margin, ranges, scan.ranges))


def prevent_sliding(scan: LevelScan) -> LevelScan:
    """Make the range straight ahead the nearest, unless an obstacle outside the vehicle's corridor is nearer.

    PX4 deflects the stick along the tangent of the nearest sector: around a trunk, and off course in open space.
    A nearer frontier outside the corridor becomes unknown, towards which PX4 does not accelerate.
    """
    is_ahead = (_find_sectors(scan.bearings) == 0) & ~np.isnan(scan.ranges)
    if not is_ahead.any():
        return scan
    lateral_offsets = np.minimum(scan.ranges, scan.max_range) * np.abs(np.sin(scan.bearings))
    is_in_corridor = (np.cos(scan.bearings) > math.cos(CORRIDOR_HALF_ANGLE)) & (lateral_offsets < CORRIDOR_HALF_WIDTH)
    corridor_range = scan.ranges[is_in_corridor | is_ahead].min()
    ranges = np.where(scan.is_frontier & (scan.ranges < corridor_range), np.nan, scan.ranges)
    return scan._replace(ranges=np.where(is_ahead, corridor_range, ranges))


class ObstacleDistanceEncoder:
    """Both firmwares take the distances as current, so a scan is first moved to the vehicle's newest pose."""

    def __init__(self, status: AutopilotStatus) -> None:
        self._status = status
        self._history: deque[OdometrySample] = deque(maxlen=HISTORY_LENGTH)

    def add_odometry(self, sample: OdometrySample) -> None:
        self._history.append(sample)

    def encode_scan(self, scan: LevelScan, now: float) -> ObstacleDistances | None:
        """None if the scan or odometry is too old. The firmware's own timeout then acts."""
        if not self._history or max(abs(now - scan.stamp), abs(now - self._history[-1].stamp)) > MAX_SCAN_AGE:
            return None
        if not self._status.is_armed and describe_proximity_fault(self._status):
            # ArduCopter refuses to arm without ranges. Once it is armed, late ranges are safer than none.
            return None
        if self._status.landed_state == ON_GROUND:
            # A scan at this height meets the ground, and ArduPilot refuses to arm with anything within 0.6 m.
            return encode_distances(scan._replace(ranges=np.full_like(scan.ranges, math.nan)))
        start = min(self._history, key=lambda sample: abs(sample.stamp - scan.stamp))
        end = self._history[-1]
        directions = scan.bearings + get_yaw(start.pose)
        x, y, _ = (start.velocity + end.velocity) / 2 * (end.stamp - start.stamp)  # Positions jump at a reset.
        ranges = scan.ranges - (x * np.cos(directions) + y * np.sin(directions))
        scan = scan._replace(bearings=directions - get_yaw(end.pose), ranges=ranges)
        if self._status.profile is PX4:
            scan = prevent_sliding(limit_retreat(scan, self._status.collision_margin))
        return encode_distances(scan)
