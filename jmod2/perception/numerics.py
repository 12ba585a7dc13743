"""Interpolation, linear systems and order statistics for kernels. NumPy's functions take numba seconds to compile."""

import math

from numpy.linalg import LinAlgError

from jmod2_planner.common.arrays import Array
from jmod2_planner.common.jit import inlined, lean
from jmod2_planner.common.simd import Lanes


@inlined
def interpolate_linearly(first: Lanes, second: Lanes, weight: Lanes) -> Lanes:
    return first + weight * (second - first)


@lean
def solve_in_place(system: Array) -> None:
    """Replace `b` by `x` in the N×(N+1) matrix `[A b]`, where `A x = b` and `A` is symmetric and positive definite."""
    size = len(system)
    for pivot in range(size):
        for row in range(pivot + 1, size):
            factor = system[row, pivot] / system[pivot, pivot]
            for column in range(pivot + 1, size + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            system[row, size] -= system[row, column] * system[column, size]
        system[row, size] /= system[row, row]
        if not math.isfinite(system[row, size]):
            raise LinAlgError("The matrix is singular, or not finite.")


@lean
def select_by_rank(values: Array, rank: int) -> float:
    """`np.sort(values)[rank]`, by quickselect. It reorders `values`."""
    first = 0
    last = len(values) - 1
    while first < last:
        pivot = values[rank]
        left = first
        right = last
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left += 1
                right -= 1
        if right < rank:
            first = left
        if rank < left:
            last = right
    return float(values[rank])
