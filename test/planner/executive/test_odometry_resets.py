from dataclasses import replace

import numpy as np
import pytest

from executive_rig import Rig, compute_speeds, make_snapshot
from jmod2_planner import State
from jmod2_planner.trajectory.samples import POSITION


@pytest.mark.parametrize(("shift", "yaw"), [((1.5, -1, 0.4), 0.0), ((0, 0, 0), 0.8)])
def test_brakes_on_its_velocity_after_an_odometry_reset_and_fails_with_a_reason(shift, yaw):
    rig = Rig(make_snapshot(), undulation=0).set_goals((34, 0, 2))
    rig.run_for(3)
    speed = np.linalg.norm(rig.state.velocity)
    position = rig.state.position + shift
    direction = np.array([np.cos(yaw), np.sin(yaw), 0])
    rig.state = State(position, speed * direction, yaw)
    rig.run_for(4)
    rig.run_for(1.2, until_end=False)
    assert rig.executive.summary == "failed: odometry_jumped"
    assert rig.is_at_rest
    assert rig.executive.map_sync.needs_new_map
    assert np.linalg.norm(np.cross(rig.state.position - position, direction)) < 0.3


@pytest.mark.parametrize("yaw", [0.0, np.pi / 2])
def test_retains_an_adjacent_obstacle_across_an_odometry_reset(yaw):
    rig = Rig(make_snapshot(((-0.2, 0.8, 0), (0.2, 1.2, 7))))
    shift = np.array([2.0, 0, 0])
    rig.run_for(0.2)
    rig.state = State(rig.state.position + shift, np.zeros(3), yaw)
    left = np.array([-np.sin(yaw), np.cos(yaw), 0])
    rig.run_for(1.2)
    assert rig.executive.map_sync.needs_new_map
    rig.replace_map(make_snapshot(), stamp=-np.inf)
    track = rig.set_goals(rig.state.position + 5 * left).run_for(12)
    assert rig.executive.status == "arrived"
    assert np.linalg.norm((track[:, POSITION] - shift - left)[:, :2], axis=1).min() > 0.85


def test_flies_through_a_small_correction_of_odometry():
    rig = Rig(make_snapshot()).set_goals((34, 0, 2))
    rig.run_for(3, reset_count=0)
    rig.state = replace(rig.state, position=rig.state.position + (0, 0.2, 0))
    track = rig.run_for(1, reset_count=1)
    assert compute_speeds(track[-50:]).min() > 4.5
    assert abs(track[-50, 1] - track[-51, 1]) == pytest.approx(0.2, abs=0.02)
    rig.run_for(10, reset_count=1)
    assert rig.executive.status == "arrived"


def test_replaces_the_map_but_keeps_the_mission_after_a_correction_of_over_half_the_padding():
    rig = Rig(make_snapshot(), padding=0.4).set_goals((34, 0, 2))
    rig.run_for(2, reset_count=0)
    rig.state = replace(rig.state, position=rig.state.position + (0, 0.3, 0))
    rig.run_for(4, reset_count=1)
    assert rig.executive.summary == "holding: odometry_jumped"
    rig.replace_map(make_snapshot(), stamp=-np.inf)
    rig.run_for(15, reset_count=1)
    assert rig.executive.status == "arrived"


def test_a_periodic_goal_does_not_restart_a_mission_after_a_reset():
    rig = Rig(make_snapshot())
    for second in range(8):
        if second == 2:
            rig.state = replace(rig.state, position=rig.state.position - (5, 0, 0))
        rig.set_goals((30, 0, 2)).run_for(1, until_end=False)
    assert rig.executive.summary == "failed: odometry_jumped"
