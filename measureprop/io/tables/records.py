"""A chunk of text tokenized into records and cells. A record spans lines if a quoted cell does."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from measureprop.io.tables import tokenizer
from measureprop.io.tables.tokenizer import COMMENT, MALFORMED, OPEN_QUOTE, PREFIXED
from measureprop.jit.swar import PAD_BYTES

WHITESPACE = " "
"""The separator value that denotes any run of spaces and tabs."""


class CommentSyntax(NamedTuple):
    """The characters that may start a comment, and whether they do so unconditionally."""

    prefixes: bytes = b"#%"
    unconditional: bool = False


class Record(NamedTuple):
    """One item of `Records`. `cells` is None if its quotes are unbalanced."""

    cells: list[bytes] | None
    raw: bytes
    n_lines: int
    has_comment_prefix: bool
    is_comment: bool


@dataclass(frozen=True)
class Records:
    """The records of a chunk.

    Attributes
    ----------
    data : bytes
        The chunk.
    text, cell_offsets : arrays
        Cell ``c`` is ``text[cell_offsets[c]:cell_offsets[c + 1]]``, unquoted and trimmed.
    byte_offsets, first_cells, first_lines : (n + 1,) int32
        Each record's first byte in `data`, first cell and first line, 0-based.
    widths : (n,) int32
        Each record's cell count, excluding trailing empty cells.
    flags : (n,) int32
        The tokenizer's record flags, which the properties expose as masks.
    """

    data: bytes
    text: np.ndarray
    cell_offsets: np.ndarray
    byte_offsets: np.ndarray
    first_cells: np.ndarray
    first_lines: np.ndarray
    widths: np.ndarray
    flags: np.ndarray

    def __len__(self) -> int:
        return len(self.flags)

    def __getitem__(self, index: int) -> Record:
        flags = int(self.flags[index])
        offsets = self.cell_offsets[self.first_cells[index] : self.first_cells[index + 1] + 1].tolist()
        text = self.text.data
        return Record(
            None if flags & MALFORMED else [bytes(text[span]) for span in map(slice, offsets, offsets[1:])],
            self.data[self.byte_offsets[index] : self.byte_offsets[index + 1]],
            int(self.first_lines[index + 1] - self.first_lines[index]),
            bool(flags & PREFIXED),
            bool(flags & COMMENT),
        )

    @property
    def has_comment_prefix(self) -> np.ndarray:
        """Mask of records that start with a comment prefix. These may be rows whose id is a hashtag."""
        return self.flags & PREFIXED != 0

    @property
    def is_comment(self) -> np.ndarray:
        """Mask of unambiguous comments, such as those with a space after the prefix."""
        return self.flags & COMMENT != 0

    @property
    def is_malformed(self) -> np.ndarray:
        """Mask of records with unbalanced quotes."""
        return self.flags & MALFORMED != 0

    @property
    def is_blank(self) -> np.ndarray:
        """Mask of records with only empty cells."""
        return (self.widths | self.flags) == 0

    @property
    def raw(self) -> pa.Array:
        """The unparsed bytes of each record."""
        return _make_binary_array(self.byte_offsets, self.data)

    @property
    def cells(self) -> pa.Array:
        """All cells, in row-major order."""
        return _make_binary_array(self.cell_offsets[: self.first_cells[-1] + 1], self.text)

    def iter_coalesced(self) -> Iterator[Record]:
        """Yield the records, merging each run of comments or blank lines into its last record."""
        kinds, first = self.is_comment + 2 * self.is_blank, 0
        for last in map(int, np.flatnonzero((kinds == 0) | (np.diff(kinds, append=0) != 0))):
            raw = self.data[self.byte_offsets[first] : self.byte_offsets[last + 1]]
            n_lines = int(self.first_lines[last + 1] - self.first_lines[first])
            yield self[last]._replace(raw=raw, n_lines=n_lines)
            first = last + 1

    def take_columns(self, rows: np.ndarray, columns: Sequence[int]) -> pa.Array:
        """Return the cells at `rows` and `columns`, in column-major order. Missing cells are empty."""
        repeats = max(Counter(columns).values())
        text = np.empty(repeats * int(self.cell_offsets[self.first_cells[-1]]) + PAD_BYTES, np.uint8)
        offsets = np.empty(len(rows) * len(columns) + 1, np.int32)
        column_indices = np.array(columns, np.int64)
        tokenizer.take_columns(
            self.text, self.cell_offsets, self.first_cells, rows, column_indices, text, offsets
        )
        return _make_binary_array(offsets, text)

    def truncate_at_open_quote(self) -> "Records":
        """Return the records before the first one whose quote is unclosed at the end of the chunk."""
        n = int(np.append(self.flags & OPEN_QUOTE != 0, True).argmax())
        offsets, cells = self.byte_offsets[: n + 1], self.first_cells[: n + 1]
        lines, widths, flags = self.first_lines[: n + 1], self.widths[:n], self.flags[:n]
        return Records(self.data, self.text, self.cell_offsets, offsets, cells, lines, widths, flags)


def split_records(data: bytes, separator: str, comments: CommentSyntax, keep_spaces: bool = False) -> Records:
    """Tokenize `data`. `keep_spaces` applies within quotes. Comment-prefixed records never span lines."""
    padded = np.frombuffer(data + b"\n" * 2 * PAD_BYTES, np.uint8)
    text, offsets = np.empty(len(padded), np.uint8), np.empty(len(padded), np.int32)
    table = np.empty((5, np.count_nonzero(padded <= ord("\r"))), np.int32)  # At least the line count.
    byte_classes = _build_byte_classes(separator, comments.prefixes)
    rules = byte_classes, ord(separator), comments.unconditional, not keep_spaces
    n = tokenizer.tokenize_records(padded, len(data), *rules, text, offsets, table)
    return Records(data, text, offsets, *table[:3, : n + 1], *table[3:, :n])


@functools.cache
def _build_byte_classes(separator: str, prefixes: bytes) -> np.ndarray:
    byte_classes = np.zeros(256, np.uint8)
    byte_classes[list(b" \t\v\f")] = tokenizer.SPACE | (tokenizer.SEPARATOR if separator == WHITESPACE else 0)
    if separator != WHITESPACE:
        byte_classes[ord(separator)] = tokenizer.SEPARATOR
    byte_classes[list(prefixes)] |= tokenizer.COMMENT_PREFIX
    byte_classes[list(b"\r\n")] = tokenizer.LINE_END
    return byte_classes


def _make_binary_array(offsets: np.ndarray, data: bytes | np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)
