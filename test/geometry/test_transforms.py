import numpy as np
import pytest

from jmod2 import Error
from jmod2.geometry.poses import OPTICAL_TO_BODY, invert_pose
from jmod2.geometry.transforms import TransformBuffer, TransformLookupError
from support import make_camera_pose

EPOCH = 1.8e9


@pytest.fixture
def buffer():
    buffer = TransformBuffer()
    buffer.add_transform("base", "/optical", OPTICAL_TO_BODY, None)
    for step in range(3):
        buffer.add_transform(
            "odom",
            "base",
            make_camera_pose((5000 + step, 0, 2), 0.2 * step) @ invert_pose(OPTICAL_TO_BODY),
            EPOCH + step / 4,
        )
    return buffer


def test_a_pose_is_interpolated_to_the_stamp(buffer):
    expected = make_camera_pose((5001.5, 0, 2), 0.3)
    assert np.allclose(buffer.lookup_camera_pose("odom", "optical", EPOCH + 0.375), expected, rtol=0, atol=1e-6)
    assert np.allclose(
        buffer.lookup_transform("optical", "odom", EPOCH + 0.375), invert_pose(expected), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize(
    ("frame", "stamp", "expected_message"),
    [("lens", 0, "from 'lens' to 'odom'"), ("optical", 0.6, "'base' to 'odom' is stale"), ("optical", -1, "missing")],
)
def test_a_lookup_never_extrapolates(buffer, frame, stamp, expected_message):
    with pytest.raises(TransformLookupError, match=expected_message):
        buffer.lookup_transform("odom", frame, EPOCH + stamp)


def test_a_body_frame_is_not_taken_for_the_optical_one(buffer):
    with pytest.raises(Error, match="'base'.*REP 103"):
        buffer.lookup_camera_pose("odom", "base", EPOCH)


def test_discards_its_history_when_time_restarts(buffer):
    buffer.add_transform("odom", "base", np.eye(4), 5.0)
    assert np.allclose(buffer.lookup_transform("odom", "base", None), np.eye(4))
