"""The base class of the autopilot link nodes."""

import math
from typing import TypeVar

import numpy as np
from nav_msgs.msg import Odometry
from pydantic import Field
from sensor_msgs.msg import LaserScan
from std_msgs.msg import Bool, Empty, Float64, String
from tf2_msgs.msg import TFMessage

from jmod2.autopilot.control import VehicleControl, describe_disagreement
from jmod2.autopilot.firmware import Home
from jmod2.autopilot.obstacle_distance import LevelScan
from jmod2.autopilot.protocol import Command
from jmod2.autopilot.status import AutopilotStatus, OdometrySample
from jmod2.io.messages import seconds_from_message, state_from_message
from jmod2_planner import AutopilotLimits, ConfigModel, Error, State
from jmod2_ros import conversions
from jmod2_ros.follower_base import SETPOINT_PERIOD, FollowerBaseNode
from jmod2_ros.node import LATCHED_QOS
from jmod2_ros.setpoint_publisher import SetpointPublisher

MIN_HEIGHT_CHANGE = 0.02  # m, after which the take-off height is published again


class AutopilotParameters(ConfigModel):
    body_frame: str = Field("base_link", description="The vehicle's frame in `odom` and TF")
    external_odometry: bool = Field(
        False, description="`odom` and TF come from elsewhere, and must agree with the autopilot"
    )


ParametersT = TypeVar("ParametersT", bound=AutopilotParameters)


def level_scan_from_message(message: LaserScan) -> LevelScan:
    bearings = message.angle_min + message.angle_increment * np.arange(len(message.ranges))
    stamp = seconds_from_message(message.header.stamp)
    is_frontier = np.array(message.intensities) == 0 if len(message.intensities) else False
    return LevelScan(stamp, bearings, np.array(message.ranges, float), message.range_max, is_frontier)


class AutopilotNode(FollowerBaseNode[ParametersT]):
    """Publishes the autopilot's odometry, limits and engagement, and sends it the tracker's setpoints."""

    def start_control(self, status: AutopilotStatus) -> None:
        self.control = VehicleControl(status, self.tracker)
        self._external_state: State | None = None
        self._published_limits: AutopilotLimits | None = None
        self._published_height = math.inf
        self._published_home: Home | None = None
        if self.config.external_odometry:
            self.subscribe(Odometry, "odom", self._on_external_odometry)
        else:
            self._odometry_publisher = self.create_publisher(Odometry, "odom", 5)
            self._tf_publisher = self.create_publisher(TFMessage, "/tf", 100)
        self._sent_setpoint_publisher = SetpointPublisher(self, self.config.body_frame)
        self._reset_publisher = self.create_publisher(Empty, "odom/reset", 5)
        # A planner discovers these in this order, and so knows to wait for the limits before it is engaged.
        self._limits_publisher = self.create_publisher(String, "autopilot/limits", LATCHED_QOS)
        self.subscribe_to_planner()
        self._takeoff_height_publisher = self.create_publisher(Float64, "takeoff_height", LATCHED_QOS)
        self._home_publisher = self.create_publisher(String, "autopilot/home", LATCHED_QOS)
        self._engaged_publisher = self.create_publisher(Bool, "engaged", LATCHED_QOS)
        self._engaged_publisher.publish(Bool(data=False))
        self.create_timer(SETPOINT_PERIOD, self.catch_errors(self.update_control))

    def send_command(self, command: Command) -> None:
        raise NotImplementedError

    def add_odometry(self, sample: OdometrySample) -> None:
        header = conversions.make_header(sample.stamp, self.world_frame)
        self.check_stamp(header, "The autopilot's odometry")
        self.diagnostics.record_event("odometry", self.now, sample.stamp)
        if reset := self.control.add_odometry(sample, self.now):
            self._reset_publisher.publish(Empty())
            self.handle_reset(reset)
        if not self.config.external_odometry:
            body_frame = self.config.body_frame
            self._tf_publisher.publish(
                TFMessage(transforms=[conversions.make_transform_message(sample.pose, header, body_frame)])
            )
            self._odometry_publisher.publish(
                conversions.make_odometry_message(sample.pose, sample.velocity, header, body_frame)
            )

    def on_trajectory(self) -> None:
        if self.control.is_engaged:
            self.update_control()

    def update_control(self, is_target_fresh: bool = False) -> None:
        now = self.now
        control = self.control
        was_engaged = control.is_engaged
        external_fault = ""
        if self.config.external_odometry:
            external_fault = describe_disagreement(self.tracker.odometry.predict_state(now), self._external_state, now)
        if command := control.compute_command(now, external_fault, is_target_fresh):
            self.send_command(command)
            if control.is_engaged and self.tracker.measured:
                self._sent_setpoint_publisher.publish(command.to_setpoint(self.tracker.measured), now)
        self._publish_limits()
        self._publish_home()
        self.diagnostics.values["engaged"] = control.is_engaged
        if control.is_engaged != was_engaged:
            self._engaged_publisher.publish(Bool(data=control.is_engaged))
            self.get_logger().info("Engaged" if control.is_engaged else "Not engaged")
        if control.fault:
            raise Error(control.fault)

    def close(self) -> None:
        """Command a stop. Otherwise the vehicle would continue until the autopilot's setpoint timeout."""
        self._engaged_publisher.publish(Bool(data=False))
        if command := self.control.compute_final_command(self.now):
            self.send_command(command)

    def _on_external_odometry(self, message: Odometry) -> None:
        self._external_state = state_from_message(message)

    def _publish_home(self) -> None:
        home = self.control.status.home
        profile = self.control.status.profile
        if home is not self._published_home and home and home.coordinates and profile:
            self._published_home = home
            self._home_publisher.publish(String(data=home.make_frame(profile.earth_radius).model_dump_json()))

    def _publish_limits(self) -> None:
        control = self.control
        height = control.takeoff_height
        if height is not None and abs(height - self._published_height) > MIN_HEIGHT_CHANGE:
            self._published_height = height
            self._takeoff_height_publisher.publish(Float64(data=height))
        if control.limits is not self._published_limits and control.limits and control.firmware:
            if control.limits != self._published_limits:
                self._limits_publisher.publish(String(data=control.limits.model_dump_json()))
            self._published_limits = control.limits
            self.diagnostics.values |= {"autopilot": control.firmware.profile.name, **control.status.parameters}
