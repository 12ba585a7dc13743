import numpy as np
import pytest

from executive_rig import Rig
from jmod2_planner import State
from support import make_map_snapshot, make_terrain_snapshot

RIDGE = (-4, 0), (2, 0), (32, 6), (62, 0), (68, 0)


def make_rig(snapshot):
    return Rig(snapshot, altitude_reference="terrain")


@pytest.fixture(scope="module")
def ridge_flight():
    rig = make_rig(make_terrain_snapshot(RIDGE)).set_goals((64, 0, 2.5))
    track = rig.run_for(25)
    return rig, track[:, 2] - np.interp(track[:, 0], *np.transpose(RIDGE))


def test_crosses_a_ridge_that_is_higher_than_max_altitude(ridge_flight):
    assert ridge_flight[0].executive.status == "arrived"


def test_stays_within_the_limits_above_a_ridge(ridge_flight):
    assert ridge_flight[1] == pytest.approx(3, abs=2)


def test_stops_at_a_cliff_and_names_the_reason():
    rig = make_rig(make_terrain_snapshot(((-4, 0), (8, 0), (8.01, -6), (20, -6)))).set_goals((18, 0, -3))
    track = rig.run_for(6)
    assert rig.executive.summary == "holding: no_ground"
    assert 6 < track[:, 0].max() < 8.5


def test_without_mapped_ground_stays_near_the_takeoff_point():
    rig = make_rig(make_map_snapshot((-4, -4, 0.4), (20, 4, 7))).set_goals((18, 0, 2))
    track = rig.run_for(5)
    assert rig.executive.summary == "holding: no_ground"
    assert track[:, 0].max() < 6


def test_keeps_the_ground_height_across_an_odometry_reset():
    rig = make_rig(make_terrain_snapshot(((-4, 0), (2, 0), (22, 4)))).set_goals((18, 0, 5.2))
    rig.run_for(12)
    rig.state = State(rig.state.position + (0, 0, 3), np.zeros(3), 0.0)
    rig.run_for(1.3, until_end=False)
    rig.replace_map(make_map_snapshot((10, -4, 6.6), (26, 4, 12)), stamp=-np.inf)
    rig.set_goals(rig.state.position + (2, 0, 0)).run_for(6)
    assert rig.executive.status == "arrived"


def test_a_planner_that_starts_on_a_mapped_hill_counts_from_its_surface():
    rig = Rig(make_terrain_snapshot(((-4, 6), (8, 6))), start=(0, 0, 8), altitude_reference="terrain")
    rig.set_goals((3, 0, 8)).run_for(5)
    assert rig.executive.status == "arrived"
