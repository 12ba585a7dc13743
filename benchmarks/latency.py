"""From a frame to the setpoint that it leads to: in one process, and through the nodes over DDS.

Pass a width and a height for frames other than 640×480, and then a rate [Hz] other than 10. For each node, it also
reports the frames that were dropped up to its output, and its CPU time. A frame counts as dropped by the follower if
its trajectory never arrived there. It uses config/fastdds.xml, unless FASTRTPS_DEFAULT_PROFILES_FILE is set.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.setdefault("FASTRTPS_DEFAULT_PROFILES_FILE", str(Path(__file__).parents[1] / "config" / "fastdds.xml"))

import cv2  # noqa: E402
import numpy as np  # noqa: E402
import rclpy  # noqa: E402
from geometry_msgs.msg import PoseStamped  # noqa: E402
from nav_msgs.msg import Odometry  # noqa: E402
from sensor_msgs.msg import CameraInfo, Image  # noqa: E402
from std_msgs.msg import Bool, Float64  # noqa: E402
from tf2_msgs.msg import TFMessage  # noqa: E402

from jmod2 import Camera, Navigator, State  # noqa: E402
from jmod2.cli.nodes import make_isolated_dds_environment  # noqa: E402
from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose  # noqa: E402
from jmod2.sim.evaluation_worlds import make_world  # noqa: E402
from jmod2.sim.render import Renderer  # noqa: E402
from jmod2_ros import conversions  # noqa: E402
from jmod2_ros.node import LATCHED_QOS  # noqa: E402

SIZE = tuple(map(int, sys.argv[1:3] or (640, 480)))
FRAME_RATE = int(sys.argv[3]) if sys.argv[3:] else 10  # Hz
STEPS_PER_FRAME = max(round(50 / FRAME_RATE), 2)  # odometry messages
STEP = 1 / (FRAME_RATE * STEPS_PER_FRAME)  # s
FRAME_DELAY_STEPS = STEPS_PER_FRAME // 2
CAMERA = Camera.from_hfov(*SIZE, math.radians(81.5))
WARM_UP_FRAME_COUNT = 2 * FRAME_RATE
FRAME_COUNT = WARM_UP_FRAME_COUNT + 10 * FRAME_RATE
GOAL = (61, 0, 3)  # m
STARTUP_TIMEOUT = 60.0  # s
NODE_NAMES = "perception", "mapping", "planner", "follower"
# Runs an unmodified node. After each input, it prints that input's stamp and the stamp or the time of its output.
PROBE = """
import importlib, sys, time
from jmod2.io.messages import seconds_from_message
from jmod2_ros.node import run_node

name = sys.argv[1]
node_class = getattr(importlib.import_module(f"jmod2_ros.{name}_node"), f"{name.title()}Node")
owner = sys.modules["jmod2_ros.map_subscriber"].MapSubscriber if name == "planner" else node_class
method_name = dict(
    perception="_observe_image", mapping="_integrate_cloud", planner="_on_map_updates", follower="_on_trajectory"
)[name]
method = getattr(owner, method_name)

def call_and_print(self, message, *arguments):
    start_time = time.time()
    method(self, message, *arguments)
    output_time = time.time()
    if name == "planner":
        trajectory = self._node._published_trajectory
        output_time = trajectory.stamp if trajectory and trajectory.stamp >= start_time else 0
    for item in message if name == "planner" else [message]:
        print(seconds_from_message(item.header.stamp), output_time, flush=True)

setattr(owner, method_name, call_and_print)
run_node(node_class)
"""


def compute_state(seconds):
    return np.array([seconds, 0.5 * math.sin(seconds), 1.6]), np.array([1, 0.5 * math.cos(seconds), 0])


def compute_pose(seconds):
    return make_pose(compute_state(seconds)[0], np.eye(3))


def measure_in_process(images):
    navigator = Navigator(CAMERA)
    latencies = []
    navigator.set_goal(GOAL)
    for index, image in enumerate(images):
        time.sleep(0.7 / FRAME_RATE)
        start_time = time.perf_counter()
        now = index / FRAME_RATE
        navigator.observe(image, compute_pose(now) @ OPTICAL_TO_BODY, now)
        navigator.step(State(*compute_state(now), 0.0), now)
        latencies.append(time.perf_counter() - start_time)
    return latencies[WARM_UP_FRAME_COUNT:]


def start_nodes(directory, exit_stack):
    os.environ.update(make_isolated_dds_environment(os.getpid()) | {"ROS_LOG_DIR": str(directory)})
    processes = {}
    for name in NODE_NAMES:
        output_file = exit_stack.enter_context((directory / name).open("w"))
        command = [sys.executable, "-c", PROBE, name, "--ros-args", "--log-level", "error"]
        processes[name] = exit_stack.enter_context(subprocess.Popen(command, stdout=output_file))
        exit_stack.callback(processes[name].terminate)
    return processes


def read_cpu_times(processes):
    """The user and system time [s] of each process, over all its threads."""
    fields = [Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes]
    return np.array([int(values[11]) + int(values[12]) for values in fields]) / os.sysconf("SC_CLK_TCK")


def round_stamp(stamp):
    return round(1e4 * stamp)


def read_probe(path):
    return {round_stamp(stamp): output_time for stamp, output_time in np.loadtxt(path, ndmin=2)}


def measure_over_ros(images, directory, exit_stack):
    """Returns the latencies [s], and each node's count of processed frames and CPU time [s]."""
    processes = start_nodes(directory, exit_stack)
    rclpy.init()
    node = rclpy.create_node("vehicle")
    message_types = {
        "camera/image_raw": Image,
        "camera/camera_info": CameraInfo,
        "odom": Odometry,
        "/tf": TFMessage,
        "goal_pose": PoseStamped,
    }
    image_publisher, info_publisher, odometry_publisher, tf_publisher, goal_publisher = (
        node.create_publisher(message_type, topic, 5) for topic, message_type in message_types.items()
    )
    mount = conversions.make_transform_message(OPTICAL_TO_BODY, conversions.make_header(0, "base_link"), "optical")
    for topic, message in {
        "engaged": Bool(data=True),
        "takeoff_height": Float64(),
        "/tf_static": TFMessage(transforms=[mount]),
    }.items():
        node.create_publisher(type(message), topic, LATCHED_QOS).publish(message)
    deadline = time.monotonic() + STARTUP_TIMEOUT
    subscriber_counts = {image_publisher: 1, goal_publisher: 1, odometry_publisher: 2, tf_publisher: 3}
    while any(publisher.get_subscription_count() < count for publisher, count in subscriber_counts.items()):
        if time.monotonic() > deadline or any(process.poll() is not None for process in processes.values()):
            sys.exit(f"A node has exited, or has not subscribed within {STARTUP_TIMEOUT:g} s.")
        time.sleep(0.5)
    time.sleep(2)
    start_time = time.time()
    send_times = {}
    for step in range(STEPS_PER_FRAME * len(images)):
        time.sleep(max(start_time + step * STEP - time.time(), 0))
        header = conversions.make_header(start_time + step * STEP, "odom")
        tf_publisher.publish(
            TFMessage(transforms=[conversions.make_transform_message(compute_pose(step * STEP), header, "base_link")])
        )
        odometry_publisher.publish(
            conversions.make_odometry_message(
                compute_pose(step * STEP), compute_state(step * STEP)[1], header, "base_link"
            )
        )
        if step == STEPS_PER_FRAME * WARM_UP_FRAME_COUNT:
            initial_cpu_times = read_cpu_times(processes.values())
        if step == 10:
            goal_publisher.publish(conversions.make_pose_message(GOAL, header))
        if step % STEPS_PER_FRAME == FRAME_DELAY_STEPS:
            header = conversions.make_header(stamp := start_time + (step - FRAME_DELAY_STEPS) * STEP, "optical")
            info_publisher.publish(conversions.make_camera_info_message(CAMERA, header))
            message = conversions.make_image_message(images[step // STEPS_PER_FRAME], header)
            send_times[round_stamp(stamp)] = time.time()
            image_publisher.publish(message)
    cpu_times = read_cpu_times(processes.values()) - initial_cpu_times
    time.sleep(0.3)
    probes = {name: read_probe(directory / name) for name in NODE_NAMES}
    stamps = list(send_times)[WARM_UP_FRAME_COUNT:]
    frame_counts = [len(probes[name].keys() & stamps) for name in NODE_NAMES[:-1]]
    latencies = [
        setpoint_time - send_times[stamp]
        for stamp in stamps
        if (setpoint_time := probes["follower"].get(round_stamp(probes["planner"].get(stamp, 0))))
    ]
    return latencies, [*frame_counts, len(latencies)], cpu_times


def render_images():
    renderer = Renderer(make_world("forest", 3), np.random.default_rng(0))
    poses = (compute_pose(index / FRAME_RATE) @ OPTICAL_TO_BODY for index in range(FRAME_COUNT))
    return [cv2.resize(renderer.render(CAMERA.with_size(640, 480), pose).image, SIZE) for pose in poses]


def main():
    images = render_images()
    process_latencies = measure_in_process(images)
    with tempfile.TemporaryDirectory() as directory, ExitStack() as exit_stack:
        ros_latencies, frame_counts, cpu_times = measure_over_ros(images, Path(directory), exit_stack)
    sent_count = FRAME_COUNT - WARM_UP_FRAME_COUNT
    print("| | Frames | Median [ms] | 90th percentile [ms] |\n|---|---|---|---|")
    for name, latencies in (("One process", process_latencies), ("Over ROS", ros_latencies)):
        median, percentile_90 = 1000 * np.percentile(latencies or math.nan, (50, 90))
        print(f"| {name} | {len(latencies)} of {sent_count} | {median:.1f} | {percentile_90:.1f} |")
    print("\n| Node | Frames dropped up to here | CPU time per frame sent [ms] |\n|---|---|---|")
    for name, frame_count, cpu_time in zip(NODE_NAMES, frame_counts, cpu_times, strict=True):
        print(f"| {name} | {sent_count - frame_count} | {1000 * cpu_time / sent_count:.1f} |")


if __name__ == "__main__":
    main()
