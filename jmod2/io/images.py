"""Image files and depth PNGs."""

import re
from decimal import Decimal
from pathlib import Path

import cv2
import numpy as np

from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.frames import MILLIMETRE
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError
from jmod2_planner.common.file_io import read_bytes, write_file

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm"}
PLOTTED_SUFFIXES = (".bt", ".ply", ".csv", ".txt")  # room.bt.png is a plot of `jmod2 map`, and not a frame
DECIMAL_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)\D*")
MAX_PNG_DEPTH = 65.535  # m
# The grey levels of a mask.
MASK_GROUND = 0
MASK_OBSTACLE = 127
MASK_SKY = 255


def _is_frame_file(path: Path) -> bool:
    is_plot = path.stem.lower().endswith(PLOTTED_SUFFIXES)
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".") and not is_plot


def list_images(directory: Path) -> list[Path]:
    """The image files in `directory`, in natural order: 2.jpg before 10.jpg, and 1.05.jpg before 1.5.jpg."""
    paths = list(filter(_is_frame_file, directory.iterdir()))
    decimals = {(match[1], Decimal(match[2])): path for path in paths if (match := DECIMAL_NAME.fullmatch(path.stem))}
    # If 1.1 and 1.10 both occur, the dot separates two integers.
    if len(decimals) == len(paths):
        return [decimals[key] for key in sorted(decimals)]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.name.lower()))


def decode_image(content: Array, name: str, flags: int) -> Array:
    try:
        image = cv2.imdecode(content, flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{name} is damaged or is not an image. Use JPEG or PNG.")
    return image


def decode_frame(content: Array, name: str, flags: int) -> Array:
    """A camera's frame as `uint8` or `uint16`. By default, OpenCV would read 10-bit data in a 16-bit file as black."""
    image = decode_image(content, name, flags | cv2.IMREAD_ANYDEPTH)
    if image.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name} has {image.dtype} pixels. Use 8-bit or 16-bit unsigned integers.")
    return image


def read_frame(path: Path, converter: BitDepthConverter) -> Array:
    content = np.frombuffer(read_bytes(path), np.uint8)
    return converter.convert_frame(decode_frame(content, str(path), cv2.IMREAD_COLOR_RGB))


def read_image(path: Path, flags: int = cv2.IMREAD_COLOR_RGB) -> Array:
    return decode_image(np.frombuffer(read_bytes(path), np.uint8), str(path), flags)


def write_image(path: Path, image: Array) -> None:
    """Write an RGB or single-channel image in the format that the suffix names."""
    image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    write_file(path, cv2.imencode(path.suffix, image)[1].tobytes())


def read_depth(path: Path, unit: float = MILLIMETRE) -> Array:
    """Depth [m] from a PNG of multiples of `unit` [m], NaN where it is 0."""
    values = read_image(path, cv2.IMREAD_UNCHANGED)
    if values.dtype != np.uint16 or values.ndim != 2:
        raise InputError(f"{path} is not a depth image. Use a 16-bit grey PNG of millimetres.")
    return np.where(values > 0, values * np.float32(unit), np.float32(np.nan))


def convert_to_millimetres(depth: Array) -> Array:
    """`depth` [m] as `uint16` millimetres: 0 for unknown and for sky, and saturated at `MAX_PNG_DEPTH`."""
    return np.where(np.isfinite(depth), np.minimum(depth, MAX_PNG_DEPTH) * 1000 + 0.5, 0).astype(np.uint16)
