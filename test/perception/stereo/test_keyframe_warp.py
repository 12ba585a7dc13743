import cv2
import numpy as np
import pytest

from jmod2.perception.stereo.keyframe_warp import NODE_SPACING, interpolate_nodes


@pytest.mark.parametrize(("width", "height"), [(256, 160), (228, 172)])
def test_node_interpolation_equals_bilinear_resizing(width, height):
    shape = [len(range(-NODE_SPACING, side + NODE_SPACING, NODE_SPACING)) for side in (height, width)]
    values = np.random.default_rng(0).uniform(0, 300, shape).astype(np.float32)
    expected = cv2.resize(values, None, fx=NODE_SPACING, fy=NODE_SPACING)[
        NODE_SPACING : NODE_SPACING + height, NODE_SPACING : NODE_SPACING + width
    ]
    np.testing.assert_allclose(interpolate_nodes(values, width, height), expected, atol=1e-3)
