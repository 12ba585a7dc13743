import math

import numpy as np
import pytest
from scipy.ndimage import label

from jmod2_planner import MapUpdate
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import OCCUPIED
from jmod2_planner.mapping.voxel_hash import pack_keys
from jmod2_planner.planning.block_astar import search_block_astar
from jmod2_planner.planning.path_cost import PathConstraints, compute_path_cost
from support import list_voxel_centres

LOWER = (-3.0, -2.2, 0.4)
UPPER = (3.4, 2.0, 2.6)


@pytest.mark.parametrize("seed", range(4))
def test_finds_a_collision_free_path_exactly_when_the_voxels_are_connected(seed):
    rng = np.random.default_rng(seed)
    points = list_voxel_centres(LOWER, UPPER)
    field = DistanceField(0.2, 1.0)
    keys = pack_keys(np.floor(points[rng.random(len(points)) < 0.06] / 0.2))
    field.apply_update(MapUpdate(0, 0.0, 0.2, keys, np.full(len(keys), OCCUPIED, np.int8)))
    components = label((field.query_points(points)[0] >= 0.15).reshape(32, 21, 11))[0].ravel()
    outcomes = set()
    for start_index, goal_index in rng.choice(np.flatnonzero(components), (60, 2)):
        start = tuple(points[start_index])
        goal = tuple(points[goal_index])
        constraints = PathConstraints(0.15, LOWER, UPPER, start, math.inf)
        path = search_block_astar(field.view, constraints, start, goal)
        outcomes.add(len(path) > 0)
        assert (len(path) > 0) == (components[start_index] == components[goal_index])
        if len(path):
            assert np.allclose(path[[0, -1]], [start, goal])
            assert compute_path_cost(field.view, constraints, path) < math.inf
            assert (path > LOWER).all()
            assert (path < UPPER).all()
    assert outcomes == {True, False}


def test_starts_on_the_upper_limit_and_passes_a_gap_that_is_exactly_wide_enough():
    points = list_voxel_centres((0, -2.2, 0), (0.2, 2.2, 3.2))
    field = DistanceField(0.2, 1.0)
    keys = pack_keys(np.floor(points[np.abs(points[:, 1] - 0.1) > 0.5] / 0.2))
    field.apply_update(MapUpdate(0, 0.0, 0.2, keys, np.full(len(keys), OCCUPIED, np.int8)))
    constraints = PathConstraints(0.4, LOWER, UPPER, (-2.0, 1.0, UPPER[2]), math.inf)
    path = search_block_astar(field.view, constraints, constraints.start, (2.0, 1.0, 1.0))
    assert len(path)
    assert path[:, 2].max() <= UPPER[2]
    assert compute_path_cost(field.view, constraints, path) < math.inf
