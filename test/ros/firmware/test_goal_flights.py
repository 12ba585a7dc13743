"""Flights to a goal, in Offboard or Guided mode."""

import re

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Path
from std_srvs.srv import Trigger

from firmware_run import FIRST_SEED
from jmod2.autopilot.protocol import mavlink
from jmod2_ros import conversions
from jmod2_ros.node import LATCHED_QOS
from support import ROOT

NODES = "perception", "mapping", "planner", "mavlink"


def send_goal(flight, position):
    publisher = flight.graph.node.create_publisher(PoseStamped, "goal_pose", 1)
    flight.wait_until(publisher.get_subscription_count)
    publisher.publish(conversions.make_pose_message(position, conversions.make_header(0, "odom")))


def convert_to_odometry(flight, offset):
    """The position at an offset in the world's frame from the vehicle. Both firmwares start facing north."""
    return flight.odometry[-1][1:4] + (-offset[1], offset[0], offset[2])


def fly_course(flight, *launch_arguments, seed):
    """Returns how far the vehicle passed its goal along its final approach."""
    missions = flight.graph.collect_messages(Path, "mission", LATCHED_QOS)
    flight.launch_stack(*launch_arguments, seed=seed)
    flight.wait_until(lambda: flight.status.startswith(("arrived", "failed")))
    assert flight.status == "arrived"
    flight.wait_seconds(4)
    goal = next(mission for mission in missions if mission.poses).poses[0].pose.position
    offsets = np.array(flight.odometry)[:, 1:4] - (goal.x, goal.y, goal.z)
    approach_index = np.argmax(np.linalg.norm(offsets, axis=1) < 1)
    overshoot = (-offsets[approach_index:] @ offsets[approach_index] / np.linalg.norm(offsets[approach_index])).max()
    summary = flight.graph.read_log("simulator")
    assert "Arrived   1 of 1" in summary
    track = np.array(flight.track)
    flight_time = track[np.argmax(np.linalg.norm(track[:, 1:3] - track[-1, 1:3], axis=1) < 0.5), 0]
    flight_time -= track[np.argmax(track[:, 1] > 0.3), 0]
    figures = "; ".join(re.findall(r"Top speed.*|Nearest.*", summary))
    statuses = sorted({status.data for status in flight.statuses})
    print(f"\n{flight.name}, seed {seed}: {flight_time:.1f} s; {figures}; overshoot {overshoot:.2f} m; {statuses}")
    return overshoot


@pytest.mark.parametrize("index", range(5))
def test_crosses_the_forest_at_4_metres_per_second(flight, index):
    fly_course(flight, "max_speed:=4.0", seed=FIRST_SEED + index)


def test_arrives_without_overshoot_at_the_default_limits(flight):
    config = ROOT / "config" / "jmod2.yaml"
    assert fly_course(flight, f"config:={config}", seed=FIRST_SEED + 5) < 0.3


def test_hover_returns_after_a_gust(flight):
    flight.launch_stack(fly_course=False, world="dead_end", seed=FIRST_SEED)
    flight.take_off()
    flight.engage_control()
    send_goal(flight, hover_position := convert_to_odometry(flight, (2, 0, 0)))
    flight.wait_until(lambda: flight.status == "arrived")
    flight.wait_seconds(2)
    first_index = len(flight.track)
    if flight.name == "ardupilot":
        flight.set_firmware_parameter("SIM_WIND_TC", 0.5)
        flight.set_firmware_parameter("SIM_WIND_T", 1)  # The same wind at every height.
    wind_parameter = "SIH_WIND_E" if flight.name == "px4" else "SIM_WIND_SPD"
    for wind_speed, seconds in ((8, 3), (0, 15)):
        flight.set_firmware_parameter(wind_parameter, wind_speed)
        flight.wait_seconds(seconds)
    displacement = np.linalg.norm(np.array(flight.track)[first_index:, 1:4] - flight.track[first_index][1:4], axis=1)
    error = np.linalg.norm(flight.odometry[-1][1:4] - hover_position)
    print(
        f"\n{flight.name}: pushed {displacement.max():.2f} m; back within {error:.2f} m ({displacement[-1]:.2f} true)"
    )
    assert displacement.max() > 0.5
    assert error < 0.3


def test_check_passes_and_predicts_the_stop_after_any_node_is_killed(flight):
    flight.launch_stack(fly_course=False, seed=FIRST_SEED + 6)
    flight.set_planner_parameter("max_speed", 4.0)
    flight.take_off()
    flight.call_pilot("sway")
    return_code, report = flight.run_check(seconds=12)
    print(f"\n{report}")
    assert return_code == 0
    assert "Not checked" not in report
    link_distance, max_distance = map(float, re.search(r"up to (\S+) m unchecked.* within (\S+) m", report).groups())
    flight.call_pilot("take_over")
    flight.wait_for_rest()
    flight.engage_control()
    endpoints = [convert_to_odometry(flight, (distance, 0, 1)) for distance in (60, 0)]
    # Leaving a hover, at speed, and slowing down from it.
    phases = {"leaving": [lambda: flight.speed > 0.5], "cruising": [lambda: flight.speed > 3]}
    phases["slowing"] = [*phases["cruising"], lambda: flight.speed < 2.5]
    for phase, conditions in phases.items():
        for node in NODES:
            if np.linalg.norm(flight.odometry[-1][1:4] - endpoints[0]) < 20:
                endpoints.reverse()
            send_goal(flight, endpoints[0])
            flight.wait_until(lambda: flight.status == "flying")
            for condition in conditions:
                flight.wait_until(condition)
            first_index = len(flight.track) - 1
            with flight.kill_node(node):
                flight.wait_for_rest()
            track = np.array(flight.track[first_index:])
            distance = np.linalg.norm(track[:, 1:4] - track[0, 1:4], axis=1).max()
            speeds = np.linalg.norm(track[:, 4:], axis=1)
            print(f"{node} killed {phase} at {speeds[0]:.1f} m/s: {distance:.1f} m, at up to {speeds.max():.1f} m/s")
            assert distance <= (link_distance if node == "mavlink" else max_distance)
            flight.wait_until(lambda: flight.speed > 0.4 or flight.status == "arrived")
            flight.graph.call_service(Trigger, "cancel")
            flight.wait_for_rest(0.5)


def test_keeps_inside_the_firmwares_fence(flight):
    fence = {"GF_MAX_HOR_DIST": 8} if flight.name == "px4" else {"FENCE_RADIUS": 30, "FENCE_ENABLE": 1}
    radius = next(iter(fence.values()))
    flight.launch_stack("max_speed:=4.0", firmware_parameters=fence, fly_course=False, seed=FIRST_SEED)
    flight.take_off()
    flight.engage_control()
    goals = [convert_to_odometry(flight, (radius + offset, 0, 0.5)) for offset in (10, -0.6)]
    for goal, reason in zip(goals, ("goal_outside_limits", "goal_blocked"), strict=True):
        send_goal(flight, goal)
        flight.wait_until(lambda reason=reason: flight.status == f"failed: {reason}")
    max_distance = np.linalg.norm(np.array(flight.track)[:, 1:3], axis=1).max()
    print(f"\n{flight.name}: {max_distance:.1f} m from home, in a fence of {radius} m")
    assert radius - 3 < max_distance < radius
    assert flight.is_engaged


def test_offboard_or_guided_on_the_ground_starts_no_takeoff(flight):
    flight.launch_stack(
        fly_course=False, world="dead_end", seed=FIRST_SEED
    )  # In a forest, a tree may stand at the goal.
    send_goal(flight, convert_to_odometry(flight, (4, 0, 2)))
    flight.wait_seconds(3)
    flight.call_pilot("engage")
    flight.wait_seconds(1)
    flight.send_command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)
    flight.wait_seconds(5)
    landed_state = flight.request_message("EXTENDED_SYS_STATE").landed_state
    heartbeats = iter(lambda: flight.ground_station.recv_match(type="HEARTBEAT", blocking=True, timeout=10), None)
    heartbeat = next(message for message in heartbeats if message.type == mavlink.MAV_TYPE_QUADROTOR)
    assert heartbeat.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED
    assert heartbeat.custom_mode == (6 << 16 if flight.name == "px4" else 4)
    assert landed_state == mavlink.MAV_LANDED_STATE_ON_GROUND
    assert not any(message.data for message in flight.engagements)
    if flight.name == "ardupilot":
        flight.send_command(mavlink.MAV_CMD_NAV_TAKEOFF, 0, 0, 0, 0, 0, 0, 2)
        flight.wait_until(lambda: flight.is_engaged)
        assert flight.position[2] > 2
        flight.wait_until(lambda: flight.status == "arrived")


@pytest.mark.parametrize("autopilot", ["ardupilot"], indirect=True)
def test_a_ground_stations_target_is_not_answered_with_an_older_goal(flight):
    flight.launch_stack(fly_course=False, world="dead_end", seed=FIRST_SEED)
    flight.take_off()

    def reposition_backwards():
        location = flight.request_message("GLOBAL_POSITION_INT")
        target = location.lat - 270, location.lon, location.relative_alt / 1000  # 3 m south
        frame = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT
        start_x = flight.position[0]
        flight.ground_station.mav.command_int_send(
            1, 1, frame, mavlink.MAV_CMD_DO_REPOSITION, 0, 0, -1, 1, 0, 0, *target
        )
        flight.wait_seconds(7)
        assert flight.position[0] - start_x == pytest.approx(-3, abs=0.5)
        assert not flight.is_engaged

    send_goal(flight, convert_to_odometry(flight, (8, 0, 0.5)))
    reposition_backwards()
    flight.call_pilot("take_over")
    flight.wait_seconds(1)
    flight.engage_control()
    flight.wait_until(lambda: flight.status == "arrived")
    flight.wait_seconds(3)
    reposition_backwards()
