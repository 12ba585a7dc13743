"""The tracks of moving obstacles as boxes in the image."""

import itertools
import math

import numpy as np

from jmod2.geometry.array_types import DepthMap, Mask, Pose
from jmod2.geometry.camera import Camera
from jmod2.perception.moving.scan_masking import MIN_RANGE_FRACTION
from jmod2.perception.obstacles import Obstacle
from jmod2_planner import MovingObstacles
from jmod2_planner.common.arrays import norm

CORNER_SIGNS = np.array(list(itertools.product((-1, 1), repeat=3)))
MIN_DEPTH = 0.3  # m; a nearer corner is projected as if it were this far
SCORE_TOLERANCE = 0.25  # relative, as for `confidence`


def project_tracks(tracks: MovingObstacles, camera: Camera, pose: Pose) -> list[Obstacle]:
    """The tracks in view. A distance is that of the box's surface, towards its centre."""
    obstacles = []
    for index in range(len(tracks)):
        offset = tracks.positions[index] - pose[:3, 3]
        corners = (offset + CORNER_SIGNS * tracks.half_extents[index]) @ pose[:3, :3]
        depths = np.maximum(corners[:, 2], MIN_DEPTH)
        pixels = (corners[:, :2] / depths[:, None]) * (camera.fx, camera.fy) + (camera.cx, camera.cy)
        pixels = pixels.clip(-0.5, np.subtract(camera.size, 0.5))
        if corners[:, 2].max() < MIN_DEPTH or np.ptp(pixels, axis=0).min() < 1:
            continue
        entry_fraction = 1 - (tracks.half_extents[index] / (np.abs(offset) + 1e-9)).min()
        distance = max(float(entry_fraction * corners[:, 2].mean()), MIN_DEPTH)
        std = norm(tracks.position_stds[index] * pose[:3, 2]) + 1e-9
        left, top = pixels.min(axis=0).tolist()
        right, bottom = pixels.max(axis=0).tolist()
        score = math.erf(SCORE_TOLERANCE * distance / (std * math.sqrt(2)))
        velocity = tuple(tracks.velocities[index].tolist())
        obstacles.append(
            Obstacle(
                (left, top, right, bottom),
                score,
                distance,
                std**2,
                float(depths.min()),
                int(tracks.ids[index]),
                velocity,
            )
        )
    return obstacles


def remove_tracked_pixels(mask: Mask, depth: DepthMap, obstacles: list[Obstacle]) -> Mask:
    """`mask` without the boxes of `obstacles`, except for what is well in front of them."""
    mask = mask.copy()
    for obstacle in obstacles:
        mask[obstacle.region] &= depth[obstacle.region] < MIN_RANGE_FRACTION * obstacle.min_distance
    return mask
