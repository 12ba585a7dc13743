"""The base class of the nodes that track the planner's trajectory."""

import os
from dataclasses import replace

from nav_msgs.msg import Path
from std_msgs.msg import String
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2_planner import TrajectoryTracker
from jmod2_planner.trajectory.odometry_monitor import FrameReset
from jmod2_planner.warm_up import warm_up_tracker
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, ConfigT, ConfiguredNode
from jmod2_ros.parameter_backup import MAPPING_PARAMETERS_TOPIC, PLANNER_PARAMETERS_TOPIC, relay_backup

# These nodes must never block, and a dead subscriber can block a synchronous publisher.
os.environ.setdefault("RMW_FASTRTPS_PUBLICATION_MODE", "ASYNCHRONOUS")

SETPOINT_PERIOD = 0.02  # s


class FollowerBaseNode(ConfiguredNode[ConfigT]):
    """It also holds a backup of the mission and of the parameters set in flight, for a node that is respawned."""

    def __init__(self, name: str, config_type: type[ConfigT]) -> None:
        super().__init__(name, config_type)
        warm_up_tracker()
        self.tracker = TrajectoryTracker()
        self._mission = Path()

    def subscribe_to_planner(self) -> None:
        self.subscribe(MultiDOFJointTrajectory, "trajectory", self._on_trajectory, 1)
        for topic in (PLANNER_PARAMETERS_TOPIC, MAPPING_PARAMETERS_TOPIC):
            relay_backup(self, topic).publish(String(data="{}"))
        self._mission_backup_publisher = self.create_publisher(Path, "mission/kept", LATCHED_QOS)
        self.subscribe(Path, "mission", self._back_up_mission, LATCHED_QOS)

    def handle_reset(self, reset: FrameReset | None) -> None:
        """The planner may be down, and must not resume on waypoints and a map from before a large reset."""
        if reset and reset.is_large:
            self._mission.header.frame_id = conversions.FRAME_BEFORE_RESET
            self._mission_backup_publisher.publish(self._mission)

    def on_trajectory(self) -> None:
        """Called for each new trajectory, so that its first setpoint need not wait for the timer."""

    def _back_up_mission(self, mission: Path) -> None:
        self._mission = mission
        self._mission_backup_publisher.publish(mission)

    def _on_trajectory(self, message: MultiDOFJointTrajectory) -> None:
        if message.header.frame_id:
            self.check_frame(message.header, "A trajectory")
        self.check_stamp(message.header, "A trajectory")
        trajectory = conversions.trajectory_from_message(message)
        self.diagnostics.record_event("trajectory", self.now, trajectory.stamp)
        self.tracker.offer_trajectory(trajectory if trajectory.stamp else replace(trajectory, stamp=self.now))
        self.on_trajectory()
