import numba
import pytest

from jmod2_planner.common.bits import count_leading_zeros, count_trailing_zeros


@numba.njit
def count_zeros(value):
    return count_leading_zeros(value), count_trailing_zeros(value)


@pytest.mark.parametrize(("value", "expected"), [(0, (64, 64)), (1, (63, 0)), (0b101000, (58, 3)), (-(2**63), (0, 63))])
def test_counts_the_zeros_at_each_end(value, expected):
    assert count_zeros(value) == expected
