"""Points and polylines: interpolation, arc length and resampling."""

import math

import numpy as np

from jmod2_planner.common.arrays import Array, Polyline, Position
from jmod2_planner.common.jit import inlined, kernel
from jmod2_planner.common.points import Point, get_point, set_point


@inlined
def interpolate_point(a: Point, b: Point, fraction: float) -> Point:
    return a[0] + fraction * (b[0] - a[0]), a[1] + fraction * (b[1] - a[1]), a[2] + fraction * (b[2] - a[2])


@inlined
def compute_distance(a: Point, b: Point) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


def to_point(values: Array) -> Point:
    return float(values[0]), float(values[1]), float(values[2])


@kernel
def compute_arc_lengths(path: Polyline) -> Array:
    """The distance from a path's start to each vertex."""
    lengths = np.zeros(len(path))
    for index in range(1, len(path)):
        lengths[index] = lengths[index - 1] + compute_distance(get_point(path, index - 1), get_point(path, index))
    return lengths


def interpolate_path(path: Polyline, arc_length: float) -> Position:
    """The point at `arc_length` [m] along `path`, or its end."""
    return np.asarray(resample_path(path, math.inf, arc_length)[-1])


def resample_path(path: Polyline, spacing: float, max_length: float = math.inf) -> Polyline:
    """Evenly spaced points, at most `spacing` apart, along the first `max_length` metres of a path."""
    return _resample_path(np.ascontiguousarray(path), float(spacing), float(max_length))


@kernel
def _resample_path(path: Polyline, spacing: float, max_length: float) -> Polyline:
    lengths = compute_arc_lengths(path)
    edge_index = 0
    total_length = min(lengths[-1], max_length)
    points = np.empty((int(total_length / spacing) + 2, 3))
    for index in range(len(points)):
        arc_length = total_length * index / (len(points) - 1)
        while edge_index < len(path) - 2 and lengths[edge_index + 1] < arc_length:
            edge_index += 1
        end_index = min(edge_index + 1, len(path) - 1)
        fraction = (arc_length - lengths[edge_index]) / max(lengths[end_index] - lengths[edge_index], 1e-12)
        set_point(points, index, interpolate_point(get_point(path, edge_index), get_point(path, end_index), fraction))
    return points
