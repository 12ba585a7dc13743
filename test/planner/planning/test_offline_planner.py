import numpy as np
import pytest

from jmod2_planner import NavigationError, OccupancyMap, Scan, plan_route
from jmod2_planner.mapping.scan import CLEARS, HITS, PREDICTED
from jmod2_planner.planning.polyline import resample_path
from support import compute_box_distances, list_voxel_centres


def make_map(boxes):
    grid = OccupancyMap(0.2)
    points = np.vstack([list_voxel_centres(*box) for box in boxes])
    grid.integrate_scan(Scan(points, np.full(len(points), HITS), 0.0), 200.0)
    return grid


@pytest.mark.parametrize("seed", range(8))
def test_every_point_of_a_path_keeps_the_padding_and_the_limits(seed):
    corners = np.round(np.random.default_rng(seed).uniform((3, -10), (27, 10), (40, 2)) * 5) / 5
    boxes = [((x, y, 0), (x + 0.4, y + 0.4, 7)) for x, y in corners]
    route = plan_route(make_map(boxes), (0, 0, 1.5), (30, 0, 4), 0.7, (1, 5), seed)
    points = resample_path(route.waypoints, 0.01)
    assert np.allclose(points[[0, -1]], [(0, 0, 1.5), (30, 0, 4)])
    assert compute_box_distances(points, boxes).min() >= 0.7
    assert points[:, 2].min() >= 1
    assert points[:, 2].max() <= 5
    assert route.length < 38
    assert route.unknown_length == pytest.approx(route.length)


def make_enclosure(door_width):
    """Four walls around (10, 0), with a doorway on the far side."""
    walls = [((7, -3, 0), (7.2, 3, 7)), ((7, -3, 0), (13, -2.8, 7)), ((7, 2.8, 0), (13, 3, 7))]
    return [*walls, ((12.8, -3, 0), (13, 0, 7)), ((12.8, door_width, 0), (13, 3, 7))]


def test_finds_a_door_that_is_one_voxel_wider_than_the_padding():
    route = plan_route(make_map(make_enclosure(door_width=1.8)), (0, 0, 2), (10, 0, 2), 0.7, (1, 5))
    assert compute_box_distances(resample_path(route.waypoints, 0.01), make_enclosure(door_width=1.8)).min() >= 0.7


def test_leaves_the_padding_outward():
    route = plan_route(make_map(make_enclosure(door_width=2)), (6.7, 0, 2), (0, 5, 2), 0.7, (1, 5))
    assert compute_box_distances(resample_path(route.waypoints, 0.01), make_enclosure(door_width=2)).min() >= 0.2


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ((10, 0, 2), "unreachable"),
        ((7.1, 0, 2), "inside an obstacle"),
        ((6.7, 0, 2), "within 0.7"),
        ((3, 0, 9), "max_altitude"),
    ],
)
def test_a_goal_that_cannot_be_reached_is_rejected_with_its_cause(goal, message):
    with pytest.raises(NavigationError, match=message):
        plan_route(make_map(make_enclosure(door_width=0.6)), (0, 0, 2), goal, 0.7, (1, 5))


@pytest.mark.parametrize("seed", range(4))
def test_follows_the_known_free_space_of_a_real_corridor(data, seed):
    building = OccupancyMap.load(data / "octomap" / "geb079.bt")
    route = plan_route(building, (-5, 0, 1.2), (25, 0, 1.2), 0.25, (0.5, 2), seed)
    assert route.unknown_length < 1
    assert 30 <= route.length < 31


def test_leaves_the_padding_and_then_a_room_by_its_narrow_door():
    route = plan_route(make_map(make_enclosure(door_width=1.8)), (7.5, 0, 2), (0, 0, 2), 0.7, (1, 5))
    assert compute_box_distances(resample_path(route.waypoints, 0.01), make_enclosure(door_width=1.8)).min() >= 0.2
    with pytest.raises(NavigationError, match="unreachable"):
        plan_route(make_map(make_enclosure(door_width=0.6)), (10, 0, 2), (0, 0, 2), 0.7, (1, 5))


WALL = [((5, -3, 0), (5.2, 5, 7))]


@pytest.mark.parametrize("seed", range(4))
def test_takes_the_longer_path_that_is_inside_the_geofence(seed):
    route = plan_route(make_map(WALL), (0, 0, 2), (10, 0, 2), 0.7, (1, 5), seed, geofence=(-1, -2, 11, 6.2))
    assert route.waypoints[:, 1].min() >= -2
    assert 5.7 <= route.waypoints[:, 1].max() <= 6.2


@pytest.mark.parametrize(
    ("geofence", "message"),
    [
        ((-1, -3.6, 11, 5.6), "unreachable inside the geofence"),
        ((1, -9, 11, 9), r"start \(0, 0, 2\) is outside the geofence \[1, -9, 11, 9\]"),
        ((-1, -9, 9, 9), "goal .* is outside the geofence"),
    ],
)
def test_names_the_geofence_that_prevents_a_path(geofence, message):
    with pytest.raises(NavigationError, match=message):
        plan_route(make_map(WALL), (0, 0, 2), (10, 0, 2), 0.7, (1, 5), geofence=geofence)


def test_predicted_free_space_counts_as_unknown():
    grid = OccupancyMap(0.2)
    grid.integrate_scan(
        Scan(np.array([[9, 0.1, 2.1]]), np.array([CLEARS | PREDICTED]), 0.0, np.array([0, 0.1, 2.1])), 15.0
    )
    route = plan_route(grid, (1, 0.1, 2.1), (8, 0.1, 2.1), 0.7, (1, 5))
    assert route.unknown_length == pytest.approx(route.length)
