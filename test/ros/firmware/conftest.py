"""Real ArduCopter and PX4, where their binaries are given. With `-s`, each test prints its figures."""

import os
import socket
from contextlib import ExitStack

import numpy as np
import pytest

from firmware_run import BINARY_VARIABLES, FirmwareRun


@pytest.fixture(params=BINARY_VARIABLES)
def autopilot(request):
    if BINARY_VARIABLES[request.param] not in os.environ:
        pytest.skip(f"{BINARY_VARIABLES[request.param]} does not name the firmware's binary")
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Both firmwares listen on every interface. Run this in a network namespace."
    return request.param


@pytest.fixture
def flight(autopilot, graph):
    with ExitStack() as exit_stack:
        run = FirmwareRun(graph, exit_stack, autopilot)
        yield run
        np.savez(graph.directory / "tracks.npz", truth=run.track, odometry=run.odometry)
