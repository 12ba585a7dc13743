import numpy as np
import pytest
from rclpy.serialization import deserialize_message, serialize_message

from jmod2_planner import InputError, MovingObstacles
from jmod2_ros import conversions
from jmod2_ros.markers import make_track_markers
from jmod2_ros.moving_obstacles import make_moving_obstacles_message, moving_obstacles_from_message


def make_tracks(count):
    return MovingObstacles(1.8e9 + 0.25, 7 + np.arange(count), *np.random.default_rng(0).random((5, count, 3)))


@pytest.mark.parametrize("count", [0, 3])
def test_tracks_survive_a_round_trip(count):
    tracks = make_tracks(count)
    message = make_moving_obstacles_message(tracks, "odom")
    decoded = moving_obstacles_from_message(deserialize_message(serialize_message(message), type(message)))
    for name, value in vars(tracks).items():
        assert getattr(decoded, name) == pytest.approx(value, abs=1e-6)


def test_a_plain_cloud_is_rejected_with_the_fields_that_it_lacks():
    with pytest.raises(InputError, match="lacks the fields vx, vy"):
        moving_obstacles_from_message(
            conversions.make_cloud_message(np.ones((1, 3)), conversions.make_header(1, "odom"))
        )


def test_a_track_is_drawn_as_its_box_with_its_velocity():
    tracks = make_tracks(1)
    box, arrow, label = make_track_markers(tracks, "odom")
    assert box.scale.y == pytest.approx(2 * tracks.half_extents[0, 1])
    assert arrow.points[1].x - arrow.points[0].x == pytest.approx(tracks.velocities[0, 0])
    assert label.text.startswith("7\n")
