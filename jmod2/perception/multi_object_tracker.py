"""Tracks objects by constant-velocity Kalman filters, with global nearest-neighbour association."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from jmod2.geometry.array_types import Direction, Position
from jmod2_planner.common.arrays import Array

GATES = {3: 16.27, 6: 22.46}  # squared Mahalanobis distance by dimension; the 99.9th percentiles of χ²
UNASSIGNED_COST = 1e6


class TrackerSettings(NamedTuple):
    """A standard deviation is a number, or one for each axis."""

    initial_velocity_std: float | tuple[float, float, float]  # m/s
    velocity_walk_std: float | tuple[float, float, float]  # m/s by which the velocity changes in one second
    timeout: float  # s without a measurement, after which a track is deleted


class Measurement(NamedTuple):
    position: Position
    covariance: Array  # of `values`: 3×3, or 6×6 with a velocity
    label: str = ""  # Only a track with the same label is associated.
    velocity: Array | None = None

    @property
    def values(self) -> Array:
        return self.position if self.velocity is None else np.concatenate([self.position, self.velocity])


def make_ray_covariance(direction: Direction, range_std: float, lateral_std: float) -> Array:
    """The covariance of a position that a camera measures along `direction`, which need not be a unit vector."""
    projection = np.outer(direction, direction) / (direction @ direction)
    return np.asarray(lateral_std**2 * np.eye(3) + (range_std**2 - lateral_std**2) * projection)


@dataclass
class Track:
    id: int
    label: str
    state: Array  # position [m] and velocity [m/s]
    covariance: Array  # 6×6
    measurement_stamp: float  # of the newest measurement [s]
    measurement_count: int = 1

    @property
    def position(self) -> Position:
        return self.state[:3]

    @property
    def velocity(self) -> Array:
        return self.state[3:]

    def correct_state(self, measurement: Measurement, stamp: float) -> None:
        size = len(measurement.covariance)
        gain = np.linalg.solve(self.covariance[:size, :size] + measurement.covariance, self.covariance[:size]).T
        self.state = self.state + gain @ (measurement.values - self.state[:size])
        self.covariance = self.covariance - gain @ self.covariance[:size]
        self.measurement_stamp = stamp
        self.measurement_count += 1


def associate_measurements(measurements: Sequence[Measurement], tracks: Sequence[Track]) -> dict[int, int]:
    """The most likely assignment within the gates, by index. Either every measurement has a velocity, or none."""
    if not (measurements and tracks):
        return {}
    size = len(measurements[0].covariance)
    innovations = np.array([[item.values] for item in measurements]) - [track.state[:size] for track in tracks]
    covariances = np.array([[item.covariance] for item in measurements]) + [
        track.covariance[:size, :size] for track in tracks
    ]
    distances = (innovations * np.linalg.solve(covariances, innovations[..., None])[..., 0]).sum(axis=2)
    is_allowed = (distances < GATES[size]) & [[item.label == track.label for track in tracks] for item in measurements]
    # Without the determinant, the most uncertain track would take every measurement.
    costs = np.where(is_allowed, distances + np.linalg.slogdet(covariances)[1], UNASSIGNED_COST)
    pairs = zip(*linear_sum_assignment(costs), strict=True)
    return {int(row): int(column) for row, column in pairs if is_allowed[row, column]}


class MultiObjectTracker:
    """`tracks` are predicted to the newest stamp. An ID is never used twice."""

    def __init__(self, settings: TrackerSettings) -> None:
        self.tracks: list[Track] = []
        self._settings = settings
        self._stamp = 0.0
        self._last_id = 0

    def update_tracks(self, measurements: Sequence[Measurement], stamp: float) -> list[Track]:
        """Returns the track of each measurement. A measurement outside every gate starts a new one."""
        self.predict_tracks(stamp)
        pairs = associate_measurements(measurements, self.tracks)
        for index, track_index in pairs.items():
            self.tracks[track_index].correct_state(measurements[index], stamp)
        return [
            self.tracks[pairs[index]] if index in pairs else self.start_track(item)
            for index, item in enumerate(measurements)
        ]

    def predict_tracks(self, stamp: float) -> None:
        """Advance the tracks to `stamp` [s]. An earlier stamp than the last deletes them."""
        interval = stamp - self._stamp
        self._stamp = stamp
        timeout = self._settings.timeout
        self.tracks = [track for track in self.tracks if interval >= 0 and stamp - track.measurement_stamp <= timeout]
        if not (self.tracks and interval):
            return
        transition = np.eye(6) + interval * np.eye(6, k=3)
        moments = np.array([[interval**3 / 3, interval**2 / 2], [interval**2 / 2, interval]])
        density = np.eye(3) * np.square(self._settings.velocity_walk_std)
        process_noise = (moments[:, None, :, None] * density[:, None]).reshape(6, 6)
        for track in self.tracks:
            track.state = transition @ track.state
            track.covariance = transition @ track.covariance @ transition.T + process_noise

    def start_track(self, measurement: Measurement) -> Track:
        values = measurement.values
        state = np.zeros(6)
        state[: len(values)] = values
        covariance = np.zeros((6, 6))
        covariance[3:, 3:] = np.eye(3) * np.square(self._settings.initial_velocity_std)
        covariance[: len(values), : len(values)] = measurement.covariance
        self._last_id += 1
        self.tracks.append(Track(self._last_id, measurement.label, state, covariance, self._stamp))
        return self.tracks[-1]
