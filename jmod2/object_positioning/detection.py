"""Labelled boxes from a YOLO or a DETR model in ONNX."""

import ast
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import softmax

from jmod2.geometry.array_types import Image
from jmod2.object_positioning.detector_layouts import check_softmax_logits, check_yolo_metadata, select_box_columns
from jmod2.perception.depth_models import (
    IMAGENET_NORMALIZATION,
    NO_NORMALIZATION,
    get_input_size,
    make_input_batch,
    run_model,
)
from jmod2.perception.inference import get_metadata, open_model
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ModelError

DEFAULT_INPUT_SIZE = 640, 640  # px
LETTERBOX_GREY = 114
MIN_YOLO_SCORE = 0.35
MIN_DETR_SCORE = 0.8
NMS_IOU_THRESHOLD = 0.6
MAX_POST_NMS_COUNT = 1000  # rows of a model that ends in non-maximum suppression (NMS)


class Detection(NamedTuple):
    box: tuple[float, float, float, float]  # left, top, right, bottom
    label: str
    score: float


def _read_class_names(path: Path) -> dict[int, str]:
    try:
        names = ast.literal_eval(get_metadata(path).get("names", "{}"))
        return {int(key): str(name) for key, name in (names.items() if isinstance(names, dict) else enumerate(names))}
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ModelError(f"The class names in the metadata of {path} are not a list or a dictionary.") from None


def _convert_to_corners(boxes: Array) -> Array:
    return np.c_[boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2]


def decode_yolo(output: Array, class_count: int) -> tuple[Array, Array, Array]:
    """Corners, scores and classes from the layouts of YOLOv8 and 11, of v5 and v7, and of models that end in NMS."""
    if output.ndim == 2 and output.shape[1] == 7:
        _, *edges, classes, scores = output.T
        return np.transpose(edges), scores, classes.astype(int)
    if output.ndim != 3 or min(output.shape[1:]) < 5:
        raise ModelError(f"An output of the shape {output.shape} is not a YOLO model's.")
    rows = output[0]
    if rows.shape[1] == 6 and len(rows) <= MAX_POST_NMS_COUNT:
        *edges, scores, classes = rows.T
        return np.transpose(edges), scores, classes.astype(int)
    if len(rows) < rows.shape[1]:
        rows = rows.T  # centre and size, and then each class's probability
        probabilities = rows[:, 4:][:, : class_count or None]
    else:  # centre and size, objectness, and then each class's probability
        probabilities = rows[:, 5:][:, : class_count or None] * rows[:, 4:5]
    return _convert_to_corners(rows), probabilities.max(axis=1), probabilities.argmax(axis=1)


def decode_detr(logits: Array, boxes: Array, size: Array) -> tuple[Array, Array, Array]:
    probabilities = softmax(logits[0], axis=1)[:, :-1]
    return _convert_to_corners(boxes[0]) * np.tile(size, 2), probabilities.max(axis=1), probabilities.argmax(axis=1)


class Detector:
    def __init__(self, path: Path) -> None:
        check_yolo_metadata(path)
        self._path = path
        self._class_names = _read_class_names(path)
        self._size = get_input_size(path, DEFAULT_INPUT_SIZE)
        self._is_detr = [output.name for output in open_model(path).get_outputs()][:2] == ["logits", "pred_boxes"]

    def detect_objects(self, image: Image) -> list[Detection]:
        """Boxes in the pixels of an RGB image, best first."""
        size = np.array(self._size)
        image_size = np.array(image.shape[1::-1])
        # DETR takes padding for the edge of the image, and shifts its boxes, so its input is stretched instead.
        scale = size / image_size if self._is_detr else np.full(2, (size / image_size).min())
        resized_size = np.maximum(np.round(image_size * scale).astype(int), 1)
        padding = (size - resized_size) // 2
        letterboxed = np.pad(
            cv2.resize(image, resized_size.tolist()),
            (*np.c_[padding, size - resized_size - padding][::-1], (0, 0)),
            constant_values=LETTERBOX_GREY,
        )
        outputs = [
            output.astype(np.float32)
            for output in run_model(
                self._path, make_input_batch(letterboxed, IMAGENET_NORMALIZATION if self._is_detr else NO_NORMALIZATION)
            )
        ]
        if self._is_detr:
            check_softmax_logits(outputs[0], self._path)
        corners, scores, classes = (
            decode_detr(outputs[0], outputs[1], size)
            if self._is_detr
            else decode_yolo(select_box_columns(outputs[0], self._path), len(self._class_names))
        )
        corners = (corners - np.tile(padding, 2)) / np.tile(scale, 2)
        selected = np.flatnonzero(
            (scores > (MIN_DETR_SCORE if self._is_detr else MIN_YOLO_SCORE)) & np.isfinite(corners).all(axis=1)
        )
        corners = corners[selected].clip(0, image.shape[1::-1] * 2)
        scores = scores[selected]
        classes = classes[selected]
        rectangles = np.c_[corners[:, :2], corners[:, 2:] - corners[:, :2]]
        indices = cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), 0, NMS_IOU_THRESHOLD)
        return [
            Detection(
                tuple((corners[index] - 0.5).tolist()),
                self._class_names.get(classes[index], f"class {classes[index]}"),
                float(scores[index]),
            )
            for index in indices
            if rectangles[index, 2:].min() > 1
        ]
