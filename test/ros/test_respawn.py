"""The state that a respawned node restores from the follower's backup."""

import pathlib
import re

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry, Path
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.parameter import Parameter
from std_msgs.msg import Float64, String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.geometry.poses import make_pose
from jmod2_planner import AutopilotLimits
from jmod2_planner.mapping.fence import Circle, Fence, Polygon
from jmod2_ros import conversions
from jmod2_ros.fastdds import PORT_BASE
from jmod2_ros.node import LATCHED_QOS


def test_limits_set_in_flight_are_restored_and_combined_with_the_autopilots(graph):
    graph.start_node("follower")
    planner = graph.start_node("planner", max_speed=4)
    backups = graph.collect_messages(String, "limits/kept", LATCHED_QOS)
    values = {"max_speed": 0.5, "geofence": [-1.0, -1.0, 9.0, 9.0]}
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    graph.call_service(SetParameters, "planner/set_parameters", SetParameters.Request(parameters=parameters))
    graph.wait_until(lambda: backups and "geofence" in backups[-1].data)
    planner.kill()
    planner.wait()
    zones = Circle(center=(0, 0), radius=9), Polygon(vertices=[(1, 1), (2, 1), (1, 2)], is_inclusion=False)
    graph.publish_latched(
        "autopilot/limits", String(data=AutopilotLimits(max_jerk=4.5, fence=Fence(zones=zones)).model_dump_json())
    )
    graph.start_node("planner", "__node:=respawned", max_speed=4)
    reports = graph.collect_messages(DiagnosticArray, "/diagnostics")

    def get_reported_limits():
        statuses = [status for report in reports for status in report.status if status.name == "/respawned"]
        return {pair.key: pair.value for status in statuses for pair in status.values}

    graph.wait_until(lambda: {("max_speed", "0.5"), ("max_jerk", "4.5")} <= get_reported_limits().items())
    (geofence,) = graph.call_service(
        GetParameters, "respawned/get_parameters", GetParameters.Request(names=["geofence"])
    ).values
    assert list(geofence.double_array_value) == values["geofence"]


def test_a_respawned_node_does_not_listen_on_the_killed_ones_shared_memory_port(graph):
    def start_follower_and_list_ports(name):
        process = graph.start_node("follower", f"__node:={name}")
        graph.call_service(GetParameters, f"{name}/get_parameters")
        targets = [str(path.resolve()) for path in pathlib.Path(f"/proc/{process.pid}/fd").iterdir()]
        process.kill()
        process.wait()
        # A listener locks a file for each port. Those below PORT_BASE carry only the names of the graph's nodes.
        return {int(port) for port in re.findall(r"_port(\d+)_el", " ".join(targets)) if int(port) > PORT_BASE}

    (killed_port,) = start_follower_and_list_ports("killed")
    (respawned_port,) = start_follower_and_list_ports("respawned")
    assert respawned_port != killed_port


def test_the_maps_max_range_is_restored(graph):
    graph.start_node("follower")
    mapping = graph.start_node("mapping")
    backups = graph.collect_messages(String, "map/limits/kept", LATCHED_QOS)
    request = SetParameters.Request(parameters=[Parameter("max_range", value=3.0).to_parameter_msg()])
    graph.call_service(SetParameters, "mapping/set_parameters", request)
    graph.wait_until(lambda: backups and "max_range" in backups[-1].data)
    mapping.kill()
    mapping.wait()
    graph.start_node("mapping")
    graph.wait_until(lambda: "{'max_range': 3.0}" in graph.read_log("mapping"))


def test_a_mission_is_not_resumed_after_a_reset_that_the_planner_missed(graph):
    graph.start_node("follower")
    planner = graph.start_node("planner")
    statuses = graph.collect_messages(String, "status", LATCHED_QOS)
    missions = graph.collect_messages(Path, "mission/kept", LATCHED_QOS)
    odometry_publisher = graph.node.create_publisher(Odometry, "odom", 1)
    goal_publisher = graph.node.create_publisher(PoseStamped, "goal_pose", 1)
    graph.publish_latched("takeoff_height", Float64(data=0.0))

    def publish_odometry(x):
        header = conversions.make_header(graph.get_time(), "odom")
        odometry_publisher.publish(
            conversions.make_odometry_message(make_pose((x, 0, 2), np.eye(3)), np.zeros(3), header, "base_link")
        )

    def publish_goal():
        publish_odometry(20)
        goal_publisher.publish(conversions.make_pose_message((30, 0, 2), conversions.make_header(0, "odom")))

    setpoints = graph.collect_messages(MultiDOFJointTrajectory, "setpoint")
    graph.wait_until(lambda: setpoints and missions and missions[-1].poses, publish_goal)
    planner.kill()
    planner.wait()
    graph.wait_until(lambda: missions[-1].header.frame_id != "odom", lambda: publish_odometry(0))
    graph.start_node("planner")
    graph.wait_until(lambda: statuses and statuses[-1].data == "failed: odometry_jumped", lambda: publish_odometry(0))
