"""Predicates on sample rows, and the base class of header detectors."""

import re
import unicodedata
from collections.abc import Sequence

from measureprop.io.options import ColumnSelector

Row = list[str]

_NUMBER = re.compile(r"[+-]?((\d++([.,]\d*+)*+|[.,]\d++)(e[+-]?\d++)?|nan|inf|infinity)", re.IGNORECASE)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number, with either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def are_all_numbers(cells: Sequence[str]) -> bool:
    """Return whether `cells` has non-empty values, and all of them are numbers."""
    return any(cells) and all(is_number(cell) for cell in cells if cell)


def are_mostly_numbers(cells: Sequence[str]) -> bool:
    """Return whether at least half of the non-empty `cells` are numbers."""
    return any(cells) and 2 * sum(map(is_number, cells)) >= sum(map(bool, cells))


def get_column(rows: Sequence[Row], column: int) -> list[str]:
    """Return one column of `rows`, with an empty string where a row is too short."""
    return [row[column] if column < len(row) else "" for row in rows]


def normalize_name(name: str) -> str:
    """Strip case, punctuation, unit and Neo4j type: ``Edge weight:float`` becomes ``edgeweight``."""
    name = re.sub(
        r"(\([^()]*\))?((?<=.)\{[^{}]*\})?$", "", unicodedata.normalize("NFKC", name).casefold().strip()
    )
    stem, colon, kind = name.rpartition(":")
    if colon:
        name = kind if kind in ("id", "start_id", "end_id", "label") or not stem else stem
    return re.sub(r"[\W_]", "", name)


def get_character_pattern(cell: str) -> str:
    """Collapse runs of character classes: ``Page_12`` and ``Node_7`` both become ``Aa_9``."""
    return re.sub(r"\d+", "9", re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", cell)))


def is_sequence(cells: Sequence[str], start: int) -> bool:
    """Return whether `cells` are the consecutive integers from `start`."""
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def normalize_selectors(*selectors: ColumnSelector | None) -> set[str]:
    """Return the normalized names among `selectors`, skipping positions."""
    return {normalize_name(name) for name in selectors if isinstance(name, str) and not name.isdigit()}


def contains_names(row: Row, names: set[str]) -> bool:
    """Return whether `row` contains all the normalized `names`, and there is at least one."""
    return bool(names) and names <= set(map(normalize_name, row))


class HeaderDetector:
    """Decides whether the first row is a header. Subclasses add the column names of one kind of table."""

    def has_known_names(self, row: Row) -> bool:
        """Return whether `row` names the columns that this kind of table requires."""
        return False

    def has_plausible_names(self, row: Row) -> bool:
        """Return whether `row` could name the columns. Used for comment lines, which are never data."""
        return self.has_known_names(row)

    def describe_ragged_rows(self, rows: Sequence[Row]) -> str:
        """Return a sentence of advice for headerless `rows` of unequal length, or an empty string."""
        return ""

    def is_header(self, first_row: Row, other_rows: Sequence[Row]) -> bool:
        """Return whether `first_row` has text above numeric columns, or enumerates the columns."""
        columns = [get_column(other_rows[:100], index) for index in range(len(first_row))]
        numeric = [index for index, cells in enumerate(columns) if are_all_numbers(cells)]
        header_cells = [first_row[index] for index in numeric if first_row[index]]
        if not any(map(is_number, header_cells)):
            return bool(header_cells) or self.has_known_names(first_row)
        # pandas names unnamed columns 0, 1, 2 ..., and leaves the name of the index empty.
        start = 0 if first_row[0] == "0" else 1
        if len(first_row) - start < 2 or not is_sequence(first_row[start:], 0):
            return False
        columns = [get_column(other_rows, index) for index in range(start, len(first_row))]
        fractions = all(re.search("[.,]", "".join(cells)) for cells in columns)
        return fractions or first_row[0].lower() in ("", "id")
