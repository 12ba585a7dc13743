import numpy as np
import pytest

from jmod2.perception.numerics import select_by_rank, solve_in_place


@pytest.mark.parametrize("size", [1, 3, 11])
def test_the_solution_equals_numpys_when_the_unknowns_differ_in_scale(size):
    rng = np.random.default_rng(size)
    jacobian = rng.normal(size=(30, size)) * np.geomspace(1e-3, 1e3, size)
    system = np.c_[jacobian.T @ jacobian, rng.normal(size=size)]
    expected = np.linalg.solve(system[:, :-1], system[:, -1])
    solve_in_place(system)
    assert system[:, -1] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("system", [[[1, 1, 1], [1, 1, 2]], [[1, 0, np.nan], [0, 1, 2]]])
def test_a_singular_or_non_finite_system_is_an_error(system):
    with pytest.raises(np.linalg.LinAlgError):
        solve_in_place(np.array(system, float))


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_each_rank_is_selected_among_repeated_values(count):
    values = np.random.default_rng(count).integers(count, size=count).astype(float)
    assert [select_by_rank(values.copy(), rank) for rank in range(count)] == sorted(values)
