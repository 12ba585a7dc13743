"""Pauses simulated time while a node lags, so that CPU load does not change a flight."""

import time
from functools import partial
from typing import Any

from nav_msgs.msg import Odometry
from octomap_msgs.msg import Octomap
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.io.messages import seconds_from_message
from jmod2_ros.node import ConfiguredNode

MAX_ODOMETRY_LAG = 0.08  # s
MAX_TRAJECTORY_LAG = 0.25  # s
MAX_MAP_LAG = 0.06  # s, besides the camera's own period and latency
WALL_TIMEOUT = 2.0  # s, after which a topic counts as stopped until its next message


class LockstepGate:
    """`max_frame_age` [s] is the camera's period plus its latency."""

    def __init__(self, node: ConfiguredNode[Any], max_frame_age: float) -> None:
        self._deadlines: dict[str, float] = {}
        self._last_step_wall_time = time.monotonic()
        for message_type, topic, max_lag in (
            (Odometry, "odom", MAX_ODOMETRY_LAG),
            (MultiDOFJointTrajectory, "trajectory", MAX_TRAJECTORY_LAG),
            (Octomap, "map_changes", MAX_MAP_LAG + max_frame_age),
        ):
            node.subscribe(message_type, topic, partial(self._extend_deadline, topic, max_lag))

    def allows_step(self, simulated_time: float) -> bool:
        is_late = any(deadline < simulated_time for deadline in self._deadlines.values())
        if is_late and time.monotonic() - self._last_step_wall_time < WALL_TIMEOUT:
            return False
        self._deadlines = {topic: deadline for topic, deadline in self._deadlines.items() if deadline >= simulated_time}
        self._last_step_wall_time = time.monotonic()
        return True

    def _extend_deadline(self, topic: str, max_lag: float, message: Any) -> None:
        if stamp := seconds_from_message(message.header.stamp):
            self._deadlines[topic] = stamp + max_lag
