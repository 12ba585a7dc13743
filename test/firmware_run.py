"""The stack under `ros2 launch`, flying a real firmware's simulation. See docs/sitl.md."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from ground_station import GroundStation
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile, ReliabilityPolicy
from std_msgs.msg import Bool, String
from std_srvs.srv import Trigger

from jmod2.autopilot import protocol
from jmod2.autopilot.protocol import mavlink
from jmod2.io.messages import state_from_message
from jmod2_ros.node import LATCHED_QOS

BINARY_VARIABLES = {"ardupilot": "JMOD2_ARDUCOPTER", "px4": "JMOD2_PX4"}
FIRST_SEED = int(os.environ.get("JMOD2_SITL_SEED", 10_000))
SPEED_FACTOR = float(os.environ.get("JMOD2_SITL_SPEED", 0.6))
BOOT_SPEED_FACTOR = 10
WAIT_TIMEOUT = 200.0  # s
WAIT_STEP = 10.0  # s


@contextmanager
def run_process(command, log_path, **options):
    """Ends the process and its children with the block."""
    options |= {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "preexec_fn": os.setpgrp}
    with log_path.open("wb") as log, subprocess.Popen(command, stdout=log, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def start_firmware(name, directory, parameters):
    """With the stack's link on port 14540, the simulator's on 14550, and ours on 14030."""
    binary = Path(os.environ[BINARY_VARIABLES[name]]).resolve()
    (directory / "rootfs").mkdir()
    environment = dict(os.environ)
    if name == "px4":
        command = [binary, "-d", binary.parents[1] / "etc"]
        environment |= {"PX4_SIM_MODEL": "sihsim_quadx", "PX4_SIMULATOR": "sihsim"}
        environment |= {f"PX4_PARAM_{key}": str(value) for key, value in parameters.items()}
        # Its start-up script scales these timeouts by the speed factor. The stack runs on its clock, so undo that.
        timeouts = {"PX4_PARAM_COM_OF_LOSS_T": "1", "PX4_PARAM_COM_RC_LOSS_T": "0.5", "PX4_PARAM_COM_DL_LOSS_T": "10"}
        environment |= {} if SPEED_FACTOR == 1 else {"PX4_SIM_SPEED_FACTOR": str(SPEED_FACTOR), **timeouts}
    else:
        defaults = binary.parents[3] / "Tools" / "autotest" / "default_params" / "copter.parm"
        command = [binary, "--model", "+", "--speedup", str(BOOT_SPEED_FACTOR), "--defaults", f"{defaults},own.parm"]
        (directory / "rootfs" / "own.parm").write_text("".join(f"{key} {value}\n" for key, value in parameters.items()))
        command += ["--home", "-35.363262,149.165237,584,0"]  # Facing north, as PX4 does.
        for index, port in enumerate((14550, 14540, 14030)):
            command += [f"--serial{index}", f"udpclient:127.0.0.1:{port}"]
    return run_process(command, directory / "firmware", cwd=directory / "rootfs", env=environment)


class FirmwareRun:
    """`track` holds the simulator's truth as rows of time, position and velocity, and `odometry` the stack's."""

    def __init__(self, graph, exit_stack, name):
        self.graph = graph
        self.name = name
        self._exit_stack = exit_stack
        self.station = GroundStation("udpin:127.0.0.1:14030", name, self.wait_until)
        self.ground_station = self.station.port
        exit_stack.callback(self.ground_station.close)
        self.track = self._collect_states("ground_truth")
        self.odometry = self._collect_states("odom")
        self.statuses = graph.collect_messages(String, "status", LATCHED_QOS)
        self.engagements = graph.collect_messages(Bool, "engaged", LATCHED_QOS)

    def launch_stack(self, *launch_arguments, firmware_parameters=None, **simulator_parameters):
        firmware_context = start_firmware(self.name, self.graph.directory, firmware_parameters or {})
        simulator_parameters |= {"sitl_pid": self._exit_stack.enter_context(firmware_context).pid, "lockstep": True}
        command = ["ros2", "launch", "jmod2_ros", "mav.launch.xml", "use_sim_time:=true", *launch_arguments]
        self.launcher = self._exit_stack.enter_context(run_process(command, self.graph.directory / "stack"))
        assert self.ground_station.recv_match(type="HEARTBEAT", blocking=True, timeout=120)
        if self.name == "ardupilot":
            while not self._has_position_estimate():
                time.sleep(0.2)
            self.set_firmware_parameter("SIM_SPEEDUP", SPEED_FACTOR)
        self.graph.start_node("simulator", autopilot=self.name, sitl="udpin:127.0.0.1:14550", **simulator_parameters)
        self.wait_until(lambda: self.track and self.odometry and self.statuses)

    @property
    def status(self):
        return self.statuses[-1].data

    @property
    def is_engaged(self):
        return self.engagements[-1].data

    @property
    def time(self):
        return self.track[-1][0]

    @property
    def position(self):
        return self.track[-1][1:4]

    @property
    def speed(self):
        return np.linalg.norm(self.track[-1][4:])

    def compute_clearance(self, world, first_index=0):
        """The least distance from any surface [m], the ground included, while the vehicle is above 1.5 m."""
        return min(world.compute_distance(row[1:4]) for row in self.track[first_index::5] if row[3] > 1.5)

    def wait_until(self, condition):
        """The timeout is in simulated time. The graph's own, in real time, only has to cover one `WAIT_STEP`."""

        def check_crash():
            assert "crashed" not in self.graph.read_log("simulator")

        for _ in range(round(WAIT_TIMEOUT / WAIT_STEP)):
            end_index = len(self.track) + round(50 * WAIT_STEP)
            self.graph.wait_until(lambda end_index=end_index: condition() or len(self.track) > end_index, check_crash)
            if len(self.track) <= end_index:
                return
        raise TimeoutError(f"The condition is still false after {WAIT_TIMEOUT:g} s of simulated time")

    def wait_seconds(self, seconds):
        end_time = self.time + seconds
        self.wait_until(lambda: self.time >= end_time)

    def wait_for_rest(self, seconds=1.5):
        sample_count = round(50 * seconds)
        first_index = len(self.track) + sample_count
        self.wait_until(
            lambda: (
                len(self.track) > first_index
                and np.linalg.norm(np.array(self.track[-sample_count:])[:, 4:], axis=1).max() < 0.25
            )
        )

    def call_pilot(self, control):
        assert self.graph.call_service(Trigger, f"pilot/{control}").success

    def take_off(self):
        self.call_pilot("take_off")
        self.wait_until(lambda: self.position[2] > 1.2)
        self.wait_for_rest(0.5)

    def engage_control(self):
        self.call_pilot("engage")
        self.wait_until(lambda: self.is_engaged)

    def set_planner_parameter(self, name, value):
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        assert self.graph.call_service(SetParameters, "planner/set_parameters", request).results[0].successful

    def send_command(self, command, *values):
        protocol.send_command_long(self.ground_station.mav, (1, 1), command, *values)

    def request_message(self, name):
        return self._request_until_reply(
            lambda: self.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, protocol.get_message_id(name)), type=name
        )

    def set_firmware_parameter(self, name, value):
        self._request_until_reply(
            lambda: self.ground_station.mav.param_set_send(1, 1, name.encode(), value, mavlink.MAV_PARAM_TYPE_REAL32),
            type="PARAM_VALUE",
            condition=f"PARAM_VALUE.param_id == '{name}'",
        )

    def run_check(self, seconds):
        command = [sys.executable, "-m", "jmod2", "check", "--preset", "mav", "--seconds", str(seconds / SPEED_FACTOR)]
        with run_process(command, self.graph.directory / "check") as process:
            self.wait_until(lambda: process.poll() is not None)
        return process.returncode, self.graph.read_log("check")

    @contextmanager
    def kill_node(self, name):
        """`ros2 launch` is suspended, and so respawns the node only after the block."""
        process_id = re.findall(rf"\[{name}-\d+\]: process started with pid \[(\d+)\]", self.graph.read_log("stack"))[
            -1
        ]
        self.launcher.send_signal(signal.SIGSTOP)
        os.kill(int(process_id), signal.SIGKILL)
        yield
        self.launcher.send_signal(signal.SIGCONT)

    def _has_position_estimate(self):
        """ArduPilot sets its home position once its estimator uses GPS."""
        self.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_HOME_POSITION)
        return self.ground_station.recv_match(type="HOME_POSITION", blocking=True, timeout=0.5)

    def _request_until_reply(self, send_request, **match):
        while self.ground_station.recv_msg():
            pass
        for _ in range(60):
            send_request()
            if message := self.ground_station.recv_match(blocking=True, timeout=1, **match):
                return message
        raise TimeoutError(f"The firmware did not answer with {match}")

    def _collect_states(self, topic):
        states = []

        def add_state(message):
            state = state_from_message(message)
            states.append(np.r_[state.stamp, state.position, state.velocity])

        qos = QoSProfile(depth=200, reliability=ReliabilityPolicy.BEST_EFFORT)
        self.graph.node.create_subscription(Odometry, topic, add_state, qos)
        return states
