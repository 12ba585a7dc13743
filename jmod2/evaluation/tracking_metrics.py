"""Scores of multi-object tracking, with the matching rule of CLEAR MOT."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from jmod2.geometry.array_types import Position
from jmod2.perception.obstacles import Obstacle
from jmod2_planner.common.arrays import Array

MIN_IOU = 0.25


class TrackedBox(NamedTuple):
    id: int
    box: tuple[float, float, float, float]  # left, top, right and bottom [px]
    position: Position  # in a frame whose z is up; only x and y are scored


class TrackingScores(NamedTuple):
    true_count: int  # boxes, over all frames
    false_count: int  # estimated boxes without a match
    errors: list[float]  # m on the ground, for each match
    identity_counts: list[int]  # for each true object that was matched, the distinct IDs that it had
    switch_count: int  # matches with another ID than the same object's previous one
    identity_match_count: int  # boxes that overlap under the best one-to-one pairing of true and estimated IDs

    @property
    def recall(self) -> float:
        return len(self.errors) / self.true_count

    @property
    def precision(self) -> float:
        return len(self.errors) / max(len(self.errors) + self.false_count, 1)

    @property
    def idf1(self) -> float:
        """Unlike `identity_counts`, it also falls if one ID covers several objects."""
        return 2 * self.identity_match_count / (self.true_count + len(self.errors) + self.false_count)


def _compute_overlaps(truths: Sequence[TrackedBox], estimates: Sequence[TrackedBox], min_iou: float) -> Array:
    """The IoU of each pair, or 0 below `min_iou`."""
    true_boxes, boxes = ([Obstacle(item.box, 0, 0, 0) for item in items] for items in (truths, estimates))
    overlaps = np.reshape([a.compute_iou(b) for a in true_boxes for b in boxes], (len(truths), len(estimates)))
    return np.where(overlaps >= min_iou, overlaps, 0)


def _count_identity_matches(overlap_counts: Counter[tuple[int, int]]) -> int:
    true_ids, ids = (list({pair[side] for pair in overlap_counts}) for side in (0, 1))
    counts = np.reshape([overlap_counts[a, b] for a in true_ids for b in ids], (len(true_ids), len(ids)))
    return int(counts[linear_sum_assignment(counts, maximize=True)].sum())


def score_tracking(
    frames: Iterable[tuple[Sequence[TrackedBox], Sequence[TrackedBox]]], min_iou: float = MIN_IOU
) -> TrackingScores:
    """`frames` holds the true and the estimated boxes of each frame, in order.

    Matches are one to one. A pair holds while it overlaps by `min_iou`, and the others maximize their IoU.
    """
    true_count = 0
    estimate_count = 0
    switch_count = 0
    errors = []
    previous_ids: dict[int, int] = {}
    identities = defaultdict(set)
    overlap_counts: Counter[tuple[int, int]] = Counter()
    for truths, estimates in frames:
        true_count += len(truths)
        estimate_count += len(estimates)
        scores = _compute_overlaps(truths, estimates, min_iou)
        for row, column in np.argwhere(scores):
            overlap_counts[truths[row].id, estimates[column].id] += 1
            scores[row, column] += len(truths) * (previous_ids.get(truths[row].id) == estimates[column].id)
        for row, column in zip(*linear_sum_assignment(scores, maximize=True), strict=True):
            if scores[row, column]:
                truth = truths[row]
                estimate = estimates[column]
                errors.append(math.dist(truth.position[:2], estimate.position[:2]))
                switch_count += previous_ids.get(truth.id, estimate.id) != estimate.id
                previous_ids[truth.id] = estimate.id
                identities[truth.id].add(estimate.id)
    return TrackingScores(
        true_count,
        estimate_count - len(errors),
        errors,
        [len(ids) for ids in identities.values()],
        switch_count,
        _count_identity_matches(overlap_counts),
    )
