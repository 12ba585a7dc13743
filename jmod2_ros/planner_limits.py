"""The limits that the planner receives at run time: the autopilot's, and those that the operator sets in flight."""

import json
from typing import Any

from std_msgs.msg import Float64, String

from jmod2_planner import AutopilotLimits, NavigationExecutive, PlannerConfig
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode
from jmod2_ros.parameter_backup import PLANNER_PARAMETERS_TOPIC, ParameterBackup


class PlannerLimits:
    def __init__(self, node: ConfiguredNode[Any], executive: NavigationExecutive) -> None:
        self._node = node
        self._executive = executive
        self._parameter_backup = ParameterBackup(node, PLANNER_PARAMETERS_TOPIC)
        self._has_autopilot_limits = False
        self._speed_publisher = node.create_publisher(Float64, "max_speed", LATCHED_QOS)
        self._autopilot_topic = node.subscribe(
            String, "autopilot/limits", self._on_autopilot_limits, LATCHED_QOS
        ).topic_name
        self._apply_limits(node.config, AutopilotLimits())

    @property
    def is_complete(self) -> bool:
        """False while a node is known to have limits that have not arrived."""
        is_pending = not self._has_autopilot_limits and self._node.count_publishers(self._autopilot_topic)
        return not (is_pending or self._parameter_backup.is_pending)

    def set_config(self, config: PlannerConfig) -> None:
        self._apply_limits(config, self._executive.autopilot_limits)
        self._parameter_backup.publish_changes(config)

    def _apply_limits(self, config: PlannerConfig, autopilot_limits: AutopilotLimits) -> None:
        self._executive.set_limits(config, autopilot_limits)
        self._speed_publisher.publish(Float64(data=self._executive.motion_limits.speed))

    def _on_autopilot_limits(self, message: String) -> None:
        self._apply_limits(self._executive.config, AutopilotLimits(**json.loads(message.data)))
        self._has_autopilot_limits = True
