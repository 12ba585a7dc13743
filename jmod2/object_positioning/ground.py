"""The ground plane before a fixed camera: from the camera's height and pitch, or fitted to reference depths."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from jmod2.geometry.array_types import Direction, Points, Rays
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

IMAGE_UP = np.array([0, -1.0, 0])
MAX_SAMPLE_COUNT = 500
TRIAL_COUNT = 200
INLIER_RATIO = 0.04  # of the depth
MIN_INLIER_COUNT = 4  # Any three points lie on a plane.
MIN_INLIER_FRACTION = 0.15
MAX_SUBMERGED_RATIO = 0.1  # of the inliers; more points beyond a plane show that it is not the lowest surface
MIN_SPREAD = 0.02  # rad; the standard deviation of the inliers' rays along their minor axis
MAX_DEPTH = 200.0  # m


@dataclass(frozen=True)
class GroundPlane:
    """Level ground, `height` [m] below the camera.

    `pitch` [rad] is positive if the camera looks down, and `roll` [rad] if its right side is the lower one.
    """

    height: float
    pitch: float
    roll: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"The camera's {name} must be a finite number, not {value!r}.")
        if self.height <= 0:
            raise InputError(f"The camera's height above the ground must be positive, not {self.height:g} m.")
        for name, angle, limit in (("pitch", self.pitch, math.pi / 2), ("roll", self.roll, math.pi)):
            if abs(angle) > limit:
                raise InputError(f"The camera's {name} must be within ±{limit:.2f} rad, not {angle:g} rad.")

    @classmethod
    def from_coefficients(cls, coefficients: Array) -> "GroundPlane":
        x, y, z = coefficients.tolist()
        return cls(1 / math.hypot(x, y, z), math.atan2(z, math.hypot(x, y)), math.atan2(x, y))

    @property
    def up(self) -> Direction:
        """In the optical frame."""
        cosine = math.cos(self.pitch)
        return -np.array([cosine * math.sin(self.roll), cosine * math.cos(self.roll), math.sin(self.pitch)])

    @property
    def coefficients(self) -> Array:
        """Their dot product with a ray whose z is 1 is the ground's inverse depth [1/m]."""
        return -self.up / self.height

    def compute_depths(self, rays: Rays) -> Array:
        """NaN above the horizon and beyond `MAX_DEPTH`."""
        inverse_depths = rays @ self.coefficients.astype(rays.dtype)
        return 1 / np.where(inverse_depths > 1 / MAX_DEPTH, inverse_depths, np.nan)


def fit_ground_plane(points: Points, up: Direction, max_tilt: float) -> GroundPlane | None:
    """By RANSAC, the lowest plane of optical-frame `points` whose normal is within `max_tilt` [rad] of `up`."""
    rng = np.random.default_rng(0)
    points = rng.permutation(points.astype(np.float64))[:MAX_SAMPLE_COUNT]
    hypotheses = np.linalg.pinv(points[rng.integers(len(points), size=(TRIAL_COUNT, 3))]).sum(axis=2)
    errors = hypotheses @ points.T - 1
    is_inlier = np.abs(errors) < INLIER_RATIO
    inlier_counts = is_inlier.sum(axis=1)
    is_level = -hypotheses @ up > math.cos(max_tilt) * np.linalg.norm(hypotheses, axis=1)
    is_lowest = (errors > 3 * INLIER_RATIO).sum(axis=1) <= np.ceil(MAX_SUBMERGED_RATIO * inlier_counts)
    scores = (1 - np.square(errors / INLIER_RATIO)).clip(0).sum(axis=1) * is_level * is_lowest
    inliers = points[is_inlier[scores.argmax()]]
    if not scores.any() or len(inliers) < max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(points)):
        return None
    if np.linalg.eigvalsh(np.cov((inliers[:, :2] / inliers[:, 2:]).T))[0] < MIN_SPREAD**2:
        return None
    return GroundPlane.from_coefficients(np.linalg.lstsq(inliers, np.ones(len(inliers)), rcond=None)[0])
