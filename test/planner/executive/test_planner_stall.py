"""The executive and the tracker as separate processes, which do not always agree on the trajectory in force."""

import numpy as np
import pytest

from executive_rig import STEPS_PER_FRAME, make_empty_update
from jmod2.sim.vehicle import STEP, Vehicle
from jmod2_planner import NavigationExecutive, PlannerConfig, State, TrajectoryTracker
from support import compute_box_distances, make_map_snapshot

GOAL = (24, 0, 2)
WALLS = [((8, -8, 0), (8.4, 2, 7)), ((15, -2, 0), (15.4, 8, 7))]
MAP = make_map_snapshot((-4, -8, 0), (28, 8, 7), *WALLS)


class SplitStack:
    """A vehicle that follows the tracker, on a course that turns. `states` holds all of its odometry."""

    def __init__(self):
        self.executive = NavigationExecutive(PlannerConfig(max_speed=4), 0.2)
        self.executive.apply_map_update(MAP)
        self.executive.set_waypoints([GOAL])
        self.tracker = TrajectoryTracker()
        self.vehicle = Vehicle(np.array([0, 0, 2.0]), np.random.default_rng(0), noise=0.0)
        self.states = [self.vehicle.state]
        self._update_count = 0

    def run_planner(self, now, state, is_delivered=True):
        """One cycle, at what the planner takes to be the time. `state` is None if no odometry has arrived."""
        if state:
            self.executive.add_state(state, now)
        self._update_count += 1
        self.executive.apply_map_update(make_empty_update(self._update_count, now))
        trajectory = self.executive.update_trajectory(now, is_engaged=True)
        if is_delivered:
            self.tracker.offer_trajectory(trajectory)

    def run_for(self, duration, is_planner_running=True, is_delivered=True):
        for index in range(round(duration / STEP)):
            state = self.states[-1]
            if is_planner_running and index % STEPS_PER_FRAME == 0:
                self.run_planner(state.stamp, state, is_delivered)
            self.tracker.add_state(state, state.stamp)
            self.vehicle.advance(self.tracker.compute_setpoint(state.stamp, is_engaged=True))
            self.states.append(self.vehicle.state)
            if self.executive.status in ("arrived", "failed"):
                break

    def assert_arrival(self):
        self.run_for(40)
        assert self.executive.status == "arrived", self.executive.summary
        assert np.linalg.norm(self.states[-1].position - GOAL) < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_arrives_after_a_stall_whose_backlog_is_read_in_part(seed):
    """On simulated time the clock is a topic, so a resumed planner first plans for moments that have passed."""
    rng = np.random.default_rng(seed)
    stack = SplitStack()
    stack.run_for(rng.uniform(1.5, 6))
    stall_index = len(stack.states)
    stack.run_for(6, is_planner_running=False)
    for index in stall_index + np.cumsum(rng.integers(1, 25, 4)):
        state = stack.states[index]
        stack.run_planner(state.stamp, None)
        stack.run_planner(state.stamp, state)
    stack.assert_arrival()


def test_arrives_after_its_trajectories_were_lost():
    stack = SplitStack()
    stack.run_for(0.5)
    stack.run_for(8, is_delivered=False)
    stack.assert_arrival()
    assert compute_box_distances(np.array([state.position for state in stack.states]), WALLS).min() > 0.5


def test_the_duration_of_a_stall_does_not_count_as_being_stuck():
    stack = SplitStack()
    stack.run_for(STEP, is_delivered=False)
    stack.run_for(25, is_planner_running=False)
    stack.assert_arrival()


@pytest.mark.parametrize(("offset", "yaw"), [((0, 0, 4), 0.0), ((-20, 3, 0), 0.0), ((0, 0, 0), np.pi)])
def test_a_reset_during_a_stall_still_fails_the_mission(offset, yaw):
    stack = SplitStack()
    stack.run_for(3)
    stack.run_for(6, is_planner_running=False)
    state = stack.states[-1]
    stack.run_planner(state.stamp, State(state.position + offset, state.velocity, state.yaw + yaw, state.stamp))
    assert stack.executive.reason == "odometry_jumped"
