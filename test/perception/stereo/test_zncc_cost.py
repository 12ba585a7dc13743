import cv2
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import map_coordinates

from jmod2.perception.stereo.zncc_cost import (
    MARGIN,
    OUT_OF_VIEW,
    PLANES,
    UNIT,
    SweepBuffers,
    describe_windows,
    sweep_planes,
)

HEIGHT = 16
WIDTH = 24
# The scale, the column shift and the row shift of each plane. The first is the identity.
PLANE_WARPS = (
    np.linspace(1, 0.8, PLANES),
    np.linspace(MARGIN, MARGIN + 9.3, PLANES),
    np.linspace(MARGIN, MARGIN - 4.1, PLANES),
)


def make_images():
    """A frame, and a keyframe that has it within its margin."""
    keyframe = np.float32(np.random.default_rng(0).uniform(0, 255, (HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)))
    return keyframe[MARGIN:-MARGIN, MARGIN:-MARGIN].copy(), keyframe


def compute_costs(grey, keyframe, plane_warps=PLANE_WARPS):
    image, windows, _ = describe_windows(np.pad(grey, 1, "reflect"))
    costs = np.empty((HEIGHT // 2, PLANES, WIDTH // 2), np.int16)
    sweep_planes(image, windows, keyframe, plane_warps, costs, SweepBuffers.allocate_for_width(WIDTH))
    return costs


@pytest.mark.parametrize("plane", [0, 1, 13, PLANES - 1])
@pytest.mark.parametrize("last_scale", [0.8, 1.7], ids=["forward", "backward"])
def test_the_cost_is_one_minus_the_correlation_coefficient_of_opencv(plane, last_scale):
    grey, keyframe = make_images()
    plane_warps = np.linspace(1, last_scale, PLANES), *PLANE_WARPS[1:]
    scale, column_shift, row_shift = (values[plane] for values in plane_warps)
    rows, columns = scale * np.indices(grey.shape)
    warped = map_coordinates(keyframe, [rows + row_shift, columns + column_shift], order=1)
    windows = (sliding_window_view(image, (6, 6))[::2, ::2].reshape(-1, 6, 6) for image in (grey, warped))
    expected = [1 - cv2.matchTemplate(*pair, cv2.TM_CCOEFF_NORMED).item() for pair in zip(*windows, strict=True)]
    costs = compute_costs(grey, keyframe, plane_warps)
    np.testing.assert_allclose(costs[1:-1, plane, 1:-1].ravel() / UNIT, expected, atol=0.003)


def test_the_cost_is_invariant_to_exposure():
    grey, keyframe = make_images()
    np.testing.assert_allclose(compute_costs(grey, 0.6 * keyframe + 30), compute_costs(grey, keyframe), atol=1)


def test_a_textureless_surface_matches_no_plane():
    grey, keyframe = make_images()
    assert compute_costs(grey / 255 + 20, keyframe / 255 + 20).min() > 0.7 * UNIT


def test_exactly_the_windows_that_contain_an_unobserved_pixel_are_out_of_view():
    grey, keyframe = make_images()
    keyframe[:, : MARGIN + 6] = np.nan
    is_out_of_view = compute_costs(grey, keyframe)[:, 0] == OUT_OF_VIEW
    assert (is_out_of_view == (np.arange(WIDTH // 2) < 4)).all()
