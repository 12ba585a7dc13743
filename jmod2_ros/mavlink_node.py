"""The link node for a direct MAVLink connection to PX4 or ArduPilot."""

from typing import Any

from pydantic import Field
from sensor_msgs.msg import LaserScan
from std_msgs.msg import String

from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.mission_runner import MissionRunner
from jmod2.autopilot.obstacle_distance import ObstacleDistanceEncoder
from jmod2.autopilot.protocol import Command
from jmod2.autopilot.proximity import describe_proximity_fault
from jmod2.autopilot.status_reporter import StatusReporter
from jmod2_planner.warm_up import warm_up_fence
from jmod2_ros.autopilot_base import AutopilotNode, AutopilotParameters, level_scan_from_message
from jmod2_ros.node import LATCHED_QOS, run_node
from jmod2_ros.planner_proxy import PlannerProxy

POLL_PERIOD = 0.005  # s
SUBSCRIPTION_PERIOD = 0.5  # s


class MavlinkParameters(AutopilotParameters):
    device: str = Field("udpin:127.0.0.1:14540", description="A serial port, udpin:HOST:PORT or udpout:HOST:PORT")
    baud: int = Field(921600, gt=0, description="The baud rate of a serial port")
    target_system: int = Field(0, ge=0, le=255, description="The autopilot's system id; 0 if the link has only one")
    missions: bool = Field(False, description="Fly a ground station's missions and 'fly to here' with avoidance")
    takeoff_altitude: float = Field(2.0, gt=0, description="The height to which the service `take_off` climbs [m]")


class MavlinkNode(AutopilotNode[MavlinkParameters]):
    dynamic_parameters = ("takeoff_altitude",)

    def __init__(self) -> None:
        super().__init__("mavlink", MavlinkParameters)
        config = self.config
        warm_up_fence()
        self._connection = MavlinkConnection(
            config.device, config.baud, lambda: self.now, config.target_system, config.missions
        )
        self.start_control(self._connection.status)
        planner = PlannerProxy(self)
        self._runner = MissionRunner(self._connection, self.control, planner, config.missions)
        self._reporter = StatusReporter(self._runner, self.control, planner)
        self._obstacle_encoder = ObstacleDistanceEncoder(self._connection.status)
        self._scan_subscription: Any = None
        self._task_publisher = self.create_publisher(String, "autopilot/task", LATCHED_QOS)
        self._published_task_status = ""
        self.create_trigger_service("take_off", lambda: self._runner.start_takeoff(self.config.takeoff_altitude))
        self.create_trigger_service("land", self._runner.start_landing)
        self.create_steady_timer(POLL_PERIOD, self._poll_connection)
        self.create_steady_timer(SUBSCRIPTION_PERIOD, self._subscribe_to_scan)

    def update_control(self, is_target_fresh: bool = False) -> None:
        now = self.now
        self._runner.update_task(now)
        self._reporter.update_texts(now)
        if self._runner.task_status != self._published_task_status:
            self._published_task_status = self._runner.task_status
            self._task_publisher.publish(String(data=self._published_task_status))
        if self._connection.status.profile and (line := self._runner.texts.pop_line(now)):
            self._connection.send_status_line(line)
            self.get_logger().info(f"To the ground station: {line.text}")
        super().update_control(is_target_fresh)

    def send_command(self, command: Command) -> None:
        self._connection.send_command(command)

    def close(self) -> None:
        super().close()
        self._connection.close()

    def _poll_connection(self) -> None:
        for sample in self._connection.poll_messages():
            self.add_odometry(sample)
            self._obstacle_encoder.add_odometry(sample)
        self.diagnostics.values["refused_streams"] = " ".join(self._connection.streams.refusal_times)
        if self._connection.is_target_fresh:
            self.update_control(is_target_fresh=True)

    def _subscribe_to_scan(self) -> None:
        """Only for a firmware that uses it: the scan costs time, and its messages are forwarded to telemetry radios."""
        if self._connection.status.has_collision_prevention and not self._scan_subscription:
            self._scan_subscription = self.subscribe(LaserScan, "scan", self._on_scan)

    def _on_scan(self, message: LaserScan) -> None:
        if fault := describe_proximity_fault(self._connection.status):
            self.warn_throttled(fault)
        scan = level_scan_from_message(message)
        if obstacles := self._obstacle_encoder.encode_scan(scan, self.now):
            self._connection.send_obstacle_distances(obstacles)
            self.diagnostics.record_event("obstacle_distance", self.now, scan.stamp)


if __name__ == "__main__":
    run_node(MavlinkNode)
