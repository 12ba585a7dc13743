"""Rate-limited text messages for a ground station."""

import math
import textwrap
from collections import deque
from typing import NamedTuple

from jmod2.autopilot.protocol import mavlink

PREFIX = "jmod2: "
MAX_LINE_LENGTH = 50  # characters of a STATUSTEXT
LINE_PERIOD = 0.25  # s
MIN_STATE_INTERVAL = 2.0  # s between two texts about one subject
MAX_QUEUE_LENGTH = 16  # lines
INFO = mavlink.MAV_SEVERITY_INFO
WARNING = mavlink.MAV_SEVERITY_WARNING
# QGroundControl shows a pop-up for an error, and only lists anything milder.
ERROR = mavlink.MAV_SEVERITY_ERROR


class StatusLine(NamedTuple):
    severity: int  # MAV_SEVERITY
    text: str


class StatusTextQueue:
    """Splits texts into lines, since not every ground station joins the chunks of a STATUSTEXT."""

    def __init__(self) -> None:
        self._lines: deque[StatusLine] = deque(maxlen=MAX_QUEUE_LENGTH)
        self._line_time = -math.inf
        self._states: dict[str, tuple[str, float]] = {}

    def add_event(self, text: str, severity: int = INFO) -> None:
        lines = textwrap.wrap(text, MAX_LINE_LENGTH, initial_indent=PREFIX)
        self._lines.extend(StatusLine(severity, line) for line in lines)

    def get_state(self, subject: str) -> str:
        """The last text that was queued about `subject`."""
        return self._states.get(subject, ("", 0.0))[0]

    def update_state(self, subject: str, text: str, severity: int, now: float, repeat_period: float = math.inf) -> None:
        """Call this periodically. A state that changes often is sampled, and its last value is always sent."""
        previous_text, time = self._states.get(subject, ("", -math.inf))
        if abs(now - time) >= (repeat_period if text == previous_text else MIN_STATE_INTERVAL):
            self._states[subject] = text, now if text else time
            self.add_event(text, severity)

    def pop_line(self, now: float) -> StatusLine | None:
        if not self._lines or abs(now - self._line_time) < LINE_PERIOD:
            return None
        self._line_time = now
        return self._lines.popleft()
