import shutil
from dataclasses import replace

import numpy as np
import pytest
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin

from bags import (
    make_camera_info,
    make_header,
    make_image_message,
    make_message,
    make_odometry_message,
    make_tf_message,
    write_messages,
)
from jmod2.cli.inputs import open_fixed_camera_frames
from jmod2.geometry.poses import OPTICAL_TO_BODY, invert_pose
from jmod2.io.inputs import open_recording
from jmod2.io.pose_association import PoseOptions
from jmod2_planner.common.errors import InputError
from support import CAMERA

POSE_DELAY = 0.03  # s from an image's receive time to its pose's
STATIC_TF = (0, "/tf_static", make_tf_message(0, "base_link", "optical", OPTICAL_TO_BODY))
LEVEL_MOUNT = PoseOptions(mount="0 0 0 0 0 0")


def make_pose_message(topic, time, body_pose):
    if topic == "/tf":
        return make_tf_message(time, "odom", "base_link", body_pose)
    odometry = make_odometry_message(time, body_pose)
    return (
        odometry if topic == "/odom" else make_message("geometry_msgs/PoseStamped", odometry.header, odometry.pose.pose)
    )


def make_entries(views, pose_topics=("/tf",), image_topics=("/front/image",), start_index=0):
    entries = []
    for index, (image, _, pose) in enumerate(views, start_index):
        time = index / 10
        header = make_header(time, "optical")
        for topic in image_topics:
            entries.append((time, topic.rpartition("/")[0] + "/camera_info", make_camera_info(header)))
            entries.append((time, topic, make_image_message(header, image)))
        body_pose = pose @ invert_pose(OPTICAL_TO_BODY)
        entries += [(time + POSE_DELAY, topic, make_pose_message(topic, time, body_pose)) for topic in pose_topics]
    return entries


def read_frames(path, **options):
    return list(open_recording(path, **options).frames)


def assert_frames_match(frames, views):
    assert len(frames) == len(views)
    for index, (frame, (image, _, pose)) in enumerate(zip(frames, views, strict=True)):
        assert np.array_equal(frame.image, image)
        assert frame.pose == pytest.approx(pose, abs=1e-4)
        assert frame.camera == CAMERA
        assert frame.stamp - frames[0].stamp == pytest.approx(index / 10, abs=1e-6)


@pytest.mark.parametrize("pose_topics", [["/tf"], ["/odom"], ["/mavros/local_position/pose", "/goal_pose"]])
def test_reads_images_calibration_and_poses(tmp_path, views, pose_topics):
    bag = write_messages(tmp_path / "bag", [STATIC_TF, *make_entries(views, pose_topics)], version=9)
    assert_frames_match(read_frames(bag), views)


@pytest.mark.parametrize("pose_topic", ["/tf", "/odom", "/pose"])
def test_a_mount_replaces_a_missing_static_transform(tmp_path, views, pose_topic):
    bag = write_messages(tmp_path / "bag", make_entries(views, [pose_topic]))
    assert_frames_match(read_frames(bag, pose_options=LEVEL_MOUNT), views)


@pytest.mark.parametrize("pose_topic", ["/tf", "/odom"])
def test_names_the_missing_transform(tmp_path, views, pose_topic):
    with pytest.raises(InputError, match="'base_link'.*no transform.*'optical'.*--mount"):
        open_recording(write_messages(tmp_path / "bag", make_entries(views[:2], [pose_topic])))


def test_a_fixed_camera_needs_no_link_to_what_moves(tmp_path, views):
    frames = open_fixed_camera_frames(write_messages(tmp_path / "bag", make_entries(views[:2])))
    assert [frame.pose for frame in frames] == [None, None]


def test_requires_a_topic_if_there_are_several_cameras(tmp_path, views):
    bag = write_messages(
        tmp_path / "bag", [STATIC_TF, *make_entries(views, image_topics=("/front/image", "/rear/image"))]
    )
    with pytest.raises(InputError, match="--topic.*/front/image, /rear/image"):
        read_frames(bag)
    assert_frames_match(read_frames(bag, topic="rear/image"), views)


def test_requires_a_topic_if_there_are_several_poses(tmp_path, views):
    bag = write_messages(tmp_path / "bag", [STATIC_TF, *make_entries(views, ["/mocap", "/vio"])])
    with pytest.raises(InputError, match="--pose-topic.*/mocap, /vio"):
        read_frames(bag)
    assert_frames_match(read_frames(bag, pose_topic="vio"), views)


@pytest.mark.parametrize(
    ("name", "is_rectified"), [("image_rect_color", True), ("image_raw", False), ("direct", False)]
)
def test_a_rectified_topic_takes_its_camera_from_the_projection_matrix(tmp_path, views, name, is_rectified):
    header = make_header(0, "optical")
    raw_camera = replace(CAMERA, fx=250.0, fy=250.0, distortion=(-0.3, 0.1, 0, 0, 0))
    info = replace(
        make_camera_info(header, 250.0), d=np.array(raw_camera.distortion), p=(CAMERA.matrix @ np.eye(3, 4)).ravel()
    )
    entries = [(0, "/front/camera_info", info), (0, f"/front/{name}", make_image_message(header, views[0][0]))]
    assert read_frames(write_messages(tmp_path / "bag", entries))[0].camera == (CAMERA if is_rectified else raw_camera)


def write_split_bag(directory, views, **options):
    """Parts 9 to 12 of two frames each, without metadata.yaml. Only the first holds /tf_static."""
    directory.mkdir()
    for part, start in enumerate(range(0, len(views), 2), 9):
        entries = [STATIC_TF] * (not start) + make_entries(views[start : start + 2], start_index=start)
        for file in write_messages(directory.parent / f"flight_{part}", entries, **options).glob("flight*"):
            shutil.move(file, directory)
    return directory


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"storage_plugin": StoragePlugin.MCAP},
        {"compression": (CompressionMode.FILE, CompressionFormat.ZSTD)},
        {"compression": (CompressionMode.MESSAGE, CompressionFormat.ZSTD)},
    ],
    ids=["sqlite", "mcap", "compressed_files", "compressed_messages"],
)
def test_reads_every_part_of_a_bag_without_metadata(tmp_path, views, options):
    assert_frames_match(read_frames(write_split_bag(tmp_path / "bag", views, **options)), views)


def test_warns_of_the_parts_that_it_does_not_read(tmp_path, views, caplog):
    bag = write_split_bag(tmp_path / "bag", views)
    read_frames(bag / "flight_9.db3")
    assert "one of 4 parts" in caplog.text
    (bag / "flight_10.db3").unlink()
    read_frames(bag)
    assert "lacks 1 of its parts" in caplog.text


def test_refuses_a_directory_of_unrelated_bags(tmp_path):
    (tmp_path / "indoor_1.bag").touch()
    (tmp_path / "outdoor_2.bag").touch()
    with pytest.raises(InputError, match="several bags"):
        read_frames(tmp_path)


def test_recovers_the_complete_chunks_of_an_unclosed_mcap_file(tmp_path, views, caplog):
    bag = write_messages(tmp_path / "bag", [STATIC_TF, *make_entries(views)], storage_plugin=StoragePlugin.MCAP)
    (bag / "metadata.yaml").unlink()
    (bag / "bag.mcap").write_bytes((bag / "bag.mcap").read_bytes()[:-100_000])
    frames = read_frames(bag)
    assert len(frames) == 6  # A chunk ends after 1 MB.
    assert_frames_match(frames[:5], views[:5])
    assert "was not closed" in caplog.text


def test_real_bags_of_every_format_agree(data):
    bags = [read_frames(data / "bags" / name) for name in ("aruco_images.bag", "aruco_images_mcap", "aruco_images_db3")]
    for bag in bags[1:]:
        assert np.array_equal(bag[-1].image, bags[0][-1].image)
        assert bag[0].camera == bags[0][0].camera
