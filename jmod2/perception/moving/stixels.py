"""Stixels: for each azimuth, the nearest upright surface, ranged from its contact with the ground."""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import DepthMap
from jmod2.geometry.vectors import Triple
from jmod2.perception.moving.ground_plane import GroundFrame
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel, tight

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy [px]
MAX_RANGE = 22.0  # m
MAX_HEIGHT = 4.0  # m; a taller stixel is cut
MIN_HEIGHT = 0.5  # m; a lower one is skipped
MIN_SLOPE = -2.0  # of the steepest ray downwards
MAX_ENTRY_SLOPE = 0.2  # at which an azimuth comes into view, when the camera is pitched up
COARSE_STRIDE = 4  # px
MAX_GROUND_LOGIT = -2.0
AZIMUTH_MARGIN = 0.15  # rad beyond half the horizontal field of view, for roll and pitch
DEPTH_SAMPLE_COUNT = 12  # at the bottom of a stixel whose contact is out of view
MAX_RANGE_STEP = 0.2  # between adjacent stixels of an object, relative
MAX_OBJECT_DEPTH = 6.0  # m from an object's nearest stixel to its farthest
OVERHANG_WIDTH = 0.25  # m; beside an object, so narrow a group is its arm or its blurred outline
MAX_CLEARANCE = 0.35  # m between the ground and the body of a vehicle
EDGE_INSET = 3  # stixels from an object's side to the first whose range is reliable


class Stixels(NamedTuple):
    """One entry for each azimuth, from right to left in a `GroundFrame`."""

    azimuths: Array  # rad
    ranges: Array  # m along the ground; infinite where there is no stixel, and NaN out of view
    bottoms: Array  # m above the ground, of the lowest point in view
    heights: Array  # m
    has_contact: Array  # Otherwise the foot is out of view, and the range is the depth map's.
    spacing: float  # rad between the azimuths


@tight
def sample_bilinear(image: Array, x: float, y: float) -> Triple:
    """The value and its derivatives by `x` and `y`, which must be at least 0 and less than the last column and row."""
    column = np.uint32(x)
    row = np.uint32(y)
    one = np.uint32(1)
    upper_slope = image[row, column + one] - image[row, column]
    lower_slope = image[row + one, column + one] - image[row + one, column]
    upper = image[row, column] + (x - column) * upper_slope
    gradient_y = image[row + one, column] + (x - column) * lower_slope - upper
    return upper + (y - row) * gradient_y, upper_slope + (y - row) * (lower_slope - upper_slope), gradient_y


@inlined
def _project_ray(level_ray: Triple, up: Triple, slope: float) -> Triple:
    """The column, the row and the z. The vectors are homogeneous pixels."""
    z = level_ray[2] + slope * up[2]
    return (level_ray[0] + slope * up[0]) / z, (level_ray[1] + slope * up[1]) / z, z


@tight
def _scan_azimuth(
    logits: Array, depth: DepthMap, intrinsics: Intrinsics, ground: GroundFrame, azimuth: float
) -> tuple[float, float, float, bool]:
    """The range, bottom, height and contact of the lowest run of obstacle pixels that is at least `MIN_HEIGHT` tall."""
    fx, fy, cx, cy = intrinsics
    axes = ground.axes
    cosine = math.cos(azimuth)
    sine = math.sin(azimuth)
    ray_z = cosine * axes[0, 2] + sine * axes[1, 2]
    ray_x = cosine * axes[0, 0] + sine * axes[1, 0]
    ray_y = cosine * axes[0, 1] + sine * axes[1, 1]
    level_ray = fx * ray_x + cx * ray_z, fy * ray_y + cy * ray_z, ray_z
    up = fx * axes[2, 0] + cx * axes[2, 2], fy * axes[2, 1] + cy * axes[2, 2], axes[2, 2]
    step = 1 / fy
    slope = MIN_SLOPE
    # Up to the horizon, skip what is out of view or plainly ground.
    while slope < 0:
        x, y, z = _project_ray(level_ray, up, slope + COARSE_STRIDE * step)
        is_in_view = z > 0 and 0 <= x < logits.shape[1] - 1 and 0 <= y < logits.shape[0] - 1
        if is_in_view and (
            logits[np.uint32(y), np.uint32(x)] > MAX_GROUND_LOGIT or -slope * MAX_RANGE < 2 * ground.height
        ):
            break
        slope += COARSE_STRIDE * step
    slope -= 2 * step
    contact_range = math.inf
    has_contact = False
    previous_logit = math.nan
    inverse_range_sum = 0.0
    run_length = 0
    distance = math.inf
    height = 0.0
    was_in_view = False
    while slope < -MIN_SLOPE:
        slope += step
        x, y, z = _project_ray(level_ray, up, slope)
        is_in_view = z > 0 and 0 <= x < logits.shape[1] - 1 and 0 <= y < logits.shape[0] - 1
        logit = sample_bilinear(logits, x, y)[0] if is_in_view else math.nan
        was_in_view |= is_in_view
        if logit > 0:
            if not run_length:
                has_contact = previous_logit <= 0
                contact_slope = slope - step * logit / (logit - previous_logit) if has_contact else slope
                contact_range = ground.height / max(-contact_slope, 1e-3)
                inverse_range_sum = 0.0
            run_length += 1
            distance = contact_range
            if not has_contact:
                inverse_range_sum += z / depth[int(y), int(x)] if run_length <= DEPTH_SAMPLE_COUNT else 0.0
                distance = min(contact_range, min(run_length, DEPTH_SAMPLE_COUNT) / inverse_range_sum)
            height = ground.height + (slope + step / 2) * distance
            if height > MAX_HEIGHT:
                break
        elif height >= MIN_HEIGHT or ((was_in_view or slope > MAX_ENTRY_SLOPE) and -slope * MAX_RANGE < ground.height):
            break
        else:
            run_length = 0
        previous_logit = logit
    if not (height >= MIN_HEIGHT and distance < MAX_RANGE):
        return math.inf if was_in_view else math.nan, 0.0, 0.0, False
    return distance, ground.height * (1 - distance / contact_range), min(height, MAX_HEIGHT), has_contact


@kernel
def extract_stixels(obstacle_logits: Array, depth: DepthMap, intrinsics: Intrinsics, ground: GroundFrame) -> Stixels:
    """`intrinsics` are those of the two maps. Azimuths are about a pixel apart."""
    fx = intrinsics[0]
    half_count = int((math.atan(depth.shape[1] / 2 / fx) + AZIMUTH_MARGIN) * fx)
    azimuths = np.empty(2 * half_count + 1)
    ranges = np.empty(len(azimuths))
    bottoms = np.empty(len(azimuths))
    heights = np.empty(len(azimuths))
    has_contact = np.empty(len(azimuths), np.bool_)
    for index in range(len(azimuths)):
        azimuths[index] = (index - half_count) / fx
        ranges[index], bottoms[index], heights[index], has_contact[index] = _scan_azimuth(
            obstacle_logits, depth, intrinsics, ground, azimuths[index]
        )
    return Stixels(azimuths, ranges, bottoms, heights, has_contact, 1 / fx)


@kernel
def _extend_group(ranges: Array, is_grouped: Array, seed: int, step: int) -> tuple[int, bool]:
    """Mark the stixels that continue `seed` towards `step`. Returns the last, and whether a nearer one ends them."""
    end = seed
    is_grouped[seed] = True
    while 0 <= end + step < len(ranges):
        max_range = min(ranges[end] * (1 + MAX_RANGE_STEP), ranges[seed] + MAX_OBJECT_DEPTH)
        if is_grouped[end + step] or not ranges[end + step] < max_range:
            return end, ranges[end + step] < ranges[seed]
        end += step
        is_grouped[end] = True
    return end, False


@kernel
def find_next_object(stixels: Stixels, is_grouped: Array) -> tuple[int, int, int]:
    """Group the stixels around the nearest that is left. Returns the first, the last and that one, or -1 for each."""
    ranges = stixels.ranges
    while True:
        seed = -1
        min_range = math.inf
        for index, distance in enumerate(ranges):
            if distance < min_range and not is_grouped[index]:
                seed = index
                min_range = distance
        if seed < 0:
            return -1, -1, -1
        first, is_right_occluded = _extend_group(ranges, is_grouped, seed, -1)
        last, is_left_occluded = _extend_group(ranges, is_grouped, seed, 1)
        if (last - first - 1) * stixels.spacing * min_range > OVERHANG_WIDTH or not (
            is_right_occluded or is_left_occluded
        ):
            return first, last, seed


@kernel
def correct_contacts(stixels: Stixels, first: int, last: int, camera_height: float) -> None:
    """Move the stixels from `first` to `last` forward onto the convex hull of the inner ones.

    A body seems to stand farther away beside its wheels, and where the mask's corners are rounded. Those errors would
    bias its velocity. No stixel moves by more than `MAX_CLEARANCE` explains.
    """
    ranges = stixels.ranges
    inset = min(EDGE_INSET, (last - first) // 2)
    hull = ranges.copy()
    start = first + inset
    while start < last - inset:
        # Along a straight side, the inverse range is nearly linear in the azimuth.
        end = start + 1
        max_slope = -math.inf
        for index in range(start + 1, last - inset + 1):
            slope = (1 / ranges[index] - 1 / ranges[start]) / (index - start)
            if slope > max_slope:
                end = index
                max_slope = slope
        for index in range(start + 1, end):
            hull[index] = 1 / (1 / ranges[start] + max_slope * (index - start))
        start = end
    min_ratio = max(1 - MAX_CLEARANCE / camera_height, 0.0)
    for index in range(first, last + 1):
        ratio = min(max(hull[min(max(index, first + inset), last - inset)] / ranges[index], min_ratio), 1.0)
        ranges[index] *= ratio
        stixels.heights[index] *= ratio
