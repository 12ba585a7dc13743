import numpy as np
import pytest

from jmod2_planner.trajectory.deflection import MAX_DEFLECTION, deflect_path

PATH = np.linspace((0, 0, 2), (8, 0, 2), 41)


def test_risks_on_opposite_sides_cancel():
    assert deflect_path(PATH, np.array([(2, 0.3, 2), (2, -0.3, 2)])) == pytest.approx(PATH)


def test_a_risk_below_raises_the_path():
    assert deflect_path(PATH, np.tile((2, 0, 1.7), (10, 1)))[10] == pytest.approx((2, 0, 2.3), abs=0.05)


@pytest.mark.parametrize("seed", range(10))
def test_a_deflection_is_bounded_and_keeps_both_ends(seed):
    rng = np.random.default_rng(seed)
    path = np.cumsum(rng.normal((0.2, 0, 0), 0.05, (rng.integers(2, 40), 3)), axis=0)
    risks = path[rng.integers(len(path), size=30)] + rng.normal(0.2, 0.2, (30, 3))
    distances = np.linalg.norm(deflect_path(path, risks) - path, axis=1)
    assert distances.max() <= MAX_DEFLECTION
    assert distances[[0, -1]].tolist() == [0, 0]


def test_a_risk_above_does_not_lower_the_path():
    assert deflect_path(PATH, np.tile((2, 0, 2.3), (10, 1))) == pytest.approx(PATH)
