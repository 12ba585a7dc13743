import math

import numpy as np
import pytest

from jmod2_planner import InputError, MovingObstacles
from jmod2_planner.common.moving_obstacles import MAX_OBSTACLE_COUNT

FIELDS = {
    "stamp": 1.0,
    "ids": [7],
    "positions": [(5, 0, 1)],
    "velocities": [(0, -1, 0)],
    "half_extents": [(1, 1, 1)],
    "position_stds": [0.5],
    "velocity_stds": [(0.2, 0.3, 0)],
}


def test_one_standard_deviation_applies_to_each_axis():
    assert MovingObstacles(**FIELDS).position_stds.tolist() == [[0.5, 0.5, 0.5]]


def test_empty_lists_are_no_obstacles():
    assert MovingObstacles(0.0, [], [], [], [], [], []).positions.shape == (0, 3)


def test_the_arrays_are_copied():
    positions = np.ones((1, 3))
    obstacles = MovingObstacles(**FIELDS | {"positions": positions})
    positions[:] = math.nan
    assert (obstacles.positions == 1).all()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("stamp", math.nan, "stamp"),
        ("ids", [0.5], "ids"),
        ("ids", range(MAX_OBSTACLE_COUNT + 1), "limit"),
        ("positions", [(math.nan, 0, 0)], "obstacle 7 has positions"),
        ("positions", [(1, 2)], r"shape \(1, 2\)"),
        ("velocities", [(math.inf, 0, 0)], "obstacle 7 has velocities"),
        ("velocities", "fast", "array of numbers"),
        ("half_extents", [(1, -1, 1)], "obstacle 7 has half_extents"),
        ("velocity_stds", [-1], "obstacle 7 has velocity_stds"),
    ],
)
def test_an_invalid_field_is_refused_by_name(name, value, message):
    with pytest.raises(InputError, match=message):
        MovingObstacles(**FIELDS | {name: value})
