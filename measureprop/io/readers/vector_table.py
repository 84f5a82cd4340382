"""Vectors in tables: a column for each feature, or one column of lists."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import is_empty, is_text, match_regex
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.columns.roles import VECTOR_ID, ColumnRoles
from measureprop.io.columns.vectors import BOOLEAN_LITERALS, is_list_column, select_vector_columns
from measureprop.io.options import VectorOptions
from measureprop.io.tables.headers import is_number
from measureprop.io.tables.partitions import PartitionTable
from measureprop.io.tables.rows import RowBatch, Table

_SUMMARY_ID = re.compile(r"(?i)((grand|sub) ?)?(totals?|sum|summe|gesamt|average|avg|mean)\s*:?")
_BRACKETS = "[]{}() \t\r\n"


@dataclass(frozen=True)
class VectorBlock:
    """Consecutive rows from row `first_row` of the input `name`, with their `ids` if they have any.

    `columns` names the features and `ignored` the unused columns, if the input has a header.
    """

    values: Any
    name: str
    first_row: int = 0
    ids: pa.Array | None = None
    columns: list[str] | None = None
    ignored: tuple[str | int | None, ...] = ()


def iter_table_blocks(
    table: Table, options: VectorOptions, block_bytes: int, expected: list[str] | None
) -> Iterator[VectorBlock]:
    """Yield the rows of `table` as numbers. A non-finite cell raises an InputError with its line number."""
    sample = table.sample
    if not sample:
        return
    columns = ColumnRoles(table.name, table.names, table.width)
    if isinstance(table, PartitionTable):  # Its keys, such as a day, are features only if selected.
        columns.excluded.update(set(table.key_columns) - set(columns.match_names(VECTOR_ID.tiers[0])))
    features = select_vector_columns(columns, sample, options, expected)
    id_column = columns.indices.get(VECTOR_ID)
    used_columns = [*features, *([] if id_column is None else [id_column])]
    names = [table.names[index] for index in features] if table.names else None
    if names and (len(set(names)) < len(names) or all(map(is_number, names))):
        names = None
    ignored = tuple(columns.describe_unused(used_columns))
    in_lists = len(features) == 1 and is_list_column(sample, features[0])
    width = len(re.split(r"[,\s]+", sample[0][features[0]].strip(_BRACKETS))) if in_lists else len(features)
    block_rows = max(block_bytes // (8 * width), 1)
    first_row, list_width, ids = 0, None, None
    for rows in table.iter_batches(used_columns, max_rows=max(block_rows, 128)):
        if in_lists:
            values = _parse_list_column(rows, list_width)
            list_width = values.shape[1]
        else:
            values = _parse_feature_columns(rows, len(features))
        _check_finite(rows, values, None if in_lists else list(map(columns.describe_column, features)))
        ids = None if id_column is None else rows.parse_ids(len(features))
        for start in range(0, len(values), block_rows):
            block_ids = None if ids is None else ids[start : start + block_rows]
            block_values = values[start : start + block_rows]
            yield VectorBlock(
                block_values, table.name, first_row + start, block_ids, None if in_lists else names, ignored
            )
        first_row += len(values)
    if ids is not None and options.id is None:
        _reject_summary_row(rows, ids)


def _reject_summary_row(rows: RowBatch, ids: pa.Array) -> None:
    """Raise InputError if the last of the table's `rows` is a spreadsheet's total or average."""
    if _SUMMARY_ID.fullmatch(str(ids[-1].as_py())):
        raise InputError(
            f"{rows.format_location(len(rows) - 1)}: the last row, {ids[-1].as_py()!r}, may summarize the "
            f"others. Remove it, or confirm that it is a point with {name_option('id_column')}."
        )


def _parse_feature_columns(rows: RowBatch, width: int) -> np.ndarray:
    """Return the first `width` columns as an (n, width) array."""
    cells = rows.columns[:width]
    if all(is_text(column.type) and not _is_boolean_column(column) for column in cells):
        # Concatenated, the columns are converted in parallel.
        flat = replace(rows, columns=[pa.concat_arrays(cells)], lines=np.tile(rows.lines, width))
        return flat.parse_numbers(0, "feature").reshape(width, -1).T.copy()
    return np.array([_parse_feature_column(rows, index) for index in range(width)]).T.copy()


def _is_boolean_column(cells: pa.Array) -> bool:
    return is_text(cells.type) and str(cells[0].as_py()).lower() in BOOLEAN_LITERALS


def _parse_feature_column(rows: RowBatch, column: int) -> np.ndarray:
    """Return `column` as float32 if that is its stored type, otherwise as float64."""
    cells = rows.columns[column]
    if _is_boolean_column(cells):
        is_boolean = match_regex(cells, "(?i)^(true|false)$")
        rows.reject_rows(~is_boolean, column, "the feature {} is neither True nor False.")
        return match_regex(cells, "(?i)^true$").astype(np.float64)
    values = rows.parse_numbers(column, "feature")
    return values.astype(np.float32) if cells.type == pa.float32() else values


def _parse_list_column(rows: RowBatch, width: int | None) -> np.ndarray:
    """Return an (n, width) array from a column of lists, or of text such as ``[0.1, 0.2]``."""
    lists = rows.columns[0]
    rows.reject_rows(is_empty(lists), 0, "the vector is empty. Fill it in, or remove the row.")
    if is_text(lists.type):
        lists = pc.split_pattern_regex(pc.utf8_trim(lists, _BRACKETS), r"\s*,\s*|\s+")
    lengths = pc.list_value_length(lists).to_numpy()
    width = width or max(int(lengths[0]), 1)
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        problem = f"the vector has {lengths[row]} features, not {width}. Make all the lengths equal."
        rows.reject_rows(lengths != width, 0, problem)
    flat = replace(rows, columns=[lists.flatten()], lines=np.repeat(rows.lines, width))
    return _parse_feature_column(flat, 0).reshape(-1, width)


def _check_finite(rows: RowBatch, values: np.ndarray, names: list[Any] | None) -> None:
    invalid = ~np.isfinite(values)
    if invalid.any():
        row, column = np.argwhere(invalid)[0].tolist()
        feature = repr(names[column]).replace("{}", "") if names else column
        problem = f"feature {feature} is {values[row, column]}. Fill in or drop such rows."
        rows.reject_rows(invalid.any(axis=1), 0, problem)
