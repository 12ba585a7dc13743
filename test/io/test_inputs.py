import shutil

import numpy as np
import pytest
from layouts import CAMERA_TO_IMU, INTRINSICS, upsample_poses, write_tum_trajectory

from jmod2.geometry.poses import FRD_TO_FLU, NED_TO_ENU, invert_pose, parse_mount
from jmod2.io.images import list_images, write_image
from jmod2.io.inputs import open_recording
from jmod2.io.pose_association import PoseOptions
from jmod2.io.videos import open_video_writer
from jmod2_planner.common.errors import InputError
from support import CAMERA

MOUNT = "0.1 0 -0.05 0 0.3 0.1"


def read_frames(path, **options):
    return list(open_recording(path, **options).frames)


def assert_poses_match(frames, views):
    assert np.array([frame.pose for frame in frames]) == pytest.approx(np.array([view[2] for view in views]), abs=1e-4)


@pytest.mark.parametrize(
    "names",
    [
        ["2.JPG", "10.png"],
        ["1700000000.0.png", "1700000000.05.png", "1700000000.1.png", "1700000000.15.png"],
        ["scan1.1.png", "scan1.2.png", "scan1.10.png"],
        ["a_9_2.png", "a_10_1.png"],
    ],
)
def test_lists_images_in_numeric_order_and_skips_other_files(tmp_path, names):
    for name in (*names, "._1.png", "room.bt.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_images(tmp_path)] == names


def test_a_video_takes_one_pose_for_each_frame(recording, views, tmp_path):
    with open_video_writer(tmp_path / "flight.mp4", 25, CAMERA.size) as add_frame:
        for image, _, _ in views:
            add_frame(image)
    frames = read_frames(tmp_path / "flight.mp4", camera=CAMERA, poses=recording / "poses.txt")
    assert_poses_match(frames, views)
    assert frames[-1].stamp == pytest.approx(0.7)


def test_a_late_trajectory_is_matched_by_the_stamps_of_the_recordings_own(recording, views, tmp_path):
    (tmp_path / "late.txt").write_text("\n".join((recording / "poses.txt").read_text().splitlines()[2:]))
    frames = read_frames(recording, poses=tmp_path / "late.txt")
    assert [frame.pose for frame in frames[:2]] == [None, None]
    assert_poses_match(frames[2:], views[2:])


def test_refuses_another_number_of_poses_for_frames_without_stamps(recording):
    (recording / "poses.txt").write_text("\n".join((recording / "poses.txt").read_text().splitlines()[1:]))
    with pytest.raises(InputError, match="7 poses for 8 frames"):
        open_recording(recording)


@pytest.fixture
def stamped_directory(views, tmp_path):
    for (time, _), (image, _, _) in zip(upsample_poses(views[:3], 1), views, strict=False):
        write_image(tmp_path / "images" / f"{time}.png", image)
    return tmp_path / "images"


@pytest.mark.parametrize(
    ("convert_pose", "options"),
    [
        (lambda pose: pose @ invert_pose(parse_mount(MOUNT)), PoseOptions(mount=MOUNT)),
        (
            lambda pose: NED_TO_ENU @ pose @ invert_pose(parse_mount(MOUNT)) @ FRD_TO_FLU,
            PoseOptions(mount=MOUNT, pose_frame="frd"),
        ),
        (invert_pose, PoseOptions(invert_poses=True)),
    ],
)
def test_pose_options_give_the_optical_frame_in_a_world_with_z_up(
    stamped_directory, views, tmp_path, convert_pose, options
):
    path = write_tum_trajectory(
        tmp_path / "poses.txt", [(time, convert_pose(pose)) for time, pose in upsample_poses(views, 5)]
    )
    assert_poses_match(read_frames(stamped_directory, camera=CAMERA, poses=path, pose_options=options), views[:3])


def test_a_calibration_supplies_the_extrinsics_and_the_time_shift(stamped_directory, views, tmp_path):
    imu_poses = [(time + 25_000_000, pose @ invert_pose(CAMERA_TO_IMU)) for time, pose in upsample_poses(views, 5)]
    (tmp_path / "camchain.yaml").write_text(
        f"cam0: {{intrinsics: {INTRINSICS}, resolution: {list(CAMERA.size)}, distortion_model: none, "
        f"T_imu_cam: {CAMERA_TO_IMU.tolist()}, timeshift_cam_imu: 0.025}}"
    )
    path = write_tum_trajectory(tmp_path / "poses.txt", imu_poses)
    assert_poses_match(read_frames(stamped_directory, camera=tmp_path / "camchain.yaml", poses=path), views[:3])


def test_refuses_a_trajectory_whose_clock_restarts(stamped_directory, views, tmp_path):
    poses = list(upsample_poses(views, 1))
    path = write_tum_trajectory(tmp_path / "poses.txt", [(time + 10**10, pose) for time, pose in poses] + poses)
    with pytest.raises(InputError, match="stamp falls.*at pose 9"):
        open_recording(stamped_directory, CAMERA, poses=path)


def test_requires_a_calibration_for_poses(recording):
    (recording / "camera.yaml").unlink()
    with pytest.raises(InputError, match="poses but no calibration"):
        open_recording(recording)


def test_hfov_replaces_an_unreadable_calibration(recording):
    shutil.copy(recording / "poses.txt", recording / "camera.yaml")
    assert read_frames(recording, hfov=CAMERA.hfov)[0].camera.fx == pytest.approx(CAMERA.fx)
