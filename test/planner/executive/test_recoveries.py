from dataclasses import replace

import numpy as np
import pytest

from executive_rig import BLOCK, ENCLOSURE, RESOLUTION, STEP, Rig, compute_speeds, make_snapshot
from jmod2.sim.vehicle import RADIUS
from jmod2_planner.executive.recovery_behaviors import DETOUR_WAIT, MIN_CLIMB_DISTANCE, PARALLAX_PERIOD
from jmod2_planner.mapping.voxel_hash import unpack_keys
from jmod2_planner.trajectory.samples import POSITION
from support import compute_box_distances, make_map_snapshot


@pytest.mark.parametrize(
    ("boxes", "goal", "reason"),
    [
        ([BLOCK], (10, 0, 2), "goal_blocked"),
        ([BLOCK], (5, 4, 30), "goal_outside_limits"),
        (ENCLOSURE, (10, 0, 2), "no_path"),
    ],
)
def test_fails_with_a_reason_on_an_unreachable_goal(boxes, goal, reason):
    rig = Rig(make_snapshot(*boxes)).set_goals(goal)
    track = rig.run_for(90)
    assert (rig.executive.status, rig.executive.reason) == ("failed", reason)
    assert compute_box_distances(track[:, POSITION], boxes).min() >= 0.7
    assert track[:, 2].max() <= 5.01


def test_backs_up_to_clear_a_false_obstacle_above_the_goal_and_arrives():
    rig = Rig(make_snapshot(((10, 0, 3.2), (10.2, 0.2, 3.4)))).set_goals((10, 0, 3))
    rig.run_for(6)
    assert np.linalg.norm(rig.state.position - (10, 0, 3)) < 1.5
    while rig.executive.status == "flying" and np.linalg.norm(rig.state.position - (10, 0, 3)) < 3:
        rig.run_for(0.1)
    rig.replace_map(make_snapshot())
    rig.run_for(10)
    assert rig.executive.status == "arrived"
    assert rig.recovery_names == {"back_up"}


def test_reduces_the_padding_when_every_exit_is_slightly_too_narrow():
    posts = [((x, y, 0), (x + 0.2, y + 0.2, 7)) for x, y in ((0.8, 0.6), (0.8, -1), (-0.6, 0.6), (-0.6, -1), (-1, 0))]
    rig = Rig(make_snapshot(*posts), start=(0.3, -0.1, 2)).set_goals((20, 0, 2))
    rig.run_for(2)
    assert rig.executive.reason == "no_path"
    assert compute_box_distances(rig.run_for(25)[:, POSITION], posts).min() >= 0.59
    assert rig.executive.status == "arrived"
    assert rig.recovery_names == {"lateral_scan", "reduce_padding"}


def test_arrives_by_a_climb_maneuver_when_the_direct_climb_is_unobserved():
    """The column between the vehicle and the goal stays unknown, as it does above a forward camera."""
    rig = Rig(remove_voxels(make_snapshot(), ((-1, -1, 2.6), (1, 1, 3.4)))).set_goals((0, 0, 4))
    track = rig.run_for(40)
    assert rig.executive.status == "arrived"
    assert "climb_maneuver" in rig.recovery_names
    assert np.linalg.norm(track[:, :2], axis=1).max() >= MIN_CLIMB_DISTANCE


def remove_voxels(snapshot, box):
    """`snapshot` with `box` unknown."""
    is_known = compute_box_distances((unpack_keys(snapshot.keys) + 0.5) * RESOLUTION, [box]) > 0
    return replace(snapshot, keys=snapshot.keys[is_known], labels=snapshot.labels[is_known])


def test_reaches_a_goal_straight_above():
    rig = Rig(make_snapshot()).set_goals((0, 0, 4))
    rig.run_for(40)
    assert rig.executive.status == "arrived"


def test_starts_a_climb_maneuver_when_stalled_below_the_goal():
    rig = Rig(make_snapshot()).set_goals((0, 0, 4))
    rig.run_for(4, position=(0, 0, 2), velocity=(0, 0, 0))
    assert rig.executive.recovery == "climb_maneuver"
    assert np.linalg.norm(rig.executive.path[-1, :2]) >= MIN_CLIMB_DISTANCE


def test_avoids_unobservable_space():
    rig = Rig(remove_voxels(make_snapshot(), BLOCK)).set_goals((20, 0, 2))
    assert compute_box_distances(rig.run_for(60)[:, POSITION], [BLOCK]).min() > RADIUS
    assert rig.executive.status == "arrived"
    assert "block_unobservable_space" in rig.recovery_names


def test_moves_sideways_and_vertically_when_unknown_space_blocks_the_path():
    rig = Rig(remove_voxels(make_snapshot(), ((0.8, -9, 0), (30, 9, 9)))).set_goals((20, 0, 2))
    extent = np.ptp(rig.run_for(1.5)[:, POSITION], axis=0)
    assert "gain_parallax" in rig.recovery_names
    assert extent[1:].min() > 0.15


def test_logs_the_wait_before_a_detour_with_its_duration():
    bounds = (-4, -16, 0), (16, 16, 7)
    rig = Rig(make_map_snapshot(*bounds), max_speed=2).set_goals((12, 0, 2))
    rig.run_for(1.5)
    rig.replace_map(make_map_snapshot(*bounds, ((6, -11, 0), (6.4, 11, 7))))
    rig.run_for(8)
    wait, resume = rig.executive.transitions[1:3]
    assert (wait.to_state, wait.reason, wait.recovery) == ("recovering", "no_path", "wait_before_detour")
    assert resume.time - wait.time == pytest.approx(DETOUR_WAIT, abs=0.2)


def test_recoveries_obey_max_speed():
    rig = Rig(make_snapshot(*ENCLOSURE), max_speed=0.2).set_goals((10, 0, 2))
    rig.executive._planner.global_planner._search = lambda *_: np.empty((0, 3))
    track = rig.run_for(6)
    assert rig.executive.reason == "no_path"
    assert 0.1 < compute_speeds(track).max() < 0.22


def test_a_repeated_move_for_parallax_is_longer():
    rig = Rig(make_map_snapshot((-4, -6, 0), (1, 6, 7)), free_start_radius=0.3).set_goals((2.2, 0, 2))
    lengths = []
    for _ in range(2):
        track = rig.run_for(PARALLAX_PERIOD)[-round(PARALLAX_PERIOD / STEP) :]
        lengths.append(np.ptp(track[:, 1]))
    assert lengths[1] > 1.5 * lengths[0] > 0.3
