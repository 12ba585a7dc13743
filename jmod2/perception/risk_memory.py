"""Repeats the lower collision risks of earlier frames, until they expire or later frames refute them.

Most of those are false alarms of a single frame. But hard braking pitches the way ahead out of view for most of a
second, so only a frame that shows a point may shorten its lifetime.
"""

import numpy as np

from jmod2.geometry.array_types import Mask, Points, Pose
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.perception.collision_risk import RISK_DEPTHS
from jmod2.perception.refiner_inputs import CELL_SIZE
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import lean
from jmod2_planner.common.points import get_point, transform_points
from jmod2_planner.mapping.scan import LOW_RISK, MEDIUM_RISK

# A high risk is never refuted, since a faint cable shows in only some frames. Its speed zone lasts by itself.
LOW_RISK_LIFETIME = 0.35  # s
MEDIUM_RISK_LIFETIME = 0.75  # s
REFUTATION_RATE = 4.0  # times as fast as a point ages out of view
BORDER_WIDTH = 6  # cells along the image's edges, in which a low risk is unreliable


@lean
def _age_points(points: Points, is_valid: Mask, intrinsics: Array, interval: float, lifetimes: Array) -> None:
    """Shorten `lifetimes`, and faster where `points`, in the optical frame, lie on a valid cell inside the border."""
    fx, fy, cx, cy = intrinsics
    height, width = is_valid.shape
    for index in range(len(points)):
        x, y, z = get_point(points, index)
        column = x / z * fx + cx + 0.5
        row = y / z * fy + cy + 0.5
        is_inside = BORDER_WIDTH <= column < width - BORDER_WIDTH and BORDER_WIDTH <= row < height - BORDER_WIDTH
        is_observed = z > RISK_DEPTHS[0] and is_inside and is_valid[int(row), int(column)]
        lifetimes[index] -= interval * (REFUTATION_RATE if is_observed else 1.0)


class RiskMemory:
    def __init__(self, camera: Camera) -> None:
        """`camera` is the working camera."""
        cells = camera.with_size(camera.width // CELL_SIZE, camera.height // CELL_SIZE)
        self._intrinsics = np.array([cells.fx, cells.fy, cells.cx, cells.cy], np.float64)
        self._initial_lifetimes = np.zeros(256)  # by type
        self._initial_lifetimes[[LOW_RISK, MEDIUM_RISK]] = LOW_RISK_LIFETIME, MEDIUM_RISK_LIFETIME
        self.discard_points()

    def discard_points(self) -> None:
        self._points = np.empty((0, 3), np.float32)  # in the optical frame at `_pose`
        self._types = np.empty(0, np.uint8)
        self._lifetimes = np.empty(0)
        self._pose = np.eye(4)
        self._stamp = 0.0

    def merge_points(
        self, points: Points, types: Array, is_valid: Mask, pose: Pose, stamp: float
    ) -> tuple[Points, Array]:
        """A frame's `points` and `types`, and the earlier ones that still hold, in the optical frame at `pose`."""
        earlier_points = transform_points(invert_pose(pose) @ self._pose, self._points)
        _age_points(earlier_points, is_valid, self._intrinsics, abs(stamp - self._stamp), self._lifetimes)
        (alive,) = np.nonzero(self._lifetimes > 0)
        self._points = np.concatenate([points, earlier_points.take(alive, axis=0)])
        self._types = np.concatenate([types, self._types.take(alive)])
        self._lifetimes = np.concatenate([self._initial_lifetimes.take(types), self._lifetimes.take(alive)])
        self._pose = pose
        self._stamp = stamp
        return self._points, self._types
