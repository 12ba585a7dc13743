"""Semi-global matching (SGM): aggregates matching costs along paths, with penalties on changes of depth."""

import cv2
import numpy as np

from jmod2.geometry.array_types import GreyImage
from jmod2.perception.stereo.zncc_cost import PLANES, UNIT
from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import tight
from jmod2_planner.common.simd import INT16_LANES, load_vector, pad_to_vectors, store_vector

_I = np.int16
SMALL_STEP_PENALTY = int(0.15 * UNIT)  # P1, for a change of one plane
# P2, for any larger change, indexed by the grey difference. Trunks and poles are narrow, so it is lower along a row.
HORIZONTAL_JUMP_PENALTIES = (0.5 * UNIT / (1 + 0.1 * np.arange(256))).astype(_I)
VERTICAL_JUMP_PENALTIES = (3 * UNIT / (1 + 0.1 * np.arange(256))).astype(_I)
INFINITE_COST = 16 * UNIT  # above any path cost


@tight
def _add_vertical_paths(
    volume: Array, jump_penalties: Array, strides: tuple[int, int], path_costs: Array, total: Array
) -> None:
    """Add the downward and upward path costs to `total`, a row at a time. `strides` are those of rows and planes.

    `path_costs` is scratch space for two rows, each with a plane on either side and then the minimum over the planes.
    """
    height = len(jump_penalties) - 1
    width = jump_penalties.shape[1]
    row_size = path_costs[0].size
    minimum_offset = (PLANES + 2) * width
    for is_upward in range(2):
        path_costs[:] = INFINITE_COST
        for step in range(height):
            y = height - 1 - step if is_upward else step
            previous = (step & 1) * row_size
            current = row_size - previous
            for x in range(0, width, INT16_LANES):
                store_vector(path_costs, current + minimum_offset + x, load_vector(path_costs, x))
            for plane in range(PLANES):
                for x in range(0, width, INT16_LANES):
                    lower_plane = load_vector(path_costs, previous + plane * width + x)
                    same_plane = load_vector(path_costs, previous + (plane + 1) * width + x)
                    upper_plane = load_vector(path_costs, previous + (plane + 2) * width + x)
                    neighbour_cost = min(same_plane, min(lower_plane, upper_plane) + SMALL_STEP_PENALTY)
                    neighbour_cost -= load_vector(path_costs, previous + minimum_offset + x)
                    jump_penalty = load_vector(jump_penalties, (y + is_upward) * width + x)
                    index = y * strides[0] + plane * strides[1] + x
                    path_cost = load_vector(volume, index) + min(neighbour_cost, jump_penalty)
                    store_vector(path_costs, current + (plane + 1) * width + x, path_cost)
                    store_vector(total, index, load_vector(total, index) + path_cost)
                    index = current + minimum_offset + x
                    store_vector(path_costs, index, min(load_vector(path_costs, index), path_cost))


def _compute_jump_penalties(grey: GreyImage, penalty_table: Array) -> Array:
    """P2 above each row and below the last. It is lower across an edge of the image."""
    rows = cv2.copyMakeBorder(grey, 1, 1, 0, 0, cv2.BORDER_REPLICATE)
    return cv2.LUT(cv2.absdiff(rows[1:], rows[:-1]), penalty_table)


def _aggregate_vertically(volume: Array, grey: GreyImage, penalty_table: Array, total: Array, plane_axis: int) -> None:
    """`volume` and `total` are padded to whole vectors. Their first two axes are rows and planes, in any order."""
    penalties = pad_to_vectors(_compute_jump_penalties(grey, penalty_table))
    row_stride, plane_stride = (volume.strides[axis] // volume.itemsize for axis in (1 - plane_axis, plane_axis))
    path_costs = np.empty((2, PLANES + 3, volume.shape[2]), _I)
    _add_vertical_paths(volume, penalties, (row_stride, plane_stride), path_costs, total)


def aggregate_costs(volume: Array, grey: GreyImage) -> Array:
    """Semi-global matching (Hirschmüller) of planes×H×W costs along four paths."""
    volume = pad_to_vectors(volume, 2)
    _, height, width = volume.shape
    transposed = cv2.transpose(volume.reshape(-1, width)).reshape(width, PLANES, height)
    total: Array = np.zeros_like(transposed)
    _aggregate_vertically(transposed, cv2.transpose(grey), HORIZONTAL_JUMP_PENALTIES, total, plane_axis=1)
    total = cv2.transpose(total.reshape(width, -1), transposed.reshape(-1, width)).reshape(volume.shape)
    _aggregate_vertically(volume, grey, VERTICAL_JUMP_PENALTIES, total, plane_axis=0)
    return np.ascontiguousarray(total[:, : grey.shape[0], : grey.shape[1]])
