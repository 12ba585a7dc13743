"""The nodes' base class: parameters from a configuration model, quality of service, warnings and shutdown."""

import faulthandler
import gc
import math
import signal
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Generic, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger

from jmod2.io.messages import seconds_from_message
from jmod2_planner import ConfigModel, Error
from jmod2_planner.common.errors import ConfigurationError, InputError
from jmod2_ros.arguments import read_parameter_arguments, remove_parameter_arguments
from jmod2_ros.conversions import make_header
from jmod2_ros.diagnostics import Diagnostics
from jmod2_ros.fastdds import use_fresh_port

# Matches best-effort and reliable publishers, and never lets a queue grow.
LATEST_QOS = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
# The odometry monitor needs every sample, also those that come during a long callback.
ODOMETRY_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
RELIABLE_LATEST_QOS = QoSProfile(depth=1)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
LATCHED_HISTORY_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
WARNING_PERIOD = 5.0  # s
WARNING_KEY_LENGTH = 24  # characters at the start of a warning that identify it
DIAGNOSTICS_PERIOD = 1.0  # s
QOS_MATCHING_PERIOD = 0.5  # s
SIGNAL_CHECK_PERIOD = 0.2  # s
SHUTDOWN_TIMEOUT = 10.0  # s
MAX_STAMP_LEAD = 0.3  # s by which a stamp may lie ahead of the node's clock
ConfigT = TypeVar("ConfigT", bound=ConfigModel)


def _read_overrides(node_name: str, config_type: type[ConfigModel]) -> list[Parameter]:
    fields = config_type.model_fields
    string_names = ["world_frame", *(name for name, field in fields.items() if field.annotation is str)]
    values = read_parameter_arguments(sys.argv, node_name, fields, string_names)
    own_values = {name: value for name, value in values.items() if name in fields}
    values |= config_type(**own_values).model_dump(mode="json", include=set(own_values))
    return [Parameter(name, value=value) for name, value in values.items()]


class ConfiguredNode(Node, Generic[ConfigT]):
    """A node whose parameters are the fields of `config_type`. Only `dynamic_parameters` may be set at run time."""

    dynamic_parameters: tuple[str, ...] = ()

    def __init__(self, name: str, config_type: type[ConfigT]) -> None:
        super().__init__(name, parameter_overrides=_read_overrides(name, config_type))
        self.is_finished = False
        self.diagnostics = Diagnostics()
        self._warning_times: dict[str, float] = {}
        values = {}
        for key, default in config_type().model_dump(mode="json").items():
            values[key] = self._declare_config_parameter(key, default, config_type.model_fields[key].description or "")
        self.config = config_type(**values)
        self.world_frame = str(
            self._declare_config_parameter("world_frame", "odom", "The frame of odometry, with z up")
        )
        self.add_on_set_parameters_callback(self._on_parameters)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 5)
        self.create_steady_timer(DIAGNOSTICS_PERIOD, self._publish_diagnostics)

    def _declare_config_parameter(self, name: str, default: Any, description: str) -> Any:
        # The configuration model validates the type, and accepts an integer for a float.
        descriptor = ParameterDescriptor(
            description=description, dynamic_typing=True, read_only=name not in self.dynamic_parameters
        )
        return self.declare_parameter(name, default, descriptor).value

    def _on_parameters(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {item.name: item.value for item in parameters if item.name in self.dynamic_parameters}
        try:
            self.apply_config(type(self.config)(**self.config.model_dump() | changes))
        except Error as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def apply_config(self, config: ConfigT) -> None:
        self.config = config

    @property
    def now(self) -> float:
        return float(self.get_clock().now().nanoseconds * 1e-9)

    def warn_throttled(self, message: object) -> None:
        """Log a warning at most once in `WARNING_PERIOD`. Messages with the same beginning count as one."""
        text = str(message)
        now = time.monotonic()
        self.diagnostics.set_warning(text)
        key = "".join(filter(str.isalpha, text[:WARNING_KEY_LENGTH]))
        if now - self._warning_times.get(key, -math.inf) > WARNING_PERIOD:
            self._warning_times[key] = now
            self.get_logger().warning(text)

    def check_stamp(self, header: Header, subject: str) -> None:
        if self.now and (lead := seconds_from_message(header.stamp) - self.now) > MAX_STAMP_LEAD:
            raise InputError(
                f"{subject} is stamped {lead:.1f} s in the future. Synchronise the clocks, or set use_sim_time."
            )

    def check_frame(self, header: Header, subject: str) -> None:
        if header.frame_id.lstrip("/") != self.world_frame:
            raise InputError(f"{subject} is in the frame '{header.frame_id}', but world_frame is '{self.world_frame}'.")

    def create_steady_timer(self, period: float, callback: Callable[[], object]) -> None:
        """A timer on the steady clock, which is independent of simulated time."""
        self.create_timer(period, self.catch_errors(callback), clock=Clock(clock_type=ClockType.STEADY_TIME))

    def _publish_diagnostics(self) -> None:
        status = self.diagnostics.make_status(self.get_fully_qualified_name(), self.now)
        self._diagnostics_publisher.publish(DiagnosticArray(header=make_header(self.now, ""), status=[status]))

    def catch_errors(self, callback: Callable[..., object]) -> Callable[..., None]:
        """Wrap `callback`, so that an `Error` is logged as a warning and does not end the node."""

        def call_safely(*arguments: Any) -> None:
            try:
                callback(*arguments)
            except Error as error:
                self.warn_throttled(error)

        return call_safely

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        publisher = super().create_publisher(*arguments, **options)
        self._remove_event_handlers(publisher)  # The subscriber's node logs an incompatible QoS too.
        return publisher

    def create_subscription(self, *arguments: Any, **options: Any) -> Any:
        subscription = super().create_subscription(*arguments, **options)
        if subscription.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT:  # It matches every publisher.
            self._remove_event_handlers(subscription)
        return subscription

    def _remove_event_handlers(self, endpoint: Any) -> None:
        """They log an incompatible QoS. The executor polls each of them for every message, which doubles its cost."""
        while endpoint.event_handlers:
            self.remove_waitable(endpoint.event_handlers.pop())

    def subscribe(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], object],
        qos: QoSProfile | int = LATEST_QOS,
        raw: bool = False,
    ) -> Any:
        call_safely = self.catch_errors(callback)
        return self.create_subscription(message_type, topic, lambda message: call_safely(message), qos, raw=raw)

    def subscribe_to_batches(
        self, message_type: type, topic: str, callback: Callable[[list[Any]], object], qos: QoSProfile | int
    ) -> Any:
        """Call `callback` with all the queued messages, oldest first.

        The executor takes one message of each topic in turn, so a slow callback would keep a faster topic's queue full.
        """
        subscription = self.subscribe(
            message_type, topic, lambda message: callback([message, *take_queued_messages(subscription)]), qos
        )
        return subscription

    def subscribe_with_matching_qos(
        self,
        message_type: type,
        topic: str,
        callback: Callable[[Any], object],
        unless_topic: str = "",
        raw: bool = False,
    ) -> str:
        """Subscribe to the latest of large messages, except while `unless_topic` is published. Returns the full name.

        Best-effort loses a whole message with any of its fragments, so this is reliable wherever the publishers are.
        """
        name: str = self.resolve_topic_name(topic)
        subscriptions: list[Any] = []

        def update_subscription() -> None:
            offered_policies = {item.qos_profile.reliability for item in self.get_publishers_info_by_topic(name)}
            qos = RELIABLE_LATEST_QOS if offered_policies == {ReliabilityPolicy.RELIABLE} else LATEST_QOS
            required_policies = [] if unless_topic and self.count_publishers(unless_topic) else [qos.reliability]
            if required_policies != [item.qos_profile.reliability for item in subscriptions]:
                for item in subscriptions:
                    self.destroy_subscription(item)
                subscriptions[:] = [self.subscribe(message_type, topic, callback, qos, raw) for _ in required_policies]

        update_subscription()
        self.create_steady_timer(QOS_MATCHING_PERIOD, update_subscription)
        return name

    def subscribe_to_images(self, callback: Callable[[Any], object]) -> str:
        """Subscribe to the camera's raw images, or to the compressed ones if none are raw. Returns the raw topic."""
        return self.subscribe_to_image_transports(lambda *_: callback)

    def subscribe_to_image_transports(
        self, make_callback: Callable[[type, str], Callable[[Any], object]], raw: bool = False
    ) -> str:
        """Likewise, with a callback for each type and topic. A remapping to TOPIC/compressed selects that transport."""
        topic: str = self.resolve_topic_name("camera/image_raw")
        if topic.endswith("/compressed"):
            transports = [(CompressedImage, topic, "")]
        else:
            transports = [(Image, "camera/image_raw", ""), (CompressedImage, f"{topic}/compressed", topic)]
        for message_type, name, unless_topic in transports:
            self.subscribe_with_matching_qos(message_type, name, make_callback(message_type, name), unless_topic, raw)
        return topic

    def create_trigger_service(self, name: str, action: Callable[[], object]) -> None:
        def handle_request(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                action()
                response.success = True
            except Error as error:
                response.message = str(error)
            return response

        self.create_service(Trigger, name, handle_request)

    def close(self) -> None:
        """Called once before shutdown."""


def take_queued_messages(subscription: Any) -> list[Any]:
    """Empty the subscription's queue without the executor, as `rclpy.wait_for_message` does."""
    messages: list[Any] = []
    with subscription.handle:
        while len(messages) < subscription.qos_profile.depth and (
            taken := subscription.handle.take_message(subscription.msg_type, subscription.raw)
        ):
            messages.append(taken[0])
    return messages


def require_package(package: str, purpose: str) -> None:
    if not find_spec(package):
        raise ConfigurationError(f"{purpose} needs the ROS package {package}. Install it, and source ROS again.")


def run_node(create_node: Callable[[], ConfiguredNode[Any]]) -> None:
    """Spin a node until `is_finished` is set, or until SIGINT or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with use_fresh_port():
            rclpy.init(args=remove_parameter_arguments(sys.argv), signal_handler_options=SignalHandlerOptions.NO)
            node = create_node()
        # Python handles signals only between waits. A timeout in `spin_once` would create a timer for every wait.
        node.create_steady_timer(SIGNAL_CHECK_PERIOD, lambda: None)
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        gc.freeze()  # Otherwise a full collection traverses numba's objects, and stalls the node.
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: setattr(node, "is_finished", True))
        while not node.is_finished:
            executor.spin_once()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal and `ros2 launch` each send one.
        node.close()
        # DDS can hang as it shuts down beside other nodes. All output has been written by then.
        faulthandler.dump_traceback_later(SHUTDOWN_TIMEOUT, exit=True)
        node.destroy_node()
    except KeyboardInterrupt:
        pass
    except Error as error:
        sys.exit(str(error))
    finally:
        rclpy.try_shutdown()
