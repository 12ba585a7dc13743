import pytest

from jmod2_planner import Reason
from jmod2_planner.executive.state_machine import MAX_TRANSITIONS, Event, MissionState, MissionStateMachine, Transition

# The state after each event, in the order of Event, from each state. A dash is no change.
EXPECTED = {
    "idle": "navigating idle - - - - - -",
    "navigating": "navigating idle navigating recovering holding succeeded aborting -",
    "recovering": "navigating idle navigating recovering holding succeeded aborting -",
    "holding": "navigating idle navigating recovering holding succeeded aborting -",
    "aborting": "navigating idle - - - - - failed",
    "succeeded": "navigating idle - - - - - -",
    "failed": "navigating idle - - - - - -",
}


@pytest.mark.parametrize("state", MissionState)
def test_every_event_leads_to_its_state(state):
    for event, expected in zip(Event, EXPECTED[state.value].split(), strict=True):
        machine = MissionStateMachine()
        machine.state = state
        machine.handle_event(event, 0.0)
        assert machine.state is (state if expected == "-" else MissionState(expected))


def test_a_failure_keeps_the_reason_for_which_the_mission_was_aborted():
    machine = MissionStateMachine()
    machine.handle_event(Event.MISSION_STARTED, 0.0)
    machine.handle_event(Event.ABORT_REQUIRED, 1.0, Reason.STUCK)
    machine.handle_event(Event.HOLD_REQUIRED, 1.0, Reason.NO_FRAMES)
    machine.handle_event(Event.STOPPED, 2.0)
    assert (machine.status, machine.reason) == ("failed", "stuck")
    assert machine.transitions[-1] == Transition(2.0, "aborting", "failed", "stopped", "stuck", "")


@pytest.mark.parametrize(("reason", "expected"), [(Reason.NONE, "flying"), (Reason.NO_PATH, "holding")])
def test_a_recovery_is_reported_as_holding_only_with_a_reason(reason, expected):
    machine = MissionStateMachine()
    machine.handle_event(Event.MISSION_STARTED, 0.0)
    machine.handle_event(Event.RECOVERY_REQUIRED, 1.0, reason, "reduce_padding")
    assert machine.status == expected


def test_the_log_is_bounded_and_omits_repeated_events():
    machine = MissionStateMachine()
    for now in range(MAX_TRANSITIONS):
        machine.handle_event(Event.MISSION_STARTED, now)
        machine.handle_event(Event.HOLD_REQUIRED, now, Reason.NO_FRAMES)
        machine.handle_event(Event.HOLD_REQUIRED, now, Reason.NO_FRAMES)
    assert machine.transition_count == 2 * MAX_TRANSITIONS
    assert len(machine.transitions) == MAX_TRANSITIONS
    assert machine.get_transitions_since(2 * MAX_TRANSITIONS - 1) == [machine.transitions[-1]]
    assert machine.get_transitions_since(2 * MAX_TRANSITIONS) == []
