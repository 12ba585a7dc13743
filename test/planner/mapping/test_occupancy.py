import numpy as np
import pytest

from jmod2_planner import MappingConfig, OccupancyMap, Scan
from jmod2_planner.common.errors import ConfigurationError
from jmod2_planner.mapping import occupancy, octree
from jmod2_planner.mapping.scan import ASSUMED_FREE, CLEARS, FREE, HITS, OCCUPIED, PREDICTED, RETRACTS, UNKNOWN


def test_rays_that_end_in_the_sensors_voxel_clear_nothing():
    grid = OccupancyMap(0.2)
    grid.insert([[5.0, 0.1, 0.1]], (0.1, 0.1, 0.1), max_range=0.01)
    assert grid.labels([[0.1, 0.1, 0.1]]) == [UNKNOWN]


def test_points_that_are_not_finite_are_skipped():
    grid = OccupancyMap(0.2)
    grid.insert(np.empty((0, 3)), (0, 0, 0))
    grid.insert([[np.nan, 0, 0], [np.inf, 1, 1], [2.1, 0.1, 0.1]], (0.1, 0.1, 0.1))
    assert len(grid.create_snapshot().keys) == 11
    assert np.allclose(grid.get_occupied_points(), [[2.1, 0.1, 0.1]])


def test_the_updates_add_up_to_the_map():
    rng = np.random.default_rng(0)
    grid = OccupancyMap(0.2)
    labels_by_key = {}
    for sequence_number in range(1, 20):
        update = grid.integrate_scan(Scan(rng.normal(0, 1, (300, 3)), rng.integers(8, size=300), sequence_number), 2.0)
        assert update.sequence_number == sequence_number
        labels_by_key.update(zip(update.keys, update.labels, strict=True))
    snapshot = grid.create_snapshot()
    assert labels_by_key == dict(zip(snapshot.keys, snapshot.labels, strict=True))


def integrate_rays(grid, *rays, repeat_count=1):
    """Rays along x, as pairs of length and ray type. Returns the label at 2 m."""
    points = np.array([[length, 0.1, 0.1] for length, _ in rays])
    for _ in range(repeat_count):
        grid.integrate_scan(Scan(points, np.array([ray_type for _, ray_type in rays]), 0.0, np.full(3, 0.1)), 15.0)
    return grid.labels([[2.1, 0.1, 0.1]])[0]


def test_two_hits_outweigh_any_misses_and_ten_misses_outweigh_any_hits():
    grid = OccupancyMap(0.2)
    assert integrate_rays(grid, (5, CLEARS), repeat_count=100) == FREE
    assert integrate_rays(grid, (2.1, HITS), repeat_count=2) == OCCUPIED
    integrate_rays(grid, (2.1, HITS), repeat_count=100)
    assert integrate_rays(grid, (50, CLEARS | HITS), repeat_count=10) == FREE


def test_a_pole_outweighs_the_background_in_its_voxel():
    assert integrate_rays(OccupancyMap(0.2), (2.1, HITS), *[(9, CLEARS | HITS)] * 20, repeat_count=10) == OCCUPIED


def test_predicted_free_space_never_clears_a_single_measured_hit():
    grid = OccupancyMap(0.2)
    integrate_rays(grid, (2.1, HITS))
    assert integrate_rays(grid, (4.2, CLEARS | PREDICTED), repeat_count=100) == OCCUPIED


def test_a_predicted_surface_is_removed_by_one_retraction():
    grid = OccupancyMap(0.2)
    assert integrate_rays(grid, (2.1, HITS | PREDICTED)) == OCCUPIED
    assert integrate_rays(grid, (4, RETRACTS)) == UNKNOWN


def test_a_loaded_maps_free_space_is_assumed_free_until_it_is_observed():
    grid = OccupancyMap(0.2)
    integrate_rays(grid, (2.1, CLEARS | HITS))
    assert set(grid.mark_free_space_stale().create_snapshot().labels) == {ASSUMED_FREE, OCCUPIED}
    integrate_rays(grid, (2.1, CLEARS | HITS))
    assert set(grid.create_snapshot().labels) == {FREE, OCCUPIED}


ORIGIN = np.full(3, 0.1)


def integrate_ray(grid, length, ray_type, repeat_count=1, max_range=15.0):
    for _ in range(repeat_count):
        grid.integrate_scan(Scan(np.array([ORIGIN + (length, 0, 0)]), np.array([ray_type]), 0.0, ORIGIN), max_range)


def get_labels(grid, *distances):
    return grid.labels(ORIGIN + np.outer(distances, (1, 0, 0))).tolist()


def evict_all_blocks(grid, monkeypatch):
    monkeypatch.setattr(occupancy, "MAX_RESIDENT_BLOCKS", 0)
    monkeypatch.setattr(occupancy, "EVICTION_BATCH_SIZE", 1)
    while len(grid.create_snapshot().keys):
        grid.integrate_scan(Scan(np.empty((0, 3)), np.empty(0), 0.0, np.array([500.0, 0, 0])), 15.0)
    monkeypatch.undo()


@pytest.fixture(params=["labels", "file", "stream"])
def export_map(request, tmp_path):
    def export_labels(grid):
        if request.param == "file":
            grid.save(tmp_path / "map.bt")
            return OccupancyMap.load(tmp_path / "map.bt")
        if request.param == "stream":
            return OccupancyMap.from_leaves(octree.decode_stream(np.frombuffer(grid.to_stream(), np.uint8), 0.2, 0))
        return grid

    return export_labels


@pytest.mark.parametrize("history", ["resident", "stale", "evicted"])
def test_only_measured_free_space_is_exported(history, export_map, monkeypatch):
    grid = OccupancyMap(0.2)
    integrate_ray(grid, 2, CLEARS)
    integrate_ray(grid, 5, CLEARS | HITS | PREDICTED)
    if history == "stale":
        grid.mark_free_space_stale()
    if history == "evicted":
        evict_all_blocks(grid, monkeypatch)
    integrate_ray(grid, 5, CLEARS | HITS | PREDICTED)
    assert get_labels(export_map(grid), 1, 4, 5) == [FREE, UNKNOWN, OCCUPIED]


def test_evicted_blocks_are_saved_without_predicted_free_space(monkeypatch, tmp_path):
    grid = OccupancyMap(0.2)
    integrate_ray(grid, 2, CLEARS)
    integrate_ray(grid, 5, CLEARS | HITS | PREDICTED)
    evict_all_blocks(grid, monkeypatch)
    grid.save(tmp_path / "map.bt")
    assert get_labels(grid, 1, 4, 5) == [FREE, UNKNOWN, OCCUPIED]
    assert get_labels(OccupancyMap.load(tmp_path / "map.bt"), 1, 4, 5) == [FREE, UNKNOWN, OCCUPIED]


def test_a_retracted_prediction_leaves_loaded_free_space_free():
    grid = OccupancyMap(0.2)
    integrate_ray(grid, 5, CLEARS)
    integrate_ray(grid.mark_free_space_stale(), 2, HITS | PREDICTED)
    assert get_labels(grid, 2) == [OCCUPIED]
    integrate_ray(grid, 4, RETRACTS)
    assert get_labels(grid, 2) == [FREE]


@pytest.mark.parametrize(
    ("ray_type", "hit_count", "retraction_count", "expected"),
    [(HITS | PREDICTED, 5, 1, UNKNOWN), (HITS, 1, 2, OCCUPIED), (HITS, 1, 3, UNKNOWN), (HITS, 2, 30, OCCUPIED)],
)
def test_eviction_preserves_the_evidence_for_a_hit(ray_type, hit_count, retraction_count, expected, monkeypatch):
    grid = OccupancyMap(0.2)
    integrate_ray(grid, 5, ray_type, hit_count)
    evict_all_blocks(grid, monkeypatch)
    integrate_ray(grid, 7, RETRACTS, retraction_count)
    assert get_labels(grid, 5) == [expected]


def test_insert_ignores_points_at_the_sensor_origin():
    grid = OccupancyMap(0.2)
    grid.insert([ORIGIN, ORIGIN + (2, 0, 0)], ORIGIN)
    assert get_labels(grid, 0, 2) == [FREE, OCCUPIED]


def test_integrate_ignores_points_within_min_range():
    grid = OccupancyMap(0.2)
    grid.integrate_scan(
        Scan.from_surface_points(np.array([[0.5, 0.1, 0.1], [0.1, 0.7, 0.1]]), 0.0), 15.0, min_range=0.6
    )
    assert grid.get_occupied_points() == pytest.approx(np.array([[0.1, 0.7, 0.1]]))


@pytest.mark.parametrize(("ray_type", "expected"), [(CLEARS | HITS, -np.inf), (CLEARS | PREDICTED, 7.0)])
def test_no_return_points_do_not_refresh_the_stamp_but_an_empty_ray_does(ray_type, expected):
    assert OccupancyMap(0.2).integrate_scan(Scan(np.zeros((3, 3)), np.full(3, ray_type), 7.0), 15.0).stamp == expected


def test_min_range_must_be_below_max_range():
    with pytest.raises(ConfigurationError, match="min_range"):
        MappingConfig(min_range=3, max_range=2)


@pytest.mark.parametrize("seed", range(3))
def test_insert_clears_every_obstacle_that_leaves_from_near_max_range(seed):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(50, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    grid = OccupancyMap(0.2)
    grid.insert(ORIGIN + directions * rng.uniform(4.7, 5, (50, 1)), ORIGIN, 5.0)
    for _ in range(3):
        grid.insert(ORIGIN + 9 * directions, ORIGIN, 5.0)
    assert len(grid.get_occupied_points()) == 0


@pytest.mark.parametrize(
    ("hit_type", "ray_type", "expected"), [(HITS, CLEARS | HITS, FREE), (HITS | PREDICTED, RETRACTS, UNKNOWN)]
)
def test_integrate_clears_the_last_voxel_before_max_range(hit_type, ray_type, expected):
    grid = OccupancyMap(0.2)
    integrate_ray(grid, 4.95, hit_type, max_range=5.0)
    integrate_ray(grid, 9, ray_type, 3, max_range=5.0)
    assert get_labels(grid, 4.95) == [expected]


def test_an_obstacle_just_beyond_max_range_keeps_its_voxel_occupied():
    grid = OccupancyMap(0.2)
    grid.insert([ORIGIN + (4.95, 0, 0)], ORIGIN, 5.0)
    for _ in range(9):
        grid.insert(ORIGIN + [(5.05, 0, 0), (9, 0.01, 0)], ORIGIN, 5.0)
    assert get_labels(grid, 4.95) == [OCCUPIED]
