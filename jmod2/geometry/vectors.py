"""Vectors of three numbers, for kernels and for code that runs at every step."""

import numpy as np

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, kernel

Triple = tuple[float, float, float]


@inlined
def dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def compute_rodrigues_matrix(x: float, y: float, z: float) -> Array:
    """The matrix that turns about a vector by its length (Rodrigues)."""
    angle = np.sqrt(x * x + y * y + z * z) + 1e-30
    a = np.sin(angle) / angle
    b = 2 * (np.sin(angle / 2) / angle) ** 2
    c = np.cos(angle)
    return np.array(
        (
            (c + b * x * x, b * x * y - a * z, b * x * z + a * y),
            (b * x * y + a * z, c + b * y * y, b * y * z - a * x),
            (b * x * z - a * y, b * y * z + a * x, c + b * z * z),
        )
    )


def make_rotation(vector: Array) -> Array:
    return compute_rodrigues_matrix(*map(float, vector))
