"""The association of a trajectory with frames: its convention, and pairing by index or by stamp."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jmod2.geometry.calibration import Calibration
from jmod2.geometry.poses import FRD_TO_FLU, OPTICAL_TO_BODY, Pose, parse_mount
from jmod2.geometry.trajectory import PoseConvention
from jmod2.io.flight_logs import detect_log_format, read_flight_log
from jmod2.io.frames import FrameSource, PoseFile, StampOrigin
from jmod2.io.recording import ClockModel, PoseSource
from jmod2.io.trajectory_files import read_trajectory_file
from jmod2_planner.common.errors import ConfigurationError, InputError

AUTO = "auto"  # the value of `mount` or `clock_offset` that has it estimated from the images
MAX_STAMP_DISORDER = 1.0  # s by which a stamp may precede the one before it


@dataclass(frozen=True)
class PoseOptions:
    """The command-line options of these names."""

    mount: str | None = None
    pose_frame: str | None = None  # optical, flu or frd
    invert_poses: bool = False
    quaternion_order: str | None = None  # xyzw or wxyz
    clock_offset: float | str | None = None  # s, or AUTO

    def __post_init__(self) -> None:
        if self.mount and self.pose_frame == "optical":
            raise ConfigurationError("--mount places the camera on a body. Pass it with --pose-frame flu or frd.")

    @property
    def defines_extrinsics(self) -> bool:
        return bool(self.mount or self.pose_frame)


def read_pose_file(path: Path) -> PoseFile:
    log_format = detect_log_format(path)
    return read_flight_log(path, log_format) if log_format else read_trajectory_file(path)


def make_convention(file: PoseFile, options: PoseOptions, default_extrinsics: Pose | None) -> PoseConvention:
    """`default_extrinsics` apply unless `options` define others. Without either, poses are of the optical frame."""
    extrinsics = np.eye(4) if default_extrinsics is None or options.defines_extrinsics else default_extrinsics
    # The reader of a flight log has already converted its axes.
    is_frd = options.pose_frame == "frd" and not file.is_flight_log
    if file.is_flight_log or options.mount or options.pose_frame in ("flu", "frd"):
        extrinsics = parse_mount(options.mount) if options.mount and options.mount != AUTO else OPTICAL_TO_BODY
        extrinsics = FRD_TO_FLU @ extrinsics if is_frd else extrinsics
    quaternion_shift = 0
    if file.quaternion_order and options.quaternion_order not in (None, file.quaternion_order):
        quaternion_shift = -1 if options.quaternion_order == "wxyz" else 1
    return PoseConvention(extrinsics, is_frd, options.invert_poses, quaternion_shift)


def _require_ordered_stamps(file: PoseFile) -> None:
    stamps = file.trajectory.stamps
    is_rewind = np.diff(stamps) < -MAX_STAMP_DISORDER
    if is_rewind.any():
        index = int(is_rewind.argmax())
        raise InputError(
            f"{file.name}: the stamp falls from {stamps[index]:.3f} to {stamps[index + 1]:.3f} s at pose {index + 2}. "
            "Keep one run's poses, in order."
        )


def _is_paired_by_index(source: FrameSource, file: PoseFile, options: PoseOptions, shares_clock: bool) -> bool:
    pose_count = len(file.trajectory)
    has_equal_count = pose_count >= source.frame_count and pose_count in (
        source.frame_count,
        source.declared_frame_count,
    )
    if file.has_stamps and source.stamp_origin is not StampOrigin.NONE:
        has_sensor_clock = source.stamp_origin is StampOrigin.SENSOR and shares_clock
        return has_equal_count and not (file.is_flight_log or has_sensor_clock or options.clock_offset is not None)
    if not has_equal_count or options.clock_offset is not None:
        remedy = "Name each image by its stamp" if file.has_stamps else "Add a stamp to each pose"
        raise InputError(
            f"{file.name} has {pose_count} poses for {source.frame_count} frames, and they cannot be matched by time. "
            f"{remedy}, or give one pose for each frame and no --clock-offset."
        )
    return True


def associate_poses(
    source: FrameSource,
    first_stamp: float | None,
    file: PoseFile,
    calibration: Calibration | None,
    options: PoseOptions,
) -> PoseSource:
    """`first_stamp` is the first frame's."""
    stamps = file.trajectory.stamps
    time_shift = calibration.time_shift if calibration else 0.0
    shares_clock = (
        first_stamp is not None
        and source.stamp_origin is not StampOrigin.VIDEO
        and not file.is_flight_log
        and stamps.min() - source.duration <= first_stamp + time_shift <= stamps.max()
    )
    is_paired_by_index = _is_paired_by_index(source, file, options, shares_clock)
    if is_paired_by_index and not file.has_stamps and options.mount == AUTO:
        raise InputError(f"--mount auto needs stamps, and {file.name} has none. Pass --mount 'x y z roll pitch yaw'.")
    if not is_paired_by_index:
        _require_ordered_stamps(file)
    default_extrinsics = calibration.extrinsics if calibration and file.extrinsics is None else file.extrinsics
    given_offset = None if options.clock_offset in (None, AUTO) else float(options.clock_offset or 0)
    return PoseSource(
        file,
        make_convention(file, options, default_extrinsics),
        ClockModel(0.0 if is_paired_by_index else time_shift if given_offset is None else given_offset),
        is_paired_by_index,
        is_clock_unknown=options.clock_offset == AUTO
        or not (is_paired_by_index or shares_clock or given_offset is not None),
        is_mount_unknown=options.mount == AUTO or (file.is_flight_log and not options.mount),
    )
