"""The gather: ``Σ_j w_ij g_j`` for a few rows, summed in registers while later edges are prefetched.

There is a callback for each range of widths, compiled on first use:

    gather_rows(out, field_address, width, edges_address, first_row, n_rows)

It fills contiguous rows of `out`, which needs `PADDING_VALUE_COUNT` more values. `edges_address` is that of
an `EDGES` record. The order of the additions depends only on the width, never on the processor.
Vector widths are in float32 lanes, as in `load_vector`.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from measureprop.jit.decorators import compile_callback
from measureprop.jit.native import define_record, get_record
from measureprop.jit.simd import zeros_like
from measureprop.jit.simd_memory import (
    count_lanes,
    emit_load,
    emit_store,
    load_vector,
    make_pointer,
    offset_pointer,
    prefetch_pointer,
    store_vector,
)
from measureprop.jit.simd_transpose import emit_concatenation
from measureprop.jit.simd_types import I32, I64, VECTOR_BYTES, emit_shuffle, emit_splat

# The addresses of CSR arrays. `weight_mask` is -1, or 0 if all edges share one weight. `indices` and
# `weights` have at least `CHUNK_EDGE_COUNT` elements, and `n_edges` is the length of `indices`.
EDGES = define_record("indptr", "indices", "weights", "weight_mask", "n_edges")
CHUNK_EDGE_COUNT = 8

_NARROW_ROW_BYTES = 16
_MAX_SPAN_BYTES = 256  # The sums of one pass over the edges fill half of AVX2's registers.
# Few gathered rows miss the cache, so a long prefetch distance is needed to overlap several misses.
_PREFETCH_LINE_COUNT = 128
# The hardware prefetcher does not detect the sequential reads of the edges among the gathers.
_PREFETCH_EDGE_COUNT = 768
_PARTIAL_SUM_EDGE_COUNT = 256  # Partial sums limit float32 rounding error in rows of high degree.
_OFFSET, _INDEX = np.dtype(np.int64), np.dtype(np.uint32)


def compile_gather(width: int, dtype: np.dtype, prefetches_narrow_rows: bool) -> Any:
    """Return the callback for a field with `width` columns. A `width` of 0 means one constant value."""
    if width * dtype.itemsize <= _NARROW_ROW_BYTES:
        return _compile_function(dtype, _make_narrow_gather, width, dtype.itemsize, prefetches_narrow_rows)
    n_passes = -(-width * dtype.itemsize // _MAX_SPAN_BYTES)
    span = -(-width // n_passes) * dtype.itemsize // 4
    if 4 * span <= VECTOR_BYTES:
        return _compile_function(dtype, _make_wide_gather, _round_up_to_power(span), 0)
    head = _round_up_to_power(span) // 2
    return _compile_function(dtype, _make_wide_gather, head, max(_round_up_to_power(span - head), 4))


def _round_up_to_power(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


@functools.cache
def _compile_function(dtype: np.dtype, make_function: Callable[..., Any], *parameters: int) -> Any:
    function = make_function(*parameters)
    function.__qualname__ += "".join(f"_{parameter}" for parameter in parameters)
    return compile_callback(function, (types.CPointer(numba.from_dtype(dtype)), *[types.int64] * 5))


def _make_wide_gather(head: int, tail: int) -> Callable[..., None]:
    """Return a gather that adds one edge at a time, in a pass over a row's edges for each span of columns.

    It loads ``4 * head`` bytes that start at a span's first column, and ``4 * tail`` that end at its last.
    """
    n_lines, has_tail, tail_width = -(-(head + tail) // 16), tail > 0, max(tail, 4)
    lookahead, may_split = _PREFETCH_LINE_COUNT // n_lines, 8 * (head + tail) > _MAX_SPAN_BYTES

    def gather_rows(
        out: Any, field_address: int, width: int, edges_address: int, first_row: int, n_rows: int
    ) -> None:
        edges, n = get_record(EDGES, edges_address, 0), count_lanes(out)
        indptr = offset_pointer(make_pointer(_OFFSET, edges.indptr), first_row)
        indices, weights = make_pointer(_INDEX, edges.indices), make_pointer(out, edges.weights)
        weight_mask, max_span = edges.weight_mask, (head + tail) * n // 16
        span = width if width < max_span else max_span
        tail_offset = span - tail * n // 16
        last_offset = span - 1 if has_tail else max_span - 1
        field, is_split = make_pointer(out, field_address), may_split and width > span
        later_indices = offset_pointer(indices, lookahead * (indptr[n_rows] + lookahead <= edges.n_edges))
        row = column = 0
        while row < n_rows:
            edge, stop = indptr[row], indptr[row + 1]
            prefetch_pointer(offset_pointer(indices, edge + _PREFETCH_EDGE_COUNT))
            prefetch_pointer(offset_pointer(weights, (edge + _PREFETCH_EDGE_COUNT) & weight_mask))
            # Prefetch this row's next span, or else the first span of later edges.
            next_column = column + span if is_split and column + span < width else 0
            prefetch_indices = indices if next_column else later_indices
            column = width - span if is_split and not next_column else column
            total, tail_total = zeros_like(load_vector(out, head)), zeros_like(load_vector(out, tail_width))
            while edge < stop:
                partial_sum, tail_partial_sum = zeros_like(total), zeros_like(tail_total)
                partial_stop = edge + _PARTIAL_SUM_EDGE_COUNT
                partial_stop = partial_stop if partial_stop < stop else stop
                while edge < partial_stop:
                    prefetch_row = offset_pointer(field, prefetch_indices[edge] * width + next_column)
                    for line in range(n_lines):
                        prefetch_pointer(offset_pointer(prefetch_row, line * n))
                    prefetch_pointer(offset_pointer(prefetch_row, last_offset))
                    weight = weights[edge & weight_mask]
                    neighbor_row = offset_pointer(field, indices[edge] * width + column)
                    partial_sum += weight * load_vector(neighbor_row, head)
                    if has_tail:
                        tail_values = load_vector(offset_pointer(neighbor_row, tail_offset), tail_width)
                        tail_partial_sum += weight * tail_values
                    edge += 1
                total, tail_total = total + partial_sum, tail_total + tail_partial_sum
            store_vector(offset_pointer(out, row * width + column), total)
            if has_tail:
                store_vector(offset_pointer(out, row * width + column + tail_offset), tail_total)
            row, column = row + (next_column == 0), next_column

    return gather_rows


def _make_narrow_gather(width: int, itemsize: int, prefetches: bool) -> Callable[..., None]:
    """Return a gather that holds a chunk of edges in one vector, so that a row takes few branches."""
    row_width = _round_up_to_power(width) * itemsize // 4
    chunk_width = CHUNK_EDGE_COUNT * row_width

    def gather_rows(
        out: Any, field_address: int, _: int, edges_address: int, first_row: int, n_rows: int
    ) -> None:
        edges, field = get_record(EDGES, edges_address, 0), make_pointer(out, field_address)
        indptr = offset_pointer(make_pointer(_OFFSET, edges.indptr), first_row)
        indices, weights = make_pointer(_INDEX, edges.indices), make_pointer(out, edges.weights)
        weight_mask, last_chunk = edges.weight_mask, edges.n_edges - CHUNK_EDGE_COUNT
        lookahead = _PREFETCH_LINE_COUNT * (indptr[n_rows] + _PREFETCH_LINE_COUNT <= last_chunk)
        zeros = zeros_like(load_vector(out, chunk_width))
        for row in range(n_rows):
            edge, stop, total = indptr[row], indptr[row + 1], zeros
            if stop == edge + 1:  # As in every row of a prolongation.
                neighbor_row = load_vector(offset_pointer(field, indices[edge] * width), row_width)
                store_vector(
                    offset_pointer(out, row * (width or 1)), weights[edge & weight_mask] * neighbor_row
                )
                continue
            prefetch_pointer(offset_pointer(indices, edge + _PREFETCH_EDGE_COUNT))
            prefetch_pointer(offset_pointer(weights, (edge + _PREFETCH_EDGE_COUNT) & weight_mask))
            while edge < stop:
                partial_sum, partial_stop = zeros, edge + _PARTIAL_SUM_EDGE_COUNT
                partial_stop = partial_stop if partial_stop < stop else stop
                while edge < partial_stop:
                    chunk = edge if edge < last_chunk else last_chunk  # It must not extend past the arrays.
                    if prefetches:
                        for i in range(CHUNK_EDGE_COUNT):
                            prefetch_pointer(offset_pointer(field, indices[chunk + lookahead + i] * width))
                    values = _load_neighbor_rows(zeros, field, width, offset_pointer(indices, chunk))
                    values = _select_edges(values, edge - chunk, partial_stop - edge)
                    partial_sum += values * _load_weights(zeros, offset_pointer(weights, chunk & weight_mask))
                    edge += CHUNK_EDGE_COUNT
                total, edge = total + partial_sum, partial_stop
            _store_chunk_total(offset_pointer(out, row * (width or 1)), total)

    return gather_rows


def _list_edge_of_lane(chunk: Any) -> list[int]:
    return [lane * CHUNK_EDGE_COUNT // chunk.width for lane in range(chunk.width)]


@intrinsic
def _load_neighbor_rows(typing: Any, like: Any, field: Any, stride: Any, indices: Any) -> Any:
    """Load the field rows of a chunk of `indices` into one vector of the type of `like`."""
    row_lanes = like.width // CHUNK_EDGE_COUNT
    # LLVM combines rows of up to 8 bytes best as scalars.
    row_bits = row_lanes * like.dtype.bitwidth
    row_type = {32: ir.FloatType(), 64: ir.DoubleType()}.get(row_bits)

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        _, field, stride, indices = values
        columns = (builder.load(builder.gep(indices, [I64(i)])) for i in range(CHUNK_EDGE_COUNT))
        rows = [builder.gep(field, [builder.mul(builder.zext(column, I64), stride)]) for column in columns]
        if row_type is None:
            return emit_concatenation(builder, [emit_load(builder, row, row_lanes) for row in rows])
        vector = ir.Constant(ir.VectorType(row_type, CHUNK_EDGE_COUNT), ir.Undefined)
        for i, row in enumerate(rows):
            scalar = builder.load(builder.bitcast(row, row_type.as_pointer()), align=4)
            vector = builder.insert_element(vector, scalar, I32(i))
        return builder.bitcast(vector, like.llvm_type)

    return like(like, field, types.int64, indices), emit_code


@intrinsic
def _load_weights(typing: Any, like: Any, weights: Any) -> Any:
    """Load a chunk of `weights`, each repeated over the lanes of its edge."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        vector = emit_load(builder, values[1], CHUNK_EDGE_COUNT)
        return emit_shuffle(builder, vector, vector, _list_edge_of_lane(like))

    return like(like, weights), emit_code


@intrinsic
def _select_edges(typing: Any, chunk: Any, start: Any, count: Any) -> Any:
    """Return `chunk` with zeros outside the lanes of the edges ``start:start + count``."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        start, count = (emit_splat(builder, builder.trunc(value, I32), chunk.width) for value in values[1:])
        offsets = builder.sub(ir.Constant(start.type, _list_edge_of_lane(chunk)), start)
        is_selected = builder.icmp_unsigned("<", offsets, count)
        return builder.select(is_selected, values[0], ir.Constant(chunk.llvm_type, None))

    return chunk(chunk, types.int64, types.int64), emit_code


@intrinsic
def _store_chunk_total(typing: Any, out: Any, chunk: Any) -> Any:
    """Store the sum over a chunk's edges."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        out, total = values
        for _ in range(CHUNK_EDGE_COUNT.bit_length() - 1):
            half = total.type.count // 2
            total = builder.fadd(
                *(emit_shuffle(builder, total, total, range(i, i + half)) for i in (0, half))
            )
        emit_store(builder, out, total)

    return types.void(out, chunk), emit_code
