import numpy as np
import pytest

from jmod2 import Camera
from jmod2.perception.inverse_sensor_model import (
    MAX_PREDICTED_RANGE,
    build_scan,
    compute_clearing_range,
    find_static_cells,
)
from jmod2.perception.refiner import FREE_RANGE_RISK, decode_distribution
from jmod2.perception.stereo.plane_sweep import PlaneSpacing
from jmod2_planner.mapping.scan import CABLE, CLEARS, HITS, INVALIDATES, LOW_PRECISION, PREDICTED

SPACING = PlaneSpacing.from_median(0.1)
PLANE_DEPTHS = 1 / np.maximum(SPACING.to_inverse_depth(np.arange(32)), 1e-9)
CLEARING_RANGE = 6.0  # m


def scan_distribution(probabilities, has_keyframe=True):
    weights = np.full((32, 4, 4), 1e-9, np.float32)
    for plane, probability in probabilities.items():
        weights[plane] = probability
    rays = np.ones((4, 4, 3), np.float32)
    return build_scan(
        decode_distribution(weights / weights.sum(0), SPACING),
        np.full((4, 4), has_keyframe),
        np.full((4, 4), True),
        rays,
        CLEARING_RANGE,
        0.0,
    )


def get_ranges(scan, ray_type):
    return scan.points[scan.ray_types == ray_type, 2]


def test_the_nearer_of_two_peaks_is_the_hit():
    assert get_ranges(scan_distribution({24: 0.45, 5: 0.55}), HITS | LOW_PRECISION) == pytest.approx(
        [PLANE_DEPTHS[24]] * 16
    )


def test_an_unlikely_surface_still_limits_the_free_range():
    ranges = get_ranges(scan_distribution({20: 3 * FREE_RANGE_RISK, 5: 1 - 3 * FREE_RANGE_RISK}), CLEARS)
    assert PLANE_DEPTHS[21] < ranges.max() < PLANE_DEPTHS[20]


def test_a_flat_distribution_neither_clears_nor_hits_but_invalidates():
    scan = scan_distribution(dict.fromkeys(range(32), 1))
    changes_voxels = (scan.ray_types & (CLEARS | HITS) > 0) & scan.points.any(axis=1)
    assert set(scan.ray_types[changes_voxels]) == {HITS | INVALIDATES}


def scan_thin_structure(planes, cells, moving_logit=-9.0):
    """The scan of sky, with `cells` equally likely on each of `planes`."""
    weights = np.full((32, 20, 20), 1e-9, np.float32)
    weights[0] = 1e-3
    weights[(planes, *cells)] = 1
    rays = np.ones((20, 20, 3), np.float32)
    return build_scan(
        decode_distribution(weights / weights.sum(0), SPACING),
        np.full((20, 20), True),
        find_static_cells(np.full((20, 20), moving_logit)),
        rays,
        CLEARING_RANGE,
        0.0,
    )


def test_a_cable_without_a_depth_invalidates_its_possible_depths():
    ranges = get_ranges(scan_thin_structure(np.s_[14:28], np.s_[4, :]), HITS | INVALIDATES)
    assert ranges.min() < PLANE_DEPTHS[27]
    assert ranges.max() > PLANE_DEPTHS[19]


def test_a_distant_pole_without_a_depth_does_not_block():
    scan = scan_thin_structure(np.s_[10:22], np.s_[:, 9:11])
    assert not len(get_ranges(scan, HITS | INVALIDATES))


def test_a_near_pole_without_a_depth_blocks():
    assert len(get_ranges(scan_thin_structure(np.s_[19:31], np.s_[:, 9:11]), HITS | INVALIDATES))


@pytest.mark.parametrize(("planes", "is_blocking"), [(np.s_[10:29], True), (np.s_[5:20], False)])
def test_a_wide_surface_without_a_depth_blocks_only_if_it_may_be_near(planes, is_blocking):
    assert bool(len(get_ranges(scan_thin_structure(planes, np.s_[8:, :]), HITS | INVALIDATES))) == is_blocking


def test_what_moves_is_left_to_the_tracker():
    assert not len(get_ranges(scan_thin_structure(np.s_[19:31], np.s_[:, 9:11], 0.0), HITS | INVALIDATES))


def test_a_ranged_pole_invalidates_nothing():
    assert not len(get_ranges(scan_thin_structure(24, np.s_[:, 9:11]), HITS | INVALIDATES))


@pytest.mark.parametrize(("cells", "point_count"), [(np.s_[4, :], 20), (np.s_[4, :6], 0), (np.s_[4:12, :], 0)])
def test_only_what_is_long_and_thin_is_a_cable(cells, point_count):
    assert get_ranges(scan_thin_structure(12, cells), CABLE) == pytest.approx([PLANE_DEPTHS[12]] * point_count, rel=0.1)


def test_the_sky_clears_no_farther_than_a_cable_is_visible():
    assert get_ranges(scan_distribution({0: 1}), CLEARS).max() == CLEARING_RANGE


def test_a_ray_without_a_keyframe_only_predicts():
    scan = scan_distribution({0: 1}, has_keyframe=False)
    assert get_ranges(scan, CLEARS | PREDICTED).max() == MAX_PREDICTED_RANGE
    assert not len(get_ranges(scan, CLEARS))


def test_the_probability_in_front_of_the_free_range_is_the_stated_risk():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(24), 200).T
    weights = np.r_[probabilities, np.zeros((8, 200))].astype(np.float32)[:, None]
    index = SPACING.to_index(1 / decode_distribution(weights, SPACING).free_range[0])
    fractions_in_front = np.clip(np.arange(24)[:, None] + 0.5 - index, 0, 1)
    assert (probabilities * fractions_in_front).sum(axis=0) == pytest.approx(FREE_RANGE_RISK, abs=1e-4)


def test_a_cable_that_is_too_near_to_be_ranged_invalidates_the_space_in_front_of_its_hit():
    assert get_ranges(scan_thin_structure(31, np.s_[4, :]), HITS | INVALIDATES).min() < 0.5


def test_a_small_risk_within_the_sweeps_limit_invalidates_nothing_next_to_the_vehicle():
    scan = scan_distribution({31: 0.05} | dict.fromkeys(range(12, 28), 0.06))
    assert 1.0 < get_ranges(scan, HITS | INVALIDATES).min() < 1.5


@pytest.mark.parametrize(("obstacle_width", "expected"), [(0.02, 4.8), (0.025, 6.0)])
def test_the_clearing_range_is_that_from_which_a_cable_is_seen_reliably(obstacle_width, expected):
    camera = Camera.from_hfov(256, 160, np.radians(81.5))
    assert compute_clearing_range(camera, obstacle_width) == pytest.approx(expected, abs=0.05)
