"""The follower node: from a trajectory and odometry to a setpoint and a velocity command, for any controller."""

import math

import numpy as np
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from pydantic import Field
from std_msgs.msg import Bool, Empty, Float64
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.io.messages import state_from_message
from jmod2_planner import ConfigModel, Error
from jmod2_planner.trajectory.airborne_detector import AirborneDetector
from jmod2_planner.trajectory.tracker import compute_velocity_command
from jmod2_ros import conversions
from jmod2_ros.follower_base import SETPOINT_PERIOD, FollowerBaseNode
from jmod2_ros.node import LATCHED_QOS, ODOMETRY_QOS, run_node

MIN_SPEED_LIMIT = 0.5  # m/s, for trajectories from a planner that publishes no `max_speed`


class FollowerParameters(ConfigModel):
    airborne_height: float = Field(
        0.3, gt=0, description="Height above `takeoff_height` that the vehicle must reach before it is commanded [m]"
    )


class FollowerNode(FollowerBaseNode[FollowerParameters]):
    def __init__(self) -> None:
        super().__init__("follower", FollowerParameters)
        self._airborne_detector = AirborneDetector(self.config.airborne_height)
        self._is_commanding = False
        self._is_engaged = False
        self._body_frame = ""
        self._max_speed: float | None = None
        self._setpoint_publisher = self.create_publisher(MultiDOFJointTrajectory, "setpoint", 1)
        self._velocity_publisher = self.create_publisher(Twist, "cmd_vel", 1)
        self.subscribe(Odometry, "odom", self._on_odometry, ODOMETRY_QOS)
        self.subscribe(Empty, "odom/reset", lambda _: self.tracker.odometry.report_reset(), 5)
        self.subscribe(Bool, "engaged", self._on_engaged, LATCHED_QOS)
        self.subscribe(Float64, "takeoff_height", self._on_takeoff_height, LATCHED_QOS)
        self.subscribe(Float64, "max_speed", self._on_max_speed, LATCHED_QOS)
        self.subscribe_to_planner()
        self.create_timer(SETPOINT_PERIOD, self.catch_errors(self.on_trajectory))

    def _on_odometry(self, message: Odometry) -> None:
        self.check_frame(message.header, "Odometry")
        self._body_frame = message.child_frame_id
        self.handle_reset(self.tracker.add_state(state_from_message(message), self.now))

    def _on_takeoff_height(self, message: Float64) -> None:
        if math.isfinite(message.data):
            self._airborne_detector.takeoff_height = message.data

    def _on_max_speed(self, message: Float64) -> None:
        self._max_speed = message.data

    def _on_engaged(self, message: Bool) -> None:
        if not message.data:
            self.close()
        self._is_engaged = message.data

    def _get_speed_limit(self) -> float:
        """`max_speed`, or the trajectory's present speed while it slows to a `max_speed` that was lowered."""
        trajectory = self.tracker.trajectory
        if trajectory is None:
            return MIN_SPEED_LIMIT
        if self._max_speed is None:
            return max(float(np.linalg.norm(trajectory.velocities, axis=1).max()), MIN_SPEED_LIMIT)
        return max(self._max_speed, float(np.linalg.norm(trajectory.sample(self.now).velocity)))

    def on_trajectory(self) -> None:
        now = self.now
        detector = self._airborne_detector
        is_commanding = self._is_engaged and detector.is_airborne
        setpoint = self.tracker.compute_setpoint(now, is_commanding)
        if setpoint is None:
            return
        # Some drivers take off at the first velocity command, and any controller does at a setpoint above the ground.
        is_airborne = detector.update_state(self.tracker.measured, setpoint.position[2] if is_commanding else None)
        if is_commanding and not is_airborne:
            self.close()
            return
        header = conversions.make_header(now, self.world_frame)
        self._setpoint_publisher.publish(conversions.make_setpoint_message(setpoint, header, self._body_frame))
        # While not engaged, another publisher may be commanding the vehicle on this topic.
        if is_commanding:
            self._is_commanding = True
            command = compute_velocity_command(setpoint, self.tracker.measured, self._get_speed_limit())
            self._velocity_publisher.publish(conversions.make_twist_message(*command))
        elif self._is_engaged and not is_airborne:
            raise Error(
                f"The vehicle is not commanded until it is airborne_height ({detector.min_height:g} m) above "
                f"takeoff_height ({'not received' if detector.takeoff_height is None else detector.takeoff_height})."
            )

    def close(self) -> None:
        """End the velocity commands with a stop."""
        if self._is_commanding:
            self._is_commanding = False
            self._velocity_publisher.publish(Twist())


if __name__ == "__main__":
    run_node(FollowerNode)
