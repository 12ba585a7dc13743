"""Runs the one task that an operator has started: a mission, "fly to here", a take-off or a landing."""

from jmod2.autopilot.commander import FirmwareCommander, InterruptionError, Task
from jmod2.autopilot.control import VehicleControl
from jmod2.autopilot.link import MavlinkConnection
from jmod2.autopilot.mission_executor import MissionExecutor, PlannerClient
from jmod2.autopilot.modes import FlightMode
from jmod2.autopilot.reposition import RepositionDetector
from jmod2.autopilot.status import ON_GROUND
from jmod2.autopilot.status_text import ERROR, INFO, WARNING, StatusTextQueue
from jmod2_planner import Error
from jmod2_planner.common.errors import NavigationError


class MissionRunner:
    """Unless `follows_ground_station`, it leaves Mission mode and "fly to here" to the firmware.

    `task_status` is the name of the running task, or the text with which the last one has ended.
    """

    def __init__(
        self, link: MavlinkConnection, control: VehicleControl, planner: PlannerClient, follows_ground_station: bool
    ) -> None:
        self.texts = StatusTextQueue()
        self.follows_ground_station = follows_ground_station
        self.task_status = "idle"
        self._status = link.status
        self._control = control
        self._commander = FirmwareCommander(link, control)
        self.executor = MissionExecutor(link, control, planner, self._commander, self.texts)
        self._reposition_detector = RepositionDetector(link.status)
        self._task: Task | None = None

    def update_task(self, now: float) -> None:
        """Call this once a control cycle, before the command is computed."""
        self._commander.now = now
        if self.follows_ground_station and not self._status.link_fault:
            if (target := self._reposition_detector.detect_target(self._control.tracker.measured)) is not None:
                self._start_task("fly to here", self.executor.fly_to_target(target))
            elif self._status.mode is FlightMode.MISSION and not self._task:
                self._start_task("mission", self.executor.fly_mission())
        try:
            if self._task:
                next(self._task)
        except StopIteration:
            self._end_task("complete", INFO)
        except InterruptionError as error:
            self._end_task(f"interrupted: {error}", WARNING)
        except Error as error:
            self._end_task(f"failed: {error}", ERROR)

    def start_takeoff(self, height: float) -> None:
        if not (self._status.is_armed and self._status.landed_state == ON_GROUND) or self._task:
            raise NavigationError("A take-off needs a vehicle that is armed and idle on the ground.")
        try:
            self.executor.check_readiness()
            airspace = self.executor.get_airspace()
            airspace.check_takeoff(height)
        except Error as error:
            raise NavigationError(f"Cannot take off: {error}") from None
        self._start_task("take-off", self._commander.take_off(airspace.home, height))

    def start_landing(self) -> None:
        if not self._control.is_engaged:
            raise NavigationError("A landing needs a vehicle that is engaged. In any other mode, the pilot lands.")
        self._start_task("landing", self.executor.stop_and_land())

    def _start_task(self, name: str, task: Task) -> None:
        if self._task:
            self._task.close()
        self.task_status = name
        self._task = task

    def _end_task(self, outcome: str, severity: int) -> None:
        self.task_status += f" {outcome}"
        self.texts.add_event(self.task_status, severity)
        self._task = None
