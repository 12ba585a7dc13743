"""A small client for missions. It has a ROS context of its own, so it works with or without another node."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import rclpy
from action_msgs.msg import GoalStatus
from diagnostic_msgs.msg import DiagnosticStatus
from nav2_msgs.action import FollowWaypoints
from rclpy.action import ActionClient
from rclpy.executors import SingleThreadedExecutor
from rclpy.task import Future
from std_msgs.msg import String
from std_srvs.srv import Trigger

from jmod2.autopilot.geodesy import GeodeticFrame
from jmod2_planner import Error, Reason, Status
from jmod2_planner.common.arrays import Vector, validate_vector
from jmod2_planner.common.errors import NavigationError
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, take_queued_messages

REPORT_QUEUE_LENGTH = 3000  # messages: those of 10 minutes in which the caller does not call the client
SPIN_TIMEOUT = 0.1  # s
LINK_TASK_NAMES = {"take_off": "take-off", "land": "landing"}  # by their service


class Progress(NamedTuple):
    status: Status
    reason: Reason
    waypoints: int  # remaining
    distance: float  # m remaining, along the current path


ARRIVED = Progress(Status.ARRIVED, Reason.NONE, 0, 0.0)
CANCELED = Progress(Status.IDLE, Reason.NONE, 0, 0.0)


@dataclass
class _Mission:
    """A goal of `follow_waypoints`. `progress` is the newest report that has its `request_id`."""

    request_id: str
    goal_handle: Future
    result: Future | None = None
    progress: Progress | None = None

    @property
    def has_ended(self) -> bool:
        return self.progress is not None and not self.progress.waypoints


class Client:
    """A client of the planner in `namespace`. It raises `Error` after `timeout` [s] without a report.

    Leaving a `with` block by an exception, Ctrl-C included, cancels this client's mission.
    """

    def __init__(self, namespace: str = "", timeout: float = 30.0) -> None:
        self._context = rclpy.Context()
        self._timeout = timeout
        self._context.init()
        self._node = rclpy.create_node(f"client_{time.time_ns()}", namespace=namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self._node)
        self._action_client = ActionClient(self._node, FollowWaypoints, "follow_waypoints")
        # A server drops its response to a client that it has not discovered. It discovers endpoints in the order of
        # their creation, so these precede the subscriptions, whose first messages a request waits for.
        self._services = {name: self._node.create_client(Trigger, name) for name in ("cancel", *LINK_TASK_NAMES)}
        self._mission: _Mission | None = None
        self._pending_mission: _Mission | None = None
        self._report: dict[str, str] = {}
        self._report_count = 0
        self._home = ""
        self._node.create_subscription(
            String, "autopilot/home", lambda message: setattr(self, "_home", message.data), LATCHED_QOS
        )
        self._task_statuses: list[str] = []
        self._task_subscription = self._node.create_subscription(
            String, "autopilot/task", lambda message: self._task_statuses.append(message.data), LATCHED_QOS
        )
        # The action's feedback has no status or reason, and its goal is lost if the planner is respawned.
        self._node.create_subscription(
            DiagnosticStatus, "progress", lambda message: self._on_report(message), REPORT_QUEUE_LENGTH
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, exception_type: type | None, *_: object) -> None:
        try:
            if exception_type and self._action_client.server_is_ready():
                self._cancel_own_missions()
        finally:
            self.close()

    def close(self) -> None:
        if self._context.ok():
            self._action_client.destroy()
            self._node.destroy_node()
            self._context.shutdown()

    def set_goal(self, goal: Vector, frame: str = "") -> None:
        self.set_waypoints([goal], frame)

    def set_waypoints(self, waypoints: Iterable[Vector], frame: str = "") -> None:
        """Returns once the planner has accepted them. `frame` is any that TF knows; by default, odometry's."""
        header = conversions.make_header(time.time(), frame)
        poses = [conversions.make_pose_message(validate_vector(waypoint, "goal"), header) for waypoint in waypoints]
        if not poses:
            self.cancel()
            return
        self._receive_report()
        self._wait_until(self._action_client.server_is_ready, "No planner has offered follow_waypoints")
        goal_handle = self._action_client.send_goal_async(FollowWaypoints.Goal(poses=poses))
        mission = _Mission(conversions.format_request_id(header), goal_handle)
        self._pending_mission = mission
        result = self._wait_for_response(goal_handle).get_result_async()
        mission.result = result
        self._wait_until(lambda: mission.progress or result.done(), "The planner has not started the mission")
        if mission.progress is None:
            self._receive_report()  # The result may have overtaken the first report.
        self._pending_mission = None
        if mission.progress is None:
            raise NavigationError(getattr(result.result().result, "error_msg", self._report["refusal"]))
        self._mission = mission

    def set_gps_waypoints(self, waypoints: Iterable[Vector]) -> None:
        """Each is latitude [°], longitude [°] and height above the autopilot's home position [m]."""
        self._receive_report()
        self._wait_until(lambda: self._home, "No autopilot link has published a home position")
        frame = GeodeticFrame.model_validate_json(self._home)
        self.set_waypoints([frame.compute_position(*validate_vector(waypoint, "goal")) for waypoint in waypoints])

    def take_off(self) -> None:
        """Returns once the vehicle hovers and is engaged. The operator must have armed it."""
        self._run_link_task("take_off")

    def land(self) -> None:
        """Drop any mission, and descend here with no avoidance. Returns once the vehicle is on the ground."""
        self._run_link_task("land")

    def cancel(self) -> None:
        """Drop the planner's mission, whoever has requested it. The vehicle comes to rest."""
        self._wait_until(self._services["cancel"].service_is_ready, "No planner has offered cancel")
        self._wait_for_response(self._services["cancel"].call_async(Trigger.Request()))
        if self._mission and not self._mission.has_ended:
            self._mission.progress = CANCELED

    def progress(self) -> Progress:
        """The next report of this client's last mission, or of any if it has had none. They come at 5 Hz."""
        self._receive_report()
        mission = self._mission
        if mission is None:
            return self._parse_report()
        if not mission.has_ended:
            # A respawned planner has no request until it has restored the mission from the follower.
            self._wait_until(lambda: self._report["request"], "A respawned planner has not restored the mission")
        if mission.result and mission.result.done() and mission.result.result().status == GoalStatus.STATUS_SUCCEEDED:
            return ARRIVED
        if mission.progress and (mission.has_ended or self._report["request"] == mission.request_id):
            return mission.progress
        raise NavigationError("Another client has replaced or cancelled this client's mission.")

    def wait(self, timeout: float = math.inf, report: Callable[[Progress], object] = lambda _: None) -> Progress:
        """Wait until the mission has ended, or for `timeout` seconds. `report` is called with each `Progress`."""
        deadline = time.monotonic() + timeout
        while (progress := self.progress()).waypoints and time.monotonic() < deadline:
            report(progress)
        return progress

    def _run_link_task(self, service: str) -> None:
        """The link publishes the task's name, and then how it has ended."""
        client = self._services[service]
        self._receive_report()
        self._wait_until(lambda: client.service_is_ready() and self._task_statuses, f"No link has offered {service}")
        self._task_statuses.clear()
        response = self._wait_for_response(client.call_async(Trigger.Request()))
        if not response.success:
            raise NavigationError(response.message)
        while not self._task_statuses or self._task_statuses[-1] == LINK_TASK_NAMES[service]:
            self._wait_until(lambda: self._task_subscription.get_publisher_count(), "The link has been missing")
            self._executor.spin_once(SPIN_TIMEOUT)
        if self._task_statuses[-1] != f"{LINK_TASK_NAMES[service]} complete":
            raise NavigationError(f"The link reports '{self._task_statuses[-1]}'.")

    def _cancel_own_missions(self) -> None:
        for mission in filter(None, (self._pending_mission, self._mission)):
            self._wait_for_response(self._wait_for_response(mission.goal_handle).cancel_goal_async())
        with suppress(NavigationError):
            if self._mission and self.progress().waypoints:
                self.cancel()  # A respawned planner has the mission, but not the action's goal.

    def _on_report(self, message: DiagnosticStatus) -> None:
        self._report = {"status": message.message} | {pair.key: pair.value for pair in message.values}
        self._report_count += 1
        for mission in (self._pending_mission, self._mission):
            if mission and mission.request_id == self._report["request"] and not mission.has_ended:
                mission.progress = self._parse_report()

    def _parse_report(self) -> Progress:
        values = self._report
        return Progress(
            Status(values["status"]), Reason(values["reason"]), int(values["waypoints"]), float(values["distance"])
        )

    def _receive_report(self) -> None:
        """Process the queued messages, and wait for a new report. The executor may be too slow to empty a queue."""
        for subscription in self._node.subscriptions:
            for message in take_queued_messages(subscription):
                subscription.callback(message)
        report_count = self._report_count
        topic = self._node.resolve_topic_name("progress")
        self._wait_until(lambda: self._report_count > report_count, f"No planner has published on {topic}")

    def _wait_for_response(self, future: Future) -> Any:
        self._wait_until(future.done, "The planner has not responded")
        return future.result()

    def _wait_until(self, condition: Callable[[], object], timeout_message: str) -> None:
        deadline = time.monotonic() + self._timeout
        while not condition():
            if time.monotonic() > deadline:
                raise Error(f"{timeout_message} for {self._timeout:g} s.")
            self._executor.spin_once(SPIN_TIMEOUT)
