"""Text whose lines have any number of cells, such as adjacency lists."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, is_empty, match_regex
from measureprop.core.errors import InputError
from measureprop.io.options import TableOptions
from measureprop.io.tables.decoding import LongLineError, decode_cells, make_long_line_error, trim_whitespace
from measureprop.io.tables.dialect import parse_comment_option, parse_separator_option
from measureprop.io.tables.headers import Row
from measureprop.io.tables.records import WHITESPACE, Records, split_records
from measureprop.io.tables.rows import RowBatch


class LineReader:
    """Reads the lines of `chunks` once, and counts them by kind."""

    def __init__(self, chunks: Iterator[bytes], name: str, options: TableOptions, separator: str) -> None:
        self._chunks, self._name, self._separator = chunks, name, separator
        self._comments, self._counts = parse_comment_option(options), Counter[str]()

    @property
    def report(self) -> dict[str, Any]:
        """The counts of lines by kind, which add up to ``lines``."""
        skipped = {f"{kind}_lines": self._counts[kind] for kind in ("blank", "comment")}
        return {"header": None, "lines": self._counts.total(), "rows": self._counts["rows"], **skipped}

    def iter_records(self, quotes: bool = True) -> Iterator[tuple[Records, np.ndarray, np.ndarray]]:
        """Yield each chunk's records, the mask of data rows among them, and every record's line number."""
        try:
            for chunk in self._chunks:
                data = chunk if quotes else chunk.replace(b'"', b"'")
                records = dataclasses.replace(
                    split_records(data, self._separator, self._comments), data=chunk
                )
                lines, comment = (
                    records.first_lines[:-1] + np.int64(self._counts.total() + 1),
                    records.is_comment,
                )
                if (invalid := ~comment & (records.is_malformed | (np.diff(records.first_lines) > 1))).any():
                    raise InputError(
                        f"{self._name}, line {lines[invalid][0]}: a quote is not closed. Close or remove it."
                    )
                is_row = ~comment & ~records.is_blank
                masks = {"rows": is_row, "comment": comment, "blank": records.is_blank}
                self._counts.update({kind: int(mask.sum()) for kind, mask in masks.items()})
                yield records, is_row, lines
        except LongLineError:
            raise make_long_line_error(self._name, self._counts.total() + 1) from None

    def iter_lines(self) -> Iterator[RowBatch]:
        """Yield the text of the data rows as one column. Quotes have no special meaning."""
        for records, is_row, lines in self.iter_records(quotes=False):
            if is_row.any():
                text = decode_cells(records.raw.filter(from_numpy(is_row)), lines[is_row], self._name)
                yield RowBatch([trim_whitespace(text)], lines[is_row], f"{self._name}, line")

    def iter_cells(self) -> Iterator[tuple[RowBatch, np.ndarray]]:
        """Yield the non-empty cells of the data rows as one column, and each cell's index in its line."""
        for records, is_row, lines in self.iter_records():
            if is_row.any():
                yield self.extract_cells(records, is_row, lines)

    def extract_cells(
        self, records: Records, is_row: np.ndarray, lines: np.ndarray
    ) -> tuple[RowBatch, np.ndarray]:
        """Return one item of `iter_cells`, for one item of `iter_records`."""
        n_cells = np.diff(records.first_cells)
        cell_lengths = np.diff(records.cell_offsets[: records.first_cells[-1] + 1])
        cell_mask = np.repeat(is_row, n_cells) & (cell_lengths > 0)
        lines = np.repeat(lines, n_cells)[cell_mask]
        cells = trim_whitespace(decode_cells(records.cells.filter(from_numpy(cell_mask)), lines, self._name))
        indices = np.arange(len(lines))
        positions = indices - np.maximum.accumulate(np.where(np.diff(lines, prepend=0) > 0, indices, 0))
        return RowBatch([cells], lines, f"{self._name}, line"), positions


class ListTable:
    """A `Table` of two columns for lines of a key and its items, with a row per item.

    A key without items has one row, whose item is empty. A colon after the key is ignored.
    """

    names: Row | None = None
    width, is_result = 2, False

    def __init__(self, chunks: Iterator[bytes], name: str, options: TableOptions) -> None:
        head = next(chunks, b"")
        sample = re.sub(rb"(?m)^[#%].*", b"", head[: 2**16])
        candidates = (candidate for candidate in ";," if candidate.encode() in sample)
        self.name, self._separator = name, parse_separator_option(options) or next(candidates, WHITESPACE)
        if options.comment is None and (b"\n# GMT " in head[:4096] or not re.search(rb"[^\d\s,;:]", sample)):
            options = dataclasses.replace(
                options, comment="#%"
            )  # Written by networkx, or the ids are numeric.
        self._lines = LineReader(itertools.chain([head], chunks), name, options, self._separator)
        self._has_header = bool(options.header)
        self.sample: list[Row] = []

    @property
    def report(self) -> dict[str, Any]:
        """The separator, and the counts of lines."""
        return self._lines.report | {"format": "adjacency", "separator": self._separator}

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield `columns` as text."""
        after_key = ":?$" if self._separator == WHITESPACE else r"(?::$|:\s+|\t|$)"
        for index, (rows, positions) in enumerate(self._lines.iter_cells()):
            cells, is_first = rows.parse_ids(0), positions == 0
            keys, first_items = cells.filter(from_numpy(is_first)), from_text([""])[0]
            if match_regex(keys, r"[:\t]").any():  # The first cell may also contain an item.
                keys, first_items = pc.extract_regex(keys, f"^(?P<key>.+?){after_key}(?P<rest>.*)").flatten()
            items = pc.replace_with_mask(cells, from_numpy(is_first), first_items)
            line_indices = np.cumsum(is_first) - 1
            mask = ~is_empty(items) | np.append(is_first[1:], True)
            if self._has_header and index == 0:
                mask &= line_indices > 0
            arrays = keys.take(from_numpy(line_indices)), items
            yield dataclasses.replace(rows, columns=[arrays[column] for column in columns]).take_rows(
                np.flatnonzero(mask)
            )
