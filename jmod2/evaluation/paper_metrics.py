"""The metrics of the paper's Table I."""

import math
from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np

from jmod2.evaluation.metrics import MAX_DEPTH
from jmod2.geometry.array_types import DepthMap, Mask
from jmod2.perception.obstacles import MAX_DISTANCE, Obstacle, segment_obstacles

MIN_IOU = 0.25  # of a match
# The evaluation that produced the paper's figures removes each obstacle's outline, and then ignores small obstacles.
OUTLINE_THICKNESS = 2  # px
MIN_INTERIOR_AREA = 36  # px
RMS_METRICS = "obstacle_mean", "obstacle_variance", "detection_mean", "detection_variance"


def match_detections(detections: list[Obstacle], true_boxes: list[Obstacle]) -> list[float]:
    """The IoU of each detection that matches a true box by `MIN_IOU`. Matching is greedy, by descending score."""
    unmatched = list(true_boxes)
    ious = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        best_match = max(unmatched, key=detection.compute_iou, default=None)
        if best_match and detection.compute_iou(best_match) >= MIN_IOU:
            unmatched.remove(best_match)
            ious.append(detection.compute_iou(best_match))
    return ious


def _find_closest_box(obstacle: Obstacle, true_boxes: list[Obstacle]) -> Obstacle:
    return max(
        true_boxes, key=lambda true_box: (obstacle.compute_iou(true_box), -math.dist(obstacle.box, true_box.box))
    )


def sum_interior_errors(depth: DepthMap, truth: DepthMap, obstacle_mask: Mask) -> tuple[float, int]:
    """Over obstacles without their outlines: the sum of area × absolute error of the mean depth, and the total area."""
    near = (obstacle_mask & (truth < MAX_DISTANCE)).astype(np.uint8)
    labels = cv2.connectedComponents(near)[1]
    outlines = cv2.findContours(near, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    is_interior = cv2.drawContours(near, outlines, -1, (0,), OUTLINE_THICKNESS) > 0
    interior_labels = labels[is_interior].astype(int)
    areas = np.bincount(interior_labels)
    error_sums = np.bincount(interior_labels, depth[is_interior] - truth[is_interior])
    is_large = areas >= MIN_INTERIOR_AREA
    return float(np.abs(error_sums[is_large]).sum()), int(areas[is_large].sum())


class MetricAccumulator:
    """Depth metrics are means over frames. Obstacle and detection metrics are pooled over all frames."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._weights: dict[str, int] = defaultdict(int)

    @classmethod
    def from_parts(cls, parts: Iterable["MetricAccumulator"]) -> "MetricAccumulator":
        """An accumulator of all frames of `parts`."""
        merged = cls()
        for part in parts:
            for name, weight in part._weights.items():
                merged._add_sum(name, part._sums[name], weight)
        return merged

    def add_frame(
        self, depth: DepthMap, detections: list[Obstacle], truth: DepthMap, obstacle_mask: Mask | None
    ) -> None:
        """`truth` is infinite for sky and NaN where unknown. Both depths are clipped to `MAX_DEPTH`."""
        depth = np.fmin(depth, MAX_DEPTH)
        is_known = ~np.isnan(truth)
        if is_known.any():
            clipped_truth = np.minimum(truth[is_known], MAX_DEPTH)
            self._add_sum("full_rmse", np.sqrt(np.mean((depth[is_known] - clipped_truth) ** 2)))
            self._add_sum("scale_invariant", np.var(np.log(depth[is_known] / clipped_truth)))
        if obstacle_mask is None:
            return
        true_boxes = segment_obstacles(truth, obstacle_mask)
        self._add_errors("obstacle", segment_obstacles(truth, obstacle_mask, depth), true_boxes)
        self._add_sum("obstacle_weighted", *sum_interior_errors(depth, truth, obstacle_mask))
        if true_boxes:
            self._add_errors(
                "detection", detections, [_find_closest_box(detection, true_boxes) for detection in detections]
            )
        ious = match_detections(detections, true_boxes)
        self._add_sum("iou", sum(ious), len(ious))
        self._add_sum("precision", len(ious), len(detections))
        self._add_sum("recall", len(ious), len(true_boxes))

    def _add_sum(self, name: str, total: float, weight: int = 1) -> None:
        self._sums[name] += float(total)
        self._weights[name] += weight

    def _add_errors(self, name: str, estimates: list[Obstacle], true_boxes: list[Obstacle]) -> None:
        for estimate, true_box in zip(estimates, true_boxes, strict=True):
            self._add_sum(f"{name}_mean", (estimate.distance - true_box.distance) ** 2)
            self._add_sum(f"{name}_variance", (estimate.variance - true_box.variance) ** 2)

    def compute_metrics(self) -> dict[str, float]:
        """The metrics that have at least one sample."""
        means = {name: self._sums[name] / weight for name, weight in self._weights.items() if weight}
        return {name: math.sqrt(mean) if name in RMS_METRICS else mean for name, mean in means.items()}
