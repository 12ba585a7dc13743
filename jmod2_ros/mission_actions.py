"""The actions `navigate_to_pose` and `follow_waypoints`, on the `nav2_msgs` of Humble, Jazzy or Lyrical."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from builtin_interfaces.msg import Duration
from geometry_msgs.msg import PoseStamped
from nav2_msgs import msg as nav2_messages
from nav2_msgs.action import FollowWaypoints, NavigateToPose
from rclpy.action import ActionServer, CancelResponse
from rclpy.task import Future
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import make_pose
from jmod2.io.messages import vector_from_message
from jmod2_planner import Error, Status
from jmod2_planner.common.arrays import Points
from jmod2_planner.common.errors import NavigationError
from jmod2_ros import conversions
from jmod2_ros.mission_server import MissionServer
from jmod2_ros.node import ConfiguredNode

ACTION_TYPES = {"navigate_to_pose": NavigateToPose, "follow_waypoints": FollowWaypoints}
# Nav2's code UNKNOWN for each action. It defines none for the ways in which a flight fails.
ERROR_CODES = {NavigateToPose: 9000, FollowWaypoints: 600}
MAX_WAYPOINT_COUNT = 10_000  # of a goal, with its loops
MAX_RECOVERY_COUNT = 2**15 - 1  # that the feedback can hold
MAX_DURATION = 2**31 - 1  # s that a message can hold
REPLACED_MESSAGE = "Another request has replaced or cancelled the mission."


@dataclass
class ActiveGoal:
    """`indices` lists `poses` in the order of flight. `error_message` is set at the end, and is empty on success."""

    action_type: Any
    handle: Any
    start_time: float
    error_message: Future
    poses: list[PoseStamped] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)
    reached_count: int = 0
    recovery: str = ""
    recovery_count: int = 0


def list_pose_indices(request: Any) -> list[int]:
    """The order in which a `FollowWaypoints` goal visits its poses. Humble has no `goal_index` or `number_of_loops`."""
    pose_count = len(request.poses)
    first_index = getattr(request, "goal_index", 0)
    end_index = pose_count * (1 + getattr(request, "number_of_loops", 0))
    if first_index >= pose_count:
        raise NavigationError(f"The goal has {pose_count} poses, so there is none at goal_index {first_index}.")
    if end_index - first_index > MAX_WAYPOINT_COUNT:
        raise NavigationError(f"A goal may have {MAX_WAYPOINT_COUNT:,} waypoints, not {end_index - first_index:,}.")
    return [index % pose_count for index in range(first_index, end_index)]


def make_missed_waypoint(result: Any, index: int, pose: PoseStamped) -> Any:
    """An element of `result.missed_waypoints`, whose type differs in each distribution."""
    element_type = result.get_fields_and_field_types()["missed_waypoints"]
    error_code = ERROR_CODES[FollowWaypoints]
    if "WaypointStatus" in element_type:
        status_type = nav2_messages.WaypointStatus
        return status_type(
            waypoint_status=status_type.FAILED, waypoint_index=index, waypoint_pose=pose, error_code=error_code
        )
    if "MissedWaypoint" in element_type:
        return nav2_messages.MissedWaypoint(index=index, goal=pose, error_code=error_code)
    return index


def _make_duration(seconds: float) -> Duration:
    time = conversions.make_time_message(min(seconds, MAX_DURATION))
    return Duration(sec=time.sec, nanosec=time.nanosec)


class MissionActions:
    """At most one goal is active. Any accepted request pre-empts it, also one from a topic."""

    def __init__(self, node: ConfiguredNode[Any], missions: MissionServer) -> None:
        self._node = node
        self._missions = missions
        self._executive = missions.executive
        self._goal: ActiveGoal | None = None
        missions.on_change = self._update_goal
        for name, action_type in ACTION_TYPES.items():
            ActionServer(
                node,
                action_type,
                name,
                self._await_result,
                handle_accepted_callback=partial(self._start_goal, action_type),
                cancel_callback=self._cancel_goal,
            )

    def publish_feedback(self) -> None:
        goal = self._goal
        if goal and goal.action_type is FollowWaypoints:
            goal.handle.publish_feedback(FollowWaypoints.Feedback(current_waypoint=goal.indices[goal.reached_count]))
        elif goal and (state := self._missions.state):
            now = self._node.now
            distance = self._missions.compute_remaining_distance()
            pose = make_pose(state.position, Rotation.from_euler("z", state.yaw).as_matrix())
            header = conversions.make_header(state.stamp or now, self._node.world_frame)
            odometry = conversions.make_odometry_message(pose, np.zeros(3), header, "")
            feedback = NavigateToPose.Feedback(
                current_pose=PoseStamped(header=header, pose=odometry.pose.pose),
                navigation_time=_make_duration(now - goal.start_time),
                estimated_time_remaining=_make_duration(distance / self._executive.motion_limits.speed),
                number_of_recoveries=min(goal.recovery_count, MAX_RECOVERY_COUNT),
                distance_remaining=distance,
            )
            goal.handle.publish_feedback(feedback)

    def _start_goal(self, action_type: Any, handle: Any) -> None:
        """An invalid goal is accepted and then aborted, because a rejection cannot carry a message."""
        goal = ActiveGoal(action_type, handle, self._node.now, Future(executor=self._node.executor))
        try:
            points = self._read_waypoints(goal)
            self._executive.waypoints.discard_request()
            self._missions.start_mission(points, goal.poses[0].header)
            self._goal = goal
        except Error as error:
            self._missions.report_rejection(error)
            goal.error_message.set_result(str(error))
        handle.execute(partial(self._await_result, goal))

    def _read_waypoints(self, goal: ActiveGoal) -> Points:
        request = goal.handle.request
        if goal.action_type is FollowWaypoints:
            goal.indices = list_pose_indices(request)
            goal.poses = list(request.poses)
        elif request.behavior_tree:
            raise NavigationError(f"behavior_tree must be empty, not '{request.behavior_tree}': there is no such tree.")
        else:
            goal.indices = [0]
            goal.poses = [request.pose]
        points = np.array([vector_from_message(pose.pose.position) for pose in goal.poses])
        frames = np.array([pose.header.frame_id for pose in goal.poses])
        for frame in np.unique(frames):
            points[frames == frame] = self._missions.transform_goals(points[frames == frame], str(frame))
        return points[goal.indices]

    def _cancel_goal(self, handle: Any) -> CancelResponse:
        if not (self._goal and self._goal.handle is handle):
            return CancelResponse.REJECT
        self._missions.cancel_mission()
        return CancelResponse.ACCEPT

    def _update_goal(self, is_replaced: bool) -> None:
        goal = self._goal
        executive = self._executive
        if goal is None:
            return
        if not is_replaced:
            goal.reached_count = executive.waypoints.reached_count
        if is_replaced or not executive.waypoints:
            self._goal = None
            failure = "" if executive.status is Status.ARRIVED else executive.summary
            goal.error_message.set_result(REPLACED_MESSAGE if is_replaced else failure)
            return
        goal.recovery_count += executive.recovery not in ("", goal.recovery)
        goal.recovery = executive.recovery

    async def _await_result(self, goal: ActiveGoal, handle: Any) -> Any:
        error_message = await goal.error_message
        result = goal.action_type.Result()
        if not error_message:
            handle.succeed()
            return result
        if goal.action_type is FollowWaypoints:
            missed_indices = dict.fromkeys(goal.indices[goal.reached_count :])
            result.missed_waypoints = [
                make_missed_waypoint(result, index, goal.poses[index]) for index in missed_indices
            ]
        if handle.is_cancel_requested:
            handle.canceled()
            return result
        if hasattr(result, "error_msg"):  # Since Jazzy.
            result.error_code = ERROR_CODES[goal.action_type]
            result.error_msg = error_message
        handle.abort()
        return result
