"""Objects before a fixed camera: simulated crossings and pedestrians, PETS 2009, and a frame's time by image size.

Given a directory with midas-large.onnx, it scores that model's alignment on real frames instead.
"""

import argparse
import math
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from common import DATA, measure_time, print_table
from scipy.spatial.transform import Rotation

from jmod2 import Camera, Config, GroundPlane, Locator
from jmod2.evaluation.metrics import compute_depth_metrics
from jmod2.evaluation.tracking_metrics import TrackedBox, TrackingScores, score_tracking
from jmod2.geometry.poses import invert_pose, make_pose
from jmod2.geometry.rectifier import Rectifier
from jmod2.io.images import read_depth
from jmod2.io.inputs import open_recording
from jmod2.io.reference_depth import read_reference
from jmod2.perception.depth_alignment import fit_scale_shift, remove_residual
from jmod2.sim.crossing import crossing
from jmod2.sim.pedestrians import MAST_CAMERA, simulate_pedestrians
from jmod2.sim.sensor import CAMERA

PETS_TUNING_COUNT = 265  # frames at the start of the video, on which the constants were chosen
PETS_DETECTOR_FRAMES = slice(400, 480, 2)
PETS_GROUND = GroundPlane(7.07, math.radians(16.5), math.radians(3.1))  # from its calibration, rounded
TRACKING_HEADER = (
    "Boxes",
    "Found [%]",
    "Precision [%]",
    "Median error [m]",
    "90th percentile [m]",
    "IDs / people",
    "Switches",
    "IDF1 [%]",
    "Frame [ms]",
)


def score_crossing(seed, distance, size, rotation_amplitude=0.0):
    """For each frame but the first: the errors of position and scale, the occluded fraction, and the time [ms]."""
    first, *rest = crossing(seed, distance, size, rotation_amplitude=rotation_amplitude)
    locator = Locator(CAMERA, first.depth)
    initial_depth = locator.rectifier.restore_map(locator.observe(first.image, first.pose).depth)
    for labeled_frame in rest:
        result, milliseconds = measure_time(locator.observe, labeled_frame.image, labeled_frame.pose)
        moved = [cuboid for cuboid in result.objects if cuboid.label == "moved"]
        largest = max(moved, key=lambda cuboid: np.prod(np.subtract(cuboid.box[2:], cuboid.box[:2])), default=None)
        is_static = np.isclose(labeled_frame.depth, first.depth, rtol=0.03) & np.isfinite(first.depth)
        drift = np.median(locator.rectifier.restore_map(result.depth)[is_static] / initial_depth[is_static]) - 1
        error = np.linalg.norm(largest.center - labeled_frame.center) if largest else np.inf
        yield error, abs(drift), np.mean(labeled_frame.depth < 0.97 * first.depth), milliseconds


def benchmark_crossings():
    cases = [(f"{metres} m", metres, (0.5, 1.7), 0.0) for metres in (2, 3, 4, 5, 6)]
    cases += [("4 m, hovering", 4, (0.5, 1.7), 0.02), ("2.3 m, large", 2.3, (1.3, 2.0), 0.0)]
    rows = []
    for name, *case in cases:
        errors, drifts, covered, times = np.array(
            [row for seed in range(100, 106) for row in score_crossing(seed, *case)]
        ).T
        figures = (
            np.median(errors),
            np.percentile(errors, 90, method="lower"),
            100 * drifts.max(),
            100 * covered.max(),
            np.median(times),
        )
        # A hovering camera's truth is not on the first frame's pixels, so its scale and cover are left out.
        rows.append((name, *("-" if case[2] and k in (2, 3) else f"{value:.2f}" for k, value in enumerate(figures))))
    header = "Median error [m]", "90th percentile [m]", "Worst scale error [%]", "Most covered [%]", "Frame [ms]"
    print_table(("Crossing at", *header), rows)
    inverse_depth = np.random.default_rng(0).uniform(0.1, 1, (160, 256)).astype(np.float32)
    known = 1 / (inverse_depth + 0.1)
    times = [
        measure_time(
            lambda: remove_residual(fit_scale_shift(inverse_depth, known, True).compute_depth(inverse_depth), known)
        )[1]
        for _ in range(50)
    ]
    print(f"\nDepth alignment takes {np.median(times):.2f} ms")


def track_objects(locator, frames, pose):
    """For each frame, its boxes in the world frame of `pose` and its time [ms]. The locator is given no pose."""
    for frame in frames:
        result, milliseconds = measure_time(locator.observe, frame.image, None, frame.stamp)
        people = [cuboid for cuboid in result.objects if cuboid.label in ("moved", "person")]
        yield [TrackedBox(item.id, item.box, pose[:3, :3] @ item.center + pose[:3, 3]) for item in people], milliseconds


def format_scores(scores, times):
    return (
        scores.true_count,
        f"{100 * scores.recall:.1f}",
        f"{100 * scores.precision:.1f}",
        *(f"{error:.2f}" for error in np.percentile(scores.errors, (50, 90))),
        f"{sum(scores.identity_counts)} / {len(scores.identity_counts)} = {np.mean(scores.identity_counts):.2f}",
        scores.switch_count,
        f"{100 * scores.idf1:.1f}",
        f"{np.mean(times):.1f}",
    )


def benchmark_pedestrians():
    rows = []
    for name, seeds, mast_height in (("4 to 7 m", range(100, 104), None), ("1.8 m", range(104, 106), 1.8)):
        scores = []
        times = []
        for seed in seeds:
            frames = list(simulate_pedestrians(seed, 150, mast_height=mast_height))
            pose = frames[0].pose
            locator = Locator(MAST_CAMERA, GroundPlane(pose[2, 3], math.asin(-pose[2, 2])))
            estimates, milliseconds = zip(*track_objects(locator, frames, pose), strict=True)
            scores.append(score_tracking(zip((frame.pedestrians for frame in frames), estimates, strict=True)))
            times += milliseconds
        pooled = TrackingScores(*(sum(values[1:], values[0]) for values in zip(*scores, strict=True)))
        rows.append((name, *format_scores(pooled, times)))
    print_table(("Camera's height", *TRACKING_HEADER), rows)


def read_pets(directory):
    """The camera's pose in the world, and each frame's annotations."""
    extrinsics = ElementTree.parse(directory / "View_001.xml").find("Extrinsic").attrib
    translation, angles = ([float(extrinsics[prefix + axis]) for axis in "xyz"] for prefix in "tr")
    pose = invert_pose(make_pose(np.divide(translation, 1000), Rotation.from_euler("xyz", angles).as_matrix()))
    annotations = np.loadtxt(directory / "annotations.csv", delimiter=",")
    truths = [[] for _ in range(int(annotations[:, 0].max()))]
    for number, identity, left, top, width, height, _, *position in annotations.tolist():
        # Frames and pixels are counted from 1.
        box = left - 1, top - 1, left - 1 + width, top - 1 + height
        truths[int(number) - 1].append(TrackedBox(int(identity), box, position))
    return pose, truths


def benchmark_pets(detector):
    """With a detector, which takes seconds a frame, only on `PETS_DETECTOR_FRAMES`."""
    directory = DATA / "fixed_camera"
    pose, truths = read_pets(directory)
    camera = Camera.from_file(directory / "camera.yaml")
    points = read_reference(directory / "reference.csv")
    parts = {"first third": slice(PETS_TUNING_COUNT), "the rest": slice(PETS_TUNING_COUNT, None), "all": slice(None)}
    cases = [("Ten points", points, None), ("Height, pitch and roll", PETS_GROUND, None)]
    selection = slice(None)
    if detector:
        cases = [(detector.stem, points, detector), ("No detector", points, None)]
        parts = {"subset": slice(None)}
        selection = PETS_DETECTOR_FRAMES
    rows = []
    for name, reference, model in cases:
        recording = open_recording(directory / "vtest.avi", directory / "camera.yaml")
        frames = islice(recording.frames, selection.start, selection.stop, selection.step)
        estimates, times = zip(*track_objects(Locator(camera, reference, detector=model), frames, pose), strict=True)
        pairs = list(zip(truths[selection], estimates, strict=True))
        for part_name, part in parts.items():
            rows.append((f"{name}, {part_name}", *format_scores(score_tracking(pairs[part]), times[part])))
        rows.append((f"{name}, IoU 0.5", *format_scores(score_tracking(pairs, 0.5), times)))
    print_table(("PETS 2009", *TRACKING_HEADER), rows)


def benchmark_sizes():
    """The median time of a frame, for ten times the pixels and for ten times the groups of pedestrians."""
    rows = []
    for group_count, scale in ((1, 1), (1, math.sqrt(10)), (10, 1)):
        frames = list(simulate_pedestrians(100, 110, group_count))
        camera = MAST_CAMERA.with_size(*(round(scale * side) for side in MAST_CAMERA.size))
        pose = frames[0].pose
        locator = Locator(camera, GroundPlane(pose[2, 3], math.asin(-pose[2, 2])))
        resized = (frame._replace(image=cv2.resize(frame.image, camera.size)) for frame in frames)
        times = [milliseconds for _, milliseconds in track_objects(locator, resized, pose)]
        people_count = np.mean([len(frame.pedestrians) for frame in frames[-40:]])
        rows.append(("{}×{}".format(*camera.size), f"{people_count:.1f}", f"{np.median(times[-40:]):.1f}"))
    print_table(("Image", "People in view", "Frame [ms]"), rows)


def benchmark_recordings(model):
    rng = np.random.default_rng(0)
    rows = []
    for directory in (
        DATA / "moving" / "hololens_office",
        DATA / "stills" / "kitti_streets",
        DATA / "stills" / "orfd_dirt_road",
    ):
        recording = open_recording(directory)
        scores = []
        for frame in islice(recording.frames, 0, None, -(-recording.frame_count // 5)):
            rectifier = Rectifier(frame.camera)
            truth = read_depth(frame.truth)
            output = (
                Config(perception={"model": str(model)})
                .perception.load_depth_model(rectifier)
                .run_third_party_model(frame.image)
            )
            inverse_depth = cv2.resize(output, frame.camera.size)[truth <= 40]
            truth = truth[truth <= 40]
            for _ in range(20):
                indices = rng.choice(len(truth), 20, replace=False)
                corrupted = (
                    truth[indices] * np.r_[np.exp(rng.choice([-1, 1], 5) * rng.uniform(0.4, 1.2, 5)), np.ones(15)]
                )
                fits = (
                    fit_scale_shift(*pair, True)
                    for pair in (
                        (inverse_depth, truth),
                        (inverse_depth[indices], truth[indices]),
                        (inverse_depth[indices], corrupted),
                    )
                )
                scores.append(
                    [compute_depth_metrics(fit.compute_depth(inverse_depth), truth)["abs_rel"] for fit in fits]
                )
        dense_score, *sparse_scores = np.mean(scores, axis=0)
        rows.append(
            (
                directory.name,
                f"{dense_score:.3f}",
                *(f"{score:.3f} ({score / dense_score - 1:+.0%})" for score in sparse_scores),
            )
        )
    print_table(("AbsRel", "All points", "20 points", "20, of which 5 wrong"), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", nargs="?", type=Path, help="with midas-large.onnx")
    parser.add_argument("--only", choices=("crossings", "pedestrians", "pets", "sizes"))
    parser.add_argument("--detector", type=Path, help="an ONNX file, for PETS 2009")
    arguments = parser.parse_args()
    benchmarks = {
        "crossings": benchmark_crossings,
        "pedestrians": benchmark_pedestrians,
        "pets": lambda: benchmark_pets(arguments.detector) if DATA else print("PETS 2009 needs JMOD2_DATA."),
        "sizes": benchmark_sizes,
    }
    if arguments.directory:
        benchmark_recordings(arguments.directory / "midas-large.onnx")
    else:
        for name in [arguments.only] if arguments.only else benchmarks:
            benchmarks[name]()
