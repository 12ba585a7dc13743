"""The topic `setpoint` of a node that commands the vehicle by other means. It is for the recorder and for plots."""

from typing import Any

from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2_planner import Setpoint
from jmod2_ros import conversions
from jmod2_ros.node import ConfiguredNode


class SetpointPublisher:
    def __init__(self, node: ConfiguredNode[Any], body_frame: str) -> None:
        self._world_frame = node.world_frame
        self._body_frame = body_frame
        self._publisher = node.create_publisher(MultiDOFJointTrajectory, "setpoint", 1)

    def publish(self, setpoint: Setpoint, stamp: float) -> None:
        if self._publisher.get_subscription_count():
            header = conversions.make_header(stamp, self._world_frame)
            self._publisher.publish(conversions.make_setpoint_message(setpoint, header, self._body_frame))
