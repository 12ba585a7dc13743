"""Keeps an autopilot's message streams at the rates that the stack needs."""

import math
from collections import Counter, deque
from collections.abc import Iterable

RATE_WINDOW = 1.0  # s
MIN_RATE_FRACTION = 0.75  # of the requested rate, below which it is requested again
REFUSAL_BACKOFF = 30.0  # s


class StreamMonitor:
    """A restart of the autopilot, or a ground station on the same port, may lower a rate at any time."""

    def __init__(self, rates: Iterable[tuple[str, float]]) -> None:
        self.rates = dict(rates)
        self.refusal_times: dict[str, float] = {}
        self._counts = Counter[str]()
        self._window_start = -math.inf
        self._queue = deque(self.rates)
        self._pending: str | None = None

    def count_message(self, name: str) -> None:
        self._counts[name] += 1

    def pop_request(self, now: float) -> str | None:
        """The stream to request now. An acknowledgement does not name its stream, so there is one at a time."""
        if not self._queue and (window := abs(now - self._window_start)) >= RATE_WINDOW:
            for name, rate in self.rates.items():
                is_refused = abs(now - self.refusal_times.get(name, -math.inf)) < REFUSAL_BACKOFF
                if self._counts[name] < MIN_RATE_FRACTION * rate * window and not is_refused:
                    self._queue.append(name)
            self._counts.clear()
            self._window_start = now
        self._pending = self._queue.popleft() if self._queue else None
        return self._pending

    def add_acknowledgement(self, is_accepted: bool, now: float) -> None:
        if self._pending and is_accepted:
            self.refusal_times.pop(self._pending, None)
        elif self._pending:
            self.refusal_times[self._pending] = now
        self._pending = None
