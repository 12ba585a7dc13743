import cv2
import numpy as np
import pytest

from jmod2.perception.depth_fill import fill_depth

POLE = np.s_[:, 60:68]


def fill_scene(measured, weight, colour):
    """The prior is a flat wall at 8 m."""
    prior = np.full(measured.shape, np.log(8), np.float32)
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    return np.exp(fill_depth(prior, prior, np.log(measured), weight, grey, colour)[0])


def test_a_plain_pole_that_differs_only_in_hue_takes_the_depth_of_its_outline():
    colour = np.full((80, 128, 3), 80, np.uint8)
    colour[POLE] = 170, 40, 50
    measured = np.full((80, 128), 8, np.float32)
    measured[POLE] = 2
    weight = np.ones_like(measured)
    weight[:, 61:67] = 0
    depth = fill_scene(measured, weight, colour)
    assert depth[POLE] == pytest.approx(2, rel=0.1)
    assert depth[:, :60] == pytest.approx(8, rel=0.1)


def test_an_isolated_outlier_is_removed():
    measured = np.full((80, 128), 5, np.float32)
    measured[40, 60] = 0.5
    depth = fill_scene(measured, np.ones_like(measured), np.zeros((80, 128, 3), np.uint8))
    assert depth == pytest.approx(5, rel=0.03)
