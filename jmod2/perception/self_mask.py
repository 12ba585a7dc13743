"""The parts of every frame that show the vehicle itself, such as propellers and legs."""

from pathlib import Path

import cv2
import numpy as np

from jmod2.geometry.rectifier import Rectifier
from jmod2.perception.depth_models import fit_rectifier
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.file_io import read_bytes

BLACK = 8  # grey levels
DILATION_SIZE = 7  # px at half size; the matching windows in this square around a masked pixel would touch it


class SelfMask:
    """`hidden` marks the pixels of the depth map that the vehicle hides."""

    def __init__(self, path: Path, rectifier: Rectifier) -> None:
        image = cv2.imdecode(np.frombuffer(read_bytes(path) + b"\0", np.uint8), cv2.IMREAD_GRAYSCALE)
        if image is None:
            raise InputError(f"The mask {path} is damaged or is not an image. Use JPEG or PNG.")
        try:
            fitted = fit_rectifier(rectifier, image)
        except InputError:
            raise InputError(
                f"The mask {path} does not have the shape of the camera's images. Paint it on one."
            ) from None
        covered = fitted.rectify_image(np.where(image < BLACK, 255, 0).astype(np.uint8))[..., 0]
        self._covered = covered > 0
        self.hidden = (
            cv2.dilate(cv2.resize(covered, None, fx=0.5, fy=0.5), np.ones((DILATION_SIZE, DILATION_SIZE), np.uint8)) > 0
        )
        self.hidden_cells = cv2.resize(self.hidden.astype(np.float32), None, fx=0.5, fy=0.5) > 0

    def fill_masked(self, image: Array) -> Array:
        """The image with its own mean colour in place of the vehicle, which then matches nothing."""
        image[self._covered] = cv2.mean(image)[:3]
        return image
