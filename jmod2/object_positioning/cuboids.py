"""Fits a cuboid to an object's pixels."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Direction, Mask, Pose, Position, Rays
from jmod2.geometry.poses import get_quaternion
from jmod2.geometry.vectors import cross
from jmod2.object_positioning.detection import Detection
from jmod2.object_positioning.ground import IMAGE_UP
from jmod2.perception.scale import find_consensus_scale
from jmod2_planner.common.arrays import Array, norm

MAX_LOG_DEPTH_DEVIATION = 0.2  # of an object's pixels
MIN_SUPPORT_COSINE = 0.7  # between the up direction and the normal of a surface on which an object stands
CONTACT_RANGE_FACTOR = 2.0  # the largest ratio between the ranges from ground contact and from the depth model
MIN_THICKNESS_RATIO = 0.7  # of the width
MIN_ELEVATION_COSINE = 0.3  # of the view ray; a steeper one does not show where an object meets the ground
MIN_HEIGHT = 0.01  # m
MEDIAN_SAGITTA = 1 - math.sqrt(3) / 2  # semi-axes by which half of an ellipse's near side is behind its nearest point
SECTOR_COUNT = 12  # across an object, in each of which its lower outline is ranged


@dataclass(frozen=True)
class Cuboid:
    """`size` is along its own axes: x along the view ray, y to the left, z up. `orientation` is x, y, z, w."""

    id: int
    label: str
    score: float
    center: Position
    size: Array
    orientation: Array
    box: tuple[float, float, float, float]  # in the input image's pixels


class Extent(NamedTuple):
    """A cuboid in the optical frame, without its orientation."""

    center: Position
    size: Array
    is_standing: bool  # whether its range is from its ground contact


def select_object_pixels(depth: DepthMap, region: tuple[slice, slice]) -> Mask:
    """The pixels of `region` at the dominant depth of its centre, ignoring the farthest quarter of that."""
    mask = np.zeros(depth.shape, bool)
    log_depth = np.log(depth[region])
    height, width = log_depth.shape
    central_values = np.sort(log_depth[height // 5 : height - height // 5, width // 4 : width - width // 4], axis=None)
    mask[region] = (
        np.abs(log_depth - find_consensus_scale(central_values[: len(central_values) * 3 // 4 + 1]))
        < MAX_LOG_DEPTH_DEVIATION
    )
    return mask


def _compute_image_down(rays: Rays, up: Direction) -> Array:
    """The direction of gravity in rows and columns."""
    return np.asarray(-np.array([rays[1, 0] - rays[0, 0], rays[0, 1] - rays[0, 0]]) @ up)


def find_ground_contact(
    mask: Mask, difference: Array, rays: Rays, surface_depth: DepthMap, up: Direction
) -> Position | None:
    """The point at which an object stands on a level surface, or None. `difference` is from the background image."""
    image_down = _compute_image_down(rays, up)
    down_step = np.round(image_down / (np.abs(image_down).max() + 1e-12) * 0.7).astype(int)
    pixels = cv2.findNonZero(mask.view(np.uint8)).reshape(-1, 2)[:, ::-1]
    downward_coordinates = pixels[:, 0] * down_step[0] + pixels[:, 1] * down_step[1]
    side_step = np.array([down_step[1], -down_step[0]])
    bottom_pixels = pixels[
        downward_coordinates >= np.sort(downward_coordinates)[int(0.995 * len(downward_coordinates))]
    ]
    contact_pixel = bottom_pixels[len(bottom_pixels) // 2]
    steps = np.arange(-3, 4)[:, None] * down_step
    if (contact_pixel + 3 * down_step < 0).any() or (contact_pixel + 3 * down_step >= mask.shape).any():
        return None

    def sample_map(values: Array, coordinates: Array) -> Array:
        rows, columns = np.moveaxis(coordinates.clip(0, np.subtract(mask.shape, 1)), -1, 0)
        return np.asarray(values[rows, columns])

    # A pixel spans decimetres of a distant floor, so the edge is located with subpixel precision.
    profile = sample_map(difference, bottom_pixels[:, None] + steps).mean(axis=0)
    edge_index = (
        1.5 + np.clip((profile[2:6] - profile[6]) / (max(profile[:3].mean() - profile[6], 0) + 1e-3), 0, 1).sum()
    )
    vertical_pixels = contact_pixel + steps
    lateral_pixels = contact_pixel + 2 * down_step + np.array([3 * side_step, -3 * side_step])
    points, (left, right) = (
        sample_map(rays, pixels) * sample_map(surface_depth, pixels)[:, None]
        for pixels in (vertical_pixels, lateral_pixels)
    )
    normal = np.cross(points[-1] - points[2], left - right)
    point = np.array([np.interp(edge_index, np.arange(7), axis) for axis in points.T])
    return point if abs(normal @ up) > MIN_SUPPORT_COSINE * np.linalg.norm(normal) else None


def find_box_contact(region: tuple[slice, slice], rays: Rays, ground_depth: DepthMap, up: Direction) -> Position | None:
    """The point of the ground at the middle of a box's lower side, or None if that side is cut off."""
    rows, columns = region
    middle_row = (rows.start + rows.stop) // 2
    middle_column = (columns.start + columns.stop) // 2
    sides = (
        (rows.stop, middle_column),
        (rows.start - 1, middle_column),
        (middle_row, columns.stop),
        (middle_row, columns.start - 1),
    )
    image_down = _compute_image_down(rays, up)
    pixel = sides[int(np.argmax(np.outer(image_down, (1, -1))))]
    is_inside = 0 <= pixel[0] < len(rays) - 1 and 0 <= pixel[1] < rays.shape[1] - 1
    return rays[pixel] * ground_depth[pixel] if is_inside and np.isfinite(ground_depth[pixel]) else None


def _make_view_axes(ray: Direction, up: Direction) -> Array:
    """Rows of unit vectors: along `ray`, to its left and up."""
    forward = ray / norm(ray)
    left = np.array(cross(tuple(up if abs(up @ forward) < 0.99 else IMAGE_UP), tuple(forward)))
    left /= norm(left)
    return np.array([forward, left, cross(tuple(forward), tuple(left))])


def make_cuboid(track_id: int, detection: Detection, extent: Extent, up: Direction, pose: Pose) -> Cuboid:
    """`pose` transforms the frame of `extent` and `up` to that of the result."""
    orientation = get_quaternion(pose[:3, :3] @ _make_view_axes(extent.center, up).T)
    center = pose[:3, :3] @ extent.center + pose[:3, 3]
    return Cuboid(track_id, detection.label, detection.score, center, extent.size, orientation, detection.box)


def make_standing_extent(base: Position, width: float, height: float, up: Direction) -> Extent:
    return Extent(base + up * height / 2, np.array([MIN_THICKNESS_RATIO * width, width, height]), True)


def _fit_standing_extent(rays: Array, contact_point: Position, axes: Array) -> Extent:
    """An upright body with an elliptic footprint, on whose outline `contact_point` lies. `axes` are level."""
    forward, left, rise = axes.astype(np.float32) @ rays
    azimuths = np.arctan2(left, forward)
    slopes = rise / np.hypot(forward, left)
    contact_forward, contact_left, base_level = (axes @ contact_point).tolist()
    half_angle = float(np.ptp(azimuths)) / 2 + 1e-6
    offsets = np.append(azimuths, math.atan2(contact_left, contact_forward)) - azimuths.min()
    sectors = (offsets * (SECTOR_COUNT / 2 / half_angle)).astype(int).clip(0, SECTOR_COUNT - 1)
    lowest_slopes = np.full(SECTOR_COUNT, -1e-3, np.float32)
    np.minimum.at(lowest_slopes, sectors[:-1], slopes)
    contact_range = math.hypot(contact_forward, contact_left)
    # The contact point is the more precise, so the outline gives only ranges relative to it.
    outline_ranges = contact_range * lowest_slopes[max(sectors[-1] - 1, 0) : sectors[-1] + 2].min() / lowest_slopes
    front_range = float(outline_ranges.min())
    semi_axis = (float(np.median(outline_ranges)) - front_range) / MEDIAN_SAGITTA
    ratio = min(max(semi_axis / (front_range * math.tan(half_angle)), MIN_THICKNESS_RATIO), 1)
    # A flat front has the width at its own range, and a circle the largest.
    circle_width = 2 * front_range * math.sin(half_angle) / (1 - math.sin(half_angle))
    width = min(2 * (front_range + semi_axis) * math.tan(half_angle), circle_width)
    center_range = front_range + ratio * width / 2
    top_slope = float(slopes.max())
    height = max(top_slope * (front_range if top_slope > 0 else center_range) - base_level, MIN_HEIGHT)
    azimuth = float(azimuths.min()) + half_angle
    center = np.array([center_range * math.cos(azimuth), center_range * math.sin(azimuth), base_level + height / 2])
    return Extent(center @ axes, np.array([ratio * width, width, height]), True)


def fit_extent(rays: Rays, depths: Array | float, contact_point: Position | None, up: Direction) -> Extent:
    """Around an object's rays and estimated depths. A plausible `contact_point` overrides their range."""
    rays = np.ascontiguousarray(rays.T, np.float32)
    axes = _make_view_axes((rays.min(axis=1) + rays.max(axis=1)).astype(np.float64), up)
    forward, left, _ = axes
    local_rays = axes.astype(np.float32) @ rays
    lower_quartile, median, upper_quartile = np.sort(depths * local_rays[0])[
        np.arange(1, 4) * rays.shape[1] // 4
    ].tolist()
    front_range = (lower_quartile + median) / 2
    level_axes = np.array([cross(tuple(left), tuple(up)), left, up])
    if contact_point is not None and (cosine := forward @ level_axes[0]) > MIN_ELEVATION_COSINE:
        range_ratio = contact_point @ level_axes[0] / cosine / front_range
        if 1 / CONTACT_RANGE_FACTOR < range_ratio < CONTACT_RANGE_FACTOR:
            return _fit_standing_extent(rays, contact_point, level_axes)
    width, height = np.ptp(local_rays[1:] / local_rays[0], axis=1) * front_range
    thickness = min(max(upper_quartile - lower_quartile, MIN_THICKNESS_RATIO * width), width)
    return Extent(forward * (front_range + thickness / 2), np.array([thickness, width, height]), False)
