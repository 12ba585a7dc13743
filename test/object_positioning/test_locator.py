import json
import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jmod2 import Error, Locator
from jmod2.sim.crossing import crossing
from support import CAMERA, write_recording


@pytest.fixture(scope="module")
def crossing_frames():
    return list(crossing(301, 4.0, (0.5, 1.7), 10))


def locate_moved_objects(frames, reference, with_poses=True):
    locator = Locator(CAMERA, reference)
    objects_by_frame = [locator.observe(frame.image, frame.pose if with_poses else None).objects for frame in frames]
    return [[candidate for candidate in objects if candidate.label == "moved"] for objects in objects_by_frame]


@pytest.mark.parametrize("rotation_amplitude", [0, 0.02])
def test_a_crossing_object_has_its_true_pose_and_size_and_keeps_its_id(rotation_amplitude):
    frames = list(crossing(302, 3.5, (0.5, 1.7), 10, rotation_amplitude))
    initial_objects, *objects_by_frame = locate_moved_objects(frames, frames[0].depth)
    cuboids = [max(objects, key=lambda cuboid: cuboid.size[2]) for objects in objects_by_frame]
    errors = [math.dist(cuboid.center, frame.center) for cuboid, frame in zip(cuboids, frames[1:], strict=True)]
    assert not initial_objects
    assert len({cuboid.id for cuboid in cuboids}) == 1
    assert np.median(errors) < 0.15
    ray = cuboids[4].center - frames[5].pose[:3, 3]
    assert Rotation.from_quat(cuboids[4].orientation).apply((1, 0, 0)) == pytest.approx(ray / np.linalg.norm(ray))
    assert cuboids[4].size == pytest.approx((0.45, 0.5, 1.7), abs=0.15)


def test_two_measured_points_and_no_pose_give_metres_in_the_optical_frame(crossing_frames):
    points = [(u, v, crossing_frames[0].depth[v, u]) for u, v in ((160, 170), (150, 110))]
    (cuboid,) = locate_moved_objects(crossing_frames, points, with_poses=False)[5]
    assert cuboid.center == pytest.approx(
        (crossing_frames[5].center - crossing_frames[5].pose[:3, 3]) @ crossing_frames[5].pose[:3, :3], abs=0.6
    )


def test_the_scale_holds_while_much_of_the_view_is_covered():
    first, *rest = crossing(303, 2.3, (1.3, 2.0), 4)
    locator = Locator(CAMERA, first.depth)
    initial_depth = locator.rectifier.restore_map(locator.observe(first.image).depth)
    for labeled_frame in rest:
        is_static = labeled_frame.depth == first.depth
        depth = locator.rectifier.restore_map(locator.observe(labeled_frame.image).depth)
        assert is_static.mean() < 0.75
        assert np.median((depth / initial_depth)[is_static]) == pytest.approx(1, abs=0.02)


def test_a_large_object_whose_top_is_out_of_view_is_within_15_cm():
    frames = list(crossing(304, 2.3, (1.3, 2.0), 6))
    _, *objects_by_frame = locate_moved_objects(frames, frames[0].depth)
    cuboids = [max(objects, key=lambda cuboid: cuboid.size[2]) for objects in objects_by_frame]
    errors = [math.dist(cuboid.center, frame.center) for cuboid, frame in zip(cuboids, frames[1:], strict=True)]
    assert np.median(errors) < 0.15


@pytest.mark.parametrize(("with_scenery", "expected"), [(False, set()), (True, {"obstacle"})])
def test_the_scenery_is_reported_only_on_request(crossing_frames, with_scenery, expected):
    frame = crossing_frames[5]
    objects = Locator(CAMERA, frame.depth, with_scenery=with_scenery).observe(frame.image).objects
    assert {cuboid.label for cuboid in objects} == expected


def test_a_shadow_is_no_object(crossing_frames):
    shaded = crossing_frames[0].image * 0.8
    shaded[130:180, 100:220] *= 0.6
    assert locate_moved_objects(
        [crossing_frames[0], crossing_frames[0]._replace(image=shaded.astype(np.uint8))], crossing_frames[0].depth
    ) == [[], []]


def test_a_change_of_exposure_is_no_object_even_where_the_image_was_clipped(crossing_frames):
    bright = crossing_frames[0]._replace(image=(crossing_frames[0].image * 2.5).clip(0, 255).astype(np.uint8))
    shaded = (crossing_frames[0].image * 1.8).clip(0, 255)
    assert locate_moved_objects(
        [bright, crossing_frames[0]._replace(image=shaded.astype(np.uint8))], crossing_frames[0].depth
    ) == [[], []]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (np.zeros((200, 320)), "0 measured depths"),
        (np.ones((100, 100)), "100x100"),
        ([(5, 5, 2), (900, 5, 2), (7, 7, math.nan)], "1 measured depths"),
        ([(20 * k, 150, 2.0 ** (k % 7)) for k in range(14)], "No consensus"),
    ],
)
def test_an_invalid_reference_is_rejected_with_its_cause(crossing_frames, reference, message):
    with pytest.raises(Error, match=message):
        Locator(CAMERA, reference).observe(crossing_frames[0].image)


def test_the_command_writes_objects_and_a_video(crossing_frames, tmp_path, run_command):
    directory = write_recording(
        tmp_path / "room", [(frame.image, frame.depth, frame.pose) for frame in crossing_frames]
    )
    rows = "".join(
        f"{u};{v};{crossing_frames[0].depth[v, u]:.3f}\r\n".replace(".", ",")
        for u in (40, 160, 280)
        for v in (100, 130, 180)
    )
    (tmp_path / "points.csv").write_text("\ufeffColumn;Row;Depth [m]\r\n" + rows)
    for reference in (directory / "depth" / "000000.png", tmp_path / "points.csv"):
        assert "10 frames" in run_command("locate", directory, "--reference", reference, "--out", tmp_path)
        line = json.loads((tmp_path / "objects.jsonl").read_text().splitlines()[5])
        (cuboid,) = [entry for entry in line["objects"] if entry["label"] == "moved"]
        assert cuboid["center"] == pytest.approx(crossing_frames[5].center, abs=0.4)
        assert len(cuboid["orientation"]) == 4
    assert (tmp_path / "objects.mp4").stat().st_size > 10_000
