import numpy as np
import pytest

from jmod2.evaluation.metrics import compute_confidence_metrics, compute_depth_metrics
from jmod2.evaluation.paper_metrics import MetricAccumulator, match_detections
from jmod2.perception.obstacles import Obstacle

TRUTH = np.array([2.0, 4.0, 20.0, 10.0, 50.0, np.nan])
DEPTH = np.array([2.2, 2.0, np.nan, 10.0, 1.0, 1.0])


def test_depth_metrics_match_a_worked_example():
    expected = {"abs_rel": (0.1 + 0.5 + 1) / 4, "delta1": 0.5, "rmse": np.sqrt((0.04 + 4 + 400) / 4)}
    assert compute_depth_metrics(DEPTH, TRUTH) == pytest.approx(expected)


def test_confidence_metrics_match_a_worked_example():
    confidence = np.array([0.9, 0.9, 0.0, 0.9, 0.9, 0.9])
    assert compute_confidence_metrics(DEPTH, confidence, TRUTH) == pytest.approx({"confident": 0.75, "right": 2 / 3})


def test_a_true_box_matches_at_most_one_detection():
    def make_box(left):
        return Obstacle((left, 0, left + 10, 10), 1, 5, 0)

    assert match_detections([make_box(0), make_box(1), make_box(57)], [make_box(0), make_box(50)]) == pytest.approx([1])


def test_paper_depth_metrics_match_a_worked_example():
    accumulator = MetricAccumulator()
    accumulator.add_frame(np.array([4.0, 4.0, np.inf, 10.0, 7.0]), [], np.array([2.0, 4.0, 60.0, np.inf, np.nan]), None)
    # The log errors are ln 2, 0, 0 and -2 ln 2.
    expected = {"full_rmse": np.sqrt((4 + 900) / 4), "scale_invariant": np.log(2) ** 2 * (5 / 4 - 1 / 16)}
    assert accumulator.compute_metrics() == pytest.approx(expected)


def test_paper_obstacle_metrics_match_a_worked_example():
    truth = np.full((10, 30), 30.0)
    accumulator = MetricAccumulator()
    truth[:, :4] = (3, 3, 5, 5)
    truth[:, 10:14] = 10
    truth[:, 20:24] = 15
    depth = truth.copy()
    depth[:, :4] = 6
    depth[:, 10:14] = (7, 7, 11, 11)
    half_box = Obstacle((-0.5, -0.5, 3.5, 4.5), 0.9, 5, 3)
    false_positive = Obstacle((25, 0, 29, 9), 0.8, 12, 1)
    accumulator.add_frame(depth, [half_box, false_positive], truth, np.ones(truth.shape, bool))
    expected = {"obstacle_mean": np.sqrt((4 + 1) / 3), "obstacle_variance": np.sqrt((1 + 16) / 3)}
    expected |= {"detection_mean": np.sqrt((1 + 9) / 2), "detection_variance": np.sqrt((4 + 1) / 2)}
    expected |= {"iou": 0.5, "precision": 1 / 2, "recall": 1 / 3}
    assert {name: accumulator.compute_metrics()[name] for name in expected} == pytest.approx(expected)


def test_weighted_obstacle_error_ignores_outlines_and_thin_obstacles():
    truth = np.full((20, 60), np.inf)
    truth[2:12, 2:12] = 5
    truth[2:18, 20:36] = 10
    truth[:, 50:54] = 3
    depth = np.full(truth.shape, np.inf)
    depth[4:10, 4:10] = 7
    depth[4:16, 22:34] = (8, 11) * 6
    accumulator = MetricAccumulator()
    accumulator.add_frame(depth, [], truth, np.isfinite(truth))
    assert accumulator.compute_metrics()["obstacle_weighted"] == pytest.approx((36 * 2 + 144 * 0.5) / (36 + 144))
