"""Kernels that split text into records and cells, eight bytes at a time.

A quoted cell may contain separators, line terminators and doubled quotes. A cell such as
``"Weird Al" Y`` counts as unquoted and is kept verbatim. Whitespace around a cell is trimmed.
"""

from typing import Any

import numpy as np

from measureprop.jit.decorators import inline, kernel
from measureprop.jit.swar import find_nonzero_byte, load_word, store_word

# Bit flags for byte classes.
SPACE, SEPARATOR, LINE_END, COMMENT_PREFIX = 1, 2, 4, 8
# Bit flags for records. OPEN_QUOTE: a quote is unclosed at the end of the data.
PREFIXED, COMMENT, MALFORMED, OPEN_QUOTE = 1, 2, 4, 8

_CELL_END = SEPARATOR | LINE_END
_QUOTE, _SPACE_BYTE, _CR, _LF = b'" \r\n'
_LOW_BITS = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)


def _disable_refcounting(compiled: Any) -> Any:
    """Disable numba's reference counting of arrays, which takes over half of the kernel's time."""
    compiled.targetoptions["_nrt"] = False
    return compiled


@inline
def _get_byte_class(data: np.ndarray, offset: int, byte_classes: np.ndarray) -> int:
    return byte_classes[data[np.uint64(offset)]]


@inline
def _skip_bytes(data: np.ndarray, offset: int, byte_classes: np.ndarray, bits: int) -> int:
    while _get_byte_class(data, offset, byte_classes) & bits:
        offset += 1
    return offset


@inline
def _copy_run(data: np.ndarray, offset: int, text: np.ndarray, output_offset: int, byte: int) -> int:
    """Copy until `byte` or a control character up to CR, and return the number of bytes copied."""
    length = 0
    while True:
        word = load_word(data, offset + length)
        store_word(text, output_offset + length, word)
        difference = word ^ (_LOW_BITS * np.uint64(byte))
        # The subtraction sets the high bit of the first byte that is below the subtrahend.
        match_bits = (
            (difference - _LOW_BITS) & ~difference | (word - _LOW_BITS * np.uint64(_CR + 1)) & ~word
        ) & _HIGH_BITS
        if match_bits:
            return length + find_nonzero_byte(match_bits)
        length += 8


@inline
def _get_comment_flags(data: np.ndarray, offset: int, byte_classes: np.ndarray, unconditional: bool) -> int:
    while data[np.uint64(offset)] == _SPACE_BYTE:
        offset += 1
    next_offset = _skip_bytes(data, offset, byte_classes, COMMENT_PREFIX)
    if next_offset == offset:
        return 0
    return PREFIXED | COMMENT * (
        unconditional
        or data[next_offset] == _SPACE_BYTE
        or _get_byte_class(data, next_offset, byte_classes) & LINE_END != 0
    )


@inline
def _copy_quoted(
    data: np.ndarray, offset: int, size: int, text: np.ndarray, output_offset: int, one_line: bool
) -> tuple[int, int, int]:
    """Copy a quoted cell. Return the offset where the scan stopped, `output_offset` and the newline count."""
    n_lines = 0
    while offset < size:
        length = _copy_run(data, offset, text, output_offset, _QUOTE)
        offset, output_offset = offset + length, output_offset + length
        byte, next_byte = data[np.uint64(offset)], data[np.uint64(offset + 1)]
        if (byte == _QUOTE and next_byte != _QUOTE) or (one_line and (byte == _LF or byte == _CR)):  # noqa: SIM109
            break
        n_lines += byte == _LF or (byte == _CR and next_byte != _LF)
        offset, output_offset = offset + 1 + (byte == _QUOTE), output_offset + 1
    return offset, output_offset, n_lines


@_disable_refcounting
@kernel
def tokenize_records(
    data: np.ndarray,
    size: int,
    byte_classes: np.ndarray,
    separator: int,
    unconditional: bool,
    trim: bool,
    text: np.ndarray,
    cell_offsets: np.ndarray,
    table: np.ndarray,
) -> int:
    """Fill `text`, `cell_offsets` and `table` (the per-record arrays of `Records`); return the record count.

    `data` is padded with newlines after `size` bytes. A space as `separator` matches any run of whitespace.
    With `unconditional`, every prefixed line is a comment. `trim` strips whitespace before a closing quote.
    """
    count = cell = output_offset = offset = line = cell_offsets[0] = 0
    while True:
        table[0, count], table[1, count], table[2, count] = min(offset, size), cell, line
        if offset >= size:
            return count
        flags, first_cell, width = _get_comment_flags(data, offset, byte_classes, unconditional), cell, 0
        while True:
            offset = _skip_bytes(data, offset, byte_classes, SPACE)
            cell_start, is_unquoted, closing_offset = output_offset, True, -1
            if separator == _SPACE_BYTE and _get_byte_class(data, offset, byte_classes) & LINE_END:
                break
            if data[np.uint64(offset)] == _QUOTE:
                stop, end, n_lines = _copy_quoted(data, offset + 1, size, text, output_offset, flags != 0)
                if stop >= size or data[np.uint64(stop)] != _QUOTE:
                    flags |= MALFORMED if flags else MALFORMED | OPEN_QUOTE
                    break
                next_offset = _skip_bytes(data, stop + 1, byte_classes, SPACE)
                adjacent_class = _get_byte_class(data, stop + 1, byte_classes)
                if (adjacent_class | _get_byte_class(data, next_offset, byte_classes)) & _CELL_END:
                    offset, output_offset, line, is_unquoted = next_offset, end, line + n_lines, False
                else:
                    has_escaped_quote = end - output_offset != stop - offset - 1
                    closing_offset = size if has_escaped_quote else stop
            while is_unquoted:
                length = _copy_run(data, offset, text, output_offset, separator)
                offset, output_offset = offset + length, output_offset + length
                if _get_byte_class(data, offset, byte_classes) & _CELL_END:
                    break
                offset, output_offset = offset + 1, output_offset + 1
            if closing_offset >= offset:
                flags |= MALFORMED
                break
            while (
                (is_unquoted or trim)
                and output_offset > cell_start
                and _get_byte_class(text, output_offset - 1, byte_classes) & (SPACE | LINE_END)
            ):
                output_offset -= 1
            cell += 1
            cell_offsets[np.uint64(cell)] = output_offset
            width = cell - first_cell if output_offset > cell_start else width
            if _get_byte_class(data, offset, byte_classes) & LINE_END:
                break
            offset += separator != _SPACE_BYTE
        if flags & MALFORMED:  # A malformed record covers only its first line, and has no cells.
            offset, line = table[0, count], table[2, count]
            cell, output_offset, width = first_cell, cell_offsets[first_cell], 0
            while not _get_byte_class(data, offset, byte_classes) & LINE_END:
                offset += 1
        offset += 1 + (data[np.uint64(offset)] == _CR and data[np.uint64(offset + 1)] == _LF)
        table[3, count], table[4, count] = width, flags
        count, line = count + 1, line + 1


@kernel
def take_columns(
    text: np.ndarray,
    cell_offsets: np.ndarray,
    first_cells: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    output_text: np.ndarray,
    output_offsets: np.ndarray,
) -> None:
    """Copy the cells at `rows` and `columns`, in column-major order. Missing cells are empty."""
    output_offset = item = output_offsets[0] = 0
    for column in columns:
        for row in rows:
            cell = first_cells[np.uint64(row)] + column
            if cell < first_cells[np.uint64(row + 1)]:
                start, stop = cell_offsets[np.uint64(cell)], cell_offsets[np.uint64(cell + 1)]
                offset = 0
                while start + offset < stop:
                    store_word(output_text, output_offset + offset, load_word(text, start + offset))
                    offset += 8
                output_offset += stop - start
            item += 1
            output_offsets[np.uint64(item)] = output_offset
