"""The planner as a link node sees it: its goal, its status, its parameters and its health."""

import math
import time
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Path
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from std_msgs.msg import String

from jmod2_planner import PlannerConfig, Status
from jmod2_planner.common.arrays import Position
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode

REQUEST_PERIOD = 1.0  # s
REPORT_TIMEOUT = 5.0  # s
REPLACED_OUTCOME = "another client has replaced the goal"


class PlannerProxy:
    """A `PlannerClient`. The planner's topic `mission` identifies each goal by the stamp of its request."""

    def __init__(self, node: ConfiguredNode[Any]) -> None:
        self.config: PlannerConfig | None = None
        self.summary = ""
        self._node = node
        self._planner_name = f"{node.get_namespace().rstrip('/')}/planner"
        self._request = Path()
        self._is_pending = False
        self._mission = Path()
        self._map_fault = ""
        self._report_time = -math.inf
        self._parameter_future: Any = None
        self._waypoint_publisher = node.create_publisher(Path, "waypoints", 5)
        self._parameter_client = node.create_client(GetParameters, "planner/get_parameters")
        node.subscribe(String, "status", lambda message: setattr(self, "summary", message.data), LATCHED_QOS)
        node.subscribe(Path, "mission", self._on_mission, LATCHED_QOS)
        node.subscribe(DiagnosticArray, "/diagnostics", self._on_diagnostics, 20)
        node.create_steady_timer(REQUEST_PERIOD, self._send_requests)

    @property
    def fault(self) -> str:
        if self.config is None or time.monotonic() - self._report_time > REPORT_TIMEOUT:
            return "the planner does not report"
        return self._map_fault

    def set_goal(self, goal: Position | None) -> None:
        points = np.empty((0, 3)) if goal is None else goal[None]
        self._request = conversions.make_path_message(points, conversions.make_header(time.time(), ""))
        self._is_pending = True
        self._waypoint_publisher.publish(self._request)

    def get_outcome(self) -> str:
        if self._is_pending:
            return ""
        if self._mission.header.stamp != self._request.header.stamp:
            return REPLACED_OUTCOME
        has_ended = not self._mission.poses and self.summary.startswith((Status.ARRIVED, Status.FAILED))
        return self.summary if has_ended else ""

    def _on_mission(self, mission: Path) -> None:
        self._mission = mission
        self._is_pending &= mission.header.stamp != self._request.header.stamp

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            if status.name == self._planner_name:
                self._report_time = time.monotonic()
                self._map_fault = next((pair.value for pair in status.values if pair.key == "map_fault"), "")

    def _send_requests(self) -> None:
        # A planner that is respawned just after it has arrived is idle.
        is_lost = self.summary == Status.IDLE and self._request.poses and not self.get_outcome()
        if self._is_pending or is_lost:
            self._waypoint_publisher.publish(self._request)
        if self._parameter_future:
            self._parameter_client.remove_pending_request(self._parameter_future)
        if self._parameter_client.service_is_ready():
            request = GetParameters.Request(names=list(PlannerConfig.model_fields))
            self._parameter_future = self._parameter_client.call_async(request)
            self._parameter_future.add_done_callback(self._store_config)

    def _store_config(self, future: Any) -> None:
        if values := future.result().values:
            parameters = zip(PlannerConfig.model_fields, map(parameter_value_to_python, values), strict=True)
            self.config = PlannerConfig(**dict(parameters))
