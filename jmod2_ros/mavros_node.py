"""The link node for PX4 or ArduPilot behind a running MAVROS."""

from typing import Any

import numpy as np
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.autopilot.firmware import FenceItem, Home, list_parameter_names
from jmod2.autopilot.protocol import ARDUPILOT, PX4, Command
from jmod2.autopilot.status import AutopilotStatus, OdometrySample
from jmod2.io.messages import pose_from_message, seconds_from_message, vector_from_message
from jmod2_planner import Setpoint
from jmod2_ros import conversions
from jmod2_ros.autopilot_base import AutopilotNode, AutopilotParameters
from jmod2_ros.node import LATCHED_QOS, require_package, run_node

# Modes that only PX4 has, by MAVROS's names, and those that both have.
PX4_MODES = "MANUAL", "POSCTL", "ALTCTL", "STABILIZED", "RATTITUDE", "AUTO.", PX4.mode_name
SHARED_MODES = "ACRO", "CMODE"
PARAMETER_PERIOD = 1.0  # s


class MavrosNode(AutopilotNode[AutopilotParameters]):
    def __init__(self) -> None:
        super().__init__("mavros_link", AutopilotParameters)
        require_package("mavros_msgs", "autopilot:=mavros")
        from mavros_msgs.msg import ExtendedState, HomePosition, PositionTarget, State, WaypointList

        self._status = AutopilotStatus()
        self.start_control(self._status)
        self._setpoint_publisher = self.create_publisher(MultiDOFJointTrajectory, "mavros/setpoint_trajectory/local", 1)
        self._parameter_client = self.create_client(GetParameters, "mavros/param/get_parameters")
        self.subscribe(State, "mavros/state", self._on_state)
        self.subscribe(ExtendedState, "mavros/extended_state", self._on_extended_state)
        self.subscribe(Odometry, "mavros/local_position/odom", self._on_odometry)
        self.subscribe(PositionTarget, "mavros/setpoint_raw/target_local", self._on_target)
        self.subscribe(HomePosition, "mavros/home_position/home", self._on_home, LATCHED_QOS)
        self.subscribe(WaypointList, "mavros/geofence/fences", self._on_fence, LATCHED_QOS)
        self.create_steady_timer(PARAMETER_PERIOD, self._request_parameters)

    def send_command(self, command: Command) -> None:
        """MAVROS masks out each part of a point that is left empty."""
        setpoint = command.to_setpoint(Setpoint(np.zeros(3), np.zeros(3), np.zeros(3), 0.0))
        header = conversions.make_header(self.now, self.world_frame)
        message = conversions.make_setpoint_message(setpoint, header, self.config.body_frame)
        if command.position is None:
            message.points[0].transforms = []
        if command.acceleration is None:
            message.points[0].accelerations = []
        self._setpoint_publisher.publish(message)

    def _on_state(self, state: Any) -> None:
        status = self._status
        if not state.connected:
            return
        if state.mode and not state.mode.startswith(SHARED_MODES):
            status.profile = PX4 if state.mode.startswith(PX4_MODES) else ARDUPILOT
        status.heartbeat_time = self.now
        status.is_armed = state.armed
        status.set_mode(state.mode in (PX4.mode_name, ARDUPILOT.mode_name), self.now)

    def _on_extended_state(self, state: Any) -> None:
        self._status.set_landed_state(state.landed_state, self.now)

    def _on_odometry(self, message: Odometry) -> None:
        pose = pose_from_message(message.pose.pose.position, message.pose.pose.orientation)
        velocity = pose[:3, :3] @ vector_from_message(message.twist.twist.linear)
        self.add_odometry(OdometrySample(seconds_from_message(message.header.stamp), pose, velocity))

    def _on_target(self, target: Any) -> None:
        self._status.add_guided_target(
            target.type_mask, vector_from_message(target.position), vector_from_message(target.velocity), self.now
        )
        self.update_control(is_target_fresh=True)

    def _on_home(self, home: Any) -> None:
        """MAVROS reports the altitude above the ellipsoid, which is no fence's reference."""
        self._status.home = Home(vector_from_message(home.position), (home.geo.latitude, home.geo.longitude))

    def _on_fence(self, fence: Any) -> None:
        items = [FenceItem(item.command, item.param1, item.x_lat, item.y_long) for item in fence.waypoints]
        self._status.fence_items = items

    def _request_parameters(self) -> None:
        if not (self._status.profile and self._parameter_client.service_is_ready()):
            return
        names = list_parameter_names(self._status.profile, self._status.parameters)

        def store_values(future: Any) -> None:
            values = zip(names, map(parameter_value_to_python, future.result().values), strict=False)
            self._status.parameters |= {name: value for name, value in values if value is not None}

        self._parameter_client.call_async(GetParameters.Request(names=list(names))).add_done_callback(store_values)


if __name__ == "__main__":
    run_node(MavrosNode)
