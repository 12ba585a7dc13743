"""A ground station's mission and "fly to here", as tasks. The planner flies all but the take-off and the landing."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Protocol

from jmod2.autopilot.commander import FirmwareCommander, InterruptionError, Task
from jmod2.autopilot.control import VehicleControl
from jmod2.autopilot.item_download import MissionItem
from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.mission_legs import LANDING_COMMANDS, Airspace, Leg, compile_legs, get_first_index
from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.protocol import PX4, mavlink
from jmod2.autopilot.status import ON_GROUND, TAKING_OFF
from jmod2.autopilot.status_text import WARNING, StatusTextQueue
from jmod2_planner import PlannerConfig, Reason, Status
from jmod2_planner.common.arrays import Position, norm
from jmod2_planner.common.errors import NavigationError

REFRESH_TIMEOUT = 0.4  # s for a new download, after which the last one decides. The motors take longer to spool up.
DOWNLOAD_TIMEOUT = 30.0  # s
MODE_LATENCY = 0.15  # s within which a change of mode is reported
STOP_TIMEOUT = 30.0  # s
LANDING_SPEED = 0.3  # m/s below which a landing may begin
ARRIVAL_MARGIN = 0.5  # m beyond `goal_tolerance` that the vehicle may drift before its arrival is read
ACCEPTANCE_RADIUS = 2.0  # m within which the nearest safe point stands for a blocked waypoint
LEG_ATTEMPT_COUNT = 3
RETRY_REASONS = Reason.NO_PATH, Reason.STUCK, Reason.GOAL_BLOCKED  # These depend on the map, which may yet change.


class PlannerClient(Protocol):
    """`fault` says why the planner could not fly now. `config` is None until it is known."""

    @property
    def config(self) -> PlannerConfig | None: ...

    @property
    def fault(self) -> str: ...

    @property
    def summary(self) -> str: ...

    def set_goal(self, goal: Position | None) -> None:
        """None cancels any goal."""

    def get_outcome(self) -> str:
        """The summary with which the last goal has ended, or an empty string."""


class MissionExecutor:
    """Checks a mission against the airspace, and gives `planner` one leg of it at a time."""

    def __init__(
        self,
        link: MavlinkConnection,
        control: VehicleControl,
        planner: PlannerClient,
        commander: FirmwareCommander,
        texts: StatusTextQueue,
    ) -> None:
        self._link = link
        self._status = link.status
        self._control = control
        self._planner = planner
        self._commander = commander
        self._texts = texts
        self._items_of_return: list[MissionItem] | None = None  # the mission whose return PX4 has not finished

    def check_readiness(self) -> None:
        if fault := self._control.fault or self._planner.fault:
            raise NavigationError(fault)

    def get_airspace(self) -> Airspace:
        status = self._status
        if not (status.profile and status.home and self._control.limits and self._planner.config):
            raise NavigationError(self._control.fault or self._planner.fault or "the home position is not known")
        return Airspace(status.profile, status.home, self._control.limits.fence, self._planner.config)

    def compile_mission(self) -> list[Leg]:
        airspace = self.get_airspace()
        measured = self._control.tracker.measured
        if self._status.mission_items is None or measured is None:
            raise NavigationError("the mission has not been downloaded yet" if measured else "there is no odometry")
        is_landed = self._status.landed_state == ON_GROUND
        return compile_legs(self._status.mission_items, airspace, measured.position, is_landed)

    def fly_mission(self) -> Task:
        start_time = self._commander.now
        initial_index = self._status.mission_index
        self._planner.set_goal(None)
        self._link.refresh_items()
        try:
            yield from self._supervise_takeoff(start_time)
        except NavigationError:
            yield from self._commander.select_offboard()  # Otherwise the firmware flies it, with no avoidance.
            raise
        yield from self._commander.engage_control()
        yield from self._commander.wait_until(
            lambda: self._has_fresh_mission(start_time), DOWNLOAD_TIMEOUT, "the download", FlightMode.OFFBOARD
        )
        legs = self.compile_mission()
        assert self._status.profile
        first_index = get_first_index(self._status.profile)
        items = self._get_mission_items()
        start_index = self._status.mission_index
        if self._status.profile is PX4:  # By now it has passed each waypoint within NAV_ACC_RAD, by default 10 m.
            start_index = min(start_index, initial_index)
        if items == self._items_of_return and len(legs) > 1 and start_index == legs[-2].item_index:
            start_index = legs[-1].item_index
        for leg in [leg for leg in legs if leg.item_index >= start_index] or legs[-1:]:
            self._report_leg(leg, items)
            with closing(self._fly_leg(leg)) as cycles:
                for _ in cycles:
                    if self._get_mission_items() != items:
                        self._planner.set_goal(None)
                        raise InterruptionError("another mission was uploaded")
                    yield
        if legs[-1].command in LANDING_COMMANDS:
            yield from self.stop_and_land()
        self._items_of_return = None
        self._link.set_mission_index(first_index)

    def fly_to_target(self, target: Position) -> Task:
        self._planner.set_goal(None)
        self._texts.add_event("flying to the ground station's target")
        if self._status.guided_target:
            self._status.guided_target.adopt_position()
        yield from self._commander.engage_control()
        self.get_airspace().check_position(target)
        yield from self._fly_to(target)

    def stop_and_land(self) -> Task:
        def is_at_rest() -> bool:
            measured = self._control.tracker.measured
            return measured is not None and norm(measured.velocity) < LANDING_SPEED

        self._planner.set_goal(None)
        yield from self._commander.wait_until(is_at_rest, STOP_TIMEOUT, "the stop")
        self._commander.check_mode(FlightMode.OFFBOARD)
        self._texts.add_event("landing, with no avoidance")
        yield from self._commander.land_vehicle()

    def _supervise_takeoff(self, start_time: float) -> Task:
        """The firmware decides when to take off, so its own conditions for that hold. It is stopped by a refusal."""
        status = self._status
        checked_items = None
        takeoff_time = -math.inf
        while status.landed_state in (ON_GROUND, TAKING_OFF):
            self._commander.check_mode(FlightMode.MISSION)
            takeoff_time = self._commander.now
            if status.landed_state == ON_GROUND:
                self.check_readiness()
            can_decide = self._has_fresh_mission(start_time) or abs(self._commander.now - start_time) > REFRESH_TIMEOUT
            if can_decide and (checked_items is None or checked_items is not status.mission_items):
                self.compile_mission()
                checked_items = status.mission_items
            yield
        # A takeover also ends the take-off, and its mode may be reported after the landed state.
        yield from self._commander.wait_until(
            lambda: abs(self._commander.now - takeoff_time) > MODE_LATENCY, math.inf, "", FlightMode.MISSION
        )
        self._commander.check_mode(FlightMode.MISSION)

    def _has_fresh_mission(self, start_time: float) -> bool:
        return self._status.download_time >= start_time

    def _get_mission_items(self) -> list[MissionItem]:
        assert self._status.profile and self._status.mission_items is not None
        return self._status.mission_items[get_first_index(self._status.profile) :]

    def _report_leg(self, leg: Leg, items: list[MissionItem]) -> None:
        """The firmware's current item shows the progress in a ground station, and is where a mission resumes.

        PX4 would answer a resumption at a return to launch with its own return, so that item is remembered here.
        """
        self._texts.add_event(f"{leg.name} ({len(items)} items)")
        self._items_of_return = None
        if self._status.profile is PX4 and leg.command == mavlink.MAV_CMD_NAV_RETURN_TO_LAUNCH:
            self._items_of_return = items
        else:
            self._link.set_mission_index(leg.item_index)

    def _fly_leg(self, leg: Leg) -> Task:
        self._control.speed_limits = leg.speed_limits
        try:
            for _ in range(LEG_ATTEMPT_COUNT - 1):
                try:
                    return (yield from self._attempt_leg(leg))
                except NavigationError as error:
                    if str(error) not in RETRY_REASONS:
                        raise
                    self._texts.add_event(f"{leg.name}: {error}; retrying", WARNING)
                    self._planner.set_goal(None)  # The planner ignores a mere repetition of a goal that has failed.
            yield from self._attempt_leg(leg)
        finally:
            self._control.speed_limits = {}

    def _attempt_leg(self, leg: Leg) -> Task:
        try:
            yield from self._fly_to(leg.position)
        except NavigationError as error:
            distance = self._compute_distance(leg.position)
            if str(error) != Reason.GOAL_BLOCKED or leg.command in LANDING_COMMANDS or distance > ACCEPTANCE_RADIUS:
                raise
            self._texts.add_event(f"{leg.name} is blocked; accepted {distance:.1f} m from it", WARNING)
            self._planner.set_goal(None)
            yield from self._hold_position(leg.hold_time, lambda: True)
        else:
            yield from self._hold_position(leg.hold_time, lambda: self._check_arrival(leg.position))

    def _hold_position(self, duration: float, condition: Callable[[], bool]) -> Task:
        end_time = self._commander.now + duration
        yield from self._commander.wait_until(lambda: condition() and self._commander.now >= end_time, math.inf, "")

    def _fly_to(self, goal: Position) -> Task:
        self._planner.set_goal(goal)
        try:
            yield from self._commander.wait_until(lambda: self._check_arrival(goal), math.inf, "")
        except InterruptionError:
            if not self._planner.get_outcome():
                self._planner.set_goal(None)
            raise

    def _check_arrival(self, goal: Position) -> bool:
        """The outcome is put together from two topics, so for a moment it may be the previous goal's arrival."""
        outcome = self._planner.get_outcome()
        if outcome and outcome != Status.ARRIVED:
            raise NavigationError(outcome.removeprefix(f"{Status.FAILED}: "))
        tolerance = self._planner.config.goal_tolerance if self._planner.config else 0.0
        return bool(outcome) and self._compute_distance(goal) < tolerance + ARRIVAL_MARGIN

    def _compute_distance(self, position: Position) -> float:
        measured = self._control.tracker.measured
        return norm(measured.position - position) if measured else math.inf
