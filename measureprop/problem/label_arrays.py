"""Seeds with one row per node: a label vector, or a one-hot or soft label matrix."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text
from measureprop.core.errors import InputError
from measureprop.core.gather import gather_ids, gather_type_column
from measureprop.core.graph import Graph
from measureprop.core.id_lookup import lookup_rows
from measureprop.core.messages import name_option
from measureprop.io.columns.roles import LABEL, SEED_ID, ColumnRoles
from measureprop.io.input_files import list_paths
from measureprop.io.options import SeedOptions
from measureprop.io.readers.arrays import convert_tensor, is_sparse
from measureprop.io.readers.node_types import parse_type_name
from measureprop.io.tables.typed_table import is_missing

_TABLE_COLUMN_NAMES = f"{SEED_ID.tiers[0]}|{LABEL.tiers[0]}"
_MAX_TABLE_WIDTH = 3  # An id, a label and a weight.
_MAX_BINARY_TABLE_ROWS = 4  # Of a table whose ids and labels are all 0 or 1.
_MAX_ROW_SUM = 1.02  # Of rounded probabilities.


def count_label_rows(source: Any) -> int | None:
    """Return the row count of `source` if it is a label array, or else None."""
    array = None if list_paths(source) else open_label_array(source)
    return None if array is None else array.shape[0]


def convert_label_array(graph: Graph, source: Any, options: SeedOptions, numeric: bool) -> Any:
    """Return a label array as a table or a mapping for `read_seeds`. Any other `source` passes through.

    Row ``i`` labels input row ``i`` of a graph whose input has a node order, and otherwise the id ``i``.
    """
    if _is_label_frame(source, options):
        rows, columns, weights = find_entries(source.to_numpy(float), True)
        keys, labels = source.index[rows].tolist(), np.array(source.columns.tolist(), object)[columns]
        return _build_mapping(keys, labels, weights)
    row_counts = [graph.n_nodes, *graph.node_types.values()]
    if list_paths(source) or (array := open_label_array(source, row_counts)) is None:
        return convert_tensor(source)
    entries = find_entries(array, numeric or options.unlabelled is not None)
    node_type = _select_node_type(graph, array.shape[0], options)
    if _has_node_order(graph):
        return key_entries_by_row(graph, node_type, array.shape[0], *entries)
    _check_row_ids(graph, node_type, array.shape[0])
    type_column = {} if node_type is None else {"node_type": from_text([node_type] * len(entries[0]))}
    return _build_seeds({"id": from_numpy(entries[0])} | type_column, *entries[1:])


def key_entries_by_row(
    graph: Graph, node_type: str | None, n_rows: int, rows: np.ndarray, labels: np.ndarray, weights: Any
) -> Any:
    """Return `find_entries` of an array with `n_rows` rows, one per input row of `node_type`, as seeds."""
    if n_rows != len(type_rows := graph.get_type_rows(node_type)):
        raise InputError(
            f"There are {n_rows:,} labels for {len(type_rows):,} nodes. Pass one per node, with -1 or NaN "
            "where there is none, or {id: label}."
        )
    new_of_old = np.empty(graph.n_nodes, np.int32)
    for k in range(graph.n_shards):
        new_of_old[graph.read_input_rows(k)] = np.arange(*graph.bounds[k : k + 2])
    nodes = new_of_old[type_rows.start + rows]
    return _build_seeds({"id": gather_ids(graph, nodes)} | gather_type_column(graph, nodes), labels, weights)


def open_label_array(source: Any, row_counts: Collection[int] = ()) -> Any:
    """Return `source` as a vector or a matrix of labels, or None if it has another form.

    An array with one of `row_counts` rows that could also be a table of ids and labels raises InputError.
    """
    array = convert_tensor(source)
    if is_sparse(array):
        return array
    if isinstance(array, list | tuple) and array:
        array = _convert_sequence(array)
    elif isinstance(array, np.ma.MaskedArray):
        array = np.array(array.tolist(), object) if array.ndim == 1 else array.filled(0)
    elif hasattr(array, "to_pylist") and not hasattr(array, "columns"):  # NumPy would turn nulls into floats.
        array = _convert_sequence(array.to_pylist())
    elif hasattr(array, "__array__") and not any(hasattr(array, name) for name in ("index", "columns")):
        array = np.asarray(array)
    if not isinstance(array, np.ndarray) or array.dtype.names:
        return None
    if array.shape[1:] in ((), (1,)):
        return array.reshape(-1)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return None
    if array.shape[1] > _MAX_TABLE_WIDTH or array.dtype == bool:
        return array
    is_matrix = _are_probabilities(array)
    if is_matrix and not (len(array) <= _MAX_BINARY_TABLE_ROWS and _could_be_table(array)):
        return array
    if len(array) in row_counts and (is_matrix or not _could_be_table(array)):
        raise InputError(
            f"Seeds of shape {array.shape} could be a label matrix, or rows of an id and a label. Pass "
            "scipy.sparse.csr_array(seeds) for the first, or a list of tuples for the second."
        )
    return None


def find_entries(array: Any, keeps_minus_one: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the row, label and weight of each entry of a label array. A vector has no weights."""
    if array.ndim == 2:
        return _find_matrix_entries(array)
    if array.dtype.kind in "biuf":
        is_present, is_minus_one = array == array, array == -1
    else:
        array = array.astype(object)
        is_present = ~np.fromiter(map(is_missing, array), bool, len(array))
        is_minus_one = np.array([isinstance(label, numbers.Real) and label == -1 for label in array], bool)
    rows = np.flatnonzero(is_present if keeps_minus_one else is_present & ~is_minus_one)
    if not keeps_minus_one and is_minus_one.any() and not is_present.all() and np.all(array[rows] == 1):
        raise InputError(
            "The labels are -1, 1 and missing values, so -1 may be a class. Pass "
            f"{name_option('SeedOptions.unlabelled', '')} if it is, or "
            f"{name_option('SeedOptions.unlabelled', -1)} if it is not."
        )
    return rows, array[rows], None


def _find_matrix_entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.sparse import csr_array

    if not is_sparse(matrix):
        matrix = np.where(_find_unlabeled_rows(matrix)[:, None], 0.0, matrix)
    entries = csr_array(matrix, dtype=np.float64).tocoo()
    if len(invalid := np.flatnonzero(~((entries.data >= 0) & (entries.data < np.inf)))):
        raise InputError(
            f"Row {entries.row[invalid[0]]} of the label matrix has the value {entries.data[invalid[0]]:g}, "
            "but its values must be finite and non-negative. Give probabilities, and 0 for an unlabelled row."
        )
    return entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data


def _convert_sequence(items: Any) -> np.ndarray | None:
    """Return scalars as a vector and equally long lists as a matrix. Tuples are the rows of a table."""
    if not any(isinstance(item, Collection) and not isinstance(item, str) for item in items):
        return np.fromiter(items, object, len(items))
    is_rectangular = all(isinstance(item, list | np.ndarray) and len(item) == len(items[0]) for item in items)
    is_flat = is_rectangular and all(isinstance(value, numbers.Real) for item in items for value in item)
    return np.array(items) if is_flat else None


def _find_unlabeled_rows(matrix: np.ndarray) -> np.ndarray:
    return ((matrix != matrix) | (matrix == -1)).all(axis=1)


def _are_probabilities(matrix: np.ndarray) -> bool:
    return bool((((matrix >= 0) & (matrix <= 1)).all(axis=1) | _find_unlabeled_rows(matrix)).all())


def _could_be_table(array: np.ndarray) -> bool:
    """Return whether the first column holds integers, and no pair of an id and a label repeats."""
    pairs = array[np.lexsort((array[:, 1], array[:, 0])), :2]
    return bool(
        np.all(pairs[:, 0] == np.round(pairs[:, 0])) and np.all((pairs[1:] != pairs[:-1]).any(axis=1))
    )


def _is_label_frame(source: Any, options: SeedOptions) -> bool:
    """Return whether `source` is a pandas frame with ids as its index and a column per class."""
    if not hasattr(source, "iloc") or source.ndim != 2 or source.shape[1] < 2:
        return False
    if options.id or options.label or any(dtype.kind not in "biuf" for dtype in source.dtypes):
        return False
    if ColumnRoles("", list(map(str, source.columns)), source.shape[1]).match_names(_TABLE_COLUMN_NAMES):
        return False
    values = source.to_numpy(float)
    is_multi_hot = bool(np.isin(values, (0, 1)).all())
    if not (is_multi_hot or (_are_probabilities(values) and not np.any(values.sum(axis=1) > _MAX_ROW_SUM))):
        return False
    has_default_index = np.array_equal(source.index, np.arange(len(source)))
    return not (has_default_index and source.dtypes.iloc[0].kind != "b" and _could_be_table(values))


def _has_node_order(graph: Graph) -> bool:
    """Return whether the input rows are in the user's order. Edges, whose report has a name, have none."""
    return graph.report.get("has_node_order", "vectors" in graph.report or "name" not in graph.report)


def _select_node_type(graph: Graph, n_rows: int, options: SeedOptions) -> str | None:
    """Return the type that a label array of `n_rows` rows covers, or None for all nodes."""
    names = list(graph.node_types)
    if options.node_type is not None:
        return names[parse_type_name(options.node_type, names, name_option("SeedOptions.node_type"))]
    if len(matches := [name for name in names if graph.node_types[name] == n_rows]) == 1:
        return matches[0]
    if names and not (n_rows == graph.n_nodes and _has_node_order(graph)):
        counts = ", ".join(f"{count:,} {name}" for name, count in graph.node_types.items())
        raise InputError(
            f"{n_rows:,} labels do not identify one node type; the graph has {counts}. Pass "
            f"{name_option('SeedOptions.node_type')}."
        )
    return None


def _check_row_ids(graph: Graph, node_type: str | None, n_rows: int) -> None:
    """Raise InputError unless every id of `node_type` is an index into `n_rows` rows."""
    if "has_node_order" in graph.report:
        raise InputError(
            "The graph's integer nodes are not in ascending order, so a label array could follow either "
            "order. Pass {node: label}."
        )
    for k in range(graph.n_shards):
        ids = graph.read_ids(k).filter(from_numpy(graph.read_type_mask(k, node_type)))
        if len(invalid := np.flatnonzero(lookup_rows(ids, n_rows) < 0)):
            raise InputError(
                f"An array of {n_rows:,} labels is for the ids 0 to {n_rows - 1:,}, but the graph has the id "
                f"{ids[invalid[0]].as_py()!r}. Pass {{id: label}}."
            )


def _build_seeds(key_columns: dict[str, pa.Array], labels: np.ndarray, weights: np.ndarray | None) -> Any:
    """Return a table, or a mapping if `labels` are Python objects."""
    if labels.dtype != object and len(labels):
        weight_column = {} if weights is None else {"weight": from_numpy(weights)}
        return pa.table(key_columns | {"label": from_numpy(labels)} | weight_column)
    ids, *types = (column.to_pylist() for column in key_columns.values())
    return dict(zip(zip(*types, ids, strict=True) if types else ids, labels, strict=True))


def _build_mapping(keys: list[Any], labels: np.ndarray, weights: Any) -> dict[Any, dict[Any, float]]:
    mapping: dict[Any, dict[Any, float]] = {}
    for key, label, weight in zip(keys, labels, weights.tolist(), strict=True):
        mapping.setdefault(key, {})[label] = weight
    return mapping
