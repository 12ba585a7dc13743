"""Restores the parameters that were set in flight, and PX4's home position, after a respawn."""

import json
from typing import Any

from rclpy.parameter import Parameter
from rclpy.publisher import Publisher
from std_msgs.msg import String

from jmod2_planner import ConfigModel
from jmod2_planner.common.errors import ConfigurationError
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode

PLANNER_PARAMETERS_TOPIC = "limits"
MAPPING_PARAMETERS_TOPIC = "map/limits"
HOME_TOPIC = "px4_dds/home"


def relay_backup(node: ConfiguredNode[Any], topic: str) -> Publisher:
    """Latch each message of another node's `topic` on `topic`/kept, where it outlives that node."""
    publisher = node.create_publisher(String, f"{topic}/kept", LATCHED_QOS)
    node.subscribe(String, topic, publisher.publish, LATCHED_QOS)
    return publisher


class ParameterBackup:
    """Publishes a node's changes since launch on `topic`. The follower returns them on `topic`/kept."""

    def __init__(self, node: ConfiguredNode[Any], topic: str) -> None:
        self._node = node
        self._launch_values = node.config.model_dump(mode="json")
        self._changes: dict[str, Any] = {}
        self._has_received = False
        self._publisher = node.create_publisher(String, topic, LATCHED_QOS)
        self._backup_topic = node.subscribe(String, f"{topic}/kept", self._restore_changes, LATCHED_QOS).topic_name

    @property
    def is_pending(self) -> bool:
        """Whether a follower has been discovered whose backup has not been received."""
        return not self._has_received and self._node.count_publishers(self._backup_topic) > 0

    def publish_changes(self, config: ConfigModel) -> None:
        values = config.model_dump(mode="json")
        changes = {name: value for name, value in values.items() if value != self._launch_values[name]}
        if changes != self._changes:
            self._changes = changes
            self._publisher.publish(String(data=json.dumps(changes)))

    def _restore_changes(self, message: String) -> None:
        if self._has_received:
            return
        changes = {name: value for name, value in json.loads(message.data).items() if name not in self._changes}
        if changes:
            parameters = [Parameter(name, value=value) for name, value in changes.items()]
            result = self._node.set_parameters_atomically(parameters)
            if not result.successful:
                raise ConfigurationError(
                    f"Cannot restore the parameters that were set in flight, {changes}. {result.reason}"
                )
            self._node.get_logger().info(f"Restored the parameters that were set in flight: {changes}")
        self._has_received = True
