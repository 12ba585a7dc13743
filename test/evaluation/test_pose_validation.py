import re

import numpy as np
import pytest
from layouts import write_tum_trajectory

from bags import compute_camera_pose, render_images
from jmod2.cli.inputs import open_frames
from jmod2.evaluation import pose_validation
from jmod2.geometry.poses import (
    FRD_TO_FLU,
    OPTICAL_TO_BODY,
    get_quaternion,
    invert_pose,
    parse_mount,
    pose_from_quaternion,
)
from jmod2.io.images import write_image
from jmod2_planner.common.errors import InputError
from support import CAMERA

STAMPS = np.arange(16) / 10
POSES = [compute_camera_pose(stamp) for stamp in STAMPS]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recording")
    for stamp, image in zip(STAMPS, render_images(len(STAMPS)), strict=True):
        write_image(directory / f"{stamp:.2f}.bmp", image)
    CAMERA.save(directory / "camera.yaml")
    return directory


@pytest.fixture
def read_poses(directory, tmp_path):
    def write_and_read(poses, **options):
        path = write_tum_trajectory(tmp_path / "poses.txt", zip(STAMPS * 1e9, poses, strict=False))
        return [frame.pose for frame in open_frames(directory, poses=path, **options)]

    return write_and_read


def convert_to_body(pose):
    return pose @ invert_pose(OPTICAL_TO_BODY)


def write_w_first(pose):
    return pose_from_quaternion(pose[:3, 3], np.roll(get_quaternion(pose), 1))


def test_correct_poses_pass_in_silence(read_poses, caplog):
    read_poses(POSES)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("convert_pose", "expected_text", "options"),
    [
        (convert_to_body, r"body frame \(x forward, z up\)", {"pose_frame": "flu"}),
        (lambda pose: convert_to_body(pose) @ FRD_TO_FLU, r"body frame \(x forward, z down\)", {"pose_frame": "frd"}),
        (invert_pose, "inverted", {"invert_poses": True}),
        (write_w_first, "w first", {"quaternion_order": "wxyz"}),
        (
            lambda pose: write_w_first(convert_to_body(pose)),
            "body frame.* and .*w first",
            {"pose_frame": "flu", "quaternion_order": "wxyz"},
        ),
    ],
)
def test_names_the_convention_and_the_options_that_fix_it(read_poses, caplog, convert_pose, expected_text, options):
    poses = list(map(convert_pose, POSES))
    flags = [f"--{name.replace('_', '-')}" + ("" if value is True else f" {value}") for name, value in options.items()]
    with pytest.raises(InputError, match=f"{expected_text}.* Pass {' '.join(flags)}\\.$"):
        read_poses(poses)
    read_poses(poses, **options)
    assert caplog.text == ""


def test_names_an_option_that_is_wrongly_given(read_poses):
    with pytest.raises(InputError, match="Pass --pose-frame optical"):
        read_poses(POSES, pose_frame="flu")


def test_refuses_the_poses_of_another_motion(read_poses):
    with pytest.raises(InputError, match="disagree with the images.*--clock-offset auto"):
        read_poses([compute_camera_pose(stamp + 1.3) for stamp in STAMPS])


def test_warns_of_a_mount_error(read_poses, caplog):
    read_poses([convert_to_body(pose) @ parse_mount("0 0 0 0 0.26 0") for pose in POSES])
    assert int(re.search(r"rotated by (\d+)°", caplog.text)[1]) == pytest.approx(15, abs=2)


def test_warns_of_a_clock_error(read_poses, caplog):
    read_poses([compute_camera_pose(stamp - 0.1) for stamp in STAMPS])
    assert float(re.search(r"exposed (\S+) s", caplog.text)[1]) == pytest.approx(0.1, abs=0.02)


def test_warns_of_a_later_interval_that_disagrees(read_poses, caplog, monkeypatch):
    monkeypatch.setattr(pose_validation, "WINDOW_PAIR_COUNT", 4)
    monkeypatch.setattr(pose_validation, "WINDOW_SPACING", 4)
    read_poses([*POSES[:8], *map(convert_to_body, POSES[8:])])
    assert "disagree with the images in 1 of 2 checked intervals" in caplog.text


def test_counts_the_frames_without_a_pose(read_poses, caplog):
    read_poses(POSES[:12])
    assert re.search(r"4 of 16 frames of \S+ have no pose", caplog.text)


def test_refuses_a_clock_offset_at_which_no_frame_has_a_pose(read_poses):
    with pytest.raises(InputError, match="16 of 16 frames"):
        read_poses(POSES, clock_offset=60.0)


def test_warns_of_a_sequence_without_poses(directory, caplog):
    open_frames(directory, single=True)
    assert caplog.text == ""
    open_frames(directory)
    assert "has no poses" in caplog.text


def test_real_recordings_pass_in_silence(data, caplog):
    for name in ("moving/crazyflie_hallway", "flights/kitti_traffic"):
        assert sum(1 for _ in open_frames(data / name)) > 50
    assert caplog.text == ""
