import numpy as np
import pytest

from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.ground import segment_ground, summarize_columns
from jmod2_planner.mapping.scan import OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.planning.altitude_band import query_ground
from support import list_voxel_centres, make_terrain_snapshot

LEVEL = (-2, 0), (16, 0)


def estimate_ground(profile, *edits):
    """The ground's height at x = 10 and whether it is known. Each edit is a box's corners and its label."""
    field = DistanceField(0.2, 1.6)
    field.apply_update(make_terrain_snapshot(profile))
    for lower, upper, label in edits:
        keys = pack_keys(np.floor(list_voxel_centres(lower, upper) / 0.2))
        field.set_labels(keys, np.full(len(keys), label, np.int8))
    grid = segment_ground(summarize_columns(field, np.array([-2, -4]), np.array([16, 4])), np.zeros(3))
    return query_ground(grid, 10.0, 0.0)


@pytest.mark.parametrize("slope", [-0.4, -0.2, 0.0, 0.2, 0.4])
def test_follows_a_slope(slope):
    assert estimate_ground(((-2, -2 * slope), (16, 16 * slope))) == (pytest.approx(10 * slope, abs=0.2), True)


@pytest.mark.parametrize(
    "edits",
    [
        pytest.param([((7, -3, 1.2), (13, 3, 4), OCCUPIED)], id="canopy"),
        pytest.param([((6, -4, 0), (16, 4, 2.4), UNKNOWN), ((6, -4, 2.4), (16, 4, 2.6), OCCUPIED)], id="roof"),
        pytest.param([((9.6, -0.8, -2), (11.2, 0.8, -1.8), OCCUPIED)], id="false surface underground"),
    ],
)
def test_other_surfaces_are_not_ground(edits):
    assert estimate_ground(LEVEL, *edits) == (pytest.approx(0, abs=0.2), True)


@pytest.mark.parametrize(("last_mapped_x", "is_known"), [(8.8, True), (6.4, False)])
def test_ground_is_extrapolated_only_a_short_distance(last_mapped_x, is_known):
    assert estimate_ground(LEVEL, ((last_mapped_x, -4, 0), (16, 4, 1), UNKNOWN))[1] == is_known


def test_unmapped_ground_continues_a_descent():
    field = DistanceField(0.2, 1.6)
    field.apply_update(make_terrain_snapshot(((-6, 1.2), (4, -0.8))))
    columns = summarize_columns(field, np.array([-6, -4]), np.array([16, 4]))
    grid = segment_ground(columns, np.zeros(3), extends_descent=True)
    assert query_ground(grid, 10.0, 0.0)[0] == pytest.approx(-2, abs=0.3)


def test_ground_is_not_extrapolated_over_an_observed_cliff():
    assert not estimate_ground(((-2, 0), (8.8, 0), (8.81, -5), (16, -5)))[1]
