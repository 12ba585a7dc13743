"""The takeoff node: for a simulated vehicle with no autopilot, it climbs on `cmd_vel` and then engages the follower."""

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped, Twist
from nav_msgs.msg import Odometry
from pydantic import Field
from std_msgs.msg import Bool, Float64, String

from jmod2.io.messages import state_from_message
from jmod2_planner import ConfigModel, Status
from jmod2_planner.common.arrays import validate_vector
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode, run_node

CLIMB_GAIN = 2.0  # 1/s
MAX_CLIMB_SPEED = 1.0  # m/s
ALTITUDE_TOLERANCE = 0.1  # m
GOAL_PERIOD = 0.5  # s between repetitions of the goal, until the planner has accepted one


class TakeoffParameters(ConfigModel):
    altitude: float = Field(2.0, gt=0, description="Above the first odometry sample, at which it engages [m]")
    goal: str = Field("none", description="The first goal, as 'x y z' in `world_frame` [m], or `none`")


class TakeoffNode(ConfiguredNode[TakeoffParameters]):
    def __init__(self) -> None:
        super().__init__("takeoff", TakeoffParameters)
        coordinates: Any = self.config.goal.replace(",", " ").split()
        self._goal = None if coordinates == ["none"] else validate_vector(coordinates, "goal")
        self._takeoff_height: float | None = None
        self._has_planner = False
        self._velocity_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self._goal_publisher = self.create_publisher(PoseStamped, "goal_pose", 1)
        self._height_publisher = self.create_publisher(Float64, "takeoff_height", LATCHED_QOS)
        self._engaged_publisher = self.create_publisher(Bool, "engaged", LATCHED_QOS)
        self._engaged_publisher.publish(Bool(data=False))
        self._odometry_subscription = self.subscribe(Odometry, "odom", self._on_odometry)
        self.subscribe(String, "status", self._on_status, LATCHED_QOS)
        self.create_steady_timer(GOAL_PERIOD, self._publish_goal)

    def _on_status(self, message: String) -> None:
        self._has_planner = True
        if message.data != Status.IDLE:
            self._goal = None  # A mission that is cancelled later must not restart.

    def _publish_goal(self) -> None:
        if self._goal is not None:
            header = conversions.make_header(self.now, self.world_frame)
            self._goal_publisher.publish(conversions.make_pose_message(self._goal, header))

    def _on_odometry(self, message: Odometry) -> None:
        height = float(state_from_message(message).position[2])
        if self._takeoff_height is None:
            self._takeoff_height = height
            self._height_publisher.publish(Float64(data=height))
        if not self._has_planner:
            return
        height_error = self._takeoff_height + self.config.altitude - height
        is_at_altitude = abs(height_error) < ALTITUDE_TOLERANCE
        climb_speed = 0.0 if is_at_altitude else min(CLIMB_GAIN * height_error, MAX_CLIMB_SPEED)
        self._velocity_publisher.publish(conversions.make_twist_message(np.array([0, 0, climb_speed]), 0.0))
        if is_at_altitude:
            self.destroy_subscription(self._odometry_subscription)
            self._engaged_publisher.publish(Bool(data=True))
            self.get_logger().info("Engaged")


if __name__ == "__main__":
    run_node(TakeoffNode)
