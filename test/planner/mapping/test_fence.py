import numpy as np

from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.fence import Circle, Fence, Polygon, compute_fence_clearance


def test_skipping_distant_edges_changes_no_clearance_below_the_truncation_distance():
    rng = np.random.default_rng(0)
    zones = Polygon(vertices=rng.uniform(-20, 20, (12, 2)).tolist()), Circle(center=(3, -4), radius=6)
    boundaries = Fence(zones=zones).boundaries
    points = rng.uniform(-25, 25, (2000, 3))
    expected = [min(compute_fence_clearance(boundaries, x, y), 1.6) for x, y, _ in points]
    assert DistanceField(0.2, 1.6, boundaries).query_points(points)[0].tolist() == expected
