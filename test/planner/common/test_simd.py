import numpy as np
import pytest

from jmod2_planner.common.jit import kernel
from jmod2_planner.common.simd import (
    FLOAT32_LANES,
    add_pairs,
    gather_vector,
    load_vector,
    pad_to_vectors,
    permute_lanes,
    select_lanes,
    store_vector,
    sum_lanes,
)


@kernel
def apply_operators(values, result):
    first = load_vector(values, 0)
    second = load_vector(values, 1)
    mask = ((first > second) & (first <= 40)) | (second < -20)
    store_vector(result, 0, select_lanes(mask, 3 * first - second, max(min(first, 10), second) + 1))


@kernel
def rearrange_lanes(values, offsets, result):
    first = load_vector(values, 0)
    store_vector(result[0], 0, permute_lanes(first, load_vector(offsets, 0)))
    store_vector(result[1], 0, gather_vector(values, 2, load_vector(offsets, 0)))
    store_vector(result[2], 0, add_pairs(first, load_vector(values, FLOAT32_LANES)))
    return sum_lanes(first)


@pytest.mark.parametrize(("dtype", "lane_count"), [(np.float32, 8), (np.int16, 16)])
def test_the_operators_equal_those_of_numpy(dtype, lane_count):
    values = np.random.default_rng(0).integers(-50, 50, lane_count + 1).astype(dtype)
    result = np.empty(lane_count, dtype)
    apply_operators(values, result)
    first, second = values[:-1], values[1:]
    mask = ((first > second) & (first <= 40)) | (second < -20)
    expected = np.where(mask, 3 * first - second, np.maximum(np.minimum(first, 10), second) + 1)
    np.testing.assert_array_equal(result, expected)


def test_lanes_are_rearranged_as_by_indexing():
    values = np.arange(16, dtype=np.float32) ** 2
    offsets = np.array([7, 0, 0, 3, 9, 13, 2, 1], np.int32)
    result = np.empty((3, 8), np.float32)
    total = rearrange_lanes(values, offsets, result)
    np.testing.assert_array_equal(result, [values[offsets % 8], values[2 + offsets], values[::2] + values[1::2]])
    assert total == values[:8].sum()


def test_padding_appends_zeros_up_to_whole_vectors():
    values = np.ones((2, 3, 17), np.int16)
    np.testing.assert_array_equal(pad_to_vectors(values, 2), np.pad(values, ((0, 0), (0, 13), (0, 15))))
