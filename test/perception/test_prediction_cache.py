import cv2
import numpy as np
import pytest

from jmod2 import Perception
from jmod2.evaluation.metrics import compute_depth_metrics
from jmod2.perception.fusion import MIN_PRIOR_SKY_PROBABILITY
from jmod2.perception.inference import Prediction
from jmod2.perception.prediction_cache import MAX_AGE, PredictionCache
from support import CAMERA, make_camera_pose

GRID = CAMERA.with_size(128, 80)


def get_grid_depth(view):
    return cv2.resize(view[1], GRID.size, interpolation=cv2.INTER_NEAREST_EXACT).clip(0, 60).astype(np.float32)


def make_cache(view):
    """A cache of a prediction that equals the true depth of `view`, at stamp 0."""
    depth = get_grid_depth(view)
    cache = PredictionCache(GRID)
    cache.store_prediction(Prediction(depth, np.zeros_like(depth), np.zeros_like(depth)), depth, view[2], 0.0)
    return cache


def test_warped_depth_equals_the_depth_from_the_new_pose(views):
    truth = get_grid_depth(views[3])
    warped = make_cache(views[0]).warp_prediction(views[3][2], 0.1).depth
    stale_error = compute_depth_metrics(get_grid_depth(views[0]), truth)["abs_rel"]
    assert compute_depth_metrics(warped, truth)["abs_rel"] < stale_error / 2


def test_sky_is_possible_only_where_the_cached_frame_does_not_show_the_scene(views):
    sky = make_cache(views[0]).warp_prediction(make_camera_pose((0, 0, 1.6), pitch=0.0), 0.1).sky
    assert sky[:5].min() > MIN_PRIOR_SKY_PROBABILITY
    assert sky[20:, 5:-5].max() == 0


@pytest.mark.parametrize("stamp", [-0.01, MAX_AGE])
def test_a_prediction_is_not_reused_outside_its_lifetime(views, stamp):
    assert make_cache(views[0]).warp_prediction(views[0][2], stamp) is None


@pytest.mark.parametrize("yaw", [0.4, np.pi])
def test_a_prediction_is_not_reused_after_a_turn(views, yaw):
    assert make_cache(views[0]).warp_prediction(make_camera_pose((0, 0, 1.6), yaw, 0.1), 0.1) is None


def test_the_network_runs_on_every_second_frame_at_10_hz(views, monkeypatch):
    perception = Perception(CAMERA)
    predict = perception.model.predict
    predicted_indices = []
    for index, (image, _, pose) in enumerate(views):
        monkeypatch.setattr(
            perception.model, "predict", lambda *images, i=index: predicted_indices.append(i) or predict(*images)
        )
        perception.observe(image, pose, index / 10)
    assert np.diff(predicted_indices)[-2:].tolist() == [2, 2]
