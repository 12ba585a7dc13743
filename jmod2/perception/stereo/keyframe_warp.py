"""Warps a keyframe onto the current frame. The warp is computed on a sparse grid of nodes, and interpolated."""

import math

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage, Intrinsics, InverseDepthMap
from jmod2.perception.stereo.motion_model import RelativeMotion, project_to_keyframe
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import vectorised

NODE_SPACING = 8  # px


@vectorised
def interpolate_nodes(values: Array, width: int, height: int) -> Array:
    """Bilinear interpolation from the nodes to every pixel. It takes about half the time of `cv2.resize`."""
    rows = np.empty((len(values), width), np.float32)
    for x in range(width):
        column = (x + NODE_SPACING // 2) // NODE_SPACING
        weight = np.float32(((x + NODE_SPACING // 2) % NODE_SPACING + 0.5) / NODE_SPACING)
        for row in range(len(values)):
            rows[row, x] = values[row, column] + weight * (values[row, column + 1] - values[row, column])
    result = np.empty((height, width), np.float32)
    for y in range(height):
        upper = rows[(y + NODE_SPACING // 2) // NODE_SPACING]
        lower = rows[(y + NODE_SPACING // 2) // NODE_SPACING + 1]
        weight = np.float32(((y + NODE_SPACING // 2) % NODE_SPACING + 0.5) / NODE_SPACING)
        line = result[y]
        for x in range(width):
            line[x] = upper[x] + weight * (lower[x] - upper[x])
    return result


def _make_nodes(width: int, height: int) -> Array:
    """The pixel coordinates of the nodes that cover an image, with a border of one node."""
    axes = (np.arange(-NODE_SPACING, side + NODE_SPACING, NODE_SPACING) for side in (width, height))
    return np.stack(np.meshgrid(*axes), axis=-1) + (NODE_SPACING - 1) / 2


class KeyframeWarper:
    """Warps onto an image of `size`, extended by `margin` [px] on each side.

    With a margin, the result is NaN out of the keyframe's view. Without one, the keyframe's border is replicated.
    """

    def __init__(self, intrinsics: Intrinsics, size: tuple[int, int], margin: int = 0) -> None:
        self._intrinsics = intrinsics
        self._border = cv2.BORDER_CONSTANT if margin else cv2.BORDER_REPLICATE
        self._size = size[0] + 2 * margin, size[1] + 2 * margin
        nodes = _make_nodes(*self._size) - margin
        self.node_shape = nodes.shape[:2]
        self._nodes = nodes.reshape(-1, 2)
        self._zero_inverse_depths = np.zeros(len(self._nodes), np.float32)

    def warp_image(
        self, grey: GreyImage, motion: RelativeMotion, inverse_depth: InverseDepthMap | None = None
    ) -> tuple[GreyImage, list[Array]]:
        """The warped `float32` keyframe, and the column and the row of each pixel's source.

        `inverse_depth` has `node_shape`; the default is the plane at infinity.
        """
        inverse_depths = self._zero_inverse_depths if inverse_depth is None else inverse_depth.ravel()
        node_maps = project_to_keyframe(motion, self._intrinsics, self._nodes, inverse_depths)
        pixel_maps = [interpolate_nodes(values.reshape(self.node_shape), *self._size) for values in node_maps]
        columns, rows = pixel_maps
        return cv2.remap(grey, columns, rows, cv2.INTER_LINEAR, None, self._border, (math.nan,)), pixel_maps
