"""The simulator node: a simulated vehicle's camera, odometry, TF and clock."""

from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from pydantic import Field
from rosgraph_msgs.msg import Clock as ClockMessage
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool, Empty, Float64, String
from tf2_msgs.msg import TFMessage

from jmod2.autopilot.status import IN_AIR
from jmod2.evaluation.batch_runner import format_summary
from jmod2.evaluation.flight import FlightLogger
from jmod2.geometry.poses import make_pose
from jmod2.sim.mock_autopilot import MockAutopilot
from jmod2.sim.sensor import CAMERA
from jmod2.sim.simulation import CAMERA_TO_BODY, Scenario, Simulation
from jmod2.sim.sitl import SitlPilot
from jmod2.sim.vehicle import STEP
from jmod2_planner import Setpoint, Transition
from jmod2_ros import conversions
from jmod2_ros.flight_report_writer import FlightReportWriter
from jmod2_ros.follower_base import FollowerBaseNode
from jmod2_ros.lockstep import LockstepGate
from jmod2_ros.node import LATCHED_HISTORY_QOS, LATCHED_QOS, run_node
from jmod2_ros.setpoint_publisher import SetpointPublisher

BODY_FRAME = "base_link"
OPTICAL_FRAME = "camera_optical_frame"
PROGRESS_LOG_INTERVAL = 50  # steps


class SimulatorParameters(Scenario):
    fly_course: bool = Field(
        True, description="Wait for the stack and send it the course's goal; else hover until a goal is sent"
    )
    out: str = Field("", description="A directory for the report, after which the node ends; empty for none")
    autopilot: str = Field("", description="`px4` or `ardupilot` mocks that autopilot, and starts on the ground")
    device: str = Field("udpout:127.0.0.1:14540", description="The mock's MAVLink connection")
    ground_station: str = Field("", description="The mock's second connection, for a ground station; empty for none")
    lockstep: bool = Field(False, description="Time waits for the nodes; with `sitl`, it needs `sitl_pid`")
    sitl: str = Field("", description="The ground station port of a real firmware's simulation, in place of the mock")
    sitl_pid: int = Field(0, ge=0, description="That firmware's process, which is paused while this node lags; or 0")


class SimulatorNode(FollowerBaseNode[SimulatorParameters]):
    def __init__(self) -> None:
        super().__init__("simulator", SimulatorParameters)
        simulation = Simulation(self.config)
        self._simulation = simulation
        simulation.warm_up()
        self._flight_logger = FlightLogger(simulation)
        self._status = "idle"
        self._transitions: list[Transition] = []
        self._is_started = not self.config.fly_course
        self._report_writer = (
            FlightReportWriter(self, simulation, Path(self.config.out).expanduser()) if self.config.out else None
        )
        self._clock_publisher = self.create_publisher(ClockMessage, "/clock", 1)
        self._autopilot = self._create_autopilot()
        self._ground_truth_publisher = self.create_publisher(Odometry, "ground_truth", 50)
        self._image_publisher = self.create_publisher(Image, "camera/image_raw", 1)
        self._info_publisher = self.create_publisher(CameraInfo, "camera/camera_info", 1)
        self._goal_publisher = self.create_publisher(PoseStamped, "goal_pose", 1)
        mount = conversions.make_transform_message(
            CAMERA_TO_BODY, conversions.make_header(0, BODY_FRAME), OPTICAL_FRAME
        )
        self.create_publisher(TFMessage, "/tf_static", LATCHED_QOS).publish(TFMessage(transforms=[mount]))
        self.subscribe(String, "transitions", self._on_transition, LATCHED_HISTORY_QOS)
        self.subscribe(String, "status", self._on_status, LATCHED_QOS)
        if autopilot := self._autopilot:
            for control in (autopilot.take_off, autopilot.engage, autopilot.take_over, autopilot.push_stick):
                self.create_trigger_service(f"pilot/{control.__name__}", control)
            if isinstance(autopilot, SitlPilot):
                self.create_trigger_service("pilot/sway", autopilot.start_sway)
        else:
            self._tf_publisher = self.create_publisher(TFMessage, "/tf", 100)
            self._odometry_publisher = self.create_publisher(Odometry, "odom", 5)
            self._reset_publisher = self.create_publisher(Empty, "odom/reset", 5)
            self.create_publisher(Float64, "takeoff_height", LATCHED_QOS).publish(Float64(data=0.0))
            self._engaged_publisher = self.create_publisher(Bool, "engaged", LATCHED_QOS)
            self._setpoint_publisher = SetpointPublisher(self, BODY_FRAME)
            self._is_engaged: bool | None = None
            self.subscribe_to_planner()
        max_frame_age = self.config.steps_per_frame * STEP + self.config.latency
        self._lockstep_gate = LockstepGate(self, max_frame_age) if self.config.lockstep else None
        self._is_manual = bool(autopilot)
        self.create_steady_timer(STEP / 2 if self.config.sitl else STEP, self._run_steps)

    def _create_autopilot(self) -> MockAutopilot | SitlPilot | None:
        config = self.config
        if config.sitl:
            return SitlPilot(config.autopilot, config.sitl, self._simulation, config.sitl_pid)
        if config.autopilot:
            return MockAutopilot(config.autopilot, config.device, self._simulation, config.ground_station)
        return None

    def _on_status(self, message: String) -> None:
        self._status = message.data

    def _on_transition(self, message: String) -> None:
        self._transitions.append(conversions.transition_from_message(message))

    def _run_steps(self) -> None:
        """A firmware sets the time. Otherwise, a late step slows simulated time."""
        if isinstance(self._autopilot, SitlPilot):
            simulation = self._simulation
            firmware_time = self._autopilot.poll_messages()
            while simulation.vehicle.time + STEP < firmware_time and not simulation.has_collided:
                self._autopilot.set_paused(True)
                if self.config.sitl_pid and not self._allows_step():
                    return
                self._advance_simulation()
            self._autopilot.set_paused(False)
        elif self._has_started() and self._allows_step():
            self._advance_simulation()

    def _allows_step(self) -> bool:
        return not self._lockstep_gate or self._lockstep_gate.allows_step(self._simulation.vehicle.time)

    def _has_started(self) -> bool:
        self._is_started = self._is_started or self._is_stack_ready()
        return self._is_started

    def _is_stack_ready(self) -> bool:
        map_publisher_count = self.count_publishers(self.resolve_topic_name("map_changes"))
        return bool(
            map_publisher_count
            and self._image_publisher.get_subscription_count()
            and self._goal_publisher.get_subscription_count()
        )

    def _advance_simulation(self) -> None:
        simulation = self._simulation
        is_on_course = self.config.fly_course and not simulation.outcome and self._has_started()
        if not simulation.has_collided:
            setpoint = self._autopilot.run_step() if self._autopilot else self._follow_trajectory()
            assert setpoint
            simulation.advance(setpoint)
            self._publish_sensors()
            if simulation.has_collided:
                self.get_logger().error("The vehicle has crashed")
        if is_on_course:
            self._supervise_course()

    def _follow_trajectory(self) -> Setpoint | None:
        vehicle = self._simulation.vehicle
        if reset := self.tracker.add_state(vehicle.state, vehicle.time):
            self._reset_publisher.publish(Empty())
            self.handle_reset(reset)
        if (is_engaged := self._simulation.state.engaged) != self._is_engaged:
            self._is_engaged = is_engaged
            self._engaged_publisher.publish(Bool(data=is_engaged))
        if setpoint := self.tracker.compute_setpoint(vehicle.time, is_engaged):
            self._setpoint_publisher.publish(setpoint, vehicle.time)
        return setpoint

    def _publish_sensors(self) -> None:
        vehicle = self._simulation.vehicle
        header = conversions.make_header(vehicle.time, self.world_frame)
        pose = vehicle.estimate[-1]
        self._clock_publisher.publish(ClockMessage(clock=header.stamp))
        if self._ground_truth_publisher.get_subscription_count():
            world_header = conversions.make_header(vehicle.time, "world")
            message = conversions.make_odometry_message(vehicle.truth[-1], vehicle.velocity, world_header, BODY_FRAME)
            self._ground_truth_publisher.publish(message)
        state = self._simulation.state
        if state is vehicle.state and not self._autopilot:
            self._tf_publisher.publish(
                TFMessage(transforms=[conversions.make_transform_message(pose, header, BODY_FRAME)])
            )
        if state.stamp == vehicle.time and not self._autopilot:
            pose = make_pose(state.position, pose[:3, :3])
            self._odometry_publisher.publish(
                conversions.make_odometry_message(pose, np.asarray(state.velocity), header, BODY_FRAME)
            )
        if frame := self._simulation.shot():
            header = conversions.make_header(frame.stamp, OPTICAL_FRAME)
            self._info_publisher.publish(conversions.make_camera_info_message(CAMERA, header))
            self._image_publisher.publish(conversions.make_image_message(frame.image, header))
            if self._report_writer:
                self._report_writer.add_frame(frame.image, self._status)

    def _supervise_course(self) -> None:
        simulation = self._simulation
        status, _, reason = self._status.partition(": ")
        self._flight_logger.record_status(status, reason)
        if status == "idle":
            header = conversions.make_header(simulation.vehicle.time, self.world_frame)
            goal = simulation.world.goal
            goal = self._autopilot.convert_to_odometry(goal) if self._autopilot else goal
            self._goal_publisher.publish(conversions.make_pose_message(goal, header))
        if self._autopilot and self._is_manual and reason == "not_engaged":
            self._autopilot.take_off()
            if self._autopilot.landed_state == IN_AIR:
                self._autopilot.engage()
                self._is_manual = False
                # The report covers the flight from here, and not the take-off.
                simulation.track = [simulation.vehicle.position]
                simulation.min_clearance = simulation.world.compute_distance(simulation.vehicle.position)
                self._flight_logger = FlightLogger(simulation)
        if len(simulation.track) % PROGRESS_LOG_INTERVAL == 0:
            self.get_logger().info(f"{100 * simulation.progress:.0f} % of the way")
        if simulation.outcome:
            flight = self._flight_logger.make_result(transitions=self._transitions)
            self.get_logger().info(f"\n{format_summary([flight])}")
            if self._report_writer:
                self._report_writer.write_report(flight)
                self.is_finished = True

    def close(self) -> None:
        if self._autopilot:
            self._autopilot.close()
        if self._report_writer:
            self._report_writer.close()


if __name__ == "__main__":
    run_node(SimulatorNode)
