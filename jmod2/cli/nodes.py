"""Runs ROS 2 nodes as subprocesses, for a simulated flight or to record the live topics."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import yaml

from jmod2.config import Config
from jmod2.evaluation.batch_runner import load_flights
from jmod2.evaluation.flight import FlightResult, configure_flight, should_plot
from jmod2.sim.simulation import Scenario
from jmod2_planner.common.errors import Error
from jmod2_planner.common.file_io import replace_atomically

FLIGHT_NODES = ("simulator", "perception", "mapping", "planner")
ROS_PACKAGES = (
    "rclpy",
    "sensor_msgs",
    "tf2_msgs",
    "octomap_msgs",
    "vision_msgs",
    "diagnostic_msgs",
    "visualization_msgs",
)
SHUTDOWN_TIMEOUT = 5.0  # s from SIGINT to SIGKILL
POLL_PERIOD = 0.2  # s


def make_isolated_dds_environment(domain_index: int) -> dict[str, str]:
    """Environment variables that restrict DDS to localhost, on a domain other than the current ROS_DOMAIN_ID.

    Consecutive values of `domain_index` give different domains.
    """
    domains = [str(number) for number in range(1, 101) if str(number) != os.environ.get("ROS_DOMAIN_ID")]
    is_humble = os.environ.get("ROS_DISTRO") == "humble"
    localhost_only = {"ROS_LOCALHOST_ONLY": "1"} if is_humble else {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    no_peers = {"ROS_STATIC_PEERS": "", "ROS_DISCOVERY_SERVER": ""}
    return localhost_only | no_peers | {"ROS_DOMAIN_ID": domains[domain_index % len(domains)]}


def make_node_environment(name: str, log_file: Path, dds_environment: dict[str, str]) -> dict[str, str]:
    environment = os.environ | dds_environment | {"ROS_LOG_DIR": str(log_file.parent)}
    if name == "simulator":
        # As for any camera driver: Fast DDS's default shared memory segment holds only two of its frames.
        profile_file = str(files("jmod2.presets") / "fastdds.xml")
        environment["FASTRTPS_DEFAULT_PROFILES_FILE"] = environment["FASTDDS_DEFAULT_PROFILES_FILE"] = profile_file
    return environment


@contextmanager
def run_node(
    name: str, log_file: Path, dds_environment: dict[str, str], *arguments: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a node until the block ends."""
    command = [sys.executable, "-m", f"jmod2_ros.{name}_node", "--ros-args", *arguments]
    environment = make_node_environment(name, log_file, dds_environment)
    with log_file.open("wb") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT)
            process.kill()


def _require_ros(feature: str) -> None:
    if missing := [name for name in ROS_PACKAGES if not find_spec(name)]:
        raise Error(f"{feature} needs {', '.join(missing)}. Source a ROS 2 installation, or run `make dev` in a clone.")


def _read_last_line(log_file: Path) -> str:
    return log_file.read_text().strip().rpartition("\n")[2]


def record_topics(directory: Path, duration: float, namespace: str, topic: str | None) -> Path:
    """Record the live topics for `duration` [s], and return the bag's path."""
    _require_ros("Checking the live topics")
    remappings = {"__ns": "/" + namespace.strip("/"), "__node": "check"}
    if topic:
        image_topic = topic.removesuffix("/compressed")
        remappings |= {
            "camera/image_raw": image_topic,
            "camera/camera_info": image_topic[: image_topic.rfind("/") + 1] + "camera_info",
        }
    parameters = {"bag": str(directory / "bag"), "seconds": duration}
    (directory / "parameters.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    remap_arguments = [part for name, value in remappings.items() for part in ("-r", f"{name}:={value}")]
    with run_node(
        "recorder", directory / "log", {}, "--params-file", str(directory / "parameters.yaml"), *remap_arguments
    ) as process:
        if process.wait():
            raise Error(f"Cannot record the topics: {_read_last_line(directory / 'log')}")
    return directory / "bag"


def run_ros_flight(
    scenario: Scenario, config: Config, output_directory: Path, with_video: bool, on_progress: Callable[[float], object]
) -> FlightResult:
    """The equivalent of `run_flight`, with each node in its own process."""
    _require_ros("--ros")
    config = configure_flight(config, scenario, scenario.build_world())
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        dds_environment = make_isolated_dds_environment(os.getpid())
        simulator_values = {"out": str(directory / "out"), "lockstep": True}
        sections = config.model_dump(mode="json") | {
            "simulator": scenario.model_dump(exclude_none=True) | simulator_values
        }
        node_parameters = {
            f"/**/{name}": {"ros__parameters": values | {"use_sim_time": True}} for name, values in sections.items()
        }
        (directory / "parameters.yaml").write_text(yaml.safe_dump(node_parameters, default_flow_style=False))
        # The namespace separates two flights that share a domain.
        arguments = ["--params-file", str(directory / "parameters.yaml"), "-r", f"__ns:=/flight{os.getpid()}"]
        arguments += ["-r", "/clock:=clock", "-r", "/tf:=tf", "-r", "/tf_static:=tf_static"]
        processes = {
            name: stack.enter_context(run_node(name, directory / name, dds_environment, *arguments))
            for name in FLIGHT_NODES
        }
        while not (exited_nodes := [name for name, process in processes.items() if process.poll() is not None]):
            time.sleep(POLL_PERIOD)
            if percentages := re.findall(r"(\d+) % of the way", (directory / "simulator").read_text()):
                on_progress(int(percentages[-1]) / 100)
        if exited_nodes != ["simulator"] or processes["simulator"].returncode:
            raise Error(f"The {exited_nodes[-1]} node stopped: {_read_last_line(directory / exited_nodes[-1])}")
        flight = load_flights(directory / "out")[0]
        for path in (directory / "out").glob("flight-*") if should_plot(flight, with_video) else ():
            with replace_atomically(output_directory / path.name) as temporary_file:
                shutil.copyfile(path, temporary_file)
        return flight
