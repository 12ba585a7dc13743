import numpy as np
import pytest

from jmod2.perception.peak_fusion import fuse_peaks
from jmod2.perception.refiner import NearestSurface

WALL_DEPTH = 4.0  # m
CELL = 5, 5


def fuse_on_wall(peak_depth, probability, wall_depth=WALL_DEPTH):
    """The fused depth and probability of one cell's peak, in front of a wall whose own peaks are sharp."""
    depth = np.full((10, 10), wall_depth, np.float32)
    probabilities = np.full((10, 10), 0.95, np.float32)
    depth[CELL] = peak_depth
    probabilities[CELL] = probability
    nearest = NearestSurface(depth, depth, depth, depth, probabilities)
    fused = fuse_peaks(nearest, np.full((20, 20), wall_depth, np.float32))
    return fused.depth[CELL], fused.probability[CELL]


def test_a_peak_on_a_wall_takes_the_depth_of_the_depth_image():
    assert fuse_on_wall(3.6, 0.9) == pytest.approx((WALL_DEPTH, 0.9))


def test_a_weak_peak_just_in_front_of_a_wall_is_dropped():
    assert fuse_on_wall(3.0, 0.5)[1] == 0


@pytest.mark.parametrize(
    ("peak_depth", "probability", "wall_depth"),
    [(3.0, 0.9, WALL_DEPTH), (2.5, 0.45, WALL_DEPTH), (1.4, 0.45, 1.8), (3.0, 0.45, 100)],
    ids=["sharp", "far in front", "near", "distant background"],
)
def test_the_peak_of_a_thin_surface_is_unchanged(peak_depth, probability, wall_depth):
    assert fuse_on_wall(peak_depth, probability, wall_depth) == pytest.approx((peak_depth, probability))


def test_a_masked_cell_gets_no_peak():
    zeros = np.zeros((10, 10), np.float32)
    fused = fuse_peaks(NearestSurface(*[zeros] * 5), np.full((20, 20), np.nan, np.float32))
    assert not np.any(fused)
