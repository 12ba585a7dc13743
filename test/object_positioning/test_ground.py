import math

import numpy as np
import pytest

from jmod2 import GroundPlane, InputError
from jmod2.geometry.poses import parse_mount
from jmod2.object_positioning.ground import IMAGE_UP, fit_ground_plane

MAX_TILT = math.radians(60)


def sample_ground_points(plane, rng, count):
    rays = np.c_[rng.uniform((-0.5, 0.15), (0.5, 0.5), (count, 2)), np.ones(count)]
    return rays * plane.compute_depths(rays)[:, None]


def test_pitch_and_roll_have_the_signs_of_a_mount():
    assert GroundPlane(2.0, 0.4, 0.1).up == pytest.approx(parse_mount("0 0 2 0.1 0.4 0")[2, :3])


@pytest.mark.parametrize("seed", range(5))
def test_the_plane_is_recovered_among_points_above_it(seed):
    rng = np.random.default_rng(seed)
    expected = GroundPlane(*rng.uniform((1, 0.1, -0.1), (10, 0.8, 0.1)))
    points = sample_ground_points(expected, rng, 15)
    points[:5] *= rng.uniform(0.3, 0.8, (5, 1))
    assert vars(fit_ground_plane(points, IMAGE_UP, MAX_TILT)) == pytest.approx(vars(expected))


def test_a_table_with_more_points_than_the_floor_is_not_the_ground():
    rng = np.random.default_rng(0)
    floor, table = (sample_ground_points(GroundPlane(height, 0.3), rng, n) for height, n in ((2.0, 8), (1.2, 12)))
    assert fit_ground_plane(np.r_[floor, table], IMAGE_UP, MAX_TILT).height == pytest.approx(2.0)


@pytest.mark.parametrize(
    "points",
    [
        [(x, y, 5.0) for x in (-1, 0, 1) for y in (-1, 0, 1)],
        [(x, 1.5, 5.0) for x in range(-3, 4)],
        [(-1, 1.5, 4.0), (1, 1.5, 4.0), (0, 1.5, 8.0)],
    ],
    ids=["wall", "collinear", "three"],
)
def test_points_that_do_not_confirm_level_ground_give_no_plane(points):
    assert fit_ground_plane(np.array(points), IMAGE_UP, MAX_TILT) is None


@pytest.mark.parametrize(
    ("values", "message"),
    [((0, 0.3), "height.*positive"), ((2, 20), "pitch.*1.57 rad"), ((2, 0.3, math.nan), "roll.*finite")],
)
def test_an_invalid_plane_is_rejected_with_its_cause(values, message):
    with pytest.raises(InputError, match=message):
        GroundPlane(*values)
