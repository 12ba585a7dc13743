import numpy as np
import pytest

from jmod2_planner import OccupancyMap, Scan
from jmod2_planner.mapping.range_scan import (
    FIRST_BEARING,
    MAX_ASSUMED_FREE_LENGTH,
    SECTOR_COUNT,
    SECTOR_WIDTH,
    compute_range_scan,
    find_viewed_sectors,
)
from jmod2_planner.mapping.scan import CLEARS, HITS, PREDICTED

POSITION = np.array([0.1, 0.1, 2.1])
AHEAD = SECTOR_COUNT // 2
MAX_RANGE = 10.0  # m


def make_view(free_range, yaw=0.0, ray_type=CLEARS):
    """The rays of a camera with a view of 80° by 20°."""
    bearings, slopes = np.meshgrid(yaw + np.radians(np.linspace(-40, 40, 161)), np.linspace(-0.17, 0.17, 21))
    directions = np.c_[np.cos(bearings.ravel()), np.sin(bearings.ravel()), slopes.ravel()]
    return Scan(POSITION + free_range * directions, np.full(len(directions), ray_type, np.uint8), 0.0, POSITION)


def compute_scan(views, obstacles=(), yaw=0.0):
    occupancy_map = OccupancyMap(0.2)
    points = np.reshape(obstacles, (-1, 3))
    hits = Scan(points, np.full(len(points), HITS, np.uint8), 0.0, POSITION)
    for scan in (*views, hits, hits):
        occupancy_map.integrate_scan(scan, MAX_RANGE)
    return compute_range_scan(occupancy_map, POSITION, yaw, find_viewed_sectors(views[-1], yaw), 0.4, MAX_RANGE)


def test_only_directions_that_were_seen_to_the_maximum_range_are_free():
    ranges = compute_scan([make_view(20)]).ranges
    assert np.isposinf(ranges[AHEAD - 6 : AHEAD + 7]).all()
    assert np.isnan(np.r_[ranges[: AHEAD - 8], ranges[AHEAD + 9 :]]).all()


@pytest.mark.parametrize("free_range", [1.5, 6])
def test_a_range_in_view_ends_at_the_frontier_and_not_at_an_obstacle_beyond_it(free_range):
    scan = compute_scan([make_view(free_range)], [(8.1, 0.1, 2.1)])
    assert scan.ranges[AHEAD] == pytest.approx(free_range - 0.1, abs=0.25)
    assert not scan.is_occupied[AHEAD]


def test_predicted_free_space_gives_a_limited_range():
    ranges = compute_scan([make_view(20, ray_type=CLEARS | PREDICTED)]).ranges
    assert ranges[AHEAD] == pytest.approx(MAX_ASSUMED_FREE_LENGTH, abs=0.3)


def test_an_obstacle_behind_the_vehicle_is_remembered():
    scan = compute_scan([make_view(2, np.pi), make_view(20)], [(-2.5, 0.1, 2.1)])
    assert scan.ranges[0] == pytest.approx(2.5, abs=0.15)
    assert scan.is_occupied[0]


@pytest.mark.parametrize(("height", "is_reported"), [(1.5, False), (1.9, True), (2.3, True), (2.7, False)])
def test_only_obstacles_level_with_the_vehicle_are_reported(height, is_reported):
    assert compute_scan([make_view(20)], [(5.1, 0.1, height)]).is_occupied[AHEAD] == is_reported


@pytest.mark.parametrize("seed", range(20))
def test_a_single_voxel_is_reported_at_its_bearing_and_range(seed):
    yaw, bearing, distance = np.random.default_rng(seed).uniform((-np.pi, -0.5, 1), (np.pi, 0.5, 9))
    point = POSITION + distance * np.array([np.cos(yaw + bearing), np.sin(yaw + bearing), 0])
    ranges = compute_scan([make_view(20, yaw)], [point], yaw).ranges
    sector = round((bearing - FIRST_BEARING) / SECTOR_WIDTH)
    assert distance - 0.4 < ranges[sector - 1 : sector + 2].min() <= distance + 0.1
