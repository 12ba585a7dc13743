import numpy as np
import pytest

from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.planning.elastic_band import smooth_path
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.polyline import resample_path
from support import compute_box_distances, make_map_snapshot


def compute_turn_angles(path):
    directions = np.diff(resample_path(path, 0.5), axis=0)
    return np.linalg.norm(np.diff(directions / np.linalg.norm(directions, axis=1, keepdims=True), axis=0), axis=1)


@pytest.mark.parametrize("seed", range(5))
def test_smooths_a_corner_into_a_curve_tangent_to_the_velocity(seed):
    rng = np.random.default_rng(seed)
    shift = np.array([5000.0 * seed, 0, 0])
    x = rng.integers(6, 10)
    side = rng.choice([-1, 1])
    trunk = (shift + (x, -0.2, 0), shift + (x + 0.4, 0.2, 7))
    field = DistanceField(0.2, 1.6)
    field.apply_update(make_map_snapshot(shift + (-2, -6, 0), shift + (18, 6, 7), trunk))
    path = shift + np.array([(0, 0, 2), (x, 1.2 * side, 2), (16, -2 * side, 2)])
    constraints = PathConstraints(
        0.7, (-1e5, -9.0, 1.0), (1e5, 9.0, 5.0), tuple(path[0]), 1.6, cost_radius=1.6, obstacle_cost=2.0
    )
    curve = smooth_path(field.view, constraints, path, 30, np.array([5.0, 0, 0]), 5.5, 5.0)
    assert curve[[0, -1]] == pytest.approx(path[[0, -1]])
    assert abs(curve[1, 1]) < 0.05
    assert compute_turn_angles(curve).max() < compute_turn_angles(path).max() / 2
    assert compute_box_distances(curve, [trunk]).min() > compute_box_distances(resample_path(path, 0.1), [trunk]).min()
