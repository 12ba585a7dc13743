from types import SimpleNamespace

import numpy as np

from jmod2.geometry.poses import make_pose
from jmod2.io.messages import points_from_message, resolve_goals
from jmod2_planner import State


def test_reads_a_cloud_with_reordered_fields_and_padded_rows():
    rows = np.arange(2 * 14, dtype=">f4").reshape(2, 14)
    fields = [SimpleNamespace(name=name, offset=4 * index, datatype=7) for index, name in enumerate("tzyx")]
    sizes = {"height": 2, "width": 3, "point_step": 16, "row_step": 56}
    cloud = SimpleNamespace(fields=fields, is_bigendian=True, data=rows.tobytes(), **sizes)
    assert points_from_message(cloud)["x"].tolist() == [3, 7, 11, 17, 21, 25]


def test_resolves_goals_into_the_world_frame_and_keeps_the_altitude_for_zero_height():
    state = State(np.array([0, 0, 1.5]), np.zeros(3), 0.0, 0.0)
    goals = resolve_goals(np.array([[1.0, 0, 0], [2, 0, 2]]), make_pose((10, 0, 1), np.eye(3)), state)
    assert goals.tolist() == [[11, 0, 1.5], [12, 0, 3]]
