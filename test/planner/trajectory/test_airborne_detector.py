import numpy as np
import pytest

from jmod2_planner import Setpoint
from jmod2_planner.trajectory.airborne_detector import AirborneDetector


def make_state(height, speed=0.0):
    return Setpoint(np.array([0, 0, height]), np.array([0, 0, -speed]), np.zeros(3), 0.0)


def test_a_vehicle_is_not_airborne_without_a_takeoff_height():
    assert not AirborneDetector(0.3).update_state(make_state(5), None)


@pytest.mark.parametrize(("height", "expected"), [(7, False), (8.2, False), (8.4, True)])
def test_a_vehicle_becomes_airborne_only_above_the_takeoff_height(height, expected):
    assert AirborneDetector(0.3, takeoff_height=8).update_state(make_state(height), None) == expected


@pytest.mark.parametrize(
    ("state", "target_height", "expected"),
    [
        pytest.param(make_state(0), 1.0, False, id="landed below its setpoint"),
        pytest.param(make_state(0), None, False, id="disengaged"),
        pytest.param(make_state(0.2, speed=0.5), 1.0, True, id="sinking"),
        pytest.param(make_state(-3), -3.0, True, id="hovering down a slope"),
        pytest.param(None, 1.0, True, id="no odometry"),
    ],
)
def test_a_low_vehicle_stays_airborne_unless_it_may_have_landed(state, target_height, expected):
    assert AirborneDetector(0.3, takeoff_height=0, is_airborne=True).update_state(state, target_height) == expected
