"""The link node for PX4's own ROS 2 topics, through a running Micro XRCE-DDS agent."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import Field
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import LaserScan
from std_msgs.msg import String

from jmod2.autopilot.firmware import PX4_PARAMETERS, Home
from jmod2.autopilot.obstacle_distance import MIN_DISTANCE, SECTOR_WIDTH, ObstacleDistanceEncoder
from jmod2.autopilot.one_way_clock import OneWayClock
from jmod2.autopilot.protocol import PX4, Command, pose_from_ned, swap_enu_ned, swap_yaw_enu_ned
from jmod2.autopilot.status import IN_AIR, ON_GROUND, AutopilotStatus, OdometrySample
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_ros.autopilot_base import AutopilotNode, AutopilotParameters, level_scan_from_message
from jmod2_ros.node import LATCHED_QOS, LATEST_QOS, ODOMETRY_QOS, require_package, run_node
from jmod2_ros.parameter_backup import HOME_TOPIC

# PX4 publishes the home position only when it changes.
STATUS_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT, durability=DurabilityPolicy.TRANSIENT_LOCAL)
NED_FRAME = 1  # POSE_FRAME_NED and VELOCITY_FRAME_NED
MIN_ODOMETRY_INTERVAL = 0.015  # s; PX4 sends up to 100 Hz, and the stack needs 50
MODE_TIMEOUT = 1.2  # s; PX4 reports its mode at each change and twice a second
MICROSECOND = 1e-6  # s


class Px4DdsParameters(AutopilotParameters):
    """The topics give no access to PX4's parameters, so these repeat them. The defaults are PX4's."""

    mpc_xy_vel_max: float = Field(12.0, gt=0, description="PX4's MPC_XY_VEL_MAX [m/s]")
    mpc_z_vel_max_up: float = Field(3.0, gt=0, description="PX4's MPC_Z_VEL_MAX_UP [m/s]")
    mpc_z_vel_max_dn: float = Field(1.5, gt=0, description="PX4's MPC_Z_VEL_MAX_DN [m/s]")
    mpc_acc_hor: float = Field(3.0, gt=0, description="PX4's MPC_ACC_HOR [m/s²]")
    mpc_acc_down_max: float = Field(3.0, gt=0, description="PX4's MPC_ACC_DOWN_MAX [m/s²]")
    mpc_jerk_max: float = Field(8.0, gt=0, description="PX4's MPC_JERK_MAX [m/s³]")
    com_of_loss_t: float = Field(1.0, ge=0, description="PX4's COM_OF_LOSS_T [s]")
    com_obl_rc_act: int = Field(0, ge=0, description="PX4's COM_OBL_RC_ACT")
    gf_action: int = Field(2, ge=0, description="PX4's GF_ACTION; 0 disables the next two")
    gf_max_hor_dist: float = Field(0.0, ge=0, description="PX4's GF_MAX_HOR_DIST [m]; 0 for none")
    gf_max_ver_dist: float = Field(0.0, ge=0, description="PX4's GF_MAX_VER_DIST [m]; 0 for none")
    cp_dist: float = Field(-1.0, description="PX4's CP_DIST [m]; above 0, `scan` is sent for collision prevention")


def get_topic_name(base_name: str, message_type: type) -> str:
    """Since 1.16, PX4 appends a message's version to its topic, unless that is 0."""
    version = getattr(message_type, "MESSAGE_VERSION", 0)
    return f"fmu/{base_name}_v{version}" if version else f"fmu/{base_name}"


def _convert_to_ned(vector: Array | None) -> Array:
    """PX4 does not control a part that is NaN."""
    return (np.full(3, np.nan) if vector is None else swap_enu_ned(vector)).astype(np.float32)


class Px4DdsNode(AutopilotNode[Px4DdsParameters]):
    def __init__(self) -> None:
        super().__init__("px4_dds", Px4DdsParameters)
        require_package("px4_msgs", "autopilot:=px4_dds")
        from px4_msgs import msg as messages

        parameters = {name: getattr(self.config, name.lower()) for name in PX4_PARAMETERS}
        self._status = AutopilotStatus(profile=PX4, parameters=parameters, fence_items=[])
        self._autopilot_clock = OneWayClock()
        self._sample_time = -math.inf
        self._obstacle_encoder = ObstacleDistanceEncoder(self._status)
        self.start_control(self._status)
        self._mode_publisher = self._create_input("offboard_control_mode", messages.OffboardControlMode)
        self._setpoint_publisher = self._create_input("trajectory_setpoint", messages.TrajectorySetpoint)
        self._subscribe_to_output("vehicle_odometry", messages.VehicleOdometry, self._on_odometry, ODOMETRY_QOS)
        # Unlike vehicle_status, this topic has kept its name in every release, and is not limited to 5 Hz.
        self._subscribe_to_output("vehicle_control_mode", messages.VehicleControlMode, self._on_control_mode)
        self._subscribe_to_output("vehicle_land_detected", messages.VehicleLandDetected, self._on_land_detected)
        self._home_backup_publisher = self.create_publisher(String, HOME_TOPIC, LATCHED_QOS)
        self.subscribe(String, f"{HOME_TOPIC}/kept", self._restore_home, LATCHED_QOS)
        self._subscribe_to_output("home_position", messages.HomePosition, self._on_home, STATUS_QOS)
        if self.config.cp_dist > 0:
            self._status.collision_margin = self.config.cp_dist
            self._obstacle_publisher = self._create_input("obstacle_distance", messages.ObstacleDistance)
            self.subscribe(LaserScan, "scan", self._on_scan)

    def send_command(self, command: Command) -> None:
        """A timestamp of 0 makes PX4 use the time of receipt."""
        status = self._status
        if abs(self.now - status.heartbeat_time) > MODE_TIMEOUT:
            return
        self._mode_publisher.publish(
            self._mode_publisher.msg_type(
                position=command.position is not None, velocity=True, acceleration=command.acceleration is not None
            )
        )
        # PX4's own modes write to the same topic, so in them a setpoint would compete with the pilot.
        if status.is_offboard:
            setpoint = self._setpoint_publisher.msg_type(
                position=_convert_to_ned(command.position),
                velocity=_convert_to_ned(command.velocity),
                acceleration=_convert_to_ned(command.acceleration),
                jerk=_convert_to_ned(None),
                yaw=math.nan if command.yaw is None else swap_yaw_enu_ned(command.yaw),
                yawspeed=math.nan,
            )
            self._setpoint_publisher.publish(setpoint)

    def _create_input(self, name: str, message_type: type) -> Any:
        return self.create_publisher(message_type, get_topic_name(f"in/{name}", message_type), LATEST_QOS)

    def _subscribe_to_output(
        self, name: str, message_type: type, callback: Callable[[Any], object], qos: QoSProfile = LATEST_QOS
    ) -> None:
        self.subscribe(message_type, get_topic_name(f"out/{name}", message_type), callback, qos)

    def _on_odometry(self, message: Any) -> None:
        offset = self._autopilot_clock.update_offset(message.timestamp * MICROSECOND, self.now)
        sample_time = message.timestamp_sample * MICROSECOND
        if abs(sample_time - self._sample_time) < MIN_ODOMETRY_INTERVAL:
            return
        self._sample_time = sample_time
        if (message.pose_frame, message.velocity_frame) != (NED_FRAME, NED_FRAME):
            raise InputError(
                f"PX4's odometry has pose_frame {message.pose_frame} and velocity_frame {message.velocity_frame}. "
                f"Both must be {NED_FRAME} (NED), and px4_msgs must be that of the firmware."
            )
        pose = pose_from_ned(message.position.astype(float), message.q.astype(float))
        velocity = swap_enu_ned(message.velocity)
        sample = OdometrySample(sample_time + offset, pose, velocity, message.reset_counter)
        self.add_odometry(sample)
        self._obstacle_encoder.add_odometry(sample)

    def _on_scan(self, message: LaserScan) -> None:
        if obstacles := self._obstacle_encoder.encode_scan(level_scan_from_message(message), self.now):
            message_type = self._obstacle_publisher.msg_type
            self._obstacle_publisher.publish(
                message_type(
                    frame=message_type.MAV_FRAME_BODY_FRD,
                    distances=obstacles.distances,
                    increment=float(SECTOR_WIDTH),
                    min_distance=MIN_DISTANCE,
                    max_distance=obstacles.max_distance,
                )
            )

    def _on_control_mode(self, mode: Any) -> None:
        self._status.heartbeat_time = self.now
        self._status.is_armed = mode.flag_armed
        self._status.set_mode(mode.flag_control_offboard_enabled, self.now)

    def _on_land_detected(self, detection: Any) -> None:
        self._status.set_landed_state(ON_GROUND if detection.landed else IN_AIR, self.now)

    def _on_home(self, home: Any) -> None:
        if home.valid_lpos:
            coordinates = (home.lat, home.lon) if home.valid_hpos else None
            altitude = home.alt if home.valid_alt else None
            self._set_home(Home(swap_enu_ned((home.x, home.y, home.z)), coordinates, altitude))

    def _restore_home(self, backup: String) -> None:
        """The agent does not repeat the home position for a respawned node. Any that PX4 has sent since is newer."""
        if self._status.home is None:
            position, coordinates, altitude = json.loads(backup.data)
            self._set_home(Home(np.array(position), coordinates and tuple(coordinates), altitude))
            self.get_logger().info("Restored the home position from the planner's backup")

    def _set_home(self, home: Home) -> None:
        self._status.home = home
        backup = home.position.tolist(), home.coordinates, home.altitude
        self._home_backup_publisher.publish(String(data=json.dumps(backup)))


if __name__ == "__main__":
    run_node(Px4DdsNode)
