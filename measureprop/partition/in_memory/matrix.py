"""Building an ordered graph from an in-memory matrix or edge arrays.

A symmetric CSR matrix with no edges to drop is copied once if it is reordered, and otherwise not at all.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.csr import CsrRows, group_edges, merge_duplicates, select_edges
from measureprop.core.progress import track_phase
from measureprop.partition import edge_policy
from measureprop.partition.edge_policy import EdgeCounts, WeightRange
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.in_memory.validation import (
    MatrixStatistics,
    validate_edges,
    validate_matrix,
)
from measureprop.partition.options import BuildOptions

_DEFAULT_OPTIONS = BuildOptions()


def build_from_matrix(
    matrix: Any,
    options: BuildOptions = _DEFAULT_OPTIONS,
    ids: pa.Array | None = None,
    report: dict[str, Any] | None = None,
    node_types: dict[str, int] | None = None,
) -> MemoryGraph:
    """Validate, filter and order a weight matrix. It is never modified, but the graph may share its arrays.

    A symmetric matrix is not merged. In any other, unless `options.directed`, ``W[i, j]`` and ``W[j, i]``
    are duplicates of one edge. An entry that is stored twice counts as the sum, as everywhere in scipy:
    pass an edge list to `build_from_edges`, not as a COO matrix.

    Parameters
    ----------
    matrix : (n, n) scipy sparse matrix of any format, or dense array
    options : BuildOptions
        With ``shards=None`` the graph has one shard.
    ids : (n,) text or int64, optional
        Each row's id. The default is its row number.
    report : dict, optional
        Copied to the graph's report, along with the edge counts and the ordering.
    node_types : dict, optional
        See `Graph`.
    """
    with track_phase("check"):
        rows, statistics = validate_matrix(matrix)
        if statistics.symmetric or options.directed:
            rows, scale, counts = _filter_rows(rows, statistics, options)
        else:
            edges = rows.expand_row_indices(), rows.columns, rows.weights
            rows, scale, counts = _merge_edges(len(rows.indptr) - 1, *edges, options, ids)
            del edges
    return MemoryGraph(rows, scale, options, ids, {**(report or {}), **counts}, node_types or {})


def build_from_edges(
    n_nodes: int,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    options: BuildOptions = _DEFAULT_OPTIONS,
    ids: pa.Array | None = None,
    report: dict[str, Any] | None = None,
    node_types: dict[str, int] | None = None,
) -> MemoryGraph:
    """Like `build_from_matrix`, for edges between input rows ``0:n_nodes``."""
    with track_phase("check"):
        weights = validate_edges((n_nodes, n_nodes), sources, targets, weights)
        rows, scale, counts = _merge_edges(n_nodes, sources, targets, weights, options, ids)
    return MemoryGraph(rows, scale, options, ids, {**(report or {}), **counts}, node_types or {})


def _compute_weight_range(weights: np.ndarray | None, n_edges: int) -> WeightRange:
    return WeightRange.from_extremes([edge_policy.compute_extremes(weights, n_edges)], n_edges)


def _filter_rows(
    rows: CsrRows, statistics: MatrixStatistics, options: BuildOptions
) -> tuple[CsrRows, float, dict[str, Any]]:
    """Like `_merge_edges`, for a matrix without duplicates."""
    if statistics.min_weight > 0 and (statistics.self_loops == 0 or options.self_loops == "keep"):
        counts = EdgeCounts(len(rows.columns))
        counts.check_nonempty()
        weight_range = WeightRange(statistics.min_weight, statistics.max_weight, counts.n_read)
    else:
        mask, counts = edge_policy.compute_edge_mask(
            rows.expand_row_indices(), rows.columns, rows.weights, options
        )
        counts.check_nonempty()
        rows = select_edges(rows, mask)
        weight_range = _compute_weight_range(rows.weights, counts.n_retained)
    rows = rows._replace(weights=weight_range.normalize_weights(rows.weights))
    return rows, weight_range.scale, counts.make_report(counts.n_retained, options)


def _merge_edges(
    n_nodes: int,
    sources: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None,
    options: BuildOptions,
    ids: pa.Array | None,
) -> tuple[CsrRows, float, dict[str, Any]]:
    """Apply the edge policy to valid edges. Return the rows, their weight scale and the report's counts."""
    sources, targets, weights, counts = edge_policy.filter_edges(sources, targets, weights, options)
    counts.check_nonempty()
    input_range = _compute_weight_range(weights, len(sources))
    weights = edge_policy.scale_input_weights(weights, len(sources), input_range, options)
    rows = group_edges(n_nodes, sources, targets, weights, mirror=not options.directed)
    rows, duplicate, _ = merge_duplicates(rows, options.duplicates)
    if duplicate and options.duplicates == "error":
        endpoint_ids = duplicate if ids is None else [ids[row].as_py() for row in duplicate]
        raise edge_policy.make_duplicate_edge_error(*endpoint_ids)
    n_stored, n_self_loops = len(rows.columns), edge_policy.count_self_loops(rows, 0, options)
    report = counts.make_report(edge_policy.count_merged_edges(n_stored, n_self_loops, options), options)
    merged_range = _compute_weight_range(rows.weights, n_stored)
    if not edge_policy.can_rescale(input_range, merged_range):
        return rows, input_range.scale, report
    rows = rows._replace(weights=merged_range.normalize_weights(rows.weights))
    return rows, input_range.scale * merged_range.scale, report
