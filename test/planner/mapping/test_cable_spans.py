from dataclasses import replace

import numpy as np
import pytest

from jmod2_planner import MapUpdate
from jmod2_planner.executive.map_synchronizer import MapSynchronizer
from jmod2_planner.mapping.cable_spans import LIFETIME
from jmod2_planner.mapping.scan import CABLE, FREE, OCCUPIED, UNKNOWN
from jmod2_planner.mapping.voxel_hash import pack_keys
from support import make_map_snapshot

RESOLUTION = 0.2  # m
HEIGHTS = 1.5, 4.1  # m


def compute_keys(points):
    return np.unique(pack_keys(np.floor(np.reshape(points, (-1, 3)) / RESOLUTION)))


def sample_cable(first_y, last_y, height, slope=0.0):
    y = np.arange(first_y, last_y, 0.05)
    return np.c_[5.1 + slope * y, y, np.full_like(y, height)]


class Scene:
    """A distance field that is free within 8 m of the x axis, and unknown beyond."""

    def __init__(self):
        self.map_sync = MapSynchronizer(RESOLUTION, 1.6)
        self.map_sync.apply_update(make_map_snapshot((0, -8, 0), (10, 8, 6)))
        self.sequence_number = 0

    def observe_points(self, points, label=OCCUPIED, cable_points=(), stamp=0.0):
        self.sequence_number += 1
        keys = compute_keys(points)
        zone_keys = compute_keys(cable_points)
        update = MapUpdate(self.sequence_number, stamp, RESOLUTION, keys, np.full(len(keys), label, np.int8))
        self.map_sync.apply_update(replace(update, zone_keys=zone_keys, zone_types=np.full(len(zone_keys), CABLE)))
        return self

    def observe_span(self, first_y=-3, last_y=3, slope=0.0, stamp=0.0):
        """The upper cable is whole, and the lower one has a hole in its middle."""
        upper = sample_cable(first_y, last_y, HEIGHTS[1], slope)
        pieces = [sample_cable(y, y + 1.2, HEIGHTS[0], slope) for y in (first_y, last_y - 1.2)]
        return self.observe_points(np.vstack([upper, *pieces]), cable_points=upper, stamp=stamp)

    def compute_clearances(self, points):
        return self.map_sync.distance_field.query_points(np.array(points, float))[0]

    def get_labels(self, points):
        return self.map_sync.distance_field.query_labels(np.array(points, float))


@pytest.mark.parametrize("slope", [0, 0.3, -1])
def test_fills_the_hole_in_a_cable_and_leaves_the_gap_between_cables(slope):
    scene = Scene().observe_span(slope=slope)
    assert scene.compute_clearances(sample_cable(-4.5, 4.5, HEIGHTS[0], slope)).max() < 0.2
    assert scene.compute_clearances(sample_cable(-4.5, 4.5, np.mean(HEIGHTS), slope)).min() > 0.9


def test_a_ray_through_the_hole_does_not_reopen_it():
    scene = Scene().observe_span().observe_points(sample_cable(-1, 1, HEIGHTS[0]), FREE, stamp=0.1)
    assert (scene.get_labels(sample_cable(-1, 1, HEIGHTS[0])) == OCCUPIED).all()


def test_a_span_continues_through_unknown_space_until_that_is_observed():
    continuation = sample_cable(11, 15, HEIGHTS[1])
    scene = Scene().observe_span(0, 6)
    assert (scene.get_labels(continuation) == OCCUPIED).all()
    assert (scene.observe_points(continuation, FREE, stamp=0.1).get_labels(continuation) == FREE).all()


def test_a_span_that_was_seen_to_end_does_not_continue():
    assert (Scene().observe_span().get_labels(sample_cable(9, 15, HEIGHTS[1])) == UNKNOWN).all()


def test_the_map_labels_return_when_a_span_expires():
    scene = Scene().observe_span(0, 6).observe_points([], stamp=LIFETIME + 1)
    assert scene.get_labels([(5.1, y, HEIGHTS[0]) for y in (0.5, 3, 12)]).tolist() == [OCCUPIED, FREE, UNKNOWN]


def test_a_fit_does_not_grow_from_its_own_voxels():
    scene = Scene()
    for stamp in range(5):
        scene.observe_span(stamp=stamp)
    assert scene.get_labels([(5.1, 7.5, HEIGHTS[1])]) == FREE


def test_a_wall_below_a_cable_is_not_extended():
    wall = np.vstack([sample_cable(-3, 3, height) for height in np.arange(0.1, 3, 0.2)])
    scene = Scene().observe_points(wall, cable_points=sample_cable(-3, 3, 3))
    assert scene.compute_clearances([(5.1, 5, 1.5)]) > 1


def test_no_zone_stays_where_a_span_was_first_misranged():
    scene = Scene().observe_points([], cable_points=sample_cable(-2, 2, HEIGHTS[1]) - (3, 0, 0))
    for stamp in (1, 2):
        scene.observe_span(-6, 6, stamp=stamp)
    limits = scene.map_sync.distance_field.compute_zone_speeds(np.array([(2.1, 0, 2), (5.1, 0, 2)]))
    assert np.isfinite(limits).tolist() == [False, True]


def test_a_tracked_cable_blocks_before_the_map_has_a_hit_on_it():
    cable = sample_cable(-3, 3, HEIGHTS[1])
    scene = Scene()
    for index in range(8):
        scene.observe_points([], cable_points=cable, stamp=0.1 * index)
    assert scene.compute_clearances(cable).max() < 0.2


def test_a_cable_that_one_frame_reports_does_not_block():
    cable = sample_cable(-3, 3, HEIGHTS[1])
    assert (Scene().observe_points([], cable_points=cable).get_labels(cable) == FREE).all()


def test_a_fit_removes_the_whole_of_an_earlier_one_in_another_direction():
    scene = Scene()
    for index in range(30):
        scene.observe_points([], cable_points=sample_cable(-3, 3, HEIGHTS[1], 0.6 * (index < 6)), stamp=0.1 * index)
    assert scene.compute_clearances(sample_cable(3.5, 5.5, HEIGHTS[1], 0.6)).min() > 1
