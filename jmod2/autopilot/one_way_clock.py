"""The offset between the autopilot's clock and the computer's, from the stamps of a stream alone."""

from collections import deque

WINDOW = 2.0  # s of messages, of which the least delayed gives the offset
MIN_SYNCHRONIZED_DELAY = -0.05  # s
MAX_SYNCHRONIZED_DELAY = 1.0  # s


class OneWayClock:
    """A delay within the synchronised limits is taken as latency, which the odometry monitor must see."""

    def __init__(self) -> None:
        # Receive times and delays. The delays ascend, so that the first is the window's minimum.
        self._samples: deque[tuple[float, float]] = deque()

    def update_offset(self, send_time: float, receive_time: float) -> float:
        """Returns the offset [s] to add to the autopilot's time."""
        samples = self._samples
        delay = receive_time - send_time
        while samples and samples[-1][1] >= delay:
            samples.pop()
        samples.append((receive_time, delay))
        while abs(receive_time - samples[0][0]) > WINDOW:
            samples.popleft()
        min_delay = samples[0][1]
        return 0.0 if MIN_SYNCHRONIZED_DELAY < min_delay < MAX_SYNCHRONIZED_DELAY else min_delay
