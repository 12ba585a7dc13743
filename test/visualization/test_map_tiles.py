import numpy as np

from jmod2.visualization.map_tiles import MapTiles
from jmod2_planner import MapUpdate, OccupancyMap
from jmod2_planner.mapping.scan import EVICTED, FREE, OCCUPIED
from jmod2_planner.mapping.voxel_hash import pack_keys


def make_update(indices, labels, is_snapshot=False):
    return MapUpdate(0, 0.0, 1.0, pack_keys(np.reshape(indices, (-1, 3))), np.array(labels, np.int8), is_snapshot)


def apply_update(tiles, update):
    tiles.apply_update(update)
    return {name: centres.tolist() for name, centres in tiles.pop_changed_tiles()}


def test_the_latest_tiles_hold_exactly_the_maps_occupied_voxels():
    rng = np.random.default_rng(0)
    occupancy_map = OccupancyMap(0.5)
    tiles = MapTiles()
    latest_tiles = {}
    for _ in range(8):
        latest_tiles |= apply_update(tiles, occupancy_map.insert(rng.normal(0, 6, (300, 3)), rng.normal(0, 2, 3)))
        voxels = [centre for centres in latest_tiles.values() for centre in centres]
        assert sorted(voxels) == sorted(occupancy_map.get_occupied_points().tolist())


def test_only_a_tile_whose_occupied_voxels_changed_is_repeated():
    tiles = MapTiles()
    apply_update(tiles, make_update([(0, 0, 0), (-40, 0, 0)], [OCCUPIED, OCCUPIED]))
    assert apply_update(tiles, make_update([(1, 0, 0), (-40, 0, 0)], [FREE, FREE])) == {"-2_0_0": []}


def test_an_evicted_block_stays():
    tiles = MapTiles()
    apply_update(tiles, make_update((0, 0, 0), [OCCUPIED]))
    assert apply_update(tiles, make_update((0, 0, 0), [EVICTED])) == {}


def test_the_last_label_of_a_voxel_holds():
    assert apply_update(MapTiles(), make_update([(0, 0, 0)] * 2, [OCCUPIED, FREE])) == {}


def test_a_snapshot_empties_the_earlier_tiles():
    tiles = MapTiles()
    apply_update(tiles, make_update((0, 0, 0), [OCCUPIED]))
    assert apply_update(tiles, make_update([], [], is_snapshot=True)) == {"0_0_0": []}
