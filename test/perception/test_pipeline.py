import math

import cv2
import numpy as np
import pytest

from jmod2 import Camera, Config, Error, Perception
from jmod2.evaluation.metrics import apply_median_scaling, compute_confidence_metrics, compute_depth_metrics
from jmod2.io.images import write_image
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.hazards import add_cable
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.textures import Textures
from jmod2_planner.mapping.scan import CLEARS, HITS, LOW_PRECISION
from support import CAMERA, make_camera_pose, render_forest_views


def observe_frames(views, camera=CAMERA, change=lambda image: image, move=lambda pose: pose, start=0.0):
    perception = Perception(camera)
    for step, (image, _, pose) in enumerate(views):
        view = perception.observe(change(image), move(pose), start + step / 10)
    depth, confidence = map(perception.rectifier.restore_map, (view.depth, view.confidence))
    return view, compute_depth_metrics(depth, views[-1][1]) | compute_confidence_metrics(
        depth, confidence, views[-1][1]
    )


def test_motion_gives_metric_depth_that_it_is_sure_of(views):
    view, scores = observe_frames(views)
    assert scores["delta1"] > 0.85 and scores["confident"] > 0.6 and scores["right"] > 0.93
    assert view.depth.dtype == np.float32 and view.depth.shape == view.camera.size[::-1]
    assert np.array_equal(view.points[:, 2], view.depth[np.isfinite(view.depth)])


@pytest.mark.parametrize(
    ("size", "hfov", "roll"), [((320, 240), 50, 0), ((640, 360), 125, 0), ((320, 200), 80, math.pi)]
)
def test_any_view_and_mounting_gives_metric_depth(size, hfov, roll):
    camera = Camera.from_hfov(*size, math.radians(hfov))
    assert observe_frames(render_forest_views(camera, roll), camera)[1]["delta1"] > 0.8


def test_grey_images_will_do(views):
    assert observe_frames(views, change=lambda image: image[..., 1])[1]["delta1"] > 0.85


def test_large_stamps_and_far_places_lose_nothing(views):
    far = np.zeros((4, 4))
    far[:3, 3] = 5000, -3000, 0
    scores = observe_frames(views, move=lambda pose: pose + far, start=1.8e9)[1]
    assert scores["delta1"] == pytest.approx(observe_frames(views)[1]["delta1"], abs=0.01)


def test_one_image_gives_the_shape_the_sky_and_boxes(views):
    image, truth, _ = views[0]
    perception = Perception(CAMERA)
    view = perception.observe(image)
    depth = perception.rectifier.restore_map(view.depth)
    assert compute_depth_metrics(apply_median_scaling(depth, truth), truth)["delta1"] > 0.6
    assert np.isinf(depth[np.isinf(truth)]).mean() > 0.5 and view.confidence.max() < 0.8
    assert view.obstacles and all(obstacle.box[2] < 320 and 2 < obstacle.distance <= 20 for obstacle in view.obstacles)


def test_boxes_are_ranged_by_the_obstacles_in_them(views):
    truth, obstacles = views[-1][1], observe_frames(views)[0].obstacles
    assert obstacles
    for obstacle in obstacles:
        assert (
            0.8 * truth[obstacle.region].min()
            < obstacle.distance
            < np.percentile(truth[obstacle.region].clip(0, 99), 90)
        )


@pytest.mark.parametrize("spoil", [np.zeros_like, lambda image: np.full_like(image, 255), lambda image: image])
def test_a_black_blinded_or_frozen_frame_says_nothing(views, spoil):
    perception = Perception(CAMERA)
    perception.observe(views[0][0], views[0][2], 0.0)
    view = perception.observe(spoil(views[0][0]), views[1][2], 0.1)
    assert np.isnan(view.depth).all() and not len(view.scan.points)


@pytest.mark.parametrize(
    ("image", "pose", "words"),
    [
        (np.zeros((200, 320, 3)), None, "uint8"),
        (np.zeros((0, 0, 3), np.uint8), None, "shape"),
        (np.zeros((240, 320, 3), np.uint8), None, "320x200.*320x240"),
        (np.zeros((200, 320), np.uint8), np.full((4, 4), np.nan), "finite"),
        (np.zeros((200, 320), np.uint8), 2 * np.eye(4), "rotation"),
    ],
)
def test_bad_input_is_refused_by_name(image, pose, words):
    with pytest.raises(Error, match=words):
        Perception(CAMERA).observe(image, pose, 0.0)


def test_a_mask_keeps_the_vehicle_out_of_the_depth_and_the_scan(views, tmp_path, monkeypatch):
    # A risk from an earlier frame may rightly lie behind the mask in this one.
    monkeypatch.setattr("jmod2.perception.risk_memory.LOW_RISK_LIFETIME", 0)
    monkeypatch.setattr("jmod2.perception.risk_memory.MEDIUM_RISK_LIFETIME", 0)

    def with_leg(image):
        image = image.copy()
        image[120:, 40:70] = np.random.default_rng(0).integers(256, size=(80, 30, 3))
        return image

    mask = np.full((400, 640), 255, np.uint8)
    mask[240:, 80:140] = 0
    write_image(tmp_path / "mask.png", mask)
    perception = Perception(CAMERA, Config(perception={"mask": str(tmp_path / "mask.png")}))
    for step, (image, _, pose) in enumerate(views):
        view = perception.observe(with_leg(image), pose, step / 10)
    depth, rays = perception.rectifier.restore_map(view.depth), view.scan.points - view.scan.origin
    assert (
        np.isnan(depth[120:, 40:70]).all()
        and compute_depth_metrics(depth[:, 90:], views[-1][1][:, 90:])["delta1"] > 0.8
    )
    u, v = CAMERA.project_points(rays[rays[:, 2] > 0.01]).T
    assert len(u) > 1000 and not ((u > 40) & (u < 70) & (v > 120)).any()


@pytest.mark.parametrize("offset", [-0.1, 0.02, 0.1])
def test_learns_the_cameras_clock_offset(offset):
    def pose_at(time):
        return make_camera_pose(
            (1.5 * time, 0.5 * math.sin(time), 1.6), 0.25 * math.sin(1.7 * time), 0.08 * math.sin(2.3 * time)
        )

    renderer, perception = Renderer(make_world("forest", 500), np.random.default_rng(0)), Perception(CAMERA)
    for time in np.arange(30) / 10:
        truth = renderer.render(CAMERA, pose_at(time + offset))
        view = perception.observe(truth.image, pose_at(time), time)
    assert perception.clock_offset == pytest.approx(offset, abs=0.01)
    assert compute_depth_metrics(perception.rectifier.restore_map(view.depth), truth.depth)["delta1"] > 0.75


@pytest.mark.parametrize("grey_level", [60, 140, 220])
def test_a_blank_wall_that_fills_the_view_clears_nothing_beyond_the_padding(grey_level):
    image = np.random.default_rng(0).normal(grey_level, 1.5, (200, 320)).astype(np.uint8)
    scan = Perception(CAMERA).observe(image, make_camera_pose((0, 0, 2)), 0.0).scan
    assert scan.points[scan.ray_types & CLEARS > 0, 2].max() < Config().planner.padding
    assert not (scan.ray_types == CLEARS).any()


def test_the_free_range_is_safe_and_useful(views):
    view = observe_frames(views)[0]
    truth = cv2.resize(views[-1][1], view.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    assert np.mean(view.free_range > 1.1 * truth) < 0.02
    assert np.median((view.free_range / truth)[truth < 8]) > 0.6


@pytest.mark.parametrize("height", [1.0, 2.2, 2.8])
def test_a_cable_across_the_path_is_hit(height):
    rng = np.random.default_rng(0)
    scene = Scene(rng, Textures())
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    add_cable(scene, np.array([5, -9, height]), np.array([5, 9, height]), 0, 0.02, scene.add_material("bark", 1))
    renderer = Renderer(scene.build_world((0, 0, 1.6), (9, 0, 1.6), (-5, -9, 0), (9, 9, 5)), rng)
    perception = Perception(CAMERA)
    for index in range(10):
        pose = make_camera_pose((0.3 * index, 0, 1.6))
        scan = perception.observe(renderer.render(CAMERA, pose).image, pose, index / 10).scan.transform(pose)
    hits = scan.points[np.isin(scan.ray_types, (HITS, HITS | LOW_PRECISION))]
    assert np.count_nonzero(np.hypot(hits[:, 0] - 5, hits[:, 2] - height) < 0.4) > 20


@pytest.mark.parametrize(("input_size", "depth_shape"), [((640, 400), (160, 256)), ((320, 200), (100, 160))])
def test_image_scale_enlarges_depth_up_to_the_input_size(input_size, depth_shape):
    camera = CAMERA.with_size(*input_size)
    perception = Perception(camera, Config(perception={"image_scale": 2}))
    frames = render_forest_views(camera, count=5)
    for index, (image, _, pose) in enumerate(frames):
        view = perception.observe(image, pose, index / 10)
    assert view.depth.shape == depth_shape
    assert compute_depth_metrics(perception.rectifier.restore_map(view.depth), frames[-1][1])["delta1"] > 0.8


def test_a_stamp_or_a_config_of_the_wrong_type_is_refused(views):
    with pytest.raises(Error, match="stamp"):
        Perception(CAMERA).observe(views[0][0], None, "noon")
    with pytest.raises(Error, match="not a dict"):
        Perception(CAMERA, {"perception": {}})


def test_a_file_that_is_no_model_is_refused():
    with pytest.raises(Error, match="not an ONNX model"):
        Perception(CAMERA, Config(perception={"model": __file__}))


def test_the_papers_preset_gives_the_networks_depth_times_one_factor_whatever_the_poses(views):
    (image, _, pose), paper = views[-1], Perception(CAMERA, Config.from_preset("paper"))
    for step, (earlier, _, position) in enumerate(views[:-1]):
        paper.observe(earlier, position, step / 10)
    view, plain = paper.observe(image, pose, 1.0), Perception(CAMERA, Config(perception={"correction": "none"}))
    surface = np.isfinite(view.depth)
    factors = view.depth[surface] / plain.observe(image).depth[surface]
    assert np.ptp(factors) < 1e-4 < abs(factors[0] - 1) and view.obstacles and len(view.scan.points) == surface.size
