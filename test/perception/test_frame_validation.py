import cv2
import numpy as np
import pytest

from jmod2 import Perception
from jmod2.geometry.poses import make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.sim.faults import disguise_frozen_image
from support import CAMERA, make_camera_pose


def add_noise(image, rng, sigma=3.0):
    return np.clip(image + rng.normal(0, sigma, image.shape[:2])[..., None], 0, 255).astype(np.uint8)


def is_accepted(perception, image, pose, stamp):
    return len(perception.observe(image, pose, stamp).scan.points) > 0


def observe_views(views):
    perception = Perception(CAMERA)
    for index, (image, _, pose) in enumerate(views):
        perception.observe(image, pose, index / 10)
    return perception, (len(views) - 1) / 10


def move_forward(pose, distance):
    moved = pose.copy()
    moved[:3, 3] += distance * pose[:3, 2]
    return moved


def recompress_image(image, stamp, rng):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))])[1], 1)


@pytest.mark.parametrize("rate", [10, 30])
@pytest.mark.parametrize(
    "disguise", [disguise_frozen_image, recompress_image, lambda image, stamp, rng: add_noise(image, rng, 8.0)]
)
def test_a_disguised_frozen_image_is_rejected_within_half_a_metre(views, disguise, rate):
    perception, start = observe_views(views)
    image, _, pose = views[-1]
    rng = np.random.default_rng(0)
    accepted_times = [
        time
        for time in np.arange(1, rate) / rate
        if is_accepted(perception, disguise(image, time, rng), move_forward(pose, 3 * time), start + time)
    ]
    assert 3 * max(accepted_times, default=0) < 0.5


def test_a_frozen_image_stays_rejected_at_rest_and_after_a_reset_until_it_changes(views):
    perception, start = observe_views(views)
    image, _, pose = views[-1]
    pose = move_forward(pose, 1.0)
    rng = np.random.default_rng(0)
    for index in range(1, 60):
        if index == 30:
            perception.discard_frames()
        assert not is_accepted(perception, disguise_frozen_image(image, index / 10, rng), pose, start + index / 10)
    assert is_accepted(perception, views[0][0], pose, start + 6)


def test_a_image_that_is_frozen_from_the_start_is_rejected_once_the_camera_tilts(views):
    perception = Perception(CAMERA)
    rng = np.random.default_rng(0)
    for index in range(15):
        perception.observe(disguise_frozen_image(views[0][0], index / 10, rng), make_camera_pose((0, 0, 2)), index / 10)
    assert not is_accepted(
        perception, disguise_frozen_image(views[0][0], 1.5, rng), make_camera_pose((0, 0, 2), 0, 0.05), 1.5
    )


def test_a_distant_scene_is_not_frozen(views):
    perception = Perception(CAMERA)
    rng = np.random.default_rng(0)
    for index in range(15):
        assert is_accepted(perception, add_noise(views[0][0], rng), make_camera_pose((0.4 * index, 0, 50)), index / 10)


def test_a_textureless_wall_with_vignetting_and_an_overlay_is_not_frozen():
    rows, columns = np.indices((200, 320))
    wall = np.dstack([160 - ((rows - 100) ** 2 + (columns - 160) ** 2) / 900] * 3).astype(np.uint8)
    perception = Perception(CAMERA)
    rng = np.random.default_rng(0)
    for index in range(15):
        image = disguise_frozen_image(wall, index / 10, rng)
        assert is_accepted(perception, image, make_camera_pose((0, 0.1 * index, 2), 0.03 * index), index / 10)


def test_noise_on_the_attitude_does_not_make_a_camera_at_rest_frozen(views):
    perception = Perception(CAMERA)
    rng = np.random.default_rng(0)
    for index in range(40):
        pose = make_camera_pose((0, 0, 2), *rng.normal(0, np.radians(1) / np.sqrt(3), 3))
        assert is_accepted(perception, add_noise(views[0][0], rng), pose, index / 10)


def list_accepted_frames(image, poses, rate=10, perception=None, start=0.0):
    """`image` gets fresh noise on each frame, as from a live camera at rest or a disguised frozen one."""
    perception = perception or Perception(CAMERA)
    rng = np.random.default_rng(0)
    return [
        is_accepted(perception, add_noise(image, rng), pose, start + index / rate) for index, pose in enumerate(poses)
    ]


def make_hover_poses(angles, axis=(1, 0)):
    """`angles` [°] are about `axis`, which weights yaw and pitch."""
    return [make_camera_pose((0, 0, 2), *np.radians(angle) * np.array(axis)) for angle in angles]


@pytest.mark.parametrize(
    ("step", "axis", "rate"), [([2], (1, 0), 10), ([1, 2], (1, 0), 30), ([3, 8], (0, 1), 10), ([-2], (1, 0), 5)]
)
def test_a_single_step_of_odometrys_attitude_does_not_leave_a_camera_at_rest_frozen(views, step, axis, rate):
    accepted = list_accepted_frames(views[0][0], make_hover_poses([0] * 8 + step + step[-1:] * 7, axis), rate)
    assert 0 < accepted.count(False) <= 0.4 * rate
    assert all(accepted[-3:])


@pytest.mark.parametrize(
    "angles",
    [[0.5, 1.5, 3, 4.5, 5.5] + [6] * 7, [2] * 6 + [4] * 6, [2, 4, 6, 8] + [8] * 3 + [12] * 5],
    ids=["turn", "two steps", "step after a turn"],
)
def test_a_frozen_image_stays_rejected_after_any_other_rotation(views, angles):
    assert not any(list_accepted_frames(views[0][0], make_hover_poses([0] * 8 + angles))[-6:])


def test_an_attitude_step_does_not_excuse_a_frozen_image_in_flight(views):
    perception, start = observe_views(views)
    image, _, pose = views[-1]
    step = make_pose((0, 0, 0), make_rotation(np.radians([0, 2, 0])))
    poses = [move_forward(pose, 0.3 * index) @ (step if index else np.eye(4)) for index in range(9)]
    assert not any(list_accepted_frames(image, poses, perception=perception, start=start + 0.1)[1:])
