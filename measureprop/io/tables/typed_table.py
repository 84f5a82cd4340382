"""Tables with typed columns: Parquet, Arrow, pandas, polars and Python objects."""

import contextlib
import decimal
import math
import numbers
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text, is_text
from measureprop.core.errors import InputError
from measureprop.io.tables.headers import Row
from measureprop.io.tables.rows import DecimalMark, RowBatch

BATCH_ROWS = 2**20
_SAMPLE_ROWS = 100

_ColumnReader = Callable[[Sequence[int], int], Iterable[Sequence[pa.Array]]]


class TypedTable:
    """A `Table` over ``read_columns(columns, n_rows)``, which yields batches of at most `n_rows` rows."""

    is_result = False

    def __init__(
        self,
        name: str,
        format_name: str,
        names: Sequence[Any],
        read_columns: _ColumnReader,
        first_row: int = 0,
    ) -> None:
        self.name, self.width = name, len(names)
        self.names: Row | None = [str(name) for name in names]
        if self.names in ([f"{stem}{index}" for index in range(self.width)] for stem in ("", "column_")):
            self.names = None  # The default column names of pandas and polars.
        self._format, self._read_columns = format_name, read_columns
        self._first_row, self._n_rows = first_row, 0

    @property
    def sample(self) -> list[Row]:
        """The first rows as text. Read on demand, since known column names make it unnecessary."""
        columns = next(iter(self._read_columns(range(self.width), _SAMPLE_ROWS)), [])
        rows = zip(*(normalize_array(column).to_pylist() for column in columns), strict=True)
        return [["" if cell is None else str(cell) for cell in row] for row in rows]

    @property
    def report(self) -> dict[str, Any]:
        """The format, header and row count."""
        return {"format": self._format, "header": self.names, "rows": self._n_rows}

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield `columns`, with text as ``pa.string()`` and no dictionary encoding."""
        mark = DecimalMark()
        for arrays in self._read_columns(columns, min(max_rows or BATCH_ROWS, BATCH_ROWS)):
            first_row = self._first_row + self._n_rows
            self._n_rows += len(arrays[0])
            if len(arrays[0]):
                lines = range(first_row, first_row + len(arrays[0]))
                yield RowBatch(list(map(normalize_array, arrays)), lines, f"{self.name}, row", mark)


def normalize_array(values: pa.Array) -> pa.Array:
    """Return `values` without dictionary encoding or extension type, and with text and UUIDs as strings."""
    if isinstance(values, pa.ExtensionArray):
        return normalize_array(values.storage)
    if values.type == pa.binary(16):
        return from_text([_format_uuid(value) for value in values.to_pylist()])
    if pa.types.is_dictionary(values.type):
        return normalize_array(values.dictionary).take(values.indices)
    return values.cast(pa.string()) if is_text(values.type) or pa.types.is_null(values.type) else values


def _format_uuid(value: bytes | None) -> str:
    """Return the canonical text of a UUID. Printable ASCII lacks a UUID's variant bits, so it is text."""
    if value is None:
        return ""
    return value.decode() if value.isascii() and value.decode().isprintable() else str(uuid.UUID(bytes=value))


@contextlib.contextmanager
def _translate_parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name} is not a valid Parquet file: {error} Copy or export it again.") from None


def open_parquet_table(stream: BinaryIO, name: str) -> TypedTable:
    """Open a Parquet file. Only selected columns are read, and row numbers are 1-based."""
    import pyarrow.parquet as pq

    with _translate_parquet_errors(name):
        file = pq.ParquetFile(stream, pre_buffer=False, buffer_size=2**22, page_checksum_verification=True)
        names = file.schema_arrow.names

    def read_columns(columns: Sequence[int], n_rows: int) -> Iterator[list[pa.Array]]:
        selected_names = [names[column] for column in columns]
        if len(set(names)) < len(names):
            raise InputError(f"{name} has duplicate column names. Rename one of them.")
        with _translate_parquet_errors(name):
            for batch in file.iter_batches(n_rows, columns=selected_names):
                batch.validate(full=True)
                yield [batch.column(column) for column in selected_names]

    return TypedTable(name, "parquet", names, read_columns, first_row=1)


def is_frame(source: Any) -> bool:
    """Return whether `source` is a pandas, polars, Arrow or dask table."""
    lazy = hasattr(source, "collect_schema")
    return lazy or hasattr(source, "__arrow_c_stream__") or hasattr(source, "to_delayed")


def open_frame_table(frame: Any, name: str) -> TypedTable:
    """Wrap a data frame, an Arrow table, a two-dimensional array or a list of rows."""
    if hasattr(frame, "to_delayed"):
        frame = frame.compute()
    elif hasattr(frame, "collect"):
        frame = frame.collect()
    if isinstance(frame, np.ndarray):
        names = frame.dtype.names
        if frame.ndim != (1 if names else 2):
            raise InputError(f"{name} has shape {frame.shape}. Pass a 2-D array with one row per entry.")
        columns = [frame[field] for field in names] if names else list(np.asarray(frame).T)
        return _make_column_table(name, names or range(len(columns)), columns)
    if isinstance(frame, list | tuple):
        columns = _transpose_rows(frame, name)
        return _make_column_table(name, range(len(columns)), columns)
    if hasattr(frame, "iloc"):
        if frame.ndim == 1 or any(frame.index.names):
            frame = frame.reset_index(
                allow_duplicates=True, drop=set(frame.index.names) <= set(getattr(frame, "columns", ()))
            )
        columns = [frame.iloc[:, index] for index in range(frame.shape[1])]
        return _make_column_table(name, list(frame.columns), columns)
    try:
        table = pa.table(frame)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table of columns: {error}.") from None
    return _make_column_table(name, table.column_names, table.columns)


def _transpose_rows(rows: Sequence[Any], name: str) -> list[Sequence[Any]]:
    if not set(map(type, rows)) <= {tuple, list} or len(set(map(len, rows))) > 1:
        for index, row in enumerate(rows):
            if not isinstance(row, tuple | list | np.ndarray) or len(row) != len(rows[0]):
                raise InputError(f"{name}, row {index}: got {row!r:.60}. Pass tuples of equal length.")
    return [[row[index] for row in rows] for index in range(len(rows[0]) if rows else 0)]


def _make_column_table(name: str, names: Sequence[Any], values: Sequence[Any]) -> TypedTable:
    def read_columns(columns: Sequence[int], n_rows: int) -> Iterator[list[pa.Array]]:
        for start in range(0, len(values[0]) if values else 0, n_rows):
            sliceable = [getattr(values[index], "iloc", values[index]) for index in columns]
            yield [to_arrow(column[start : start + n_rows]) for column in sliceable]

    return TypedTable(name, "table", names, read_columns)


def to_arrow(values: Any) -> pa.Array:
    """Convert a column to an Arrow array. Mixed types become text."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and values.dtype.isnative:
        return from_numpy(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return from_text(["" if is_missing(value) else _format_id(value) for value in values])
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, a pandas missing value or an empty string."""
    if isinstance(value, float | np.floating):
        return bool(value != value)
    is_empty_string = isinstance(value, str | bytes) and not value
    return value is None or is_empty_string or type(value).__name__ in ("NAType", "NaTType")


def _is_integral(value: Any) -> bool:
    return isinstance(value, numbers.Integral) or (
        isinstance(value, float | np.floating | decimal.Decimal)
        and math.isfinite(value)
        and value == int(value)
    )


def _format_id(value: Any) -> str:
    return str(int(value)) if _is_integral(value) else str(value)


def convert_python_ids(values: Sequence[Any]) -> pa.Array:
    """Convert Python objects to ids: int64 if all are integers in its range, otherwise strings."""
    value_types = set(map(type, values))
    if value_types == {str}:
        return from_text(values)
    are_signed = all(issubclass(value_type, int | np.signedinteger) for value_type in value_types)
    if are_signed or all(map(_is_integral, values)):
        with contextlib.suppress(OverflowError):
            integers = values if value_types == {int} else map(int, values)
            return from_numpy(np.fromiter(integers, np.int64, len(values)))
    return from_text([_format_id(value) for value in values])
