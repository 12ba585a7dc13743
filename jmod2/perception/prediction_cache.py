"""Reuses the J-MOD² network's prediction for a few frames, by warping it with the camera's motion.

The prediction only fills in between measurements. The plane sweep and the refiner still see every frame.
"""

from typing import NamedTuple

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.geometry.reprojection import Reprojector, project_row
from jmod2.perception.fusion import MIN_PRIOR_SKY_PROBABILITY
from jmod2.perception.inference import Prediction
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

MAX_AGE = 0.12  # s
MIN_OVERLAP = 0.85  # the fraction of the view that the cached frame must cover
# Where the cached frame does not show the scene, the sky's probability must not veto the refiner's.
UNSEEN_SKY_PROBABILITY = 1.1 * MIN_PRIOR_SKY_PROBABILITY
_F = np.float32


class _Entry(NamedTuple):
    prediction: Prediction
    inverse_depth: Array  # the fused estimate
    pose: Pose
    stamp: float


@vectorised
def _compute_backward_map(inverse_depth: Array, forward: Array, backward: Array) -> tuple[Array, Array, float]:
    """`project_row` of each new pixel into the cached frame, the new inverse depth, and the fraction in its view.

    The inverse depth is 0 for sky, and for a pixel that the cached frame does not show.
    """
    height, width = inverse_depth.shape
    projected = np.empty((3, height, width), _F)
    new_inverse_depth = np.zeros((height + 1, width + 1), _F)
    for y in range(height):
        project_row(forward, y, inverse_depth[y], projected[0, y], projected[1, y], projected[2, y])
        for x in range(width):
            if 0 <= projected[0, y, x] < width and 0 <= projected[1, y, x] < height:
                value = inverse_depth[y, x] / projected[2, y, x]
                left = np.uint32(projected[0, y, x])
                top = np.uint32(projected[1, y, x])
                for row in range(top, top + 2):
                    for column in range(left, left + 2):
                        new_inverse_depth[row, column] = max(new_inverse_depth[row, column], value)
    inside_count = 0
    for y in range(height):
        project_row(backward, y, new_inverse_depth[y, :width], projected[0, y], projected[1, y], projected[2, y])
        for x in range(width):
            inside_count += (-1 < projected[0, y, x] < width) & (-1 < projected[1, y, x] < height)
    return projected, new_inverse_depth[:height, :width], inside_count / inverse_depth.size


class PredictionCache:
    def __init__(self, grid: Camera) -> None:
        """`grid` is the camera of a prediction's maps."""
        self._reprojector = Reprojector(grid)
        self._entry: _Entry | None = None

    def discard_prediction(self) -> None:
        self._entry = None

    def store_prediction(self, prediction: Prediction, depth: DepthMap, pose: Pose, stamp: float) -> None:
        """`depth` is the frame's metric depth, by which `prediction` is warped."""
        self._entry = _Entry(prediction, np.fmax(1 / depth, _F(0)), pose, stamp)

    def warp_prediction(self, pose: Pose, stamp: float) -> Prediction | None:
        """The stored prediction as seen from `pose`, without boxes. None if it is too old or overlaps too little."""
        entry = self._entry
        if entry is None or not 0 <= stamp - entry.stamp < MAX_AGE:
            return None
        motion = invert_pose(pose) @ entry.pose
        forward, backward = (
            (self._reprojector.compute_projection(transform)).astype(_F) for transform in (motion, invert_pose(motion))
        )
        backward_map, inverse_depth, overlap = _compute_backward_map(entry.inverse_depth, forward, backward)
        if overlap < MIN_OVERLAP:
            return None
        columns, rows, depth_ratio = backward_map
        depth, sky, obstacle = (
            cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            for values in (entry.prediction.depth, entry.prediction.sky, entry.prediction.obstacle)
        )
        np.maximum(sky, _F(UNSEEN_SKY_PROBABILITY), out=sky, where=inverse_depth == 0)
        return Prediction(depth / depth_ratio, sky, obstacle)
