import itertools
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import Twist
from nav_msgs.msg import Odometry
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import Trigger
from trajectory_msgs.msg import MultiDOFJointTrajectory

from jmod2 import Error
from jmod2.geometry.poses import make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.io.messages import state_from_message
from jmod2.sim.mock_autopilot import ORIGIN
from jmod2_planner import Trajectory
from jmod2_planner.trajectory.samples import POSITION, VELOCITY, YAW
from jmod2_ros import conversions
from jmod2_ros.client import Client
from jmod2_ros.node import LATCHED_QOS, LATEST_QOS
from support import HANG_TIMEOUT, find_free_port

STACK_PARAMETERS = {"perception": {"mount": "'0.1 0 0 0 0 0'"}, "mapping": {}, "planner": {"max_speed": 2.5}}
GOAL = np.array([26, 0, 3.0])  # m, in the true world frame
GPS_GOAL = 47.0, 8.0003428, 2.6  # the same, from the mock's home position
CRUISE_SPEED = 1.0  # m/s; faster than any recovery
REST_SPEED = 0.1  # m/s
FRAME_RATE = 5.0  # Hz; rendering and perception are most of a flight's CPU time


def start_link(graph, request, world, link, autopilot, *remappings, **link_parameters):
    port = find_free_port()
    simulator_parameters = {"world": world, "seed": 506, "lockstep": True, "fly_course": False, "autopilot": autopilot}
    simulator_parameters |= {"rate": FRAME_RATE, "device": f"udpout:127.0.0.1:{port}"}
    graph.start_node("simulator", *remappings, **simulator_parameters)
    device = f"udpin:127.0.0.1:{port}"
    if link == "mavros":
        mavros = subprocess.Popen([sys.executable, Path(__file__).with_name("mock_mavros.py"), device])
        request.addfinalizer(mavros.wait)
        request.addfinalizer(mavros.kill)
    else:
        link_parameters["device"] = device
    graph.start_node(link, use_sim_time=True, **link_parameters)


class Flight:
    """The stack's nodes, and the simulator's truth. Every wait ends at once if the mission fails."""

    def __init__(self, graph):
        self.graph = graph
        self.processes = {name: self.start_node(name) for name in STACK_PARAMETERS}
        self.statuses = graph.collect_messages(String, "status", LATCHED_QOS)
        self._ground_truth = graph.collect_messages(Odometry, "ground_truth", LATEST_QOS)
        graph.wait_until(lambda: self._ground_truth and self.statuses)

    @property
    def status(self):
        return self.statuses[-1].data

    @property
    def state(self):
        return state_from_message(self._ground_truth[-1])

    @property
    def speed(self):
        return np.linalg.norm(self.state.velocity)

    def start_node(self, name):
        return self.graph.start_node(name, use_sim_time=True, **STACK_PARAMETERS[name])

    def describe_transitions(self):
        return "\n".join([self.status, *re.findall(r"Transition: (.*)", self.graph.read_log("planner"))])

    def wait_until(self, condition):
        self.graph.wait_until(lambda: condition() or self.status.startswith(("arrived", "failed")))
        assert condition(), self.describe_transitions()

    def call_pilot(self, control):
        assert self.graph.call_service(Trigger, f"pilot/{control}").success

    def take_off(self):
        self.wait_until(lambda: self.status == "holding: not_engaged")
        assert self.state.position[2] < 0.6
        self.call_pilot("take_off")
        self.wait_until(lambda: self.state.position[2] > 1.35)
        self.call_pilot("engage")

    def take_over_and_engage(self):
        self.wait_until(lambda: self.speed > CRUISE_SPEED)
        self.call_pilot("take_over")
        self.wait_until(lambda: self.status == "holding: not_engaged")
        self.wait_until(lambda: self.speed < 0.2)
        self.call_pilot("engage")

    def interrupt_node(self, name, is_killed):
        """Kill or suspend a node at speed. Once the vehicle has stopped, respawn or resume it."""
        self.wait_until(lambda: self.speed > CRUISE_SPEED)
        self.processes[name].send_signal(signal.SIGKILL if is_killed else signal.SIGSTOP)
        self.wait_until(lambda: self.speed < REST_SPEED)
        if is_killed:
            self.processes[name].wait()
            self.start_node(name)
        else:
            self.processes[name].send_signal(signal.SIGCONT)


def assert_replay_matches_flight(graph, run_command):
    output_directory = graph.directory / "out"
    assert "As flown, held at" in run_command("replay", graph.directory / "bag", "--out", output_directory)
    (report,) = json.loads((output_directory / "flights.json").read_text())
    assert report["distance"] > 0.9 * GOAL[0]
    assert report["holds"]["not_engaged"] > 0.3
    assert 2 < report["highest"] < 5
    assert (output_directory / "flight.mp4").stat().st_size > 1e5


@pytest.mark.parametrize(
    ("link", "autopilot", "killed_node"),
    [("mavlink", "px4", "planner"), ("mavlink", "ardupilot", "perception"), ("mavros", "ardupilot", "mapping")],
)
def test_a_whole_flight_survives_a_takeover_and_the_loss_of_each_node(
    graph, request, run_command, sparse_world, link, autopilot, killed_node
):
    start_link(graph, request, sparse_world, link, autopilot, "/tf_static:=unused")
    recorder = graph.start_node("recorder", bag=graph.directory / "bag") if killed_node == "planner" else None
    flight = Flight(graph)
    if recorder:
        graph.wait_until(lambda: "Recording to" in graph.read_log("recorder"))
    with Client(timeout=HANG_TIMEOUT) as client:
        with pytest.raises(Error, match="from 'moon' to 'odom'"):
            client.set_goal((1, 2, 3), "moon")
        client.set_gps_waypoints([GPS_GOAL])
        distances = [client.progress().distance]
        flight.take_off()
        flight.take_over_and_engage()
        # Suspending the other nodes does not depend on the link, so one flight covers it.
        for name in STACK_PARAMETERS if recorder else [killed_node]:
            distances.append(client.progress().distance)
            flight.interrupt_node(name, is_killed=name == killed_node)
        flight.wait_until(lambda: flight.status == "arrived")
        assert client.wait().status == "arrived"
    assert distances[-1] < distances[0]
    assert flight.state.position == pytest.approx(GOAL, abs=1.5)
    assert "holding: no_frames" in [status.data for status in flight.statuses]
    assert "The field of view is" in graph.read_log("planner")
    assert "crashed" not in graph.read_log("simulator")
    if recorder:
        recorder.kill()
        recorder.wait()
        graph.stop_nodes()
        assert_replay_matches_flight(graph, run_command)


def test_does_not_engage_while_external_odometry_disagrees(graph, request, sparse_world):
    start_link(graph, request, sparse_world, "mavlink", "ardupilot", external_odometry=True)
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    engagements = graph.collect_messages(Bool, "engaged", LATCHED_QOS)
    ground_truth = graph.collect_messages(Odometry, "ground_truth", LATEST_QOS)
    odometry_publisher = graph.node.create_publisher(Odometry, "odom", 1)
    graph.wait_until(lambda: ground_truth and engagements)

    def get_state():
        return state_from_message(ground_truth[-1])

    def publish_odometry(error=3.0):
        state = get_state()
        pose = make_pose(state.position + ORIGIN + (error, 0, 0), np.eye(3))
        header = conversions.make_header(state.stamp, "odom")
        odometry_publisher.publish(conversions.make_odometry_message(pose, state.velocity, header, "base_link"))

    def has_warning():
        statuses = [status for message in diagnostics[-2:] for status in message.status]
        return any(re.search(r"disagrees .* by (2.9|3.0|3.1) m", status.message) for status in statuses)

    graph.wait_until(has_warning, publish_odometry)
    graph.call_service(Trigger, "pilot/take_off")
    # The take-off, in Guided mode, ends within a second of this height.
    graph.wait_until(lambda: get_state().position[2] > 1.35, publish_odometry)
    hover_time = get_state().stamp + 2
    graph.wait_until(lambda: get_state().stamp > hover_time and has_warning(), publish_odometry)
    assert not any(message.data for message in engagements)
    graph.wait_until(lambda: engagements[-1].data, lambda: publish_odometry(error=0.0))


def test_the_follower_publishes_the_current_setpoint_and_once_engaged_a_saturated_velocity(graph):
    graph.start_node("follower", use_sim_time=True)
    setpoints = graph.collect_messages(MultiDOFJointTrajectory, "setpoint")
    velocities = graph.collect_messages(Twist, "cmd_vel")
    clock_publisher = graph.node.create_publisher(Clock, "/clock", 1)
    odometry_publisher = graph.node.create_publisher(Odometry, "odom", LATEST_QOS)
    trajectory_publisher = graph.node.create_publisher(MultiDOFJointTrajectory, "trajectory", 1)
    north_facing_pose = make_pose((0, 0, 0), make_rotation(np.array([0, 0, np.pi / 2])))
    # Eastwards at 1 m/s, and 0.5 m ahead of the vehicle.
    samples = np.zeros((2, 10))
    samples[:, POSITION] = (0.5, 0, 0)
    samples[0, VELOCITY] = (1, 0, 0)
    samples[:, YAW] = np.pi / 2
    times = itertools.count(100, 0.1)

    def publish_inputs(has_odometry=True):
        now = next(times)
        header = conversions.make_header(now, "odom")
        clock_publisher.publish(Clock(clock=header.stamp))
        if has_odometry:
            odometry_publisher.publish(
                conversions.make_odometry_message(north_facing_pose, np.zeros(3), header, "base_link")
            )
        trajectory = Trajectory(now, np.array([0, 1e4]), samples)
        trajectory_publisher.publish(conversions.make_trajectory_message(trajectory, "odom", "base_link"))

    graph.wait_until(lambda: len(setpoints) > 10, publish_inputs)
    assert not velocities
    height_publisher = graph.node.create_publisher(Float64, "takeoff_height", LATCHED_QOS)
    height_publisher.publish(Float64(data=0.0))
    graph.publish_latched("max_speed", Float64(data=1.0))
    graph.publish_latched("engaged", Bool(data=True))
    graph.wait_until(lambda: "not commanded until" in graph.read_log("follower"), publish_inputs)
    assert not velocities
    height_publisher.publish(Float64(data=-2.0))
    graph.wait_until(lambda: setpoints[-1].points[0].velocities[0].linear.x > 0.9, publish_inputs)
    (point,) = setpoints[-1].points
    assert point.transforms[0].translation.x == 0.5
    assert point.time_from_start.nanosec == 2_000_000
    assert point.velocities[0].angular.z == 0
    graph.wait_until(lambda: velocities and velocities[-1].linear.y < -0.9, publish_inputs)
    assert velocities[-1].linear.x == pytest.approx(0, abs=1e-6)
    graph.wait_until(lambda: velocities[-1] == Twist(), lambda: publish_inputs(has_odometry=False))
    assert min(velocity.linear.y for velocity in velocities) == pytest.approx(-1, abs=1e-3)
