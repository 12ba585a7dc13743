"""The flights need Gazebo and ros_gz_bridge, and take minutes. With -s, each prints its figures as a line of JSON."""

import json
import os
import shutil
import uuid
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from geometry_msgs.msg import PoseStamped, Twist
from nav_msgs.msg import Odometry
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Bool, Float64, String

from firmware_run import run_process
from gazebo_world import DIRECTORY, compute_obstacle_distances, compute_true_depth
from jmod2.geometry.poses import make_pose, parse_mount
from jmod2.io.messages import (
    camera_from_message,
    points_from_message,
    pose_from_message,
    seconds_from_message,
    vector_from_message,
)
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_HISTORY_QOS, LATCHED_QOS

START = (0, 0, 2)
GOALS = [(18, 0, 2), (18, -4, 2), (18, 4, 2), (18, -1, 3), (18, 7, 2)]
MOUNT = yaml.safe_load((DIRECTORY / "parameters.yaml").read_text())["/**/perception"]["ros__parameters"]["mount"]
VEHICLE_RADIUS = 0.3  # m to a corner of the airframe
TIME_LIMIT = 60.0  # simulated s
MAX_EVALUATED_DEPTH = 15.0  # m; the map's range
FALSE_VOXEL_DISTANCE = 0.5  # m from every true surface
PIXEL_STRIDE = 7
FRAME_STRIDE = 3
HAS_BRIDGE = any(
    Path(prefix, "lib", "ros_gz_bridge").is_dir() for prefix in os.getenv("AMENT_PREFIX_PATH", "").split(":")
)


def test_the_bridge_carries_exactly_the_models_topics():
    model = ElementTree.parse(DIRECTORY / "mav.sdf")
    topics = {model.findtext(f".//{tag}") for tag in ("topic", "camera_info_topic", "odom_topic", "tf_topic")}
    controller = model.find(".//plugin[comLinkName]")
    topics |= {"clock", f"{controller.findtext('robotNamespace')}/{controller.findtext('commandSubTopic')}"}
    bridges = yaml.safe_load((DIRECTORY / "bridge.yaml").read_text())
    assert {bridge["gz_topic_name"] for bridge in bridges} == {f"/{topic}" for topic in topics}


def test_the_mount_is_the_pose_of_the_models_camera():
    assert ElementTree.parse(DIRECTORY / "mav.sdf").findtext(".//sensor/pose") == MOUNT


@pytest.mark.parametrize("goal", GOALS, ids=str)
def test_the_straight_line_to_each_goal_collides(goal):
    assert compute_obstacle_distances(np.linspace(START, goal, 200)).min() < VEHICLE_RADIUS


def test_the_takeoff_node_sends_the_goal_and_engages_at_its_altitude(graph):
    graph.start_node("takeoff", goal="18 0 2", altitude=1.5)
    commands = graph.collect_messages(Twist, "cmd_vel")
    goals = graph.collect_messages(PoseStamped, "goal_pose")
    heights = graph.collect_messages(Float64, "takeoff_height", LATCHED_QOS)
    engagements = graph.collect_messages(Bool, "engaged", LATCHED_QOS)
    graph.publish_latched("status", String(data="idle"))
    publisher = graph.node.create_publisher(Odometry, "odom", 1)

    def publish_odometry(height):
        pose = make_pose((0, 0, height), np.eye(3))
        header = conversions.make_header(0, "odom")
        publisher.publish(conversions.make_odometry_message(pose, np.zeros(3), header, "base_link"))

    graph.wait_until(lambda: commands and goals and heights and engagements, lambda: publish_odometry(10.0))
    assert commands[-1].linear.z > 0
    assert heights[-1].data == 10
    assert vector_from_message(goals[-1].pose.position).tolist() == [18, 0, 2]
    assert not engagements[-1].data
    graph.wait_until(lambda: engagements[-1].data, lambda: publish_odometry(11.5))


def measure_depth(depth_images, camera, body_poses):
    """Against the true depth, apart for the obstacles and the ground. `body_poses` are by their stamps."""
    rays = camera.compute_rays().reshape(-1, 3)[::PIXEL_STRIDE]
    samples = []
    for image in depth_images[::FRAME_STRIDE]:
        stamp = min(body_poses, key=lambda stamp: abs(stamp - seconds_from_message(image.header.stamp)))
        truth, is_obstacle = compute_true_depth(rays, body_poses[stamp] @ parse_mount(MOUNT))
        ratios = np.frombuffer(image.data, np.float32)[::PIXEL_STRIDE] / truth
        samples.append(np.c_[ratios, is_obstacle][truth < MAX_EVALUATED_DEPTH])
    ratios, is_obstacle = np.vstack(samples).T
    return {
        name: {"near": np.mean(ratios[mask] < 0.8), "far": np.mean(~(ratios[mask] <= 1.25))}
        for name, mask in (("obstacles", is_obstacle == 1), ("ground", is_obstacle == 0))
    }


def measure_map(cloud):
    voxels = conversions.extract_positions(points_from_message(cloud))
    is_false = np.minimum(compute_obstacle_distances(voxels), np.abs(voxels[:, 2])) > FALSE_VOXEL_DISTANCE
    return {"voxels": len(voxels), "false_voxels": int(is_false.sum())}


@pytest.mark.skipif(not (shutil.which("gz") and HAS_BRIDGE), reason="Gazebo and ros_gz_bridge are not installed")
@pytest.mark.parametrize("goal", GOALS, ids=range(len(GOALS)))
def test_a_flight_in_gazebo_passes_the_obstacles_and_arrives(graph, goal):
    odometry = graph.collect_messages(Odometry, "odom", 100)
    statuses = graph.collect_messages(String, "status", LATCHED_HISTORY_QOS)
    depth_images = graph.collect_messages(Image, "depth/image")
    cameras = graph.collect_messages(CameraInfo, "depth/camera_info")
    clouds = graph.collect_messages(PointCloud2, "occupied", 1)
    arguments = [f"goal:={' '.join(map(str, goal))}", "gui:=false", *os.getenv("JMOD2_GAZEBO_ARGUMENTS", "").split()]
    with run_process(
        ["ros2", "launch", "jmod2_ros", "gazebo.launch.xml", *arguments],
        graph.directory / "launch",
        env=os.environ | {"GZ_PARTITION": uuid.uuid4().hex, "GZ_IP": "127.0.0.1"},
        cwd=graph.directory,
    ) as launch:
        graph.wait_until(lambda: launch.poll() is not None or (odometry and statuses and statuses[-1].data == "flying"))
        assert launch.poll() is None
        start_index = len(odometry)
        start_time = seconds_from_message(odometry[-1].header.stamp)
        depth_images.clear()
        duration = 0.0
        while not statuses[-1].data.startswith(("arrived", "failed")) and duration < TIME_LIMIT:
            sample_count = len(odometry)
            graph.wait_until(lambda count=sample_count: len(odometry) > count)
            duration = seconds_from_message(odometry[-1].header.stamp) - start_time
    poses = {
        seconds_from_message(item.header.stamp): pose_from_message(item.pose.pose.position, item.pose.pose.orientation)
        for item in odometry[start_index:]
    }
    track = np.array(list(poses.values()))[:, :3, 3]
    figures = {
        "goal": goal,
        "statuses": [status.data for status in statuses],
        "seconds": round(duration, 1),
        "frames": len(depth_images),
        "clearance": compute_obstacle_distances(track).min(),
        "altitudes": [track[:, 2].min(), track[:, 2].max()],
        "goal_error": np.linalg.norm(track[-1] - goal),
        **measure_depth(depth_images, camera_from_message(cameras[-1]), poses),
        **measure_map(clouds[-1]),
    }
    print(json.dumps(figures))
    assert statuses[-1].data == "arrived"
    assert figures["goal_error"] < 0.5
    assert figures["clearance"] > VEHICLE_RADIUS
    assert figures["altitudes"][0] > VEHICLE_RADIUS
