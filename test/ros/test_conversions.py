import numpy as np
import pytest
from rclpy.serialization import deserialize_message, serialize_message

from jmod2 import Camera, Obstacle
from jmod2.io.messages import camera_from_message, state_from_message
from jmod2_planner import OccupancyMap, Scan, Setpoint, Trajectory
from jmod2_planner.mapping.scan import HITS, ZONE_TYPES
from jmod2_planner.trajectory.generator import TrajectoryGenerator
from jmod2_planner.trajectory.limits import PlannerConfig, combine_limits
from jmod2_ros import conversions
from support import CAMERA

HEADER = conversions.make_header(1.8e9 + 0.25, "optical")
RNG = np.random.default_rng(0)


def serialize_round_trip(message):
    return deserialize_message(serialize_message(message), type(message))


def test_a_scan_survives_a_round_trip():
    scan = Scan(RNG.normal(size=(50, 3)), RNG.integers(1, 8, 50), 1.8e9 + 0.25, np.array([0.1, 0, 0]))
    decoded = conversions.scan_from_message(serialize_round_trip(conversions.make_scan_message(scan, HEADER)))
    assert np.allclose(decoded.points, scan.points)
    assert np.allclose(decoded.origin, scan.origin)
    assert np.array_equal(decoded.ray_types, scan.ray_types)
    assert decoded.stamp == scan.stamp


def test_a_map_update_survives_a_round_trip():
    occupancy_map = OccupancyMap()
    for update in (
        occupancy_map.create_snapshot(),
        occupancy_map.insert(RNG.normal(size=(50, 3)), (0, 0, 0)),
        occupancy_map.integrate_scan(Scan(RNG.normal(size=(5, 3)), np.uint8([HITS, *ZONE_TYPES]), 1.0), 9),
        occupancy_map.create_snapshot(),
    ):
        decoded = conversions.map_update_from_message(
            serialize_round_trip(conversions.make_map_update_message(update, "odom"))
        )
        assert all(np.array_equal(value, vars(update)[name]) for name, value in vars(decoded).items())


def test_a_subsampled_trajectory_is_within_centimetres_and_exact_at_its_endpoints():
    path = np.array([[0, 0, 2], [6, 0, 2], [9, 5, 3]], float)
    samples = TrajectoryGenerator(combine_limits(PlannerConfig())).plan_braking_along(
        Setpoint(path[0], np.array([6.0, 0, 0]), np.zeros(3), 0.0), path, 0.3
    )
    trajectory = Trajectory.from_samples(5.5, samples)
    decoded = conversions.trajectory_from_message(
        serialize_round_trip(conversions.make_trajectory_message(trajectory, "odom", "base"))
    )
    assert np.allclose(decoded.samples[[0, -1]], samples[[0, -1]])
    errors = [
        np.linalg.norm(decoded.sample(now).position - trajectory.sample(now).position) for now in 5.5 + trajectory.times
    ]
    assert max(errors[:7]) < 0.01
    assert max(errors) < 0.05


def test_obstacles_and_cameras_survive_a_round_trip():
    obstacles = [Obstacle((10.5, 20.5, 50.5, 90.5), 0.75, 6.0, 0.25)]
    assert (
        conversions.obstacles_from_message(
            serialize_round_trip(conversions.make_obstacles_message(obstacles, CAMERA, HEADER))
        )
        == obstacles
    )
    camera = Camera(752, 480, 300, 301, 370, 245, (-0.01, 0.03, -0.02, 0.005), "equidistant")
    assert camera_from_message(serialize_round_trip(conversions.make_camera_info_message(camera, HEADER))) == camera


def test_a_twist_is_rotated_from_the_body_frame_into_the_world_frame():
    message = conversions.make_odometry_message(np.eye(4), np.array([2.0, 0, 0]), HEADER, "base")
    message.pose.pose.orientation.z = 0.5**0.5
    message.pose.pose.orientation.w = 0.5**0.5
    state = state_from_message(message, engaged=True)
    assert [*state.velocity, state.yaw] == pytest.approx([0, 2, 0, np.pi / 2])
