"""The firmware's own take-off, landing and modes, as tasks.

A task is a generator that yields once a control cycle, and raises `Error` to end early. None of them arms, and each
ends at a mode that it did not select.
"""

import math
from collections.abc import Callable, Generator, Iterator

from jmod2.autopilot.control import VehicleControl
from jmod2.autopilot.firmware import Home
from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.modes import FlightMode, encode_mode
from jmod2.autopilot.protocol import PX4, mavlink
from jmod2.autopilot.status import ON_GROUND
from jmod2_planner import Error
from jmod2_planner.common.errors import NavigationError

ACKNOWLEDGEMENT_TIMEOUT = 0.5  # s
COMMAND_ATTEMPT_COUNT = 4
MODE_TIMEOUT = 2.5  # s
ENGAGEMENT_TIMEOUT = 5.0  # s
TAKEOFF_TIMEOUT = 60.0  # s
MAX_TAKEOFF_ERROR = 1.2  # m. PX4 enters Hold mode after a take-off, and lower down only if someone selects it.
Task = Generator[None]


class InterruptionError(Error):
    """The pilot, a ground station or a failsafe has taken over."""


class FirmwareCommander:
    """The caller sets `now` [s] in each control cycle."""

    def __init__(self, link: MavlinkConnection, control: VehicleControl) -> None:
        self.now = 0.0
        self._link = link
        self._status = link.status
        self._control = control

    def take_off(self, home: Home, height: float) -> Task:
        status = self._status
        if status.profile is PX4:
            assert home.altitude is not None
            initial_mode = status.mode
            parameters = 0, 0, 0, math.nan, math.nan, math.nan, home.altitude + height
            yield from self._send_command(mavlink.MAV_CMD_NAV_TAKEOFF, parameters, FlightMode.TAKEOFF)
            yield from self._wait_for_mode(FlightMode.TAKEOFF, initial_mode)
            yield from self.wait_until(
                lambda: status.mode is FlightMode.HOLD, TAKEOFF_TIMEOUT, "the climb", FlightMode.TAKEOFF
            )
            measured = self._control.tracker.measured
            min_z = home.position[2] + height - MAX_TAKEOFF_ERROR
            if status.is_failsafe or not measured or measured.position[2] < min_z:
                raise InterruptionError("the mode has changed")
            yield from self.engage_control()
        else:
            yield from self.select_offboard()
            yield from self._send_command(mavlink.MAV_CMD_NAV_TAKEOFF, (0, 0, 0, 0, 0, 0, height), FlightMode.OFFBOARD)
            yield from self.wait_until(lambda: self._control.is_engaged, TAKEOFF_TIMEOUT, "the climb")

    def land_vehicle(self) -> Task:
        parameters = (0, 0, 0, *[math.nan] * 4) if self._status.profile is PX4 else ()
        yield from self._send_command(mavlink.MAV_CMD_NAV_LAND, parameters, FlightMode.LAND)
        yield from self._wait_for_mode(FlightMode.LAND, FlightMode.OFFBOARD)
        yield from self.wait_until(lambda: self._status.landed_state == ON_GROUND, math.inf, "", FlightMode.LAND)

    def engage_control(self) -> Task:
        yield from self.select_offboard()
        yield from self.wait_until(lambda: self._control.is_engaged, ENGAGEMENT_TIMEOUT, "engagement")

    def select_offboard(self) -> Task:
        initial_mode = self._status.mode
        if initial_mode is not FlightMode.OFFBOARD:
            assert self._status.profile
            parameters = encode_mode(self._status.profile, FlightMode.OFFBOARD)
            yield from self._send_command(mavlink.MAV_CMD_DO_SET_MODE, parameters, FlightMode.OFFBOARD)
            yield from self._wait_for_mode(FlightMode.OFFBOARD, initial_mode)

    def wait_until(
        self, condition: Callable[[], bool], timeout: float, subject: str, mode: FlightMode = FlightMode.OFFBOARD
    ) -> Task:
        """The vehicle must stay in `mode` meanwhile."""
        for _ in self._iterate_cycles(timeout):
            if condition():
                return
            self.check_mode(mode)
            yield
        raise NavigationError(f"{subject} has timed out. {self._control.fault}")

    def check_mode(self, mode: FlightMode) -> None:
        guided_target = self._status.guided_target
        if self._status.mode is not mode:
            raise InterruptionError("the mode has changed")
        if guided_target and guided_target.is_foreign:
            raise InterruptionError("a ground station has set its own target")

    def _wait_for_mode(self, mode: FlightMode, initial_mode: FlightMode) -> Task:
        yield from self.wait_until(lambda: self._status.mode is mode, MODE_TIMEOUT, "the mode change", initial_mode)

    def _send_command(self, command: int, parameters: tuple[float, ...], next_mode: FlightMode) -> Task:
        """Send until the firmware accepts. It is never sent again after someone else has changed the mode."""
        name = mavlink.enums["MAV_CMD"][command].name
        initial_mode = self._status.mode
        results = self._status.command_results
        results.pop(command, None)
        for _ in range(COMMAND_ATTEMPT_COUNT):
            self._link.send_command_long(command, *parameters)
            for _ in self._iterate_cycles(ACKNOWLEDGEMENT_TIMEOUT):
                yield
                if results.get(command) == mavlink.MAV_RESULT_ACCEPTED:
                    return
                if self._status.mode is not initial_mode:
                    self.check_mode(next_mode)
                    return
        raise NavigationError(f"the autopilot {'refuses' if command in results else 'does not answer'} {name}")

    def _iterate_cycles(self, duration: float) -> Iterator[None]:
        start_time = self.now
        while abs(self.now - start_time) <= duration:
            yield
