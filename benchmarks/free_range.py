"""How well `view.free_range` is calibrated, and whether a near pole gets its own box."""

import math
import sys

import cv2
import numpy as np
from common import DATA, collect_flight_frames, print_table

from jmod2 import Config
from jmod2.evaluation.metrics import average_metrics, compute_depth_metrics
from jmod2.evaluation.offline_evaluation import find_recordings, read_true_depth, run_perception
from jmod2.io.inputs import open_recording
from jmod2.sim.simulation import Scenario

WORLDS = "forest", "thicket", "leafless", "cables", "fences", "street", "walls", "dusk"
SEEDS = range(20000, 20001)
FRAME_COUNT = 120
NEAR_RANGE = 8.0  # m
POLE_RANGE = 2.0  # m
HEADER = "Rays over 10 % too long", "The same within 8 m", "Median over the true range within 8 m"


def score_free_range(free_range, truth):
    is_near = truth < NEAR_RANGE
    overshoots = free_range > 1.1 * truth
    metrics = {"all": overshoots[~np.isnan(truth)].mean()}
    if is_near.any():
        metrics |= {"near": overshoots[is_near].mean(), "ratio": np.median(free_range[is_near] / truth[is_near])}
    return metrics


def format_cells(metrics):
    return f"{metrics['all']:.1%}", f"{metrics['near']:.1%}", f"{metrics['ratio']:.0%}"


def has_pole_box(obstacles, truth):
    """Whether a box over the nearest pole has its distance within 25 %."""
    is_pole = truth < min(POLE_RANGE, 1.3 * np.nanmin(truth))
    y, x = np.median(np.argwhere(is_pole), axis=0)
    distance = np.median(truth[is_pole])
    return any(
        left <= x <= right and top <= y <= bottom and abs(math.log(obstacle.distance / distance)) < math.log(1.25)
        for obstacle in obstacles
        for left, top, right, bottom in [obstacle.box]
    )


def score_recording(directory):
    scores = []
    for index, (frame, view, perception) in enumerate(run_perception(open_recording(directory).frames, Config())):
        if index and frame.truth:
            depth, free_range = map(perception.rectifier.restore_map, (view.depth, view.free_range))
            truth = read_true_depth(frame)
            truth = np.where(np.isfinite(truth) & ~np.isnan(free_range), truth, np.nan)
            if not np.isnan(truth).all():
                scores.append(score_free_range(free_range, truth) | compute_depth_metrics(depth, truth))
                if "poles" in directory.name and np.count_nonzero(truth < POLE_RANGE) >= 100:
                    scores[-1]["box"] = has_pole_box(view.obstacles, truth)
    return average_metrics(scores)


def benchmark_recordings():
    rows = []
    for directory in (*find_recordings(DATA / "moving"), *find_recordings(DATA / "flights")):
        metrics = score_recording(directory)
        box_fraction = f"{metrics['box']:.0%}" if "box" in metrics else ""
        depth_cell = f"{metrics['abs_rel']:.3f} / {metrics['delta1']:.3f}"
        rows.append((directory.name, *format_cells(metrics), depth_cell, box_fraction))
    print_table(("Recording", *HEADER, "AbsRel / δ1", "Near pole has its box"), rows)


def benchmark_flights():
    """The truth is the nearest surface in each pixel's footprint, on the depth map's grid."""
    rows = []
    for world in WORLDS:
        scores = []
        for seed in SEEDS:
            for view, truth in collect_flight_frames(Scenario(world=world, seed=seed), FRAME_COUNT):
                height, width = view.depth.shape
                nearest = cv2.resize(truth.nearest_depth, (5 * width, 5 * height), interpolation=cv2.INTER_NEAREST)
                nearest = nearest.reshape(height, 5, width, 5).min(axis=(1, 3))
                scores.append(score_free_range(view.free_range, nearest))
        rows.append((world, *format_cells(average_metrics(scores))))
    print_table(("World", *HEADER), rows)


if __name__ == "__main__":
    part = sys.argv[1] if sys.argv[1:] else sys.exit("Name a part: recordings or flights.")
    {"recordings": benchmark_recordings, "flights": benchmark_flights}[part]()
