"""The local ground plane, fitted to the depth of recent frames. It assumes no up axis of the world."""

import math
from typing import NamedTuple

import numpy as np

from jmod2.geometry.array_types import DepthMap, Mask, Pose, Rays
from jmod2.geometry.poses import invert_pose
from jmod2.geometry.vectors import Triple, cross, dot
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import kernel

SAMPLE_STRIDE = 4  # px
MAX_DEPTH = 20.0  # m
UNMEASURED_WEIGHT = 0.003  # of a pixel without parallax, so that a hover keeps the plane that motion measured
OUTLIER_SCALE = 0.1  # of the relative error in depth, in the robust weight
MEMORY_WEIGHT = 300.0  # of the new samples that halve the weight of earlier frames
ITERATION_COUNT = 3
MIN_RELATIVE_DETERMINANT = 1e-8  # to the product of the diagonal
MIN_HEIGHT = 0.3  # m
MAX_HEIGHT = 20.0  # m
MAX_DEPRESSION_SINE = 0.95  # of the optical axis; a camera that looks straight down has no heading


class GroundFrame(NamedTuple):
    """A frame at the camera, with z along the ground's normal and x towards the optical axis."""

    axes: Array  # its rows are x, y and z in the optical frame
    height: float  # m of the camera above the ground


@kernel
def invert_moments(moments: Array) -> tuple[Triple, Triple, Triple]:
    """The inverse of the symmetric upper left 3×3 block, or zeros if that is nearly singular."""
    a = moments[0, 0], moments[0, 1], moments[0, 2]
    b = moments[1, 0], moments[1, 1], moments[1, 2]
    c = moments[2, 0], moments[2, 1], moments[2, 2]
    determinant = dot(a, cross(b, c))
    factor = 1 / determinant if determinant > MIN_RELATIVE_DETERMINANT * a[0] * b[1] * c[2] else 0.0
    scaled_a = factor * a[0], factor * a[1], factor * a[2]
    scaled_b = factor * b[0], factor * b[1], factor * b[2]
    return cross(scaled_b, c), cross(c, scaled_a), cross(scaled_a, b)


@kernel
def _add_samples(old: Array, depth: DepthMap, obstacle: Mask, measured: Mask, rays: Rays) -> tuple[Array, Triple]:
    """The 4×4 moments of the ground's points, with `old` decayed, and the w for which w·point = 1."""
    plane = 0.0, 0.0, 0.0
    moments = old
    for iteration in range(ITERATION_COUNT):
        moments = np.zeros((4, 4))
        for y in range(SAMPLE_STRIDE // 2, depth.shape[0], SAMPLE_STRIDE):
            for x in range(SAMPLE_STRIDE // 2, depth.shape[1], SAMPLE_STRIDE):
                z = np.float64(depth[y, x])
                if obstacle[y, x] or not z < MAX_DEPTH:
                    continue
                point = rays[y, x, 0] * z, rays[y, x, 1] * z, z, 1.0
                error = (dot(plane, point[:3]) - 1) * min(iteration, 1)
                weight = (1.0 if measured[y, x] else UNMEASURED_WEIGHT) / (1 + (error / OUTLIER_SCALE) ** 2)
                for row in range(4):
                    for column in range(4):
                        moments[row, column] += weight * point[row] * point[column]
        decay = MEMORY_WEIGHT / (MEMORY_WEIGHT + moments[3, 3])
        for row in range(4):
            for column in range(4):
                moments[row, column] += decay * old[row, column]
        inverse = invert_moments(moments)
        sums = moments[3, 0], moments[3, 1], moments[3, 2]
        plane = dot(inverse[0], sums), dot(inverse[1], sums), dot(inverse[2], sums)
    return moments, plane


class GroundPlaneEstimator:
    def __init__(self, rays: Rays) -> None:
        self._rays = rays
        self._moments = np.zeros((4, 4))
        self._pose = np.eye(4)

    def update_plane(self, depth: DepthMap, obstacle: Mask, measured: Mask, pose: Pose) -> GroundFrame | None:
        """None until ground has been in view, and while the camera's height or attitude gives no ground contact."""
        transform = invert_pose(pose) @ self._pose
        self._pose = pose
        moments = transform @ self._moments @ transform.T
        self._moments, plane = _add_samples(moments, depth, obstacle, measured, self._rays)
        inverse_height = math.hypot(*plane)
        if not (
            1 / MAX_HEIGHT < inverse_height < 1 / MIN_HEIGHT and abs(plane[2]) < MAX_DEPRESSION_SINE * inverse_height
        ):
            return None
        x, y, z = (-value / inverse_height for value in plane)
        length = math.hypot(x, y)
        left = y / length, -x / length, 0.0
        return GroundFrame(np.array([(-x * z / length, -y * z / length, length), left, (x, y, z)]), 1 / inverse_height)
