import numpy as np
import pytest

from jmod2_planner import OccupancyMap, Scan
from jmod2_planner.mapping.scan import (
    CLEARS,
    FREE,
    HITS,
    INVALIDATES,
    LOW_PRECISION,
    OCCUPIED,
    PREDICTED,
    RETRACTS,
    UNKNOWN,
)

ORIGIN = np.array([0.1, 0.1, 2.1])


def integrate_frames(frames, distances):
    """Each frame lists the lengths and types of rays along x. Returns the labels at `distances`."""
    grid = OccupancyMap()
    for frame in frames:
        lengths, ray_types = np.transpose(frame)
        grid.integrate_scan(Scan(ORIGIN + np.outer(lengths, (1, 0, 0)), ray_types.astype(np.uint8), 0.0, ORIGIN), 15.0)
    return grid.labels(ORIGIN + np.outer(distances, (1, 0, 0))).tolist()


def test_invalidation_outweighs_a_passing_ray_and_leaves_obstacles():
    frames = [[(5, CLEARS | HITS)], [(5, CLEARS), (2, HITS | INVALIDATES), (5, HITS | INVALIDATES)]]
    assert integrate_frames(frames, (1, 2, 5)) == [FREE, UNKNOWN, OCCUPIED]


@pytest.mark.parametrize(("ray_type", "expected"), [(LOW_PRECISION, OCCUPIED), (PREDICTED, FREE)])
def test_two_low_precision_hits_outweigh_the_rays_that_pass_a_twig(ray_type, expected):
    assert integrate_frames([[(9, CLEARS)]] * 9 + [[(9, CLEARS), (5, HITS | ray_type)]] * 2, [5]) == [expected]


def test_a_low_precision_hit_in_unknown_space_can_be_retracted():
    assert integrate_frames([[(5, HITS | LOW_PRECISION)]] * 3, [5]) == [OCCUPIED]
    assert integrate_frames([[(5, HITS | LOW_PRECISION)]] * 3 + [[(7, RETRACTS)]], [5]) == [UNKNOWN]


@pytest.mark.parametrize(
    ("hit_count", "retraction_count", "expected"), [(1, 2, OCCUPIED), (1, 3, UNKNOWN), (2, 30, OCCUPIED)], ids=str
)
def test_three_retractions_remove_a_single_hit_and_none_removes_two(hit_count, retraction_count, expected):
    assert integrate_frames([[(5, HITS)]] * hit_count + [[(7, RETRACTS)]] * retraction_count, [5]) == [expected]
