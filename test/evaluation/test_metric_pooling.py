import numpy as np
import pytest

from jmod2.evaluation.paper_metrics import MetricAccumulator
from jmod2.perception.obstacles import segment_obstacles


def test_merged_accumulators_equal_one_accumulator_of_all_frames():
    rng = np.random.default_rng(0)
    whole = MetricAccumulator()
    parts = [MetricAccumulator(), MetricAccumulator()]
    for index, part_index in enumerate((0, 0, 0, 1)):
        truth = rng.uniform(2, 15, (20, 40))
        depth = truth * rng.uniform(0.5, 2)
        mask = np.zeros(truth.shape, bool)
        mask[:, : 10 + 5 * index] = True
        detections = segment_obstacles(depth, np.roll(mask, 9, axis=1))
        for accumulator in (whole, parts[part_index]):
            accumulator.add_frame(depth, detections, truth, mask)
    expected = whole.compute_metrics()
    assert len(expected) == 10
    assert MetricAccumulator.from_parts(parts).compute_metrics() == pytest.approx(expected)
