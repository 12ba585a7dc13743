"""One depth map from the network and from parallax.

A robust fit aligns the network's depth to the measurements, and the refiner network gives the final estimate.
"""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Image, InverseDepthMap, Mask
from jmod2.perception.depth_alignment import fit_scale_shift
from jmod2.perception.depth_fill import fill_depth
from jmod2.perception.inference import Prediction
from jmod2.perception.refiner import NearestSurface, RefinerModel
from jmod2.perception.refiner_inputs import MEAN_LOG_DEPTH, DepthFeatures, build_refiner_inputs
from jmod2.perception.scale import MIN_SAMPLES, compute_correction_factor, find_consensus_scale, fit_trend
from jmod2.perception.stereo.motion_stereo import StereoResult
from jmod2_planner.common.arrays import Array

MAX_DEPTH = 100.0  # m
MAX_MEASURED_SKY_PROBABILITY = 0.9  # above this, a measurement is attributed to the edge of another object
HALF_WEIGHT_PARALLAX = 0.6  # px
MIN_PARALLAX = 0.8  # px
MIN_NEIGHBORHOOD_WEIGHT = 0.002  # below which its logarithm flattens
# In a near scene, a bright patch is a window or a lamp, so sky needs a higher logit there.
SKY_SCENE_DEPTHS = 4.0, 9.0  # m; the 80th percentile of the measured depths
MIN_SKY_LOGITS = 6.0, 0.0
UNMEASURED_MIN_SKY_LOGIT = 2.0
MIN_PRIOR_SKY_PROBABILITY = 0.2  # that the single-image network must give as well
REJECTED_SKY_CONFIDENCE = 0.1  # the refiner's confidence there refers to the sky, not to the depth
UNMEASURED_CONFIDENCE = 0.5  # the maximum in a frame without measurements


class FusedDepth(NamedTuple):
    depth: DepthMap
    confidence: Array
    measured: Mask  # where parallax gives a depth
    obstacle: Mask  # where there is neither ground nor sky
    scale: float  # the overall factor on the network's depth
    nearest: NearestSurface
    obstacle_logit: Array
    moving_logit: Array  # for each cell
    collision_risk: Array


def _compute_log_depth(inverse_depth: InverseDepthMap) -> Array:
    return -cv2.log(np.maximum(inverse_depth, 1 / MAX_DEPTH))


class Fusion:
    def __init__(self) -> None:
        self.refiner = RefinerModel()

    def fuse_depth(self, prediction: Prediction, stereo: StereoResult, image: Image, scale: float | None) -> FusedDepth:
        """`image` is the working image, and `scale` the one that parallax last gave, if any."""
        measurement, match, volume = stereo
        colour = cv2.resize(image, prediction.depth.shape[::-1])
        grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
        prior = np.log(prediction.depth)
        measured = _compute_log_depth(measurement.inverse_depth)
        parallax = measurement.inverse_depth * measurement.gain
        support_weight = np.minimum(measurement.support / 1.5, 1) * (prediction.sky < MAX_MEASURED_SKY_PROBABILITY)
        weight = (support_weight * parallax) ** 2 / (parallax**2 + HALF_WEIGHT_PARALLAX**2)
        is_measured = (support_weight > 0.4) & (parallax > MIN_PARALLAX)
        min_sky_logit = UNMEASURED_MIN_SKY_LOGIT
        max_confidence = UNMEASURED_CONFIDENCE
        if np.count_nonzero(is_measured) >= MIN_SAMPLES:
            if (relative := prediction.relative) is not None:
                fit = fit_scale_shift(relative, np.where(is_measured, np.exp(measured), np.nan), with_shift=True)
                prior = np.log(fit.compute_depth(relative)) if fit.has_consensus else prior
            samples = np.flatnonzero(is_measured)[::8]
            scale = float(np.exp(find_consensus_scale(measured.take(samples) - prior.take(samples))))
            scene_depth = np.exp(np.sort(measured.take(samples))[len(samples) * 4 // 5])
            min_sky_logit = np.interp(scene_depth, SKY_SCENE_DEPTHS, MIN_SKY_LOGITS)
            max_confidence = 1.0
        elif scale is None:
            scale = compute_correction_factor(prediction.depth, prediction.boxes)
        prior += np.float32(np.log(scale))
        trend = fit_trend(prior, measured, weight)
        filled, neighborhood_weight = fill_depth(trend, prior, measured, weight, grey, colour)
        level = np.sort(filled[::4, ::4], axis=None)[filled[::4, ::4].size // 2]
        features = DepthFeatures(
            filled=filled - level,
            measured=(measured - filled) * (measurement.support > 0),
            matched=(_compute_log_depth(match.inverse_depth) - filled) * (match.gain > 0),
            trend=trend - filled,
            prior=prior - filled,
            level=np.full_like(filled, (level - MEAN_LOG_DEPTH) / 2),
            support=measurement.support / 2,
            parallax=cv2.log(1 + parallax) / 2,
            expected_parallax=cv2.log(1 + match.gain * cv2.exp(-filled)) / 2,
            cost=2 * match.cost,
            margin=np.minimum(2 * match.margin, 2),
            neighborhood_weight=cv2.log(neighborhood_weight + MIN_NEIGHBORHOOD_WEIGHT) / 4 + 1,
            sky=prediction.sky,
            obstacle=prediction.obstacle,
            grey=grey / np.float32(64) - 2,
            blue=cv2.subtract(colour[..., 2], colour[..., 0], dtype=cv2.CV_32F) / 48,
        )
        refined = self.refiner.refine_depth(build_refiner_inputs(features, filled, volume, image))
        is_sky = (refined.sky_logit > min_sky_logit) & (prediction.sky > MIN_PRIOR_SKY_PROBABILITY)
        confidence = 1 / (1 + cv2.exp(-refined.confidence_logit.clip(-20, 20)))
        confidence[(refined.sky_logit > 0) & ~is_sky] = REJECTED_SKY_CONFIDENCE
        return FusedDepth(
            depth=np.where(is_sky, np.float32(np.inf), np.exp(refined.log_depth)),
            confidence=np.minimum(confidence, max_confidence),
            measured=is_measured & ~is_sky,
            obstacle=refined.obstacle_logit > 0,
            scale=scale,
            nearest=refined.nearest,
            obstacle_logit=refined.obstacle_logit,
            moving_logit=refined.moving_logit,
            collision_risk=refined.collision_risk,
        )
