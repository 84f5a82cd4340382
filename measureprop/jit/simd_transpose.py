"""Transposes between a tile and its contiguous rows, at the processor's vector width.

Columns are processed in groups of 16 bytes. Each 16-byte segment of a vector is loaded from a different
row, so the remaining shuffles stay within segments, where they are fast on every processor. The last
group overlaps its predecessor, so no value outside the rows is read or written, and no store is masked.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from measureprop.jit.simd_memory import emit_load, emit_store
from measureprop.jit.simd_types import I64, VECTOR_BYTES, emit_shuffle, get_lane_count

_SEGMENT_BYTES = 16


def emit_concatenation(builder: Any, vectors: list[Any]) -> Any:
    """Emit the concatenation of `vectors` of one type. The last is repeated up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def _emit_segment_transposes(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose each square that consists of one segment of every vector, by rounds of interleaving."""
    size, n = len(vectors), vectors[0].type.count
    low_lanes = [lane - lane % size + lane % size // 2 + lane % 2 * n for lane in range(n)]
    high_lanes = [lane + size // 2 for lane in low_lanes]
    for _ in range(size.bit_length() - 1):
        pairs = zip(vectors[: size // 2], vectors[size // 2 :], strict=True)
        vectors = [emit_shuffle(builder, a, b, lanes) for a, b in pairs for lanes in (low_lanes, high_lanes)]
    return vectors


def _emit_group_read(builder: Any, columns: list[Any], rows: list[Any]) -> None:
    size = len(columns)
    segments = [emit_load(builder, row, size) for row in rows]
    vectors = [emit_concatenation(builder, segments[i::size]) for i in range(size)]
    for column, vector in zip(columns, _emit_segment_transposes(builder, vectors), strict=True):
        emit_store(builder, column, vector)


def _emit_group_write(builder: Any, columns: list[Any], rows: list[Any]) -> None:
    size = len(columns)
    vectors = _emit_segment_transposes(builder, [emit_load(builder, column, len(rows)) for column in columns])
    for i, row in enumerate(rows):
        vector, lane = vectors[i % size], i - i % size
        emit_store(builder, row, emit_shuffle(builder, vector, vector, range(lane, lane + size)))


def _emit_narrow_read(builder: Any, columns: list[Any], rows: list[Any]) -> None:
    width, n = len(columns), len(rows)
    values = emit_load(builder, rows[0], width * n)
    for y, column in enumerate(columns):
        emit_store(builder, column, emit_shuffle(builder, values, values, range(y, width * n, width)))


def _emit_narrow_write(builder: Any, columns: list[Any], rows: list[Any]) -> None:
    width, n = len(columns), len(rows)
    values = emit_concatenation(builder, [emit_load(builder, column, n) for column in columns])
    lanes = (y * n + i for i in range(n) for y in range(width))
    emit_store(builder, rows[0], emit_shuffle(builder, values, values, lanes))


def _make_transpose(emit_group: Callable[..., None], emit_narrow: Callable[..., None]) -> Any:
    """Return a transpose. `emit_narrow` handles all columns of rows that are narrower than a group."""

    def type_transpose(typing: Any, tile: Any, rows: Any, width: Any) -> Any:
        n_rows = get_lane_count(tile.dtype)
        group_size, n_lanes = (size * 8 // tile.dtype.bitwidth for size in (_SEGMENT_BYTES, VECTOR_BYTES))

        def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
            tile, rows, width = values

            def locate_values(first_row: Any, y: Any, n_columns: int) -> tuple[list[Any], list[Any]]:
                """Return pointers to `n_columns` columns from `y`, and to column `y` of one vector's rows."""
                column = builder.gep(tile, [builder.add(builder.mul(y, I64(n_rows)), first_row)])
                row = builder.gep(rows, [builder.add(builder.mul(first_row, width), y)])
                columns = [builder.gep(column, [I64(i * n_rows)]) for i in range(n_columns)]
                return columns, [builder.gep(row, [builder.mul(width, I64(i))]) for i in range(n_lanes)]

            exit_block = builder.append_basic_block()
            for narrow_width in range(1, group_size):
                with builder.if_then(builder.icmp_signed("==", width, I64(narrow_width))):
                    for first_row in range(0, n_rows, n_lanes):
                        emit_narrow(builder, *locate_values(I64(first_row), I64(0), narrow_width))
                    builder.branch(exit_block)
            last_y = builder.sub(width, I64(group_size))
            with (
                cgutils.for_range_slice(builder, I64(0), I64(n_rows), I64(n_lanes)) as (row_index, _),
                cgutils.for_range_slice(builder, I64(0), width, I64(group_size)) as (y, _),
            ):
                y = builder.select(builder.icmp_signed("<", y, last_y), y, last_y)
                emit_group(builder, *locate_values(row_index, y, group_size))
            builder.branch(exit_block)
            builder.position_at_end(exit_block)

        return types.void(tile, rows, types.int64), emit_code

    return intrinsic(type_transpose)


# `(tile, rows, width)`: both are pointers, and the rows have `width` columns.
transpose_to_tile = _make_transpose(_emit_group_read, _emit_narrow_read)
transpose_from_tile = _make_transpose(_emit_group_write, _emit_narrow_write)
