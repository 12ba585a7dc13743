"""The offset between the autopilot's clock and the computer's, from TIMESYNC exchanges."""

import statistics
from collections import deque
from typing import NamedTuple

MAX_SAMPLE_COUNT = 50
MIN_SAMPLE_COUNT = 5
MAX_ROUND_TRIP_TIME = 0.2  # s; a slower exchange is discarded
MAX_OFFSET_CHANGE = 0.25  # s; a larger one means that a clock has been set
FILTER_GAIN = 0.1  # per exchange, so that stamps never jump


class OffsetSample(NamedTuple):
    round_trip_time: float
    offset: float


class ClockSync:
    """`offset` [s] is added to the autopilot's time. It is None until `MIN_SAMPLE_COUNT` exchanges."""

    def __init__(self) -> None:
        self._samples: deque[OffsetSample] = deque(maxlen=MAX_SAMPLE_COUNT)
        self.offset: float | None = None

    def add_exchange(self, send_time: float, autopilot_time: float, receive_time: float) -> None:
        if not 0 <= receive_time - send_time <= MAX_ROUND_TRIP_TIME:
            return
        offset = (send_time + receive_time) / 2 - autopilot_time
        if self._samples and abs(offset - self._samples[-1].offset) > MAX_OFFSET_CHANGE:
            self._samples.clear()
            self.offset = None
        self._samples.append(OffsetSample(receive_time - send_time, offset))
        if len(self._samples) >= MIN_SAMPLE_COUNT:
            # The shortest round trips have the least asymmetry. On a simulated clock, many of them are equal.
            min_time = min(self._samples).round_trip_time
            estimate = statistics.median(item.offset for item in self._samples if item.round_trip_time == min_time)
            self.offset = estimate if self.offset is None else self.offset + FILTER_GAIN * (estimate - self.offset)
