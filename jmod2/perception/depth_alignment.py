"""Scale and shift by RANSAC: from a model's output to metres, given some measured depths."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, InverseDepthMap
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, vectorised

MAX_SAMPLES = 1000
SCORING_SAMPLES = 150  # on which each hypothesis is scored
TRIALS = 120  # hypotheses; four times as many with at most SCORING_SAMPLES
INLIER_DISTANCE = 0.1  # m
INLIER_RATIO = 0.25  # of the depth; an inlier is within the larger of the two
MAX_ERROR_SCALE = 0.32  # of the Laplace distribution of a model's errors in log depth
OUTLIER_DENSITY = 0.02  # for each unit of log depth
MIN_CONSENSUS = 0.45  # of the samples
MAX_DEPTH = 200.0  # m
RESIDUAL_CELL_SIZE = 8  # px
WIDE_KERNEL_WEIGHT = 0.05  # of the residual's wide smoothing kernel, relative to the narrow one
GOLDEN_RATIO_CONJUGATE = 0.618034


class ScaleShiftFit(NamedTuple):
    """Inverse depth is `scale` times a model's inverse depth, plus `shift`."""

    scale: float
    shift: float
    consensus: float  # the fraction of the measured depths that are inliers

    @property
    def has_consensus(self) -> bool:
        return self.consensus >= MIN_CONSENSUS

    def compute_depth(self, inverse_depth: InverseDepthMap) -> DepthMap:
        return np.asarray(1 / np.maximum(self.scale * inverse_depth + self.shift, 1 / MAX_DEPTH), np.float32)


@inlined
def _compute_log_error(inverse_depth: float, depth: float, scale: float, shift: float) -> float:
    """An approximation of log(fitted depth / measured depth), bounded to ±2."""
    ratio = max(scale * inverse_depth + shift, 0.0) * depth
    return 2 * (1 - ratio) / (1 + ratio)


@vectorised
def _compute_likelihood(densities: Array) -> float:
    """Under a mixture of outliers and a Laplace distribution, summed over five scales. Overwrites `densities`."""
    total = 0.0
    error_scale = MAX_ERROR_SCALE
    for _ in range(5):
        product = 1.0
        for k in range(len(densities)):
            product *= densities[k] / (2 * error_scale) + OUTLIER_DENSITY
            densities[k] *= densities[k]
        total = total + product
        error_scale = error_scale / 2
    return total


@vectorised
def _average_hypotheses(inverse_depths: Array, depths: Array, with_shift: bool) -> tuple[float, float]:
    """The likelihood-weighted mean of minimal-sample fits, which varies less than the best one if samples are few."""
    np.random.seed(0)
    count = len(depths)
    total_likelihood = 1e-300
    scale_sum = 0.0
    shift_sum = 0.0
    densities = np.empty(min(count, SCORING_SAMPLES))
    for trial in range(TRIALS if count > SCORING_SAMPLES else min(count**2, 4 * TRIALS)):
        i, j = divmod(trial, count) if count**2 <= 4 * TRIALS else (np.random.randint(count), np.random.randint(count))
        if with_shift:
            scale = (1 / depths[i] - 1 / depths[j]) / (inverse_depths[i] - inverse_depths[j])
            shift = 1 / depths[i] - scale * inverse_depths[i]
        else:
            scale = 1 / (depths[i] * inverse_depths[i])
            shift = 0.0
        if 0 < scale < math.inf:
            for k in range(len(densities)):
                error = _compute_log_error(inverse_depths[k], depths[k], scale, shift)
                densities[k] = math.exp(-abs(error) / MAX_ERROR_SCALE)
            likelihood = _compute_likelihood(densities)
            total_likelihood += likelihood
            scale_sum += likelihood * scale
            shift_sum += likelihood * shift
    return scale_sum / total_likelihood, shift_sum / total_likelihood


@vectorised
def _compute_log_errors(inverse_depths: Array, depths: Array, scale: float, shift: float) -> Array:
    return np.array([_compute_log_error(inverse_depths[k], depths[k], scale, shift) for k in range(len(depths))])


@vectorised
def _refine_fit(
    inverse_depths: Array, depths: Array, with_shift: bool, scale: float, shift: float
) -> tuple[float, float]:
    """Iteratively reweighted least squares on the relative errors, and then a correction of their median."""
    for _ in range(5):
        errors = np.abs(_compute_log_errors(inverse_depths, depths, scale, shift))
        cutoff = min(max(6 * np.median(errors[:SCORING_SAMPLES]), 0.1), 2.5 * INLIER_RATIO)
        xx = 0.0
        x = 0.0
        n = 0.0
        xy = 0.0
        y = 0.0
        for k in range(len(depths)):
            weight = (max(1 - (errors[k] / cutoff) ** 2, 0.0) * depths[k]) ** 2 / (errors[k] + cutoff / 4)
            xx += weight * inverse_depths[k] ** 2
            x += weight * inverse_depths[k]
            n += weight
            xy += weight * inverse_depths[k] / depths[k]
            y += weight / depths[k]
        new_scale = (n * xy - x * y) / (n * xx - x * x) if with_shift else xy / xx
        if 0 < new_scale < math.inf:
            scale = new_scale
            shift = (y - scale * x) / n if with_shift else 0.0
    # A model's errors may have several modes, and the median varies less than the one that the weights select.
    bias = min(max(np.median(_compute_log_errors(inverse_depths, depths, scale, shift)), -1.0), 1.0)
    return scale * (2 + bias) / (2 - bias), shift * (2 + bias) / (2 - bias)


@vectorised
def _fit_ransac(inverse_depths: Array, depths: Array, with_shift: bool) -> tuple[float, float, float]:
    scale, shift = _average_hypotheses(inverse_depths, depths, with_shift)
    if len(depths) > SCORING_SAMPLES and scale > 0:
        scale, shift = _refine_fit(inverse_depths, depths, with_shift, scale, shift)
    errors = np.abs(_compute_log_errors(inverse_depths, depths, scale, shift))
    return scale, shift, np.count_nonzero(errors < np.maximum(INLIER_DISTANCE / depths, INLIER_RATIO)) / len(depths)


def fit_scale_shift(inverse_depth: InverseDepthMap, depth: DepthMap, with_shift: bool) -> ScaleShiftFit:
    """Fit `inverse_depth` to `depth` wherever that is finite. A model of absolute depth needs no shift."""
    indices = np.flatnonzero(np.isfinite(depth))
    if len(indices) < 1 + with_shift:
        return ScaleShiftFit(0.0, 0.0, 0.0)
    # A golden-ratio sequence does not alias with the image's rows.
    indices = (
        indices[(np.arange(MAX_SAMPLES) * GOLDEN_RATIO_CONJUGATE % 1 * len(indices)).astype(int)]
        if len(indices) > MAX_SAMPLES
        else indices
    )
    return ScaleShiftFit(
        *_fit_ransac(inverse_depth.take(indices).astype(np.float64), depth.take(indices).astype(np.float64), with_shift)
    )


def remove_residual(depth: DepthMap, reference_depth: DepthMap) -> DepthMap:
    """`depth` without its low-frequency error against `reference_depth`, which is interpolated where that is NaN.

    When an object enters the view, a network rescales the floor and the walls by different factors.
    """
    errors = np.log(reference_depth[::2, ::2] / depth[::2, ::2])
    is_valid = np.isfinite(errors)
    sums = cv2.merge([np.where(is_valid, errors, 0), is_valid.astype(np.float32)])
    sums = cv2.resize(sums, None, fx=2 / RESIDUAL_CELL_SIZE, fy=2 / RESIDUAL_CELL_SIZE, interpolation=cv2.INTER_AREA)
    sums = cv2.GaussianBlur(sums, (0, 0), 0.7) + WIDE_KERNEL_WEIGHT * cv2.GaussianBlur(sums, (0, 0), 5, sigmaY=2)
    return np.asarray(depth * cv2.resize(np.exp(sums[..., 0] / (sums[..., 1] + 1e-4)), depth.shape[::-1]))
