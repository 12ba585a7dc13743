"""The learnt background of a fixed or hovering camera, and the regions that differ from it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import Image, Mask
from jmod2.object_positioning.change_detection import (
    CHANGE_THRESHOLD,
    SATURATION_LEVEL,
    Changes,
    compute_ghost_evidence,
    detect_changes,
    detect_ghosts,
    estimate_exposure_gain,
)
from jmod2.perception.feature_tracker import FeatureTracker
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

LEARNING_TIME_CONSTANT = 3.0  # s
GHOST_DELAY = 0.15  # s for which a changed pixel must be constant before it can be a ghost
MAX_CONSTANT_DEVIATION = 2 * CHANGE_THRESHOLD  # grey levels
MIN_BLOB_AREA = 25  # px²
MIN_BLOB_SIDE = 4  # px
MAX_CORNER_COUNT = 200
MIN_CORNERS = 10
MIN_INLIER_FRACTION = 0.3  # of the corners
MIN_WARP_SHIFT = 0.1  # px; a smaller median shift is tracking noise
_OPENING_KERNEL = np.ones((2, 2), np.uint8)
_CLOSING_KERNEL = np.ones((5, 5), np.uint8)
_MARGIN_KERNEL = np.ones((9, 9), np.uint8)


class Subtraction(NamedTuple):
    colour: Image  # the frame, smoothed and at the background's exposure
    changes: Changes
    is_static: Mask  # visible, and clear of every object
    is_ghost: Mask  # where the background showed an object that has left
    ghost_evidence: Array  # positive on the outline of a ghost, even before it is replaced


def _smooth_image(colour: Image) -> Image:
    return cv2.GaussianBlur(colour.astype(np.float32), (3, 3), 0.6)


def _open_mask(mask: Mask) -> Array:
    return cv2.dilate(cv2.erode(mask.view(np.uint8), _OPENING_KERNEL), _OPENING_KERNEL, anchor=(0, 0))


@vectorised
def _update_durations(durations: Array, held: Image, colour: Image, is_changed: Mask, interval: float) -> None:
    """Count the time [s] for which each changed pixel has kept the colour in `held`."""
    for y in range(durations.shape[0]):
        for x in range(durations.shape[1]):
            if not is_changed[y, x]:
                durations[y, x] = -1
                continue
            deviation = 0.0
            for channel in range(3):
                deviation += abs(colour[y, x, channel] - held[y, x, channel]) / 3
            if durations[y, x] >= 0 and deviation < MAX_CONSTANT_DEVIATION:
                durations[y, x] += interval
            else:
                durations[y, x] = 0
                for channel in range(3):
                    held[y, x, channel] = colour[y, x, channel]


class BackgroundModel:
    """Starts as the first frame. An object in it is replaced by the scene behind it, once it has moved away."""

    def __init__(self, colour: Image) -> None:
        self._colour = _smooth_image(colour)
        self._tracker = FeatureTracker(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), MAX_CORNER_COUNT)
        self._corners = self._tracker.corners
        self._homography = np.eye(3)
        self._held_colour = self._colour.copy()
        self._constant_durations = np.full(colour.shape[:2], -1, np.float32)  # s

    def estimate_homography(self, colour: Image) -> Array:
        """The homography from the first frame's pixels to those of `colour`, for a camera that rotates slightly."""
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        size = self._colour.shape[1::-1]
        grey = cv2.warpPerspective(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), self._homography, size, flags=flags)
        tracked, is_found = self._tracker.track_corners(grey)
        if is_found.sum() >= MIN_CORNERS:
            increment, is_inlier = cv2.findHomography(
                self._corners[is_found], tracked[is_found], cv2.RANSAC, 0.7, maxIters=100
            )
            if increment is not None and is_inlier.sum() >= max(MIN_CORNERS, MIN_INLIER_FRACTION * len(is_found)):
                self._homography = self._homography @ increment
        shifts = (
            cv2.perspectiveTransform(self._corners[None], self._homography)[0] - self._corners if is_found.any() else 0
        )
        return self._homography if np.median(np.abs(shifts)) > MIN_WARP_SHIFT else np.eye(3)

    def subtract_background(self, colour: Image, is_visible: Mask, interval: float) -> Subtraction:
        """Compare a frame that is registered to the first, and learn from it. `interval` [s] is since the previous."""
        current = _smooth_image(colour)
        gain = estimate_exposure_gain(current, self._colour)
        changes = detect_changes(current, self._colour, gain, is_visible)
        current *= np.float32(1 / gain)
        _update_durations(self._constant_durations, self._held_colour, current, changes.is_changed, interval)
        # A hole, where an object has the background's colour, has the outline of a ghost.
        is_inside = changes.is_changed | fill_outlines(find_outlines(changes.is_changed), is_visible.shape)
        evidence = compute_ghost_evidence(current, self._colour, changes.is_changed, is_inside)
        is_ghost = detect_ghosts(evidence, is_inside, self._constant_durations > GHOST_DELAY)
        for mask in (changes.is_changed, changes.is_core):
            mask &= ~is_ghost
        is_static = (cv2.dilate(_open_mask(changes.is_changed), _MARGIN_KERNEL) == 0) & is_visible
        rate = -math.expm1(-interval / LEARNING_TIME_CONSTANT)
        unsaturated = cv2.copyTo(self._colour, (colour > SATURATION_LEVEL).view(np.uint8), current.copy())
        cv2.accumulateWeighted(unsaturated, self._colour, rate, is_static.view(np.uint8))
        cv2.copyTo(current, is_ghost.view(np.uint8), self._colour)
        return Subtraction(current, changes, is_static, is_ghost, evidence)


def find_outlines(mask: Mask) -> list[Array]:
    """The outer contour of each connected component of at least `MIN_BLOB_AREA`, after opening and closing."""
    closed = cv2.morphologyEx(_open_mask(mask), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    return [
        contour
        for contour in cv2.findContours(closed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        if cv2.contourArea(contour) >= MIN_BLOB_AREA and min(cv2.boundingRect(contour)[2:]) >= MIN_BLOB_SIDE
    ]


def fill_outlines(outlines: list[Array], shape: tuple[int, ...]) -> Mask:
    return cv2.drawContours(np.zeros(shape, np.uint8), outlines, -1, 1, cv2.FILLED).view(bool)
