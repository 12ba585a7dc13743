"""Decoding of `Image` and `CompressedImage` messages.

`rosbags-image` parses the encodings and converts colour. This module adds what it lacks: padded rows, the chroma rows
of NV12 and NV21, and compressed 16-bit and Bayer images.
"""

from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
from rosbags.image.image import ENCODINGMAP, convert_color, image_to_cvimage, to_cvtype

from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.images import decode_frame
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.errors import InputError

GENERIC_COLOUR_ENCODINGS = {"8uc1": "mono8", "8uc3": "bgr8"}
SEMI_PLANAR_ENCODINGS = ("nv12", "nv21")
DEPTH_UNITS = {"32FC1": 1.0, "16UC1": 1e-3}  # m, by REP 118


def _unpack_pixels(message: Any, encoding: str) -> Array:
    bit_depth, _, _, channel_count = to_cvtype(encoding)
    row_count = message.height * 3 // 2 if encoding in SEMI_PLANAR_ENCODINGS else message.height
    row_size = message.width * channel_count * bit_depth // 8
    data = np.frombuffer(message.data, np.uint8)
    if not 0 < row_size <= message.step or not 0 < row_count * message.step <= len(data):
        raise InputError(
            f"A {message.width}x{message.height} {encoding} image with step={message.step} "
            f"does not fit its {len(data)} bytes."
        )
    rows = np.ascontiguousarray(data[: row_count * message.step].reshape(row_count, message.step)[:, :row_size])
    unpadded_message: Any = SimpleNamespace(
        height=row_count, width=message.width, encoding=encoding, is_bigendian=message.is_bigendian, data=rows
    )
    return image_to_cvimage(unpadded_message)


def _convert_to_rgb_or_grey(pixels: Array, encoding: str) -> Array:
    if encoding.startswith("mono"):
        return pixels
    try:
        return convert_color(pixels, encoding, f"rgb{8 * pixels.itemsize}")
    except cv2.error:
        raise InputError(f"An image of the encoding {encoding} cannot be {pixels.shape[1]} pixels wide.") from None


def _decode_compressed_image(message: Any) -> Array:
    encoding = message.format.split(";")[0]
    is_bayer = encoding.startswith("bayer") and encoding in ENCODINGMAP
    flags = cv2.IMREAD_GRAYSCALE if is_bayer else cv2.IMREAD_COLOR_RGB
    pixels = decode_frame(np.frombuffer(message.data, np.uint8), f"A compressed image ({message.format})", flags)
    if not is_bayer:
        return pixels
    # JPEG holds 8 bits, even if the source encoding had 16.
    return _convert_to_rgb_or_grey(pixels, f"{encoding.rstrip('168')}{8 * pixels.itemsize}")


def _decode_raw_image(message: Any) -> Array:
    encoding = GENERIC_COLOUR_ENCODINGS.get(message.encoding.lower(), message.encoding.lower())
    if encoding not in ENCODINGMAP:
        raise InputError(f"The image encoding '{message.encoding}' is not supported. Use RGB, mono, YUV or Bayer.")
    return _convert_to_rgb_or_grey(_unpack_pixels(message, encoding), encoding)


def image_from_message(message: Any, converter: BitDepthConverter) -> Array:
    """An `Image` or `CompressedImage` as an RGB or grey `uint8` array. `converter` belongs to the message's stream."""
    is_compressed = hasattr(message, "format")
    return converter.convert_frame(_decode_compressed_image(message) if is_compressed else _decode_raw_image(message))


def depth_from_message(message: Any) -> Array:
    """A depth `Image` in metres."""
    encoding = message.encoding.upper().replace("MONO16", "16UC1")
    if encoding not in DEPTH_UNITS:
        raise InputError(f"The depth encoding '{message.encoding}' is not supported. Use 32FC1 or 16UC1.")
    return _unpack_pixels(message, encoding) * np.float32(DEPTH_UNITS[encoding])
