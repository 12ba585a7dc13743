"""A blur within surfaces but not across their edges: the domain transform of Gastal and Oliveira."""

from collections.abc import Sequence

import cv2
import numpy as np

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import tight


def compute_edge_lengths(*guides: Array) -> tuple[Array, Array]:
    """The distance [px] from each row to the next, and from each column to the next. A step in a guide adds to it."""
    height, width = guides[0].shape
    vertical = np.ones((height - 1, width), np.float32)
    horizontal = np.ones((height, width - 1), np.float32)
    for guide in guides:
        guide = guide.astype(np.float32, copy=False)
        vertical += cv2.absdiff(guide[1:], guide[:-1])
        horizontal += cv2.absdiff(guide[:, 1:], guide[:, :-1])
    return vertical, cv2.transpose(horizontal)


@tight
def _blend_row(row: Array, source: Array, coefficients: Array) -> None:
    for x in range(len(row)):
        row[x] += coefficients[x] * (source[x] - row[x])


@tight
def _sweep_rows(values: Array, coefficients: Array) -> None:
    """A recursive filter down and then up, with the coefficient of each step in `coefficients`."""
    for y in range(len(coefficients)):
        _blend_row(values[y + 1], values[y], coefficients[y])
    for y in range(len(coefficients) - 1, -1, -1):
        _blend_row(values[y], values[y + 1], coefficients[y])


def filter_edge_aware(maps: Sequence[Array], lengths: tuple[Array, Array], *radii: float) -> list[Array]:
    """Each of `maps`, blurred with each of `radii` [px] in turn."""
    filtered: list[Array] = [values.astype(np.float32) for values in maps]
    for radius in radii:
        for length in lengths:
            coefficients = cv2.exp(length * np.float32(-1 / radius))
            for values in filtered:
                _sweep_rows(values, coefficients)
            filtered = [cv2.transpose(values) for values in filtered]
    return filtered
