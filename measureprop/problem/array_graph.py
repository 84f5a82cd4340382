"""Graphs whose nodes are row indices: weight and biadjacency matrices, edge indices and igraph graphs."""

from collections.abc import Sized
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.arrays import convert_node_ids, convert_tensor, is_sparse, is_tensor
from measureprop.io.readers.graph_objects import parse_edge_attribute
from measureprop.io.readers.matrices import check_declared_size
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.in_memory.matrix import build_from_edges, build_from_matrix
from measureprop.partition.in_memory.validation import validate_edges
from measureprop.partition.options import BuildOptions

_BIADJACENCY_TYPES = ("row", "column")


class EdgeArrays(NamedTuple):
    """Edges from row indices to column indices."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None


@dataclass(frozen=True)
class ArrayGraph:
    """The entries of a matrix of `shape`.

    Attributes
    ----------
    entries : square matrix or EdgeArrays
    type_names : tuple of str
        None, one for all nodes, or those of the rows and of the columns.
    ids : sequence, or a pair of them with two `type_names`, or None
    is_symmetric : bool
        Whether each edge is undirected and listed once.
    """

    entries: Any
    shape: tuple[int, ...]
    type_names: tuple[str, ...]
    ids: Any
    is_symmetric: bool = False
    report: dict[str, Any] = field(default_factory=dict)

    def build_graph(self, options: BuildOptions) -> MemoryGraph:
        is_bipartite = len(self.type_names) == 2
        counts = self.shape if is_bipartite else self.shape[:1]
        ids, id_objects = None, dict[Any, Any]()
        if self.ids is not None or is_bipartite:
            sequences = (
                list(map(np.arange, counts)) if self.ids is None else _split_ids(self.ids, len(counts))
            )
            if (lengths := tuple(map(len, sequences))) != counts:
                raise InputError(
                    f"There are {_format_counts(lengths)} ids for {_format_counts(counts)} nodes. "
                    "Pass one per node."
                )
            ids, id_objects = convert_node_ids(sequences, self.report.get("name", "ids"))
        node_types = dict(zip(self.type_names, map(int, counts), strict=False))
        if isinstance(self.entries, EdgeArrays):
            sources, targets, weights = self.entries
            if is_bipartite:
                validate_edges(self.shape, sources, targets, weights)
                targets = targets.astype(np.int64) + counts[0]
            if self.is_symmetric and options.directed:
                mask = sources != targets
                sources, targets = np.append(sources, targets[mask]), np.append(targets, sources[mask])
                weights = None if weights is None else np.append(weights, weights[mask])
            edges = sum(counts), sources, targets, weights
            graph = build_from_edges(*edges, options, ids, self.report, node_types)
        else:
            graph = build_from_matrix(self.entries, options, ids, self.report, node_types)
        graph.id_objects = id_objects
        return graph


def open_array_graph(
    source: Any, options: EdgeOptions, ids: Any = None, edge_weight: Any = None, n_labels: int | None = None
) -> Any:
    """Return `source` as an `ArrayGraph` if it is one, and otherwise with any tensor converted.

    `n_labels` is the length of a label array, which also counts the isolated nodes of an edge index.
    """
    type_names = tuple(dict.fromkeys(options.node_type_pair or ()))
    is_edge_index = edge_weight is not None
    if isinstance(source, tuple) and len(source) == 2:
        dimensions = [getattr(item, "ndim", None) for item in source]
        if dimensions[0] == 2 and edge_weight is None:
            (source, edge_weight), is_edge_index = source, True
        elif dimensions == [1, 1] and len(source[0]) == len(source[1]):
            source = np.stack([convert_tensor(endpoints) for endpoints in source])
            source = source if source.dtype.kind in "iu" else source.T  # Ids, rather than indices.
    if options.source is None and _is_adjacency_frame(source):
        from scipy.sparse import csr_array

        source, ids = csr_array(source.to_numpy(float)), source.index if ids is None else ids
    is_torch, source = is_tensor(source), convert_tensor(source)
    has_index_shape = (
        isinstance(source, np.ndarray) and source.shape[:-1] == (2,) and source.dtype.kind in "iu"
    )
    if is_edge_index and not has_index_shape:
        raise InputError("edge_weight requires an edge_index: an integer array of shape (2, E).")
    if has_index_shape and (is_edge_index or _is_edge_index(source, is_torch, options, len(type_names))):
        graph = _open_edge_index(source, edge_weight, type_names, ids, n_labels)
    elif _is_matrix(source, len(type_names)):
        graph = _open_matrix(source != 0 if options.unweighted else source, options, type_names, ids)
    elif hasattr(source, "get_edgelist"):
        graph, options = _open_igraph(source, options, type_names, ids), replace(options, weight=None)
    elif ids is not None:
        raise InputError(
            "ids names the rows of a matrix or an edge_index. This graph has its own ids: omit it."
        )
    else:
        return source
    reject_table_options(replace(options, node_types=None if type_names else options.node_types))
    if options.unweighted and isinstance(graph.entries, EdgeArrays):
        return replace(graph, entries=graph.entries._replace(weights=None))
    return graph


def reject_table_options(options: EdgeOptions) -> None:
    """Raise InputError if `options` sets anything that applies only to tables and files of edges."""
    values = options.source, options.target, options.weight, options.format, options.weight_multipliers
    if any(value is not None for value in values) or options.node_types not in (None, "none"):
        raise InputError(
            "The columns, format, weight multipliers and node types of edges cannot be chosen for a built "
            "graph, a matrix or vectors. Omit those options."
        )


def _is_adjacency_frame(source: Any) -> bool:
    """Return whether `source` is a numeric pandas frame whose index is its columns."""
    if not hasattr(source, "iloc") or source.ndim != 2 or not hasattr(source.index, "equals"):
        return False
    is_numeric = all(dtype.kind in "biuf" for dtype in source.dtypes)
    could_be_edges = source.columns.tolist() in ([0, 1], [0, 1, 2])
    return is_numeric and not could_be_edges and source.index.equals(source.columns)


def _is_edge_index(array: np.ndarray, is_torch: bool, options: EdgeOptions, n_types: int) -> bool:
    """Return whether a (2, E) integer array is an edge index. Raise InputError if it has another reading."""
    if array.shape[1] == 2 or options.source is not None:
        return False
    if is_torch:  # By PyTorch Geometric's convention.
        return True
    if array.shape[1] == 3:
        raise _make_shape_error(array, "a list of edges")
    if n_types == 2:
        raise _make_shape_error(array, "a weight matrix")
    return True


def _is_matrix(array: Any, n_types: int) -> bool:
    """Return whether `array` is a weight matrix. Raise InputError if it could also be an edge list."""
    if not isinstance(array, np.ndarray):
        return is_sparse(array)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return False
    if array.shape[0] != array.shape[1]:
        return n_types == 2 and array.shape[1] > 3
    is_index = len(array) == 2 and array.dtype.kind in "iu" and array.tolist() != [[0, 1], [1, 0]]
    if len(array) in (2, 3) and (
        is_index or n_types == 2 or not np.array_equal(array, array.T, equal_nan=True)
    ):
        raise _make_shape_error(array, "a weight matrix", "a list of edges")
    return True


def _make_shape_error(array: np.ndarray, *readings: str) -> InputError:
    hints = {
        "a weight matrix": "scipy.sparse.csr_array(array)",
        "a list of edges": "array.tolist()",
        "an edge_index": "(array, None)",
    }
    if len(array) == 2 and array.dtype.kind in "iu":
        readings = (*readings, "an edge_index")
    advice = ", or ".join(f"{hints[reading]} for {reading}" for reading in readings)
    return InputError(f"An array of shape {array.shape} could be {' or '.join(readings)}. Pass {advice}.")


def _open_matrix(matrix: Any, options: EdgeOptions, type_names: tuple[str, ...], ids: Any) -> ArrayGraph:
    is_rectangular = matrix.ndim == 2 and matrix.shape[0] != matrix.shape[1]
    if not is_rectangular and len(type_names) < 2:
        return ArrayGraph(matrix, matrix.shape, type_names, ids)
    if len(type_names) == 1 or options.node_types == "none":
        raise InputError(
            f"A matrix of shape {matrix.shape} has two node types, of its rows and of its columns. Name "
            f"both in {name_option('EdgeOptions.node_types')}, or omit it."
        )
    from scipy.sparse import coo_array

    try:
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        entries = coo_array(matrix, dtype=np.result_type(matrix.dtype, np.float32), copy=True)
    except ValueError as error:
        raise InputError(f"The matrix is invalid: {error}. Rebuild it from its entries.") from None
    entries = entries.tocsr().tocoo()  # Sums duplicate entries, as everywhere in scipy.
    edges = EdgeArrays(entries.row, entries.col, entries.data)
    return ArrayGraph(edges, matrix.shape, type_names or _BIADJACENCY_TYPES, ids)


def _open_edge_index(
    edge_index: np.ndarray, weights: Any, type_names: tuple[str, ...], ids: Any, n_labels: int | None
) -> ArrayGraph:
    sources, targets = edge_index = np.ascontiguousarray(edge_index, np.int64)
    counts = (edge_index.max(axis=1, initial=0) + 1).tolist()
    if ids is not None:
        counts = list(map(len, _split_ids(ids, max(len(type_names), 1))))
    elif len(type_names) < 2:
        counts = [max(*counts, n_labels or 0)]
    if ids is None and sum(counts) != n_labels:
        check_declared_size("The largest index of edge_index", sum(counts), len(sources))
    if weights is not None:
        weights = np.asarray(convert_tensor(weights))
        if weights.shape not in ((len(sources),), (len(sources), 1)):
            raise InputError(f"edge_weight must have shape ({len(sources)},), not {weights.shape}.")
        weights = weights.reshape(-1)
    return ArrayGraph(EdgeArrays(sources, targets, weights), (counts[0], counts[-1]), type_names, ids)


def _open_igraph(graph: Any, options: EdgeOptions, type_names: tuple[str, ...], ids: Any) -> ArrayGraph:
    name, attribute = "the igraph graph", options.weight or "weight"
    if len(type_names) == 2:
        raise InputError(
            f"{name} has one id space, and so one node type. Omit {name_option('EdgeOptions.node_types')}."
        )
    values = graph.es[attribute] if attribute in graph.edge_attributes() else []
    weights = parse_edge_attribute(values, name, options)
    sources, targets = np.array(graph.get_edgelist(), np.int64).reshape(-1, 2).T.copy()
    if ids is None and "name" in graph.vertex_attributes():
        ids = graph.vs["name"]
    columns = {"weight": None if weights is None else attribute}
    report = dict(
        name=name, format="igraph", columns=columns, weighted=weights is not None, has_node_order=True
    )
    edges, shape = EdgeArrays(sources, targets, weights), (graph.vcount(), graph.vcount())
    return ArrayGraph(edges, shape, type_names, ids, not graph.is_directed(), report)


def _split_ids(ids: Any, n_sequences: int) -> list[Any]:
    """Return the one or two sequences of the option `ids`, as lists or integer arrays."""
    sequences = list(ids) if n_sequences == 2 and isinstance(ids, list | tuple) else [ids]
    are_sequences = all(
        isinstance(items, Sized) and not isinstance(items, str | set) and getattr(items, "ndim", 1) == 1
        for items in sequences
    )
    if len(sequences) != n_sequences or not are_sequences:
        subject = "a pair: the rows' ids and the columns' ids" if n_sequences == 2 else "a sequence"
        raise InputError(f"ids must be {subject}, with one id per node.")
    return list(map(_convert_id_sequence, sequences))


def _convert_id_sequence(items: Any) -> Any:
    if not hasattr(items, "__array__"):
        return list(items)
    array = np.asarray(convert_tensor(items))
    # Unlike NumPy's, a pandas index's items are the objects that key a Series, such as timestamps.
    return array if array.dtype.kind == "i" else (items if hasattr(items, "tolist") else array).tolist()


def _format_counts(counts: tuple[int, ...]) -> str:
    return " and ".join(f"{count:,}" for count in counts)
