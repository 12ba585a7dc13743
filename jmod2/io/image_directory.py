"""Single images, image directories and recording directories."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.frames import Frame, FrameSource, StampOrigin
from jmod2.io.images import DECIMAL_NAME, list_images, read_frame
from jmod2.io.stamps import MAX_EPOCH_STAMP, MIN_EPOCH_STAMP, convert_to_seconds
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError


def get_existing_file(*candidates: Path) -> Path | None:
    return next((path for path in candidates if path.is_file()), None)


def make_image_source(path: Path, image_files: list[Path], stamps: Array | None = None) -> FrameSource:
    """The frames in `image_files`, with the sensor's `stamps` [s] if there are any."""
    if not image_files:
        raise InputError(f"{path} holds no images. Pass a directory of JPEG or PNG files, a video or a bag.")
    if stamps is not None and len(stamps) != len(image_files):
        raise InputError(f"{path} has {len(stamps)} stamps for {len(image_files)} images.")

    def read_frames(start_index: int) -> Iterator[Frame]:
        converter = BitDepthConverter()
        for index, file in enumerate(image_files[start_index:], start_index):
            stamp = None if stamps is None else float(stamps[index])
            yield Frame(file.stem, read_frame(file, converter), stamp=stamp, index=index)

    source = FrameSource(path, read_frames, len(image_files), camera_name=image_files[0].parent.name)
    if stamps is None:
        return source
    return replace(source, stamp_origin=StampOrigin.SENSOR, duration=float(np.ptp(stamps)))


def get_frame_directory(directory: Path) -> Path:
    return directory / "rgb" if (directory / "rgb").is_dir() else directory


def _parse_name_stamps(image_files: list[Path]) -> Array | None:
    """The stamps, if each name holds a decimal number or a time since 1970. Other integers are frame numbers."""
    numbers = [match[2] for file in image_files if (match := DECIMAL_NAME.fullmatch(file.stem))]
    if not numbers or len(numbers) < len(image_files):
        return None
    stamps = convert_to_seconds(np.array(numbers, dtype=float))
    is_stamp = MIN_EPOCH_STAMP < stamps[0] < MAX_EPOCH_STAMP or any("." in number for number in numbers)
    return stamps if is_stamp and (np.diff(stamps) > 0).all() else None


def read_image_directory(directory: Path) -> FrameSource:
    """The images in `directory/rgb`, or in `directory` itself."""
    image_files = list_images(get_frame_directory(directory))
    stamps = _parse_name_stamps(image_files)
    source = make_image_source(directory, image_files, stamps)
    stem, stem_count = Counter(file.stem for file in image_files).most_common(1)[0]
    if stem_count > 1:
        raise InputError(f"{image_files[0].parent} holds {stem_count} images named {stem}. Keep only one of them.")

    def read_frames(start_index: int) -> Iterator[Frame]:
        for frame in source.read_frames(start_index):
            depth_file = get_existing_file(directory / "depth" / f"{frame.name}.png")
            yield replace(frame, truth=depth_file, mask=get_existing_file(directory / "mask" / f"{frame.name}.png"))

    return replace(
        source,
        read_frames=read_frames,
        stamp_origin=StampOrigin.NONE if stamps is None else StampOrigin.FILE_NAMES,
        calibration_file=get_existing_file(directory / "camera.yaml"),
        pose_path=get_existing_file(directory / "poses.txt"),
        has_optical_poses=True,
    )
