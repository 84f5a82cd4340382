"""Vector loads and stores.

They use raw pointers, which need neither a reference count nor a check for negative indices. Loads are
never masked, since masked loads are slow on most processors, so they read up to `PADDING_VALUE_COUNT`
values past the last row and discard them.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from measureprop.jit.prefetch import emit_prefetch
from measureprop.jit.simd_types import I32, I64, Vector, emit_splat, get_lane_count

PADDING_VALUE_COUNT = 64


@intrinsic
def make_pointer(typing: Any, like: Any, address: Any) -> Any:
    """Return a pointer to `address`, with the element type of `like`: an array, a pointer or a dtype."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], context.get_value_type(sig.return_type))

    return types.CPointer(like.dtype)(like, types.int64), emit_code


@intrinsic
def offset_pointer(typing: Any, start: Any, count: Any) -> Any:
    """Return the pointer `count` elements past `start`."""
    return start(start, types.int64), lambda context, builder, sig, values: builder.gep(values[0], values[1:])


@intrinsic
def count_lanes(typing: Any, like: Any) -> Any:
    """Return the number of nodes in a tile, for the element type of `like`."""
    return types.int64(like), lambda *_: I64(get_lane_count(like.dtype))


@intrinsic
def prefetch_pointer(typing: Any, start: Any) -> Any:
    """Prefetch the cache line at the pointer `start`."""
    return types.void(start), lambda context, builder, sig, values: emit_prefetch(builder, values[0])


def emit_load(builder: Any, start: Any, width: int) -> Any:
    """Emit an unaligned load of `width` elements."""
    vector_type = ir.VectorType(start.type.pointee, width)
    return builder.load(builder.bitcast(start, vector_type.as_pointer()), align=4)


def emit_store(builder: Any, start: Any, vector: Any) -> None:
    """Emit an unaligned store."""
    builder.store(vector, builder.bitcast(start, vector.type.as_pointer()), align=4)


def _convert_width(start: Any, width: Any) -> int:
    """Convert `width` from float32 lanes to lanes of the element type of `start`."""
    return max(1, width.literal_value * 32 // start.dtype.bitwidth)


@intrinsic(prefer_literal=True)
def load_vector(typing: Any, start: Any, width: Any) -> Any:
    """Load ``4 * width`` bytes from `start` as a vector. `width` must be a constant."""
    vector = Vector(start.dtype, _convert_width(start, width))

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return emit_load(builder, values[0], vector.width)

    return vector(start, width), emit_code


@intrinsic
def store_vector(typing: Any, start: Any, vector: Any) -> Any:
    """Store `vector` at the pointer `start`."""
    return types.void(start, vector), lambda context, builder, sig, values: emit_store(builder, *values)


@intrinsic
def copy_values(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` elements between two pointers."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        cgutils.raw_memcpy(builder, *values, itemsize=source.dtype.bitwidth // 8)

    return types.void(target, source, types.int64), emit_code


@intrinsic
def add_column(typing: Any, totals: Any, column: Any, count: Any) -> Any:
    """Add the first `count` lanes of a tile's column to float64 totals, lane by lane."""
    n = get_lane_count(column.dtype)

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        old_totals, addend = (emit_load(builder, start, n) for start in values[:2])
        count = emit_splat(builder, builder.trunc(values[2], I32), n)
        is_selected = builder.icmp_signed("<", ir.Constant(count.type, list(range(n))), count)
        addend = builder.select(is_selected, addend, ir.Constant(addend.type, None))
        emit_store(builder, values[0], builder.fadd(old_totals, builder.fpext(addend, old_totals.type)))

    return types.void(totals, column, types.int64), emit_code
