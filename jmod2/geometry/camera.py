"""The camera model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import yaml

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError, suggest_name
from jmod2_planner.common.file_io import PathLike, write_file

ImageSize = tuple[int, int]  # width and height [px]

MAX_IMAGE_SIDE = 8192  # px
MIN_IMAGE_SIDE = 16  # px
MAX_ASPECT_RATIO_ERROR = 0.01  # relative
UNDISTORTION_CRITERIA = (cv2.TERM_CRITERIA_COUNT, 30, 0.0)
COEFFICIENT_COUNTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (5, 8, 12, 14),
    "equidistant": (4,),
}
# The names that other tools give to these models.
MODEL_SYNONYMS = {
    "radtan": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "equi": "equidistant",
    "fisheye": "equidistant",
    "kannala_brandt": "equidistant",
}


def validate_image_size(width: float, height: float) -> None:
    if not all(MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE and side == int(side) for side in (width, height)):
        raise InputError(f"Images must be {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} pixels a side, not {width}x{height}.")


def _validate_distortion(distortion: Sequence[float], model: str) -> tuple[float, ...]:
    """The coefficients that OpenCV takes, or none for an ideal pinhole. Zeros still describe a fisheye."""
    coefficients = tuple(map(float, distortion))
    if model == "equidistant" and not any(coefficients[4:]):
        return coefficients[:4] + (0.0,) * (4 - len(coefficients))
    if not any(coefficients):
        return ()
    if model not in COEFFICIENT_COUNTS:
        raise InputError(f"Unknown distortion model '{model}'. {suggest_name(model, COEFFICIENT_COUNTS)}")
    if len(coefficients) not in COEFFICIENT_COUNTS[model]:
        raise InputError(f"A {model} lens cannot have {len(coefficients)} coefficients. Calibrate the camera again.")
    return coefficients


@dataclass(frozen=True)
class Camera:
    """The intrinsics of a pinhole with optional lens distortion. Pixel centres have integer coordinates."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Sequence[float] = ()
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        validate_image_size(self.width, self.height)
        is_finite = np.isfinite([self.fx, self.fy, self.cx, self.cy, *self.distortion]).all()
        if not (is_finite and min(self.fx, self.fy) > 0):
            raise InputError(f"The camera is not calibrated (fx = {self.fx}, fy = {self.fy}). Calibrate it first.")
        if not (0 < self.cx < self.width and 0 < self.cy < self.height):
            raise InputError(
                f"The principal point ({self.cx}, {self.cy}) is outside the image. Calibrate the camera again."
            )
        model = MODEL_SYNONYMS.get(self.model.lower(), self.model.lower())
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "distortion", _validate_distortion(self.distortion, model))
        object.__setattr__(self, "width", int(self.width))
        object.__setattr__(self, "height", int(self.height))

    @classmethod
    def from_hfov(cls, width: int, height: int, hfov: float) -> Camera:
        """An ideal pinhole with the horizontal field of view `hfov` [rad]."""
        if not 0 < hfov < math.pi:
            raise InputError(f"A field of view must lie between 0 and 180 degrees, not {math.degrees(hfov):g}.")
        focal_length = width / 2 / math.tan(hfov / 2)
        return cls(width, height, focal_length, focal_length, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_matrix(cls, width: int, height: int, matrix: Any, distortion: Any, model: str) -> Camera:
        """From the 9 elements of K, from D and from the distortion model's name."""
        fx, _, cx, _, fy, cy, _, _, _ = map(float, matrix)
        return cls(width, height, fx, fy, cx, cy, tuple(map(float, distortion)), model)

    @classmethod
    def from_projection(cls, width: int, height: int, projection: Any) -> Camera | None:
        """The camera of rectified images, from the 12 elements of P. None if P is unset."""
        matrix = np.reshape(projection, (3, 4))[:, :3]
        return cls.from_matrix(width, height, matrix.ravel(), (), "plumb_bob") if matrix[0, 0] > 1 else None

    @classmethod
    def from_file(cls, path: PathLike) -> Camera:
        """The intrinsics in a calibration file of any supported format."""
        from jmod2.geometry.calibration import read_calibration  # It imports this module.

        return read_calibration(path).camera

    def save(self, path: PathLike) -> None:
        """Write a ROS calibration file."""
        distortion = list(self.distortion) or [0.0] * 5
        data = {
            "image_width": self.width,
            "image_height": self.height,
            "camera_matrix": {"rows": 3, "cols": 3, "data": self.matrix.ravel().tolist()},
            "distortion_model": self.model,
            "distortion_coefficients": {"rows": 1, "cols": len(distortion), "data": distortion},
        }
        write_file(path, yaml.safe_dump(data, sort_keys=False, default_flow_style=None))

    @property
    def size(self) -> ImageSize:
        return self.width, self.height

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], dtype=np.float64)

    @property
    def hfov(self) -> float:
        """The horizontal field of view [rad], with distortion."""
        edge_rays = self.compute_rays(np.array([[-0.5, self.cy], [self.width - 0.5, self.cy]]))
        return float(np.abs(np.arctan(edge_rays[:, 0])).sum())

    def with_size(self, width: int, height: int) -> Camera:
        """The same field of view on another pixel grid."""
        scale_x = width / self.width
        scale_y = height / self.height
        cx = (self.cx + 0.5) * scale_x - 0.5
        cy = (self.cy + 0.5) * scale_y - 0.5
        return replace(self, width=width, height=height, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy)

    def fit_to_size(self, width: int, height: int) -> Camera:
        """The calibration for images of another size, which must have the same aspect ratio."""
        if abs(width * self.height / (height * self.width) - 1) > MAX_ASPECT_RATIO_ERROR:
            raise InputError(
                f"The calibration is for {self.width}x{self.height} images, but this one is {width}x{height}. "
                "Calibrate at that size."
            )
        return self.with_size(width, height)

    def make_pixel_grid(self) -> Array:
        """The column and row of every pixel, H×W×2."""
        return np.stack(np.meshgrid(np.arange(self.width), np.arange(self.height)), axis=-1).astype(np.float64)

    def compute_rays(self, pixels: Array | None = None) -> Array:
        """Directions with z = 1 through the given pixels, or through all of them."""
        pixels = self.make_pixel_grid() if pixels is None else np.asarray(pixels, dtype=np.float64)
        point_list = pixels.reshape(-1, 1, 2)
        coefficients = np.array(self.distortion)
        if not self.distortion:
            plane: Array = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        elif self.model == "equidistant":
            plane = cv2.fisheye.undistortPoints(point_list, self.matrix, coefficients)
        else:
            plane = cv2.undistortImagePoints(point_list, self.matrix, coefficients, None, UNDISTORTION_CRITERIA)
            plane = (plane - (self.cx, self.cy)) / (self.fx, self.fy)
        return np.concatenate([plane.reshape(pixels.shape), np.ones((*pixels.shape[:-1], 1))], axis=-1)

    def project_points(self, points: Array) -> Array:
        """The pixels at which points of the optical frame appear."""
        plane = points[..., :2] / points[..., 2:]
        point_list = points.reshape(-1, 1, 3).astype(np.float64)
        coefficients = np.array(self.distortion)
        zero_vector = np.zeros(3)
        if not self.distortion:
            return plane * (self.fx, self.fy) + (self.cx, self.cy)
        if self.model == "equidistant":
            return cv2.fisheye.projectPoints(point_list, zero_vector, zero_vector, self.matrix, coefficients)[
                0
            ].reshape(plane.shape)
        return cv2.projectPoints(point_list, zero_vector, zero_vector, self.matrix, coefficients)[0].reshape(
            plane.shape
        )
