"""Public data sets in the layouts in which they are distributed: EuRoC and TUM-VI, TUM RGB-D, and KITTI odometry."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jmod2.io.csv_reader import NUMBER, read_lines
from jmod2.io.frames import Frame, FrameSource
from jmod2.io.image_directory import get_existing_file, make_image_source
from jmod2.io.images import list_images
from jmod2.io.stamps import convert_to_seconds
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError, suggest_name

TUM_DEPTH_UNIT = 1 / 5000  # m
MAX_DEPTH_STAMP_DIFFERENCE = 0.02  # s between a TUM RGB-D image and its depth
KITTI_CAMERAS = ("image_2", "image_0", "image_3", "image_1")  # in order of preference; 2 and 3 have colour


def _read_frame_list(path: Path, image_directory: Path | None = None) -> tuple[Array, list[Path]]:
    """The stamps [s] in a list of one frame a line, and the files that follow them if `image_directory` is given."""
    stamps = []
    files = []
    for line_number, line in read_lines(path):
        if line.startswith("#"):
            continue
        stamp, *names = re.split(r"[\s,]+", line.strip())
        if not NUMBER.fullmatch(stamp) or (image_directory and not names):
            expected = "a stamp and a file name" if image_directory else "a stamp"
            raise InputError(f"{path}, line {line_number}: expected {expected}, not '{line[:80]}'.")
        stamps.append(float(stamp))
        files += [image_directory / names[0]] if image_directory else []
    if not stamps:
        raise InputError(f"{path} lists no frames.")
    return convert_to_seconds(np.array(stamps)), files


def _select_camera(directory: Path, available_names: list[str], requested_name: str | None) -> str:
    if not available_names:
        raise InputError(f"{directory} holds no camera's images.")
    if requested_name and requested_name not in available_names:
        raise InputError(f"{directory} has no camera {requested_name}. {suggest_name(requested_name, available_names)}")
    return requested_name or available_names[0]


def _get_euroc_root(directory: Path) -> Path:
    return directory / "mav0" if (directory / "mav0").is_dir() else directory


def read_euroc(directory: Path, camera_name: str | None) -> FrameSource:
    """The ASL layout of EuRoC and TUM-VI. Both give the ground truth of the IMU, and the camera's extrinsics in it."""
    root = _get_euroc_root(directory)
    camera_name = _select_camera(root, sorted(file.parent.name for file in root.glob("cam*/data.csv")), camera_name)
    stamps, image_files = _read_frame_list(root / camera_name / "data.csv", root / camera_name / "data")
    return replace(
        make_image_source(directory, image_files, stamps),
        camera_name=camera_name,
        calibration_file=get_existing_file(root / camera_name / "sensor.yaml", root / ".." / "dso" / "camchain.yaml"),
        pose_path=get_existing_file(root / "state_groundtruth_estimate0" / "data.csv", root / "mocap0" / "data.csv"),
    )


def read_tum_rgbd(directory: Path, camera_name: str | None) -> FrameSource:
    stamps, image_files = _read_frame_list(directory / "rgb.txt", directory)
    source = replace(
        make_image_source(directory, image_files, stamps),
        calibration_file=get_existing_file(directory / "camera.yaml"),
        pose_path=get_existing_file(directory / "groundtruth.txt", directory / "poses.txt"),
        has_optical_poses=True,
    )
    if not (directory / "depth.txt").is_file():
        return source
    depth_stamps, depth_files = _read_frame_list(directory / "depth.txt", directory)

    def read_frames(start_index: int) -> Iterator[Frame]:
        for frame in source.read_frames(start_index):
            differences = np.abs(depth_stamps - frame.stamp)
            has_truth = differences.min() <= MAX_DEPTH_STAMP_DIFFERENCE
            depth_file = get_existing_file(depth_files[differences.argmin()]) if has_truth else None
            yield replace(frame, truth=depth_file, truth_unit=TUM_DEPTH_UNIT)

    return replace(source, read_frames=read_frames)


def _get_kitti_pose_path(directory: Path) -> Path:
    """`dataset/poses/00.txt` for `dataset/sequences/00`."""
    sequence_directory = directory.resolve()
    return sequence_directory.parent.parent / "poses" / f"{sequence_directory.name}.txt"


def read_kitti(directory: Path, camera_name: str | None) -> FrameSource:
    camera_name = _select_camera(
        directory, [name for name in KITTI_CAMERAS if (directory / name).is_dir()], camera_name
    )
    stamps, _ = _read_frame_list(directory / "times.txt")
    return replace(
        make_image_source(directory, list_images(directory / camera_name), stamps),
        calibration_file=get_existing_file(directory / "calib.txt"),
        pose_path=get_existing_file(_get_kitti_pose_path(directory), directory / "poses.txt"),
    )


def select_dataset_reader(directory: Path) -> Callable[[Path, str | None], FrameSource] | None:
    """The reader for the layout of `directory`. It takes the directory and an optional camera's name."""
    if any(_get_euroc_root(directory).glob("cam*/data.csv")):
        return read_euroc
    if (directory / "rgb.txt").is_file():
        return read_tum_rgbd
    if (directory / "times.txt").is_file() and any((directory / name).is_dir() for name in KITTI_CAMERAS):
        return read_kitti
    return None


def list_dataset_paths(directory: Path) -> Iterator[Path]:
    """Every path that a data set's reader may open."""
    root = _get_euroc_root(directory)
    yield from (_get_kitti_pose_path(directory), root / ".." / "dso" / "camchain.yaml")
    for pattern in ("*.txt", "*/data.csv", "*/sensor.yaml", "cam*/data", "cam*/data/*", "image_?", "image_?/*"):
        yield from root.glob(pattern)
