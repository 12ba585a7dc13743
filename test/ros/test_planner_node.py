import json
from itertools import pairwise

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped, Transform, Vector3
from mock_move_group import FAILURE, reject_invalid_requests
from moveit_msgs.srv import ApplyPlanningScene, GetMotionPlan
from nav_msgs.msg import Odometry, Path
from octomap_msgs.msg import Octomap
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import CameraInfo, PointCloud2
from std_msgs.msg import Bool, Float64, String
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import MultiDOFJointTrajectory, MultiDOFJointTrajectoryPoint

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import make_pose
from jmod2.io.messages import path_from_message, vector_from_message
from jmod2_planner import MovingObstacles, OccupancyMap
from jmod2_ros import conversions
from jmod2_ros.client import Client
from jmod2_ros.moving_obstacles import make_moving_obstacles_message
from jmod2_ros.node import LATCHED_HISTORY_QOS, LATCHED_QOS, LATEST_QOS
from support import HANG_TIMEOUT, compute_box_distances, list_voxel_centres, make_camera_pose

WALL = (5, -3, 0), (5.4, 3, 6)


def get_values(diagnostics):
    """Of the newest message."""
    return {pair.key: pair.value for message in diagnostics[-1:] for pair in message.status[0].values}


class HoverScene:
    """The inputs of a vehicle that hovers before a wall, on a stock octomap_server's map, with a goal behind it."""

    def __init__(self, graph):
        self._graph = graph
        self._map = OccupancyMap(0.2)
        self._map.insert(list_voxel_centres(*WALL), (0, 0, 2))
        self._odometry_publisher = graph.node.create_publisher(Odometry, "odom", 1)
        self._map_publisher = graph.node.create_publisher(Octomap, "octomap_binary", 1)
        self._goal_publisher = graph.node.create_publisher(PoseStamped, "goal_pose", 1)
        graph.publish_latched("engaged", Bool(data=True))
        graph.publish_latched("takeoff_height", Float64(data=0.0))
        self.statuses = graph.collect_messages(String, "status", LATCHED_QOS)
        self.paths = graph.collect_messages(Path, "path")

    def wait_until(self, condition):
        self._graph.wait_until(condition, self._publish_inputs)

    def sample_path(self):
        """Points along the newest path, or None if that is empty."""
        if not (self.paths and self.paths[-1].poses):
            return None
        return np.vstack([np.linspace(start, end, 50) for start, end in pairwise(path_from_message(self.paths[-1]))])

    def get_clearance(self):
        """Of the newest path from the wall [m], or 0 if that is empty."""
        points = self.sample_path()
        return 0.0 if points is None else compute_box_distances(points, [WALL]).min()

    def _publish_inputs(self):
        header = conversions.make_header(self._graph.get_time(), "odom")
        pose = make_pose((0, 0, 2), np.eye(3))
        self._odometry_publisher.publish(conversions.make_odometry_message(pose, np.zeros(3), header, "base_link"))
        self._map_publisher.publish(conversions.make_octomap_message(self._map, header))
        if self.statuses and self.statuses[-1].data in ("idle", "failed: no_path"):
            self._goal_publisher.publish(conversions.make_pose_message((10, 0, 0), header))


def test_plans_on_a_stock_servers_map_to_a_goal_from_rviz_until_it_is_cancelled(graph):
    graph.start_node("planner")
    scene = HoverScene(graph)
    trajectories = graph.collect_messages(MultiDOFJointTrajectory, "trajectory")
    scene.wait_until(lambda: scene.get_clearance() and trajectories and len(trajectories[-1].points) > 3)
    assert scene.sample_path()[-1] == pytest.approx((10, 0, 2))
    assert scene.get_clearance() >= 0.7
    with pytest.raises(KeyboardInterrupt), Client(timeout=HANG_TIMEOUT) as client:
        client.set_waypoints([(1, 0, 2), (1, 4, 2)])
        assert client.wait(0).waypoints == 2
        raise KeyboardInterrupt
    graph.wait_until(lambda: scene.statuses[-1].data == "idle")


def test_a_valid_limit_takes_effect_during_a_mission_and_an_invalid_one_is_refused(graph):
    graph.start_node("planner")
    scene = HoverScene(graph)
    scene.wait_until(lambda: 0 < scene.get_clearance() < 2)
    values = {"padding": 3, "max_altitude": 0.5}
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    response = graph.call_service(SetParameters, "planner/set_parameters", SetParameters.Request(parameters=parameters))
    assert [result.successful for result in response.results] == [True, False]
    assert "below max_altitude" in response.results[1].reason
    scene.wait_until(lambda: scene.get_clearance() > values["padding"] - 0.2)


def test_the_field_of_view_comes_from_camera_info_and_the_cameras_roll(graph):
    graph.start_node("planner")
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    info_publisher = graph.node.create_publisher(CameraInfo, "depth/camera_info", 1)
    portrait_pose = make_camera_pose((0, 0, 2), roll=np.pi / 2)
    transform = conversions.make_transform_message(portrait_pose, conversions.make_header(0, "odom"), "optical")
    graph.publish_latched("/tf_static", TFMessage(transforms=[transform]))
    camera = Camera.from_hfov(256, 160, np.radians(60))
    info = conversions.make_camera_info_message(camera, conversions.make_header(0, "optical"))
    graph.wait_until(lambda: "vertical_fov" in get_values(diagnostics), lambda: info_publisher.publish(info))
    assert float(get_values(diagnostics)["horizontal_fov"]) == pytest.approx(39.7, abs=0.2)
    assert float(get_values(diagnostics)["vertical_fov"]) == pytest.approx(60, abs=0.2)


def test_a_recovery_and_its_transition_reach_the_log_the_diagnostics_and_the_topic(graph):
    graph.start_node("planner", planner="moveit")  # Without move_group, there is no path.
    scene = HoverScene(graph)
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    transitions = graph.collect_messages(String, "transitions", LATCHED_HISTORY_QOS)
    expected = "-> recovering (recovery_required, no_path, lateral_scan)"

    scene.wait_until(lambda: get_values(diagnostics).get("recovery") == "lateral_scan")
    assert get_values(diagnostics)["status"] == "holding: no_path"
    assert get_values(diagnostics)["last_transition"].endswith(expected)
    assert expected in graph.read_log("planner")
    scene.wait_until(lambda: any(json.loads(message.data)["recovery"] == "lateral_scan" for message in transitions))


def test_follows_moveits_path_only_once_that_is_collision_free_in_its_own_map(graph):
    requests = []

    def plan_motion(request, response):
        """Fails first, then passes through the wall, and then around it."""
        requests.append(request.motion_plan_request)
        start = vector_from_message(requests[-1].start_state.multi_dof_joint_state.transforms[0].translation)
        detour = [(3, -5, 2), (7, -5, 2)] if len(requests) > 2 else []
        plan = response.motion_plan_response
        plan.trajectory.multi_dof_joint_trajectory.points = [
            MultiDOFJointTrajectoryPoint(transforms=[Transform(translation=conversions.make_vector(Vector3, position))])
            for position in (start, *detour, (10, 0, 2))
        ]
        plan.error_code.val = 1 if len(requests) > 1 else FAILURE
        return response

    graph.start_node("planner", planner="moveit")
    scene = HoverScene(graph)
    scene.wait_until(lambda: "Waiting for move_group on /plan_kinematic_path" in graph.read_log("planner"))
    assert not any(path.poses for path in scene.paths)
    graph.node.create_service(GetMotionPlan, "plan_kinematic_path", reject_invalid_requests(plan_motion, WALL))
    scene.wait_until(lambda: len(requests) > 2 and scene.get_clearance() and scene.sample_path()[:, 1].min() < -3.6)
    assert scene.get_clearance() >= 0.7
    assert f"error code is {FAILURE}" in graph.read_log("planner")
    joints = {joint.joint_name: joint.position for joint in requests[0].goal_constraints[0].joint_constraints}
    assert joints["virtual_joint/trans_x"] == 10
    assert joints["virtual_joint/rot_w"] == 1
    assert requests[0].group_name == "mav"
    assert [request.allowed_planning_time for request in requests[:3]] == [0.5, 1.0, 0.5]
    workspace = requests[0].workspace_parameters
    assert 1 < workspace.min_corner.z < workspace.max_corner.z < 5
    assert workspace.max_corner.x > 10


def test_the_map_is_applied_to_moveits_scene_as_a_diff(graph):
    scenes = []

    def apply_scene(request, response):
        scenes.append(request.scene)
        return response

    cloud_publisher = graph.node.create_publisher(PointCloud2, "cloud_in", LATEST_QOS)
    graph.node.create_service(ApplyPlanningScene, "apply_planning_scene", apply_scene)
    graph.start_node("mapping", moveit_scene=True)
    cloud = conversions.make_cloud_message(np.array([[3.1, 0.1, 0.1]]), conversions.make_header(1, "odom"))
    graph.wait_until(lambda: scenes and scenes[-1].world.octomap.octomap.data, lambda: cloud_publisher.publish(cloud))
    assert scenes[-1].is_diff
    assert scenes[-1].robot_state.is_diff
    map_with_pose = scenes[-1].world.octomap
    assert map_with_pose.header.frame_id == "odom"
    assert map_with_pose.origin.orientation.w == 1
    assert map_with_pose.octomap.id == "OcTree"
    assert map_with_pose.octomap.binary
    assert conversions.map_from_message(map_with_pose.octomap).get_occupied_points() == pytest.approx(
        np.array([[3.1, 0.1, 0.1]])
    )


def test_waits_for_a_moving_obstacle_that_is_published(graph):
    graph.start_node("planner")
    scene = HoverScene(graph)
    publisher = graph.node.create_publisher(PointCloud2, "moving_obstacles", 1)

    def is_waiting():
        tracks = MovingObstacles(graph.get_time(), [1], [(0, 0, 2)], [(0, 0.1, 0)], [(30, 30, 30)], [0.1], [0.1])
        publisher.publish(make_moving_obstacles_message(tracks, "odom"))
        return any("moving_obstacle" in status.data for status in scene.statuses)

    scene.wait_until(is_waiting)
