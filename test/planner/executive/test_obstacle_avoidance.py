from dataclasses import replace

import numpy as np
import pytest

from executive_rig import BLOCK, ENCLOSURE, Rig, compute_speeds, make_empty_update, make_snapshot
from jmod2_planner.mapping import cable_tracks
from jmod2_planner.mapping.scan import ASSUMED_FREE, CABLE, HIGH_RISK, MEDIUM_RISK, UNKNOWN
from jmod2_planner.mapping.speed_zones import ZONE_SETTINGS
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.trajectory.samples import ACCELERATION, POSITION
from support import compute_box_distances, make_map_snapshot


def test_every_trajectory_ends_at_rest_in_observed_space():
    rig = Rig(make_map_snapshot((-3, -3, 0), (12, 3, 7))).set_goals((40, 0, 2))
    for _ in range(60):
        rig.run_for(0.1)
        assert rig.trajectory.positions[:, 0].max() < 12
        assert not rig.trajectory.velocities[-1].any()
        assert not rig.trajectory.accelerations[-1].any()
    assert rig.state.position[0] > 9


@pytest.mark.parametrize("degrees", [20, 45, 90])
def test_approaches_unknown_space_but_stops_a_margin_before_it(degrees):
    rig = Rig(make_map_snapshot((-3, -8, 0), (36, 2, 7)))
    angle = np.radians(degrees)
    track = rig.set_goals((30 * np.cos(angle), 30 * np.sin(angle), 2)).run_for(8)
    assert track[:, 1].max() > 0.8
    assert track[:, 1].max() < 2 - 0.5


def test_keeps_headroom_below_unknown_space_at_speed():
    snapshot = make_map_snapshot((-3, -8, 0), (36, 8, 2.4))
    track = Rig(snapshot, start=(0, 0, 1.4), undulation=0).set_goals((30, 0, 2.2)).run_for(8)
    assert track[:, 0].max() > 10
    assert track[compute_speeds(track) > 3, 2].max() < 2.4 - 0.5


@pytest.fixture
def lasting_cable_tracks(monkeypatch):
    """Perception would report the cable in many frames."""
    monkeypatch.setattr(cable_tracks, "MIN_LIFETIME", cable_tracks.MAX_LIFETIME)


def test_passes_slowly_under_a_cable_and_fast_elsewhere(lasting_cable_tracks):
    keys = pack_keys(np.floor(np.linspace((15, -8, 4.5), (15, 8, 4.5), 60) / 0.2))
    snapshot = replace(make_snapshot(), zone_keys=keys, zone_types=np.full(len(keys), CABLE, np.uint8))
    track = Rig(snapshot).set_goals((30, 0, 2)).run_for(15)
    speeds = compute_speeds(track)
    assert speeds[np.abs(track[:, 0] - 15) < 0.5].max() < ZONE_SETTINGS[CABLE].speed + 0.3
    assert speeds[track[:, 0] > 20].max() > 4


def test_is_slow_before_a_collision_risk_and_just_after_it(monkeypatch):
    # Perception would renew the zone with every frame.
    monkeypatch.setitem(ZONE_SETTINGS, MEDIUM_RISK, ZONE_SETTINGS[MEDIUM_RISK]._replace(lifetime=np.inf))
    keys = pack_keys(np.floor(np.linspace((15, -8, 2), (15, 8, 2), 80) / 0.2))
    snapshot = replace(make_snapshot(), zone_keys=keys, zone_types=np.full(len(keys), MEDIUM_RISK, np.uint8))
    track = Rig(snapshot, undulation=0).set_goals((30, 0, 2)).run_for(12)
    speeds = compute_speeds(track)
    assert speeds[(track[:, 0] > 14) & (track[:, 0] < 16.8)].max() < ZONE_SETTINGS[MEDIUM_RISK].speed + 0.4
    assert speeds[track[:, 0] > 20].max() > 4


@pytest.mark.parametrize(("start_height", "goal_height", "expected"), [(4.5, 1.5, (3.0, 3.7)), (1.5, 4.5, (5.0, 6.0))])
def test_descends_more_slowly_than_it_climbs(start_height, goal_height, expected):
    track = Rig(make_snapshot(), start=(0, 0, start_height)).set_goals((24, 0, goal_height)).run_for(6)
    assert expected[0] < compute_speeds(track).max() < expected[1]


def test_bends_away_from_a_high_risk_beside_its_path(monkeypatch):
    monkeypatch.setitem(ZONE_SETTINGS, HIGH_RISK, ZONE_SETTINGS[HIGH_RISK]._replace(lifetime=np.inf))
    keys = pack_keys(np.floor(np.mgrid[9.7:10.4:0.2, 0.3:0.8:0.2, 1.7:2.4:0.2].reshape(3, -1).T / 0.2))
    snapshot = replace(make_snapshot(), zone_keys=keys, zone_types=np.full(len(keys), HIGH_RISK, np.uint8))
    rig = Rig(snapshot, undulation=0).set_goals((20, 0, 2))
    track = rig.run_for(12)
    is_beside = np.abs(track[:, 0] - 10) < 0.3
    assert track[is_beside, 1].max() < -0.2
    assert rig.executive.status == "arrived"


def test_a_high_risk_below_does_not_bend_the_path_above_its_altitude_bound(monkeypatch):
    monkeypatch.setitem(ZONE_SETTINGS, HIGH_RISK, ZONE_SETTINGS[HIGH_RISK]._replace(lifetime=np.inf))
    keys = pack_keys(np.floor(np.mgrid[6.1:14:0.2, -0.3:0.4:0.2, 4.1:4.4:0.2].reshape(3, -1).T / 0.2))
    snapshot = replace(make_snapshot(), zone_keys=keys, zone_types=np.full(len(keys), HIGH_RISK, np.uint8))
    track = Rig(snapshot, start=(0, 0, 4.6), undulation=0).set_goals((20, 0, 4.6)).run_for(12)
    assert track[:, 2].max() < 4.85


def approach_cable(distance):
    """The track from the moment at which a cable appears `distance` [m] ahead at full speed, with x from the cable."""
    rig = Rig(make_snapshot(), start=(-6, 0, 2), undulation=0).set_goals((30, 0, 2))
    start_index = len(rig.run_for(3))
    x = rig.state.position[0] + distance
    keys = pack_keys(np.floor(np.linspace((x, -8, 2), (x, 8, 2), 60) / 0.2))
    rig.replace_map(replace(make_snapshot(), zone_keys=keys, zone_types=np.full(len(keys), CABLE, np.uint8)))
    track = rig.run_for(3)[start_index:]
    track[:, 0] -= x
    return track[track[:, 0] < 0]


def test_brakes_gently_near_a_cable_so_that_it_stays_in_view(lasting_cable_tracks):
    track = approach_cable(9)
    assert track[track[:, 0] > -4, ACCELERATION].min() > -3.2


def test_brakes_below_the_speed_of_a_cable_zone_if_hard_braking_hides_the_cable(lasting_cable_tracks):
    assert compute_speeds(approach_cable(4.3)).min() < ZONE_SETTINGS[CABLE].speed - 0.25


def test_keeps_more_clearance_from_overhead_obstacles_than_from_the_ground():
    boxes = [((-8, -8, 0), (36, 8, 0.2)), ((8, -8, 3.4), (22, 8, 7))]
    track = Rig(make_snapshot(*boxes), start=(0, 0, 1.8)).set_goals((30, 0, 1.8)).run_for(15)
    assert track[np.abs(track[:, 0] - 15) < 4, 2].max() < 1.6


@pytest.mark.parametrize("lateral_offset", [-0.2, 0.0, 0.2])
def test_evades_a_pole_that_appears_too_late_to_stop_for(lateral_offset):
    rig = Rig(make_snapshot(), start=(-6, 0, 2), max_speed=7).set_goals((34, 0, 2))
    while rig.state.position[0] < 8:
        rig.run_for(0.1)
    x = round(rig.state.position[0] + 5)
    speed = np.linalg.norm(rig.state.velocity)
    pole = (x, lateral_offset, 0), (x + 0.2, lateral_offset + 0.2, 7)
    assert speed**2 / 10 > x - rig.state.position[0] - 0.7
    rig.replace_map(make_snapshot(pole))
    assert compute_box_distances(rig.run_for(15)[:, POSITION], [pole]).min() > 0.6
    assert rig.executive.status == "arrived"


def test_slows_for_a_gap_when_it_is_too_late_to_turn_onto_a_better_path():
    rig = Rig(make_snapshot(), start=(-6, 0, 2), max_speed=7).set_goals((34, 0, 2))
    while rig.state.position[0] < 8:
        rig.run_for(0.1)
    x = round(rig.state.position[0]) + 6
    boxes = [((x, 0.4, 0), (x + 0.4, 0.8, 7)), ((x + 2, -2.4, 0), (x + 2.4, -1.2, 7))]
    rig.replace_map(make_snapshot(*boxes))
    assert compute_box_distances(rig.run_for(10)[:, POSITION], boxes).min() > 0.8
    assert rig.executive.status == "arrived"


def test_moves_out_of_the_padding():
    rig = Rig(make_snapshot(BLOCK), start=(8.55, 0, 2)).set_goals((20, 0, 2))
    assert compute_box_distances(rig.run_for(25)[:, POSITION], [BLOCK]).min() >= 0.4
    assert rig.executive.status == "arrived"


def test_backs_out_of_a_dead_end():
    rig = Rig(make_snapshot(*ENCLOSURE[1:]), start=(10, 0, 2)).set_goals((25, 0, 2))
    assert rig.run_for(40)[:, 0].min() < 7
    assert rig.executive.status == "arrived"


@pytest.mark.parametrize("stop_to_replan", [False, True])
def test_only_the_papers_policy_stops_for_a_new_obstacle(stop_to_replan):
    rig = Rig(make_snapshot(), max_speed=1, stop_to_replan=stop_to_replan).set_goals((20, 0, 2))
    wall = ((12, -2, 0), (12.4, 2, 7))
    start_index = len(rig.run_for(4))
    rig.replace_map(make_snapshot(wall))
    track = rig.run_for(30)[start_index:]
    assert rig.executive.status == "arrived"
    assert compute_box_distances(track[:, POSITION], [wall]).min() >= 0.7
    assert (compute_speeds(track[:100]).min() < 0.3) == stop_to_replan


@pytest.mark.parametrize(("radius", "expected_label"), [(0.5, UNKNOWN), (1.0, ASSUMED_FREE)])
def test_free_start_radius_bounds_the_space_that_is_assumed_free(radius, expected_label):
    rig = Rig(replace(make_empty_update(0, 0.0), is_snapshot=True), free_start_radius=radius)
    rig.run_for(0.1)
    assert rig.executive.map_sync.distance_field.query_points(np.array([0.7, 0.1, 2.1]))[1] == expected_label
