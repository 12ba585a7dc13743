"""Ground station missions, "fly to here", take-off and landing, against the mock autopilot."""

import numpy as np
import pytest
from autopilot_rig import Rig
from ground_station import LAND, LOITER, RETURN_ITEM, TAKEOFF, WAYPOINT, GroundStation, make_speed_item

from jmod2 import Error
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.mission_runner import MissionRunner
from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import mavlink
from jmod2.autopilot.status import ON_GROUND, TAKING_OFF
from jmod2.autopilot.status_reporter import StatusReporter
from jmod2.sim.mock_autopilot import HOME_ALTITUDE, HOME_LATITUDE, HOME_LONGITUDE, ORIGIN
from jmod2_planner.mapping.fence import Circle, Polygon
from support import compute_box_distances, find_free_port, make_map_snapshot

PILLAR = (2.8, -0.2, 8), (3.2, 0.2, 14)  # in the odometry frame
SNAPSHOT = make_map_snapshot((-3, -4, 8), (10, 9, 13), PILLAR)
ardupilot_only = pytest.mark.parametrize("rig", ["ardupilot"], indirect=True)
px4_only = pytest.mark.parametrize("rig", ["px4"], indirect=True)


class ExecutiveClient:
    def __init__(self, executive):
        self._executive = executive
        self.config = executive.config
        self.fault = ""

    @property
    def summary(self):
        return self._executive.summary

    def set_goal(self, goal):
        self._executive.set_waypoints([] if goal is None else [goal])

    def get_outcome(self):
        return self.summary if self._executive.status in ("arrived", "failed") else ""


class MissionRig(Rig):
    """`track` holds the vehicle's odometry, from its home position, and its speed."""

    def __init__(self, name):
        port = find_free_port()
        self.station = GroundStation(f"udpin:127.0.0.1:{port}", name, self._run_until)
        self.station.home = HOME_LATITUDE, HOME_LONGITUDE
        super().__init__(name, True, f"udpout:127.0.0.1:{port}", SNAPSHOT)
        self.planner = ExecutiveClient(self.executive)
        self.runner = MissionRunner(self.link, self.control, self.planner, follows_ground_station=True)
        self.reporter = StatusReporter(self.runner, self.control, self.planner)
        self.track = []
        self._run_until(lambda: self.control.limits and not self.control.fault)

    @property
    def position(self):
        return self.vehicle.state.position - self.modes.home

    @property
    def pillar_clearance(self):
        return compute_box_distances(np.array(self.track)[:, :3] + self.modes.home + ORIGIN, [PILLAR]).min()

    def wait_for_text(self, text):
        self.station.wait_until(lambda: text in self.station.transcript)

    def start_mission(self, *items):
        self.station.upload_mission([self.station.make_item(TAKEOFF, 0, 0, 2), *items])
        self.station.start_mission()

    def start_hover(self):
        self.station.arm_vehicle()
        self._run_until(lambda: self.link.status.is_armed)
        self.runner.start_takeoff(2.0)
        self.wait_for_text("take-off complete")

    def close(self):
        super().close()
        self.station.port.close()

    def _run_until(self, condition):
        self.run_for(40, until=condition)
        assert condition(), self.station.transcript

    def _step_stack(self):
        self.runner.update_task(self.now)
        self.reporter.update_texts(self.now)
        if self.link.status.profile and (line := self.runner.texts.pop_line(self.now)):
            self.link.send_status_line(line)
        self.track.append(np.r_[self.position, self.speed])
        super()._step_stack()


@pytest.fixture(params=["px4", "ardupilot"])
def rig(request):
    rig = MissionRig(request.param)
    yield rig
    rig.close()


def test_flies_a_mission_from_takeoff_to_landing_around_an_obstacle_and_an_exclusion_zone(rig):
    station = rig.station
    rig.modes.parameters["FENCE_ENABLE"] = 1
    boundary = Polygon(vertices=[(-3, -4), (10, -4), (10, 9), (-3, 9)])
    station.upload_fence([boundary, Circle(center=(3, 5), radius=0.5, is_inclusion=False)])
    waypoints = np.array([(6, 0, 2.5), (6, 2, 2), (6, 5, 2), (0, 5, 2), (0, 4, 2)])
    items = [station.make_item(WAYPOINT, *point) for point in waypoints]
    items[1] = station.make_item(LOITER, *waypoints[1], hold_time=1.5)
    rig.start_mission(*items, make_speed_item(1.0), RETURN_ITEM)
    rig.wait_for_text("item 8 RETURN_TO_LAUNCH")
    return_index = len(rig.track)
    rig.wait_for_text("mission complete")
    track = np.array(rig.track)
    distances = np.linalg.norm(track[:, None, :3] - waypoints, axis=2)
    assert distances.min(axis=0).max() < 0.35
    assert (np.diff(distances.argmin(axis=0)) > 0).all()
    assert (distances[:, 1] < 0.4).sum() > 50 * 1.5
    assert 0.8 < track[return_index:, 3].max() < 1.25
    assert rig.pillar_clearance > 0.5
    assert np.linalg.norm(track[:, :2] - (3, 5), axis=1).min() > 1.2
    assert not rig.modes.has_breached_fence
    assert rig.modes.landed_state == ON_GROUND
    assert rig.position == pytest.approx((0, 0, 0), abs=0.4)


def test_a_mission_with_an_unsupported_item_is_refused_by_name_and_stays_on_the_ground(rig):
    jump = MissionItem(mavlink.MAV_CMD_DO_JUMP, mavlink.MAV_FRAME_MISSION, 1, 3)
    rig.start_mission(rig.station.make_item(WAYPOINT, 6, 0, 2), jump)
    rig.run_for(2)
    assert rig.modes.landed_state == ON_GROUND
    rig.wait_for_text("mission failed: item 3 DO_JUMP: it is not supported")


@px4_only
def test_a_mission_does_not_start_without_camera_frames(rig):
    rig.planner.fault = "no_frames"
    rig.wait_for_text("not ready: no_frames")
    rig.start_mission(rig.station.make_item(WAYPOINT, 6, 0, 2))
    rig.run_for(2)
    assert rig.modes.landed_state == ON_GROUND
    rig.wait_for_text("mission failed: no_frames")


@ardupilot_only
def test_the_default_proximity_filter_is_reported_as_not_ready(rig):
    rig.modes.parameters["PRX1_TYPE"] = 2
    rig.wait_for_text("not ready: PRX_FILT is 0.25")


@ardupilot_only
def test_neither_guided_nor_auto_mode_starts_a_takeoff_that_the_firmware_would_not(rig):
    rig.station.upload_mission([rig.station.make_item(TAKEOFF, 0, 0, 2), rig.station.make_item(WAYPOINT, 6, 0, 2)])
    rig.station.arm_vehicle()
    for mode in (FlightMode.OFFBOARD, FlightMode.MISSION):
        rig.modes.select_mode(mode)
        rig.run_for(2)
    assert rig.modes.landed_state == ON_GROUND


def test_a_takeover_is_never_overridden_and_the_mission_resumes_at_its_item(rig):
    station = rig.station
    rig.start_mission(station.make_item(WAYPOINT, 0, 1, 2), station.make_item(LAND, 0, 5, 0))
    station.wait_until(lambda: rig.modes.landed_state == TAKING_OFF and rig.position[2] > 1.2)
    rig.autopilot.take_over()
    rig.run_for(1)
    assert rig.modes.mode is FlightMode.POSITION
    station.start_mission()
    station.wait_until(lambda: rig.position[1] > 2.5)
    rig.autopilot.take_over()
    rig.run_for(1)
    assert rig.modes.mode is FlightMode.POSITION
    assert rig.executive.status == "idle"
    rig.track.clear()
    station.start_mission()
    rig.wait_for_text("landing")
    assert min(row[1] for row in rig.track) > 2.5
    assert rig.position[:2] == pytest.approx((0, 5), abs=0.4)


def test_fly_to_here_avoids_an_obstacle_and_a_target_above_the_limits_is_refused(rig):
    rig.start_hover()
    rig.station.fly_to_here(6, 0, HOME_ALTITUDE + 2)
    rig.wait_for_text("fly to here complete")
    assert rig.pillar_clearance > 0.5
    rig.station.fly_to_here(6, 0, HOME_ALTITUDE + 20)
    rig.wait_for_text("fly to here failed: the altitude 20.0 m is outside 1.0 to 5.0 m")
    rig.run_for(1.5)
    assert rig.position == pytest.approx((6, 0, 2), abs=0.5)


@px4_only
def test_hold_mode_at_speed_is_a_takeover_and_not_a_target(rig):
    rig.start_hover()
    rig.planner.set_goal(rig.modes.home + ORIGIN + (0, 7, 2))
    rig.station.wait_until(lambda: rig.speed > 2)
    rig.modes.select_mode(FlightMode.HOLD)
    rig.run_for(1.5)
    assert rig.modes.mode is FlightMode.HOLD


@px4_only
def test_a_failed_leg_ends_the_mission_in_a_hover_with_its_reason(rig):
    rig.start_mission(rig.station.make_item(WAYPOINT, 0, 6, 2), RETURN_ITEM)
    rig.station.wait_until(lambda: rig.position[1] > 1)
    rig.vehicle.shift_odometry(np.array([1.0, 0, 0]), 0.0)
    rig.wait_for_text("mission failed: odometry_jumped")
    assert "retrying" not in rig.station.transcript
    assert rig.modes.mode is FlightMode.OFFBOARD


@px4_only
@pytest.mark.parametrize(("command", "north"), [(LAND, 1), (WAYPOINT, 3)])
def test_a_blocked_waypoint_is_accepted_from_nearby_unlike_a_landing_or_a_distant_one(rig, command, north):
    station = rig.station
    rig.planner.get_outcome = lambda: "failed: goal_blocked"
    rig.start_mission(station.make_item(WAYPOINT, 0, 1, 2), station.make_item(command, 0, north, 2))
    rig.wait_for_text("mission failed: goal_blocked")
    assert "item 2 WAYPOINT is blocked; accepted" in station.transcript
    assert station.transcript.count("accepted") == 1
    assert station.transcript.count("retrying") == 2
    assert rig.modes.mode is FlightMode.OFFBOARD


@px4_only
def test_a_leg_is_retried_and_only_an_arrival_near_its_goal_starts_the_landing(rig):
    outcomes = iter(["failed: no_path"])
    rig.planner.get_outcome = lambda: next(outcomes, "arrived")
    rig.start_mission(rig.station.make_item(LAND, 0, 3, 0))
    rig.wait_for_text("landing")
    assert "item 2 LAND: no_path; retrying" in rig.station.transcript
    assert rig.position[1] > 2


@px4_only
@pytest.mark.parametrize(("north", "expected"), [(2.0, "item 2 RETURN_TO_LAUNCH"), (2.5, "item 1 WAYPOINT")])
def test_an_interrupted_return_is_resumed_only_for_the_same_mission(rig, north, expected):
    station = rig.station
    rig.start_hover()
    station.upload_mission([station.make_item(WAYPOINT, 0, 2.0, 2), RETURN_ITEM])
    station.start_mission()
    rig.wait_for_text("RETURN_TO_LAUNCH")
    rig.autopilot.take_over()
    rig.wait_for_text("mission interrupted")
    station.upload_mission([station.make_item(WAYPOINT, 0, north, 2), RETURN_ITEM])
    station.texts.clear()
    station.start_mission()
    rig.wait_for_text("(2 items)")
    assert expected in station.transcript


@px4_only
def test_a_new_upload_interrupts_the_mission(rig):
    rig.start_mission(rig.station.make_item(LOITER, 0, 0, 2, hold_time=60))
    rig.wait_for_text("item 2 LOITER_TIME")
    rig.station.upload_mission([rig.station.make_item(WAYPOINT, 0, 6, 2)])
    rig.wait_for_text("another mission was uploaded")
    assert rig.executive.status == "idle"


@px4_only
def test_mission_mode_is_left_to_the_firmware_unless_missions_are_enabled(rig):
    rig.runner.follows_ground_station = False
    rig.start_mission(rig.station.make_item(WAYPOINT, 0, 6, 2))
    rig.station.wait_until(lambda: rig.position[1] > 1)
    assert rig.modes.mode is FlightMode.MISSION


@ardupilot_only
def test_a_takeoff_call_needs_an_armed_vehicle_and_a_landing_call_an_engaged_one(rig):
    with pytest.raises(Error, match="armed"):
        rig.runner.start_takeoff(2.0)
    with pytest.raises(Error, match="engaged"):
        rig.runner.start_landing()
    rig.start_hover()
    assert rig.position[2] == pytest.approx(2, abs=0.3)
    rig.runner.start_landing()
    rig.wait_for_text("landing complete")
    assert rig.modes.landed_state == ON_GROUND
