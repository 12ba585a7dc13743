import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2.geometry.poses import format_mount, make_pose, parse_mount
from jmod2.geometry.trajectory import Trajectory


def compute_poses(stamps):
    return np.array(
        [make_pose((np.sin(2 * t), t, 0), Rotation.from_euler("zx", (2 * t, 0.3)).as_matrix()) for t in stamps]
    )


@pytest.mark.parametrize(("rate", "tolerance"), [(200, 1e-6), (10, 5e-4), (4, 5e-3)])
def test_interpolates_a_smooth_motion_at_any_rate(rate, tolerance):
    stamps = np.arange(5 * rate) / rate
    trajectory = Trajectory.from_poses(stamps, compute_poses(stamps))
    trajectory.quaternions[::3] *= -1
    queries = np.random.default_rng(0).uniform(0.5, 4, 50)
    assert np.abs(trajectory.interpolate_poses(queries) - compute_poses(queries)).max() < tolerance


@pytest.mark.parametrize(
    ("stamp", "has_pose"),
    [(-0.01, False), (-1e-6, True), (0.35, True), (0.45, False), (0.5, True), (1.5, False), (2, True), (2.91, False)],
)
def test_has_no_pose_beyond_its_ends_in_a_gap_or_across_a_reset(stamp, has_pose):
    stamps = np.r_[0:10, 20:30] / 10
    trajectory = Trajectory(stamps, np.zeros((20, 3)), np.tile([0.0, 0, 0, 1], (20, 1)), np.array([0.5]))
    assert np.isfinite(trajectory.interpolate_poses(np.array([stamp]))).all() == has_pose


def test_a_reset_does_not_bend_the_intervals_beside_it():
    stamps = np.arange(10.0) / 10
    positions = np.outer(stamps + 50 * (stamps >= 0.5), (1, 0, 0))
    trajectory = Trajectory(stamps, positions, np.tile([0.0, 0, 0, 1], (10, 1)), np.array([0.5]))
    assert trajectory.interpolate_poses(np.array([0.37, 0.53]))[:, 0, 3] == pytest.approx([0.37, 50.53])


@pytest.mark.parametrize("mount", ["0.1 0 -0.05 3.1 0.2 -1", "0 0 0 0.3 1.5707963 0.5"])
def test_a_formatted_mount_parses_to_the_same_extrinsics(mount):
    assert parse_mount(format_mount(parse_mount(mount))) == pytest.approx(parse_mount(mount), abs=2e-3)
