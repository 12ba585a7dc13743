"""Thin structures in the distribution over the nearest surface: cables, and surfaces that are likely but not ranged."""

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Mask, Points, Rays
from jmod2.perception.refiner import NearestSurface
from jmod2_planner.common.arrays import Array

LEVEL_WINDOW = np.ones((5, 1), np.uint8)  # cells; closes a thin structure that is tilted by up to about 60°
SQUARE_WINDOW = np.ones((5, 5), np.uint8)  # cells; closes one of any orientation
WIDE_WINDOW = np.ones((3, 3), np.uint8)  # cells that a wide surface covers
THIN_DEPTH_RATIO = 0.6  # to the surroundings
MAX_BACKGROUND_DEPTH = 13.0  # m
MAX_BLOCKING_DEPTH = 2.2  # m; farther than this, only what is as long as a cable blocks the path
MAX_WIDE_BLOCKING_DEPTH = 1.9  # m of possible depth, within which a wide surface blocks it, as a mesh fence does
MAX_LONG_BLOCKING_DEPTH = 3.5  # m
SAME_SURFACE_RATIO = 1.4  # of a hit's depth to the possible depth
MIN_RANGED_DEPTH = 1.2  # m; the sweep's last planes lie at or within this depth
NEAR_DEPTH = np.float32(0.6)  # m assumed for a cable that is too near to be ranged
MAX_CABLE_DEPTH = 9.0  # m
CABLE_DEPTH_RATIO = 0.4  # to the surroundings
MIN_CABLE_PROBABILITY = 0.2  # of its peaks. The horizon dead ahead often looks like a cable, but has no peak.
MIN_CABLE_LENGTH = 16  # cells
MAX_CABLE_THICKNESS = 2.5  # cells
_INFINITY = np.float32(np.inf)


def _find_thin_cells(depth: DepthMap, window: Array, max_depth: float) -> Mask:
    background = cv2.morphologyEx(np.minimum(depth, MAX_BACKGROUND_DEPTH), cv2.MORPH_CLOSE, window)
    return np.asarray((depth < THIN_DEPTH_RATIO * background) & (depth > 0) & (depth < max_depth))


def _select_long_regions(mask: Mask, probability: Array, min_probability: float) -> Mask:
    """The connected regions that have the shape of a cable, and a mean `probability` of at least the minimum."""
    if np.count_nonzero(mask) < MIN_CABLE_LENGTH:
        return np.zeros_like(mask)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    labels = labels.astype(np.intp)
    widths = stats[:, cv2.CC_STAT_WIDTH]
    areas = stats[:, cv2.CC_STAT_AREA]
    is_selected = (widths >= MIN_CABLE_LENGTH) & (areas < MAX_CABLE_THICKNESS * widths)
    if not is_selected[1:].any():
        return np.zeros_like(mask)
    is_selected &= np.bincount(labels[mask], probability[mask], len(stats)) >= min_probability * areas
    return np.asarray(mask & is_selected[labels])


def find_cable_points(nearest: NearestSurface, has_keyframe: Mask, rays: Rays) -> Points:
    depth = nearest.likely_free_range
    background = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, LEVEL_WINDOW)
    is_thin = has_keyframe & (depth < np.minimum(CABLE_DEPTH_RATIO * background, MAX_CABLE_DEPTH)) & (depth > 0)
    probability = nearest.probability * (nearest.depth < SAME_SURFACE_RATIO * depth)
    is_cable = _select_long_regions(is_thin, probability, MIN_CABLE_PROBABILITY)
    cells = np.flatnonzero(is_cable)
    return np.asarray(rays.reshape(-1, 3).take(cells, 0) * depth.take(cells)[:, None])


def find_unranged_surfaces(nearest: NearestSurface, has_parallax: Mask, is_hit: Mask) -> DepthMap:
    """The least depth [m] of each surface without a hit that is so long or so near that it must block the path.

    Other cells are infinite. `has_parallax` marks the static cells that a keyframe has in view.
    """
    # The last planes also stand for everything nearer, so a hit on them may lie far behind its surface.
    possible = nearest.possible_depth
    is_too_near = (nearest.free_range == 0) & (possible < MIN_RANGED_DEPTH)
    # The padding around a hit already covers its neighbours.
    hit_depth = cv2.erode(np.where(is_hit & ~is_too_near, nearest.depth, _INFINITY), SQUARE_WINDOW)
    is_unexplained = hit_depth > SAME_SURFACE_RATIO * possible
    is_thin = has_parallax & _find_thin_cells(nearest.likely_free_range, SQUARE_WINDOW, MAX_BLOCKING_DEPTH)
    is_long = _select_long_regions(_find_thin_cells(possible, LEVEL_WINDOW, MAX_LONG_BLOCKING_DEPTH), possible, 0)
    is_blocking = is_long | is_thin
    is_wide = cv2.morphologyEx(possible, cv2.MORPH_CLOSE, WIDE_WINDOW) < MAX_WIDE_BLOCKING_DEPTH
    is_blocking |= has_parallax & is_wide & (possible > 0)  # A masked cell has a depth of 0.
    blocking_depth = np.where(is_long & is_too_near, NEAR_DEPTH, possible)
    return np.where(is_blocking & is_unexplained, blocking_depth, _INFINITY)
