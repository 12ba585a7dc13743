import math

import numpy as np
import pytest

from jmod2_planner import Setpoint, State, Trajectory, TrajectoryTracker
from jmod2_planner.trajectory.samples import COLUMN_COUNT, VELOCITY_X
from jmod2_planner.trajectory.tracker import MAX_POSITION_ERROR, compute_velocity_command


def make_eastward_trajectory(stamp, x=0.0):
    samples = np.zeros((2, COLUMN_COUNT))
    samples[:, 0] = x, x + 10
    samples[:, 2] = 2
    samples[0, VELOCITY_X] = 1
    return Trajectory(stamp, np.array([0.0, 10.0]), samples)


def step_tracker(tracker, now, x, y=0, speed=0, yaw=0.0, is_engaged=True):
    tracker.add_state(State((x, y, 2), (speed, 0, 0), yaw), now)
    return tracker.compute_setpoint(now, is_engaged)


def test_engaged_at_speed_with_no_planner_it_brakes_and_holds():
    tracker = TrajectoryTracker()
    assert tracker.compute_setpoint(0.0, is_engaged=True) is None
    assert step_tracker(tracker, 0.0, 5, speed=2, is_engaged=False).position[0] == 5
    step_tracker(tracker, 0.02, 5, speed=2)
    final_setpoint = step_tracker(tracker, 9.0, 6.5)
    assert 5.6 < final_setpoint.position[0] < 6.6
    assert not final_setpoint.velocity.any()


def test_the_setpoint_stays_within_max_position_error():
    tracker = TrajectoryTracker()
    tracker.offer_trajectory(make_eastward_trajectory(0.0))
    positions = [step_tracker(tracker, now, 0).position[0] for now in (1.0, 9.0)]
    assert positions == pytest.approx([1, MAX_POSITION_ERROR])


@pytest.mark.parametrize(("stamp", "x"), [(5.0, 30), (9.0, 0), (4.5, 0)], ids=["elsewhere", "future", "old"])
def test_a_trajectory_for_another_position_or_time_is_not_flown(stamp, x):
    tracker = TrajectoryTracker()
    step_tracker(tracker, 4.9, 0, is_engaged=False)
    tracker.offer_trajectory(make_eastward_trajectory(stamp, x))
    assert not step_tracker(tracker, 5.0, 0).velocity.any()


def test_the_trajectory_moves_with_an_odometry_reset_while_no_planner_runs():
    tracker = TrajectoryTracker()
    tracker.offer_trajectory(make_eastward_trajectory(0.0))
    step_tracker(tracker, 0.0, 0)
    step_tracker(tracker, 0.02, 20, 5, yaw=math.pi / 2)
    assert step_tracker(tracker, 1.0, 20, 6, yaw=math.pi / 2).position == pytest.approx((20, 6, 2))


NORTHWARD = Setpoint(np.zeros(3), np.array([0, 1.0, 0.5]), np.zeros(3), 1.7)
EAST_OF_SETPOINT = Setpoint(np.array([1.0, 0, 0]), np.zeros(3), np.zeros(3), math.pi / 2)


def test_velocities_are_in_the_headings_frame_and_zero_without_odometry():
    velocity, yaw_rate = compute_velocity_command(NORTHWARD, EAST_OF_SETPOINT, max_speed=5)
    assert velocity == pytest.approx((1, 1.5, 0.5))
    assert yaw_rate > 0
    assert not compute_velocity_command(NORTHWARD, None, max_speed=5)[0].any()


def test_the_velocity_command_saturates_at_max_speed():
    velocity, _ = compute_velocity_command(NORTHWARD, EAST_OF_SETPOINT, max_speed=1)
    assert velocity == pytest.approx(np.array([1, 1.5, 0.5]) / math.sqrt(3.5))
