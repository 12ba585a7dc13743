"""The simulated cameras."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Image, Intrinsics, Pose, Rays
from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import invert_pose
from jmod2.sim.render import Renderer, Rendering
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ConfigurationError, suggest_name
from jmod2_planner.common.jit import vectorised

CAMERA = Camera.from_hfov(320, 200, math.radians(81.5))
RENDER_MARGIN = 12  # px rendered around the image, into which distortion and the rolling shutter may sample
GAIN_CORRELATION = 0.95  # of the log gain between consecutive frames


@dataclass(frozen=True)
class CameraErrorModel:
    """The errors of a camera, which are unknown to the stack."""

    readout_time: float = 0.0  # s from the top row to the bottom row
    exposure_time: float = 0.0  # s
    max_clock_offset: float = 0.0  # s
    focal_length_error: float = 0.0  # relative
    max_distortion: float = 0.0  # k1
    log_gain_stddev: float = 0.0
    noise_stddev: float = 0.0  # grey levels
    jpeg_quality: int = 0


ERROR_MODELS = {
    "ideal": CameraErrorModel(),
    "cheap": CameraErrorModel(
        readout_time=0.02,
        exposure_time=0.008,
        max_clock_offset=0.02,
        focal_length_error=0.01,
        max_distortion=0.015,
        log_gain_stddev=0.15,
        noise_stddev=3.0,
        jpeg_quality=75,
    ),
}


@vectorised
def _compute_rolling_shutter_map(
    rays: Rays, depth: DepthMap, pose_rate: Array, intrinsics: Intrinsics, readout_time: float, time_offset: float
) -> Array:
    """For each pixel, its source in a global-shutter rendering, at its row's exposure time plus `time_offset` [s]."""
    height, width, _ = rays.shape
    fx, fy, cx, cy = intrinsics
    pixel_map = np.empty((height, width, 2), np.float32)
    m = np.empty((3, 4))
    for row in range(height):
        time = readout_time * (row / height - 0.5) + time_offset
        for i in range(3):
            for j in range(4):
                m[i, j] = (i == j) + pose_rate[i, j] * time
        for column in range(width):
            x = rays[row, column, 0]
            y = rays[row, column, 1]
            inverse_depth = 1 / depth[row + RENDER_MARGIN, column + RENDER_MARGIN]
            z = m[2, 0] * x + m[2, 1] * y + m[2, 2] + m[2, 3] * inverse_depth
            pixel_map[row, column, 0] = (m[0, 0] * x + m[0, 1] * y + m[0, 2] + m[0, 3] * inverse_depth) / z * fx + cx
            pixel_map[row, column, 1] = (m[1, 0] * x + m[1, 1] * y + m[1, 2] + m[1, 3] * inverse_depth) / z * fy + cy
    return pixel_map


class CameraSimulator:
    """A camera with errors drawn from `error_model`. It exposes `clock_offset` [s] after the stamp that it reports."""

    def __init__(
        self, error_model: str | CameraErrorModel, renderer: Renderer, rng: np.random.Generator, camera: Camera = CAMERA
    ) -> None:
        if isinstance(error_model, str) and error_model not in ERROR_MODELS:
            raise ConfigurationError(f"Unknown camera '{error_model}'. {suggest_name(error_model, ERROR_MODELS)}")
        self._errors = ERROR_MODELS[error_model] if isinstance(error_model, str) else error_model
        self._camera = camera
        self._renderer = renderer
        self._rng = rng
        self._log_gain = 0.0
        self.clock_offset = rng.uniform(-1, 1) * self._errors.max_clock_offset
        focal_length = camera.fx * (1 + rng.choice([-1, 1]) * self._errors.focal_length_error)
        distortion = (rng.uniform(-1, 1) * self._errors.max_distortion, 0.0, 0.0, 0.0)
        self._rays = replace(camera, fx=focal_length, fy=focal_length, distortion=distortion).compute_rays()
        self._noise = rng.standard_normal(2 * self._rays.size, np.float32)
        self._render_camera = Camera(
            camera.width + 2 * RENDER_MARGIN,
            camera.height + 2 * RENDER_MARGIN,
            focal_length,
            focal_length,
            camera.cx + RENDER_MARGIN,
            camera.cy + RENDER_MARGIN,
        )
        self._pixel_map = camera.make_pixel_grid().astype(np.float32)

    def get_ground_truth(self) -> Rendering:
        """The rendering behind the last image, resampled to its pixels."""
        image, depth, obstacles, nearest_depth = (
            cv2.remap(values, self._pixel_map, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            for values in (
                self._rendering.image,
                self._rendering.depth,
                self._rendering.obstacles.view(np.uint8),
                self._rendering.nearest_depth,
            )
        )
        return Rendering(image, depth, obstacles.view(bool), nearest_depth)

    def capture_image(self, pose: Pose, previous_pose: Pose, interval: float) -> Image:
        """The image from `pose`, for a camera that was at `previous_pose` `interval` [s] earlier."""
        errors = self._errors
        rng = self._rng
        if errors == CameraErrorModel():
            self._rendering = self._renderer.render(self._camera, pose)
            return self._rendering.image
        rendering = self._renderer.render(self._render_camera, pose)
        pose_rate = (np.eye(4) - invert_pose(pose) @ previous_pose) / interval
        camera = self._render_camera
        intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
        image_sum = np.zeros(self._rays.shape, np.float32)
        for time_offset in (-errors.exposure_time / 3, 0.0, errors.exposure_time / 3):
            pixel_map = _compute_rolling_shutter_map(
                self._rays, rendering.depth, pose_rate, intrinsics, errors.readout_time, time_offset
            )
            if not time_offset:
                self._rendering = rendering
                self._pixel_map = pixel_map
            image_sum += cv2.remap(rendering.image, pixel_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        self._log_gain = GAIN_CORRELATION * self._log_gain + rng.normal(
            0, errors.log_gain_stddev * math.sqrt(1 - GAIN_CORRELATION**2)
        )
        noise = self._noise[rng.integers(image_sum.size) :][: image_sum.size].reshape(image_sum.shape)
        image = cv2.addWeighted(image_sum, math.exp(self._log_gain) / 3, noise, errors.noise_stddev, 0, dtype=cv2.CV_8U)
        encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, errors.jpeg_quality])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
