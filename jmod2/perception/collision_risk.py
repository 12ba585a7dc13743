"""The refiner's risk of a collision at each point of the view, as points for the planner's speed zones."""

import cv2
import numpy as np

from jmod2.geometry.array_types import Mask, Points
from jmod2.geometry.camera import Camera
from jmod2_planner.common.arrays import Array
from jmod2_planner.mapping.scan import RISK_TYPES

RISK_STRIDE = 8  # pixels of the working image between two rays
RISK_DEPTHS = np.linspace(0.8, 5.2, 12, dtype=np.float32)  # m along the optical axis
COLLISION_RADIUS = 0.4  # m around a point, within which a surface is a collision
RISK_THRESHOLDS = 0.011, 0.035, 0.11  # the least risk for each of `RISK_TYPES`
# A distant risk is mostly uncertainty that the next frames resolve, and its zone would outlast them.
DISCOUNT_DEPTHS = 2.8, 5.2  # m
DISCOUNT_FACTORS = 1.0, 0.6
MAX_POINT_SPACING = 0.42  # m across the view


class RiskGrid:
    """About evenly spaced points of the refiner's grid, whose rays are much denser near the camera."""

    def __init__(self, camera: Camera) -> None:
        """`camera` is the working camera."""
        rays = camera.with_size(camera.width // 2, camera.height // 2).compute_rays()
        self._size = -(-camera.width // RISK_STRIDE), -(-camera.height // RISK_STRIDE)
        width, height = self._size
        is_sampled = np.zeros((len(RISK_DEPTHS), height, width), bool)
        for depth, mask in zip(RISK_DEPTHS, is_sampled, strict=True):
            stride = max(int(MAX_POINT_SPACING * camera.fx / RISK_STRIDE / depth), 1)
            mask[height // 2 % stride :: stride, width // 2 % stride :: stride] = True
        self._indices = np.flatnonzero(is_sampled)
        self._points = (cv2.resize(rays, self._size) * RISK_DEPTHS[:, None, None, None])[is_sampled].astype(np.float32)
        self._discounts = np.exp(np.interp(self._points[:, 2], DISCOUNT_DEPTHS, np.log(DISCOUNT_FACTORS)))

    def find_risk_points(self, risks: Array, is_valid: Mask) -> tuple[Points, Array]:
        """The points in the optical frame that pass a threshold, and their types. `is_valid` is a mask of cells."""
        has_risk = cv2.resize(is_valid.astype(np.float32), self._size, interpolation=cv2.INTER_AREA) > 0.99
        risks = (risks * has_risk).take(self._indices) * self._discounts
        (rows,) = np.nonzero(risks > RISK_THRESHOLDS[0])
        risks = risks.take(rows)
        levels = (risks > RISK_THRESHOLDS[1]).view(np.uint8) + (risks > RISK_THRESHOLDS[2])
        return np.asarray(self._points.take(rows, axis=0)), np.array(RISK_TYPES, np.uint8).take(levels)
