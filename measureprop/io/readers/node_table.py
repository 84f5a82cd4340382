"""Read the ids and selected columns of a table that has a row per node."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, to_mask
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.columns.entities import is_id_name
from measureprop.io.columns.roles import NODE_TYPE, VECTOR_ID, ColumnRoles, Role
from measureprop.io.columns.vectors import VectorHeaderDetector, is_text_column, select_vector_columns
from measureprop.io.input_files import find_files, list_paths
from measureprop.io.options import ColumnSelector, TableOptions, VectorOptions
from measureprop.io.readers.node_types import UNSPECIFIED_TYPE, find_type_code, parse_type_column
from measureprop.io.tables.formats import open_table
from measureprop.io.tables.rows import RowBatch, Table

_ID = Role("id", name_option("carry_id_column"), VECTOR_ID.tiers)
_COLUMN_OPTION = name_option("carry")


class NodeRows(NamedTuple):
    """The rows of the table `name`. `type_codes` is None for an untyped graph."""

    name: str
    ids: pa.Array
    type_codes: np.ndarray | None
    columns: dict[str, pa.Array]


@dataclass(frozen=True)
class NodeTableReader:
    """Reads `columns`, or all but the id and the node type, of a table in memory or of files with headers.

    Without an id column, or with the `id_column` "none", the ids are row indices. A row's type is that of a
    column ``node_type``, of the id column's name, or else `default_type`.
    """

    source: Any
    columns: Sequence[ColumnSelector]
    id_column: ColumnSelector | None
    node_types: Sequence[str]
    default_type: str | None

    def check_columns(self) -> None:
        """Raise InputError unless the first file has the selected columns."""
        with contextlib.closing(self._iter_tables()) as tables:
            self._select_columns(next(tables))

    def read_rows(self, selected_ids: pa.Array | None = None) -> NodeRows:
        """Read all rows, or those with one of `selected_ids`."""
        chunks, row_count = [], 0
        for table in self._iter_tables():
            roles, columns = self._select_columns(table)
            type_code = self._get_type_code(roles)
            for rows in table.iter_batches([*columns, *roles.indices.values()], short_rows=True):
                if _ID in roles.indices:
                    ids = rows.parse_ids(len(columns))
                else:
                    ids = from_numpy(np.arange(row_count, row_count + len(rows)))
                row_count += len(rows)
                ids = ids.cast(pa.large_string())
                if selected_ids is not None:
                    indices = np.flatnonzero(to_mask(pc.is_in(ids, selected_ids.cast(ids.type))))
                    ids, rows = ids.take(from_numpy(indices)), rows.take_rows(indices)
                type_codes = np.full(len(rows), type_code, np.int32)
                if NODE_TYPE in roles.indices:
                    type_codes = parse_type_column(rows, len(rows.columns) - 1, self.node_types, type_code)
                values = {
                    str(roles.describe_column(column)): _parse_values(rows, index)
                    for index, column in enumerate(columns)
                }
                chunks.append(NodeRows(table.name, ids, type_codes, values))
        return self._concatenate_chunks(chunks, table.name)

    def _iter_tables(self) -> Generator[Table, None, None]:
        files = [file for path in list_paths(self.source) for file in find_files(path)]
        for source in files or [self.source]:
            with open_table(source, TableOptions(header=True), name="carry_from") as table:
                yield table

    def _select_columns(self, table: Table) -> tuple[ColumnRoles, list[int]]:
        roles = ColumnRoles(table.name, table.names, table.width)
        columns = [roles.resolve_selector(selector, _COLUMN_OPTION) for selector in self.columns]
        if self.id_column != "none":
            roles.assign_selected(_ID, self.id_column)
            roles.assign_by_name(_ID, _ID.tiers[:1])
            names = list(enumerate(table.names or []))
            roles.assign_only(
                _ID,
                [index for index, name in names if find_type_code(name, self.node_types) != UNSPECIFIED_TYPE][
                    :1
                ],
            )
            roles.assign_by_name(_ID, _ID.tiers[:2])
            roles.assign_only(_ID, [index for index, name in names[:1] if is_id_name(name)])
            roles.assign_by_name(_ID)
            if not roles.indices and 0 not in columns and table.width > 1 and is_text_column(table.sample, 0):
                roles.assign_column(_ID, 0)
        if self.node_types:
            roles.assign_by_name(NODE_TYPE)
        columns = list(dict.fromkeys(columns)) or roles.select_free(range(table.width))
        if not columns:
            raise roles.make_error(
                "there is no column to carry", "Pass a table with an id and other columns."
            )
        return roles, columns

    def _get_type_code(self, roles: ColumnRoles) -> int:
        names = [roles.get_name(roles.indices[_ID]) if _ID in roles.indices else "", self.default_type or ""]
        codes = (find_type_code(name, self.node_types) for name in names if name)
        return next((code for code in codes if code != UNSPECIFIED_TYPE), UNSPECIFIED_TYPE)

    def _concatenate_chunks(self, chunks: list[NodeRows], name: str) -> NodeRows:
        if not chunks:
            raise InputError(f"{name} has no rows. Pass a table with a row per node.")
        try:
            table = pa.concat_tables(
                [pa.table(chunk.columns) for chunk in chunks], promote_options="permissive"
            )
        except pa.ArrowException as error:
            raise InputError(f"The files of {name} differ in their columns' types: {error}.") from None
        return NodeRows(
            chunks[0].name,
            pa.concat_arrays([chunk.ids for chunk in chunks]),
            np.concatenate([chunk.type_codes for chunk in chunks]) if self.node_types else None,
            {name: table[name].combine_chunks() for name in table.column_names},
        )


def find_vector_id_column(path: str, options: VectorOptions) -> ColumnSelector:
    """Return the position of the column that the vector reader takes ids from, or "none"."""
    with open_table(find_files(path)[0], options, VectorHeaderDetector()) as table:
        roles = ColumnRoles(table.name, table.names, table.width)
        select_vector_columns(roles, table.sample, options, None)
    return roles.indices[VECTOR_ID] + 1 if VECTOR_ID in roles.indices else "none"


def _parse_values(rows: RowBatch, column: int) -> pa.Array:
    """Return numbers, booleans and times as they are, and anything else as text, so that CSV can hold it."""
    values = rows.columns[column]
    if pa.types.is_primitive(values.type) or pa.types.is_decimal(values.type):
        return values
    return (rows.parse_text(column, "carried") if len(rows) else from_text([])).cast(pa.large_string())
