"""Plan with `moveit_py` on jmod2's map, print the path, and send it to the planner as waypoints."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
import yaml
from ament_index_python import get_package_share_directory
from moveit.core.robot_state import RobotState
from moveit.planning import MoveItPy
from nav_msgs.msg import Odometry
from octomap_msgs.msg import Octomap
from rclpy.node import Node
from rclpy.qos import qos_profile_sensor_data
from rclpy.signals import SignalHandlerOptions
from rclpy.wait_for_message import wait_for_message

from jmod2.io.messages import vector_from_message
from jmod2_planner import Error, Status
from jmod2_planner.common.arrays import Polyline, Position
from jmod2_ros.client import Client
from jmod2_ros.moveit import make_scene_request

CONFIG_DIRECTORY = Path(get_package_share_directory("jmod2_ros")) / "config" / "moveit"
MESSAGE_TIMEOUT = 10.0  # s
WORKSPACE_MARGIN = np.array([15.0, 15.0, 0.5])  # m around the start and the goal
WAYPOINT_SPACING = 2.0  # m
# A farther waypoint may be inside an obstacle that has not been observed yet, and would fail the mission.
MAX_WAYPOINT_DISTANCE = 6.0  # m along the path


def create_moveit() -> MoveItPy:
    config = yaml.safe_load((CONFIG_DIRECTORY / "move_group.yaml").read_text())["/**"]["ros__parameters"]
    config |= {
        "robot_description": (CONFIG_DIRECTORY / "mav.urdf").read_text(),
        "robot_description_semantic": (CONFIG_DIRECTORY / "mav.srdf").read_text(),
        "planning_pipelines": {"pipeline_names": ["ompl"]},
        "plan_request_params": {"planning_pipeline": "ompl", "planner_id": "RRTConnect", "planning_time": 5.0},
    }
    return MoveItPy(node_name="moveit_py", config_dict=config)


def receive_message(node: Node, message_type: type, topic: str) -> Any:
    is_received, message = wait_for_message(
        message_type, node, topic, qos_profile=qos_profile_sensor_data, time_to_wait=MESSAGE_TIMEOUT
    )
    if not is_received:
        raise Error(f"No message on {topic} for {MESSAGE_TIMEOUT:g} s. Start the stack first.")
    return message


def make_state(moveit: MoveItPy, position: Position) -> RobotState:
    state = RobotState(moveit.get_robot_model())
    state.set_joint_group_positions("mav", [*position, 0.0, 0.0, 0.0, 1.0])
    state.update()
    return state


def plan_path(moveit: MoveItPy, octomap: Octomap, start: Position, goal: Position) -> Polyline:
    moveit.get_planning_scene_monitor().new_planning_scene_message(make_scene_request(octomap).scene)
    mav = moveit.get_planning_component("mav")
    mav.set_workspace(*(np.minimum(start, goal) - WORKSPACE_MARGIN), *(np.maximum(start, goal) + WORKSPACE_MARGIN))
    mav.set_start_state(robot_state=make_state(moveit, start))
    mav.set_goal_state(robot_state=make_state(moveit, goal))
    if not (plan := mav.plan()):
        raise Error(f"MoveIt found no path from {start.round(2)} to {goal}.")
    points = plan.trajectory.get_robot_trajectory_msg().multi_dof_joint_trajectory.points
    return np.array([vector_from_message(point.transforms[0].translation) for point in points])


def fly_path(path: Polyline) -> None:
    arc_lengths = np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum()
    _, indices = np.unique(arc_lengths[arc_lengths < MAX_WAYPOINT_DISTANCE] // WAYPOINT_SPACING, return_index=True)
    with Client() as client:
        client.set_waypoints([*path[indices[1:]], path[-1]])
        end = client.wait(report=print)
    if end.status != Status.ARRIVED:
        raise Error(f"The mission ended with the status {end.status}: {end.reason}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("goal", type=float, nargs=3, help="x, y and z in the frame odom [m]")
parser.add_argument("--plan-only", action="store_true", help="Print the path without flying it")
arguments = parser.parse_args()

rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
node = rclpy.create_node("moveit_py_path")
moveit = create_moveit()
exit_code = 0
try:
    octomap = receive_message(node, Octomap, "octomap_binary")
    start = vector_from_message(receive_message(node, Odometry, "odom").pose.pose.position)
    path = plan_path(moveit, octomap, start, np.array(arguments.goal))
    np.savetxt(sys.stdout, path, "%.2f")
    if not arguments.plan_only:
        fly_path(path)
except (Error, KeyboardInterrupt) as error:
    print(str(error) or "Interrupted.", file=sys.stderr)
    exit_code = 1
# MoveIt 2.12 ends with a segmentation fault if MoveItPy's destructor runs.
sys.stdout.flush()
os._exit(exit_code)
