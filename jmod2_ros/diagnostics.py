"""A node's rates, latencies and warnings, on /diagnostics."""

import math
import statistics
import time
from collections import deque

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

WINDOW = 3.0  # s over which rates and latencies are measured, and for which a warning is reported
MAX_EVENT_COUNT = 1000  # of each name


def make_status_message(name: str, level: bytes, text: str, values: dict[str, object]) -> DiagnosticStatus:
    pairs = [
        KeyValue(key=key, value=f"{value:.4g}" if isinstance(value, float) else str(value))
        for key, value in values.items()
    ]
    return DiagnosticStatus(level=level, name=name, message=text, hardware_id="jmod2", values=pairs)


class Diagnostics:
    """`values` are published unchanged."""

    def __init__(self) -> None:
        self.values: dict[str, object] = {}
        self._events: dict[str, deque[tuple[float, float]]] = {}
        self._warning = ""
        self._warning_time = -math.inf

    def record_event(self, name: str, now: float, stamp: float) -> None:
        """Record that a message with `stamp` had been processed at `now`."""
        self._events.setdefault(name, deque(maxlen=MAX_EVENT_COUNT)).append((now, now - stamp))

    def set_warning(self, message: str) -> None:
        self._warning = message
        self._warning_time = time.monotonic()

    def make_status(self, name: str, now: float) -> DiagnosticStatus:
        values = dict(self.values)
        for subject, events in self._events.items():
            latencies = [latency for event_time, latency in events if 0 <= now - event_time < WINDOW]
            values[f"{subject}_rate"] = len(latencies) / WINDOW
            values |= {f"{subject}_latency": statistics.median(latencies)} if latencies else {}
        if time.monotonic() - self._warning_time < WINDOW:
            return make_status_message(name, DiagnosticStatus.WARN, self._warning, values)
        return make_status_message(name, DiagnosticStatus.OK, "OK", values)
