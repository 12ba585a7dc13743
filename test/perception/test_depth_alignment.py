import numpy as np
import pytest

from jmod2.perception.depth_alignment import fit_scale_shift


@pytest.mark.parametrize("seed", range(5))
def test_scale_and_shift_tolerate_25_percent_outliers(seed):
    rng = np.random.default_rng(seed)
    depth = rng.uniform(1, 12, 20)
    inverse_depth = (1 / depth - 0.03) * 700
    measured = depth * np.r_[rng.choice([0.4, 2.2], 5), np.ones(15)]
    assert fit_scale_shift(inverse_depth, measured, True).compute_depth(inverse_depth) == pytest.approx(depth, rel=0.01)
    assert fit_scale_shift(inverse_depth[-2:], depth[-2:], True)[:2] == pytest.approx((1 / 700, 0.03))
    assert not fit_scale_shift(rng.random(300), np.exp(rng.uniform(0, 4, 300)), True).has_consensus


@pytest.mark.parametrize(("with_shift", "shift"), [(True, 0.03), (False, 0.0)])
def test_a_dense_fit_recovers_scale_and_shift_and_counts_its_inliers(with_shift, shift):
    rng = np.random.default_rng(0)
    depth = rng.uniform(1, 12, 5000)
    measured = depth * rng.lognormal(0, 0.02, 5000) * rng.choice([0.4, 1, 2.2], 5000, p=[0.1, 0.8, 0.1])
    fit = fit_scale_shift((1 / depth - shift) * 700, measured, with_shift)
    assert fit.scale == pytest.approx(1 / 700, rel=0.01)
    assert fit.shift == pytest.approx(shift, abs=0.002)
    assert fit.consensus == pytest.approx(0.8, abs=0.04)
