"""The real move_group, where it is installed. With -s, each flight prints its summary."""

import re
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from ament_index_python import get_packages_with_prefixes
from mock_move_group import COLLISION_RADIUS, FAILURE, WALL, list_invalid_requests, make_request
from moveit_msgs import msg, srv
from nav_msgs.msg import Odometry
from octomap_msgs.msg import Octomap
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

from firmware_run import run_process
from jmod2.geometry.poses import make_pose
from jmod2.io.messages import vector_from_message
from jmod2_planner import OccupancyMap, PlannerConfig
from jmod2_ros import conversions
from jmod2_ros.moveit import make_scene_request
from support import ROOT, compute_box_distances, list_voxel_centres

pytestmark = pytest.mark.skipif(
    not (shutil.which("ros2") and "moveit_ros_move_group" in get_packages_with_prefixes()),
    reason="move_group is not installed",
)
requires_moveit_py = pytest.mark.skipif(not find_spec("moveit"), reason="moveit_py is not installed")
PATH_ROW = re.compile(r"^[-\d. ]+$", re.MULTILINE)
START = 0.0, 0.0, 2.0
CLEARANCE_TOLERANCE = 0.05  # m; MoveIt checks a path at discrete states
FOREST_SEEDS = range(11000, 11010)
FLIGHT_SUMMARY = re.compile(r"^Arrived.*", re.MULTILINE | re.DOTALL)
# The wall's face, as a sensor at START sees it.
WALL_POINTS = list_voxel_centres((5, -3, 0), (5.2, 3, 6))


def launch_move_group(graph, *arguments):
    return run_process(["ros2", "launch", "jmod2_ros", "moveit.launch.xml", *arguments], graph.directory / "move_group")


def make_sensor_callback(graph, topic, world_frame="odom", body_frame="base_link"):
    """A function that publishes the vehicle's pose at START, and the wall's cloud in the body frame."""
    tf_publisher = graph.node.create_publisher(TFMessage, "/tf", 10)
    cloud_publisher = graph.node.create_publisher(PointCloud2, topic, 1)

    def publish_sensors():
        now = graph.get_time()
        header = conversions.make_header(now, world_frame)
        transform = conversions.make_transform_message(make_pose(START, np.eye(3)), header, body_frame)
        tf_publisher.publish(TFMessage(transforms=[transform]))
        cloud_publisher.publish(
            conversions.make_cloud_message(WALL_POINTS - START, conversions.make_header(now, body_frame))
        )

    return publish_sensors


def wait_for_scene_map(graph, on_poll):
    """The planning scene's `OctomapWithPose`, once that has an occupied voxel."""
    request = srv.GetPlanningScene.Request()
    request.components.components = msg.PlanningSceneComponents.OCTOMAP
    client = graph.node.create_client(srv.GetPlanningScene, "get_planning_scene")
    graph.wait_until(client.service_is_ready)
    futures = [client.call_async(request)]

    def has_map():
        if not futures[-1].done():
            return False
        if futures[-1].result().scene.world.octomap.octomap.data:
            return True
        futures.append(client.call_async(request))
        return False

    graph.wait_until(has_map, on_poll)
    return futures[-1].result().scene.world.octomap


def assert_map_holds_the_wall(map_with_pose):
    points = conversions.map_from_message(map_with_pose.octomap).get_occupied_points()
    assert {*map(tuple, points.round(1))} == {*map(tuple, WALL_POINTS.round(1))}


def assert_path_clears_the_wall(path):
    assert path[[0, -1]] == pytest.approx(np.array([START, (10, 0, 2)]), abs=0.01)
    assert compute_box_distances(path, [((5, -3, 0), (5.2, 3, 6))]).min() > COLLISION_RADIUS - CLEARANCE_TOLERANCE


def test_our_cloud_appears_in_the_planning_scene_in_the_frames_of_the_launch_arguments(graph):
    with launch_move_group(graph, "point_cloud:=true", "world_frame:=map", "body_frame:=body"):
        map_with_pose = wait_for_scene_map(graph, make_sensor_callback(graph, "points", "map", "body"))
    assert map_with_pose.header.frame_id == "map"
    assert_map_holds_the_wall(map_with_pose)


def test_move_group_plans_around_our_map_and_rejects_what_the_mock_rejects(graph):
    occupancy_map = OccupancyMap(0.2)
    occupancy_map.insert(list_voxel_centres(*WALL), START)
    scene_request = make_scene_request(
        conversions.make_octomap_message(occupancy_map, conversions.make_header(0, "odom"))
    )

    def plan_motion(request):
        request.motion_plan_request.allowed_planning_time = 10.0  # for a loaded machine
        return graph.call_service(srv.GetMotionPlan, "plan_kinematic_path", request).motion_plan_response

    with launch_move_group(graph):
        assert graph.call_service(srv.ApplyPlanningScene, "apply_planning_scene", scene_request).success
        points = plan_motion(make_request()).trajectory.multi_dof_joint_trajectory.points
        error_codes = {cause: plan_motion(request).error_code.val for cause, request in list_invalid_requests().items()}
    assert_path_clears_the_wall(np.array([vector_from_message(point.transforms[0].translation) for point in points]))
    assert error_codes == dict.fromkeys(error_codes, FAILURE)


def test_the_mapping_nodes_map_appears_in_the_planning_scene(graph):
    graph.start_node("mapping", moveit_scene=True)
    with launch_move_group(graph):
        map_with_pose = wait_for_scene_map(graph, make_sensor_callback(graph, "cloud_in"))
    assert map_with_pose.header.frame_id == "odom"
    assert_map_holds_the_wall(map_with_pose)


@pytest.mark.parametrize("seed", FOREST_SEEDS)
def test_a_flight_on_move_groups_paths_crosses_the_forest(graph, seed):
    with launch_move_group(graph, "use_sim_time:=true", f"padding:={PlannerConfig().padding}"):
        graph.wait_until(graph.node.create_client(srv.GetMotionPlan, "plan_kinematic_path").service_is_ready)
        graph.start_node("perception", use_sim_time=True)
        graph.start_node("mapping", use_sim_time=True, moveit_scene=True)
        graph.start_node("planner", use_sim_time=True, planner="moveit")
        graph.start_node("simulator", world="forest", seed=seed, lockstep=True)
        graph.wait_until(lambda: FLIGHT_SUMMARY.search(graph.read_log("simulator")))
    summary = FLIGHT_SUMMARY.search(graph.read_log("simulator"))[0]
    request_count = graph.read_log("move_group").count("Received new planning service request")
    print(f"\nSeed {seed}: {request_count} requests\n{summary}")
    assert re.match(r"Arrived +1 of 1", summary)
    assert request_count > 0


def run_example(graph, on_poll):
    """The exit code and the output of the `moveit_py` example."""
    command = [sys.executable, ROOT / "examples" / "moveit_py_path.py", "10", "0", "2", "--plan-only"]
    with run_process(command, graph.directory / "example") as example:
        graph.wait_until(lambda: example.poll() is not None, on_poll)
    return example.returncode, graph.read_log("example")


@requires_moveit_py
def test_the_moveit_py_example_prints_a_path_around_our_map(graph):
    occupancy_map = OccupancyMap(0.2)
    occupancy_map.insert(WALL_POINTS, START)
    header = conversions.make_header(0, "odom")
    octomap = conversions.make_octomap_message(occupancy_map, header)
    odometry = conversions.make_odometry_message(make_pose(START, np.eye(3)), np.zeros(3), header, "base_link")
    map_publisher = graph.node.create_publisher(Octomap, "octomap_binary", 1)
    odometry_publisher = graph.node.create_publisher(Odometry, "odom", 1)

    def publish_inputs():
        map_publisher.publish(octomap)
        odometry_publisher.publish(odometry)

    exit_code, output = run_example(graph, publish_inputs)
    assert exit_code == 0
    assert_path_clears_the_wall(np.loadtxt(PATH_ROW.findall(output)))


@requires_moveit_py
def test_the_moveit_py_example_prints_no_path_without_a_map(graph):
    exit_code, output = run_example(graph, lambda: None)
    assert exit_code == 1
    assert "No message on octomap_binary" in output
    assert not PATH_ROW.search(output)
