"""Branch-free operations on `RUN_LENGTH` consecutive elements, for loops over short CSR rows.

A loop over a row of about ten entries spends most of its time on the mispredicted exit branch.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

RUN_LENGTH = 16


def emit_element_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the address of element `index` of a contiguous array."""
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _emit_run_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    run_type = ir.VectorType(context.get_data_type(array_type.dtype), RUN_LENGTH)
    pointer = emit_element_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, run_type.as_pointer())


@intrinsic
def _copy_run(typing_context: Any, source: Any, source_offset: Any, target: Any, target_offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        run = builder.load(_emit_run_pointer(context, builder, source, *arguments[:2]), align=1)
        builder.store(run, _emit_run_pointer(context, builder, target, *arguments[2:]), align=1)

    return types.void(source, types.int64, target, types.int64), emit_code


@intrinsic
def _compare_run(typing_context: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = builder.load(_emit_run_pointer(context, builder, array, *arguments[:2]), align=1)
        limits = ir.Constant(run.type, None)
        for lane in range(RUN_LENGTH):
            limits = builder.insert_element(limits, arguments[2], ir.IntType(32)(lane))
        bits = builder.bitcast(builder.icmp_unsigned("<", run, limits), ir.IntType(RUN_LENGTH))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(array, types.int64, array.dtype), emit_code


@intrinsic
def _count_bits(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, values: builder.ctpop(values[0])


copy_run: Any = _copy_run
"""``copy_run(source, source_offset, target, target_offset)`` copies one run between arrays of one dtype."""
compare_run: Any = _compare_run
"""``compare_run(array, offset, value)`` has bit ``i`` set if the unsigned ``array[offset + i] < value``."""
count_bits: Any = _count_bits
"""``count_bits(bits)`` returns the number of set bits."""
