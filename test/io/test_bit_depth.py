import cv2
import numpy as np
import pytest

from jmod2.io.bit_depth import BitDepthConverter
from jmod2.io.inputs import open_recording

SCENE = cv2.resize(np.random.default_rng(0).integers(20, 250, (6, 8), np.uint8), (320, 240))


def expand_scene(bit_depth):
    low_bits = np.random.default_rng(1).integers(1 << bit_depth - 8, size=SCENE.shape, dtype=np.uint16)
    return SCENE.astype(np.uint16) << bit_depth - 8 | low_bits


def make_noise(max_value):
    return np.random.default_rng(2).integers(max_value, size=SCENE.shape, dtype=np.uint16)


def convert_frames(*frames):
    converter = BitDepthConverter()
    return [converter.convert_frame(frame) for frame in frames]


@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
def test_reads_each_bit_depth(bit_depth):
    assert cv2.absdiff(convert_frames(expand_scene(bit_depth))[0], SCENE).max() <= 1


@pytest.mark.parametrize(
    "frame", [make_noise(6) * 257, make_noise(1000), make_noise(4000), SCENE // 32 * np.uint16(257)]
)
def test_a_dark_first_frame_stays_dark(frame):
    assert convert_frames(frame)[0].mean() < 8


def test_a_dark_scene_after_a_bright_one_stays_dark():
    assert convert_frames(expand_scene(16), expand_scene(10))[1].mean() < 3


@pytest.mark.parametrize("value", [0, 1023, 4095])
def test_a_uniform_first_frame_does_not_set_the_bit_depth(value):
    frames = convert_frames(np.full(SCENE.shape, value, np.uint16), expand_scene(10))
    assert cv2.absdiff(frames[1], SCENE).max() <= 1


def test_a_hot_pixel_does_not_change_the_brightness():
    frame = expand_scene(12)
    frame[0, 0] = 65535
    for converted in convert_frames(frame, expand_scene(12), *[frame] * 50):
        assert converted.mean() == pytest.approx(SCENE.mean(), abs=1)


def test_brightness_settles_gradually_when_the_bit_depth_rises():
    frame = expand_scene(10)
    frame[:10] = 1024
    means = np.array([converted.mean() for converted in convert_frames(expand_scene(10), *[frame] * 50)])
    assert np.abs(np.diff(np.log(means))).max() < 0.06
    assert means[-1] == pytest.approx(frame.mean() / 16, abs=1)


def test_a_much_brighter_frame_does_not_saturate():
    assert np.median(convert_frames(expand_scene(10), expand_scene(16))[1]) < 200


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_image_files_share_the_bit_depth_of_their_directory(tmp_path, suffix):
    cv2.imwrite(tmp_path / f"0{suffix}", expand_scene(12))
    cv2.imwrite(tmp_path / f"1{suffix}", expand_scene(12) // 16)
    means = [frame.image.mean() for frame in open_recording(tmp_path, hfov=1.0).frames]
    assert means == pytest.approx([SCENE.mean(), SCENE.mean() / 16], abs=1)
