"""The states of a mission, and the events that change them."""

from collections import deque
from dataclasses import dataclass
from enum import Enum

from jmod2_planner.executive.status import Reason, Status

MAX_TRANSITIONS = 1000  # in the log


class MissionState(Enum):
    IDLE = "idle"
    NAVIGATING = "navigating"
    RECOVERING = "recovering"
    HOLDING = "holding"
    ABORTING = "aborting"  # braking, after which the mission has failed
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Event(Enum):
    MISSION_STARTED = "mission_started"
    MISSION_CANCELED = "mission_canceled"
    PATH_AVAILABLE = "path_available"
    RECOVERY_REQUIRED = "recovery_required"
    HOLD_REQUIRED = "hold_required"
    GOAL_REACHED = "goal_reached"
    ABORT_REQUIRED = "abort_required"
    STOPPED = "stopped"


ACTIVE_STATES = frozenset({MissionState.NAVIGATING, MissionState.RECOVERING, MissionState.HOLDING})
# For each event, the states in which it applies and the state that follows. Any other state ignores it.
TRANSITIONS = {
    Event.MISSION_STARTED: (frozenset(MissionState), MissionState.NAVIGATING),
    Event.MISSION_CANCELED: (frozenset(MissionState), MissionState.IDLE),
    Event.PATH_AVAILABLE: (ACTIVE_STATES, MissionState.NAVIGATING),
    Event.RECOVERY_REQUIRED: (ACTIVE_STATES, MissionState.RECOVERING),
    Event.HOLD_REQUIRED: (ACTIVE_STATES, MissionState.HOLDING),
    Event.GOAL_REACHED: (ACTIVE_STATES, MissionState.SUCCEEDED),
    Event.ABORT_REQUIRED: (ACTIVE_STATES, MissionState.ABORTING),
    Event.STOPPED: (frozenset({MissionState.ABORTING}), MissionState.FAILED),
}
STATUSES = {
    MissionState.IDLE: Status.IDLE,
    MissionState.NAVIGATING: Status.FLYING,
    MissionState.RECOVERING: Status.FLYING,  # or holding, if there is a reason
    MissionState.HOLDING: Status.HOLDING,
    MissionState.ABORTING: Status.HOLDING,
    MissionState.SUCCEEDED: Status.ARRIVED,
    MissionState.FAILED: Status.FAILED,
}


@dataclass(frozen=True)
class Transition:
    """A change of state, reason or recovery at `time` [s]. The other fields are names, and empty for none."""

    time: float
    from_state: str
    to_state: str
    event: str
    reason: str
    recovery: str

    def __str__(self) -> str:
        causes = ", ".join(filter(None, (self.event, self.reason, self.recovery)))
        return f"{self.from_state} -> {self.to_state} ({causes})"


class MissionStateMachine:
    """`transitions` holds the last `MAX_TRANSITIONS` of all `transition_count` transitions."""

    def __init__(self) -> None:
        self.state = MissionState.IDLE
        self.reason = Reason.NONE
        self.recovery = ""
        self.transitions: deque[Transition] = deque(maxlen=MAX_TRANSITIONS)
        self.transition_count = 0

    @property
    def status(self) -> Status:
        is_holding = self.state is MissionState.RECOVERING and self.reason is not Reason.NONE
        return Status.HOLDING if is_holding else STATUSES[self.state]

    def handle_event(self, event: Event, now: float, reason: Reason = Reason.NONE, recovery: str = "") -> None:
        source_states, next_state = TRANSITIONS[event]
        if self.state not in source_states:
            return
        reason = self.reason if event is Event.STOPPED else reason
        if event is Event.MISSION_STARTED or (next_state, reason, recovery) != (self.state, self.reason, self.recovery):
            self.transitions.append(
                Transition(float(now), self.state.value, next_state.value, event.value, reason.value, recovery)
            )
            self.transition_count += 1
        self.state = next_state
        self.reason = reason
        self.recovery = recovery

    def get_transitions_since(self, transition_count: int) -> list[Transition]:
        """The logged transitions that followed the first `transition_count`."""
        new_count = self.transition_count - transition_count
        return list(self.transitions)[-new_count:] if new_count > 0 else []
