"""Detect a text table's layout from its first lines: separator, titles, header and width."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from measureprop.core.errors import InputError
from measureprop.core.messages import name_table_option
from measureprop.io.options import TableOptions
from measureprop.io.tables.formulas import RESULT_COLUMNS
from measureprop.io.tables.headers import (
    HeaderDetector,
    Row,
    are_all_numbers,
    get_column,
    is_number,
    is_sequence,
)
from measureprop.io.tables.records import WHITESPACE, CommentSyntax, Record, split_records

_SAMPLE_ROWS = 500
_SAMPLE_BYTES = 2**18
_MAX_TITLES = 20
_SHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")  # Such as #REF!, in place of a number.
_SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": WHITESPACE, "comma": ",", "semicolon": ";"}


@dataclass(frozen=True)
class TableLayout:
    """The layout of a text table, as detected from its first lines."""

    separator: str
    comments: CommentSyntax
    names: Row | None
    sample: list[Row]
    width: int  # Column count, excluding empty cells caused by trailing separators.
    n_cells: int  # Cell count of a typical line, including those empty cells.
    preamble: list[tuple[str, Record]]  # (kind, record) for each record before the first data row.
    is_result: bool = False  # Whether `write_table` wrote it.


class _SampleRow(NamedTuple):
    record_index: int
    cells: Row
    after_blank: bool


def parse_comment_option(options: TableOptions) -> CommentSyntax:
    """Return the comment syntax for ``options.comment``."""
    if options.comment is None:
        return CommentSyntax()
    if not options.comment.isascii():
        raise InputError(f"{options.comment!r} is not a comment prefix. Pass ASCII characters, or 'none'.")
    return CommentSyntax(b"" if options.comment == "none" else options.comment.encode(), unconditional=True)


def parse_separator_option(options: TableOptions) -> str | None:
    """Return the character for ``options.separator``, or None if it is unset."""
    if options.separator is None:
        return None
    separator = _SEPARATOR_NAMES.get(options.separator.lower(), options.separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise InputError(f"{options.separator!r} is not a separator. Pass one character, 'tab' or 'space'.")
    return separator


def detect_layout(data: bytes, name: str, options: TableOptions, detector: HeaderDetector) -> TableLayout:
    """Detect the layout of the table whose first bytes are `data`."""
    comments = parse_comment_option(options)
    hint = re.match(rb'"?sep=([,;|\t])"?[,;\t]*[\r\n]', data)  # Excel's separator directive.
    separator = parse_separator_option(options) or (
        hint[1].decode() if hint else _detect_separator(data, name, comments)
    )
    records = _sample_records(data, separator, comments, _SAMPLE_ROWS)
    kinds, lines = _classify_records(records, skip_first=bool(hint))
    if not lines:
        # A nonzero width makes the reader continue, and report the first line that it cannot skip.
        is_exhausted = "malformed" not in kinds and sum(len(record.raw) for record in records) == len(data)
        skipped = list(zip(kinds, records, strict=True)) if is_exhausted else []
        return TableLayout(separator, comments, None, [], 0 if is_exhausted else 2, 2, skipped)

    n_titles = _count_titles(lines, separator, detector)
    first, *other_lines = lines[n_titles:]
    rows = [line.cells for line in other_lines]
    has_header = options.header
    if has_header is None:
        has_header = detector.is_header(first.cells, rows)
    if has_header:
        names: Row | None = _get_header_names(first.cells, rows)
        kinds[first.record_index] = "header"
    else:
        rows.insert(0, first.cells)
        comments_above = b"".join(
            records[index].raw for index in range(first.record_index) if kinds[index] == "comment"
        )
        names = _parse_commented_header(comments_above, first.cells, separator, detector)

    width = _get_filled_width(names) if names else _find_modal_width(rows)
    rows = [row for row in rows if row != names]
    n_cells = max(width, len(rows[0])) if rows else width
    first_cells = records[first.record_index].cells or []
    is_result = has_header and first_cells[:5] == [name.encode() for name in RESULT_COLUMNS]
    # A record with unbalanced quotes ends the preamble, so that the reader reports it.
    malformed = [index for index, kind in enumerate(kinds) if kind == "malformed"]
    end = min([first.record_index + has_header, *malformed])
    preamble = [("title" if kinds[index] == "row" else kinds[index], records[index]) for index in range(end)]
    if is_result:
        comments = CommentSyntax(b"", unconditional=True)
    names, sample = names and names[:width], [row[:width] for row in rows]
    return TableLayout(separator, comments, names, sample, width, n_cells, preamble, is_result)


def _sample_records(data: bytes, separator: str, comments: CommentSyntax, n_rows: int) -> list[Record]:
    records, row_count, size_bytes = [], 0, 0
    for record in split_records(data, separator, comments).iter_coalesced():
        records.append(record)
        if record.raw.strip() and not record.is_comment:
            row_count += 1
            size_bytes += len(record.raw)
            if row_count >= n_rows or (row_count > _MAX_TITLES and size_bytes > _SAMPLE_BYTES):
                break
    return records


def _decode_cells(record: Record) -> Row:
    return [cell.decode(errors="replace").strip() for cell in record.cells or []]


def _get_filled_width(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell), default=0)


def _find_modal_width(rows: Sequence[Row]) -> int:
    """Return the most frequent cell count, excluding trailing columns that are empty in all such rows."""
    counts = Counter(len(row) for row in rows if len(row) > 1)
    if not counts:
        return 1
    modal_width = counts.most_common(1)[0][0]
    return max(2, *(_get_filled_width(row) for row in rows if len(row) == modal_width))


def _detect_separator(data: bytes, name: str, comments: CommentSyntax) -> str:
    """Return the separator that splits the largest fraction of the sample into equal cell counts."""
    records = _sample_records(data, WHITESPACE, comments, 60)
    head = data[: sum(len(record.raw) for record in records)]
    fractions, tables = {}, {}
    for separator in ("\t", ";", ",", "|", WHITESPACE):
        records = list(split_records(head, separator, comments).iter_coalesced())
        records = [record for record in records if record.raw.strip() and not record.is_comment]
        records = [record for record in records if not record.has_comment_prefix] or records
        rows = tables[separator] = [record.cells or [] for record in records]
        counts = Counter(len(row) for row in rows if len(row) > 1)
        # Cells often contain spaces, so prefer a separator that occurs on most lines.
        split_count = counts.total() if separator in ";," else max(counts.values(), default=0)
        fractions[separator] = (
            (split_count / len(rows), max(counts.values()) / len(rows)) if counts else (0.0, 0.0)
        )
    best = max(("\t", ";", ",", "|"), key=lambda separator: fractions[separator][1])

    def are_commas_decimal(separator: str) -> bool:
        cells = (cell.strip() for row in tables[separator] for cell in row if b"," in cell)
        return all(re.fullmatch(rb"[+-]?[\d.]*\d,\d+([eE][+-]?\d+)?", cell) for cell in cells)

    if fractions[WHITESPACE][1] > fractions[best][1] and (best in "\t|" or fractions[best][0] < 0.5):
        return WHITESPACE
    if best == "," and all(len(row) > 2 for row in tables[WHITESPACE]) and are_commas_decimal(WHITESPACE):
        return WHITESPACE
    if best == ";" and fractions[";"][1] == fractions[","][1] and not are_commas_decimal(";"):
        raise InputError(
            f"{name}: both commas and semicolons split the rows consistently. Choose with "
            f"{name_table_option('separator')}."
        )
    return best if fractions[best][1] else ","


def _classify_records(records: list[Record], skip_first: bool) -> tuple[list[str], list[_SampleRow]]:
    """Return each record's kind, and the rows. With `skip_first`, the first record is a title."""
    rows = [_decode_cells(record) for record in records]
    prefixed = [record.has_comment_prefix for record in records]
    unprefixed_rows = [row for index, row in enumerate(rows) if any(row) and not prefixed[index]]
    widths = {len(row) for row in unprefixed_rows[-_MAX_TITLES:]}
    numeric = are_all_numbers(get_column(unprefixed_rows[1:], 0))
    kinds: list[str] = []
    lines: list[_SampleRow] = []
    for index, (record, row) in enumerate(zip(records, rows, strict=True)):
        if skip_first and index == 0:
            kind = "title"
        elif prefixed[index] and (
            record.is_comment
            or len(row) < 2
            or (unprefixed_rows and len(row) not in widths)
            or (not lines and numeric and not is_number(row[0][1:]) and not _SHEET_ERROR.fullmatch(row[0]))
        ):
            kind = "comment"
        elif record.cells is None:
            kind = "malformed"
        else:
            kind = "row" if any(row) else "blank"
        if kind == "row":
            lines.append(_SampleRow(index, row, kinds[-1:] == ["blank"]))
        kinds.append(kind)
    return kinds, lines


def _count_titles(lines: list[_SampleRow], separator: str, detector: HeaderDetector) -> int:
    """Return the number of leading `lines` that are free text above the table."""
    rows = [line.cells for line in lines]
    filled = [[cell for cell in row if cell] for row in rows]
    occurrences = Counter(cell for row in filled for cell in set(row))
    is_prose = [occurrences[row[0]] == 1 and not is_number(row[0]) for row in filled[:_MAX_TITLES]]
    for index, line in enumerate(lines[:_MAX_TITLES]):
        if detector.has_known_names(line.cells):
            differs_in_width = all(len(row) != len(filled[index]) for row in filled[:index])
            is_unique = all(occurrences[cell] == 1 for cell in filled[index])
            is_distinctive = index <= 2 and len(filled[index][0]) > 2 and is_unique
            if differs_in_width or ((line.after_blank or is_distinctive) and all(is_prose[:index])):
                return index
            break

    width = _find_modal_width(rows[len(rows) // 2 :])

    def is_title(index: int) -> bool:
        is_sentence = separator == WHITESPACE and len(rows[index]) != width
        return width > 1 and is_prose[index] and (len(filled[index]) == 1 or is_sentence)

    count = len(list(itertools.takewhile(is_title, range(min(len(lines) - 1, _MAX_TITLES)))))
    if count == 0 or lines[count].after_blank or detector.is_header(rows[count], rows[count + 1 :]):
        return count
    if separator == WHITESPACE:
        return count if are_all_numbers(get_column(rows[count:], 0)) else 0
    return count if all(len(row) == 1 and " " in row[0] for row in rows[:count]) else 0


def _get_header_names(header: Row, rows: list[Row]) -> Row:
    """Return `header`, with an empty name prepended if `rows` start with R's unnamed row numbers."""
    has_extra_cell = all(_get_filled_width(row) == len(header) + 1 for row in rows)
    numbered = has_extra_cell and is_sequence(get_column(rows, 0), 1)
    return ["", *header] if len(rows) > 2 and numbered else header


def _parse_commented_header(
    comments: bytes, first: Row, separator: str, detector: HeaderDetector
) -> Row | None:
    """Return the names in a line of `comments` such as ``# source target time``, as SNAP and NumPy write."""
    lines = [line for line in comments.splitlines()[-_MAX_TITLES:] if re.search(rb"[^\W_]|[^\0-\x7f]", line)]
    for line, candidate in itertools.product(reversed(lines), (separator, WHITESPACE)):
        for record in split_records(line.lstrip(b"#% "), candidate, CommentSyntax(b"")).iter_coalesced():
            names = _decode_cells(record)
            if len(names) != len(first) or any(map(is_number, names)):
                continue
            # Unknown names count if they are laid out as a row, which a sentence is not.
            is_row = candidate == separator and len(names) > 2 and not re.search(rb"^[#%]+ |[,;] ", line)
            is_row = is_row or (candidate == "\t" and len(names) > 1 and not re.search(rb"[:=]", line))
            if detector.has_plausible_names(names) or (is_row and line is lines[-1]):
                return names
    return None
