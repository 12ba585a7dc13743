"""The executive on a given map, with a vehicle that tracks its setpoints exactly."""

from dataclasses import replace

import numpy as np

from jmod2_planner import MapUpdate, NavigationExecutive, PlannerConfig, State, Status
from jmod2_planner.trajectory.samples import VELOCITY
from support import make_map_snapshot

STEP = 0.02  # s
STEPS_PER_FRAME = 5
RESOLUTION = 0.2  # m
REST_SPEED = 0.02  # m/s
MAP_BOUNDS = (-8, -8, 0), (36, 8, 7)
BLOCK = (9, -1, 0), (11, 1, 7)
ENCLOSURE = [
    ((7, -3, 0), (7.2, 3, 7)),
    ((7, -3, 0), (13, -2.8, 7)),
    ((7, 2.8, 0), (13, 3, 7)),
    ((12.8, -3, 0), (13, 3, 7)),
]


def make_snapshot(*obstacles):
    """Free space within `MAP_BOUNDS`, with boxes that are occupied."""
    return make_map_snapshot(*MAP_BOUNDS, *obstacles)


def make_empty_update(sequence_number, stamp):
    """The update of a frame that changes no voxel."""
    return MapUpdate(sequence_number, stamp, RESOLUTION, np.empty(0, np.int64), np.empty(0, np.int8))


def compute_speeds(track):
    return np.linalg.norm(track[:, VELOCITY], axis=1)


class Rig:
    """`track` holds every setpoint so far, as rows of samples. The executive gets exact tracks of `traffic`."""

    def __init__(self, snapshot, start=(0, 0, 2), **parameters):
        self.executive = NavigationExecutive(PlannerConfig(**parameters), RESOLUTION)
        self.now = 0.0
        self.sequence_number = 0
        self.track = []
        self.traffic = None
        self.executive.apply_map_update(snapshot)
        self.state = State(np.array(start, float), np.zeros(3), 0.0)

    @property
    def is_at_rest(self):
        return np.linalg.norm(self.state.velocity) < REST_SPEED

    @property
    def recovery_names(self):
        """The recoveries that have been active."""
        return {transition.recovery for transition in self.executive.transitions} - {""}

    def set_goals(self, *goals):
        self.executive.set_waypoints(goals)
        return self

    def replace_map(self, snapshot, stamp=None):
        stamp = self.now if stamp is None else stamp
        self.executive.apply_map_update(replace(snapshot, sequence_number=self.sequence_number, stamp=stamp))

    def run_for(self, duration, has_frames=True, frame_age=0.0, until_end=True, **state_overrides):
        """Returns `track`. With `until_end`, it returns as soon as the mission has ended."""
        for step in range(round(duration / STEP)):
            self.now += STEP
            if has_frames and step % STEPS_PER_FRAME == 0:
                self.sequence_number += 1
                self.executive.apply_map_update(make_empty_update(self.sequence_number, self.now - frame_age))
                if self.traffic:
                    self.executive.update_moving_obstacles(self.traffic.create_exact_tracks(self.now))
            self.executive.add_state(replace(self.state, **state_overrides), self.now)
            self.trajectory = self.executive.update_trajectory(self.now, is_engaged=True)
            setpoint = self.trajectory.sample(self.now + STEP)
            self.state = State(setpoint.position, setpoint.velocity, setpoint.yaw)
            self.track.append(setpoint.to_array())
            if until_end and self.executive.status in (Status.ARRIVED, Status.FAILED):
                break
        return np.array(self.track)
