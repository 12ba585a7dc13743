"""Points as tuples, which kernels pass without allocating, and their rigid transforms."""

import numpy as np

from jmod2_planner.common.arrays import Array, Points
from jmod2_planner.common.jit import inlined, tight

Point = tuple[float, float, float]


@inlined
def get_point(points: Points, index: int) -> Point:
    return points[index, 0], points[index, 1], points[index, 2]


@inlined
def set_point(points: Points, index: int, point: Point) -> None:
    """`points[index] = point`, whose message for a wrong shape would take a second to compile."""
    points[index, 0], points[index, 1], points[index, 2] = point


@inlined
def transform_point(pose: Array, x: float, y: float, z: float) -> Point:
    """`pose` is a rigid transform or a projection, with three rows or more."""
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3],
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3],
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3],
    )


@tight
def _transform_in_place(pose: Array, points: Points) -> None:
    for index in range(len(points)):
        x, y, z = get_point(points, index)
        set_point(points, index, transform_point(pose, x, y, z))


def transform_points(pose: Array, points: Points) -> Points:
    """A `float32` copy of `points`, transformed by the 4×4 `pose`."""
    result = np.array(points, np.float32, order="C")
    _transform_in_place(np.array(pose, np.float64, order="C"), result)
    return result
