"""Depth metrics."""

import numpy as np

from jmod2_planner.common.arrays import Array

MAX_DEPTH = 40.0  # m
DELTA1_RATIO = 1.25
CONFIDENCE_THRESHOLD = 0.8


def compute_depth_metrics(depth: Array, truth: Array) -> dict[str, float]:
    """One frame's errors over the pixels with `truth` up to `MAX_DEPTH`. `depth` is clipped to that, and so is NaN."""
    is_valid = truth <= MAX_DEPTH
    if not is_valid.any():
        return {}
    depth = np.fmin(depth[is_valid], MAX_DEPTH)
    truth = truth[is_valid]
    return {
        "abs_rel": float(np.mean(np.abs(depth - truth) / truth)),
        "delta1": float(np.mean(np.maximum(depth / truth, truth / depth) < DELTA1_RATIO)),
        "rmse": float(np.sqrt(np.mean((depth - truth) ** 2))),
    }


def compute_confidence_metrics(depth: Array, confidence: Array, truth: Array) -> dict[str, float]:
    """The fraction of valid pixels with `confidence` above `CONFIDENCE_THRESHOLD`, and the δ1 of those."""
    is_valid = truth <= MAX_DEPTH
    is_confident = is_valid & (confidence > CONFIDENCE_THRESHOLD)
    metrics = {"confident": float(is_confident.sum() / is_valid.sum())} if is_valid.any() else {}
    if is_confident.any():
        metrics["right"] = compute_depth_metrics(depth[is_confident], truth[is_confident])["delta1"]
    return metrics


def compute_coverage(evaluated_truth: Array, full_truth: Array) -> dict[str, float]:
    """The fraction of the valid pixels of `full_truth` that are evaluated."""
    valid_count = np.count_nonzero(full_truth <= MAX_DEPTH)
    return {"coverage": np.count_nonzero(evaluated_truth <= MAX_DEPTH) / valid_count} if valid_count else {}


def apply_median_scaling(depth: Array, truth: Array) -> Array:
    """`depth`, scaled to the median of `truth`."""
    is_valid = (truth <= MAX_DEPTH) & np.isfinite(depth)
    return depth * (np.median(truth[is_valid]) / np.median(depth[is_valid])) if is_valid.any() else depth


def average_metrics(metrics: list[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the entries that have it."""
    names = dict.fromkeys(name for entry in metrics for name in entry)
    return {name: float(np.mean([entry[name] for entry in metrics if name in entry])) for name in names}
