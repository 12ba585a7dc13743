import numpy as np
import pytest
from scipy.spatial import KDTree

from jmod2 import Camera
from jmod2.perception.collision_risk import DISCOUNT_DEPTHS, RISK_DEPTHS, RISK_THRESHOLDS, RiskGrid
from jmod2_planner.mapping.scan import RISK_TYPES
from jmod2_planner.mapping.speed_zones import ZONE_SETTINGS

CAMERA = Camera.from_hfov(256, 160, 1.42)


def find_points(risks, is_valid=True, camera=CAMERA):
    shape = len(RISK_DEPTHS), -(-camera.height // 8), -(-camera.width // 8)
    cells = np.full((camera.height // 4, camera.width // 4), is_valid)
    return RiskGrid(camera).find_risk_points(np.broadcast_to(risks, shape), cells)


@pytest.mark.parametrize(("threshold", "expected"), list(zip(RISK_THRESHOLDS, RISK_TYPES, strict=True)))
def test_a_point_takes_the_type_of_the_highest_threshold_that_it_passes(threshold, expected):
    points, types = find_points(1.01 * threshold)
    assert set(types[points[:, 2] < DISCOUNT_DEPTHS[0]]) == {expected}


def test_a_distant_risk_is_discounted():
    points, types = find_points(1.01 * RISK_THRESHOLDS[-1])
    assert set(types[points[:, 2] == RISK_DEPTHS[-1]]) == {RISK_TYPES[-2]}


def test_a_negligible_risk_gives_no_point():
    assert not len(find_points(0.99 * RISK_THRESHOLDS[0])[0])


def test_invalid_cells_give_no_point():
    assert not len(find_points(1.0, is_valid=False)[0])


def test_a_point_lies_on_its_ray_at_its_depth():
    risks = np.zeros((12, 20, 32))
    risks[-1, 3, 25] = 1
    (point,) = find_points(risks)[0]
    assert point[2] == RISK_DEPTHS[-1]
    assert CAMERA.project_points(point[None])[0] == pytest.approx([25 * 8 + 3.5, 3 * 8 + 3.5], abs=0.01)


@pytest.mark.parametrize("camera", [CAMERA, Camera.from_hfov(364, 108, 1.4), Camera.from_hfov(256, 160, 0.9)])
def test_the_zones_of_a_uniform_risk_leave_no_gap(camera):
    rng = np.random.default_rng(0)
    probes = np.c_[rng.uniform(-0.2, 0.2, (500, 2)), np.ones(500)] * rng.uniform(1, 5, (500, 1))
    distances = KDTree(find_points(1.0, camera=camera)[0]).query(probes)[0]
    assert distances.max() < min(ZONE_SETTINGS[risk_type].radius for risk_type in RISK_TYPES)
