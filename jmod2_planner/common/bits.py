"""Bit scans for kernels, each one processor instruction. A zero gives the integer's width."""

from typing import Any

from numba import types
from numba.extending import intrinsic


def _make_bit_scan(instruction: str) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = context.get_constant(types.boolean, False)
        return getattr(builder, instruction)(arguments[0], is_zero_undefined)

    def resolve_signature(typing_context: Any, value: Any) -> Any:
        return value(value), generate_code

    return intrinsic(resolve_signature)


count_trailing_zeros = _make_bit_scan("cttz")
count_leading_zeros = _make_bit_scan("ctlz")
