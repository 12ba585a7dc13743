import math

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2.perception.stereo.gauss_newton import RESIDUAL, build_normal_equations, run_gauss_newton
from jmod2.perception.stereo.keyframes import Keyframe
from jmod2.perception.stereo.motion_model import (
    DIRECTION,
    DISTORTION,
    FOCAL_ERROR,
    PARAMETER_COUNT,
    ROTATION,
    OdometryMotion,
    correct_motion,
    project_to_keyframe,
)
from jmod2.perception.stereo.pose_refinement import PoseRefiner
from jmod2.perception.stereo.zncc_cost import MARGIN
from support import CAMERA

INTRINSICS = np.array([CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy, CAMERA.height])
NO_CORRECTION = np.zeros(PARAMETER_COUNT)
ROTATION_VECTOR = np.array([0.02, -0.05, 0.03])  # rad
TRANSLATION = np.array([0.3, -0.05, 0.2])  # m


def make_odometry(rotation_vector=ROTATION_VECTOR, keyframe_angular_velocity=(0.0, 0.0, 0.0)):
    rotation = cv2.Rodrigues(rotation_vector)[0]
    return OdometryMotion(rotation, TRANSLATION, np.zeros(3), np.zeros(3), np.array(keyframe_angular_velocity))


def make_correspondences(rng, count=200, rotation_vector=ROTATION_VECTOR):
    """Pixels, their inverse depths, and OpenCV's projections of them into the keyframe."""
    pixels = rng.uniform(0, CAMERA.size, (count, 2))
    depths = rng.uniform(2, 12, count)
    points = np.c_[pixels, np.ones(count)] @ np.linalg.inv(CAMERA.matrix).T * depths[:, None]
    projections = cv2.projectPoints(points + TRANSLATION, rotation_vector, np.zeros(3), CAMERA.matrix, None)[0]
    return np.float32(pixels), np.float32(1 / depths), np.float32(projections[:, 0])


def test_projection_into_the_keyframe_equals_that_of_opencv():
    pixels, inverse_depths, expected = make_correspondences(np.random.default_rng(0))
    projections = project_to_keyframe(
        correct_motion(make_odometry(), NO_CORRECTION), INTRINSICS, pixels, inverse_depths
    )
    np.testing.assert_allclose(projections.T, expected, atol=1e-3)


def test_projection_with_a_lens_error_keeps_the_epipolar_constraint():
    pixels, inverse_depths, _ = make_correspondences(np.random.default_rng(0))
    parameters = NO_CORRECTION.copy()
    parameters[[FOCAL_ERROR, DISTORTION]] = 0.02, -0.015
    motion = correct_motion(make_odometry(), parameters)
    keyframe_pixels = np.ascontiguousarray(project_to_keyframe(motion, INTRINSICS, pixels, inverse_depths).T)
    assert build_normal_equations(motion, make_odometry(), INTRINSICS, pixels, keyframe_pixels, 1.0)[1].max() < 0.05


@pytest.mark.parametrize("parameter_index", range(PARAMETER_COUNT))
def test_the_jacobian_equals_a_finite_difference(parameter_index):
    pixels, _, keyframe_pixels = make_correspondences(np.random.default_rng(0))
    odometry = make_odometry(keyframe_angular_velocity=(0.3, -0.5, 0.2))
    step = 1e-4
    before, after = (
        build_normal_equations(
            correct_motion(odometry, parameters), odometry, INTRINSICS, pixels, keyframe_pixels, 1e6
        )[0]
        for parameters in np.outer((-step, step), np.eye(PARAMETER_COUNT)[parameter_index])
    )
    gradient_change = (after[:, RESIDUAL] - before[:, RESIDUAL]) / (2 * step)
    column_norms = np.sqrt(np.diag(after))
    errors = (gradient_change - after[:, parameter_index]) / (column_norms * column_norms[parameter_index])
    assert np.abs(errors).max() < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_gauss_newton_corrects_a_rotation_error_despite_20_percent_outliers(seed):
    rng = np.random.default_rng(seed)
    pixels, _, keyframe_pixels = make_correspondences(rng)
    keyframe_pixels += rng.normal(0, 0.1, pixels.shape)
    keyframe_pixels[:40] += rng.uniform(-10, 10, (40, 2))
    odometry = make_odometry(ROTATION_VECTOR + np.radians(rng.choice([-0.6, 0.6], 3)))
    stddevs = np.full(PARAMETER_COUNT, 1e-5)
    stddevs[ROTATION] = math.radians(1)
    stddevs[DIRECTION] = math.radians(3)
    parameters = run_gauss_newton(odometry, INTRINSICS, pixels, keyframe_pixels, NO_CORRECTION, np.diag(stddevs**-2))[0]
    rotation_vector = Rotation.from_matrix(correct_motion(odometry, parameters).rotation).as_rotvec()
    assert math.dist(rotation_vector, ROTATION_VECTOR) < math.radians(0.1)


@pytest.mark.parametrize("focal_error", [-0.03, 0.02])
def test_gauss_newton_finds_the_error_of_the_focal_length(focal_error):
    rotation_vector = np.array([0.05, 0.3, 0.0])
    pixels, _, keyframe_pixels = make_correspondences(np.random.default_rng(0), rotation_vector=rotation_vector)
    stddevs = np.full(PARAMETER_COUNT, 1e-5)
    stddevs[ROTATION] = math.radians(0.3)
    stddevs[FOCAL_ERROR] = 0.02
    intrinsics = INTRINSICS.copy()
    intrinsics[:2] /= 1 + focal_error
    parameters = run_gauss_newton(
        make_odometry(rotation_vector), intrinsics, pixels, keyframe_pixels, NO_CORRECTION, np.diag(stddevs**-2)
    )[0]
    assert parameters[FOCAL_ERROR] == pytest.approx(focal_error, abs=0.002)


def test_a_keyframe_with_an_attitude_error_is_warped_as_by_the_true_rotation(views):
    (keyframe_image, _, keyframe_pose), (image, depth, pose) = views[-2:]
    wrong_pose = keyframe_pose.copy()
    wrong_pose[:3, :3] = keyframe_pose[:3, :3] @ cv2.Rodrigues(np.radians([0.8, 0.0, 0.6]))[0]
    keyframe = Keyframe(cv2.cvtColor(keyframe_image, cv2.COLOR_RGB2GRAY), wrong_pose, 0.0, np.zeros(3), np.zeros(3))
    frame = Keyframe(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), pose, 0.1, np.zeros(3), np.zeros(3))
    ((warped, motion),) = PoseRefiner(CAMERA).align_keyframes(frame, [keyframe], 1 / depth[::2, ::2])

    def compute_warp_error(attitude):
        homography = CAMERA.matrix @ pose[:3, :3].T @ attitude @ np.linalg.inv(CAMERA.matrix)
        expected = cv2.warpPerspective(np.float32(keyframe.grey), homography, CAMERA.size)
        return np.abs(warped.image[MARGIN:-MARGIN, MARGIN:-MARGIN] - expected)[20:-20, 20:-20].mean()

    assert motion.is_consistent
    assert compute_warp_error(keyframe_pose[:3, :3]) < compute_warp_error(wrong_pose[:3, :3]) / 4
