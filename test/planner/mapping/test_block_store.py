import numpy as np
import pytest

from jmod2_planner import OccupancyMap, Scan
from jmod2_planner.mapping import occupancy
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import CLEARS, HITS, OCCUPIED, UNKNOWN


def create_scan(x, offsets, ray_type=CLEARS | HITS):
    origin = np.array([x, 0.1, 2.1])
    return Scan(origin + offsets, np.full(len(offsets), ray_type, np.uint8), x, origin)


def test_a_long_flights_map_stays_bounded_and_loses_nothing(monkeypatch, tmp_path):
    offsets = np.random.default_rng(0).uniform((1, -3, -2), (4, 3, 2), (30, 3))
    unbounded = OccupancyMap()
    bounded = OccupancyMap()
    field = DistanceField(0.2, 1.0)
    positions = np.arange(0, 400, 2.0)
    for x in positions:
        unbounded.integrate_scan(create_scan(x, offsets), 6.0)
    monkeypatch.setattr(occupancy, "MAX_RESIDENT_BLOCKS", 800)
    for x in positions:
        field.apply_update(bounded.integrate_scan(create_scan(x, offsets), 6.0))
    assert len(bounded.create_snapshot().keys) < len(unbounded.create_snapshot().keys) / 3
    assert field.view.table.block_count[0] < 4000
    query_points = np.vstack(
        [unbounded.get_occupied_points(), np.random.default_rng(1).uniform((0, -3, 0), (400, 3, 4), (20000, 3))]
    )
    assert np.array_equal(bounded.labels(query_points), unbounded.labels(query_points))
    for grid, name in ((unbounded, "unbounded.bt"), (bounded, "bounded.bt")):
        grid.save(tmp_path / name)
    assert (tmp_path / "unbounded.bt").read_bytes() == (tmp_path / "bounded.bt").read_bytes()

    first_points = create_scan(0.0, offsets).points
    assert (field.query_points(first_points)[1] == UNKNOWN).all()
    field.apply_update(bounded.integrate_scan(create_scan(0.0, 1.2 * offsets, CLEARS), 6.0))
    assert (field.query_points(first_points)[1] == OCCUPIED).all()
    assert (field.query_points(first_points + (0, 0, 0.25))[0] < 0.3).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_difference_of_two_maps_updates_one_into_the_other(seed):
    rng = np.random.default_rng(seed)
    field = DistanceField(0.2, 1.0)
    old = OccupancyMap()
    for _ in range(3):
        new = OccupancyMap()
        new.insert(rng.normal(0, 3, (200, 3)), rng.normal(0, 1, 3))
        field.apply_update(new.compute_update_from(old, 0.0))
        old = new
        query_points = rng.normal(0, 3, (5000, 3)).astype(np.float32)
        assert np.array_equal(field.query_points(query_points)[1], new.labels(query_points))
