"""Spreads sparse measurements of depth over their surfaces."""

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Image
from jmod2.perception.edge_aware_filter import compute_edge_lengths, filter_edge_aware
from jmod2_planner.common.arrays import Array

DEPTH_EDGE_LENGTH = 60.0  # px of distance for a unit step in the prior's log depth
GREY_EDGE_LENGTH = 0.6  # px of distance for a step of one grey level
CHROMA_EDGE_LENGTH = 1.0  # the same for each colour channel's difference from grey
# From coarse to fine: the filter's radius [px], the residual in log depth at which a measurement's weight is halved,
# and the weight of the coarser estimate among a pixel's neighbours.
STAGES = (48.0, 0.8, 0.003), (16.0, 0.5, 0.01), (6.0, 0.5, 0.05)


def fill_depth(
    trend: Array, prior: Array, measured: Array, weight: Array, grey: GreyImage, colour: Image
) -> tuple[Array, Array]:
    """`trend` fitted to the `measured` log depths, and the inliers' weight around each pixel in the middle stage."""
    luma = grey.astype(np.float32)
    chromas = (CHROMA_EDGE_LENGTH * (channel - luma) for channel in cv2.split(colour))
    lengths = compute_edge_lengths(DEPTH_EDGE_LENGTH * prior, GREY_EDGE_LENGTH * luma, *chromas)
    filled = trend
    neighborhood_weights = []
    for radius, outlier_scale, prior_weight in STAGES:
        residual = measured - filled
        robust_weight = weight / (1 + (residual / outlier_scale) ** 2)
        total, total_weight = filter_edge_aware([robust_weight * residual, robust_weight], lengths, radius)
        filled = filled + total / (total_weight + prior_weight)
        neighborhood_weights.append(total_weight)
    return filled, neighborhood_weights[len(STAGES) // 2]
