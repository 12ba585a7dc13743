import numpy as np
import pytest
from layouts import upsample_poses, write_euroc, write_kitti, write_tum_rgbd, write_tum_trajectory, write_tum_vi

from jmod2 import Config
from jmod2.evaluation.offline_evaluation import read_true_depth, run_perception
from jmod2.io.images import write_image
from jmod2.io.inputs import open_recording
from jmod2_planner.common.errors import InputError
from support import CAMERA, write_recording

FRAME_COUNT = 5


def write_stamped_directory(directory, views):
    """Images that are named by their stamps, beside a trajectory at 20 times their rate."""
    for (time, _), (image, _, _) in zip(upsample_poses(views, 1), views, strict=True):
        write_image(directory / f"{time}.png", image)
    write_tum_trajectory(directory / "poses.txt", upsample_poses(views, 20))
    return directory


def compute_last_depth(path, **options):
    *_, (_, result, _) = run_perception(open_recording(path, **options).frames, Config())
    return result.depth


@pytest.fixture(scope="module")
def expected_depth(views, tmp_path_factory):
    return compute_last_depth(write_recording(tmp_path_factory.mktemp("plain"), views[:FRAME_COUNT]))


@pytest.mark.parametrize(
    ("write_layout", "options"),
    [
        (write_euroc, {}),
        (write_tum_vi, {}),
        (write_tum_rgbd, {"camera": CAMERA}),
        (write_kitti, {}),
        (write_stamped_directory, {"camera": CAMERA}),
    ],
)
def test_each_layout_gives_the_poses_and_the_depth_of_the_plain_one(
    tmp_path, views, expected_depth, write_layout, options
):
    path = write_layout(tmp_path, views[:FRAME_COUNT])
    poses = np.array([frame.pose for frame in open_recording(path, **options).frames])
    assert poses == pytest.approx(np.array([pose for _, _, pose in views[:FRAME_COUNT]]), abs=1e-5)
    is_finite = np.isfinite(expected_depth)
    ratios = np.fmin(compute_last_depth(path, **options)[is_finite], 40) / np.fmin(expected_depth[is_finite], 40)
    assert np.abs(ratios - 1).mean() < 0.03


def test_tum_rgbd_has_the_nearest_depth_image_as_truth(tmp_path, views):
    *_, frame = open_recording(write_tum_rgbd(tmp_path, views[:3]), CAMERA).frames
    is_near = views[2][1] < 13
    assert read_true_depth(frame)[is_near] == pytest.approx(views[2][1][is_near], abs=2e-4)


def test_kitti_takes_its_poses_from_another_file(tmp_path, views):
    path = write_kitti(tmp_path, views[:3])
    *_, frame = open_recording(path, poses=(tmp_path / "poses/00.txt").rename(tmp_path / "estimate.txt")).frames
    assert frame.pose == pytest.approx(views[2][2])


def test_refuses_a_camera_that_a_data_set_lacks(tmp_path, views):
    with pytest.raises(InputError, match="no camera cam1"):
        open_recording(write_euroc(tmp_path, views[:2]), topic="cam1")


def test_an_output_cannot_replace_a_file_of_a_data_set(tmp_path, views, run_expecting_error):
    path = write_euroc(tmp_path / "euroc", views[:2])
    (tmp_path / "map.bt").symlink_to(path / "mav0/cam0/sensor.yaml")
    assert "would replace the input" in run_expecting_error("map", path, "--out", tmp_path / "map.bt")
