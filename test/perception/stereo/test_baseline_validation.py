from functools import cache

import numpy as np
import pytest

from jmod2 import Perception
from jmod2.perception.stereo.baseline_validation import NOMINAL_DRIFT, BaselineValidator, ImageMotion
from jmod2.perception.stereo.keyframes import KeyframeBuffer
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.sensor import CameraSimulator
from jmod2.sim.textures import Textures
from jmod2_planner.mapping.scan import CLEARS
from support import CAMERA, make_camera_pose

WALL_DISTANCE = 2.5  # m
FRAME_COUNT = 60


@cache
def render_frames(hover_amplitude=0.0, speed=0.0, interval=0.5, count=FRAME_COUNT):
    """The image, the true pose and the stamp of each frame before a textured wall."""
    rng = np.random.default_rng(0)
    scene = Scene(rng, Textures())
    scene.add_box((WALL_DISTANCE + 0.2, 0, -3), (0.4, 12, 9), scene.add_material("wall", 3))
    sensor = CameraSimulator(
        "cheap", Renderer(scene.build_world((0, 0, 1.5), (9, 0, 1.5), (-5, -9, 0), (9, 9, 5)), rng), rng
    )
    frames = []
    for stamp in interval * np.arange(count):
        sway = hover_amplitude * np.sin(stamp * np.array([0.9, 1.3, 0.7, 1.1, 1.7]))
        pose = make_camera_pose(sway[:3] + (0, speed * stamp, 1.5), *sway[3:] / 2)
        frames.append((sensor.capture_image(pose, pose, 0.005), pose, stamp))
    return frames


@pytest.mark.parametrize("hover_amplitude", [0.0, 0.04])
@pytest.mark.parametrize("drift", [0.01, 0.09])
def test_drift_clears_nothing_behind_a_wall_and_rejects_no_frame(hover_amplitude, drift):
    offsets = np.random.default_rng(1).normal(0, drift * 0.5**0.5, (FRAME_COUNT, 3)).cumsum(axis=0)
    perception = Perception(CAMERA)
    for (image, pose, stamp), offset in zip(render_frames(hover_amplitude), offsets, strict=True):
        drifted = pose.copy()
        drifted[:3, 3] += offset
        scan = perception.observe(image, drifted, stamp).scan
        assert len(scan.points)
        assert scan.points[scan.ray_types == CLEARS, 2].max(initial=0) < WALL_DISTANCE + 0.4


def test_a_jump_of_odometry_on_a_stand_is_no_baseline():
    perception = Perception(CAMERA)
    for index, (image, _, _) in enumerate(render_frames(0.0)[:6]):
        view = perception.observe(image, make_camera_pose((0, 0.3 * (index > 2), 1.5)), index / 10)
        assert not np.any(view.scan.ray_types == CLEARS)


@pytest.mark.parametrize("is_stamped", [True, False])
def test_slow_motion_gives_metric_depth(is_stamped):
    perception = Perception(CAMERA)
    for image, pose, stamp in render_frames(speed=0.2, interval=0.1, count=15):
        view = perception.observe(image, pose, stamp if is_stamped else None)
    assert np.median(view.depth[view.measured]) == pytest.approx(WALL_DISTANCE, rel=0.05)


@pytest.mark.parametrize(("duration", "expected"), [(1.0, True), (5.0, False)])
def test_a_long_baseline_that_no_corner_confirms_is_accepted_only_while_the_attitude_is_recent(duration, expected):
    assert BaselineValidator().validate_baseline(1.5, duration, None) == expected


def make_image_motion(parallax_ratio):
    return ImageMotion(10 * parallax_ratio, 10.0, 0.2, 0.0, 0.01)


@pytest.mark.parametrize(
    ("motion", "expected"),
    [(make_image_motion(1.0), True), (make_image_motion(0.7), False), (None, False)],
)
def test_a_marginal_baseline_needs_the_expected_parallax(motion, expected):
    validator = BaselineValidator()
    validator.update_drift(0.0)
    validator.validate_baseline(0.2, 0.5, make_image_motion(1.0))
    validator.update_drift(0.5)
    assert validator.validate_baseline(0.07, 1.0, motion) == expected


def test_marginal_baselines_do_not_confirm_each_other():
    validator = BaselineValidator()
    validator.update_drift(0.0)
    validator.validate_baseline(0.2, 0.5, make_image_motion(1.0))
    assert validator.update_drift(1.5) < NOMINAL_DRIFT
    validator.validate_baseline(0.07, 1.0, make_image_motion(1.0))
    assert validator.update_drift(3.0) == NOMINAL_DRIFT


def test_a_recent_keyframe_is_selected_when_the_camera_returns_to_old_ones():
    keyframes = KeyframeBuffer()
    for stamp, offset in ((0.0, 0.3), (0.1, 1.0), (4.0, 3.0), (4.1, 0.0)):
        frame = keyframes.make_frame(np.zeros((2, 2), np.uint8), make_camera_pose((0, offset, 1.5)), stamp)
        frame.drift_time = stamp
        selected = keyframes.select_and_insert(frame, 0.1, NOMINAL_DRIFT)
    assert [keyframe.stamp for keyframe in selected] == [4.0, 0.1]
