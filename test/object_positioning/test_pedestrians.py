import json
import math

import cv2
import numpy as np
import pytest

from jmod2 import Camera, GroundPlane, InputError, Locator
from jmod2.evaluation.tracking_metrics import TrackedBox, score_tracking
from jmod2.geometry.poses import invert_pose, parse_mount
from jmod2.sim.pedestrians import MAST_CAMERA, simulate_pedestrians

CAMERA = Camera.from_hfov(256, 160, math.radians(50))
GROUND = GroundPlane(4.0, 0.27)
POSE = parse_mount("0 0 4 0 0.27 0")
BACKGROUND = cv2.resize(np.random.default_rng(0).integers(130, 170, (40, 64, 3), np.uint8), CAMERA.size)
RED = 150, 30, 30
BLUE = 30, 40, 140
# Convex polygons, as rows of offset to the right and height [m]
PERSON = (
    [(-0.35, 0), (-0.2, 0), (0.1, 0.95), (-0.15, 0.95)],
    [(0.35, 0), (0.2, 0), (-0.1, 0.95), (0.15, 0.95)],
    [(-0.17, 0.85), (0.17, 0.85), (0.23, 1.45), (-0.23, 1.45)],
    [(-0.08, 1.45), (0.08, 1.45), (0.08, 1.75), (-0.08, 1.75)],
)
VAN = ([(-2, 0), (2, 0), (2, 2), (-2, 2)],)


def draw_frame(*bodies):
    """Each body is its polygons, its x and y [m] and its colour. Later ones occlude earlier ones."""
    image = cv2.resize(BACKGROUND, None, fx=4, fy=4)
    world_to_camera = invert_pose(POSE)
    for polygons, x, y, colour in bodies:
        for polygon in polygons:
            corners = [(x, y - u, z, 1) for u, z in polygon]
            pixels = CAMERA.with_size(*image.shape[1::-1]).project_points((corners @ world_to_camera.T)[:, :3])
            cv2.fillConvexPoly(image, pixels.round().astype(np.int32), colour)
    return cv2.resize(image, CAMERA.size, interpolation=cv2.INTER_AREA)


def track_frames(images, interval=0.1, **options):
    locator = Locator(CAMERA, GROUND, **options)
    return [locator.observe(image, POSE, index * interval).objects for index, image in enumerate(images)]


def find_nearest(objects, x, y):
    return min(objects, key=lambda cuboid: math.dist(cuboid.center[:2], (x, y)))


def test_simulated_pedestrians_are_tracked_from_an_occupied_first_frame():
    frames = list(simulate_pedestrians(4, 30, 3))
    pose = frames[0].pose
    locator = Locator(MAST_CAMERA, GroundPlane(pose[2, 3], math.asin(-pose[2, 2])))
    results = [locator.observe(frame.image, pose, frame.stamp) for frame in frames]
    estimates = [[TrackedBox(item.id, item.box, item.center) for item in result.objects] for result in results]
    scores = score_tracking(list(zip((frame.pedestrians for frame in frames), estimates, strict=True))[12:])
    assert len(frames[0].pedestrians) >= 2
    assert scores.recall > 0.85
    assert scores.precision > 0.85
    assert np.median(scores.errors) < 0.5


def test_a_person_in_the_first_frame_leaves_no_ghost():
    offsets = 0.14 * np.arange(15)
    (cuboid,) = track_frames([draw_frame((PERSON, 12, y, RED)) for y in offsets])[-1]
    assert cuboid.center == pytest.approx((12, offsets[-1], 0.875), abs=0.25)
    assert cuboid.size[2] == pytest.approx(1.75, abs=0.15)


def test_two_people_keep_their_ids_through_an_occlusion():
    offsets = np.linspace(-1.5, 1.5, 24)
    images = [draw_frame((PERSON, 13, y, RED), (PERSON, 12, -y, BLUE)) for y in offsets]
    _, first, *middle, last = track_frames([draw_frame(), *images])
    assert {len(objects) for objects in middle} == {2}
    assert find_nearest(last, 13, 1.5).id == find_nearest(first, 13, -1.5).id
    assert find_nearest(last, 12, -1.5).id == find_nearest(first, 12, 1.5).id


def test_two_people_who_touch_in_the_image_are_two_objects():
    _, objects = track_frames([draw_frame(), draw_frame((PERSON, 12.5, 0.25, RED), (PERSON, 12, -0.25, BLUE))])
    assert sorted(cuboid.center[1] for cuboid in objects) == pytest.approx([-0.25, 0.25], abs=0.12)


def test_a_person_who_stands_for_a_minute_is_not_learnt_as_background():
    _, first, *_, last = track_frames([draw_frame(), *[draw_frame((PERSON, 12, 0, RED))] * 30], interval=2.0)
    assert [cuboid.id for cuboid in last] == [cuboid.id for cuboid in first] == [1]


def test_a_van_is_one_object_and_its_uniform_side_is_no_ghost():
    _, *objects_by_frame = track_frames([draw_frame(), *(draw_frame((VAN, 13, 0.1 * k, BLUE)) for k in range(8))])
    assert [[cuboid.id for cuboid in objects] for objects in objects_by_frame] == [[1]] * 8
    assert objects_by_frame[-1][0].size[1] > 3.8


@pytest.mark.parametrize(("interval", "expected_count"), [(1.0, 1), (0.02, 2)])
def test_the_stamps_decide_whether_a_step_is_one_person(interval, expected_count):
    images = [draw_frame(), *[draw_frame((PERSON, 12, 1, RED))] * 3, draw_frame((PERSON, 12, -0.8, RED))]
    assert len({cuboid.id for objects in track_frames(images, interval) for cuboid in objects}) == expected_count


@pytest.mark.parametrize("stamp", [math.nan, "now"])
def test_an_invalid_stamp_is_rejected(stamp):
    with pytest.raises(InputError, match="stamp must be a finite number"):
        Locator(CAMERA, GROUND).observe(BACKGROUND, stamp=stamp)


def test_a_camera_that_sees_no_ground_is_rejected():
    with pytest.raises(InputError, match="No ground is in view .* -40°"):
        Locator(CAMERA, GroundPlane(4.0, math.radians(-40))).observe(BACKGROUND)


def test_the_command_takes_a_height_and_a_pitch_in_degrees(tmp_path, run_command):
    for index, image in enumerate([draw_frame(), draw_frame((PERSON, 12, 1, RED))]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    options = "--hfov", 50, "--camera-height", 4, "--camera-pitch", math.degrees(0.27), "--no-film"
    run_command("locate", tmp_path, *options, "--out", tmp_path / "out")
    (cuboid,) = json.loads((tmp_path / "out" / "objects.jsonl").read_text().splitlines()[1])["objects"]
    assert POSE[:3] @ [*cuboid["center"], 1] == pytest.approx((12, 1, 0.875), abs=0.3)


@pytest.mark.parametrize("options", ["", "--camera-height 4", "--reference a.csv --camera-pitch 9"])
def test_the_command_needs_exactly_one_reference(tmp_path, run_expecting_error, options):
    assert "either --reference" in run_expecting_error("locate", tmp_path, *options.split(), "--out", tmp_path / "out")
