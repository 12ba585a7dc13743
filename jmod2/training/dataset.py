"""Training samples from the directories that `jmod2 dataset` writes."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from jmod2.geometry.camera import Camera
from jmod2.io.images import MASK_OBSTACLE, MASK_SKY, list_images, read_depth, read_image
from jmod2.perception.inference import get_focal_ratio
from jmod2.perception.obstacles import Obstacle, encode_grid, segment_obstacles
from jmod2.training.augmentation import augment_image
from jmod2_planner.common.arrays import Array


class Frame(NamedTuple):
    image: Array
    depth: Array
    mask: Array
    camera: Camera

    def find_obstacles(self) -> list[Obstacle]:
        """Where depth is sparse, the nearest known value is used."""
        depth = self.depth
        is_obstacle = self.mask == MASK_OBSTACLE
        if np.isnan(depth[is_obstacle]).any():
            depth = depth[tuple(distance_transform_edt(np.isnan(depth), return_distances=False, return_indices=True))]
        return segment_obstacles(depth, is_obstacle)


class Sample(NamedTuple):
    """An image with its targets at half its size. Depth is normalised to the reference focal length."""

    image: Tensor
    log_depth: Tensor
    valid: Tensor
    sky: Tensor
    obstacle: Tensor
    rays: Tensor
    grid: Tensor


class FrameDataset:
    """The frames of some worlds."""

    def __init__(self, directories: list[Path]) -> None:
        cameras = {directory: Camera.from_file(directory / "camera.yaml") for directory in directories}
        self._frames = [
            (path, cameras[directory]) for directory in directories for path in list_images(directory / "rgb")
        ]

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> Frame:
        path, camera = self._frames[index]
        depth, mask = (path.parents[1] / kind / f"{path.stem}.png" for kind in ("depth", "mask"))
        return Frame(read_image(path), read_depth(depth), read_image(mask, cv2.IMREAD_GRAYSCALE), camera)

    def get_sample(self, index: int, rng: np.random.Generator) -> Sample:
        """A frame, augmented and mirrored at random."""
        frame = self[index]
        if rng.random() < 0.5:
            frame = Frame(cv2.flip(frame.image, 1), frame.depth[:, ::-1], frame.mask[:, ::-1], frame.camera)
        focal_ratio = get_focal_ratio(frame.camera)
        half = frame.camera.with_size(frame.camera.width // 2, frame.camera.height // 2)
        # An output pixel covers 2×2 image pixels. A fixed choice among them would shift the maps by half a pixel.
        row, column = rng.integers(2, size=2)
        depth = frame.depth[row::2, column::2]
        mask = frame.mask[row::2, column::2]
        arrays = (
            augment_image(frame.image, rng, rng),
            np.log(np.nan_to_num(depth, nan=1.0) / np.float32(focal_ratio)),
            np.isfinite(depth),
            mask == MASK_SKY,
            mask == MASK_OBSTACLE,
            half.compute_rays().transpose(2, 0, 1).astype(np.float32),
            encode_grid(frame.find_obstacles(), *frame.camera.size, focal_ratio),
        )
        return Sample(*map(torch.from_numpy, arrays))
