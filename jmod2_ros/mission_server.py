"""The planner's missions: requests from topics and actions, their progress, and their backup for a respawn."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from std_msgs.msg import Header

from jmod2.geometry.transforms import TransformBuffer
from jmod2.io.messages import path_from_message, resolve_goals, vector_from_message
from jmod2_planner import Error, NavigationExecutive, State
from jmod2_planner.common.arrays import Points
from jmod2_planner.planning.polyline import compute_arc_lengths
from jmod2_ros import conversions
from jmod2_ros.diagnostics import make_status_message
from jmod2_ros.node import LATCHED_QOS, ConfiguredNode

PROGRESS_QUEUE_LENGTH = 20  # messages
FORCED_REVISION = -1  # differs from every revision of the waypoints


class MissionServer:
    """Owns the executive's waypoints. The caller keeps `state` up to date.

    `on_change` is called after each planning cycle, and with true when a request has replaced the mission.
    """

    def __init__(self, node: ConfiguredNode[Any], executive: NavigationExecutive, tf_buffer: TransformBuffer) -> None:
        self.executive = executive
        self.state: State | None = None
        self.on_change: Callable[[bool], object] = lambda is_replaced: None
        self._node = node
        self._tf_buffer = tf_buffer
        self._request: Header | None = None
        self._rejection = ""
        self._published_revision = executive.waypoints.revision
        self._mission_publisher = node.create_publisher(Path, "mission", LATCHED_QOS)
        self._progress_publisher = node.create_publisher(DiagnosticStatus, "progress", PROGRESS_QUEUE_LENGTH)
        node.subscribe(PoseStamped, "goal_pose", self._on_goal, 5)
        node.subscribe(Path, "waypoints", lambda path: self._on_request(path_from_message(path), path.header), 5)
        node.subscribe(Path, "mission/kept", self._on_backup, LATCHED_QOS)
        node.create_trigger_service("cancel", self.cancel_mission)

    @property
    def request_id(self) -> str:
        """That of the latest accepted request, or an empty string."""
        return conversions.format_request_id(self._request) if self._request else ""

    def transform_goals(self, points: Points, frame: str) -> Points:
        world_frame = self._node.world_frame
        return resolve_goals(
            points, self._tf_buffer.lookup_transform(world_frame, frame or world_frame, None), self.state
        )

    def start_mission(self, points: Points, header: Header) -> None:
        """Replace the mission by `points`, in the world frame. The stamp of `header` identifies the request."""
        self.executive.set_waypoints(points)
        self._request = header
        self._publish_mission()
        self.publish_progress()
        self.on_change(True)

    def cancel_mission(self) -> None:
        self.start_mission(np.empty((0, 3)), Header())

    def report_rejection(self, error: Error) -> None:
        """Add `error` to the reports. The result of an action has no field for it on Humble."""
        self._rejection = str(error)
        self._node.warn_throttled(error)

    def invalidate_backup(self) -> None:
        """The follower marks its backup at a large odometry reset, so the mission must be published again."""
        self._published_revision = FORCED_REVISION

    def update_mission(self) -> None:
        """Call this after each planning cycle."""
        if self._publish_mission():
            self.publish_progress()
        self.on_change(False)

    def compute_remaining_distance(self) -> float:
        """Along the path [m]. It is infinite until the first odometry, as after a respawn."""
        executive = self.executive
        if not executive.waypoints:
            return 0.0
        if self.state is None:
            return math.inf
        vertices = np.array([self.state.position, *executive.path[1:-1], *executive.waypoints.points])
        return float(compute_arc_lengths(vertices)[-1])

    def publish_progress(self) -> None:
        if not self._progress_publisher.get_subscription_count():
            return
        executive = self.executive
        values = {
            "request": self.request_id,
            "refusal": self._rejection,
            "reason": executive.reason,
            "waypoints": len(executive.waypoints),
            "distance": self.compute_remaining_distance(),
        }
        self._progress_publisher.publish(
            make_status_message("mission", DiagnosticStatus.OK, str(executive.status), values)
        )

    def _on_goal(self, goal: PoseStamped) -> None:
        self._on_request(vector_from_message(goal.pose.position)[None], goal.header)

    def _on_request(self, points: Points, header: Header) -> None:
        self.start_mission(self.transform_goals(points, header.frame_id), header)

    def _on_backup(self, mission: Path) -> None:
        if self._request:
            return
        self.executive.set_waypoints(path_from_message(mission))
        self._request = mission.header
        if mission.header.frame_id == conversions.FRAME_BEFORE_RESET:
            self.executive.invalidate_map(self._node.now, abort_mission=True)

    def _publish_mission(self) -> bool:
        """Publish the remaining waypoints if they have changed, and return whether they have."""
        waypoints = self.executive.waypoints
        if waypoints.revision == self._published_revision or not self.executive.is_resumable:
            return False
        self._published_revision = waypoints.revision
        header = Header(stamp=(self._request or Header()).stamp, frame_id=self._node.world_frame)
        self._mission_publisher.publish(conversions.make_path_message(waypoints.points, header))
        return True
