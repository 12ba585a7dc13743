import numpy as np
import pytest

from executive_rig import STEP, Rig, compute_speeds, make_snapshot
from jmod2_planner import Reason, State
from jmod2_planner.trajectory.samples import POSITION
from support import make_map_snapshot


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"has_frames": False}, "no_frames"),
        ({"stamp": 0.0}, "no_odometry"),
        ({"position": (np.nan, 0, 0)}, "no_odometry"),
    ],
)
def test_holds_with_a_reason_and_resumes(fault, reason):
    rig = Rig(make_snapshot()).set_goals((34, 0, 2))
    rig.run_for(2)
    rig.run_for(4, **fault)
    assert (rig.executive.status, rig.executive.reason) == ("holding", reason)
    assert rig.is_at_rest
    rig.run_for(15)
    assert rig.executive.status == "arrived"


def test_late_frames_slow_the_vehicle():
    low_latency_speed, high_latency_speed = (
        compute_speeds(Rig(make_snapshot()).set_goals((34, 0, 2)).run_for(5, frame_age=frame_age)).max()
        for frame_age in (0.05, 0.5)
    )
    assert high_latency_speed < 0.7 * low_latency_speed


def test_brakes_after_a_lost_update_until_it_has_a_snapshot():
    rig = Rig(make_snapshot()).set_goals((34, 0, 2))
    rig.run_for(2)
    rig.sequence_number += 1
    rig.run_for(3)
    assert rig.executive.reason is Reason.MAP_OUT_OF_SYNC
    assert rig.is_at_rest
    rig.replace_map(make_snapshot())
    rig.run_for(15)
    assert rig.executive.status == "arrived"


def test_the_setpoint_follows_a_vehicle_that_is_not_engaged():
    executive = Rig(make_snapshot()).set_goals((30, 0, 2)).executive
    for now in np.arange(0, 1, STEP):
        executive.add_state(State((0, 0, now), (0, 0, 1), 0.3), now)
        setpoint = executive.update_trajectory(now, is_engaged=False).sample(now)
        assert np.allclose([*setpoint.position, setpoint.yaw], (0, 0, now, 0.3))
    assert executive.reason is Reason.NOT_ENGAGED


def test_the_setpoint_stays_near_a_vehicle_that_lags():
    track = Rig(make_snapshot()).set_goals((30, 0, 2)).run_for(6, position=(0, 0, 2), velocity=(0, 0, 0))
    assert 0.1 < track[:, 0].max() < 0.7


def test_holds_outside_the_altitude_limits_which_count_from_the_ground():
    rig = Rig(make_map_snapshot((-3, -3, 8), (12, 3, 15)), start=(0, 0, 10)).set_goals((9, 0, 10))
    assert np.ptp(rig.run_for(2)[:, POSITION], axis=0).max() == 0
    assert rig.executive.reason is Reason.OUTSIDE_ALTITUDE_LIMITS
    rig.executive.ground = 8.0
    rig.run_for(10)
    assert rig.executive.status == "arrived"


def test_a_repeated_state_at_speed_counts_as_stale():
    rig = Rig(make_snapshot()).set_goals((34, 0, 2))
    rig.run_for(3)
    rig.run_for(3, position=rig.state.position, velocity=rig.state.velocity, yaw=rig.state.yaw)
    assert rig.executive.reason == "no_odometry"
    assert rig.is_at_rest


def displace_vehicle(rig, offset):
    """Reports the vehicle as drifting to `offset` from where it is. Returns the setpoints."""
    start = rig.state.position
    for fraction in np.linspace(0, 1, 30):
        track = rig.run_for(0.1, until_end=False, position=start + fraction * np.array(offset), velocity=(0, 0, 0))
    return track


def test_a_hold_keeps_its_position_while_the_vehicle_drifts():
    rig = Rig(make_snapshot())
    rig.run_for(0.2)
    assert np.ptp(displace_vehicle(rig, (0, 3, 0))[:, POSITION], axis=0).max() == 0


def test_holds_with_a_reason_until_a_displaced_vehicle_is_back():
    rig = Rig(make_snapshot())
    rig.run_for(0.2)
    displace_vehicle(rig, (0, 1.2, 0))
    rig.set_goals((20, 0, 2)).run_for(2, position=(0, 1.2, 2))
    assert rig.executive.summary == "holding: tracking_error"
    for y in (0.9, 0.6, 0.3):
        rig.run_for(0.1, position=(0, y, 2))
    rig.run_for(10)
    assert rig.executive.status == "arrived"
