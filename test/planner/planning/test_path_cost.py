import pytest

from jmod2_planner.planning.path_cost import PathConstraints, compute_required_clearance


@pytest.mark.parametrize(("start_clearance", "expected"), [(0.2, 0.38), (0.5, 0.525)])
def test_the_required_clearance_grows_sooner_from_deep_inside_the_padding(start_clearance, expected):
    constraints = PathConstraints(0.7, (-9.0,) * 3, (9.0,) * 3, (0.0,) * 3, start_clearance)
    assert compute_required_clearance(constraints, (0.6, 0.0, 0.0)) == pytest.approx(expected)
