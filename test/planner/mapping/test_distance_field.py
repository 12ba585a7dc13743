import numpy as np
import pytest

from jmod2_planner import MapUpdate
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import FREE, OCCUPIED
from jmod2_planner.mapping.voxel_hash import pack_keys


@pytest.mark.parametrize("truncation_distance", [1.5, 3.0])
def test_distances_match_brute_force_after_each_update(truncation_distance):
    rng = np.random.default_rng(0)
    field = DistanceField(0.2, truncation_distance)
    voxels = np.unique(rng.integers(-25, 25, (60, 3)), axis=0)
    for sequence_number in range(5):
        is_occupied = rng.random(len(voxels)) < 0.5
        points = rng.uniform(-6, 6, (2000, 3))
        field.apply_update(
            MapUpdate(
                sequence_number, 0.0, 0.2, pack_keys(voxels), np.where(is_occupied, OCCUPIED, FREE).astype(np.int8)
            )
        )
        offsets = np.maximum(np.abs(np.floor(points / 0.2)[:, None] - voxels[is_occupied]) - 1, 0)
        expected = np.minimum(0.2 * np.linalg.norm(offsets, axis=2).min(axis=1), truncation_distance)
        assert np.allclose(field.query_points(points)[0].clip(0, truncation_distance), expected)
        assert np.allclose(field.with_truncation_distance(1.0).query_points(points)[0].clip(0, 1), expected.clip(0, 1))
