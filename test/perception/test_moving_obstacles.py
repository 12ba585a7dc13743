import json
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from jmod2 import Perception
from jmod2.geometry.poses import make_pose
from jmod2.geometry.vectors import make_rotation
from jmod2.perception.fusion import FusedDepth
from jmod2.perception.moving.detector import ObjectDetector
from jmod2.perception.moving.scan_masking import mask_moving_obstacles
from jmod2.perception.moving.stixels import MAX_CLEARANCE, Stixels, correct_contacts
from jmod2.perception.moving.tracker import MovingObstacleTracker
from jmod2.sim.evaluation_worlds import make_world
from jmod2.sim.render import Renderer
from jmod2_planner import MovingObstacles, OccupancyMap, Scan
from jmod2_planner.mapping.scan import CLEARS, FREE, HITS, UNKNOWN
from support import CAMERA, list_voxel_centres, make_camera_pose, write_recording

FRAME_COUNT = 12
INTERVAL = 0.1  # s
CAMERA_VELOCITY = np.array([2.5, 0, 0])  # m/s
VELOCITY_TOLERANCE = 0.7  # m/s
# A world, and the velocity [m/s] and the last position [m] from the camera that its first actor is given.
SCENES = {
    "crossing van": ("vans", (0, 2.5, 0), (8, -1, -1.5)),
    "receding van": ("receding_van", (2.5, 0, 0), (9, 0, -1.5)),
    "crossing walker": ("hidden_walkers", (0, -1.4, 0), (6, 1.5, -1.5)),
    "parked van": ("vans", (0, 0, 0), (8, -1, -1.5)),
}


@cache
def render_scene(name):
    """The views, and the actor's box in the last."""
    world_name, velocity, offset = SCENES[name]
    world = make_world(world_name, 3)
    actor = world.actors[0]
    world = replace(world, actors=(actor,))
    world.part_displacements[actor.parts.stop :] = 0, 0, -100
    renderer = Renderer(world, np.random.default_rng(0))
    views = []
    for time in INTERVAL * np.arange(1 - FRAME_COUNT, 1):
        world.part_displacements[actor.parts] = np.add((0, 0, 1.5), offset) + time * np.array(velocity)
        pose = make_camera_pose((0, 0, 1.5) + time * CAMERA_VELOCITY)
        views.append((*renderer.render(CAMERA, pose)[:2], pose))
    return views, world.compute_actor_box(actor)


def observe_scene(name, transform=None):
    perception = Perception(CAMERA)
    poses = [pose if transform is None else transform @ pose for *_, pose in render_scene(name)[0]]
    images = [image for image, *_ in render_scene(name)[0]]
    return perception, [
        perception.observe(*frame) for frame in zip(images, poses, INTERVAL * np.arange(FRAME_COUNT), strict=True)
    ]


@pytest.mark.parametrize("name", ["crossing van", "receding van", "crossing walker"])
def test_a_moving_obstacle_has_one_track_with_its_range_and_velocity(name):
    views = observe_scene(name)[1]
    (obstacle,) = [obstacle for obstacle in views[-1].obstacles if obstacle.id is not None]
    assert {track_id for view in views for track_id in view.moving_obstacles.ids} == {obstacle.id}
    assert obstacle.min_distance == pytest.approx(render_scene(name)[1][0, 0], rel=0.2)
    assert obstacle.velocity == pytest.approx(SCENES[name][1], abs=VELOCITY_TOLERANCE)


def test_a_parked_van_has_no_track():
    assert not any(len(view.moving_obstacles) for view in observe_scene("parked van")[1])


def test_tracks_do_not_depend_on_the_up_axis_of_the_world():
    transform = make_pose((100, -50, 20), make_rotation(np.array([np.pi / 2, 0, 0])))
    tracks = observe_scene("crossing van", transform)[1][-1].moving_obstacles
    assert tracks.velocities[0] == pytest.approx((0, 0, 2.5), abs=VELOCITY_TOLERANCE)


def test_an_odometry_reset_ends_the_tracks():
    perception, _ = observe_scene("crossing van")
    image, _, pose = render_scene("crossing van")[0][-1]
    perception.discard_frames()
    assert len(perception.observe(image[:, ::-1], pose, INTERVAL * FRAME_COUNT).moving_obstacles) == 0


def test_the_depth_command_writes_the_id_and_the_velocity(tmp_path, run_command):
    recording = write_recording(tmp_path / "street", render_scene("crossing van")[0])
    run_command("depth", recording, "--out", tmp_path / "out", "--no-previews")
    obstacles = json.loads((tmp_path / "out" / "obstacles.jsonl").read_text().splitlines()[-1])["obstacles"]
    (obstacle,) = [obstacle for obstacle in obstacles if obstacle["id"] is not None]
    assert obstacle["velocity"] == pytest.approx((0, 2.5, 0), abs=VELOCITY_TOLERANCE)


@pytest.mark.parametrize("seed", range(3))
def test_the_space_of_a_track_becomes_unknown_and_its_rays_leave_no_hits(seed):
    rng = np.random.default_rng(seed)
    pose = make_camera_pose((0, 0, 1.5), *rng.normal(0, 0.1, 3))
    lower, upper = np.array([(4, -1, 0.4), (6, 1, 2.4)])
    rays = CAMERA.with_size(160, 100).compute_rays().reshape(-1, 3)
    occupancy_map = OccupancyMap()
    clearing_scan = Scan(8 * rays, np.full(len(rays), CLEARS, np.uint8), rng.uniform(0, 100))
    occupancy_map.integrate_scan(clearing_scan.transform(pose), 15)
    interior = list_voxel_centres(lower, upper)
    assert (occupancy_map.labels(interior) == FREE).all()
    # Parallax gives the obstacle's pixels any depth. A thin post stands in front of it.
    offsets = (interior - pose[:3, 3]) * rng.uniform(0.6, 2, (len(interior), 1))
    targets = np.vstack([offsets, (1.3, 0.1, 0)]) @ pose[:3, :3]
    ray_types = np.r_[clearing_scan.ray_types, np.full(len(targets), HITS, np.uint8)]
    scan = Scan(np.vstack([clearing_scan.points, targets]), ray_types, clearing_scan.stamp)
    tracks = MovingObstacles(scan.stamp, [1], [(lower + upper) / 2], [(0, 1, 0)], [(upper - lower) / 2], [0], [0])
    for _ in range(3):
        occupancy_map.integrate_scan(mask_moving_obstacles(scan, tracks, pose).transform(pose), 15)
    assert (occupancy_map.labels(interior) == UNKNOWN).all()
    assert occupancy_map.get_occupied_points()[:, 0].tolist() == pytest.approx([1.3])


@pytest.mark.parametrize("seed", range(4))
def test_arbitrary_network_outputs_give_valid_tracks_and_scans(seed):
    rng = np.random.default_rng(seed)
    camera = CAMERA.with_size(256, 160)
    detector = ObjectDetector(camera)
    tracker = MovingObstacleTracker(camera)
    ground_depth = 1.5 / np.maximum(camera.with_size(128, 80).compute_rays()[..., 1], 0.01).astype(np.float32)
    detection_count = 0
    for stamp in np.cumsum(rng.choice([0, 0.02, 0.1, 0.1, 0.1, 1], 40)).tolist():
        logits = cv2.resize(rng.normal(-2, 4, (5, 9)).astype(np.float32), (128, 80))
        depth = ground_depth * rng.choice([1, 1, 1, 1, 1, 0.01, np.inf, np.nan], logits.shape).astype(np.float32)
        moving_logits = rng.normal(5, 30, (40, 64)).astype(np.float32)
        fused = FusedDepth(depth, depth, depth > 0, logits > 0, 1.0, None, logits, moving_logits, None)
        pose = make_camera_pose(rng.normal(0, rng.choice([0, 0.05, 3]), 3), *rng.normal(0, rng.choice([0, 0.05, 1]), 3))
        grey = rng.integers(rng.choice([1, 256]), size=(160, 256), dtype=np.uint8)
        frame = detector.detect_objects(grey, fused, pose, stamp)
        detection_count += len(frame.detections) if frame else 0
        tracker.update_tracks(frame, pose, stamp)
        scan = Scan(rng.integers(-2, 3, (50, 3)).astype(float), np.full(50, CLEARS, np.uint8), stamp)
        assert np.isfinite(mask_moving_obstacles(scan, tracker.get_obstacles(), pose).points).all()
    assert detection_count > 10


def correct_ranges(ranges):
    ranges = np.array(ranges, float)
    zeros = np.zeros_like(ranges)
    correct_contacts(Stixels(zeros, ranges, zeros, zeros.copy(), zeros == 0, 0.01), 0, len(ranges) - 1, 1.5)
    return ranges


def test_a_body_stands_at_the_range_of_its_wheels():
    assert correct_ranges([9, 8.5, 8.2, 8, 8, 9, 9.5, 9, 8, 8, 8.2, 8.5, 9]) == pytest.approx(8)


def test_a_recess_deeper_than_a_ground_clearance_remains():
    assert correct_ranges([8] * 5 + [13] + [8] * 5)[5] == pytest.approx(13 * (1 - MAX_CLEARANCE / 1.5))
