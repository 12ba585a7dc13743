import numpy as np
import pytest

from jmod2.autopilot.one_way_clock import WINDOW, OneWayClock


def feed_stream(clock, start_time, offset, seconds=1.0):
    """Messages at 100 Hz with 1 to 30 ms of latency. Returns the last estimate."""
    times = np.arange(start_time, start_time + seconds, 0.01)
    latencies = np.random.default_rng(0).uniform(0.001, 0.03, len(times))
    return [clock.update_offset(time - offset - latency, time) for time, latency in zip(times, latencies, strict=True)][
        -1
    ]


def test_the_latency_of_synchronised_stamps_is_not_hidden():
    assert feed_stream(OneWayClock(), 1.8e9, 0.2) == 0


@pytest.mark.parametrize("offset", [1.8e9, -30])
def test_the_offset_of_boot_time_stamps_comes_from_the_least_delayed_message(offset):
    assert feed_stream(OneWayClock(), 1.8e9 + 5, offset) == pytest.approx(offset, abs=0.002)


def test_the_offset_follows_a_reboot():
    clock = OneWayClock()
    feed_stream(clock, 100, 50)
    assert feed_stream(clock, 101, 100, WINDOW + 0.1) == pytest.approx(100, abs=0.002)
