import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count

import pytest
from node_forking import fork_node

from jmod2.cli.nodes import ROS_PACKAGES, make_isolated_dds_environment
from support import HANG_TIMEOUT

MISSING_PACKAGES = [name for name in ROS_PACKAGES if not find_spec(name)]
if MISSING_PACKAGES and os.environ.get("JMOD2_REQUIRE_ROS"):
    raise RuntimeError(f"JMOD2_REQUIRE_ROS is set, but {MISSING_PACKAGES} cannot be imported")
if MISSING_PACKAGES:
    pytest.skip(f"ROS 2 is not installed: {MISSING_PACKAGES} cannot be imported", allow_module_level=True)

POLL_PERIOD = 0.1  # s
LOG_TAIL_LINE_COUNT = 30
# Each test has a domain of its own: an earlier test's latched publishers live until the garbage collector runs.
DOMAIN_INDICES = count(
    os.getppid() + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
)
# Python loads this as each node or the fork server starts. A node freezes the garbage collector once it is ready.
SITECUSTOMIZE = """
import gc, os, sys

def freeze_and_log_compilations(freeze=gc.freeze):
    from numba.core.dispatcher import Dispatcher

    def log_and_compile(self, signature, compile=Dispatcher.compile):
        with open(os.environ["LATE_KERNEL_LOG"], "a") as file:
            print(os.path.basename(sys.argv[0]), self.py_func.__name__, signature, file=file)
        return compile(self, signature)

    if not sys.argv[0].endswith(("simulator_node.py", "locator_node.py")):
        Dispatcher.compile = log_and_compile
    freeze()

gc.freeze = freeze_and_log_compilations
"""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add the nodes' logs to the report of a failed test."""
    report = yield
    if report.failed and (graph := item.funcargs.get("graph")):
        for path in sorted(graph.directory.iterdir()):
            if path.is_file() and not path.suffix:
                lines = path.read_text(errors="replace").splitlines()
                report.sections.append((f"Log of {path.name}", "\n".join(lines[-LOG_TAIL_LINE_COUNT:])))
    return report


@pytest.fixture(autouse=True)
def assert_no_kernel_loads_after_startup(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("sitecustomize")
    (directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
    log_file = directory / "late_kernels"
    log_file.touch()
    monkeypatch.setenv("LATE_KERNEL_LOG", str(log_file))
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    yield
    assert log_file.read_text() == ""


@pytest.fixture
def sparse_world(tmp_path):
    """Four trees, 4 m or more from a straight course of 26 m. No test of the nodes should hinge on perception."""
    path = tmp_path / "trees.csv"
    path.write_text("x,y,diameter\n0,0,0.2\n16,0,0.2\n0,16,0.2\n16,16,0.2\n")
    return path


class RosGraph:
    """The test's own node, on a private domain with the nodes that it starts."""

    def __init__(self, node, executor, exit_stack, directory, dds_environment):
        self.node = node
        self.directory = directory
        self._executor = executor
        self._exit_stack = exit_stack
        self._dds_environment = dds_environment
        self._processes = {}

    def start_node(self, name, *remappings, **parameters):
        arguments = [part for key, value in parameters.items() for part in ("-p", f"{key}:={value}")]
        arguments += [part for remapping in remappings for part in ("-r", remapping)]
        log_file = self.directory / name
        if log_file.exists():
            log_file.rename(self.directory / f"{name}_before_respawn")
        self._processes[name] = self._exit_stack.enter_context(
            fork_node(name, log_file, self._dds_environment, *arguments)
        )
        return self._processes[name]

    def stop_nodes(self):
        """Signal them all first, so that they shut down in parallel."""
        for process in self._processes.values():
            process.send_signal(signal.SIGCONT)
            process.send_signal(signal.SIGINT)
        self._exit_stack.close()

    def read_log(self, name):
        return (self.directory / name).read_text()

    def collect_messages(self, message_type, topic, qos=10):
        messages = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def wait_until(self, condition, on_poll=lambda: None):
        deadline = time.monotonic() + HANG_TIMEOUT
        next_poll_time = 0
        while not condition():
            assert time.monotonic() < deadline, f"The condition is still false after {HANG_TIMEOUT:g} s"
            if time.monotonic() > next_poll_time:
                for name, process in self._processes.items():
                    assert (process.poll() or 0) <= 0, f"The node {name} has exited with an error"
                on_poll()
                next_poll_time = time.monotonic() + POLL_PERIOD
            self._executor.spin_once(0.02)

    def run_in_thread(self, function, on_poll):
        """Call a blocking `function` while the test's node spins, and return its result."""
        future = self._exit_stack.enter_context(ThreadPoolExecutor()).submit(function)
        self.wait_until(future.done, on_poll)
        return future.result()

    def get_time(self):
        return self.node.get_clock().now().nanoseconds / 1e9

    def publish_latched(self, topic, message):
        from jmod2_ros.node import LATCHED_QOS

        self.node.create_publisher(type(message), topic, LATCHED_QOS).publish(message)

    def call_service(self, service_type, service, request=None):
        client = self.node.create_client(service_type, service)
        self.wait_until(client.service_is_ready)
        future = client.call_async(request or service_type.Request())
        self.wait_until(future.done)
        return future.result()


@pytest.fixture
def graph(tmp_path, monkeypatch):
    import rclpy
    from rclpy.executors import SingleThreadedExecutor

    dds_environment = make_isolated_dds_environment(next(DOMAIN_INDICES))
    context = rclpy.Context()
    for name, value in (dds_environment | {"ROS_LOG_DIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    context.init()
    node = rclpy.create_node("test", context=context)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    with ExitStack() as exit_stack:
        graph = RosGraph(node, executor, exit_stack, tmp_path, dds_environment)
        yield graph
        graph.stop_nodes()
    node.destroy_node()
    context.shutdown()
