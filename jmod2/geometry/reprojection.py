"""The motion of a pinhole camera as a map between the pixels of two of its frames."""

import numpy as np

from jmod2.geometry.array_types import Pose
from jmod2.geometry.camera import Camera
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import tight

MIN_DEPTH_RATIO = 0.3  # of a point's new depth to its old one; a nearer point is about to leave the view
_F = np.float32


@tight
def project_row(projection: Array, y: int, inverse_depths: Array, columns: Array, rows: Array, ratios: Array) -> None:
    """Write the pixels of row `y` in the other frame, and the ratios of their depths. All arrays are `float32`."""
    p = projection
    column_terms = p[0, 0], p[0, 1] * _F(y) + p[0, 2], p[0, 3]
    row_terms = p[1, 0], p[1, 1] * _F(y) + p[1, 2], p[1, 3]
    ratio_terms = p[2, 0], p[2, 1] * _F(y) + p[2, 2], p[2, 3]
    for x in range(len(inverse_depths)):
        value = inverse_depths[x]
        ratio = max(ratio_terms[0] * _F(x) + ratio_terms[1] + ratio_terms[2] * value, _F(MIN_DEPTH_RATIO))
        columns[x] = (column_terms[0] * _F(x) + column_terms[1] + column_terms[2] * value) / ratio
        rows[x] = (row_terms[0] * _F(x) + row_terms[1] + row_terms[2] * value) / ratio
        ratios[x] = ratio


class Reprojector:
    def __init__(self, camera: Camera) -> None:
        self._intrinsics = np.eye(4)
        self._intrinsics[:3, :3] = camera.matrix
        self._inverse_intrinsics = np.linalg.inv(self._intrinsics)

    def compute_projection(self, motion: Pose) -> Array:
        """The 4×4 matrix that maps (x, y, 1, inverse depth) as `motion` maps points of the optical frame."""
        return np.asarray(self._intrinsics @ motion @ self._inverse_intrinsics)
