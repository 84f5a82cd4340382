"""Tables whose partition keys are in the path, as in ``label=cat/part-0.parquet``."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from measureprop.core.arrow import from_text
from measureprop.io.tables.headers import Row
from measureprop.io.tables.rows import RowBatch, Table


class PartitionTable:
    """A `Table` with the columns of `table`, and then a constant column for each item of `partition`."""

    def __init__(self, table: Table, partition: dict[str, str]) -> None:
        self._table, self._values = table, list(partition.values())
        self.name, self.is_result, self.width = table.name, table.is_result, table.width + len(partition)
        self.names: Row | None = [*(table.names or []), *partition]
        self.key_columns = range(table.width, self.width)

    @property
    def sample(self) -> list[Row]:
        """The first rows as text."""
        width = self._table.width
        return [[*row, *[""] * (width - len(row)), *self._values] for row in self._table.sample]

    @property
    def report(self) -> dict[str, Any]:
        """The report of the stored table."""
        return self._table.report

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield `columns`. A partition's keys are text."""
        width, values = self._table.width, from_text(self._values)
        stored_columns = [column for column in columns if column < width] or [0]
        for rows in self._table.iter_batches(stored_columns, short_rows=short_rows, max_rows=max_rows):
            stored = iter(rows.columns)
            arrays = [
                next(stored) if column < width else pa.repeat(values[column - width], len(rows))
                for column in columns
            ]
            yield dataclasses.replace(rows, columns=arrays)


def append_partition_columns(table: Table, partition: Sequence[tuple[str, str]]) -> Table:
    """Return `table` with the keys of `partition` that it does not store. A headerless table is unchanged."""
    missing_keys = {name: value for name, value in partition if table.names and name not in table.names}
    return PartitionTable(table, missing_keys) if missing_keys else table
