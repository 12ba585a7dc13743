"""ArduCopter's parameters for collision prevention, against the mock autopilot."""

from types import SimpleNamespace

import numpy as np
import pytest
from autopilot_rig import Rig

from jmod2 import Error
from jmod2.autopilot.obstacle_distance import LevelScan, ObstacleDistanceEncoder
from jmod2.autopilot.protocol import ARDUPILOT, mavlink
from jmod2.autopilot.proximity import describe_proximity_fault
from jmod2.autopilot.status import AutopilotStatus
from jmod2.sim.collision_prevention import POSITION_GAIN, CollisionPrevention
from jmod2.sim.controllers import DEFAULT_PARAMETERS

VALID_PARAMETERS = DEFAULT_PARAMETERS["ardupilot"] | {"PRX1_TYPE": 2, "PRX_FILT": 2.0}


@pytest.mark.parametrize(
    ("changes", "expected_fault"),
    [
        ({}, ""),
        ({"PRX_FILT": 0.0}, ""),
        ({"PRX_FILT": 1.9}, "PRX_FILT is 1.9, which delays the ranges. Set it to 2."),
        ({"AVOID_ENABLE": 1}, "AVOID_ENABLE is 1, which ignores the ranges. Set it to 3."),
        ({"PRX1_ORIENT": 1}, "PRX1_ORIENT is 1, which changes the ranges' bearings. Set it to 0."),
        ({"PRX1_YAW_CORR": -90}, "PRX1_YAW_CORR is -90, which changes the ranges' bearings. Set it to 0."),
    ],
)
def test_the_fault_names_the_parameter_and_the_value_to_set(changes, expected_fault):
    status = AutopilotStatus(ARDUPILOT, parameters=VALID_PARAMETERS | changes, has_collision_prevention=True)
    assert describe_proximity_fault(status) == expected_fault


def test_an_unreported_parameter_is_a_fault_only_with_collision_prevention():
    assert not describe_proximity_fault(AutopilotStatus(ARDUPILOT))
    assert "not reported" in describe_proximity_fault(AutopilotStatus(ARDUPILOT, has_collision_prevention=True))


def test_the_default_filter_blocks_arming_but_does_not_stop_the_ranges_once_armed():
    rig = Rig("ardupilot")
    encoder = ObstacleDistanceEncoder(rig.link.status)

    def send_scan_after_reading(**parameters):
        rig.modes.parameters |= parameters
        rig.run_for(3)
        encoder.add_odometry(rig.samples[-1])
        if obstacles := encoder.encode_scan(LevelScan(rig.now, np.zeros(1), np.full(1, 5.0), 15.0), rig.now):
            rig.link.send_obstacle_distances(obstacles)
        rig.run_for(0.1)
        return obstacles

    assert not send_scan_after_reading(PRX1_TYPE=2)
    assert "PRX_FILT is 0.25" in describe_proximity_fault(rig.link.status)
    with pytest.raises(Error, match="refuses to arm"):
        rig.autopilot.take_off()
    assert send_scan_after_reading(PRX_FILT=2.0)
    rig.autopilot.take_off()
    assert send_scan_after_reading(PRX_FILT=0.25)
    assert "PRX_FILT is 0.25" in describe_proximity_fault(rig.link.status)
    rig.close()


@pytest.mark.parametrize(("cutoff", "expected_delay"), [(0.25, 0.64), (2.0, 0.08), (0.0, 0.0)])
def test_the_mock_delays_a_range_by_the_filters_time_constant(cutoff, expected_delay):
    """The range falls at 1 m/s, to 1 m beyond AVOID_MARGIN."""
    prevention = CollisionPrevention(False, VALID_PARAMETERS | {"PRX_FILT": cutoff})
    fields = {"increment_f": 5, "angle_offset": 0, "min_distance": 10, "max_distance": 1500}
    for index in range(51):
        message = SimpleNamespace(distances=[800 - 10 * index] * 72, frame=mavlink.MAV_FRAME_BODY_FRD, **fields)
        prevention.add_distances(message, index / 10)
    assert prevention.limit_speed(3.0, 5.0) / POSITION_GAIN - 1 == pytest.approx(expected_delay, abs=0.01)
