"""Tracks each span of cables as a level line, by consensus over the cable points of several frames.

Most points are ranged well from 8 m, but some in every frame lie metres too near, above all close to the horizon.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jmod2_planner.common.arrays import Array, Points

INLIER_DISTANCE = 0.35  # m from a line
HYPOTHESIS_COUNT = 16
MIN_INLIER_COUNT = 12
MIN_INLIER_FRACTION = 0.35
MIN_DEVIATION = 0.3  # m along a line; the standard deviation of its points
ASSOCIATION_DISTANCE = 0.7  # m; the median distance of a frame's inliers from their track
COMPETITION_DISTANCE = 3.0  # m within which two tracks may be one span
MIN_DURATION_RATIO = 0.7  # to the longest observed duration within that distance
MAX_POINT_COUNT = 400  # of a track's newest points
# A misranged line is soon ranged elsewhere, while a true one must outlast the time for which it is out of view.
MIN_LIFETIME = 0.8  # s, which covers hard braking
MAX_LIFETIME = 15.0  # s
LIFETIME_RATIO = 10.0  # to the time for which a track was observed
MAX_FRAME_INTERVAL = 0.2  # s that one frame adds to that time
# A vehicle that flies along a span sees little of it, and would turn into its continuation.
MIN_SPAN_DEVIATION = 0.8  # m along a line, from which its direction is reliable
SPAN_HALF_LENGTH = 12.0  # m
HALF_LENGTH_RATIO = 2.0  # to the deviation of a shorter line


class SpanAxis(NamedTuple):
    """A level line along a span of cables."""

    centre: Array
    direction: Array  # a unit vector of x and y

    def compute_offsets(self, points: Points) -> Array:
        """The distances [m] along the line from its centre, and across it, as two rows."""
        x, y = self.direction
        return np.asarray(np.array([[x, y], [-y, x]]) @ (points[:, :2] - self.centre[:2]).T)


def fit_axis(points: Points) -> tuple[SpanAxis, float]:
    """The least-squares line, and the standard deviation [m] of `points` along it."""
    variances, axes = np.linalg.eigh(np.cov(points[:, :2].T))
    return SpanAxis(points.mean(axis=0), axes[:, 1]), float(np.sqrt(variances[1]))


def find_line_inliers(points: Points) -> Points:
    """The most of `points` that lie on one vertical plane, by RANSAC, or none if those are too few."""
    first, second = points[np.random.default_rng(0).integers(len(points), size=(2, HYPOTHESIS_COUNT)), :2]
    normals = (second - first)[:, ::-1] * (-1, 1)
    residuals = np.abs(normals @ points[:, :2].T - (normals * first).sum(axis=1, keepdims=True))
    is_inlier = residuals < INLIER_DISTANCE * np.linalg.norm(normals, axis=1, keepdims=True)
    inliers = points[is_inlier[is_inlier.sum(axis=1).argmax()]]
    is_line = len(inliers) >= max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(points))
    return inliers if is_line and fit_axis(inliers)[1] >= MIN_DEVIATION else points[:0]


@dataclass
class CableTrack:
    points: Points
    stamp: float
    observed_duration: float = 0.0  # s

    def __post_init__(self) -> None:
        self.axis, self._deviation = fit_axis(self.points)

    @property
    def is_span(self) -> bool:
        return self._deviation >= MIN_SPAN_DEVIATION

    @property
    def half_length(self) -> float:
        return SPAN_HALF_LENGTH if self.is_span else HALF_LENGTH_RATIO * self._deviation

    def is_alive(self, stamp: float) -> bool:
        return abs(stamp - self.stamp) < min(MIN_LIFETIME + LIFETIME_RATIO * self.observed_duration, MAX_LIFETIME)

    def compute_distance(self, points: Points) -> float:
        along, across = np.abs(self.axis.compute_offsets(points))
        return float(np.median(np.maximum(across, along - SPAN_HALF_LENGTH)))

    def add_observation(self, points: Points, stamp: float) -> "CableTrack":
        duration = self.observed_duration + min(abs(stamp - self.stamp), MAX_FRAME_INTERVAL)
        return CableTrack(np.vstack([points, self.points])[: max(MAX_POINT_COUNT, len(points))], stamp, duration)


class CableTracker:
    def __init__(self) -> None:
        self.tracks: list[CableTrack] = []
        self.observed_track: CableTrack | None = None  # in the last frame

    def update_tracks(self, points: Points, stamp: float) -> None:
        self.tracks = [track for track in self.tracks if track.is_alive(stamp)]
        self.observed_track = None
        if len(points) < MIN_INLIER_COUNT or not len(inliers := find_line_inliers(points)):
            return
        distances = [track.compute_distance(inliers) for track in self.tracks]
        if min(distances, default=np.inf) < ASSOCIATION_DISTANCE:
            self.observed_track = self.tracks.pop(int(np.argmin(distances))).add_observation(inliers, stamp)
        else:
            self.observed_track = CableTrack(inliers, stamp)
        self.tracks.append(self.observed_track)

    def find_dominant_span(self) -> CableTrack | None:
        """The span in the last frame, unless a track near it has been observed for longer."""
        track = self.observed_track
        if not (track and track.is_span):
            return None
        max_duration = max(
            other.observed_duration
            for other in self.tracks
            if other.compute_distance(track.axis.centre[None]) < COMPETITION_DISTANCE
        )
        return track if track.observed_duration >= MIN_DURATION_RATIO * max_duration else None
