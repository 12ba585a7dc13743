"""Detectors whose outputs have the shape of a supported model's, but another meaning."""

from pathlib import Path

import numpy as np

from jmod2.perception.inference import get_metadata
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import ModelError

AXIS_ALIGNED_TASKS = ("detect", "segment", "pose")  # of Ultralytics
POST_NMS_COLUMN_COUNT = 6  # the corners, the score and the class; mask coefficients or keypoints may follow
MIN_SOFTMAX_LOGIT = -1.0  # of the median query's best class


def check_yolo_metadata(path: Path) -> None:
    metadata = get_metadata(path)
    if (task := metadata.get("task", "detect")) not in AXIS_ALIGNED_TASKS:
        raise ModelError(f"{path} has task={task}. A detector needs one of {', '.join(AXIS_ALIGNED_TASKS)}.")
    if "rtdetr" in metadata.get("description", "").lower().replace("-", ""):
        raise ModelError(f"{path} is an RT-DETR model, which is not supported. Use YOLO or DETR.")


def select_box_columns(output: Array, path: Path) -> Array:
    """A YOLO model's output, without the columns that follow the box if the metadata says that it needs no NMS."""
    metadata = get_metadata(path)
    is_post_nms = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
    return output[..., :POST_NMS_COLUMN_COUNT] if is_post_nms else output


def check_softmax_logits(logits: Array, path: Path) -> None:
    """DETR has a class for "no object". Its sigmoid variants have none, so all logits of an empty query are low."""
    if np.median(logits.max(axis=-1)) < MIN_SOFTMAX_LOGIT:
        raise ModelError(f"{path} scores its classes by sigmoid, as RT-DETR does. Only DETR's softmax is supported.")
