import numpy as np
import pytest

from jmod2 import Error
from jmod2.object_positioning.detection import Detector
from support import write_model

IMAGE = np.zeros((640, 640, 3), np.uint8)


@pytest.mark.parametrize(
    ("column_count", "metadata"),
    [
        (38, {"task": "segment", "end2end": "True"}),
        (57, {"task": "pose", "end2end": "True"}),
        (38, {"task": "segment", "args": "{'batch': 1, 'nms': True}"}),
    ],
)
def test_masks_and_keypoints_after_a_box_are_ignored(column_count, metadata, tmp_path):
    output = np.zeros((1, 300, column_count))
    output[0, 0] = 200, 220, 280, 420, 0.9, 1, *np.full(column_count - 6, 3.0)
    path = write_model(tmp_path / "yolo.onnx", (640, 640), {"output0": output}, names="['cat', 'person']", **metadata)
    (detection,) = Detector(path).detect_objects(IMAGE)
    assert detection.box == pytest.approx((199.5, 219.5, 279.5, 419.5))
    assert detection.label == "person"


@pytest.mark.parametrize(
    ("outputs", "metadata", "expected_error"),
    [
        ({"output0": np.zeros((1, 300, 7))}, {"task": "obb"}, "task=obb"),
        ({"output0": np.zeros((1, 300, 84))}, {"description": "Ultralytics rtdetr-l model"}, "RT-DETR"),
        ({"logits": np.full((1, 300, 80), -4.0), "pred_boxes": np.zeros((1, 300, 4))}, {}, "sigmoid"),
    ],
)
def test_an_output_with_another_meaning_is_refused(outputs, metadata, expected_error, tmp_path):
    with pytest.raises(Error, match=expected_error):
        Detector(write_model(tmp_path / "model.onnx", (640, 640), outputs, **metadata)).detect_objects(IMAGE)
