"""The `Table` protocol, and batches of rows whose columns parse into validated ids and numbers."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, is_empty, is_text, match_regex, to_mask, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_table_option
from measureprop.core.threads import map_on_threads
from measureprop.io.tables.headers import Row

_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
_AMBIGUOUS_COMMA = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_CAST_ROWS = 2**16
_DECIMAL_SAMPLE_ROWS = 100
_GROUPING_SPACES = r" \x{a0}\x{202f}"
_DECIMAL_OPTION = name_table_option("decimal")


@dataclass
class DecimalMark:
    """A table's decimal mark: explicit, or inferred from its numbers as they are read."""

    mark: str | None = None
    default: str | None = None  # Resolves an ambiguous value such as ``1,234``.
    is_explicit: bool = False

    def infer_mark(self, text: pa.Array) -> None:
        """Set `mark` to a comma if it is unset and a number in `text` has a decimal comma."""
        if self.mark is None:
            grouped = _build_grouped_integer_pattern(",")
            commas = match_regex(text, rf"^[+-]?(\d*|{grouped}),\d+([eE][+-]?\d+)?$")
            if commas.any() and (
                self.default == "," or (commas & ~match_regex(text, _AMBIGUOUS_COMMA)).any()
            ):
                self.mark = ","


@dataclass(frozen=True)
class RowBatch:
    """Selected columns of consecutive rows, and each row's line or row number in the source."""

    columns: list[pa.Array]
    lines: range | np.ndarray
    location_prefix: str  # Such as "edges.csv, line".
    decimal: DecimalMark = field(default_factory=DecimalMark)

    def __len__(self) -> int:
        return len(self.lines)

    def take_rows(self, rows: np.ndarray) -> "RowBatch":
        """Return the rows at the indices `rows`."""
        columns = [column.take(from_numpy(rows)) for column in self.columns]
        return replace(self, columns=columns, lines=np.asarray(self.lines)[rows])

    def replace_column(self, column: int, values: pa.Array) -> "RowBatch":
        """Return the batch with `values` as `column`."""
        return replace(self, columns=[*self.columns[:column], values, *self.columns[column + 1 :]])

    def format_location(self, row: int) -> str:
        """Return the source location of `row`, for messages."""
        return f"{self.location_prefix} {self.lines[row]}"

    def reject_rows(self, invalid: np.ndarray, column: int, problem: str) -> None:
        """Raise InputError for the first `invalid` row, if any. Its value replaces ``{}`` in `problem`."""
        if invalid.any():
            row = int(invalid.argmax())
            value = self.columns[column][row].as_py()
            excerpt = repr(value[:60] if isinstance(value, str) else value)
            raise InputError(f"{self.format_location(row)}: {problem.replace('{}', excerpt)}")

    def parse_ids(self, column: int, role: str = "id") -> pa.Array:
        """Return `column` as non-empty ids: int64 if it has a numeric type, otherwise string."""
        values = self.columns[column]
        self.reject_rows(is_empty(values), column, f"the {role} is empty. Fill it in, or remove the row.")
        problem = f"the {role} {{}} is not an exact integer. Store ids as integers or text."
        if pa.types.is_decimal(values.type):
            self.reject_rows(to_mask(pc.not_equal(values, pc.trunc(values))), column, problem)
            values = values.cast(pa.decimal256(76, 0))
        if pa.types.is_floating(values.type):
            numbers = to_numpy(values)
            max_exact = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
            exact = (numbers == np.rint(numbers)) & (np.abs(numbers) <= max_exact)
            self.reject_rows(~exact, column, problem)
        if any(
            is_type(values.type)
            for is_type in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        ):
            try:
                return values.cast(pa.int64())
            except pa.ArrowInvalid:
                return values.cast(pa.string())  # Ids from 2^63 up.
        return self.parse_text(column, role)

    def parse_text(self, column: int, role: str) -> pa.Array:
        """Return `column` as strings."""
        values = self.columns[column]
        try:
            return values.cast(pa.string())
        except pa.ArrowException:
            raise InputError(
                f"{self.format_location(0)}: the {role} column, of type {values.type}, is not text. "
                "Store it as integers or text."
            ) from None

    def parse_numbers(self, column: int, role: str = "value") -> np.ndarray:
        """Return `column` as float64, from numbers or text with either decimal mark. NaN is preserved."""
        values, typed = self.columns[column], not is_text(self.columns[column].type)
        if not typed:
            self.decimal.infer_mark(values[:_DECIMAL_SAMPLE_ROWS])  # Keeps most files on the fast path.
        if not values.null_count:
            with contextlib.suppress(pa.ArrowException):
                has_decimal_commas = not typed and self.decimal.mark == ","
                return _cast_to_float64(_swap_decimal_marks(values) if has_decimal_commas else values)
        self.reject_rows(is_empty(values), column, f"the {role} is empty. Fill it in, or remove the row.")
        problem = f"the {role} {{}} is not a number. Write it like 1234.5."
        self.reject_rows(np.full(len(self), typed), column, problem)
        text = self._normalize_decimal_marks(column, role)
        try:
            return _cast_to_float64(text)
        except pa.ArrowInvalid:
            self.reject_rows(~match_regex(text, _NUMBER), column, problem)
            raise

    def parse_weights(self, column: int, role: str = "weight") -> np.ndarray:
        """Return `column` as finite, non-negative float64."""
        weights = self.parse_numbers(column, role)
        if len(weights) and not (weights.min() >= 0 and weights.max() < np.inf):
            problem = f"the {role} is {{}}, but it must be finite and non-negative. Fix or remove the row."
            self.reject_rows(~((weights >= 0) & (weights < np.inf)), column, problem)
        return weights

    def _normalize_decimal_marks(self, column: int, role: str) -> pa.Array:
        """Return `column` without thousands separators, and with decimal points for decimal commas."""
        text = pc.replace_substring(pc.utf8_trim_whitespace(self.columns[column]), "\N{MINUS SIGN}", "-")
        decimal = self.decimal
        hint = f"Set the decimal mark with {_DECIMAL_OPTION}."
        decimal.infer_mark(text)
        if decimal.mark is None:
            problem = f"the comma in the {role} {{}} may mark decimals or thousands. {hint}"
            self.reject_rows(match_regex(text, _AMBIGUOUS_COMMA), column, problem)
        mark = decimal.mark or "."
        if mark == "," and not match_regex(text, rf"[.{_GROUPING_SPACES}]").any():
            return _swap_decimal_marks(text)
        grouping_mark = "." if mark == "," else ","
        grouped = match_regex(text, rf"^[+-]?{_build_grouped_integer_pattern(mark)}([{mark}]\d*)?$")
        if not decimal.is_explicit:
            grouped = grouped & ~match_regex(text, rf"^[+-]?\d+[{grouping_mark}]\d+$")  # 1.234 is ambiguous.
        inconsistent = match_regex(text, rf"^[+-]?[\d.,]*[{grouping_mark}]") & ~grouped
        problem = f"the {role} {{}} conflicts with the table's decimal mark {mark!r}. {hint}"
        self.reject_rows(inconsistent, column, problem)
        ungrouped = pc.replace_substring_regex(text, f"[{grouping_mark}{_GROUPING_SPACES}]", "")
        text = pc.if_else(from_numpy(grouped), ungrouped, text)
        return pc.replace_substring(text, ",", ".")


def _cast_to_float64(values: pa.Array) -> np.ndarray:
    if not is_text(values.type) or len(values) <= _CAST_ROWS:
        return to_numpy(values.cast(pa.float64(), safe=False))
    slices = [values.slice(start, _CAST_ROWS) for start in range(0, len(values), _CAST_ROWS)]
    return np.concatenate(map_on_threads(_cast_to_float64, slices))


def _swap_decimal_marks(text: pa.Array) -> pa.Array:
    """Return `text` with commas and points exchanged."""
    validity, offsets, data = text.buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(bytes.maketrans(b",.", b".,")))
    return pa.Array.from_buffers(text.type, len(text), [validity, offsets, swapped], offset=text.offset)


def _build_grouped_integer_pattern(mark: str) -> str:
    """Return a regex for an integer with thousands separators, given the decimal `mark`."""
    return rf"[1-9]\d{{0,2}}([{'.' if mark == ',' else ','}{_GROUPING_SPACES}]\d{{3}})+"


class Table(Protocol):
    """A table that is read once, in batches.

    Attributes
    ----------
    name : str
        The display name, for messages.
    names : list of str or None
        The header, if it has one.
    width : int
        The number of columns; 0 if the file is empty.
    is_result : bool
        Whether it is a text file from `write_table`, whose cells are read verbatim.
    """

    name: str
    names: Row | None
    width: int
    is_result: bool

    @property
    def sample(self) -> list[Row]:
        """The first rows as text, for column detection."""

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield the 0-based `columns`. With `short_rows`, missing trailing cells are read as empty.

        `max_rows` reduces the batch size of typed tables, whose default suits narrow edge tables.
        """

    @property
    def report(self) -> dict[str, Any]:
        """Counts of the lines read and skipped so far, for the JSON summary."""


def parse_decimal_option(mark: str | None, default: str | None = None) -> DecimalMark:
    """Return the `DecimalMark` for the option value `mark`."""
    if mark not in (None, ".", ","):
        raise InputError(f"{mark!r} is not a decimal mark. Pass '.' or ','.")
    return DecimalMark(mark, default, mark is not None)
