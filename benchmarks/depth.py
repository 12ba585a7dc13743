"""Depth on real recordings, and what the simulator can tell of boxes, sky, textureless walls and thin things ahead.

`recordings zoedepth.onnx` adds that model, on four frames of each recording.
"""

import math
import sys
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
from common import DATA, collect_flight_frames, print_table

from jmod2 import Config, Perception
from jmod2.evaluation.metrics import apply_median_scaling, average_metrics, compute_depth_metrics
from jmod2.evaluation.offline_evaluation import evaluate_frames, find_recordings
from jmod2.evaluation.paper_metrics import match_detections
from jmod2.geometry.poses import OPTICAL_TO_BODY, make_pose
from jmod2.geometry.rectifier import Rectifier
from jmod2.geometry.vectors import make_rotation
from jmod2.io.images import read_depth
from jmod2.io.inputs import open_recording
from jmod2.perception.inference import Network, Prediction
from jmod2.perception.obstacles import segment_obstacles
from jmod2.perception.pipeline import PerceptionConfig
from jmod2.sim.render import Renderer
from jmod2.sim.scene import Scene
from jmod2.sim.sensor import CAMERA, CameraSimulator
from jmod2.sim.simulation import Scenario
from jmod2.sim.textures import Textures


def add_pose_noise(frames):
    """Each pose is turned by 1° (root mean square) about a random axis."""
    for index, frame in enumerate(frames):
        rng = np.random.default_rng([index, int(frame.image.sum())])
        yield replace(
            frame, pose=frame.pose @ make_pose((0, 0, 0), make_rotation(rng.normal(0, math.radians(1) / 3**0.5, 3)))
        )


def without_network(frames):
    """The network is replaced by a flat wall with no sky."""
    predict = Network.predict

    def predict_flat_wall(network, image):
        ones = np.ones_like(predict(network, image).depth)
        return Prediction(5 * ones, 0 * ones, ones)

    Network.predict = predict_flat_wall
    yield from frames
    Network.predict = predict


def evaluate_other_model(directory, model):
    """Another model's scores on four frames: as it is, and with each frame rescaled by its median."""
    recording, scores = open_recording(directory), []
    for frame in islice(recording.frames, 1, None, -(-recording.frame_count // 4)):
        rectifier, truth = Rectifier(frame.camera), read_depth(frame.truth)
        depth = cv2.resize(
            PerceptionConfig(model=model).load_depth_model(rectifier).run_third_party_model(frame.image),
            frame.camera.size,
        )
        scores.append(
            compute_depth_metrics(depth, truth)
            | {"shape": compute_depth_metrics(apply_median_scaling(depth, truth), truth)["abs_rel"]}
        )
    return average_metrics(scores)


def benchmark_recordings(*models):
    variants = iter, add_pose_noise, without_network, lambda frames: (replace(frame, pose=None) for frame in frames)
    scores = {
        directory.name: [evaluate_frames(vary(open_recording(directory).frames), Config()) for vary in variants]
        + [evaluate_other_model(directory, model) for model in models]
        for directory in find_recordings(DATA / "moving")
    }
    pairs = [row for name, row in scores.items() if name.startswith("eth3d")]
    for name, group in (("**The five pairs**", pairs), ("**All**", list(scores.values()))):
        scores[name] = [average_metrics(list(column)) for column in zip(*group, strict=True)]
    rows = [
        (
            name,
            *(f"{s['abs_rel']:.3f} / {s['delta1']:.3f}" for s in row),
            f"{row[0]['confident']:.0%} / {row[0]['right']:.1%}",
        )
        for name, row in scores.items()
    ]
    print_table(("Recording", "Default", "1° of noise", "No network", "One image", *models, "Confident / right"), rows)
    rows = [
        (
            directory.name,
            evaluate_frames(open_recording(directory).frames, Config(), True)["abs_rel"],
            *(evaluate_other_model(directory, model)["shape"] for model in models),
        )
        for directory in find_recordings(DATA / "stills")
    ]
    rows.append(("**All**", *np.mean([row[1:] for row in rows], axis=0)))
    print_table(("Stills, rescaled", "One image", *models), [(name, *(f"{x:.2f}" for x in row)) for name, *row in rows])


def erode_mask(mask, side=9):
    """Without what is thin, or within a few pixels of an edge."""
    return cv2.erode(mask.view(np.uint8), np.ones((side, side))) > 0


def benchmark_flights():
    rows = []
    for world, camera in (("forest", "ideal"), ("forest", "cheap"), ("street", "cheap"), ("walls", "cheap")):
        scores, boxes, errors, pixels = [], np.zeros(5), [], np.zeros((3, 2))
        for seed in range(3):
            for view, truth in collect_flight_frames(Scenario(world=world, seed=seed, camera=camera), 120):
                depth = cv2.resize(view.depth, CAMERA.size, interpolation=cv2.INTER_NEAREST_EXACT)
                true_boxes, near = segment_obstacles(truth.depth, truth.obstacles), truth.obstacles & (truth.depth < 20)
                large = [box for box in true_boxes if near[box.region].sum() > 0.01 * near.size]
                scores.append(compute_depth_metrics(depth, truth.depth))
                found = (len(match_detections(view.obstacles, obstacle)) for obstacle in (true_boxes, large))
                boxes += *found, len(view.obstacles), len(true_boxes), len(large)
                for box in true_boxes:
                    inside = near[box.region]
                    error = np.fmin(depth[box.region][inside], 40).mean() - truth.depth[box.region][inside].mean()
                    errors.append((error, box in large))
                sky, wall = np.isinf(truth.depth), erode_mask(truth.obstacles & (truth.depth < 8))
                wall &= cv2.morphologyEx(truth.image[..., 1], cv2.MORPH_GRADIENT, np.ones((9, 9))) < 5
                cases = depth[sky] < 8, depth[erode_mask(sky, 7)] < 8, depth[wall] > 2 * truth.depth[wall]
                pixels += [(case.sum(), case.size) for case in cases]
        (error, is_large), wrong = np.array(errors).T, pixels[:, 0] / np.maximum(pixels[:, 1], 1)
        rmse = (np.sqrt(np.average(error**2, weights=weights)) for weights in (None, is_large))
        cells = (
            f"{average_metrics(scores)['delta1']:.2f}",
            "{:.1f} / {:.1f}".format(*rmse),
            f"{boxes[0] / boxes[2]:.0%}",
            f"{boxes[0] / boxes[3]:.0%} / {boxes[1] / boxes[4]:.0%}",
            f"{wrong[0]:.1%} / {wrong[1]:.2%}",
            f"{wrong[2]:.2%}" if world == "walls" else "",
        )
        rows.append((f"{world}, {camera}", *cells))
    header = "δ1", "Obstacle RMSE [m], all / large", "Box precision", "Recall, all / large", "Sky under 8 m, all / open"
    print_table(("Flights", *header, "Plain wall twice too far"), rows)


def first_measured(radius, kind, seed):
    """The distance from which a post dead ahead stays within 25 %, flying level at 3 m/s towards it and a wood."""
    scene = Scene(rng := np.random.default_rng(seed), Textures())
    scene.add_ground(scene.add_material("ground", 6, obstacle=False))
    scene.add_tube(np.array([[15.0, 0, 0], [15, 0, 6]]), (radius, radius), scene.add_material(kind, 1.5))
    bark, leaves = scene.add_material("bark", 1.5), scene.add_material("leaves", 1.5)
    for position in rng.uniform((25, -30), (50, 30), (30, 2)):
        scene.add_tree(position, 6, 0.2, 2, bark, leaves, 0.27)
    renderer = Renderer(scene.build_world((0, 0, 1.5), (15, 0, 1.5), (0, -9, 0), (30, 9, 5)), rng)
    sensor, perception, first = CameraSimulator("cheap", renderer, rng), Perception(CAMERA), 0.0
    for x in np.arange(0, 13.1, 0.3):
        pose, before = (make_pose((position, 0, 1.5), np.eye(3)) @ OPTICAL_TO_BODY for position in (x, x - 0.015))
        view = perception.observe(sensor.capture_image(pose, before, 0.005), pose, x / 3)
        truth = renderer.render(CAMERA, pose).depth[90:110]
        found = np.median(perception.rectifier.restore_map(view.depth)[90:110][np.abs(truth - 15 + x) < 0.4])
        first = (first or 15 - x) * (abs(math.log(found / (15 - x - radius))) < math.log(1.25))
    return first


def benchmark_posts():
    rows = []
    for name, radius, kind in (("Trunk, 40 cm", 0.2, "bark"), ("Pole, 16 cm", 0.08, "thing")):
        distances = [first_measured(radius, kind, seed) for seed in range(9)]
        rows.append((name, *(f"{value:.1f}" for value in np.percentile(distances, (0, 50, 100)))))
    print_table(("Dead ahead", "Least [m]", "Median [m]", "Most [m]"), rows)


if __name__ == "__main__":
    part, *arguments = sys.argv[1:] or sys.exit("Name a part: recordings, flights or posts.")
    {"recordings": benchmark_recordings, "flights": benchmark_flights, "posts": benchmark_posts}[part](*arguments)
