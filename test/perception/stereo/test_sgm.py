import numpy as np
import pytest

from jmod2.perception.stereo.sgm import (
    HORIZONTAL_JUMP_PENALTIES,
    SMALL_STEP_PENALTY,
    VERTICAL_JUMP_PENALTIES,
    aggregate_costs,
)
from jmod2.perception.stereo.zncc_cost import PLANES, UNIT


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shape", "jump_penalties"), [((1, 3), HORIZONTAL_JUMP_PENALTIES), ((3, 1), VERTICAL_JUMP_PENALTIES)]
)
def test_along_one_line_the_costs_are_the_min_marginals_of_an_exhaustive_search(shape, jump_penalties, seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(UNIT, size=(PLANES, 3), dtype=np.int16)
    grey = rng.integers(60, size=3)
    planes = np.indices((PLANES,) * 3)
    energy = sum(costs[planes[pixel], pixel] for pixel in range(3))
    for step, penalty in zip(np.abs(np.diff(planes, axis=0)), jump_penalties[np.abs(np.diff(grey))], strict=True):
        energy = energy + np.select([step == 0, step == 1], [0, min(SMALL_STEP_PENALTY, penalty)], penalty)
    expected = np.transpose([energy.min(axis=other_pixels) for other_pixels in ((1, 2), (0, 2), (0, 1))])
    # Each of the four paths counts a pixel's own cost, and each subtracts a constant.
    marginals = (
        aggregate_costs(costs.reshape(PLANES, *shape), np.uint8(grey).reshape(shape)).reshape(PLANES, 3) - 3 * costs
    )
    np.testing.assert_array_equal(marginals - marginals.min(axis=0), expected - expected.min(axis=0))


def test_a_textureless_region_takes_the_plane_of_its_surroundings():
    costs = np.full((PLANES, 12, 20), UNIT // 2, np.int16)
    costs[7] = 0
    costs[:, 4:8, 6:14] = np.random.default_rng(0).integers(UNIT // 2, UNIT // 2 + 10, (PLANES, 4, 8))
    assert (aggregate_costs(costs, np.zeros((12, 20), np.uint8)).argmin(axis=0) == 7).all()
