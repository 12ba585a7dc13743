import math

import numpy as np
import pytest
from autopilot_rig import Rig
from scipy.spatial.transform import Rotation

from jmod2.autopilot.obstacle_distance import UNKNOWN_DISTANCE, LevelScan, ObstacleDistanceEncoder, encode_distances
from jmod2.autopilot.protocol import ARDUPILOT, PX4
from jmod2.autopilot.status import IN_AIR, ON_GROUND, AutopilotStatus, OdometrySample
from jmod2.geometry.poses import make_pose

BEARINGS = np.radians(np.arange(-180, 180, 5))


def make_scan(ranges_by_degrees, stamp=0.0):
    ranges = np.array([ranges_by_degrees.get(degrees, math.nan) for degrees in range(-180, 180, 5)])
    return LevelScan(stamp, BEARINGS, ranges, 15.0)


def list_known_distances(obstacles):
    return {index: distance for index, distance in enumerate(obstacles.distances) if distance != UNKNOWN_DISTANCE}


def test_sectors_run_clockwise_in_centimetres_and_unseen_ones_are_unknown():
    obstacles = encode_distances(make_scan({0: 3.0, 90: 2.0, -10: math.inf, -90: 0.0, -180: -math.inf}))
    assert list_known_distances(obstacles) == {0: 300, 54: 200, 2: 1499, 18: 11, 36: 11}
    assert obstacles.max_distance == 1500


def test_a_sector_with_an_unknown_ray_is_never_free():
    scan = LevelScan(0.0, np.radians([-1, 1, -4, -6]), np.array([math.inf, math.nan, 4.0, math.nan]), 15.0)
    assert list_known_distances(encode_distances(scan)) == {1: 400}


def make_encoder(landed_state):
    """The vehicle flies along x at 2.5 m/s, and turns left by 10° in 0.2 s."""
    encoder = ObstacleDistanceEncoder(AutopilotStatus(landed_state=landed_state))
    for stamp in (0.0, 0.2):
        pose = make_pose((2.5 * stamp, 0, 0), Rotation.from_euler("z", 50 * stamp, degrees=True).as_matrix())
        encoder.add_odometry(OdometrySample(stamp, pose, np.array([2.5, 0, 0])))
    return encoder


def test_a_scan_is_moved_to_the_newest_pose():
    assert list_known_distances(make_encoder(IN_AIR).encode_scan(make_scan({0: 3.0}), 0.2)) == {2: 250}


def encode_at_rest(profile, scan):
    encoder = ObstacleDistanceEncoder(AutopilotStatus(profile, landed_state=IN_AIR, collision_margin=2.0))
    encoder.add_odometry(OdometrySample(0.0, np.eye(4), np.zeros(3)))
    return list_known_distances(encoder.encode_scan(scan, 0.0))


@pytest.mark.parametrize(
    ("degrees", "distance", "expected"), [(-10, 4.0, 400), (-25, 2.0, 200), (-10, 7.0, 900), (-60, 2.0, 900)]
)
def test_px4s_sector_ahead_has_the_range_of_any_obstacle_in_the_corridor(degrees, distance, expected):
    distances = encode_at_rest(PX4, make_scan({0: 9.0, degrees: distance}))
    assert distances == {0: expected, -degrees // 5: 100 * distance}


def test_only_px4_gets_a_frontier_that_is_nearer_than_the_range_ahead_as_unknown():
    scan = make_scan({0: 6.0, -60: 3.0, -90: 7.0})._replace(is_frontier=True)
    assert encode_at_rest(PX4, scan) == {0: 600, 18: 700}
    assert encode_at_rest(ARDUPILOT, scan) == {0: 600, 12: 300, 18: 700}


@pytest.mark.parametrize(
    ("distance", "is_frontier", "expected"), [(0.5, True, 200), (0.5, False, 147), (1.9, False, 191)]
)
def test_px4_backs_away_slowly_from_an_obstacle_and_not_from_a_frontier(distance, is_frontier, expected):
    scan = make_scan({0: 6.0, -20: distance})._replace(is_frontier=is_frontier)
    assert encode_at_rest(PX4, scan) == {0: expected, 4: expected}


def test_an_old_scan_is_not_sent():
    assert make_encoder(IN_AIR).encode_scan(make_scan({0: 3.0}, stamp=-1.0), 0.2) is None


def test_the_ground_does_not_prevent_arming():
    assert not list_known_distances(make_encoder(ON_GROUND).encode_scan(make_scan({0: 0.3}), 0.2))


@pytest.mark.parametrize(("name", "half_width"), [("px4", 0.2), ("ardupilot", 5.0)], ids=["trunk", "wall"])
def test_the_mock_stops_short_with_the_stick_held_forward(name, half_width):
    rig = Rig(name)
    rig.modes.parameters |= {"CP_DIST": 2.0, "MPC_VEL_MANUAL": 3.0, "PRX1_TYPE": 2, "LOIT_SPEED_MS": 3.0}
    rig.modes.parameters["PRX_FILT"] = 2.0
    rig.run_for(3)
    rig.link.send_obstacle_distances(encode_distances(make_scan({})))
    rig.run_for(0.1)
    rig.autopilot.take_off()
    rig.run_for(6, until=lambda: rig.autopilot.landed_state == IN_AIR)
    assert rig.link.status.has_collision_prevention
    assert rig.link.status.collision_margin == (2 if name == "px4" else 0)
    rig.autopilot.push_stick()
    for _ in range(35):
        x, y, _ = rig.vehicle.position
        in_view = np.abs(BEARINGS) < 0.6
        is_hit = np.abs(y + (7 - x) * np.tan(BEARINGS)) < half_width + (7 - x) * math.radians(2.5)
        ranges = np.where(in_view, np.where(is_hit, (7 - x) / np.cos(BEARINGS), math.inf), math.nan)
        rig.link.send_obstacle_distances(encode_distances(LevelScan(0.0, BEARINGS, ranges, 15.0)))
        rig.run_for(0.2, is_link_alive=False)
    rig.close()
    assert 4 < rig.vehicle.position[0] < 6
    assert rig.speed < 0.3
