import numpy as np
import pytest

from jmod2_planner import Setpoint
from jmod2_planner.mapping.distance_field import DistanceField
from jmod2_planner.mapping.scan import OCCUPIED
from jmod2_planner.planning.global_planner import GlobalPlanner
from jmod2_planner.planning.path_cost import PathConstraints
from jmod2_planner.planning.rrt_connect import search_rrt_connect
from support import list_voxel_centres


@pytest.mark.parametrize(
    ("resolution", "distance", "expects_path"),
    [(0.2, 3.6, True), (0.2, 2.6, False), (0.1, 2.6, True), (0.1, 2.0, False)],
)
def test_the_trusted_range_of_obstacles_scales_with_the_resolution(resolution, distance, expects_path):
    field = DistanceField(resolution, 1.6)
    start = Setpoint(np.array([0.0, 0, 2]), np.zeros(3), np.zeros(3), 0.0)
    field.assume_label(list_voxel_centres((distance, -2, 0), (distance + 0.2, 2, 4), resolution), OCCUPIED)
    constraints = PathConstraints(0.7, (-1.0, -0.2, 1.8), (12.0, 0.2, 2.2), (0.0, 0.0, 2.0), 1.6)
    assert (
        GlobalPlanner(search_rrt_connect).update_path(field, constraints, start, np.array([10.0, 0, 2]), 0.0, False)
        == expects_path
    )
