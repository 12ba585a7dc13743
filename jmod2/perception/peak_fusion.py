"""Fuses the peaks of the nearest-surface distribution with the depth image, where both show the same wide surface.

The distribution is trained to miss no thin surface, so its peaks on a trunk or a wall scatter towards the camera. In
the map, that widens every obstacle and closes the gaps between them. The depth image has no such bias.
"""

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap
from jmod2.perception.refiner import MAX_DEPTH, NearestSurface

MEDIAN_SIZE = 5  # px of the depth image
AGREEMENT_TOLERANCE = 0.15  # relative
MIN_SURFACE_PROBABILITY = 0.6  # of a peak that confirms the depth image
NEIGHBORHOOD = np.ones((5, 5), np.uint8)  # cells
SAME_SURFACE_RATIO = 1.5  # of a confirmed surface's depth to that of a peak next to it
# The probability that a peak on or next to a confirmed surface needs. A near one is kept, because it is urgent.
PEAK_DEPTHS = 1.5, 2.2  # m
PEAK_PROBABILITIES = 0.4, 0.85


def fuse_peaks(nearest: NearestSurface, depth: DepthMap) -> NearestSurface:
    """`nearest` with the depth of `depth` where the two agree, and without the weak peaks around those cells.

    `depth` has twice the resolution of `nearest`. A thin surface is in no depth image, so its peak is unchanged.
    """
    filtered = cv2.medianBlur(np.fmin(depth, np.float32(MAX_DEPTH)), MEDIAN_SIZE)
    surface_depth = cv2.resize(filtered, nearest.depth.shape[::-1], interpolation=cv2.INTER_AREA)
    is_same_surface = np.abs(surface_depth - nearest.depth) < AGREEMENT_TOLERANCE * nearest.depth
    is_confirmed = is_same_surface & (nearest.probability > MIN_SURFACE_PROBABILITY)
    confirmed_depth = cv2.erode(np.where(is_confirmed, surface_depth, np.float32(np.inf)), NEIGHBORHOOD)
    is_weak = nearest.probability < np.interp(nearest.depth, PEAK_DEPTHS, PEAK_PROBABILITIES)
    is_redundant = is_weak & (confirmed_depth < SAME_SURFACE_RATIO * nearest.depth)
    return nearest._replace(
        depth=np.where(is_same_surface, surface_depth, nearest.depth), probability=nearest.probability * ~is_redundant
    )
