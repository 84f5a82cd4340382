"""Records, atomic operations and function calls at raw addresses.

A callback takes only numbers and pointers, so its other arguments are records of a NumPy structured dtype.
An address holds no reference: the caller keeps the array alive.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from measureprop.jit.simd_types import I64


def define_record(*names: str) -> np.dtype:
    """Return the dtype of a record with an int64 field for each of `names`."""
    return np.dtype([(name, np.int64) for name in names], align=True)


def get_address(array: Any) -> int:
    """Return the address of a writable, nonempty array, several times quicker than ``ctypes.data``."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))


@intrinsic
def get_record(typing: Any, dtype: Any, address: Any, index: Any) -> Any:
    """Return a view of element `index` of the array of `dtype` at `address`."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        address = builder.add(values[1], builder.mul(values[2], I64(sig.return_type.size)))
        return builder.inttoptr(address, context.get_value_type(sig.return_type))

    return dtype.dtype(dtype, types.int64, types.int64), emit_code


def _make_atomic_operation(operation: str) -> Any:
    def type_operation(typing: Any, record: Any, value: Any) -> Any:
        def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
            return builder.atomic_rmw(
                operation, builder.bitcast(values[0], I64.as_pointer()), values[1], "acq_rel"
            )

        return types.int64(record, types.int64), emit_code

    return intrinsic(type_operation)


# `(record, value)`: update the record's first field, and return its previous value.
add_atomically, exchange_atomically = _make_atomic_operation("add"), _make_atomic_operation("xchg")


def emit_indirect_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    """Emit a call of the C function at `address`, which returns nothing."""
    function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, function_type.as_pointer()), arguments)


@intrinsic
def call_address(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the callback at `address` with a tuple of int64 values and pointers."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        emit_indirect_call(builder, values[0], cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.int64, arguments), emit_code
