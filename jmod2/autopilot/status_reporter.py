"""What a ground station is told: the stack's health before the flight, and each hold and failure in it."""

import math

from jmod2.autopilot.control import VehicleControl
from jmod2.autopilot.mission_executor import PlannerClient
from jmod2.autopilot.mission_legs import get_first_index
from jmod2.autopilot.mission_runner import MissionRunner
from jmod2.autopilot.proximity import describe_proximity_fault
from jmod2.autopilot.status import ON_GROUND
from jmod2.autopilot.status_text import ERROR, INFO, WARNING
from jmod2_planner import Error, Status

UPDATE_PERIOD = 0.5  # s
HEALTH_PERIOD = 30.0  # s between repetitions on the ground, for a ground station that connects later


class StatusReporter:
    def __init__(self, runner: MissionRunner, control: VehicleControl, planner: PlannerClient) -> None:
        self._runner = runner
        self._control = control
        self._planner = planner
        self._update_time = -math.inf

    def update_texts(self, now: float) -> None:
        if abs(now - self._update_time) < UPDATE_PERIOD:
            return
        self._update_time = now
        texts = self._runner.texts
        summary = self._planner.summary
        if self._control.status.landed_state <= ON_GROUND:  # or not reported
            texts.update_state("health", *self._describe_health(), now, HEALTH_PERIOD)
        else:
            fault = self._control.fault or self._planner.fault or describe_proximity_fault(self._control.status)
            texts.update_state("health", "" if summary.endswith(fault) else f"fault: {fault}", WARNING, now)
        if summary.startswith(Status.FAILED):
            texts.update_state("planner", summary, ERROR, now)
        elif summary.startswith(Status.HOLDING):
            texts.update_state("planner", summary, WARNING, now)
        else:
            has_resumed = summary == Status.FLYING and texts.get_state("planner").startswith(Status.HOLDING)
            texts.update_state("planner", summary if has_resumed else "", INFO, now)

    def _describe_health(self) -> tuple[str, int]:
        """The text and its severity."""
        status = self._control.status
        try:
            self._runner.executor.check_readiness()
            airspace = self._runner.executor.get_airspace()
        except Error as error:
            return f"not ready: {error}", WARNING
        if fault := describe_proximity_fault(status):
            return f"not ready: {fault}", WARNING
        features = [f"fence zones: {len(airspace.fence.zones)}"]
        features += ["collision prevention"] if status.has_collision_prevention else []
        if not self._runner.follows_ground_station:
            features.append("no avoidance in missions")
        elif (status.mission_items or [])[get_first_index(airspace.profile) :]:
            try:
                features.append(f"mission legs: {len(self._runner.executor.compile_mission())}")
            except Error as error:
                return f"mission refused: {error}", WARNING
        else:
            features.append("no mission")
        return f"ready; {', '.join(features)}", INFO
