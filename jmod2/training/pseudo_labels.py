"""A user's own recording as worlds to train on."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from jmod2.config import Config
from jmod2.evaluation.metrics import CONFIDENCE_THRESHOLD
from jmod2.evaluation.offline_evaluation import read_true_depth, run_perception
from jmod2.geometry.camera import Camera
from jmod2.io.frames import Frame
from jmod2.training.generate import SIZE, write_frame
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

FRAMES_PER_WORLD = 4
# A frame is left out unless this fraction of it has a depth.
MIN_DEPTH_FRACTION = 0.01


def _sample_crop(camera: Camera, rng: np.random.Generator) -> Camera:
    """A random part of the view that has the network's size, and is as large as it can be."""
    scale = max(SIZE[0] / camera.width, SIZE[1] / camera.height)
    scaled = camera.with_size(round(camera.width * scale), round(camera.height * scale))
    left, top = rng.integers(np.subtract(scaled.size, SIZE) + 1).tolist()
    return replace(scaled, width=SIZE[0], height=SIZE[1], cx=scaled.cx - left, cy=scaled.cy - top)


def _remap_values(values: Array, pixels: Array, interpolation: int = cv2.INTER_NEAREST) -> Array:
    return cv2.remap(values, pixels.astype(np.float32), None, interpolation, borderMode=cv2.BORDER_REPLICATE)


def write_pseudo_labels(frames: Iterable[Frame], output_directory: Path) -> None:
    """Write frames with their own depth, or else with what parallax measured. The masks are perception's."""
    temporary_path = output_directory.with_name(f".{output_directory.name}")
    rng = np.random.default_rng(0)
    frame_count = 0
    previous_perception = None
    shutil.rmtree(temporary_path, ignore_errors=True)
    for frame, view, perception in run_perception(frames, Config()):
        rectifier = perception.rectifier
        if frame_count % FRAMES_PER_WORLD == 0 or perception is not previous_perception:
            crop = _sample_crop(rectifier.camera, rng)
            world = temporary_path / f"{frame_count:06}"
            previous_perception = perception
        rays = crop.compute_rays()
        grid_pixels = view.camera.project_points(rays)
        estimated_depth = _remap_values(view.depth, grid_pixels)
        if frame.truth:
            depth = _remap_values(read_true_depth(frame), rectifier.source.project_points(rays))
        else:
            depth = _remap_values(
                np.where(view.measured & (view.confidence > CONFIDENCE_THRESHOLD), view.depth, np.nan), grid_pixels
            )
        if np.isfinite(depth).mean() >= MIN_DEPTH_FRACTION and not np.isnan(estimated_depth).all():
            image = _remap_values(
                rectifier.rectify_image(frame.image), rectifier.camera.project_points(rays), cv2.INTER_LINEAR
            )
            depth[np.isnan(depth) & np.isinf(estimated_depth)] = np.inf
            crop.save(world / "camera.yaml")
            write_frame(world, frame_count, image, depth, _remap_values(view.solid.view(np.uint8), grid_pixels) > 0)
            frame_count += 1
    if frame_count <= FRAMES_PER_WORLD:
        raise InputError(
            f"Only {frame_count} frames have a depth to learn from. Give true depth, or poses of a camera that moves."
        )
    temporary_path.rename(output_directory)
