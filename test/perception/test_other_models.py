import json

import cv2
import numpy as np
import pytest

from jmod2 import Config, Error, Locator, Perception
from jmod2.evaluation.metrics import compute_depth_metrics
from jmod2.object_positioning.detection import Detector
from support import CAMERA, write_model


def pad_rows(rows, count):
    return np.vstack([rows, np.zeros((count - len(rows), len(rows[0])))])[None]


# A 320×200 image is scaled by 2 and padded by 120 rows. The box has the columns 100 to 140 and the rows 50 to 150.
LAYOUTS = {
    "v8": {
        "output0": pad_rows([[240, 320, 80, 200, 0.1, 0.9], [242, 320, 80, 200, 0.1, 0.8]], 8400).transpose(0, 2, 1)
    },
    "v5": {"output0": pad_rows([[240, 320, 80, 200, 0.9, 0.1, 1.0], [50, 320, 80, 200, 0.1, 0.1, 1.0]], 25200)},
    "v7": {"output": [[0, 200, 220, 280, 420, 1, 0.9]]},
    "v10": {"output0": pad_rows([[200, 220, 280, 420, 0.9, 1]], 300)},
    "detr": {
        "logits": np.log([[[0.05, 0.9, 0.05], [0.1, 0.1, 0.8]]]),
        "pred_boxes": [[[0.375, 0.5, 0.125, 0.5]] * 2],  # of the image, which is stretched and not padded
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_detectors_layout_gives_the_same_labelled_box(layout, tmp_path):
    path = write_model(tmp_path / "detector.onnx", (640, 640), LAYOUTS[layout], names="{0: 'cat', 1: 'person'}")
    (detection,) = Detector(path).detect_objects(np.zeros((200, 320, 3), np.uint8))
    assert (*detection.box, detection.score) == pytest.approx((99.5, 49.5, 139.5, 149.5, 0.9))
    assert detection.label == "person"


def test_a_cuboid_lies_on_the_object_and_not_on_the_background_in_its_box(views, tmp_path):
    path = write_model(tmp_path / "yolo.onnx", (640, 640), LAYOUTS["v10"])
    reference = np.full((200, 320), 20.0)
    reference[55:148, 112:128] = 5.0
    (cuboid,) = Locator(CAMERA, reference, detector=path).observe(views[0][0]).objects
    assert cuboid.label == "class 1"
    assert cuboid.center[2] == pytest.approx(5.15, abs=0.1)
    assert cuboid.size[1] < 0.5


@pytest.mark.parametrize("model_kind", ["midas-small", "adabins"])
def test_a_third_party_depth_model_is_scaled_by_motion_stereo(model_kind, views, tmp_path):
    truth = cv2.resize(np.minimum(views[-1][1], 80), (256, 256), interpolation=cv2.INTER_NEAREST)
    path = write_model(
        tmp_path / "depth.onnx", (256, 256), {"depth": (900 / truth + 40 if "midas" in model_kind else truth / 3)[None]}
    )
    perception = Perception(CAMERA, Config(perception={"model": str(path), "model_kind": model_kind}))
    for step, (image, _, pose) in enumerate(views[-3:]):
        view = perception.observe(image, pose, step / 10)
    assert compute_depth_metrics(perception.rectifier.restore_map(view.depth), views[-1][1])["delta1"] > 0.88
    with pytest.raises(Error, match="model_kind"):
        Perception(CAMERA, Config(perception={"model": str(path)}))


def test_eval_compares_models_after_alignment(views, recording, tmp_path, run_command):
    exact = {"depth": (900 / np.minimum(views[0][1], 80) + 40)[None]}
    path = write_model(tmp_path / "exact.onnx", (320, 200), exact, jmod2_kind="midas-large")
    assert "RMSE" in run_command("eval", recording, "--compare", path, "--out", tmp_path / "scores.json")
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert len(scores["jmod2"]) == 8
    assert scores[str(path)][0]["abs_rel"] < 0.1
    assert scores[str(path)][0]["rmse"] < scores["jmod2"][0]["rmse"]
    assert (tmp_path / "scores-cdf.png").exists()
