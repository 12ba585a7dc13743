import numpy as np
import pytest

from jmod2_planner import OccupancyMap
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import CABLE, CLEARS, HIGH_RISK, HITS, LOW_RISK, RISK_TYPES, ZONE_TYPES, Scan
from jmod2_planner.mapping.speed_zones import ZONE_SETTINGS

CABLE_SPEED, CABLE_RADIUS, *_ = ZONE_SETTINGS[CABLE]


def integrate_points(points, ray_type, stamp=0.0):
    """With a ray of zero length, which makes the scan valid."""
    scan = Scan(np.array([*points, (0, 0, 0)], float), np.uint8([ray_type] * len(points) + [CLEARS]), stamp)
    return OccupancyMap().integrate_scan(scan, 20)


def make_field(*updates):
    field = DistanceField(0.2, 1.6)
    for update in updates:
        field.apply_update(update)
        field.speed_zones.apply_update(update)
    return field


@pytest.mark.parametrize("zone_type", ZONE_TYPES)
def test_points_for_speed_zones_change_no_voxel(zone_type):
    assert not len(integrate_points([(3, 0, 2)], zone_type).keys)


@pytest.mark.parametrize("risk_type", RISK_TYPES)
def test_a_risk_limits_the_speed_only_near_it(risk_type):
    field = make_field(integrate_points([(3, -1, 2), (np.nan, 0, 0)], risk_type))
    points = np.array([(3, -1.1, 2), (3, 0, 2), (3, -1, 3)], float)
    assert field.compute_zone_speeds(points).tolist() == [ZONE_SETTINGS[risk_type].speed, np.inf, np.inf]


def test_the_highest_of_overlapping_risks_applies():
    field = make_field(integrate_points([(3, 0, 2)], HIGH_RISK), integrate_points([(3, 0, 2)], LOW_RISK))
    assert field.compute_zone_speeds(np.array([(3.0, 0, 2)])) == ZONE_SETTINGS[HIGH_RISK].speed


@pytest.mark.parametrize("risk_type", RISK_TYPES)
def test_a_risks_limit_begins_before_its_zone_and_ends_with_it(risk_type):
    settings = ZONE_SETTINGS[risk_type]
    path = np.linspace((0.1, 0.1, 2.1), (10.1, 0.1, 2.1), 101)
    speeds = make_field(integrate_points([(6.1, 0.1, 2.1)], risk_type)).compute_zone_speeds(path, 0.1)
    expected = 6.1 - settings.radius - settings.lead_distance, 6.1 + settings.radius
    assert path[np.isfinite(speeds), 0][[0, -1]] == pytest.approx(expected, abs=0.21)


@pytest.mark.parametrize("zone_type", ZONE_TYPES)
@pytest.mark.parametrize("seed", range(3))
def test_the_spacing_of_a_path_skips_no_point_of_a_zone(zone_type, seed, monkeypatch):
    monkeypatch.setitem(ZONE_SETTINGS, zone_type, ZONE_SETTINGS[zone_type]._replace(lead_distance=0.0))
    rng = np.random.default_rng(seed)
    steps = rng.normal((1, 0, 0), 1, (30, 3)).repeat(10, axis=0)
    path = np.cumsum(0.1 * steps / np.linalg.norm(steps, axis=1, keepdims=True), axis=0)
    field = make_field(integrate_points(path[5:100:20] + rng.normal(0, 0.15, (5, 3)), zone_type))
    expected = field.compute_zone_speeds(path)
    assert np.isfinite(expected).any()
    assert field.compute_zone_speeds(path, 0.1).tolist() == expected.tolist()


def test_the_risk_of_a_mapped_obstacle_limits_no_speed():
    field = make_field(integrate_points([(3, 0.5, 2)], HITS), integrate_points([(3, 0, 2)], HIGH_RISK))
    assert field.compute_zone_speeds(np.array([(3, -0.2, 2)])) == np.inf


def test_a_cable_limits_the_speed_at_every_height():
    field = make_field(integrate_points([(-3, -1, 4)], CABLE))
    points = np.array([(-3, -1, -5), (-3.5, -1, 1), (-3 - 2 * CABLE_RADIUS, -1, 4)], float)
    assert field.compute_zone_speeds(points).tolist() == [CABLE_SPEED, CABLE_SPEED, np.inf]


def test_a_zone_expires_unless_it_is_observed_again():
    settings = ZONE_SETTINGS[HIGH_RISK]
    field = make_field(
        integrate_points([(0, 0, 2), (9, 0, 2)], HIGH_RISK),
        integrate_points([(9, 0, 2)], HIGH_RISK, 0.6 * settings.lifetime),
        integrate_points([(15, 0, 2)], HIGH_RISK, 1.2 * settings.lifetime),
    )
    assert field.compute_zone_speeds(np.array([(0.0, 0, 2), (9, 0, 2)])).tolist() == [np.inf, settings.speed]


def test_a_cable_zone_continues_along_its_line():
    field = make_field(integrate_points(np.linspace((0, 0, 4), (3, 3, 4), 30), CABLE))
    assert field.compute_zone_speeds(np.array([(8.0, 8, 1), (8, 4, 1)])).tolist() == [CABLE_SPEED, np.inf]


def make_span_field():
    """A span at x = 8.1 m with outliers before it, which has been out of view for 3 s."""
    rng = np.random.default_rng(0)
    span = np.linspace((8.1, -3, 4), (8.1, 3, 4), 40)
    frames = [np.vstack([span, rng.uniform((3, -1, 3), (7, 1, 4), (15, 3))]) for _ in range(10)]
    updates = [integrate_points(points, CABLE, 0.1 * index) for index, points in enumerate(frames)]
    return make_field(*updates, integrate_points([], CABLE, 4.0))


def test_the_zone_of_a_span_lasts_out_of_view_and_leaves_out_misranged_points():
    path = np.linspace((0, 0, 2), (12, 0, 2), 121)
    speeds = make_span_field().compute_zone_speeds(path, 0.1)
    assert path[speeds < CABLE_SPEED + 0.01, 0][[0, -1]] == pytest.approx((8.1 - CABLE_RADIUS, 8.8), abs=0.15)


def test_a_flight_along_a_span_may_be_twice_as_fast_as_one_across_it():
    path = np.linspace((7.2, -3, 2), (7.2, 3, 2), 61)
    assert make_span_field().compute_zone_speeds(path, 0.1) == pytest.approx(2 * CABLE_SPEED)


def test_the_ground_does_not_explain_the_risk_of_a_low_twig():
    ground = np.mgrid[2.1:4:0.2, -0.9:1:0.2, 0.3:0.4].reshape(3, -1).T
    field = make_field(integrate_points(ground, HITS), integrate_points([(3.1, 0.1, 1.1), (2.1, 0.1, 0.7)], HIGH_RISK))
    speeds = field.compute_zone_speeds(np.array([(3.1, 0.1, 1.2), (2.1, 0.1, 1.0)]))
    assert speeds.tolist() == [ZONE_SETTINGS[HIGH_RISK].speed, np.inf]


@pytest.mark.parametrize("seed", range(5))
def test_zones_agree_with_a_comparison_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    risks = rng.uniform((-1, -1, 1), (9, 1, 3), (300, 3))
    field = make_field(integrate_points(risks[:200], HIGH_RISK), integrate_points(risks[100:], HIGH_RISK, 0.1))
    path = np.linspace((0, 0, 2), (12, 0, 2), 121)
    centres = (np.unique(np.floor(risks / 0.2), axis=0) + 0.5) * 0.2
    is_close = np.linalg.norm(path[:, None] - centres, axis=2) < 0.45
    found = field.speed_zones.find_high_risks(path, 0.1, 0.45, field.query_clearances)
    assert found[np.lexsort(found.T[::-1])] == pytest.approx(centres[is_close.any(axis=0)])
    assert np.isfinite(field.compute_zone_speeds(path)).tolist() == is_close.any(axis=1).tolist()
