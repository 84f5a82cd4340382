"""Software prefetching, for kernels that read per-node arrays at random."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def emit_prefetch(builder: Any, address: Any) -> None:
    """Emit a prefetch of the cache line at `address`."""
    int32 = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    # The flags select a read, all cache levels, and the data cache.
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), int32(0), int32(3), int32(1)])


@intrinsic
def prefetch_element(typing: Any, array: Any, index: Any) -> Any:
    """Prefetch element `index` of a contiguous array. An index out of range is harmless."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        offset = context.cast(builder, values[1], index, types.intp)
        emit_prefetch(builder, builder.gep(data, [offset]))

    return types.void(array, index), emit_code
