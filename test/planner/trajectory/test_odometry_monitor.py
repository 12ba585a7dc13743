import math

import numpy as np
import pytest

from jmod2_planner import State, Trajectory
from jmod2_planner.trajectory.odometry_monitor import OdometryMonitor
from jmod2_planner.trajectory.samples import COLUMN_COUNT, POSITION, YAW


def add_sample(monitor, time, offset=(0, 0, 0), yaw=0.0, reset_count=None, commanded=None):
    """Add a sample of a vehicle that flies east at 5 m/s."""
    state = State(np.add((5 * time, 0, 2), offset), (5, 0, 0), yaw, time, reset_count=reset_count)
    return monitor.add_sample(state, time, commanded)


@pytest.fixture
def monitor():
    monitor = OdometryMonitor()
    for time in np.arange(51) / 50:
        assert add_sample(monitor, time, reset_count=0) is None
    return monitor


@pytest.mark.parametrize("interval", [0.02, 0.1, 0.25, 0.5, 4.0])
@pytest.mark.parametrize(("offset", "yaw"), [((-20, 3, 0), 0.0), ((0, 0, 0), 1.5)])
def test_a_large_reset_is_detected_after_any_interval(monitor, interval, offset, yaw):
    offset = np.add(offset, (-5 * max(interval - 1, 0), 0, 0))
    assert add_sample(monitor, 1 + interval, offset, yaw).is_large


@pytest.mark.parametrize("rate", [10, 20, 50, 200])
def test_agile_flight_is_no_reset(rate):
    rng = np.random.default_rng(rate)
    monitor = OdometryMonitor()
    for time in np.cumsum(rng.uniform(0.5, 1.5, 500)) / rate:
        position = 2 * np.array([math.cos(2 * time), math.sin(2 * time), 1])
        velocity = 4 * np.array([-math.sin(2 * time), math.cos(2 * time), 0])
        state = State(position + rng.normal(0, 0.02, 3), velocity, math.remainder(math.sin(3 * time), math.tau), time)
        assert monitor.add_sample(state, time, None) is None


def test_a_heading_reset_of_18_degrees_is_detected_at_10_hz(monitor):
    assert add_sample(monitor, 1.1, yaw=math.radians(18)).is_large


def test_a_counted_correction_is_small_until_the_corrections_add_up(monitor):
    resets = [add_sample(monitor, 1 + count / 50, (0, 0.15 * count, 0), reset_count=count) for count in (1, 2, 3)]
    assert [reset.is_large for reset in resets] == [False, False, True]
    assert resets[0].translation == pytest.approx((0, 0.15, 0))


def test_a_reset_that_is_counted_across_a_timeout_is_large(monitor):
    assert add_sample(monitor, 1.5, reset_count=1).is_large


@pytest.mark.parametrize("report_index", [0, 1, 2])
def test_a_report_may_precede_or_follow_its_sample_and_survives_a_repeated_one(monitor, report_index):
    resets = []
    for index in range(4):
        if index == report_index:
            monitor.report_reset()
        resets.append(add_sample(monitor, 1 + index / 50, (0, 0.2 * (index > 0), 0)))
    (reset,) = filter(None, resets)
    assert reset.translation == pytest.approx((0, 0.2, 0))


def test_a_vehicle_that_followed_its_trajectory_through_a_timeout_has_not_been_reset(monitor):
    samples = np.zeros((2, COLUMN_COUNT))
    samples[:, POSITION] = (5, 0, 2), (8, 4, 2)
    samples[1, YAW] = 1.2
    commanded = Trajectory(1.0, np.array([0.0, 2.0]), samples)
    assert monitor.add_sample(State((8.2, 4, 2), (0, 0, 0), 1.2), 5.0, commanded) is None


@pytest.mark.parametrize(("position", "is_reset"), [((8.2, 9, 2), False), ((8.2, -9, 2), True)])
def test_a_vehicle_may_miss_the_stop_that_was_planned_during_a_timeout(monitor, position, is_reset):
    samples = np.zeros((2, COLUMN_COUNT))
    samples[:, POSITION] = (5, 0, 2), (8, 9, 2)
    followed = Trajectory(1.0, np.array([0.0, 3.0]), samples)
    missed_stop = Trajectory(1.2, np.array([0.0, 1.0]), samples[[0, 0]])
    assert add_sample(monitor, 1.02, commanded=followed) is None
    assert bool(monitor.add_sample(State(position, (0, 0, 0), 0.0), 5.0, missed_stop)) == is_reset
