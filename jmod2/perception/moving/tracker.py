"""Keeps a track of each object that moves, with its extent, and decides which tracks the planner gets."""

import math
from dataclasses import dataclass

import numpy as np

from jmod2.geometry.array_types import Pose
from jmod2.geometry.camera import Camera
from jmod2.perception.moving.detector import DetectionFrame
from jmod2.perception.moving.measurements import MeasurementFrame, ObjectMeasurement
from jmod2.perception.multi_object_tracker import MultiObjectTracker, Track, TrackerSettings, associate_measurements
from jmod2_planner import MovingObstacles
from jmod2_planner.common.arrays import Array, norm

# The timeout is for a track that is out of view, as a van is while the vehicle passes it.
TRACKER_SETTINGS = TrackerSettings(initial_velocity_std=3.0, velocity_walk_std=0.9, timeout=3.5)
IN_VIEW_TIMEOUT = 0.8  # s in view without a detection
TENTATIVE_TIMEOUT = 0.25  # s
RECENT_DURATION = 0.45  # s after a detection
RANGE_MEMORY = 1.5  # s after a ground contact, for which a track's range is trusted over the depth map's
BIRTH_EVIDENCE = 0.0
DELETION_EVIDENCE = -1.5  # of a tentative track
CONFIRMATION_EVIDENCE = 6.0
MAX_EVIDENCE = 8.0
# At a wrong range, an object seems to move with the camera. So in faster flight only a ground contact starts a track.
MAX_UNRANGED_CAMERA_SPEED = 1.0  # m/s
EVIDENCE_DECAY = 0.85  # for each detection
MIN_SPEED = 0.6  # m/s; wind moves foliage less
MAX_REST_DURATION = 2.5  # s for which a stopped object stays a track, or for as long as it had moved if that is less
MIN_REST_DURATION = 0.25  # s
EXTENT_SMOOTHING = 0.25  # the weight of a new measurement
PARTIAL_EXTENT_SMOOTHING = 0.03  # the same if it is smaller, and of an object that is partly hidden
MIN_HALF_EXTENT = 0.3  # m
MAX_HALF_EXTENT = 6.0  # m
MIN_HEIGHT = 1.9  # m; the mask often lacks a person's head
DUPLICATE_MARGIN = 0.5  # m around a track, in which no other starts
VIEW_HEIGHT = 1.0  # m above the ground, of the point that decides whether a track is in view
VIEW_MARGIN = 0.04  # of the image's size
MIN_VIEW_DEPTH = 1.0  # m


@dataclass
class _TrackedObject:
    track: Track
    half_extents: Array  # m, of the footprint
    height: float  # m
    evidence: float  # the decaying sum of its detections' log-likelihood ratios
    first_moving_stamp: float = math.inf  # s; finite once it is confirmed
    last_moving_stamp: float = math.inf  # s
    contact_stamp: float = -math.inf  # s; of its newest detection with a ground contact
    missed_duration: float = 0.0  # s in view since its last detection

    @property
    def is_confirmed(self) -> bool:
        return self.first_moving_stamp < math.inf

    def has_trusted_range(self, stamp: float) -> bool:
        return self.is_confirmed and stamp - self.contact_stamp < RANGE_MEMORY

    def add_measurement(self, frame: MeasurementFrame, measured: ObjectMeasurement, stamp: float) -> None:
        track = self.track
        position = measured.measurement.position
        axis = measured.lateral_axis
        # A part of an object may lie anywhere within the whole.
        slack = max((self.half_extents - measured.half_extents) @ np.abs(axis), 0)
        shift = min(max((track.position - position) @ axis, -slack), slack)
        track.correct_state(measured.measurement._replace(position=position + shift * axis), stamp)
        growth = measured.half_extents - self.half_extents
        weights = np.where((growth > 0) | measured.is_complete, EXTENT_SMOOTHING, PARTIAL_EXTENT_SMOOTHING)
        self.half_extents = self.half_extents + weights * growth
        self.height += EXTENT_SMOOTHING * (measured.height - self.height) * measured.has_contact
        evidence = measured.evidence + frame.assess_track(track, measured.is_person)
        # A near object is partly out of view and gives little evidence, just when its track matters most.
        if measured.has_contact or evidence > 0 or not self.has_trusted_range(stamp):
            self.evidence = min(EVIDENCE_DECAY * self.evidence + evidence, MAX_EVIDENCE)
        self.missed_duration = 0.0
        self.contact_stamp = stamp if measured.has_contact else self.contact_stamp
        required_evidence = 0 if self.is_confirmed else CONFIRMATION_EVIDENCE
        if self.evidence > required_evidence and norm(track.velocity) > MIN_SPEED:
            self.first_moving_stamp = min(self.first_moving_stamp, stamp)
            self.last_moving_stamp = stamp

    def has_expired(self, stamp: float) -> bool:
        age = stamp - self.track.measurement_stamp
        if not self.is_confirmed:
            return self.evidence < DELETION_EVIDENCE or age > TENTATIVE_TIMEOUT
        moving_duration = self.last_moving_stamp - self.first_moving_stamp
        rest_duration = self.track.measurement_stamp - self.last_moving_stamp
        return (
            self.missed_duration > min(IN_VIEW_TIMEOUT, MIN_REST_DURATION + moving_duration)
            or rest_duration > min(MAX_REST_DURATION, MIN_REST_DURATION + moving_duration)
            or age > min(TRACKER_SETTINGS.timeout, 1 + 5 * moving_duration)
        )

    def contains_point(self, position: Array) -> bool:
        return bool((np.abs(position - self.track.position) < self.half_extents + DUPLICATE_MARGIN).all())


class MovingObstacleTracker:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._tracker = MultiObjectTracker(TRACKER_SETTINGS)
        self._objects: list[_TrackedObject] = []
        self._up = np.zeros(3)
        self._stamp = 0.0

    def discard_tracks(self) -> None:
        self._objects = []

    def update_tracks(self, frame: DetectionFrame | None, pose: Pose, stamp: float) -> None:
        """Without a `frame`, the tracks are only predicted."""
        interval = stamp - self._stamp
        self._stamp = stamp
        self._objects = [item for item in self._objects if not item.has_expired(stamp)]
        self._tracker.tracks = [item.track for item in self._objects]
        self._tracker.predict_tracks(stamp)
        if frame is None:
            return
        self._up = pose[:3, :3] @ frame.ground.axes[2]
        candidates = []
        for item in self._objects:
            is_in_view = self._is_in_view(item.track, pose)
            item.missed_duration += interval * is_in_view
            if is_in_view or stamp - item.track.measurement_stamp < RECENT_DURATION:
                candidates.append(item)
        measurement_frame = MeasurementFrame(frame, pose)
        if any(candidates or evidence > BIRTH_EVIDENCE for evidence in measurement_frame.evidence):
            self._add_measurements(measurement_frame, candidates)

    def _is_in_view(self, track: Track, pose: Pose) -> bool:
        camera = self._camera
        x, y, z = ((track.position + VIEW_HEIGHT * self._up - pose[:3, 3]) @ pose[:3, :3]).tolist()
        if z < MIN_VIEW_DEPTH:
            return False
        fractions = (camera.fx * x / z + camera.cx) / camera.width, (camera.fy * y / z + camera.cy) / camera.height
        return min(fractions) > VIEW_MARGIN and max(fractions) < 1 - VIEW_MARGIN

    def _add_measurements(self, frame: MeasurementFrame, candidates: list[_TrackedObject]) -> None:
        measured_objects = frame.make_measurements(
            [(item.track.position, item.half_extents) for item in candidates if item.has_trusted_range(self._stamp)]
        )
        measurements = [measured.measurement for measured in measured_objects]
        pairs = associate_measurements(measurements, [item.track for item in candidates])
        for index, track_index in pairs.items():
            candidates[track_index].add_measurement(frame, measured_objects[index], self._stamp)
        updated = [candidates[track_index] for track_index in pairs.values()]
        for index, measured in enumerate(measured_objects):
            is_ranged = measured.has_contact or frame.camera_speed < MAX_UNRANGED_CAMERA_SPEED
            if index in pairs or measured.evidence < BIRTH_EVIDENCE or not is_ranged:
                continue
            if not any(item.contains_point(measured.measurement.position) for item in updated):
                track = self._tracker.start_track(measured.measurement)
                self._objects.append(_TrackedObject(track, measured.half_extents, measured.height, measured.evidence))

    def get_obstacles(self, max_age: float = math.inf) -> MovingObstacles:
        """The confirmed tracks whose newest detection is at most `max_age` [s] old."""
        objects = [
            item
            for item in self._objects
            if item.is_confirmed and self._stamp - item.track.measurement_stamp <= max_age
        ]
        if not objects:
            return MovingObstacles.create_empty(self._stamp)
        level = np.eye(3) - np.outer(self._up, self._up)
        states = np.array([item.track.state for item in objects])
        covariances = np.array([item.track.covariance for item in objects])
        half_heights = np.array([[max(item.height, MIN_HEIGHT) / 2] for item in objects]) * self._up
        half_extents = np.array([item.half_extents for item in objects]).clip(
            MIN_HALF_EXTENT * level.diagonal(), MAX_HALF_EXTENT
        )
        stds = np.sqrt(covariances.diagonal(axis1=1, axis2=2)) * np.tile(level.diagonal().clip(0, 1), 2)
        return MovingObstacles(
            self._stamp,
            np.array([item.track.id for item in objects]),
            states[:, :3] + half_heights,
            states[:, 3:] @ level,
            half_extents + np.abs(half_heights),
            stds[:, :3],
            stds[:, 3:],
        )
