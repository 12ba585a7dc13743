"""Depth and obstacle boxes as images."""

import math

import cv2
import numpy as np

from jmod2.geometry.array_types import DepthMap, Image
from jmod2.perception.obstacles import Obstacle

NEAR_DEPTH = 0.5  # m, drawn red
FAR_DEPTH = 40.0  # m, drawn blue
PREVIEW_WIDTH = 480  # px
FONT_SCALE = 0.42
SKY_COLOUR = (205, 225, 245)
UNKNOWN_COLOUR = (60, 60, 60)
BOX_COLOUR = (255, 220, 0)
_COLOUR_MAP = cv2.applyColorMap(np.arange(254, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)[..., ::-1]
_PALETTE = np.vstack([_COLOUR_MAP, [[UNKNOWN_COLOUR], [SKY_COLOUR]]]).astype(np.uint8)


def draw_label(
    image: Image, text: str, origin: tuple[int, int], colour: tuple[int, int, int] = (255, 255, 255)
) -> None:
    """Draw `text` on a darkened background, with its bottom left corner at `origin`."""
    width, height = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, 1)[0]
    image[max(origin[1] - height - 2, 0) : origin[1] + 4, max(origin[0] - 2, 0) : origin[0] + width + 2] //= 3
    cv2.putText(image, text, origin, cv2.FONT_HERSHEY_SIMPLEX, FONT_SCALE, colour, 1, cv2.LINE_AA)


def colourize_depth(depth: DepthMap) -> Image:
    """Red at 0.5 m to blue at 40 m, on a log scale."""
    log_inverse_depth = np.log(FAR_DEPTH / np.fmax(np.fmin(depth, FAR_DEPTH), NEAR_DEPTH)) * (
        253 / math.log(FAR_DEPTH / NEAR_DEPTH)
    )
    palette_indices = np.where(np.isfinite(depth), log_inverse_depth.astype(np.uint8), np.isinf(depth) + np.uint8(254))
    return cv2.LUT(cv2.cvtColor(palette_indices, cv2.COLOR_GRAY2RGB), _PALETTE)


def draw_boxes(image: Image, obstacles: list[Obstacle], width: int = PREVIEW_WIDTH) -> Image:
    """`image` resized to `width`, with each obstacle's box and distance."""
    scale = width / image.shape[1]
    annotated_image = cv2.resize(image, (width, max(round(image.shape[0] * scale), 1)))
    annotated_image = (
        annotated_image if annotated_image.ndim == 3 else cv2.cvtColor(annotated_image, cv2.COLOR_GRAY2RGB)
    )
    for obstacle in obstacles:
        left, top, right, bottom = (round((edge + 0.5) * scale) for edge in obstacle.box)
        cv2.rectangle(annotated_image, (left, top), (right - 1, bottom - 1), BOX_COLOUR)
        draw_label(annotated_image, f"{obstacle.distance:.1f} m", (left + 3, top + 14), BOX_COLOUR)
    return annotated_image


def draw_preview(image: Image, depth: DepthMap, obstacles: list[Obstacle], width: int = PREVIEW_WIDTH) -> Image:
    """The image with its boxes, beside the depth."""
    annotated_image = draw_boxes(image, obstacles, width)
    if depth.shape[1] > width:
        depth = cv2.resize(depth, annotated_image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.hstack(
        [
            annotated_image,
            cv2.resize(colourize_depth(depth), annotated_image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT),
        ]
    )
