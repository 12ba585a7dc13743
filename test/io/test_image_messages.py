from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from jmod2 import Error
from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.image_messages import depth_from_message, image_from_message

RGB = cv2.resize(np.array([[[250, 20, 20], [20, 220, 60]], [[30, 40, 230], [200, 200, 40]]], np.uint8), (96, 64))


def decode_message(image_message):
    return image_from_message(image_message, BitDepthConverter())


def make_bayer_mosaic(pattern):
    raw = np.empty(RGB.shape[:2], np.uint8)
    for index, colour in enumerate(pattern):
        raw[index // 2 :: 2, index % 2 :: 2] = RGB[index // 2 :: 2, index % 2 :: 2, "rgb".index(colour)]
    return raw


def make_semi_planar(order):
    planes = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
    return np.vstack([planes[:64], planes[64:].reshape(2, -1)[::order].T.reshape(32, 96)])


def make_image_message(pixels, encoding, padding=6):
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    is_bigendian = pixels.dtype.byteorder == ">"
    return SimpleNamespace(
        height=64, width=96, encoding=encoding, step=rows.shape[1], is_bigendian=is_bigendian, data=rows.tobytes()
    )


ENCODED_IMAGES = [
    ("rgb8", RGB),
    ("bgr8", RGB[..., ::-1]),
    ("8UC3", RGB[..., ::-1]),
    ("bgra8", cv2.cvtColor(RGB, cv2.COLOR_RGB2BGRA)),
    ("rgb16", (RGB * np.uint16(257)).astype(">u2")),
    ("rgba16", np.dstack([RGB * np.uint16(4), np.full(RGB.shape[:2], 65535, np.uint16)])),
    ("bayer_rggb16", make_bayer_mosaic("rggb") * np.uint16(16)),
    *[(f"bayer_{pattern}8", make_bayer_mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")],
    ("yuv422", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_UYVY)),
    ("yuv422_yuy2", cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_YUY2)),
    ("nv12", make_semi_planar(1)),
    ("nv21", make_semi_planar(-1)),
]


@pytest.mark.parametrize(("encoding", "pixels"), ENCODED_IMAGES, ids=[name for name, _ in ENCODED_IMAGES])
def test_decodes_every_encoding_to_the_same_image(encoding, pixels):
    assert cv2.absdiff(decode_message(make_image_message(pixels, encoding)), RGB).mean() < 2.5


def test_decodes_mono_to_one_channel():
    assert np.array_equal(decode_message(make_image_message(RGB[..., 0] * np.uint16(4), "mono16")), RGB[..., 0])


def test_a_compressed_image_is_rgb():
    compressed_message = SimpleNamespace(
        format="rgb8; png compressed bgr8", data=cv2.imencode(".png", RGB[..., ::-1])[1].tobytes()
    )
    assert np.array_equal(decode_message(compressed_message), RGB)


@pytest.mark.parametrize(
    ("invalid_message", "expected_error"),
    [(make_image_message(RGB, "32FC1"), "32FC1"), (make_image_message(RGB[:30], "rgb8"), "does not fit")],
)
def test_rejects_an_invalid_image(invalid_message, expected_error):
    with pytest.raises(Error, match=expected_error):
        decode_message(invalid_message)


@pytest.mark.parametrize("encoding", ["bayer_grbg8", "bayer_grbg16"])
def test_demosaics_a_compressed_bayer_image(encoding):
    data = cv2.imencode(".png", make_bayer_mosaic("grbg"))[1].tobytes()
    compressed_message = SimpleNamespace(format=f"{encoding}; png compressed", data=data)
    assert cv2.absdiff(decode_message(compressed_message), RGB).mean() < 2.5


@pytest.mark.parametrize(
    ("encoding", "dtype", "value"), [("32FC1", "<f4", 2.5), ("16UC1", ">u2", 2500), ("mono16", "<u2", 2500)]
)
def test_decodes_depth_in_metres(encoding, dtype, value):
    depth = depth_from_message(make_image_message(np.full((64, 96), value, dtype), encoding, padding=8))
    assert depth == pytest.approx(np.full((64, 96), 2.5))


def test_rejects_a_colour_image_as_depth():
    with pytest.raises(Error, match="rgb8"):
        depth_from_message(make_image_message(RGB, "rgb8"))


def test_a_compressed_image_may_hold_10_bit_data():
    data = cv2.imencode(".png", RGB[..., ::-1] * np.uint16(4))[1].tobytes()
    assert np.array_equal(decode_message(SimpleNamespace(format="png", data=data)), RGB)
