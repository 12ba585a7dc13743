import numpy as np
import pytest

from jmod2.perception.obstacles import Obstacle, decode_grid, encode_grid, extract_obstacles, segment_obstacles
from jmod2.perception.scale import compute_correction_factor, find_consensus_scale


def test_boxes_are_the_near_and_large_parts_of_the_mask():
    depth, mask = np.full((160, 256), 30.0), np.zeros((160, 256), bool)
    mask[20:100, 40:60] = mask[20:100, 100:120] = mask[0:5, 200:205] = True
    depth[20:100, 40:50], depth[20:100, 50:60], depth[0:5, 200:205] = 4, 6, 3
    assert segment_obstacles(depth, mask) == [Obstacle((39.5, 19.5, 59.5, 99.5), 1.0, 5.0, 1.0)]


def test_boxes_survive_the_detectors_grid():
    boxes = [Obstacle((39.5, 19.5, 59.5, 99.5), 1.0, 5.0, 1.0), Obstacle((150.5, -0.5, 255.5, 159.5), 1.0, 12.0, 0.5)]
    grid = encode_grid(boxes, 256, 160, 1.3)
    assert grid.shape == (5, 8, 7)
    for found, box in zip(decode_grid(grid, 256, 160, 1.3), boxes, strict=True):
        assert [*found.box, found.distance, found.variance] == pytest.approx(
            [*box.box, box.distance, box.variance], abs=1e-4
        )


def test_the_correction_is_the_ratio_of_the_means():
    depth = np.repeat([[2.0, 10.0]], 10, axis=1).repeat(10, axis=0)
    boxes = [Obstacle((-0.5, -0.5, 9.5, 9.5), 1, 4.0, 0), Obstacle((9.5, -0.5, 19.5, 9.5), 1, 5.0, 0)]
    assert compute_correction_factor(depth, boxes) == 0.75 and compute_correction_factor(depth, []) == 1


def test_the_scale_ignores_a_large_minority():
    rng = np.random.default_rng(0)
    assert find_consensus_scale(np.r_[rng.normal(0.7, 0.05, 60), rng.uniform(-3, 0, 40)]) == pytest.approx(
        0.7, abs=0.03
    )


def find_obstacles(depth):
    return extract_obstacles(depth, np.ones_like(depth), np.ones(depth.shape, bool), None)


@pytest.mark.parametrize("pole_depth", [0.2, 0.8, 1.9])
def test_a_pole_before_a_wall_has_its_own_box(pole_depth):
    depth = np.full((80, 128), 4.0)
    depth[:, 60:64] = pole_depth
    pole = find_obstacles(depth)[0]
    assert (pole.box, pole.distance) == ((59.5, -0.5, 63.5, 79.5), pytest.approx(pole_depth))


def test_a_pole_has_its_own_box_before_a_wall_that_comes_as_near():
    depth = np.tile(np.geomspace(1.5, 6, 128), (80, 1))
    depth[:, 40:46] = 1.6
    poles = [obstacle for obstacle in find_obstacles(depth) if obstacle.box == (39.5, -0.5, 45.5, 79.5)]
    assert [pole.distance for pole in poles] == pytest.approx([1.6])


def test_a_blurred_outline_is_no_obstacle():
    depth = np.full((80, 128), 9.0)
    depth[19:61, 59:65] = 3
    depth[20:60, 60:64] = 1
    assert [obstacle.distance for obstacle in find_obstacles(depth)] == [1, 9]


def test_min_distance_is_that_of_the_nearest_pixel():
    depth = np.tile(np.linspace(3, 3.5, 128), (80, 1))
    assert [obstacle.min_distance for obstacle in find_obstacles(depth)] == [3]
