import itertools
import json
import re
import subprocess
import sys
from functools import partial

import cv2
import numpy as np
import octomap
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from nav_msgs.msg import Odometry
from octomap_msgs.msg import Octomap
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

from jmod2.geometry.poses import OPTICAL_TO_BODY
from jmod2.io.messages import vector_from_message
from jmod2.sim.crossing import crossing
from jmod2_planner import OccupancyMap
from jmod2_planner.mapping.octree import encode_binary_file
from jmod2_planner.mapping.scan import ASSUMED_FREE, OCCUPIED
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS, LATEST_QOS
from support import CAMERA, HANG_TIMEOUT, ROOT


def test_a_flight_through_the_nodes_arrives_and_reports_its_transitions(run_command, sparse_world, tmp_path):
    output_directory = tmp_path / "out"
    run_command("fly", "--ros", "--world", sparse_world, "--seed", 506, "--out", output_directory)
    (flight,) = json.loads((output_directory / "flights.json").read_text())
    assert flight["outcome"] == "arrived", flight
    assert flight["transitions"][0]["event"] == "mission_started"
    assert {path.name for path in output_directory.iterdir()} == {"flights.json", "flight-506.png", "flight-506.mp4"}


def test_the_manuals_mission_arrives(graph, sparse_world):
    for name in ("perception", "mapping", "planner"):
        graph.start_node(name, use_sim_time=True)
    graph.start_node("simulator", world=sparse_world, seed=506, fly_course=False, lockstep=True)
    statuses = graph.collect_messages(String, "status", LATCHED_QOS)
    map_updates = graph.collect_messages(Octomap, "map_changes")
    graph.wait_until(lambda: statuses and len(map_updates) > 1)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "ros.md").read_text(), re.DOTALL)[1]
    variables = {}
    exec(example, variables)
    assert variables["end"].status == "arrived", variables["end"]


def test_the_autopilot_nodes_import_neither_onnx_runtime_nor_the_renderer():
    modules = "jmod2_ros.mavlink_node, jmod2_ros.mavros_node, jmod2_ros.px4_dds_node, jmod2_ros.follower_node"
    command = [sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"]
    loaded_modules = set(subprocess.check_output(command, text=True).split())
    assert "jmod2.autopilot.control" in loaded_modules
    assert not loaded_modules & {"onnxruntime", "jmod2.sim"}


@pytest.mark.parametrize(
    ("is_compressed", "stamp_lead", "expected_warning"),
    [(False, 0, "from 'optical' to 'odom'"), (True, 1000, "s in the future")],
)
def test_without_a_pose_perception_warns_and_publishes_single_image_depth(
    graph, views, is_compressed, stamp_lead, expected_warning
):
    graph.start_node("perception")
    depths = graph.collect_messages(Image, "depth/image")
    scans = graph.collect_messages(PointCloud2, "depth/scan")
    markers = graph.collect_messages(MarkerArray, "obstacles/markers")
    overlays = graph.collect_messages(Image, "obstacles/image")
    diagnostics = graph.collect_messages(DiagnosticArray, "/diagnostics")
    if is_compressed:
        image_publisher = graph.node.create_publisher(CompressedImage, "camera/image_raw/compressed", 1)
    else:
        image_publisher = graph.node.create_publisher(Image, "camera/image_raw", LATEST_QOS)
    info_publisher = graph.node.create_publisher(CameraInfo, "camera/camera_info", LATEST_QOS)
    image = views[0][0]
    jpeg = cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()

    def publish_frame():
        header = conversions.make_header(graph.get_time() + stamp_lead, "optical")
        info_publisher.publish(conversions.make_camera_info_message(CAMERA, header))
        image_publisher.publish(
            CompressedImage(header=header, format="jpeg", data=jpeg)
            if is_compressed
            else conversions.make_image_message(image, header)
        )

    graph.wait_until(lambda: len(depths) > 2 and markers and overlays and diagnostics, publish_frame)
    graph.wait_until(lambda: expected_warning in diagnostics[-1].status[0].message, publish_frame)
    assert not scans
    assert expected_warning in graph.read_log("perception")
    assert depths[0].encoding == "32FC1"
    assert 2 < np.median(np.frombuffer(depths[0].data, np.float32)) < 40
    assert {"frame_rate", "frame_latency", "clock_offset"} <= {pair.key for pair in diagnostics[-1].status[0].values}
    assert len(markers[0].markers[-1].points) >= 8
    assert overlays[0].encoding == "rgb8"


def test_check_records_the_live_topics_of_a_namespace_on_simulated_time(graph, views, run_command):
    """Simulated time advances by 0.1 ms a frame, so that no load on the computer amounts to a gap or a delay."""
    clock_publisher = graph.node.create_publisher(Clock, "/clock", 1)
    odometry_publisher = graph.node.create_publisher(Odometry, "/mav/odom", 10)  # Two are sent at once.
    image_publisher = graph.node.create_publisher(Image, "/mav/camera/image_raw", 1)
    info_publisher = graph.node.create_publisher(CameraInfo, "/mav/camera/camera_info", 1)
    mount = conversions.make_transform_message(OPTICAL_TO_BODY, conversions.make_header(0, "base_link"), "optical")
    graph.publish_latched("/tf_static", TFMessage(transforms=[mount]))
    times = itertools.count(100, 1e-4)

    def publish_sensors():
        now = next(times)
        clock_publisher.publish(Clock(clock=conversions.make_time_message(now + 0.04)))
        # Each frame lies between two poses that are sent with it, so the first and the last recorded have a pose too.
        for offset in (-0.03, 0.03):
            header = conversions.make_header(now + offset, "odom")
            odometry_publisher.publish(conversions.make_odometry_message(np.eye(4), np.zeros(3), header, "base_link"))
        header = conversions.make_header(now, "optical")
        info_publisher.publish(conversions.make_camera_info_message(CAMERA, header))
        image_publisher.publish(conversions.make_image_message(views[0][0], header))

    report = graph.run_in_thread(partial(run_command, "check", "--seconds", 3, "--namespace", "mav"), publish_sensors)
    assert "320x200, 82° wide" in report
    assert "allows up to" in report


def test_mapping_fuses_any_cloud_and_saves_loads_and_resets(graph):
    graph.start_node("mapping", resolution=0.5, map_file=graph.directory / "saved.bt")
    maps = graph.collect_messages(Octomap, "octomap_binary")
    cloud_publisher = graph.node.create_publisher(PointCloud2, "cloud_in", 1)
    cloud = conversions.make_cloud_message(np.array([[3.2, 0.2, 0.2]]), conversions.make_header(1, "odom"))
    assert "Cannot read" in graph.call_service(Trigger, "map/load").message
    graph.wait_until(lambda: maps and maps[-1].data, partial(cloud_publisher.publish, cloud))
    tree = octomap.OcTree(1.0)
    (graph.directory / "received.bt").write_bytes(encode_binary_file(maps[-1].data.tobytes(), maps[-1].resolution))
    tree.readBinary(bytes(graph.directory / "received.bt"))
    assert tree.getLabels(np.array([[1.2, 0.2, 0.2], [3.2, 0.2, 0.2]])).tolist() == [0, 1]
    assert graph.call_service(Trigger, "map/save").success
    assert OccupancyMap.load(graph.directory / "saved.bt").get_occupied_points().tolist() == [[3.25, 0.25, 0.25]]
    assert graph.call_service(Trigger, "map/reset").success
    graph.wait_until(lambda: not maps[-1].data)
    assert graph.call_service(Trigger, "map/load").success
    graph.wait_until(lambda: maps[-1].data)


def test_mapping_does_not_overwrite_a_file_that_is_not_a_map(graph):
    path = graph.directory / "camera.yaml"
    path.write_text("image_width: 640")
    graph.start_node("mapping", map_file=path)
    assert "not a binary OctoMap" in graph.call_service(Trigger, "map/save").message
    assert path.read_text() == "image_width: 640"


def test_mapping_marks_its_free_space_as_stale_when_time_jumps_back(graph):
    graph.start_node("mapping")
    messages = graph.collect_messages(Octomap, "map_changes", 20)
    cloud_publisher = graph.node.create_publisher(PointCloud2, "cloud_in", 1)
    for stamp in (100, 1):
        cloud = conversions.make_cloud_message(np.array([[3.1, 0.1, 0.1]]), conversions.make_header(stamp, "odom"))
        graph.wait_until(
            lambda stamp=stamp: messages and messages[-1].header.stamp.sec == stamp,
            partial(cloud_publisher.publish, cloud),
        )
    snapshots = [update for update in map(conversions.map_update_from_message, messages) if update.is_snapshot]
    assert set(snapshots[-1].labels) == {OCCUPIED, ASSUMED_FREE}


def test_a_misspelt_parameter_ends_the_node_with_a_suggestion(graph):
    assert graph.start_node("planner", max_sped=2).wait(HANG_TIMEOUT) == 1
    assert graph.read_log("planner").strip() == "Unknown parameter 'max_sped'. Did you mean 'max_speed'?"


def test_the_locator_reads_a_reference_from_a_topic_and_publishes_cuboids(graph):
    graph.start_node("locator")
    results = graph.collect_messages(Detection3DArray, "objects")
    frames = list(crossing(301, 4.0, (0.5, 1.7), 2))
    image_publisher = graph.node.create_publisher(Image, "camera/image_raw", 1)
    info_publisher = graph.node.create_publisher(CameraInfo, "camera/camera_info", 1)
    reference_publisher = graph.node.create_publisher(Image, "reference/image", 1)
    transform = conversions.make_transform_message(frames[0].pose, conversions.make_header(0, "odom"), "optical")
    graph.publish_latched("/tf_static", TFMessage(transforms=[transform]))

    def publish_frame():
        header = conversions.make_header(graph.get_time(), "optical")
        info_publisher.publish(conversions.make_camera_info_message(CAMERA, header))
        reference_publisher.publish(conversions.make_image_message(frames[0].depth, header))
        image_publisher.publish(conversions.make_image_message(frames[bool(results)].image, header))

    def list_moved_objects():
        detections = results[-1].detections if results and results[-1].header.frame_id == "odom" else []
        return [detection for detection in detections if detection.results[0].hypothesis.class_id == "moved"]

    graph.wait_until(list_moved_objects, publish_frame)
    position = vector_from_message(list_moved_objects()[0].bbox.center.position)
    assert position == pytest.approx(frames[1].center, abs=0.3)
