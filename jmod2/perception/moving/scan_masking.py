"""Keeps moving obstacles out of the static map: they leave no hits, and the space that they fill is unknown."""

import math
from dataclasses import replace

import numpy as np

from jmod2.geometry.array_types import Points, Pose
from jmod2_planner import MovingObstacles
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import kernel, tight
from jmod2_planner.mapping.scan import CLEARS, HITS, INVALIDATES, Scan

RANGE_MARGIN_RATIO = 0.2  # of its range, by which a box extends towards the camera; a contact is often found too far
RAY_MARGIN = 0.3  # m around a box, within which a ray counts as meeting it
# Parallax puts an object that approaches too near. A hit in front of this fraction of its range is another surface.
MIN_RANGE_FRACTION = 0.45
LATTICE_SPACING = 0.2  # m; the default voxel size
# The lattice shifts with time at these rates [spacings/s], so that it reaches every voxel of a finer map too.
LATTICE_SHIFT_RATES = np.array([8.19, 6.71, 5.5])
# The vehicle's own surroundings stay as they are, or a wrong box would leave it no free space to move in.
MIN_LATTICE_RANGE = 1.0  # m
MAX_LATTICE_RANGE = 10.0  # m; more than a ray clears


@tight
def _mask_rays(points: Points, ray_types: Array, rotation: Array, boxes: Array) -> None:
    """End the clearing rays at the first box, and turn hits into invalidations. `boxes` are relative to the camera."""
    for index in range(len(points)):
        inverse_x = 1 / (
            rotation[0, 0] * points[index, 0] + rotation[0, 1] * points[index, 1] + rotation[0, 2] * points[index, 2]
        )
        inverse_y = 1 / (
            rotation[1, 0] * points[index, 0] + rotation[1, 1] * points[index, 1] + rotation[1, 2] * points[index, 2]
        )
        inverse_z = 1 / (
            rotation[2, 0] * points[index, 0] + rotation[2, 1] * points[index, 1] + rotation[2, 2] * points[index, 2]
        )
        first_entry = math.inf  # as a fraction of the ray
        for box in range(len(boxes)):
            x = boxes[box, 0, 0] * inverse_x, boxes[box, 1, 0] * inverse_x
            y = boxes[box, 0, 1] * inverse_y, boxes[box, 1, 1] * inverse_y
            z = boxes[box, 0, 2] * inverse_z, boxes[box, 1, 2] * inverse_z
            entry = max(min(x), min(y), min(z), 0.0)
            first_entry = min(first_entry, entry) if entry < min(max(x), max(y), max(z)) else first_entry
        if ray_types[index] & HITS and MIN_RANGE_FRACTION * first_entry < 1:
            ray_types[index] = HITS | INVALIDATES
        elif ray_types[index] & CLEARS and first_entry < 1:
            for axis in range(3):
                points[index, axis] *= first_entry


@kernel
def _sample_boxes(boxes: Array, spacing: float) -> Points:
    """The points of a lattice within range, from each box's lower corner."""
    capacity = 0
    counts = np.empty((len(boxes), 3), np.int64)
    for box in range(len(boxes)):
        for axis in range(3):
            counts[box, axis] = max(int((boxes[box, 1, axis] - boxes[box, 0, axis]) / spacing + 1), 0)
        capacity += counts[box, 0] * counts[box, 1] * counts[box, 2]
    points = np.empty((capacity, 3), np.float32)
    count = 0
    for box in range(len(boxes)):
        for i in range(counts[box, 0]):
            for j in range(counts[box, 1]):
                for k in range(counts[box, 2]):
                    x = boxes[box, 0, 0] + i * spacing
                    y = boxes[box, 0, 1] + j * spacing
                    z = boxes[box, 0, 2] + k * spacing
                    points[count, 0] = x
                    points[count, 1] = y
                    points[count, 2] = z
                    count += MIN_LATTICE_RANGE**2 < x * x + y * y + z * z < MAX_LATTICE_RANGE**2
    return points[:count]


def mask_moving_obstacles(scan: Scan, obstacles: MovingObstacles, pose: Pose) -> Scan:
    """`scan` starts at the origin of the optical frame that has `pose`. Each of its rays either clears or hits."""
    if not len(obstacles):
        return scan
    centres = obstacles.positions - pose[:3, 3]
    signs = np.array([[-1], [1]])
    boxes = centres[:, None] + signs * obstacles.half_extents[:, None]
    shifts = -RANGE_MARGIN_RATIO * np.clip(0, boxes[:, 0], boxes[:, 1])
    boxes += np.stack([np.minimum(shifts, 0), np.maximum(shifts, 0)], axis=1)
    points = np.array(scan.points, np.float32, order="C")
    ray_types = scan.ray_types.copy()
    rotation = np.ascontiguousarray(pose[:3, :3], np.float32)
    _mask_rays(points, ray_types, rotation, (boxes + signs * RAY_MARGIN).astype(np.float32))
    boxes[:, 0] -= LATTICE_SPACING * (scan.stamp * LATTICE_SHIFT_RATES % 1)
    interior = _sample_boxes(boxes, LATTICE_SPACING) @ rotation
    return replace(scan, points=points, ray_types=ray_types).add_points(interior, HITS | INVALIDATES)
