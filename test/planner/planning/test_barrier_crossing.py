import numpy as np
import pytest

from jmod2_planner import Setpoint
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.planning.barrier_crossing import find_crossing
from jmod2_planner.planning.global_planner import GlobalPlanner
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import resample_path
from jmod2_planner.planning.rrt_connect import search_rrt_connect
from support import make_map_snapshot

GOAL = np.array([40.0, 0, 2])
DETOUR = np.array([(0, 0, 2), (4, 7, 2), (6, 7, 2), GOAL])
CONSTRAINTS = PathConstraints(
    0.7, (-9.0, -30.0, 1.3), (50.0, 30.0, 4.6), (0.0, 0.0, 2.0), 1.6, 0.3, 1.6, obstacle_cost=6.0, cost_z_offset=0.4
)


def make_field(cable_heights, observed_height=7.0, observed_half_width=5.6, cable_half_width=5.6):
    """The ground, and a span of cables at x = 5."""
    cables = [((5, -cable_half_width, z), (5.2, cable_half_width, z + 0.2)) for z in cable_heights]
    lower = -2, -observed_half_width, 0
    ground = lower, (9, observed_half_width, 0.2)
    field = DistanceField(0.2, 1.6)
    field.apply_update(make_map_snapshot(lower, (9, observed_half_width, observed_height), ground, *cables))
    return field


def plan_point_at_span(field):
    planner = GlobalPlanner(search_rrt_connect)
    planner.path = DETOUR
    for cycle in range(5):
        planner.update_path(field, CONSTRAINTS, Setpoint(DETOUR[0], np.zeros(3), np.zeros(3), 0.0), GOAL, cycle, False)
    points = resample_path(planner.path, 0.05)
    return points[(points[:, 0] >= 5.1).argmax()]


def test_ducks_under_a_span_whose_ends_are_not_observed():
    assert abs(plan_point_at_span(make_field((2.6, 3.6, 4.6)))[1]) < 5


def test_flies_around_a_span_without_a_gap():
    assert abs(plan_point_at_span(make_field((1.6, 3.0, 4.4)))[1]) > 6


def test_climbs_along_a_span_whose_gap_is_too_steeply_above():
    assert plan_point_at_span(make_field((1.2, 2.2, 3.0)))[2] > 3.5


@pytest.mark.parametrize(("observed_height", "is_ready"), [(7.0, True), (3.6, False)])
def test_a_gap_is_entered_only_once_it_has_been_observed(observed_height, is_ready):
    assert find_crossing(make_field((1.2, 2.0), observed_height), CONSTRAINTS, DETOUR).is_ready == is_ready


def test_a_detour_around_an_observed_end_is_kept():
    assert find_crossing(make_field((2.6, 3.6, 4.6), observed_half_width=9), CONSTRAINTS, DETOUR) is None


def test_a_narrow_obstacle_is_no_barrier():
    assert find_crossing(make_field((2.6, 3.6, 4.6), cable_half_width=1.6), CONSTRAINTS, DETOUR) is None
