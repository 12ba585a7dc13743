"""The mission server, its actions and the client over real DDS, with an executive whose vehicle the test moves."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav2_msgs.action import FollowWaypoints, NavigateToPose
from nav_msgs.msg import Path
from rclpy.action import ActionClient
from rclpy.node import Node

from jmod2.geometry.poses import make_pose
from jmod2.geometry.transforms import TransformBuffer
from jmod2_planner import Error, NavigationExecutive, OccupancyMap, PlannerConfig, Scan, State
from jmod2_planner.mapping.fence import Circle, Fence
from jmod2_planner.trajectory.limits import AutopilotLimits
from jmod2_ros import conversions, mission_actions
from jmod2_ros.client import Client
from jmod2_ros.mission_actions import MissionActions, list_pose_indices, make_missed_waypoint
from jmod2_ros.mission_server import MissionServer
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode
from support import HANG_TIMEOUT

POSITION = 0, 0, 2
NEARBY = 3, 0, 2
OUTSIDE_FENCE = 90, 0, 2
CYCLE_PERIOD = 0.05  # s
MAX_SPIN_COUNT = 40


class HoverPlanner(Node):
    """The mission interface of the planner node, in the test's process. The vehicle hovers at `POSITION`."""

    world_frame = "odom"
    now = 0.0
    is_engaged = False
    subscribe = ConfiguredNode.subscribe
    catch_errors = ConfiguredNode.catch_errors
    create_trigger_service = ConfiguredNode.create_trigger_service

    def __init__(self, graph):
        super().__init__("planner", context=graph.node.context, start_parameter_services=False)
        self.executive = NavigationExecutive(PlannerConfig(), 0.2)
        self.executive.set_limits(
            PlannerConfig(), AutopilotLimits(fence=Fence(zones=[Circle(center=(0, 0), radius=50)]))
        )
        self._map = OccupancyMap()
        self.executive.apply_map_update(self._map.create_snapshot())
        tf_buffer = TransformBuffer()
        tf_buffer.add_transform("odom", "site", make_pose((1, 0, 0), np.eye(3)), None)
        graph.node.executor.add_node(self)
        self._missions = MissionServer(self, self.executive, tf_buffer)
        self._actions = MissionActions(self, self._missions)
        self._missions.state = State(POSITION, (0, 0, 0), 0)
        self.create_timer(CYCLE_PERIOD, self._run_cycle)

    def warn_throttled(self, message):
        self.get_logger().warning(str(message))

    def _run_cycle(self):
        self.now += CYCLE_PERIOD
        scan = Scan.from_surface_points(np.array([[10.0, 0, 0]]), self.now).transform(make_pose(POSITION, np.eye(3)))
        self.executive.apply_map_update(self._map.integrate_scan(scan, 5))
        self.executive.add_state(self._missions.state, self.now)
        self.executive.update_trajectory(self.now, self.is_engaged)
        self._missions.update_mission()
        self._missions.publish_progress()
        self._actions.publish_feedback()


@pytest.fixture
def planner(graph):
    planner = HoverPlanner(graph)
    yield planner
    planner.destroy_node()


def make_pose_message(position, frame="odom"):
    return conversions.make_pose_message(position, conversions.make_header(0, frame))


def send_goal(graph, goal):
    """Returns the goal's handle, the future of its result, and the list that collects its feedback."""
    is_single = isinstance(goal, NavigateToPose.Goal)
    name = "navigate_to_pose" if is_single else "follow_waypoints"
    client = ActionClient(graph.node, NavigateToPose if is_single else FollowWaypoints, name)
    graph.wait_until(client.server_is_ready)
    feedback = []
    handle = wait_for_result(graph, client.send_goal_async(goal, lambda message: feedback.append(message.feedback)))
    return SimpleNamespace(handle=handle, result=handle.get_result_async(), feedback=feedback)


def wait_for_result(graph, future):
    graph.wait_until(future.done)
    return future.result()


def call_client(graph, function, *arguments):
    return graph.run_in_thread(lambda: function(*arguments), lambda: None)


def test_a_goal_gives_feedback_and_succeeds_on_arrival(graph, planner):
    goal = send_goal(graph, NavigateToPose.Goal(pose=make_pose_message((-0.9, 0, 2), "site")))
    graph.wait_until(lambda: goal.feedback)
    assert goal.feedback[-1].distance_remaining == pytest.approx(0.1)
    assert goal.feedback[-1].current_pose.pose.position.z == 2
    planner.is_engaged = True
    assert wait_for_result(graph, goal.result).status == GoalStatus.STATUS_SUCCEEDED


def test_a_failure_names_its_reason_and_the_missed_waypoints_and_a_repeated_goal_is_flown_again(graph, planner):
    planner.is_engaged = True
    for _ in range(2):
        transition_count = planner.executive.state_machine.transition_count
        poses = [make_pose_message(position) for position in (POSITION, OUTSIDE_FENCE, NEARBY)]
        response = wait_for_result(graph, send_goal(graph, FollowWaypoints.Goal(poses=poses)).result)
        assert response.status == GoalStatus.STATUS_ABORTED
        assert response.result.error_msg == "failed: goal_outside_limits"
        assert [waypoint.index for waypoint in response.result.missed_waypoints] == [1, 2]
        assert planner.executive.state_machine.transition_count > transition_count


def test_a_goal_is_preempted_by_a_goal_or_a_topic_and_cancels_only_its_own_mission(graph, planner):
    first = send_goal(graph, NavigateToPose.Goal(pose=make_pose_message(NEARBY)))
    second = send_goal(graph, FollowWaypoints.Goal(poses=[make_pose_message((4, 0, 2))]))
    assert wait_for_result(graph, first.result).status == GoalStatus.STATUS_ABORTED
    publisher = graph.node.create_publisher(PoseStamped, "goal_pose", 1)
    graph.wait_until(second.result.done, lambda: publisher.publish(make_pose_message((5, 0, 2))))
    assert "replaced" in second.result.result().result.error_msg
    wait_for_result(graph, second.handle.cancel_goal_async())
    assert planner.executive.waypoints.points.tolist() == [[5, 0, 2]]


def test_an_invalid_goal_is_aborted_and_the_active_one_continues_until_it_is_cancelled(graph, planner):
    active = send_goal(graph, NavigateToPose.Goal(pose=make_pose_message(NEARBY)))
    invalid_goals = {
        "nowhere": NavigateToPose.Goal(pose=make_pose_message(NEARBY, "nowhere")),
        "finite": NavigateToPose.Goal(pose=make_pose_message((np.nan, 0, 2))),
        "behavior_tree": NavigateToPose.Goal(pose=make_pose_message(NEARBY), behavior_tree="tree.xml"),
        "0 poses": FollowWaypoints.Goal(),
        "10,000": FollowWaypoints.Goal(poses=[make_pose_message(NEARBY)], number_of_loops=2**32 - 1),
    }
    for expected, goal in invalid_goals.items():
        assert expected in wait_for_result(graph, send_goal(graph, goal).result).result.error_msg
    assert planner.executive.waypoints.points.tolist() == [list(NEARBY)]
    active.handle.cancel_goal_async()
    assert wait_for_result(graph, active.result).status == GoalStatus.STATUS_CANCELED
    assert planner.executive.status == "idle"


def test_loops_restart_at_the_first_pose():
    assert list_pose_indices(FollowWaypoints.Goal(poses=[PoseStamped()] * 3, goal_index=2, number_of_loops=1)) == [
        2,
        0,
        1,
        2,
    ]


def test_the_messages_of_humble_and_lyrical_are_supported(monkeypatch):
    class WaypointStatus(SimpleNamespace):
        FAILED = 3

    def make_result(field_type):
        return SimpleNamespace(get_fields_and_field_types=lambda: {"missed_waypoints": field_type})

    monkeypatch.setattr(mission_actions, "nav2_messages", SimpleNamespace(WaypointStatus=WaypointStatus))
    assert list_pose_indices(SimpleNamespace(poses=[PoseStamped()] * 2)) == [0, 1]
    assert make_missed_waypoint(make_result("sequence<int32>"), 4, PoseStamped()) == 4
    assert make_missed_waypoint(make_result("sequence<nav2_msgs/WaypointStatus>"), 4, PoseStamped()).waypoint_index == 4


def test_a_client_reports_only_its_own_missions_result(graph, planner):
    with Client(timeout=HANG_TIMEOUT) as first, Client(timeout=HANG_TIMEOUT) as second:
        call_client(graph, first.set_goal, NEARBY)
        call_client(graph, second.set_goal, OUTSIDE_FENCE)
        planner.is_engaged = True
        graph.wait_until(lambda: planner.executive.status == "failed")
        for _ in range(2):
            with pytest.raises(Error, match="replaced"):
                call_client(graph, first.wait)
        call_client(graph, first.set_goal, POSITION)
        assert call_client(graph, first.wait).status == "arrived"
        assert call_client(graph, second.wait)[:2] == ("failed", "goal_outside_limits")


def test_a_client_raises_a_refusal_and_an_exception_cancels_only_its_own_mission(graph, planner):
    with Client(timeout=HANG_TIMEOUT) as first, Client(timeout=HANG_TIMEOUT) as second:
        call_client(graph, first.set_goal, (4, 0, 2))
        call_client(graph, second.set_goal, NEARBY)
        with pytest.raises(Error, match="nowhere"):
            call_client(graph, second.set_goal, NEARBY, "nowhere")
        call_client(graph, first.__exit__, KeyboardInterrupt)
        assert call_client(graph, second.progress)[:3] == ("holding", "not_engaged", 1)
        call_client(graph, second.__exit__, KeyboardInterrupt)
        assert planner.executive.status == "idle"


def test_a_client_returns_although_reports_arrive_faster_than_it_spins(graph, planner, monkeypatch):
    reports = graph.collect_messages(DiagnosticStatus, "progress")
    with Client(timeout=HANG_TIMEOUT) as client:
        call_client(graph, client.progress)
        spin_once = client._executor.spin_once
        spin_counts = count()

        def spin_after_next_report(timeout):
            assert next(spin_counts) < MAX_SPIN_COUNT
            report_count = len(reports)
            graph.wait_until(lambda: len(reports) > report_count)
            spin_once(timeout)

        monkeypatch.setattr(client._executor, "spin_once", spin_after_next_report)
        assert client.progress().status == "idle"


def test_a_client_follows_its_mission_through_a_respawn_of_the_planner(graph):
    planner = HoverPlanner(graph)
    missions = graph.collect_messages(Path, "mission", LATCHED_QOS)
    with Client(timeout=HANG_TIMEOUT) as client:
        call_client(graph, client.set_goal, POSITION)
        graph.wait_until(lambda: missions)
        backup = missions[-1]
        planner.executor.remove_node(planner)
        respawned = HoverPlanner(graph)
        respawned.is_engaged = True

        def restore_mission():
            if respawned.now > 10 * CYCLE_PERIOD:
                graph.publish_latched("mission/kept", backup)

        assert graph.run_in_thread(client.wait, restore_mission).status == "arrived"
    planner.destroy_node()
    respawned.destroy_node()
