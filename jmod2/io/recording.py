"""A frame source with its calibration and its poses."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from jmod2.geometry.camera import Camera
from jmod2.geometry.poses import Poses
from jmod2.geometry.trajectory import PoseConvention
from jmod2.io.frames import Frame, FrameSource, PoseFile
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

ASSUMED_HFOV = math.radians(70)

logger = logging.getLogger("jmod2")


@dataclass(frozen=True)
class ClockModel:
    """Converts a frame's stamp to the trajectory's clock."""

    offset: float = 0.0  # s, at `reference_stamp`
    drift: float = 0.0  # s/s
    reference_stamp: float = 0.0  # s

    def convert_stamps(self, stamps: Array) -> Array:
        return stamps + self.offset + self.drift * (stamps - self.reference_stamp)


@dataclass(frozen=True)
class PoseSource:
    """How each frame gets its pose from a trajectory."""

    file: PoseFile
    convention: PoseConvention
    clock: ClockModel = field(default_factory=ClockModel)
    is_paired_by_index: bool = False
    # What must still be estimated from the images.
    is_clock_unknown: bool = False
    is_mount_unknown: bool = False

    def lookup_poses(self, stamps: Array) -> Poses:
        """The optical frame's poses at `stamps` of the trajectory's clock, or NaN."""
        return self.convention.convert_poses(self.file.trajectory.interpolate_poses(stamps))

    def count_resets(self, stamps: Array) -> Array:
        return np.searchsorted(self.file.trajectory.reset_stamps, stamps, "right")

    def attach_stamp(self, frame: Frame) -> Frame:
        """A frame that is paired by index takes its pose's stamp."""
        has_stamp = self.is_paired_by_index and self.file.has_stamps
        return replace(frame, stamp=float(self.file.trajectory.stamps[frame.index])) if has_stamp else frame

    def attach_pose(self, frame: Frame) -> Frame:
        trajectory = self.file.trajectory
        if self.is_paired_by_index:
            recorded_poses = trajectory.get_pose(frame.index)[None]
        else:
            stamps = self.clock.convert_stamps(np.array([frame.stamp]))
            recorded_poses = trajectory.interpolate_poses(stamps)
            frame = replace(frame, reset_count=int(self.count_resets(stamps)[0]))
        if np.isnan(recorded_poses).any():
            return frame
        return replace(frame, pose=self.convention.convert_poses(recorded_poses)[0], recorded_pose=recorded_poses[0])


@dataclass(frozen=True)
class Recording:
    """Without `camera`, each frame gets an ideal pinhole of `hfov` [rad], or else of `ASSUMED_HFOV`."""

    source: FrameSource
    camera: Camera | None
    hfov: float | None
    poses: PoseSource | None = None

    @property
    def frame_count(self) -> int:
        return self.source.frame_count

    @property
    def has_poses(self) -> bool:
        return bool(self.poses) or self.source.has_frame_poses

    @property
    def frames(self) -> Iterator[Frame]:
        """Every frame, read lazily. At the end, it warns of frames that could not be read."""
        frame_count = 0
        for frame in self.read_images(0):
            frame_count += 1
            yield self.poses.attach_pose(frame) if self.poses else frame
        expected_count = max(self.source.frame_count, self.source.declared_frame_count)
        if frame_count < expected_count:
            message = "Only %d of %d frames of %s were read. The file is truncated or damaged."
            logger.warning(message, frame_count, expected_count, self.source.path)

    def read_images(self, start_index: int) -> Iterator[Frame]:
        """The frames from `start_index`, with their camera and stamp."""
        hfov = ASSUMED_HFOV if self.hfov is None else self.hfov
        camera = None
        for frame in self.source.read_frames(start_index):
            size = frame.image.shape[1], frame.image.shape[0]
            try:
                if not camera or camera.size != size:
                    camera = self.camera.fit_to_size(*size) if self.camera else Camera.from_hfov(*size, hfov)
            except InputError as error:
                remedy = " Or pass --hfov." if self.camera else ""
                raise InputError(f"{self.source.path}, frame {frame.name}: {error}{remedy}") from None
            frame = replace(frame, camera=camera)
            yield self.poses.attach_stamp(frame) if self.poses else frame
