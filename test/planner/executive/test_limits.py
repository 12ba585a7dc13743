import numpy as np
import pytest

from executive_rig import BLOCK, STEP, Rig, compute_speeds, make_snapshot
from jmod2_planner import AutopilotLimits
from jmod2_planner.mapping.fence import Circle, Fence, Polygon
from jmod2_planner.trajectory.samples import ACCELERATION, ACCELERATION_X, POSITION, VELOCITY
from support import compute_box_distances


@pytest.mark.parametrize("seed", range(5))
def test_arrives_within_every_limit(seed):
    corners = np.round(np.random.default_rng(seed).uniform((4, -7), (26, 7), (14, 2)) * 5) / 5
    boxes = [((x, y, 0), (x + 0.4, y + 0.4, 7)) for x, y in corners]
    rig = Rig(make_snapshot(*boxes), max_speed=5, max_acceleration=4).set_goals((30, 0, 4))
    track = rig.run_for(20)
    assert rig.executive.status == "arrived"
    assert compute_box_distances(track[:, POSITION], boxes).min() >= 0.7
    assert 4 < compute_speeds(track).max() < 5.1
    assert np.linalg.norm(track[:, ACCELERATION], axis=1).max() < 4.05
    assert track[:, 2].min() >= 1
    assert track[:, 2].max() <= 5


@pytest.mark.parametrize("max_acceleration", [5, 10])
def test_at_speed_it_never_pitches_the_camera_down_by_over_15_degrees(max_acceleration):
    track = (
        Rig(make_snapshot(), start=(-6, 0, 2), max_speed=9, max_acceleration=max_acceleration)
        .set_goals((34, 0, 2))
        .run_for(10)
    )
    assert compute_speeds(track).max() > 8
    assert np.degrees(np.arctan2(track[compute_speeds(track) > 4.5, ACCELERATION_X], 9.81)).max() < 15


def test_keeps_inside_the_geofence_and_holds_outside_it():
    wall = ((10, -8, 0), (10.2, 1, 7))
    fence = (-5, -7, 35, 3)
    rig = Rig(make_snapshot(wall), start=(0, -5, 2), geofence=fence).set_goals((20, -5, 2))
    assert rig.run_for(25)[:, 1].max() < 3
    assert rig.executive.status == "arrived"
    rig = Rig(make_snapshot(), start=(0, 5, 2), geofence=fence).set_goals((20, 0, 2))
    assert not compute_speeds(rig.run_for(1)).any()
    assert rig.executive.reason == "outside_geofence"


@pytest.mark.parametrize("seed", range(4))
def test_keeps_the_lower_of_its_own_and_the_autopilots_limits(seed):
    rng = np.random.default_rng(seed)
    acceleration, jerk, climb_speed = rng.uniform((1.5, 2, 0.3), (4, 10, 1))
    rig = Rig(make_snapshot(BLOCK), max_jerk=7.0)
    limits = {"max_speed": 4, "max_acceleration": acceleration, "max_jerk": jerk, "max_climb_speed": climb_speed}
    rig.executive.set_limits(rig.executive.config, AutopilotLimits(**limits, max_vertical_acceleration=0.9))
    track = rig.set_goals((25, 0, 4.5)).run_for(30)
    assert rig.executive.status == "arrived"
    assert 3 < compute_speeds(track).max() < 4.1
    assert track[:, VELOCITY][:, 2].max() < 1.05 * climb_speed
    assert np.linalg.norm(track[:, ACCELERATION], axis=1).max() < 1.01 * acceleration
    assert np.abs(track[:, ACCELERATION][:, 2]).max() < 0.91
    assert np.linalg.norm(np.diff(track[::5, ACCELERATION], axis=0), axis=1).max() / (5 * STEP) < 1.01 * min(jerk, 7)
    assert track[:, 0].max() < 25.15


def test_flies_around_an_exclusion_zone_inside_a_concave_fence():
    outline = Polygon(vertices=[(-5, -7), (30, -7), (30, 7), (12, 7), (12, -1), (8, -1), (8, 7), (-5, 7)])
    fence = Fence(zones=[outline, Circle(center=(18, 0), radius=2, is_inclusion=False)], max_z=3.5)
    rig = Rig(make_snapshot(), start=(0, 3, 2))
    rig.executive.set_limits(rig.executive.config, AutopilotLimits(fence=fence))
    track = rig.set_goals((26, 2, 2.5)).run_for(30)
    assert rig.executive.status == "arrived"
    offsets = [(x, y, 0) for x in (-0.7, 0.7) for y in (-0.7, 0.7)]
    assert all(fence.allows_position(position + offset) for position in track[::5, POSITION] for offset in offsets)
    for goal in (18, 0, 2), (26, 2, 4.5):
        rig.set_goals(goal).run_for(15)
        assert rig.executive.summary == "failed: goal_outside_limits"
    assert np.array(rig.track)[:, 2].max() < 3.1
