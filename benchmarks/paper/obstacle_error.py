"""What a model's depth error on obstacles consists of: obstacle_error.py TEST [MODEL.onnx]"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from tables import load_samples, print_table

from jmod2.evaluation.metrics import MAX_DEPTH
from jmod2.evaluation.offline_evaluation import find_recordings
from jmod2.evaluation.paper_metrics import MetricAccumulator
from jmod2.geometry.rectifier import Rectifier
from jmod2.perception.inference import SHIPPED_MODEL, Network
from jmod2.perception.obstacles import MAX_DISTANCE, MIN_AREA_FRACTION


def compute_estimates(model, image, camera, truth):
    """The depth that the tables score, the same without the sky mask, and the truth at the output's resolution."""
    rectifier = Rectifier(camera)
    prediction = Network(model, rectifier.camera).predict(rectifier.rectify_image(image))
    sampled_truth = cv2.resize(truth, prediction.depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    estimates = {
        "The model": np.where(prediction.sky > 0.5, np.inf, prediction.depth),
        "Without its sky mask": prediction.depth,
        "True depth at its resolution": sampled_truth,
    }
    return {name: np.fmin(rectifier.restore_map(depth), MAX_DEPTH) for name, depth in estimates.items()}


def measure_obstacles(depth, truth, obstacle_mask):
    """Yields each true obstacle's error of mean depth [m], area [px], greatest thickness [px] and distance [m]."""
    near = (obstacle_mask & (truth < MAX_DISTANCE)).astype(np.uint8)
    count, labels = cv2.connectedComponents(near)
    thickness = 2 * cv2.distanceTransform(near, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    areas = np.bincount(labels.ravel(), minlength=count)
    for label in np.flatnonzero(areas[1:] > MIN_AREA_FRACTION * near.size) + 1:
        region = labels == label
        yield (depth[region] - truth[region]).mean(), areas[label], thickness[region].max(), truth[region].mean()


def print_subsets(errors, areas, thicknesses, distances, fields_of_view):
    subsets = {
        "All": np.ones(len(errors), bool),
        "At most 8 px thick": thicknesses <= 8,
        "Over 8 px thick": thicknesses > 8,
        "Within 10 m": distances < 10,
        "Beyond 10 m": distances >= 10,
        "Lens under 72°": fields_of_view < 72,
        "Lens of 72° to 91°": (fields_of_view >= 72) & (fields_of_view <= 91),
        "Lens over 91°": fields_of_view > 91,
    }
    rows = [
        (
            name,
            str(is_selected.sum()),
            100 * float(areas[is_selected].sum() / areas.sum()),
            100 * float(np.square(errors[is_selected]).sum() / np.square(errors).sum()),
            float(np.sqrt(np.square(errors[is_selected]).mean())),
            float(errors[is_selected].mean()),
            float(np.average(np.abs(errors[is_selected]), weights=areas[is_selected])),
        )
        for name, is_selected in subsets.items()
        if is_selected.any()
    ]
    header = "Obstacles", "Count", "Area [%]", "Squared error [%]", "RMSE [m]", "Bias [m]", "Area-weighted [m]"
    print_table(header, rows)


def main(test_directory, model=SHIPPED_MODEL):
    accumulators = defaultdict(MetricAccumulator)
    obstacles = []
    for directory in find_recordings(test_directory):
        for image, camera, truth, obstacle_mask in load_samples(directory):
            estimates = compute_estimates(model, image, camera, truth)
            for name, depth in estimates.items():
                accumulators[name].add_frame(depth, [], truth, obstacle_mask)
            hfov = np.degrees(2 * np.arctan(camera.width / 2 / camera.fx))
            obstacles += [(*row, hfov) for row in measure_obstacles(estimates["The model"], truth, obstacle_mask)]
    scores = {name: accumulator.compute_metrics() for name, accumulator in accumulators.items()}
    rows = [(name, score["obstacle_mean"], score["obstacle_weighted"]) for name, score in scores.items()]
    print_table(("Depth", "RMSE [m]", "The authors' measure [m]"), rows)
    print_subsets(*np.transpose(obstacles))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    main(*map(Path, sys.argv[1:]))
