"""A ground station's missions, "fly to here", take-off and landing."""

import re

import numpy as np
import pytest
from ground_station import LAND, LOITER, RETURN_ITEM, TAKEOFF, WAYPOINT, make_speed_item

from firmware_run import FIRST_SEED
from jmod2.autopilot.protocol import mavlink
from jmod2.sim.simulation import Scenario
from jmod2_planner.mapping.fence import Polygon
from jmod2_ros.client import Client


def find_clearing(world, x, y):
    """The nearest point that is 2 m from any tree, as an operator would choose it on an aerial image."""
    candidates = sorted(np.mgrid[-5:5.1:0.5, -5:5.1:0.5].reshape(2, -1).T, key=np.linalg.norm)
    points = [np.array([x + dx, y + dy, 2.9]) for dx, dy in candidates]
    return next(point for point in points if world.compute_distance(point) > 2)


def make_zone(min_x, min_y, max_x, max_y, is_inclusion):
    """From a rectangle in the world's frame, whose x is north and whose y is west."""
    vertices = [(-min_y, min_x), (-min_y, max_x), (-max_y, max_x), (-max_y, min_x)]
    return Polygon(vertices=vertices, is_inclusion=is_inclusion)


def prepare_ground_station(flight):
    home = flight.request_message("HOME_POSITION")
    flight.station.home = home.latitude * 1e-7, home.longitude * 1e-7
    return flight.station


def wait_for_end(station, task):
    station.wait_until(lambda: re.search(rf"{task} (complete|failed|interrupted)", station.transcript))
    assert f"{task} complete" in station.transcript, station.transcript


@pytest.mark.parametrize("index", range(5))
def test_flies_a_ground_stations_mission_through_the_forest_inside_a_fence(flight, index):
    seed = FIRST_SEED + index
    world = Scenario(seed=seed).build_world()
    waypoints = np.array([find_clearing(world, *xy) for xy in ((10, -6), (21, -8), (28, 1), (21, 9), (14, 7))])
    boundary = make_zone(-6, -15, 35, 16, True)
    exclusion = make_zone(5, 2, 8, 5, False)  # It lies across the return.
    parameters = {"FENCE_ENABLE": 1, "FENCE_TYPE": 5} if flight.name == "ardupilot" else {}
    flight.launch_stack("max_speed:=4.0", "missions:=true", firmware_parameters=parameters, fly_course=False, seed=seed)
    station = prepare_ground_station(flight)
    items = [station.make_item(WAYPOINT, -y, x, z - 0.4) for x, y, z in waypoints]
    items[2] = items[2]._replace(command=LOITER, param1=2)
    station.upload_fence([boundary, exclusion])
    station.upload_mission([station.make_item(TAKEOFF, 0, 0, 2.5), *items, make_speed_item(2.0), RETURN_ITEM])
    station.wait_until(lambda: "ready; fence zones: 2, mission legs: 6" in station.transcript)
    if flight.name == "ardupilot":
        station.send_command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, mavlink.MAVLINK_MSG_ID_MISSION_CURRENT, 5e5)
    start_time = flight.time
    station.start_mission()
    wait_for_end(station, "mission")
    track = np.array(flight.track)
    errors = np.linalg.norm(track[:, None, 1:4] - waypoints, axis=2).min(axis=0)
    clearance = flight.compute_clearance(world)
    landing_error = np.linalg.norm(track[-1, 1:3])
    print(
        f"\n{flight.name}, seed {seed}: {flight.time - start_time:.0f} s; nearest {clearance:.2f} m; waypoints within "
        f"{errors.max():.2f} m; landed {landing_error:.2f} m from home"
    )
    print(f"Current items {station.mission_indices}; {station.transcript}")
    first_index = 1 + (flight.name == "ardupilot")
    assert set(station.mission_indices) >= set(range(first_index, first_index + 5))
    assert clearance > 0.3
    assert errors.max() < 1.5
    assert all(boundary.contains_point(-y, x) and not exclusion.contains_point(-y, x) for x, y in track[:, 1:3])
    assert landing_error < 1.5
    assert track[-1, 3] < 0.6


def test_the_pilot_takes_over_and_the_mission_resumes_at_its_current_item(flight):
    """Each waypoint is within PX4's default acceptance radius when the mission starts or resumes."""
    world = Scenario(seed=FIRST_SEED).build_world()
    waypoints = np.array([find_clearing(world, x, 0) for x in (4, 13)])
    flight.launch_stack("max_speed:=3.0", "missions:=true", fly_course=False, seed=FIRST_SEED)
    station = prepare_ground_station(flight)
    items = [station.make_item(WAYPOINT, -y, x, z - 0.4) for x, y, z in waypoints]
    items.append(station.make_item(LAND, -waypoints[0, 1], waypoints[0, 0], 0))
    station.upload_mission([station.make_item(TAKEOFF, 0, 0, 2.5), *items])
    station.wait_until(lambda: "ready; fence zones: 0, mission legs: 3" in station.transcript)
    station.start_mission()
    station.wait_until(lambda: "item 3 WAYPOINT" in station.transcript and flight.speed > 1)
    takeover_position = flight.position
    flight.call_pilot("take_over")
    station.wait_until(lambda: "mission interrupted" in station.transcript and not flight.is_engaged)
    flight.wait_for_rest(3)
    rest_position = flight.position
    station.poll_messages()
    assert "item 2 WAYPOINT" in station.transcript
    station.texts.clear()
    station.start_mission()
    wait_for_end(station, "mission")
    track = np.array(flight.track)
    print(
        f"\n{flight.name}: at rest {np.linalg.norm(rest_position - takeover_position):.1f} m after the takeover; "
        f"nearest {flight.compute_clearance(world):.2f} m; "
        f"landed {np.linalg.norm(track[-1, 1:3] - waypoints[0, :2]):.2f} m from the item; {station.texts}"
    )
    assert np.linalg.norm(rest_position - waypoints[1]) > 3
    assert "item 2" not in station.transcript
    assert np.linalg.norm(track[:, 1:4] - waypoints[1], axis=1).min() < 1.5
    assert track[-1, 1:4] == pytest.approx((*waypoints[0, :2], 0.4), abs=1.2)


def test_takes_off_flies_to_here_and_lands_on_request(flight):
    flight.launch_stack("max_speed:=3.0", "missions:=true", fly_course=False, seed=FIRST_SEED)
    world = Scenario(seed=FIRST_SEED).build_world()
    station = prepare_ground_station(flight)
    home_altitude = flight.request_message("HOME_POSITION").altitude / 1000
    station.upload_mission([station.make_item(TAKEOFF, 0, 0, 2.5), station.make_item(WAYPOINT, 0, 20, 30)])
    station.wait_until(lambda: "mission refused: item 2 WAYPOINT" in station.transcript)
    station.start_mission()
    station.wait_until(lambda: "mission failed: item 2 WAYPOINT" in station.transcript)
    flight.wait_seconds(2)
    assert np.array(flight.track)[:, 3].max() < 0.6
    with Client() as client:
        flight.graph.run_in_thread(client.take_off, station.poll_messages)
        x, y, z = target = find_clearing(world, 14, 0)
        station.fly_to_here(-y, x, home_altitude + z - 0.4)
        wait_for_end(station, "fly to here")
        assert flight.position == pytest.approx(target, abs=1.2)
        client.set_gps_waypoints([(*station.home, 2.0)])
        assert flight.graph.run_in_thread(client.wait, station.poll_messages).status == "arrived"
        flight.graph.run_in_thread(client.land, station.poll_messages)
    wait_for_end(station, "landing")
    print(f"\n{flight.name}: nearest {flight.compute_clearance(world):.2f} m; {station.texts}")
    assert flight.position == pytest.approx((0, 0, 0.4), abs=1.2)
