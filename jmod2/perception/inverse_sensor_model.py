"""The inverse sensor model: a ray is free up to a low quantile of its nearest surface, and hits where that is sharp."""

import cv2
import numpy as np

from jmod2.geometry.array_types import Mask, Points, Rays
from jmod2.geometry.camera import Camera
from jmod2.perception.refiner import NearestSurface
from jmod2.perception.thin_structures import find_cable_points, find_unranged_surfaces
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.common.points import set_point
from jmod2_planner.mapping.scan import CABLE, CLEARS, HITS, INVALIDATES, LOW_PRECISION, PREDICTED, RETRACTS, Scan

# This limits the speed in open space. From a higher one, a cable on the horizon is suspected too late, and the vehicle
# brakes so hard that it comes within the sweep's minimum range before the cable is back in view.
MIN_VISIBLE_WIDTH = 0.62  # pixels of the working image, below which a cable is not seen reliably
MAX_PREDICTED_RANGE = 3.0  # m that a ray clears and hits without a keyframe, since one image has no reliable scale
PREDICTION_MARGIN = 0.3  # m less that it clears, or the vehicle would creep towards a textureless wall
MAX_HIT_RANGE = 13.0  # m
# The planes lie farther apart with depth, so a distant peak must be sharper to be as precise. It is also less urgent.
HIT_DEPTHS = 2.5, 4.5, 7.0  # m
HIT_PROBABILITIES = 0.4, 0.85, 0.95
PREDICTED_PROBABILITY = 0.8
PRECISE_RANGE = 4.5  # m
PRECISE_PROBABILITY = 0.85
# An imprecise hit often lands behind its surface, where no ray could clear it. So a hit retracts beyond itself.
RETRACTION_OVERSHOOT = 2.0  # m
# A voxel is wider than a cell, so a ray must not clear the voxel of a surface that its neighbour may have.
NEIGHBORHOOD = np.ones((3, 3), np.uint8)
# The false parallax of a distant vehicle looks like a near, thin surface. Stopping for that would wait in its lane.
MAX_STATIC_LOGIT = -1.7  # a probability of 15 % that a cell moves
MOVING_NEIGHBORHOOD = np.ones((5, 5), np.uint8)
# On the possible depth of a thin surface that is not ranged. The rays that pass it would clear its voxels, so each of
# these depths becomes unknown.
INVALIDATION_FACTORS = np.geomspace(0.7, 2.5, 24, dtype=np.float32)
MAX_RAYS_PER_CELL = 3  # one that clears, one that retracts and one that hits


def compute_clearing_range(camera: Camera, min_obstacle_width: float) -> float:
    """The distance [m] from which the working `camera` shows the thinnest obstacle. No ray clears beyond it."""
    return float(min_obstacle_width * np.sqrt(camera.fx * camera.fy) / MIN_VISIBLE_WIDTH)


def find_static_cells(moving_logit: Array) -> Array:
    return np.asarray(cv2.dilate(moving_logit, MOVING_NEIGHBORHOOD) < MAX_STATIC_LOGIT)


def _sample_rays(rays: Array, depth: Array, factors: Array, max_range: float) -> Array:
    """The points within `max_range` [m] at each of `factors` times each cell's `depth`, which is mostly infinite."""
    cells = np.flatnonzero(depth < np.inf)
    ranges = (depth.take(cells)[:, None] * factors).ravel()
    (samples,) = np.nonzero(ranges < max_range)
    return np.asarray(rays.reshape(-1, 3).take(cells[samples // len(factors)], 0) * ranges[samples, None])


@inlined
def _interpolate_threshold(depth: float) -> float:
    """`np.interp` on `HIT_DEPTHS` and `HIT_PROBABILITIES`."""
    threshold = HIT_PROBABILITIES[0]
    for index in range(1, len(HIT_DEPTHS)):
        fraction = (depth - HIT_DEPTHS[index - 1]) / (HIT_DEPTHS[index] - HIT_DEPTHS[index - 1])
        threshold += min(max(fraction, 0.0), 1.0) * (HIT_PROBABILITIES[index] - HIT_PROBABILITIES[index - 1])
    return threshold


@inlined
def _append_ray(points: Points, types: Array, count: int, ray: Array, depth: float, ray_type: int) -> int:
    set_point(points, count, (ray[0] * depth, ray[1] * depth, ray[2] * depth))
    types[count] = ray_type
    return count + 1


@lean
def _cast_cells(
    nearest: NearestSurface, has_keyframe: Mask, rays: Rays, points: Points, types: Array, has_hit: Mask
) -> int:
    """Write up to `MAX_RAYS_PER_CELL` points and their types for each cell. Returns their number."""
    count = 0
    for y in range(len(rays)):
        for x in range(rays.shape[1]):
            ray = rays[y, x]
            depth = nearest.depth[y, x]
            probability = nearest.probability[y, x]
            free_range = nearest.free_range[y, x]
            is_measured = has_keyframe[y, x]
            is_hit = depth < MAX_HIT_RANGE and probability > _interpolate_threshold(depth)
            max_range = MAX_HIT_RANGE if is_measured else MAX_PREDICTED_RANGE
            is_predicted = probability > PREDICTED_PROBABILITY and depth < max_range
            has_hit[y, x] = is_hit or is_predicted
            if is_measured:
                count = _append_ray(points, types, count, ray, free_range, CLEARS)
                retraction_range = depth + RETRACTION_OVERSHOOT if is_predicted else nearest.likely_free_range[y, x]
                if retraction_range > free_range:
                    count = _append_ray(points, types, count, ray, min(retraction_range, MAX_HIT_RANGE), RETRACTS)
            else:
                predicted_range = min(max(free_range - PREDICTION_MARGIN, 0.0), MAX_PREDICTED_RANGE)
                count = _append_ray(points, types, count, ray, predicted_range, CLEARS | PREDICTED)
            if is_hit and is_measured:
                is_precise = depth < PRECISE_RANGE and probability > PRECISE_PROBABILITY
                count = _append_ray(points, types, count, ray, depth, HITS if is_precise else HITS | LOW_PRECISION)
            elif is_predicted:
                count = _append_ray(points, types, count, ray, depth, HITS | PREDICTED)
    return count


def build_scan(
    nearest: NearestSurface, has_keyframe: Array, is_static: Array, rays: Array, clearing_range: float, stamp: float
) -> Scan:
    """`has_keyframe` marks the cells that a keyframe has in view, and `rays` have a z of 1."""
    free_range = cv2.erode(np.minimum(nearest.free_range, clearing_range), NEIGHBORHOOD)
    points = np.empty((MAX_RAYS_PER_CELL * free_range.size, 3), np.float32)
    ray_types = np.empty(len(points), np.uint8)
    has_hit = np.empty(free_range.shape, bool)
    cleared = NearestSurface(free_range, *map(np.ascontiguousarray, nearest[1:]))
    count = _cast_cells(cleared, has_keyframe, rays, points, ray_types, has_hit)
    unranged_depth = find_unranged_surfaces(nearest, has_keyframe & is_static, has_hit)
    unranged_points = _sample_rays(rays, unranged_depth, INVALIDATION_FACTORS, clearing_range)
    scan = Scan(points[:count], ray_types[:count], stamp).add_points(unranged_points, HITS | INVALIDATES)
    return scan.add_points(find_cable_points(nearest, has_keyframe, rays), CABLE)
