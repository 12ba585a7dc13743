"""Gives IDs to the objects that are measured in each frame anew, by the shared Kalman tracker."""

from collections.abc import Sequence

from jmod2.geometry.array_types import Direction
from jmod2.object_positioning.cuboids import Extent
from jmod2.object_positioning.detection import Detection
from jmod2.perception.multi_object_tracker import (
    Measurement,
    MultiObjectTracker,
    TrackerSettings,
    associate_measurements,
    make_ray_covariance,
)
from jmod2_planner.common.arrays import norm

TRACKER_SETTINGS = TrackerSettings(initial_velocity_std=2.0, velocity_walk_std=1.0, timeout=6.0)
MAX_UNOBSERVED_TIME = 3.0  # s; only a person's appearance bridges a longer gap
MIN_POSITION_STD = 0.1  # m
SIZE_STD_RATIO = 0.15  # of the width
RANGE_STD_RATIO = 0.06  # of the range, from the depth model
CONTACT_RANGE_STD_RATIO = 0.02  # of the range, from ground contact


def _make_measurement(detection: Detection, extent: Extent, up: Direction) -> Measurement:
    """Of the middle of the object's base, as a person's track is."""
    base = extent.center - up * extent.size[2] / 2
    lateral_std = MIN_POSITION_STD + SIZE_STD_RATIO * extent.size[1]
    range_std = lateral_std + (CONTACT_RANGE_STD_RATIO if extent.is_standing else RANGE_STD_RATIO) * norm(base)
    return Measurement(base, make_ray_covariance(base, range_std, lateral_std), detection.label)


class ObjectTracker(MultiObjectTracker):
    """Its tracks are in the first frame's optical frame, so that neither a pose nor its loss disturbs them."""

    def __init__(self) -> None:
        super().__init__(TRACKER_SETTINGS)

    def assign_ids(
        self, objects: Sequence[tuple[Detection, Extent]], up: Direction, reserved_ids: set[int], stamp: float
    ) -> list[int]:
        """Correct or start a track for each object. The tracks must have been predicted to `stamp` [s]."""
        measurements = [_make_measurement(detection, extent, up) for detection, extent in objects]
        tracks = [
            track
            for track in self.tracks
            if track.id not in reserved_ids and stamp - track.measurement_stamp <= MAX_UNOBSERVED_TIME
        ]
        pairs = associate_measurements(measurements, tracks)
        for index, track_index in pairs.items():
            tracks[track_index].correct_state(measurements[index], stamp)
        return [
            (tracks[pairs[index]] if index in pairs else self.start_track(measurement)).id
            for index, measurement in enumerate(measurements)
        ]
