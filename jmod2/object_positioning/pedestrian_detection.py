"""Finds people in the foreground that no tracked person accounts for."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import Mask
from jmod2.object_positioning.background import fill_outlines, find_outlines
from jmod2.object_positioning.change_detection import Changes
from jmod2.object_positioning.silhouettes import (
    CELL_COUNT,
    CELL_WIDTH,
    EMPTY_TEMPLATE,
    MIN_ROW_SIZE,
    ROW_COUNT,
    UNEXPLAINED,
    Foreground,
    Projection,
    check_shapes,
    compute_areas,
    compute_row_size,
    draw_silhouette,
    score_placements,
)
from jmod2_planner.common.arrays import Array

HEIGHTS = 1.6, 1.75, 1.9  # m; the hypotheses
MIN_GAIN = 0.27
MAX_RECTANGULARITY = 0.8
MAX_BASE_RECTANGULARITY = 0.88
MIN_REGION_AREA = 0.3  # of a silhouette
SEARCH_STEP = 0.7  # rows of cells
HIDDEN_ROW_COUNT = 8  # below a region, where the legs may be occluded or have the background's colour
MARGIN = 0.7  # cells around a detection in which there is no other
FULLY_EXPLAINED = 10.0  # above any pixel's score
_CLOSING_KERNEL = np.ones((5, 1), np.uint8)


class PedestrianDetection(NamedTuple):
    placement: Array
    gain: float  # without a template
    explained: Array  # by everyone else


def _compute_rectangularity(outline: Array) -> float:
    return float(cv2.contourArea(outline) / max(math.prod(cv2.minAreaRect(outline)[1]), 1))


def _is_rectangle(outline: Array) -> bool:
    """A wide lower half suffices, since the upper half may have the background's colour."""
    if _compute_rectangularity(outline) > MAX_RECTANGULARITY:
        return True
    left, top, width, height = cv2.boundingRect(outline)
    lower_half = fill_outlines([outline - (left, top)], (height, width))[height // 2 :]
    base_width = np.count_nonzero(lower_half.any(axis=0))
    return bool(2 * base_width > height and lower_half.sum() > MAX_BASE_RECTANGULARITY * base_width * len(lower_half))


def find_rectangles(changes: Changes) -> Mask:
    """The changed regions that fill their bounding rectangle, as a vehicle or a box does and a person does not."""
    outlines = find_outlines(changes.is_changed & ~changes.is_shadow)
    return fill_outlines(list(filter(_is_rectangle, outlines)), changes.is_changed.shape)


def _propose_placements(residual: Mask, projection: Projection) -> Iterator[Array]:
    """For each region of `residual` that is large enough, a grid of placements."""
    closed = cv2.morphologyEx(residual.view(np.uint8), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    for contour in cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(contour)
        row_size = compute_row_size(projection, np.array([left + width / 2, top + height, HEIGHTS[1]]))
        min_area = MIN_REGION_AREA * CELL_COUNT * CELL_WIDTH * ROW_COUNT * row_size**2
        if row_size > MIN_ROW_SIZE and np.count_nonzero(residual[top : top + height, left : left + width]) > min_area:
            step = max(SEARCH_STEP * row_size, 1.0)
            columns = np.arange(left, left + width, step)
            rows = np.arange(top, top + height, step) + HIDDEN_ROW_COUNT * row_size
            yield np.stack(np.meshgrid(columns, rows, HEIGHTS), axis=-1).reshape(-1, 3)


def detect_pedestrians(
    explained: Array, foreground: Foreground, projection: Projection, is_excluded: Mask, ghost_evidence: Array
) -> Iterator[PedestrianDetection]:
    """Greedily, the human shapes that cover the most foreground outside `explained`, and are no ghosts."""
    residual = foreground.mask & (explained == UNEXPLAINED) & ~is_excluded
    for placements in list(_propose_placements(residual, projection)):
        while len(placements := placements[check_shapes(residual, projection, placements)]):
            explained = np.where(explained > UNEXPLAINED, np.float32(FULLY_EXPLAINED), explained)
            gains = score_placements(explained, foreground, projection, placements, EMPTY_TEMPLATE)
            best = (gains * compute_areas(projection, placements)).argmax()
            if gains[best] < MIN_GAIN:
                break
            detection = PedestrianDetection(placements[best].copy(), gains[best], explained.copy())
            placements = np.delete(placements, best, axis=0)
            draw_silhouette(explained, foreground, projection, detection.placement, EMPTY_TEMPLATE, MARGIN)
            is_claimed = residual & (explained > UNEXPLAINED)
            residual &= ~is_claimed
            if ghost_evidence[is_claimed].sum() <= 0:
                yield detection
