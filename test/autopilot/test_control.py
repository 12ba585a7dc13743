"""The link and the planner against the mock autopilot, over MAVLink on loopback."""

from dataclasses import replace

import numpy as np
import pytest
from autopilot_rig import Rig

from jmod2.autopilot.firmware import Firmware
from jmod2.autopilot.guided import Shaping
from jmod2.autopilot.protocol import ARDUPILOT, Command
from jmod2.autopilot.status import IN_AIR, ON_GROUND, TAKING_OFF
from jmod2.sim.controllers import DEFAULT_PARAMETERS
from jmod2.sim.mock_autopilot import ORIGIN
from jmod2_planner import Error, PlannerConfig
from jmod2_planner.mapping.fence import Circle, Polygon

ardupilot_only = pytest.mark.parametrize("rig", ["ardupilot"], indirect=True)
px4_only = pytest.mark.parametrize("rig", ["px4"], indirect=True)


@pytest.fixture(params=["px4", "ardupilot"])
def rig(request):
    rig = Rig(request.param)
    yield rig
    rig.close()


def test_odometry_is_on_the_computers_clock_and_the_takeoff_height_is_the_grounds(rig):
    rig.run_for(3)
    rig.autopilot.take_off()
    rig.run_for(1.5)
    sample = rig.samples[-1]
    previous_pose = rig.vehicle.estimate[-2]
    assert rig.control.takeoff_height == pytest.approx(8.4, abs=0.1)
    assert sample.stamp == pytest.approx(rig.now - 0.02, abs=0.021)
    assert sample.pose[:3] == pytest.approx(previous_pose[:3] + np.c_[np.zeros((3, 3)), ORIGIN], abs=1e-4)
    assert sample.velocity == pytest.approx(rig.vehicle.velocity, abs=0.1)
    assert sample.velocity[2] > 0.3


def test_a_takeoff_is_not_disturbed_by_a_pending_goal(rig):
    rig.fly_to((10, 0, 2))
    rig.run_for(3)
    rig.autopilot.take_off()
    rig.run_for(1.5)
    assert rig.autopilot.landed_state == TAKING_OFF
    assert not rig.control.is_engaged


def test_arrives_at_the_default_limits_without_overshoot(rig):
    rig.take_off()
    rig.engage_control()
    rig.fly_to((30, 0, 4))
    track = rig.run_for(20, until=lambda: rig.executive.status == "arrived")
    assert rig.executive.status == "arrived"
    assert track[:, 3].max() > 5
    assert np.vstack([track, rig.run_for(3)])[:, 0].max() < 30.3


@pytest.mark.parametrize(("max_speed", "kill_speed"), [(1.0, 0.3), (4.0, 3.0), (4.0, 3.9)])
def test_stops_within_the_predicted_distance_when_the_link_dies(rig, max_speed, kill_speed):
    rig.executive.set_limits(PlannerConfig(max_speed=max_speed), rig.executive.autopilot_limits)
    rig.take_off()
    rig.engage_control()
    rig.fly_to((30, 0, 4))
    rig.run_for(10, until=lambda: rig.speed > kill_speed)
    track = rig.run_for(9, is_link_alive=False)
    speeds = np.linalg.norm(track[:, 3:], axis=1)
    assert speeds[0] > kill_speed
    assert speeds.max() < max_speed + 0.3
    assert speeds[-25:].mean() < 0.25
    distance = np.linalg.norm(track[:, :3] - track[0, :3], axis=1).max()
    assert distance < rig.control.firmware.compute_link_loss_distance(max_speed) + 0.3


@px4_only
@pytest.mark.parametrize("drag", [0.0, 0.3, 1.0])
def test_estimates_the_drag_in_wind_and_stops_without_overshoot(rig, drag):
    rig.drag = drag
    rig.wind = np.array([-2.0, 3.0, 0])
    rig.take_off()
    rig.engage_control()
    rig.run_for(8)
    rig.fly_to((30, 0, 3))
    track = rig.run_for(16)
    assert rig.control.feedforward.drag == pytest.approx(drag, abs=0.15)
    assert np.degrees(np.arctan((np.diff(track[::10, 3]) / 0.2 + drag * track[::10, 3][1:]) / 9.81))[10:].max() < 27
    assert 29.8 < track[:, 0].max() < 30.3


@px4_only
def test_a_biased_velocity_estimate_does_not_displace_a_hover(rig):
    measure_state = rig.vehicle._measure_state
    rig.take_off()
    rig.engage_control()
    position = rig.run_for(3)[-1, :3]
    rig.vehicle._measure_state = lambda: replace(state := measure_state(), velocity=state.velocity + (0.4, 0, 0))
    assert np.abs(rig.run_for(10)[-200:, 0].mean() - position[0]) < 0.15


@ardupilot_only
def test_the_mock_integrates_the_last_acceleration_as_ardupilot_does(rig):
    rig.take_off()
    rig.link.send_command(Command(rig.vehicle.state.position + ORIGIN, np.zeros(3), np.array([2.0, 0, 0]), 0.0))
    assert rig.run_for(5, is_link_alive=False)[:, 3].max() > 5.5


def test_a_hover_returns_to_its_position_after_a_gust(rig):
    rig.take_off()
    rig.engage_control()
    position = rig.run_for(2)[-1, :3]
    rig.wind = np.array([0, 8.0, 0])
    assert np.abs(rig.run_for(3)[:, 1] - position[1]).max() > 0.6
    rig.wind = np.zeros(3)
    assert np.linalg.norm(rig.run_for(15)[-100:, :3].mean(axis=0) - position) < 0.2


@ardupilot_only
@pytest.mark.parametrize("guided_seconds", [0, 0.6, 6], ids=["with_the_mode", "after_the_mode", "while_flying"])
def test_a_ground_stations_target_is_not_answered_with_an_older_goal(rig, guided_seconds):
    rig.take_off()
    rig.autopilot.take_over()
    rig.run_for(0.5)
    rig.fly_to((30, 0, 2))
    if guided_seconds:
        rig.autopilot.engage()
        rig.run_for(guided_seconds)
    rig.autopilot.run_step()
    rig.modes.accept_reposition(target := rig.vehicle.state.position - (2, 0, 0))
    rig.autopilot.run_step()
    rig._poll_link()
    assert rig.run_for(12)[-1, :3] == pytest.approx(target, abs=0.4)
    assert rig.executive.summary == "holding: not_engaged"
    assert "ground station" in rig.control.fault
    rig.autopilot.take_over()
    rig.run_for(0.3)
    rig.engage_control()


@px4_only
def test_offboard_on_the_ground_starts_no_takeoff(rig):
    rig.fly_to((10, 0, 2))
    rig.run_for(3)
    rig.modes.is_armed = True
    rig.autopilot.engage()
    rig.run_for(3)
    assert rig.modes.is_offboard
    assert rig.autopilot.landed_state == ON_GROUND
    rig.link.send_command(Command(rig.vehicle.state.position + ORIGIN + (0, 0, 0.01), np.zeros(3), None, 0.0))
    rig.autopilot.run_step()
    assert rig.autopilot.landed_state == IN_AIR


def test_flies_around_the_firmwares_exclusion_zones_and_refuses_a_goal_beyond_its_radius(rig):
    rig.modes.parameters |= {"GF_MAX_HOR_DIST": 25.0, "FENCE_ENABLE": 1, "FENCE_RADIUS": 25.0}
    rig.take_off()
    rig.engage_control()
    square = Polygon(vertices=[(6, -2), (8, -2), (8, 1), (6, 1)], is_inclusion=False)
    rig.modes.zones = [square, Circle(center=(14, 0), radius=1.5, is_inclusion=False)]
    rig.run_for(6)
    assert np.allclose(rig.control.limits.fence.zones[0].vertices, square.vertices, atol=0.03)
    for goal, summary in ((21, 0, 2), "arrived"), ((30, 0, 2), "failed: goal_outside_limits"):
        rig.fly_to(goal)
        rig.run_for(25, until=lambda: rig.executive.status in ("arrived", "failed"))
        assert rig.executive.summary == summary
    assert not rig.modes.has_breached_fence


def test_a_takeover_is_detected_within_an_eighth_of_a_second(rig):
    rig.take_off()
    for _ in range(3):
        rig.engage_control()
        rig.run_for(0.3)
        rig.autopilot.take_over()
        rig.run_for(0.125)
        assert not rig.control.is_engaged
    assert not rig.link.streams.refusal_times


def test_a_lowered_stream_rate_is_restored(rig):
    rig.run_for(3)
    rig.autopilot.stream_rates |= dict.fromkeys(["ODOMETRY", "ATTITUDE_QUATERNION", "LOCAL_POSITION_NED"], 20.0)
    rig.run_for(3)
    rig.samples.clear()
    rig.run_for(1)
    assert len(rig.samples) == 50


@px4_only
def test_a_refused_stream_is_reported(rig):
    rig.run_for(1)
    rig.link.streams.rates["HEARTBEAT"] = 10
    rig.run_for(3)
    assert list(rig.link.streams.refusal_times) == ["HEARTBEAT"]


def test_a_parameter_that_changes_in_flight_changes_the_limits(rig):
    rig.take_off()
    rig.modes.parameters |= {"WP_ACC": 1.0, "MPC_ACC_HOR": 1.0}
    rig.run_for(2.5)
    assert rig.control.limits.max_acceleration == pytest.approx(0.9)


def test_does_not_engage_without_the_firmwares_limits(rig):
    name = "GF_MAX_VER_DIST" if rig.modes.is_px4 else "WP_SPD_DN"
    rig.autopilot._send_parameter = lambda key, send=rig.autopilot._send_parameter: key == name or send(key)
    rig.take_off()
    rig.autopilot.engage()
    rig.run_for(2)
    assert not rig.control.is_engaged
    assert name in rig.control.fault


def test_the_takeoff_height_follows_an_odometry_reset_once(rig):
    rig.take_off()
    height = rig.control.takeoff_height
    rig.vehicle.shift_odometry(np.array([0, 0, -3.0]), 0.0)
    rig.run_for(1)
    assert rig.control.takeoff_height == pytest.approx(height - 3, abs=0.05)


@ardupilot_only
def test_a_small_yaw_reset_is_counted_and_a_fast_turn_is_not(rig):
    rig.take_off()
    rig.engage_control()
    rig.fly_to((-3, 1, 2))
    rig.run_for(2)
    assert abs(rig.vehicle.state.yaw) > 1.5
    rig.vehicle.shift_odometry(np.zeros(3), np.radians(2))
    rig.run_for(0.1)
    assert [sample.reset_count for sample in rig.samples[-7::6]] == [0, 1]


def test_reads_the_limits_of_copter_4_6_in_centimetres():
    old_parameters = {"WPNAV_SPEED": 1000, "WPNAV_SPEED_UP": 250, "WPNAV_SPEED_DN": 150, "WPNAV_ACCEL": 250}
    old_parameters |= {"WPNAV_ACCEL_Z": 100, "PSC_JERK_XY": 5, "PSC_JERK_Z": 5}
    old_parameters |= {name: value for name, value in DEFAULT_PARAMETERS["ardupilot"].items() if "FENCE" in name}
    expected = Firmware(ARDUPILOT, DEFAULT_PARAMETERS["ardupilot"]).motion_limits
    assert Firmware(ARDUPILOT, old_parameters).motion_limits == expected
    with pytest.raises(Error, match="WP_ACC"):
        Firmware(ARDUPILOT, old_parameters | {"WPNAV_ACCEL": 0})


@pytest.mark.parametrize(("has_feedforward", "expected"), [(True, 5.3125), (False, 7.025)])
def test_the_lead_at_4_metres_per_second_matches_the_closed_form(has_feedforward, expected):
    lead = Shaping(2.5, 5.0, has_feedforward).compute_lead(np.array([0, 4.0]), np.zeros(2))
    assert lead == pytest.approx((0, expected))
