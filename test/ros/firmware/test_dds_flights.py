"""Real PX4 behind the real Micro XRCE-DDS agent, where their binaries are given. See docs/px4-dds.md."""

import os
import re
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from firmware_run import BINARY_VARIABLES, FIRST_SEED, FirmwareRun, run_process
from jmod2_ros.client import Client

AGENT_VARIABLE = "JMOD2_XRCE_AGENT"
STICK_TIMEOUT = {"COM_RC_LOSS_T": 5}  # s; the simulator sends the sticks, and lags on a busy machine
LINK_ARGUMENT = "autopilot:=px4_dds"

pytestmark = pytest.mark.skipif(
    not {AGENT_VARIABLE, BINARY_VARIABLES["px4"]} <= set(os.environ), reason="PX4 or its agent is not given"
)


@pytest.fixture
def flight(graph, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "The agent listens on every interface."
    monkeypatch.setenv("PX4_PARAM_UXRCE_DDS_SYNCT", "0")  # The agent's clock is not the simulated one.
    with ExitStack() as exit_stack:
        command = [os.environ[AGENT_VARIABLE], "udp4", "--port", "8888"]
        exit_stack.enter_context(run_process(command, graph.directory / "agent"))
        yield FirmwareRun(graph, exit_stack, "px4")


@pytest.mark.parametrize("index", range(3))
def test_crosses_the_forest_at_4_metres_per_second(flight, index):
    flight.launch_stack(LINK_ARGUMENT, "max_speed:=4.0", seed=FIRST_SEED + index, firmware_parameters=STICK_TIMEOUT)
    flight.wait_until(lambda: flight.status.startswith(("arrived", "failed")))
    assert flight.status == "arrived"
    flight.wait_until(lambda: "Nearest" in flight.graph.read_log("simulator"))
    summary = flight.graph.read_log("simulator")
    assert "Arrived   1 of 1" in summary
    print(f"\nSeed {FIRST_SEED + index}:", *re.findall(r"Top speed.*|Nearest.*", summary), sep="\n")


def test_comes_to_rest_after_the_link_is_killed(flight):
    flight.launch_stack(
        LINK_ARGUMENT, fly_course=False, world="dead_end", seed=FIRST_SEED, firmware_parameters=STICK_TIMEOUT
    )
    flight.take_off()
    flight.engage_control()
    with Client(timeout=240) as client:
        goal = flight.odometry[-1][1:4] + (0, 8, 0)  # Ahead: PX4 starts facing north.
        flight.graph.run_in_thread(lambda: client.set_goal(goal), lambda: None)
    flight.wait_until(lambda: flight.speed > 0.7)
    with flight.kill_node("px4_dds"):
        start_position = flight.position
        flight.wait_for_rest()
    distance = np.linalg.norm(flight.position - start_position)
    print(f"\nAt rest {distance:.2f} m after the link was killed")
    assert distance < 2.5
