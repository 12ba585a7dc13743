"""The per-pixel tests of background subtraction: exposure, change, shadow and ghost."""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Image, Mask
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

# A pixel has changed if 1.5 times its difference exceeds the sum of these three terms.
CHANGE_THRESHOLD = 8.0  # grey levels
CHANGE_RATIO = 0.05  # of its brightness
REGISTRATION_ERROR = 0.5  # px, multiplied by its gradient
SATURATION_LEVEL = 240  # grey levels
EXPOSURE_SAMPLE_STRIDE = 6  # px
MAX_SHADOW_CHROMA_CHANGE = 0.07  # of the brightness
MIN_SHADOW_BRIGHTNESS = 0.35  # of the background's
MIN_SOFT_SHADOW_BRIGHTNESS = 0.7  # of the background's; a weaker shadow need not keep the texture
MAX_SHADOW_TEXTURE_CHANGE = 0.6  # of the background's texture
TEXTURE_NOISE = 0.4  # grey levels
MIN_CORE_DIFFERENCE = 0.35  # of the largest difference within 2 px
OUTLINE_STEP = 2  # px across an outline, which is blurred
MIN_GHOST_CONTRAST_RATIO = 1.2  # of the background's contrast along a region's outline, to the frame's
MIN_GHOST_SHARE = 0.4  # of the changed region that contains it
_WINDOW = np.ones((5, 5), np.uint8)
_F = np.float32


class Changes(NamedTuple):
    difference: GreyImage  # absolute, averaged over the channels
    is_changed: Mask
    is_shadow: Mask  # the changes that a shadow could explain
    is_core: Mask  # the changes without shadows, and without the blur around an outline


def estimate_exposure_gain(current: Image, background: Image) -> float:
    """The mode of the unsaturated pixels' ratios, which holds even if an object covers much of the view."""
    samples = np.s_[::EXPOSURE_SAMPLE_STRIDE, ::EXPOSURE_SAMPLE_STRIDE]
    pairs = np.array([current[samples].ravel(), background[samples].ravel()]) + 2
    log_ratios = np.sort(np.r_[0, np.log(np.divide(*pairs))[pairs.max(axis=0) < SATURATION_LEVEL]])
    count = len(log_ratios)
    interval_widths = log_ratios[count // 3 :] - log_ratios[: count - count // 3]
    return float(np.exp(log_ratios[interval_widths.argmin() + count // 6]))


def _average_channels(colour: Image) -> GreyImage:
    return cv2.transform(colour, np.full((1, 3), 1 / 3, _F))


@vectorised
def _predict_colours(current: Array, background: Array, is_saturated: Array, gain: float) -> Array:
    """The flattened background at the frame's exposure. A saturated pixel's true brightness has no upper bound."""
    expected = np.empty_like(background)
    for k in range(len(background)):
        expected[k] = min(max(background[k] * _F(gain), current[k] if is_saturated[k] else _F(0)), _F(255))
    return expected


def _compare_textures(brightness: GreyImage, background: GreyImage) -> Mask:
    """Where `brightness` has the texture of `background`, attenuated. The medians keep a shadow's edge."""
    attenuation = brightness / (background + _F(1e-3))
    texture = cv2.blur(cv2.absdiff(background, cv2.medianBlur(background, 5)) * attenuation, (5, 5))
    texture_change = cv2.blur(cv2.absdiff(brightness, background * cv2.medianBlur(attenuation, 5)), (5, 5))
    return np.asarray(texture_change < MAX_SHADOW_TEXTURE_CHANGE * texture + TEXTURE_NOISE)


@vectorised
def _classify_pixels(
    current: Image, expected: Image, brightness: GreyImage, background: GreyImage, peaks: GreyImage, changes: Changes
) -> None:
    """Narrow down `is_changed` and `is_shadow` of `changes`, and fill its `is_core`. `background` is grey."""
    difference, is_changed, is_shadow, is_core = changes
    for y in range(difference.shape[0]):
        for x in range(difference.shape[1]):
            excess = 1.5 * difference[y, x] - CHANGE_THRESHOLD - CHANGE_RATIO * background[y, x]
            if excess > 0:
                above = max(y - 1, 0)
                left = max(x - 1, 0)
                corners = background[y, x], background[above, x], background[y, left], background[above, left]
                excess -= REGISTRATION_ERROR * (max(corners) - min(corners))
            is_changed[y, x] &= excess > 0
            if not is_changed[y, x]:
                is_shadow[y, x] = False
                continue
            attenuation = brightness[y, x] / (background[y, x] + 1e-3)
            chroma_change = 0.0
            for channel in range(3):
                chroma_change += abs(current[y, x, channel] - attenuation * expected[y, x, channel]) / 3
            is_darkened = attenuation < 1 and chroma_change < MAX_SHADOW_CHROMA_CHANGE * brightness[y, x] + 1
            is_shadow[y, x] &= is_darkened and attenuation > MIN_SHADOW_BRIGHTNESS
            is_soft_shadow = is_darkened and attenuation > MIN_SOFT_SHADOW_BRIGHTNESS
            is_blur = difference[y, x] < MIN_CORE_DIFFERENCE * peaks[y, x]
            is_core[y, x] = not (is_shadow[y, x] or is_soft_shadow or is_blur)


def detect_changes(current: Image, background: Image, gain: float, is_visible: Mask) -> Changes:
    """Compare `current` with `gain` times `background`, within `is_visible`. Both are smoothed and float32."""
    is_saturated = cv2.dilate((background > SATURATION_LEVEL).view(np.uint8), _WINDOW)
    expected = _predict_colours(current.ravel(), background.ravel(), is_saturated.ravel(), gain).reshape(current.shape)
    difference = _average_channels(cv2.absdiff(current, expected))
    brightness = _average_channels(current)
    expected_brightness = _average_channels(expected)
    changes = Changes(
        difference, is_visible.copy(), _compare_textures(brightness, expected_brightness), np.zeros_like(is_visible)
    )
    peaks = cv2.dilate(difference, _WINDOW)
    _classify_pixels(current, expected, brightness, expected_brightness, peaks, changes)
    return changes


@vectorised
def compute_ghost_evidence(current: Image, background: Image, is_changed: Mask, is_inside: Mask) -> Array:
    """Along the outline of `is_inside`, the background's contrast less the frame's. It is negative for an object."""
    height, width = is_changed.shape
    evidence = np.zeros((height, width), _F)
    for y in range(height):
        for x in range(width):
            if not is_changed[y, x]:
                continue
            for v, u in ((y - OUTLINE_STEP, x), (y + OUTLINE_STEP, x), (y, x - OUTLINE_STEP), (y, x + OUTLINE_STEP)):
                if 0 <= v < height and 0 <= u < width and not is_inside[v, u]:
                    for channel in range(3):
                        before = abs(background[y, x, channel] - background[v, u, channel])
                        after = abs(current[y, x, channel] - current[v, u, channel])
                        evidence[y, x] += before - MIN_GHOST_CONTRAST_RATIO * after
    return evidence


def detect_ghosts(evidence: Array, is_inside: Mask, is_constant: Mask) -> Mask:
    """The constant regions with a positive sum of `evidence`: there the background shows an object that has left."""
    indices = np.flatnonzero(is_inside)
    labels, blob_labels = (
        cv2.connectedComponents(mask.view(np.uint8))[1].take(indices).astype(int) for mask in (is_constant, is_inside)
    )
    shares = np.bincount(labels, 1 / np.bincount(blob_labels)[blob_labels])
    has_evidence, blob_has_evidence = (np.bincount(each, evidence.take(indices)) > 0 for each in (labels, blob_labels))
    is_ghost = np.zeros_like(is_inside)
    # The uniform interior of a moving object is constant too, so the whole outline must agree.
    is_ghost.put(
        indices, (has_evidence & (shares > MIN_GHOST_SHARE))[labels] & (labels > 0) & blob_has_evidence[blob_labels]
    )
    return is_ghost
