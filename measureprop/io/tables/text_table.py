"""Batched parsing of delimited text, which counts every line by kind."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_bytes, match_regex, to_mask
from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_LINE_BYTES
from measureprop.core.messages import name_option, name_table_option
from measureprop.core.threads import map_on_threads
from measureprop.io.options import TableOptions
from measureprop.io.tables.decoding import (
    LongLineError,
    decode_cells,
    format_excerpt,
    make_long_line_error,
    trim_whitespace,
)
from measureprop.io.tables.dialect import TableLayout, detect_layout
from measureprop.io.tables.formulas import unescape_formulas
from measureprop.io.tables.headers import HeaderDetector, are_all_numbers, get_column, is_number
from measureprop.io.tables.records import Records, split_records
from measureprop.io.tables.rows import RowBatch, parse_decimal_option

BATCH_BYTES = 8 * 2**20
HEAD_BYTES = 2**19

_BOM = "\ufeff".encode()


class _ParsedChunk(NamedTuple):
    """The rows of a chunk, with line numbers relative to its start."""

    columns: list[pa.Array]
    lines: np.ndarray
    counts: dict[str, int]  # Line counts by kind.
    remainder: bytes  # The final record, if its quote is unclosed.


class TextTable:
    """A `Table` of delimited text, over the chunks from `read_text_chunks`."""

    def __init__(
        self, chunks: Iterator[bytes], name: str, options: TableOptions, detector: HeaderDetector
    ) -> None:
        self.name = name
        self._chunks, self._detector = chunks, detector
        self._line_counts: Counter[str] = Counter()
        self._remainder = b""  # The previous chunk's final record, if its quote is unclosed.
        self._head = self._read_head()
        layout = detect_layout(self._head, name, options, detector)
        while not layout.width and self._head:  # Only preamble so far.
            self._skip_preamble(layout)
            self._head = self._read_head()
            layout = detect_layout(self._head, name, options, detector)
        self.layout, self.is_result = layout, layout.is_result
        self.names, self.width, self.sample = layout.names, layout.width, layout.sample
        self._skip_preamble(layout)
        headers = [record.raw.rstrip(b"\r\n") for kind, record in layout.preamble if kind == "header"]
        # Concatenated files repeat their header.
        self._header = headers[0] if headers and not any(map(is_number, self.names or [])) else b""
        ids = [cell for cell in get_column(self.sample, 0) if cell[:1] not in "#%"]
        self._numeric_ids = are_all_numbers(ids)
        self._decimal = parse_decimal_option(options.decimal, "," if layout.separator == ";" else None)

    @property
    def report(self) -> dict[str, Any]:
        """The counts of lines by kind, which add up to ``lines``."""
        kinds = ("header", "blank", "comment", "title", "continued")
        return {
            "format": "text",
            "separator": self.layout.separator,
            "header": self.names,
            "lines": self._line_counts.total(),
            "rows": self._line_counts["row"],
            **{f"{kind}_lines": self._line_counts[kind] for kind in kinds},
        }

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield `columns` as trimmed text, in batches of about `BATCH_BYTES` regardless of `max_rows`."""

        def try_parse_chunk(chunk: bytes) -> _ParsedChunk | None:
            # Speculative: the chunk may start inside quotes, and its first line number is not known yet.
            with contextlib.suppress(InputError):
                return self._parse_chunk(chunk, columns, short_rows)
            return None

        head, self._head = self._head, b""
        while chunks := self._read_chunks(BATCH_BYTES, head):
            head, chunk_columns, lines = b"", [], []
            for chunk, parsed in zip(chunks, map_on_threads(try_parse_chunk, chunks), strict=True):
                if parsed is None or self._remainder:
                    parsed = self._parse_chunk(self._remainder + chunk, columns, short_rows)
                chunk_columns.append(parsed.columns)
                lines.append(parsed.lines + np.int64(self._line_counts.total() + 1))
                self._line_counts.update(parsed.counts)
                self._remainder = parsed.remainder
                if len(self._remainder) > MAX_LINE_BYTES:
                    raise make_long_line_error(self.name, self._line_counts.total() + 1)
            if any(map(len, lines)):
                joined = [pa.concat_arrays(column) for column in zip(*chunk_columns, strict=True)]
                yield RowBatch(joined, np.concatenate(lines), f"{self.name}, line", self._decimal)
        if self._remainder:
            raise self._make_error("a quote is never closed. Close it, or remove it.")

    def _make_error(self, problem: str, line: int = 0) -> InputError:
        """Return the InputError for `line`, which is relative to the first uncounted line."""
        return InputError(f"{self.name}, line {self._line_counts.total() + 1 + int(line)}: {problem}")

    def _read_chunks(self, size_bytes: int, head: bytes = b"") -> list[bytes]:
        """Return `head` and further chunks, until they total at least `size_bytes`."""
        chunks = [head] if head else []
        try:
            while sum(map(len, chunks)) < size_bytes and (chunk := next(self._chunks, b"")):
                chunks.append(chunk)
        except LongLineError:
            pending_lines = len(b"".join([self._remainder, *chunks]).splitlines())
            raise make_long_line_error(self.name, self._line_counts.total() + pending_lines + 1) from None
        return chunks

    def _skip_preamble(self, layout: TableLayout) -> None:
        for kind, record in layout.preamble:
            self._line_counts[kind] += record.n_lines
        self._head = self._head[sum(len(record.raw) for _, record in layout.preamble) :]

    def _read_head(self) -> bytes:
        head = b"".join(self._read_chunks(HEAD_BYTES))
        if head[:256].count(0) > len(head[:256]) // 5:
            raise InputError(
                f"{self.name} contains NUL bytes, so it is not a text table. If it is UTF-16 without a "
                f"byte-order mark, pass {name_table_option('encoding', 'utf-16-le')}."
            )
        return head

    def _parse_chunk(self, chunk: bytes, columns: Sequence[int], short_rows: bool) -> _ParsedChunk:
        """Parse `columns` of `chunk`. Thread-safe."""
        layout = self.layout
        records = split_records(chunk, layout.separator, layout.comments, layout.is_result)
        records = records.truncate_at_open_quote()
        kinds = self._classify_records(records, short_rows)
        counts = {kind: int(np.count_nonzero(mask)) for kind, mask in kinds.items()}
        counts["continued"] = int(records.first_lines[-1]) - len(records)
        rows = np.flatnonzero(kinds["row"])
        cells, lines = records.take_columns(rows, columns), records.first_lines[rows]
        if not layout.is_result and (counts["continued"] or b"\0" in chunk):
            self._check_cells(cells, lines)
        if chunk.isascii():
            text = cells.view(pa.string())
        else:
            text = decode_cells(cells, lines + np.int64(self._line_counts.total() + 1), self.name)
        text = unescape_formulas(text) if layout.is_result else trim_whitespace(text)
        text_columns = [text.slice(index * len(rows), len(rows)) for index in range(len(columns))]
        return _ParsedChunk(text_columns, lines, counts, chunk[records.byte_offsets[-1] :])

    def _classify_records(self, records: Records, short_rows: bool) -> dict[str, np.ndarray]:
        """Return a mask for each kind of record. Raises InputError for an invalid or ambiguous one."""
        n_cells = np.diff(records.first_cells)
        prefixed, malformed = records.has_comment_prefix, records.is_malformed
        comment = records.is_comment | (prefixed & (n_cells != self.width) & (n_cells != self.layout.n_cells))
        blank, header = records.is_blank, self._find_repeated_headers(records) & ~comment
        row = ~(comment | blank | header)
        ambiguous = prefixed & ~comment & self._numeric_ids
        mismatched = malformed | (records.widths > self.width) | (n_cells < self.width * (not short_rows))
        if (invalid := ambiguous | (row & mismatched)).any():
            index = int(invalid.argmax())
            raise self._make_error(
                self._describe_invalid_record(records[index].raw, records[index].cells, ambiguous[index]),
                records.first_lines[index],
            )
        return {"row": row, "comment": comment, "blank": blank, "header": header}

    def _find_repeated_headers(self, records: Records) -> np.ndarray:
        is_header = np.zeros(len(records), bool)
        # Fast pre-check: most chunks lack one of the header's first bytes.
        if self._header and all(byte in records.data for byte in self._header[:8]):
            lines = [start + self._header + end for start in (b"", _BOM) for end in (b"\n", b"\r", b"\r\n")]
            is_header = to_mask(pc.is_in(records.raw, from_bytes(lines)))
        return is_header

    def _describe_invalid_record(self, raw: bytes, cells: list[bytes] | None, may_be_comment: bool) -> str:
        if may_be_comment:
            return (
                f"{format_excerpt(raw)} may be a comment or a row. Pass "
                f"{name_option('comment', chr(raw.strip()[0]))} to skip such lines, or "
                f"{name_table_option('comment', 'none')} to read them."
            )
        if cells is None:
            return f'the quotes in {format_excerpt(raw)} are unbalanced. Write a quote within a cell as "".'
        hint = "Fix the line, and quote any cell that contains the separator."
        if not self.names:
            row = [cell.decode(errors="replace") for cell in cells]
            rows = [sample_row for sample_row in self.sample if sample_row != row[: self.width]]
            hint = f"{hint} {self._detector.describe_ragged_rows([*rows, row])}".strip()
        return f"{format_excerpt(raw)} has {len(cells)} cell(s), but the table has {self.width}. {hint}"

    def _check_cells(self, cells: pa.Array, lines: np.ndarray) -> None:
        has_separator = to_mask(pc.match_substring(cells, self.layout.separator))
        problems = {
            "a cell contains a NUL byte. Remove it, or export the file again.": match_regex(cells, r"\x00"),
            "a quote that opens here extends into the next row. Close it, or remove it.": has_separator
            & match_regex(cells, r"\S\s*[\r\n]\s*\S"),
        }
        for problem, invalid in problems.items():
            if invalid.any():
                raise self._make_error(problem, lines[np.flatnonzero(invalid) % len(lines)].min())
