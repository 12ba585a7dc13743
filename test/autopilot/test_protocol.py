import math

import numpy as np
import pytest

from jmod2 import Error, Setpoint, State
from jmod2.autopilot import protocol
from jmod2.autopilot.clock import ClockSync
from jmod2.autopilot.control import describe_disagreement
from jmod2.geometry.poses import get_yaw

SQRT_HALF = math.sqrt(0.5)


def test_north_east_down_becomes_east_north_up():
    assert protocol.swap_enu_ned((1, 2, -3)).tolist() == [2, 1, 3]
    assert [protocol.swap_yaw_enu_ned(yaw) for yaw in (0, math.pi / 2, -math.pi / 4)] == pytest.approx(
        [math.pi / 2, 0, 3 * math.pi / 4]
    )


@pytest.mark.parametrize(
    ("quaternion", "forward", "left"),
    [
        ((1, 0, 0, 0), (0, 1, 0), (-1, 0, 0)),  # level, facing north
        ((SQRT_HALF, 0, 0, SQRT_HALF), (1, 0, 0), (0, 1, 0)),  # level, facing east
        ((math.cos(math.pi / 12), 0, math.sin(math.pi / 12), 0), (0, 3**0.5 / 2, 0.5), (-1, 0, 0)),  # nose 30° up
        ((SQRT_HALF, SQRT_HALF, 0, 0), (0, 1, 0), (0, 0, 1)),  # right wing down
    ],
)
def test_known_ned_attitudes_convert_to_enu(quaternion, forward, left):
    pose = protocol.pose_from_ned((10, 20, -5), quaternion)
    assert pytest.approx(np.array([forward, left, (20, 10, 5)])) == pose[:3, [0, 1, 3]].T
    assert abs(protocol.attitude_to_ned(pose) @ quaternion) == pytest.approx(1)


def test_yaw_and_attitude_conversions_agree():
    for yaw in np.random.default_rng(0).uniform(-3, 3, 20):
        pose = protocol.pose_from_ned((0, 0, 0), (math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)))
        assert get_yaw(pose) == pytest.approx(protocol.swap_yaw_enu_ned(yaw))


def test_the_clock_offset_is_estimated_despite_asymmetric_delays_and_a_restart():
    rng = np.random.default_rng(0)
    clock = ClockSync()
    for boot_time in (1.8e9 - 50, 1.8e9 + 10):
        for send_time in boot_time + 50 + np.arange(100) / 10:
            request_delay, reply_delay = 0.002 + rng.exponential((0.002, 0.02))
            clock.add_exchange(
                send_time, send_time + request_delay - boot_time, send_time + request_delay + reply_delay
            )
        assert clock.offset == pytest.approx(boot_time, abs=0.002)


@pytest.mark.parametrize(
    ("position", "yaw", "stamp", "expected_text"),
    [
        ((0.8, 0, 2), 0.1, 9.9, ""),
        ((3, 0, 2), 0, 10, "2.0 m"),
        ((1, 0, 2), 1.57, 10, "90°"),
        ((1, 0, 2), 0, 9, "timed out"),
    ],
)
def test_external_odometry_must_agree_with_the_autopilots(position, yaw, stamp, expected_text):
    autopilot_state = Setpoint(np.array([1.0, 0, 2]), np.zeros(3), np.zeros(3), 0.0)
    fault = describe_disagreement(autopilot_state, State(position, (2, 0, 0), yaw, stamp), 10.0)
    assert expected_text in fault
    assert bool(fault) == bool(expected_text)


@pytest.mark.parametrize("device", ["tcp:127.0.0.1:1", __file__, "udpin:127.0.0.1", "no-such-port"])
def test_an_invalid_device_is_refused_by_name(device):
    with pytest.raises(Error, match=device):
        protocol.open_connection(device, 57600, 1)
