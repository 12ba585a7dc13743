"""The planner node: from a map, odometry and goals to collision-checked trajectories that end at rest."""

import math
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import numpy as np
from nav_msgs.msg import Odometry, Path
from pydantic import Field
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Bool, Empty, Float64, String
from trajectory_msgs.msg import MultiDOFJointTrajectory
from visualization_msgs.msg import MarkerArray

from jmod2.geometry.camera import Camera
from jmod2.geometry.transforms import TransformLookupError
from jmod2.io.messages import (
    camera_from_message,
    state_from_message,
)
from jmod2_planner import (
    Error,
    FieldOfView,
    MappingConfig,
    NavigationExecutive,
    PlannerConfig,
    State,
    Status,
    Trajectory,
)
from jmod2_planner.common.arrays import norm
from jmod2_planner.common.errors import InputError
from jmod2_planner.planning.global_planner import PathSearch
from jmod2_planner.planning.rrt_connect import search_rrt_connect
from jmod2_planner.warm_up import warm_up_octomap, warm_up_planner
from jmod2_ros import conversions
from jmod2_ros.map_subscriber import MapSubscriber
from jmod2_ros.markers import make_mission_markers
from jmod2_ros.mission_server import MissionServer
from jmod2_ros.moving_obstacles import subscribe_to_moving_obstacles
from jmod2_ros.node import LATCHED_HISTORY_QOS, LATCHED_QOS, ODOMETRY_QOS, ConfiguredNode, require_package, run_node
from jmod2_ros.parameter_backup import HOME_TOPIC, relay_backup
from jmod2_ros.planner_limits import PlannerLimits
from jmod2_ros.transforms import TransformListener

if TYPE_CHECKING:
    from jmod2_ros.mission_actions import MissionActions

CONTROL_PERIOD = 0.05  # s
PROGRESS_PERIOD = 0.2  # s


class PlannerParameters(PlannerConfig):
    planner: Literal["rrt_connect", "moveit"] = Field("rrt_connect", description="`moveit` asks `move_group` for paths")
    moveit_group: str = Field("mav", description="The planning group that holds the vehicle")
    moveit_joint: str = Field("virtual_joint", description="That group's floating joint")


class PlannerNode(ConfiguredNode[PlannerParameters]):
    dynamic_parameters = tuple(PlannerConfig.model_fields)

    def __init__(self) -> None:
        super().__init__("planner", PlannerParameters)
        warm_up_planner()
        warm_up_octomap()
        self._executive = NavigationExecutive(self.config, MappingConfig().resolution, self._create_search())
        self._tf_buffer = TransformListener(self).buffer
        self._state: State | None = None
        self._camera: Camera | None = None
        self._published_trajectory: Trajectory | None = None
        self._logged_transition_count = 0
        self._limits = PlannerLimits(self, self._executive)
        self._is_engaged = False
        self._has_takeoff_height = False
        self._body_frame = ""
        self._published_status = ("", "")
        self._trajectory_publisher = self.create_publisher(MultiDOFJointTrajectory, "trajectory", 1)
        self._path_publisher = self.create_publisher(Path, "path", 1)
        self._marker_publisher = self.create_publisher(MarkerArray, "markers", 1)
        self._status_publisher = self.create_publisher(String, "status", LATCHED_QOS)
        self._transition_publisher = self.create_publisher(String, "transitions", LATCHED_HISTORY_QOS)
        self._odometry_subscription = self.subscribe_to_batches(Odometry, "odom", self._on_odometry, ODOMETRY_QOS)
        self._map_subscriber = MapSubscriber(self, self._executive, self._update_trajectory)
        subscribe_to_moving_obstacles(self, self._executive)
        self.subscribe(Empty, "odom/reset", lambda _: self._executive.odometry.report_reset(), 5)
        self.subscribe(CameraInfo, "depth/camera_info", self._on_camera_info)
        self.subscribe(Bool, "engaged", self._on_engaged, LATCHED_QOS)
        self.subscribe(Float64, "takeoff_height", self._on_takeoff_height, LATCHED_QOS)
        relay_backup(self, HOME_TOPIC)
        self._missions = MissionServer(self, self._executive, self._tf_buffer)
        self._actions = self._create_actions()
        self.create_timer(CONTROL_PERIOD, self.catch_errors(self._on_control_timer))
        self.create_steady_timer(PROGRESS_PERIOD, self._publish_progress)

    def _create_search(self) -> PathSearch:
        if self.config.planner != "moveit":
            return search_rrt_connect
        require_package("moveit_msgs", "planner: moveit")
        from jmod2_ros.moveit import MoveItSearch

        return MoveItSearch(self, self.config.moveit_group, self.config.moveit_joint)

    def _create_actions(self) -> "MissionActions | None":
        if not find_spec("nav2_msgs"):
            self.get_logger().warning("The actions and Client need the ROS package nav2_msgs. Topics work without it.")
            return None
        from jmod2_ros.mission_actions import MissionActions

        return MissionActions(self, self._missions)

    def apply_config(self, config: PlannerParameters) -> None:
        self._limits.set_config(config)
        self.config = config

    def _on_camera_info(self, message: CameraInfo) -> None:
        """Perception's rectified camera. Until TF has its pose, nothing is mapped, and perception warns of that."""
        camera = camera_from_message(message)
        if camera == self._camera:
            return
        with suppress(TransformLookupError):
            pose = self._tf_buffer.lookup_transform(self.world_frame, message.header.frame_id, None)
            self._executive.set_field_of_view(FieldOfView.from_camera(camera, pose))
            self._camera = camera
            horizontal, vertical = map(math.degrees, self._executive.field_of_view)
            self.get_logger().info(f"The field of view is {horizontal:.0f}° wide and {vertical:.0f}° high")
            self.diagnostics.values |= {"horizontal_fov": horizontal, "vertical_fov": vertical}

    def _on_engaged(self, message: Bool) -> None:
        self._is_engaged = message.data

    def _on_takeoff_height(self, message: Float64) -> None:
        self._has_takeoff_height = math.isfinite(message.data)
        self._executive.ground = message.data if self._has_takeoff_height else self._executive.ground

    def _on_odometry(self, messages: list[Odometry]) -> None:
        for message in messages:
            self.catch_errors(self._add_odometry)(message)

    def _add_odometry(self, message: Odometry) -> None:
        self.check_frame(message.header, "Odometry")
        self.check_stamp(message.header, "Odometry")
        self._state = state_from_message(message)
        self._missions.state = self._state
        self._body_frame = message.child_frame_id
        self.diagnostics.record_event("odometry", self.now, self._state.stamp or 0.0)
        if reset := self._executive.add_state(self._state, self.now):
            size = f"{norm(reset.translation):.2f} m and {math.degrees(reset.yaw):.0f}°"
            self.get_logger().warning(f"Odometry was {'reset' if reset.is_large else 'corrected'} by {size}")
            if reset.is_large:
                self._missions.invalidate_backup()
        if self._executive.odometry.fault:
            raise InputError(f"An odometry sample is invalid: {self._executive.odometry.fault}.")

    def _on_control_timer(self) -> None:
        if not self._state:
            raise Error(f"Waiting for odometry on {self._odometry_subscription.topic_name}")
        self._update_trajectory()

    def _update_trajectory(self) -> None:
        if not self._state:
            return
        now = self.now
        executive = self._executive
        trajectory = executive.update_trajectory(
            now, self._is_engaged and self._has_takeoff_height and self._limits.is_complete
        )
        if trajectory is not self._published_trajectory:
            self._published_trajectory = trajectory
            self._trajectory_publisher.publish(
                conversions.make_trajectory_message(trajectory, self.world_frame, self._body_frame)
            )
            self.diagnostics.record_event("trajectory", self.now, now)
            if self._path_publisher.get_subscription_count():
                self._path_publisher.publish(
                    conversions.make_path_message(executive.path, conversions.make_header(now, self.world_frame))
                )
        self._publish_status()
        self._missions.update_mission()
        self._map_subscriber.request_map(now)

    def _publish_status(self) -> None:
        executive = self._executive
        for transition in executive.state_machine.get_transitions_since(self._logged_transition_count):
            self._transition_publisher.publish(conversions.make_transition_message(transition))
            self.get_logger().info(f"Transition: {transition}")
            self.diagnostics.values["last_transition"] = str(transition)
        self._logged_transition_count = executive.state_machine.transition_count
        status = executive.summary, self._missions.request_id
        if status != self._published_status:
            self._published_status = status
            self._status_publisher.publish(String(data=executive.summary))
            self.get_logger().info(executive.summary)
        self.diagnostics.values |= {"status": executive.summary, "recovery": executive.recovery}

    def _publish_progress(self) -> None:
        executive = self._executive
        position = np.asarray(self._state.position) if self._state else None
        limits = executive.motion_limits
        self.diagnostics.values |= {
            "max_speed": limits.speed,
            "max_acceleration": limits.acceleration,
            "max_jerk": limits.jerk,
            "map_fault": executive.map_sync.get_hold_reason(self.now),
        }
        if executive.status in (Status.HOLDING, Status.FAILED):
            self.diagnostics.set_warning(executive.summary)
        self._missions.publish_progress()
        if self._actions:
            self._actions.publish_feedback()
        if position is not None and self._marker_publisher.get_subscription_count():
            header = conversions.make_header(self.now, self.world_frame)
            self._marker_publisher.publish(
                make_mission_markers(
                    position, self.config.padding, list(executive.waypoints.points), executive.summary, header
                )
            )


if __name__ == "__main__":
    run_node(PlannerNode)
