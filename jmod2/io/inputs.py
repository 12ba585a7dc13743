"""Any input as one stream of calibrated frames."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jmod2.geometry.calibration import Calibration, read_calibration
from jmod2.geometry.camera import Camera
from jmod2.io.bag_storage import is_bag, is_bag_file
from jmod2.io.datasets import list_dataset_paths, select_dataset_reader
from jmod2.io.flight_logs import detect_log_format
from jmod2.io.frames import Frame, FrameSource, PoseFile, StampOrigin
from jmod2.io.image_directory import get_frame_directory, make_image_source, read_image_directory
from jmod2.io.images import IMAGE_SUFFIXES, list_images
from jmod2.io.messages import is_rectified_topic
from jmod2.io.pose_association import PoseOptions, associate_poses, read_pose_file
from jmod2.io.recording import ASSUMED_HFOV, Recording
from jmod2.io.videos import read_video
from jmod2_planner.common.errors import InputError

METADATA_FILES = ("camera.yaml", "poses.txt", "metadata.yaml")
DEFAULT_POSE_OPTIONS = PoseOptions()

logger = logging.getLogger("jmod2")


def list_input_paths(path: Path) -> Iterator[Path]:
    """`path` and, if it is a directory, all that a reader may open in it."""
    yield path
    if not path.is_dir():
        return
    yield from (file for file in path.iterdir() if file.name in METADATA_FILES or is_bag_file(file))
    if select_dataset_reader(path):
        yield from list_dataset_paths(path)
    for directory in (get_frame_directory(path), path / "depth", path / "mask"):
        if directory.is_dir():
            yield directory
            yield from list_images(directory)


def _open_source(path: Path, topic: str | None, pose_topic: str | None, has_calibration: bool) -> FrameSource:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() and (read_dataset := select_dataset_reader(path)):
        return read_dataset(path, topic)
    if is_bag(path):
        from jmod2.io.bag_source import read_bag  # Its message types are slow to import.

        return read_bag(path, topic, pose_topic, has_calibration)
    if path.is_dir():
        return read_image_directory(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return make_image_source(path, [path])
    if detect_log_format(path):
        raise InputError(f"{path} is a flight log. Pass the flight's video as the input, and the log with --poses.")
    return read_video(path)


def _load_calibration(source: FrameSource, first_frame: Frame, camera: Camera | Path | None) -> Calibration | None:
    if isinstance(camera, Camera):
        return Calibration(camera)
    if not (path := camera or source.calibration_file):
        return source.calibration
    height, width = first_frame.image.shape[:2]
    calibration = read_calibration(path, (width, height), source.camera_name)
    if calibration.rectified_camera and is_rectified_topic(source.camera_name):
        return replace(calibration, camera=calibration.rectified_camera)
    return calibration


def _adopt_pose_stamps(source: FrameSource) -> FrameSource:
    """A recording directory's frames, with the stamps of its own `poses.txt`, so that other poses match by time."""
    if source.stamp_origin is not StampOrigin.NONE or not source.pose_path:
        return source
    try:
        own_file = read_pose_file(source.pose_path)
    except InputError:  # The user has passed another file in its place.
        return source
    stamps = own_file.trajectory.stamps
    if not own_file.has_stamps or len(stamps) != source.frame_count:
        return source
    return replace(
        source,
        read_frames=lambda start: (
            replace(frame, stamp=float(stamps[frame.index])) for frame in source.read_frames(start)
        ),
        stamp_origin=StampOrigin.FILE_NAMES,
        duration=float(np.ptp(stamps)),
    )


def _load_own_poses(source: FrameSource, has_extrinsics: bool) -> PoseFile | None:
    if source.read_poses:
        return source.read_poses(not has_extrinsics)
    if not source.pose_path:
        return None
    file = read_pose_file(source.pose_path)
    return replace(file, extrinsics=np.eye(4)) if source.has_optical_poses else file


def _attach_poses(
    recording: Recording, calibration: Calibration | None, pose_path: Path | None, options: PoseOptions
) -> Recording:
    source = recording.source
    has_options = options != DEFAULT_POSE_OPTIONS or bool(calibration and calibration.time_shift)
    if not (pose_path or has_options) and source.open_posed_frames and (read_frames := source.open_posed_frames()):
        return replace(recording, source=replace(source, read_frames=read_frames, has_frame_poses=True))
    if pose_path:
        source = _adopt_pose_stamps(source)
        file: PoseFile | None = read_pose_file(pose_path)
    else:
        has_extrinsics = options.defines_extrinsics or bool(calibration and calibration.extrinsics is not None)
        file = _load_own_poses(source, has_extrinsics)
    if not file:
        if options != DEFAULT_POSE_OPTIONS:
            raise InputError(f"{source.path} has no poses to which the pose options could apply. Pass --poses.")
        return recording
    first_stamp = next(source.read_frames(0)).stamp
    return replace(recording, source=source, poses=associate_poses(source, first_stamp, file, calibration, options))


def open_recording(
    path: Path,
    camera: Camera | Path | None = None,
    hfov: float | None = None,
    topic: str | None = None,
    poses: Path | None = None,
    pose_topic: str | None = None,
    pose_options: PoseOptions | None = DEFAULT_POSE_OPTIONS,
) -> Recording:
    """Open an image, a directory, a data set, a video or a bag.

    `camera`, `hfov` [rad] and `poses` override the input's own. If `pose_options` is None, no poses are read.
    """
    source = _open_source(path, topic, pose_topic, has_calibration=bool(camera) or hfov is not None)
    if not (first_frame := next(source.read_frames(0), None)):
        raise InputError(f"{path} is damaged: none of its frames can be decoded.")
    calibration = _load_calibration(source, first_frame, camera) if hfov is None else None
    recording = Recording(source, calibration.camera if calibration else None, hfov)
    if pose_options:
        recording = _attach_poses(recording, calibration, poses, pose_options)
    if not calibration and hfov is None:
        if recording.has_poses:
            raise InputError(f"{path} has poses but no calibration. Pass --camera or --hfov.")
        message = (
            "%s has no calibration, so depth assumes a horizontal field of view of %.0f°. Pass --camera or --hfov."
        )
        logger.warning(message, path, math.degrees(ASSUMED_HFOV))
    return recording
