import numpy as np
import pytest

from executive_rig import STEP, Rig, compute_speeds, make_snapshot
from jmod2_planner import NavigationError, NavigationExecutive, PlannerConfig
from jmod2_planner.trajectory.samples import POSITION, VELOCITY, YAW


def test_turns_before_it_flies_to_a_goal_behind():
    track = Rig(make_snapshot(), start=(20, 0, 2)).set_goals((0, 0, 2)).run_for(12)
    fast_samples = track[compute_speeds(track) > 1]
    east, north, _ = fast_samples[:, VELOCITY].T
    assert np.cos(fast_samples[:, YAW] - np.arctan2(north, east)).min() > 0.5


def test_passes_waypoints_in_order():
    goals = [(8, 4, 2), (16, -4, 3), (8, -4, 2)]
    rig = Rig(make_snapshot()).set_goals(*goals)
    distances = np.linalg.norm(rig.run_for(30)[:, None, POSITION] - goals, axis=2)
    assert rig.executive.status == "arrived"
    assert distances.min(axis=0).max() < 0.5
    assert (np.diff(distances.argmin(axis=0)) > 0).all()


def test_a_cancel_or_a_new_goal_keeps_the_velocity_continuous():
    rig = Rig(make_snapshot()).set_goals((34, 0, 2))
    rig.run_for(2.5)
    rig.set_goals((10, 6, 3)).run_for(1.5)
    track = rig.set_goals().run_for(4)
    assert rig.executive.status == "idle"
    assert rig.is_at_rest
    assert np.linalg.norm(np.diff(track[:, VELOCITY], axis=0), axis=1).max() < 5.1 * STEP


@pytest.mark.parametrize("goal", [(1, 2), (0, np.nan, 2), "here", (1e9, 0, 2)])
def test_rejects_an_invalid_goal(goal):
    with pytest.raises(NavigationError, match="goal"):
        NavigationExecutive(PlannerConfig(), 0.2).set_waypoints([goal])


@pytest.mark.parametrize("length", [0.6, 1, 1.5, 2, 4])
def test_does_not_overshoot_a_short_path(length):
    rig = Rig(make_snapshot()).set_goals((length, 0, 2))
    assert rig.run_for(3)[:, 0].max() < length + 0.1
    assert rig.executive.status == "arrived"


def test_a_periodic_goal_does_not_hide_that_the_vehicle_is_stuck():
    rig = Rig(make_snapshot())
    for _ in range(25):
        rig.set_goals((30, 0, 2)).run_for(1, until_end=False, position=(0, 0, 2), velocity=(0, 0, 0))
    assert rig.executive.summary == "failed: stuck"
    rig.run_for(4, until_end=False, position=(0, 0, 2), velocity=(0, 0, 0))
    assert rig.set_goals((30, 0, 2)).executive.status == "flying"


def test_passes_thousands_of_waypoints_at_one_position():
    rig = Rig(make_snapshot()).set_goals(*[(0, 0, 2)] * 3000, (3, 0, 2))
    rig.run_for(5)
    assert rig.executive.status == "arrived"


def test_goal_tolerance_is_the_distance_at_which_a_waypoint_is_passed():
    rig = Rig(make_snapshot(), goal_tolerance=3.0, max_speed=1.5).set_goals((10, 6, 2), (12, -2, 2))
    distances = np.linalg.norm(rig.run_for(20)[:, POSITION] - (10, 6, 2), axis=1)
    assert rig.executive.status == "arrived"
    assert 1 < distances.min() < 3
