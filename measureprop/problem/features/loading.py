"""Match the rows of ``node_features``, or a graph's own vectors, to its nodes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.blas import limit_blas_threads
from measureprop.core.errors import InputError
from measureprop.core.gather import list_example_ids
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.progress import track_phase
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.io.input_files import list_paths
from measureprop.neighbors.fitted import read_fitted_blocks
from measureprop.neighbors.points import Points, stack_blocks
from measureprop.neighbors.reader import VectorReader
from measureprop.neighbors.vectors import Vectors
from measureprop.problem.features.rows import collect_in_memory, collect_on_disk
from measureprop.problem.features.source import FeatureSource
from measureprop.problem.features.transform import fit_transform

_OPTION = name_option("node_features")
_BLOCK_BYTES = 2**23  # Constant, since a matrix product's rounding depends on its shape.
_MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 2**15, 2**21
_WIDE_SAMPLE_ROWS = 2**11  # The limit for a sample of more values.
_BUDGET_FRACTION = 0.25  # Of the memory budget, for the features; beyond it they are kept on disk.
_MAX_BLOCKS_IN_FLIGHT = 16


LoadedFeatures = tuple[NodeValues, FeatureSource]


def load_node_features(source: Any, graph: Graph, budget_bytes: int, node_type: str | None) -> LoadedFeatures:
    """Read `source`, which is anything that `Vectors` reads, or a `Vectors` with options for a table.

    A table's ids are of `node_type`, if given. Without ids, row ``i`` belongs to the row ``i`` of the
    graph's matrix or vectors, or in a graph of an edge list to the node with the id ``i``.
    """
    vectors = source if isinstance(source, Vectors) else Vectors(source)
    source, row_mask = _drop_missing_rows(vectors.source)
    reader = VectorReader(source, vectors.read_options, _BLOCK_BYTES)
    is_resident = isinstance(source, np.ndarray) or sparse.issparse(source)
    with track_phase("features"):
        sample, blocks = _sample_blocks(
            reader.read_blocks(), np.inf if is_resident else _BUDGET_FRACTION * budget_bytes
        )
        if blocks is None and "-" in list_paths(source):
            raise InputError(
                f"{_OPTION} does not fit in memory, so it is read twice. Give a file, not standard input."
            )
        if (ids := reader.collect_distinct_ids()) is not None:
            nodes = _lookup_ids(graph, ids, node_type)
        else:
            nodes = _match_rows(graph, reader.n_rows if row_mask is None else len(row_mask), node_type)
            nodes = nodes if row_mask is None else nodes[row_mask]
        if not np.any(nodes >= 0):
            raise InputError(
                f"No id of {_OPTION} is a node of the graph, whose ids include "
                f"{str(list_example_ids(graph, 3))[1:-1]}. Check the column of ids."
            )
        second_pass = blocks or VectorReader(source, vectors.read_options, _BLOCK_BYTES).read_blocks()
        return _transform_blocks(iter(second_pass), nodes, sample, graph, budget_bytes)


def load_graph_vectors(graph: Graph, budget_bytes: int) -> LoadedFeatures | None:
    """Return the vectors that `graph` was built from as features, or None if it has none."""
    if (fitted := read_fitted_blocks(graph, _BLOCK_BYTES)) is None:
        return None
    input_rows, read_blocks = fitted
    with track_phase("features"):
        sample = _sample_blocks(read_blocks(), 0)[0]
        values, source = _transform_blocks(
            read_blocks(), _invert_order(graph)[input_rows], sample, graph, budget_bytes
        )
    return values, replace(source, is_graph_vectors=True)


def _drop_missing_rows(source: Any) -> tuple[Any, np.ndarray | None]:
    """Return an array without its rows that are all NaN, and the mask of the others; else `source`."""
    if not (isinstance(source, np.ndarray) and source.ndim == 2 and source.size and source.dtype.kind == "f"):
        return source, None
    is_missing = np.isnan(source[:, 0])
    is_missing[is_missing] = np.isnan(source[is_missing]).all(axis=1)
    return (source[~is_missing], ~is_missing) if is_missing.any() else (source, None)


def _sample_blocks(blocks: Iterator[Points], max_bytes: float) -> tuple[Points, list[Points] | None]:
    """Return evenly spaced rows, and the blocks unless they exceed `max_bytes`."""
    samples: list[Points] = []
    cache: list[Points] | None = []
    stride, row_count, sample_values, size_bytes = 1, 0, 0, 0
    for points in blocks:
        samples.append(points[-row_count % stride :: stride].copy())
        row_count, sample_values = row_count + points.shape[0], sample_values + samples[-1].size
        while row_count > stride * (
            _MAX_SAMPLE_ROWS if sample_values <= _MAX_SAMPLE_VALUES else _WIDE_SAMPLE_ROWS
        ):
            samples, stride = [stack_blocks(samples)[::2]], 2 * stride
            sample_values = samples[0].size
        size_bytes += 12 * points.size
        cache = [*cache, points] if cache is not None and size_bytes <= max_bytes else None
    return stack_blocks(samples), cache


def _lookup_ids(graph: Graph, ids: Any, node_type: str | None) -> np.ndarray:
    if node_type is None:
        return graph.lookup_nodes(ids)
    return graph.lookup_nodes(ids, np.full(len(ids), list(graph.node_types).index(node_type), np.int32))


def _match_rows(graph: Graph, row_count: int, node_type: str | None) -> np.ndarray:
    """Return the node of each row of features that have no ids, or -1."""
    input_rows = graph.get_type_rows(None if row_count == graph.n_nodes else node_type)
    if "name" not in graph.report:  # Only an edge list has one. Its input rows follow the order of its lines.
        if row_count == len(input_rows):
            return _invert_order(graph)[input_rows.start : input_rows.stop]
        raise InputError(
            f"{_OPTION} has {row_count:,} rows, but the graph has {len(input_rows):,} nodes. Give a row for "
            "each node, with NaN in a missing row, or a table with ids."
        )
    nodes = _lookup_ids(graph, np.arange(row_count), node_type)
    if np.count_nonzero(nodes >= 0) < len(graph.get_type_rows(node_type)):
        raise InputError(
            f"{_OPTION} has no ids, so its rows are the nodes 0 to {row_count - 1:,}, but "
            f"the graph has other ids too. They include {str(list_example_ids(graph, 3))[1:-1]}. "
            "Give a table with a column named id."
        )
    return nodes


def _invert_order(graph: Graph) -> np.ndarray:
    node_of_row = np.empty(graph.n_nodes, np.int32)
    for shard_index in range(graph.n_shards):
        node_of_row[graph.read_input_rows(shard_index)] = np.arange(
            *graph.bounds[shard_index : shard_index + 2]
        )
    return node_of_row


def _transform_blocks(
    blocks: Iterator[Points], nodes: np.ndarray, sample: Points, graph: Graph, budget_bytes: int
) -> LoadedFeatures:
    """`nodes` has the node of each row of `blocks`, or -1."""

    def transform_block(block: tuple[np.ndarray, Points]) -> tuple[np.ndarray, np.ndarray]:
        block_nodes, points = block
        rows = slice(None) if block_nodes.min() >= 0 else block_nodes >= 0
        return block_nodes[rows], transform.transform_rows(points)[rows]

    def iter_row_blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        batch, start = [], 0
        for points in blocks:
            batch.append((nodes[start : (start := start + points.shape[0])], points))
            if len(batch) >= min(get_thread_count(), _MAX_BLOCKS_IN_FLIGHT) or start >= len(nodes):
                yield from map_on_threads(transform_block, batch)
                batch = []

    with limit_blas_threads():
        transform = fit_transform(sample)
        width = transform.transform_rows(sample[:1]).shape[1]
        fits = 4 * graph.n_nodes * width <= _BUDGET_FRACTION * budget_bytes
        values = (collect_in_memory if fits else collect_on_disk)(iter_row_blocks(), graph, width)
    matched_count = int(np.count_nonzero(nodes >= 0))
    report = {"columns": sample.shape[1], "rows": matched_count, "not_in_graph": len(nodes) - matched_count}
    return values, FeatureSource(transform, report)
