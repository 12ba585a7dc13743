"""Array types, and helpers for short vectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jmod2_planner.common.errors import Error, InputError
from jmod2_planner.common.jit import lean

Array = NDArray[Any]
Vector = Sequence[float] | Array
Position = Array  # x, y and z [m]
Points = Array  # N×3 [m]
Polyline = Array  # N×3 vertices in order [m]
Samples = Array  # a trajectory's rows; `trajectory.samples` names the columns
VoxelKeys = Array  # `int64`, as `voxel_hash` packs them
Labels = Array  # `int8`, as `scan` defines them
LogOdds = Array  # `float32`, as `log_odds` encodes them


@lean
def find_argmin(values: Array) -> int:
    """`argmin` for `float32` values of at least 0. Their bits have the same order, and integer loops vectorise."""
    bits = values.view(np.int32)
    min_bits = np.int32(2**31 - 1)
    min_index = np.int32(0)
    for index in range(len(bits)):
        min_bits = min(min_bits, bits[index])
    for index in range(len(bits)):
        min_index = max(min_index, np.int32(index) if bits[index] == min_bits else np.int32(0))
    return int(min_index)


def norm(values: Array) -> float:
    """The length of one short vector, several times faster than `numpy.linalg.norm`."""
    return math.hypot(*values.tolist())


def validate_vector(values: Vector, name: str, error_type: type[Error] = InputError) -> Array:
    """Three finite numbers as a new array. Otherwise it raises `error_type`, with `name` in the message."""
    try:
        result = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        result = np.empty(0)
    if result.shape != (3,) or not np.isfinite(result).all():
        raise error_type(f"The {name} must be three finite numbers, not {values!r}.")
    return result
