"""The recorder node: an MCAP bag for `jmod2 check` and `jmod2 replay`, which stays readable after a power loss."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs import msg as nav
from pydantic import Field
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer, WriterError
from rosbags.typesys import Stores, get_typestore
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Bool, Empty, Float64, String
from tf2_msgs.msg import TFMessage
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2.io.stamps import MAX_SAME_CLOCK_DELAY
from jmod2_planner import ConfigModel
from jmod2_planner.common.errors import OutputError
from jmod2_ros.node import LATCHED_HISTORY_QOS, ConfiguredNode, run_node

CLOCK_DISCOVERY_TIME = 1.5  # s after the first message, during which only latched messages are recorded
MAX_DISCOVERY_TIME = 6.0  # s, after which recording starts without one
STREAM_QOS = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
COMMIT_PERIOD = 0.5  # s
LATCHED_TOPICS = {
    "/tf_static": TFMessage,
    "engaged": Bool,
    "takeoff_height": Float64,
    "autopilot/limits": String,
    "mission": nav.Path,
    "status": String,
    "transitions": String,
}
STREAM_TOPICS = {
    "/tf": TFMessage,
    "odom": nav.Odometry,
    "odom/reset": Empty,
    "trajectory": MultiDOFJointTrajectory,
    "setpoint": MultiDOFJointTrajectory,
    "cmd_vel": Twist,
    "camera/camera_info": CameraInfo,
    "/diagnostics": DiagnosticArray,
}
# Stored in the bag, so that a player offers these topics as transient local too.
_DEFAULT_DURATION = interfaces.QosTime(0, 0)
_LATCHED_BAG_QOS = interfaces.Qos(
    history=interfaces.QosHistory.KEEP_LAST,
    depth=LATCHED_HISTORY_QOS.depth,
    reliability=interfaces.QosReliability.RELIABLE,
    durability=interfaces.QosDurability.TRANSIENT_LOCAL,
    deadline=_DEFAULT_DURATION,
    lifespan=_DEFAULT_DURATION,
    liveliness=interfaces.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_DEFAULT_DURATION,
    avoid_ros_namespace_conventions=False,
)


class MonotonicTimeline:
    """A reader refuses an unclosed bag whose timestamps decrease, as they would when the clock is set back."""

    def __init__(self) -> None:
        self._offset_ns = 0
        self._last_ns = 0

    def convert_time(self, clock_ns: int) -> int:
        """Waits out a small step back. After a large one, as when simulated time begins, it continues at once."""
        step_back_ns = self._last_ns - clock_ns - self._offset_ns
        if step_back_ns > MAX_SAME_CLOCK_DELAY * 1e9:
            self._offset_ns += step_back_ns
        self._last_ns = max(clock_ns + self._offset_ns, self._last_ns)
        return self._last_ns


class RecorderParameters(ConfigModel):
    bag: str = Field("", description="The directory to create; empty for flight_DATE_TIME in the working directory")
    seconds: float = Field(0.0, ge=0, description="Ends after this long; 0 for never")


class RecorderNode(ConfiguredNode[RecorderParameters]):
    def __init__(self) -> None:
        super().__init__("recorder", RecorderParameters)
        path = Path(self.config.bag or time.strftime("flight_%Y-%m-%d_%H-%M-%S")).expanduser().resolve()
        try:
            self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)
            self._writer.open()
        except (WriterError, OSError) as error:
            raise OutputError(f"Cannot make the bag {path}: {error}") from None
        self._typestore = get_typestore(Stores.ROS2_JAZZY)
        self._timeline = MonotonicTimeline()
        self._write_error: OSError | None = None
        self._connections = dict[str, Any]()
        # Where there is simulated time, stamps are in it, so delays must be too.
        self._simulated_time_ns = 0
        self._start_time = time.monotonic() + MAX_DISCOVERY_TIME
        self.subscribe(Clock, "/clock", self._on_clock)
        self._deferred_writes: list[Callable[[], None]] = []
        for qos, message_types in ((LATCHED_HISTORY_QOS, LATCHED_TOPICS), (STREAM_QOS, STREAM_TOPICS)):
            for topic, message_type in message_types.items():
                self.subscribe(
                    message_type,
                    topic,
                    self._make_write_callback(message_type, topic, qos is LATCHED_HISTORY_QOS),
                    qos,
                    raw=True,
                )
        self.subscribe_to_image_transports(self._make_write_callback, raw=True)
        self.create_steady_timer(COMMIT_PERIOD, self._commit_bag)
        self.get_logger().info(f"Recording to {path}")

    def _on_clock(self, message: Clock) -> None:
        self._simulated_time_ns = message.clock.sec * 10**9 + message.clock.nanosec

    def _is_clock_known(self) -> bool:
        """A message recorded on the wall clock would sort after all those on simulated time."""
        return time.monotonic() > self._start_time and bool(
            self._simulated_time_ns or not self.count_publishers("/clock")
        )

    def _make_write_callback(self, message_type: type, topic: str, is_latched: bool = False) -> Callable[[bytes], None]:
        name = self.resolve_topic_name(topic)
        type_name = f"{message_type.__module__.split('.')[0]}/msg/{message_type.__name__}"

        def write_message(data: bytes) -> None:
            if not self._is_clock_known():
                if message_type is not DiagnosticArray:  # Any node publishes those, before the sensors are discovered.
                    self._start_time = min(self._start_time, time.monotonic() + CLOCK_DISCOVERY_TIME)
                self._deferred_writes += [lambda: write_message(data)] * is_latched
                return
            if self._write_error:
                return
            timestamp_ns = self._timeline.convert_time(self._simulated_time_ns or self.get_clock().now().nanoseconds)
            with self._stop_on_write_error():
                if name not in self._connections:
                    options: dict[str, Any] = {
                        "typestore": self._typestore,
                        "offered_qos_profiles": [_LATCHED_BAG_QOS] * is_latched,
                    }
                    self._connections[name] = self._writer.add_connection(name, type_name, **options)
                self._writer.write(self._connections[name], timestamp_ns, data)

        return write_message

    @contextmanager
    def _stop_on_write_error(self) -> Iterator[None]:
        """Nothing may follow a partly written record, so that the records before it stay readable."""
        try:
            yield
        except OSError as error:
            self._write_error = error
            self.is_finished = True

    def _commit_bag(self) -> None:
        while self._deferred_writes and self._is_clock_known():
            self._deferred_writes.pop(0)()
        self.is_finished |= time.monotonic() > self._start_time + (self.config.seconds or math.inf)
        with self._stop_on_write_error():
            # rosbags has no public flush. setup.cfg bounds its version, and a test reads a killed recorder's bag.
            storage: Any = self._writer.storage
            if storage.chunk.msgs:
                storage.close_chunk()
            storage.bio.flush()
            os.fsync(storage.bio.fileno())

    def close(self) -> None:
        if not self._write_error:
            with self._stop_on_write_error():
                self._writer.close()
        if self._write_error:
            with suppress(OSError):
                self._writer.abort()
            raise OutputError(f"Cannot write the bag {self._writer.path}: {self._write_error.strerror}.")


if __name__ == "__main__":
    run_node(RecorderNode)
