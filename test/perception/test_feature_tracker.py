import cv2
import numpy as np
import pytest

from jmod2.perception.feature_tracker import FeatureTracker


def make_texture(seed):
    noise = np.random.default_rng(seed).integers(256, size=(30, 40), dtype=np.uint8)
    return cv2.resize(noise, (160, 120), interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("shift", [(0.25, -0.5), (-9.75, 6.5)])
def test_corners_are_tracked_to_a_tenth_of_a_pixel_across_a_change_of_exposure(shift):
    image = make_texture(0)
    tracker = FeatureTracker(image)
    pixels, is_found = tracker.track_corners(cv2.warpAffine(np.uint8(0.7 * image), np.c_[np.eye(2), shift], (160, 120)))
    assert is_found.mean() > 0.7
    assert np.median(np.linalg.norm(pixels - tracker.corners - shift, axis=1)[is_found]) < 0.1


def test_a_textureless_image_has_no_corners():
    assert len(FeatureTracker(np.random.default_rng(0).integers(127, 130, (120, 160), np.uint8)).corners) == 0
