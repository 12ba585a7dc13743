"""Undistortion and downscaling of a camera's images to the working resolution, and the inverse for results."""

import math
from functools import cached_property

import cv2
import numpy as np

from jmod2.geometry.camera import Camera
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

WORKING_PIXEL_COUNT = 256 * 160
MAX_HALF_ANGLE = math.radians(62)
CROP_FACTORS = 0.99 ** np.arange(60)  # of the field of view, tried in order
SIDE_MULTIPLE = 4  # px
MIN_SIDE = 32  # px
OVERSAMPLING = 1.3  # of the image that is undistorted, relative to the pinhole
BOX_OUTLINE = np.indices((3, 3)).reshape(2, -1).T / 2  # a box's corners and midpoints, as fractions of its size


def _fit_pinhole(camera: Camera) -> Camera:
    """The widest pinhole of about `WORKING_PIXEL_COUNT` square pixels whose view lies within that of `camera`."""
    edge_centres = [
        [-0.5, camera.cy],
        [camera.cx, -0.5],
        [camera.width - 0.5, camera.cy],
        [camera.cx, camera.height - 0.5],
    ]
    half_extents = np.abs(camera.compute_rays(np.array(edge_centres))[range(4), [0, 1, 0, 1]])
    half_extents = np.fmin(half_extents, math.tan(MAX_HALF_ANGLE) if camera.distortion else np.inf)
    for crop_factor in CROP_FACTORS:
        left, top, right, bottom = (half_extents * crop_factor).tolist()
        focal_length = math.sqrt(WORKING_PIXEL_COUNT / ((left + right) * (top + bottom)))
        width, height = (
            max(SIDE_MULTIPLE * round(span * focal_length / SIDE_MULTIPLE), MIN_SIDE)
            for span in (left + right, top + bottom)
        )
        fx = width / (left + right)
        fy = height / (top + bottom)
        pinhole = Camera(width, height, fx, fy, left * fx - 0.5, top * fy - 0.5)
        corners = camera.project_points(
            pinhole.compute_rays(np.array([[x, y] for x in (0, width - 1) for y in (0, height - 1)]))
        )
        if not camera.distortion or ((corners > -1) & (corners < camera.size)).all():
            return pinhole
    raise InputError("The distortion coefficients do not describe a lens. Calibrate the camera again.")


class Rectifier:
    """`camera` is the pinhole that perception works in, and `source` the camera that takes the images."""

    def __init__(self, source: Camera, camera: Camera | None = None) -> None:
        self.source = source
        self.camera = camera or _fit_pinhole(source)
        self._maps: tuple[Array, Array] | None = None
        self._downscaled_source = self.camera
        if source.distortion:
            scale = min(OVERSAMPLING * self.camera.fx / source.fx, 1)
            self._downscaled_source = source.with_size(round(source.width * scale), round(source.height * scale))
            pixels = self._downscaled_source.project_points(self.camera.compute_rays()).astype(np.float32)
            self._maps = pixels[..., 0].copy(), pixels[..., 1].copy()

    def rectify_image(self, image: Array) -> Array:
        """An RGB or grey image as RGB on the pinhole's grid."""
        while image.shape[1] >= 2 * self._downscaled_source.width:
            # Exact halving is many times faster than averaging by any other factor.
            image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
        image = cv2.resize(image, self._downscaled_source.size, interpolation=cv2.INTER_LINEAR)
        if self._maps:
            image = cv2.remap(image, *self._maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        return image if image.ndim == 3 else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)

    def restore_map(self, values: Array) -> Array:
        """A map of the pinhole's view, at any size, on the source's pixels. NaN, or 0, in the cropped border."""
        if not self._maps:
            return cv2.resize(values, self.source.size, interpolation=cv2.INTER_NEAREST_EXACT)
        values = cv2.resize(values, self.camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
        border_value = math.nan if values.dtype.kind == "f" else 0
        return cv2.remap(values, *self._inverse_maps, cv2.INTER_NEAREST, borderValue=(border_value,))

    def restore_rows(self, values: Array) -> tuple[Array, Array]:
        """The result of `restore_map` as its distinct rows, and their repeat counts."""
        if self._maps:
            return self.restore_map(values), np.ones(self.source.height, int)
        row_indices = np.arange(len(values), dtype=np.float32)[:, None]
        source_rows = (
            cv2.resize(row_indices, (1, self.source.height), interpolation=cv2.INTER_NEAREST_EXACT).ravel().astype(int)
        )
        rows = cv2.resize(values, (self.source.width, len(values)), interpolation=cv2.INTER_NEAREST_EXACT)
        return rows, np.bincount(source_rows, minlength=len(values))

    @cached_property
    def preview_rectifier(self) -> "Rectifier":
        """A rectifier whose source has a low resolution, for previews."""
        view = (
            self._downscaled_source
            if self._maps
            else self.camera.with_size(self.camera.width // 2, self.camera.height // 2)
        )
        return Rectifier(view, self.camera)

    def restore_box(self, box: tuple[float, ...], grid: Camera) -> tuple[float, float, float, float]:
        """The bounding box, in the source's pixels, of a box in the pixels of `grid`."""
        outline = box[:2] + BOX_OUTLINE * np.subtract(box[2:], box[:2])
        pixels = self.source.project_points(grid.compute_rays(outline)).clip(0, np.subtract(self.source.size, 1))
        left, top = pixels.min(axis=0).tolist()
        right, bottom = pixels.max(axis=0).tolist()
        return left, top, right, bottom

    @cached_property
    def _inverse_maps(self) -> tuple[Array, Array]:
        pixels = cv2.resize(
            self.camera.project_points(self._downscaled_source.compute_rays()).astype(np.float32), self.source.size
        )
        return pixels[..., 0].copy(), pixels[..., 1].copy()
