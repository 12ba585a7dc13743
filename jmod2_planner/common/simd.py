"""256-bit vectors for kernels whose loops LLVM does not vectorise, or whose loops are too short for its vectoriser.

A vector has the `dtype` of the array that it was loaded from. It supports `+`, `-`, `*`, `min` and `max`, and `/` for
floats or `>>` for integers. A scalar operand is converted to that `dtype`. A comparison gives a mask, which supports
`&` and `|`. Arrays must be contiguous and are indexed as if flat, without a check of bounds. The LLVM IR is portable.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from jmod2_planner.common.arrays import Array

VECTOR_BITS = 256
FLOAT32_LANES = VECTOR_BITS // 32
INT16_LANES = VECTOR_BITS // 16
Lanes = Any  # a vector or a mask, which exist only inside kernels
_Generator = Callable[..., Any]
_intrinsic: Callable[[_Generator], _Generator] = intrinsic
_INT32 = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, dtype: Any, lane_count: int = 0) -> None:
        self.dtype = dtype
        self.lane_count = lane_count or VECTOR_BITS // dtype.bitwidth
        super().__init__(f"{dtype}x{self.lane_count}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lane_count))


def pad_to_vectors(values: Array, axis_count: int = 1) -> Array:
    """A contiguous array whose last `axis_count` axes are padded with zeros to whole vectors. It may be `values`."""
    lane_count = VECTOR_BITS // 8 // values.itemsize
    shape = (*values.shape[:-axis_count], *(side + -side % lane_count for side in values.shape[-axis_count:]))
    if shape == values.shape:
        return np.ascontiguousarray(values)
    padded = np.zeros(shape, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    vector_type = context.get_value_type(_VectorType(array_type.dtype))
    return builder.bitcast(_get_pointer(context, builder, array_type, array, index), vector_type.as_pointer())


def _build_vector(builder: Any, lanes: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), None)
    for index, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, _INT32(index))
    return vector


def _shuffle_lanes(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(indices))(indices))


def _cast_to_vector(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Any) -> Any:
    if isinstance(value_type, _VectorType):
        return value
    lane = _build_vector(builder, [context.cast(builder, value, value_type, vector_type.dtype)])
    return _shuffle_lanes(builder, lane, lane, [0] * vector_type.lane_count)


def _find_vector_type(*operand_types: Any) -> Any:
    return next((operand for operand in operand_types if isinstance(operand, _VectorType)), None)


def _cast_operands(context: Any, builder: Any, values: Any, value_types: Any) -> list[Any]:
    vector_type = _find_vector_type(*value_types)
    return [_cast_to_vector(context, builder, *pair, vector_type) for pair in zip(values, value_types, strict=True)]


@_intrinsic
def broadcast_scalar(typing_context: Any, value: Any) -> Any:
    vector_type = _VectorType(value)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _cast_to_vector(context, builder, arguments[0], value, vector_type)

    return vector_type(value), generate_code


@_intrinsic
def load_vector(typing_context: Any, values: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, values, *arguments), align=1)

    return (_VectorType(values.dtype)(values, types.intp), generate_code) if values.is_c_contig else None


@_intrinsic
def store_vector(typing_context: Any, values: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_vector_pointer(context, builder, values, *arguments[:2]), align=1)

    return (types.none(values, types.intp, _VectorType(values.dtype)), generate_code) if values.is_c_contig else None


@_intrinsic
def gather_vector(typing_context: Any, values: Any, start: Any, offsets: Any) -> Any:
    """`values[start + offsets]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        base = _get_pointer(context, builder, values, *arguments[:2])
        indices = (builder.extract_element(arguments[2], _INT32(lane)) for lane in range(offsets.lane_count))
        return _build_vector(builder, [builder.load(builder.gep(base, [index])) for index in indices])

    return _VectorType(values.dtype)(values, types.intp, offsets), generate_code


@_intrinsic
def permute_lanes(typing_context: Any, vector: Any, offsets: Any) -> Any:
    """`vector[offsets % lane_count]`. With AVX2, it is one instruction for 32-bit lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Without the modulo, LLVM splits the load of `offsets`, and then does not recognise the permutation.
        wrapped = builder.and_(arguments[1], arguments[1].type([vector.lane_count - 1] * vector.lane_count))
        indices = (builder.extract_element(wrapped, _INT32(lane)) for lane in range(vector.lane_count))
        return _build_vector(builder, [builder.extract_element(arguments[0], index) for index in indices])

    return vector(vector, offsets), generate_code


@_intrinsic
def select_lanes(typing_context: Any, mask: Any, first: Any, second: Any) -> Any:
    """`np.where`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(arguments[0], *_cast_operands(context, builder, arguments[1:], (first, second)))

    return _find_vector_type(first, second)(mask, first, second), generate_code


@_intrinsic
def add_pairs(typing_context: Any, first: Any, second: Any) -> Any:
    """The sums of adjacent float lanes: those of `first`, and then those of `second`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        even, odd = (list(range(parity, 2 * first.lane_count, 2)) for parity in range(2))
        return builder.fadd(*(_shuffle_lanes(builder, arguments[0], arguments[1], indices) for indices in (even, odd)))

    return first(first, first), generate_code


@_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """The sum of float lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (total,) = arguments
        while (half := total.type.count // 2) > 0:
            lower, upper = (list(range(start, start + half)) for start in (0, half))
            total = builder.fadd(*(_shuffle_lanes(builder, total, total, indices) for indices in (lower, upper)))
        return builder.extract_element(total, _INT32(0))

    return vector.dtype(vector), generate_code


def _is_float(vector: Any) -> bool:
    return not isinstance(vector.type.element, ir.IntType)


def _make_arithmetic(integer_instruction: str, float_instruction: str = "") -> _Generator:
    def generate_code(builder: Any, left: Any, right: Any) -> Any:
        if _is_float(left):
            return getattr(builder, float_instruction)(left, right, flags=["contract"])
        return getattr(builder, integer_instruction)(left, right)

    return generate_code


def _make_comparison(symbol: str) -> _Generator:
    return lambda builder, left, right: (builder.fcmp_ordered if _is_float(left) else builder.icmp_signed)(
        symbol, left, right
    )


def _make_extremum(symbol: str) -> _Generator:
    """Like Python's, it gives the first operand if either is NaN."""
    return lambda builder, left, right: builder.select(_make_comparison(symbol)(builder, right, left), right, left)


def _register_operation(functions: tuple[Any, ...], generator: _Generator, gives_mask: bool = False) -> None:
    def resolve_type(left: Any, right: Any) -> Any:
        vector_type = _find_vector_type(left, right)
        return _VectorType(types.boolean, vector_type.lane_count) if vector_type and gives_mask else vector_type

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return generator(builder, *_cast_operands(context, builder, arguments, signature.args))

    for function in functions:
        type_callable(function)(lambda context: resolve_type)
        for operand_types in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(function, *operand_types)(generate_code)


_register_operation((operator.add, operator.iadd), _make_arithmetic("add", "fadd"))
_register_operation((operator.sub, operator.isub), _make_arithmetic("sub", "fsub"))
_register_operation((operator.mul,), _make_arithmetic("mul", "fmul"))
_register_operation((operator.truediv,), _make_arithmetic("", "fdiv"))
_register_operation((operator.rshift,), _make_arithmetic("ashr"))
_register_operation((operator.and_,), _make_arithmetic("and_"))
_register_operation((operator.or_,), _make_arithmetic("or_"))
_register_operation((min,), _make_extremum("<"))
_register_operation((max,), _make_extremum(">"))
_register_operation((operator.lt,), _make_comparison("<"), gives_mask=True)
_register_operation((operator.le,), _make_comparison("<="), gives_mask=True)
_register_operation((operator.gt,), _make_comparison(">"), gives_mask=True)
_register_operation((operator.ge,), _make_comparison(">="), gives_mask=True)
