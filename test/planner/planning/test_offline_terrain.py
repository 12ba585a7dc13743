import numpy as np
import pytest

from jmod2_planner import NavigationError, OccupancyMap, Scan, plan_route
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.ground import GroundGrid
from jmod2_planner.mapping.scan import HITS
from jmod2_planner.planning.altitude_band import AltitudeBand
from jmod2_planner.planning.block_astar import search_block_astar
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import resample_path

PROFILE = (-2, 2, 32, 62, 92), (0, 0, 6, -6, 0)  # x and z of a ridge and a valley


@pytest.fixture(scope="module")
def ground_map():
    xy = np.mgrid[-1.9:92:0.2, -3.9:4:0.2].reshape(2, -1).T
    points = np.c_[xy, np.interp(xy[:, 0], *PROFILE)]
    occupancy_map = OccupancyMap(0.2)
    occupancy_map.integrate_scan(Scan(points, np.full(len(points), HITS), 0.0), 200.0)
    return occupancy_map


@pytest.mark.parametrize("seed", range(3))
def test_a_route_stays_within_the_limits_above_the_ground(ground_map, seed):
    route = plan_route(ground_map, (0, 0, 3), (90, 0, 3), 0.7, (2, 5), seed, altitude_reference="terrain")
    points = resample_path(route.waypoints, 0.1)
    voxel_size = 0.2
    assert points[:, 2] - np.interp(points[:, 0], *PROFILE) == pytest.approx(3.5, abs=1.5 + voxel_size)
    assert route.length < 95


def test_block_astar_goes_around_unknown_ground():
    is_known = np.ones((10, 10), bool)
    is_known[5, :8] = False
    band = AltitudeBand(GroundGrid(np.zeros((10, 10)), is_known, 0.0, 0.0, 0.8), 1.0, 3.0, requires_ground=True)
    constraints = PathConstraints(0.7, (0.0, 0.0, 0.0), (8.0, 8.0, 9.0), (1.0, 1.0, 2.0), 1.6, band=band)
    path = search_block_astar(DistanceField(0.2, 1.6).view, constraints, constraints.start, (7.0, 1.0, 2.0))
    assert band.query_ground(resample_path(path, 0.05))[1].all()


@pytest.mark.parametrize(
    ("start", "goal", "message"),
    [
        ((0, 0, 3), (62, 0, 3), "max_altitude 5 above the ground at z = -5"),
        ((0, 0, 3), (30, 15, 8), "goal .* is not above mapped ground"),
        ((0, 20, 3), (30, 0, 8), "start .* has no mapped ground"),
        ((0, 0, 3), (4000, 4000, 3), "may span 5.1 km²"),
    ],
)
def test_an_endpoint_is_rejected_with_its_cause(ground_map, start, goal, message):
    with pytest.raises(NavigationError, match=message):
        plan_route(ground_map, start, goal, 0.7, (2, 5), altitude_reference="terrain")
