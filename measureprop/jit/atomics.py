"""Atomic operations on array elements, for kernels whose result does not depend on the threads' order."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from measureprop.jit.short_arrays import emit_element_pointer


@intrinsic
def _compare_and_swap(typing_context: Any, array: Any, index: Any, expected: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = emit_element_pointer(context, builder, array, *arguments[:2])
        return builder.extract_value(builder.cmpxchg(pointer, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, types.int64, array.dtype, array.dtype), emit_code


@intrinsic
def _atomic_or(typing_context: Any, array: Any, index: Any, bits: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = emit_element_pointer(context, builder, array, *arguments[:2])
        builder.atomic_rmw("or", pointer, arguments[2], "monotonic")

    return types.void(array, types.int64, array.dtype), emit_code


atomic_or: Any = _atomic_or
"""``atomic_or(array, index, bits)`` is ``array[index] |= bits``."""
compare_and_swap: Any = _compare_and_swap
"""``compare_and_swap(array, index, expected, value)`` stores `value` and returns True if the element was
`expected`."""
