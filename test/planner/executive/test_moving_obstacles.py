import math

import numpy as np
import pytest

from executive_rig import STEP, Rig, compute_speeds
from jmod2_planner import MovingObstacles, PlannerConfig, Status
from jmod2_planner.executive import progress
from jmod2_planner.executive.track_buffer import TRACK_TIMEOUT, TrackBuffer
from jmod2_planner.mapping.scan import FREE
from jmod2_planner.trajectory.following import MIN_GAP
from jmod2_planner.trajectory.odometry_monitor import FrameReset
from jmod2_planner.trajectory.prediction import MOVING_MARGIN
from jmod2_planner.trajectory.samples import ACCELERATION, POSITION, YAW
from support import make_map_snapshot
from traffic_rig import VAN, WALKER, Traffic, fly_through_traffic, make_approaching_walker, make_receding_van

CONFIG = PlannerConfig()
CLEARANCE = CONFIG.padding + MOVING_MARGIN  # m
START = 0, 0, 2
GOAL = 24, 0, 2
OPEN_SPACE = make_map_snapshot((-5, -7, 0.4), (27, 7, 5.4))
WALLS = ((-2, -1.8, 0), (27, -1.6, 3.6)), ((-2, 1.6, 0), (27, 1.8, 3.6))
CORRIDOR = make_map_snapshot((-2, -1.6, 0), (27, 1.6, 3.6), *WALLS)
LOW_CEILING = 2.6  # m
APPROACHING_WALKER = (9, 0.1), (-1.5, 0), WALKER


def make_rig(snapshot, *boxes, **parameters):
    rig = Rig(snapshot, START, **parameters)
    rig.traffic = Traffic.from_boxes(*boxes)
    return rig


def compute_min_distance(rig):
    return min(rig.traffic.compute_distance(row[POSITION], STEP * (index + 2)) for index, row in enumerate(rig.track))


def create_tracks(stamp):
    return Traffic.from_boxes(((5, 0), (0, 1), VAN)).create_exact_tracks(stamp)


def test_tracks_far_from_the_path_change_no_setpoint():
    expected = Rig(OPEN_SPACE).set_goals(GOAL).run_for(3)
    assert np.array_equal(make_rig(OPEN_SPACE, ((10, 30), (1, 0), VAN)).set_goals(GOAL).run_for(3), expected)


def test_an_empty_update_causes_no_replanning():
    rig = Rig(OPEN_SPACE).set_goals(GOAL)
    rig.run_for(STEP)
    rig.executive.update_moving_obstacles(MovingObstacles.create_empty(rig.now))
    assert rig.executive.update_trajectory(rig.now, is_engaged=True) is rig.trajectory


@pytest.mark.parametrize("seed", range(6))
def test_keeps_the_clearance_and_the_limits_among_obstacles_on_collision_courses(seed):
    rng = np.random.default_rng(seed)
    boxes = []
    for x in (10, 15, 20):
        heading = rng.uniform(0.25, 1.75) * math.pi
        velocity = rng.uniform(1, 3) * np.array([math.cos(heading), math.sin(heading)])
        encounter_time = 1 + x / CONFIG.max_speed
        boxes.append(((x, 0) - velocity * encounter_time, velocity, rng.uniform((0.3, 0.3, 0.9), (1.2, 1.2, 1.3))))
    rig = make_rig(OPEN_SPACE, *boxes, max_altitude=(LOW_CEILING, 5)[seed % 2]).set_goals(GOAL)
    track = rig.run_for(30)
    assert rig.executive.status is Status.ARRIVED
    assert compute_min_distance(rig) > CLEARANCE
    assert np.linalg.norm(track[:, ACCELERATION], axis=1).max() <= CONFIG.max_acceleration + 1e-6
    assert np.linalg.norm(np.diff(track[:, ACCELERATION], axis=0), axis=1).max() <= CONFIG.max_jerk * STEP + 0.1
    assert np.abs(np.diff(np.unwrap(track[:, YAW]))).max() <= CONFIG.max_yaw_rate * STEP + 1e-6
    assert (rig.executive.map_sync.distance_field.query_points(track[:, POSITION])[1] == FREE).all()


def test_climbs_over_a_vehicle_that_is_too_long_to_wait_for():
    rig = make_rig(OPEN_SPACE, ((13, 0), (0, 0.5), (1, 30, 1.1))).set_goals(GOAL)
    rig.run_for(12)
    assert rig.executive.status is Status.ARRIVED
    assert compute_min_distance(rig) > CLEARANCE


def test_follows_a_van_that_it_cannot_pass():
    rig = make_rig(CORRIDOR, ((8, 0), (2, 0), (2.5, 1, 1.25)), max_altitude=LOW_CEILING).set_goals(GOAL)
    track = rig.run_for(10)
    assert track[-1, 0] > 12
    assert compute_min_distance(rig) > CLEARANCE


@pytest.mark.parametrize("heading", [0, 0.15])
def test_stays_behind_a_van_that_is_heading_for_the_goal(heading):
    velocity = 2 * np.array([math.cos(heading), math.sin(heading)])
    rig = make_rig(OPEN_SPACE, (GOAL[:2] - 7 * velocity, velocity, (2.5, 1, 1.25))).set_goals(GOAL)
    track = rig.run_for(20)
    van_positions = np.array([rig.traffic.compute_positions(STEP * index)[0] for index in range(len(track))])
    assert rig.executive.status is Status.ARRIVED
    assert (van_positions[:, 0] - track[:, 0]).min() > 2.5 + MIN_GAP / 2


@pytest.mark.parametrize(("goal", "lane_y"), [(GOAL, 7), ((24, 0, 4.5), 0)])
def test_overtakes_a_van_whose_lane_misses_the_goal(goal, lane_y):
    rig = make_rig(OPEN_SPACE, ((8, lane_y), (1, 0), (2.5, 1, 1.25))).set_goals(goal)
    rig.run_for(9)
    assert rig.executive.status is Status.ARRIVED


def test_waits_with_a_reason_beyond_the_stall_timeout_and_then_resumes(monkeypatch):
    monkeypatch.setattr(progress, "STALL_TIMEOUT", 4.0)
    rig = make_rig(CORRIDOR, ((6, 0), (0, 0), VAN), max_altitude=LOW_CEILING).set_goals((12, 0, 2))
    rig.run_for(10)
    assert rig.executive.summary == "holding: moving_obstacle"
    rig.traffic = None
    rig.run_for(TRACK_TIMEOUT + 6)
    assert rig.executive.status is Status.ARRIVED


def test_yaws_towards_a_van_that_waits_beside_the_course():
    rig = make_rig(CORRIDOR, ((14, 8), (0, 0), VAN), max_altitude=LOW_CEILING).set_goals(GOAL)
    # The van could reach the course until its bearing is 36°, which is 11° more than `MAX_OBSTACLE_ANGLE`.
    assert math.degrees(rig.run_for(6)[:, YAW].max()) == pytest.approx(11, abs=4)


@pytest.mark.parametrize(("goals", "status"), [([], Status.IDLE), ([START], Status.ARRIVED)])
def test_a_hover_gives_way_and_returns(goals, status):
    rig = make_rig(OPEN_SPACE, APPROACHING_WALKER).set_goals(*goals)
    rig.run_for(6, until_end=False)
    assert rig.executive.recovery == "give_way"
    assert rig.executive.status is status
    track = rig.run_for(12, until_end=False)
    assert compute_min_distance(rig) > CLEARANCE
    assert math.dist(track[-1, POSITION], START) < CONFIG.goal_tolerance
    assert rig.executive.recovery == ""


def test_a_hover_gives_way_only_through_observed_space():
    rig = make_rig(make_map_snapshot((-1, -1, 1), (1, 6, 3)), ((9, 0.5), (-1.5, 0), WALKER))
    track = rig.run_for(7)
    assert track[:, 1].min() > -0.01
    assert np.abs(track[:, 0]).max() < 1
    assert compute_min_distance(rig) > CLEARANCE


def test_a_hover_ignores_a_walker_who_passes_at_a_distance():
    assert compute_speeds(make_rig(OPEN_SPACE, ((6, 3), (-1.5, 0), WALKER)).run_for(4)).max() == 0


def test_a_hover_outside_the_altitude_limits_does_not_give_way():
    assert compute_speeds(make_rig(OPEN_SPACE, APPROACHING_WALKER, min_altitude=3).run_for(4)).max() == 0


@pytest.mark.parametrize("make_traffic", [make_receding_van, make_approaching_walker])
def test_keeps_the_padding_with_degraded_tracks(make_traffic):
    result = fly_through_traffic(make_traffic(np.random.default_rng(0)), 0)
    assert result.has_arrived
    assert result.min_distance > CONFIG.padding


@pytest.mark.parametrize(("age", "is_current"), [(TRACK_TIMEOUT - 0.1, True), (TRACK_TIMEOUT + 0.1, False)])
def test_tracks_are_extrapolated_until_the_timeout(age, is_current):
    buffer = TrackBuffer()
    buffer.replace_obstacles(create_tracks(10.0))
    assert (buffer.create_prediction(10 + age, CONFIG.padding) is not None) == is_current


@pytest.mark.parametrize(("stamp", "expected"), [(9.9, 10.0), (0.0, 0.0)])
def test_a_late_update_is_ignored_unless_the_clock_has_restarted(stamp, expected):
    buffer = TrackBuffer()
    buffer.replace_obstacles(create_tracks(10.0))
    buffer.replace_obstacles(create_tracks(stamp))
    assert buffer.obstacles.stamp == expected


def test_an_odometry_reset_transforms_the_tracks_and_rejects_earlier_ones():
    buffer = TrackBuffer()
    buffer.replace_obstacles(create_tracks(0.0))
    buffer.apply_frame_reset(FrameReset(np.zeros(3), np.array([1.0, 0, 0]), math.pi / 2, 0.2))
    buffer.replace_obstacles(create_tracks(0.1))
    assert buffer.obstacles.positions[0] == pytest.approx((1, 5, VAN[2]), abs=1e-6)
    assert buffer.obstacles.velocities[0] == pytest.approx((-1, 0, 0), abs=1e-4)
    assert buffer.obstacles.half_extents[0] == pytest.approx((VAN[1], VAN[0], VAN[2]))
