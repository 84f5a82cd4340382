"""Construction of the graph of `Vectors`, in memory or out of core."""

import itertools
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.threads import map_on_threads
from measureprop.io.storage import files
from measureprop.io.storage.graph_store import StoredGraph, commit_graph, write_shard
from measureprop.io.storage.transaction import SCRATCH_DIRECTORY, StoreTransaction, open_transaction
from measureprop.neighbors.fitted import VECTORS_DIRECTORY, FittedVectors
from measureprop.neighbors.graphs import VectorGraphIndex, estimate_peak_bytes, estimate_vector_bytes
from measureprop.neighbors.points import Points, as_dense, as_distances, stack_blocks
from measureprop.neighbors.reader import VectorReader
from measureprop.neighbors.store import write_vectors
from measureprop.neighbors.vectors import Vectors
from measureprop.partition.budget import BuildBudget
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.options import BuildOptions
from measureprop.partition.temporary import build_temporary_graph

_MIN_EXTERNAL_ROWS = 1000
_MAX_BLOCK_BYTES = 2**26


def build_vector_graph(vectors: Vectors, options: BuildOptions, budget: BuildBudget, client: Any) -> Graph:
    """Build the graph in memory if it fits `budget`, or else in a store that is deleted with it."""
    reader, points, blocks = _read_vectors(vectors, options, budget, on_cluster=False)
    if points is not None:
        return _build_in_memory(vectors, reader, points, options)
    return build_temporary_graph(
        lambda target: _build_out_of_core(vectors, reader, blocks, target, options, budget, client, None),
        "vectors",
        budget.total_bytes,
    )


def store_vector_graph(
    vectors: Vectors,
    target: StoreTransaction,
    options: BuildOptions,
    budget: BuildBudget,
    client: Any,
    scratch: Any,
) -> StoredGraph:
    """Write the graph, and the vectors that `predict` needs, in the transaction `target`."""
    try:
        target.remove_partial_output()
        reader, points, blocks = _read_vectors(vectors, options, budget, on_cluster=client is not None)
        if points is None:
            return _build_out_of_core(vectors, reader, blocks, target, options, budget, client, scratch)
        graph = _build_in_memory(vectors, reader, points, options)
        write_vectors(
            files.join_path(target.directory, VECTORS_DIRECTORY), points, vectors.options, reader.columns
        )
        if options.shards is None:
            graph = graph.with_shard_count(
                budget.choose_shard_count(graph.n_nodes, graph.n_edges), reorder=True
            )
        return _commit_shards(graph, None, graph.report, target)
    except BaseException:
        target.roll_back()
        raise


def _read_vectors(
    vectors: Vectors, options: BuildOptions, budget: BuildBudget, on_cluster: bool
) -> tuple[VectorReader, Points | None, Iterator[np.ndarray]]:
    """Return the reader, all points (None if they must be searched out of core), and the unread blocks."""
    if options.directed or options.duplicates != "max":
        raise InputError(
            f"A graph of vectors is undirected and has no duplicate edges. Omit {name_option('directed')} "
            f"and {name_option('duplicates')}."
        )
    neighbor_options, source = vectors.options, vectors.source
    if neighbor_options.metric == "precomputed" and isinstance(source, tuple):
        source = as_distances(source)
    reader = VectorReader(source, vectors.read_options, min(budget.task_bytes // 4, _MAX_BLOCK_BYTES))
    supports_blocks = neighbor_options.kind in ("knn", "mutual") and neighbor_options.metric != "precomputed"
    buffered, buffered_bytes, blocks = [], 0, reader.read_blocks()
    for points in blocks:
        buffered.append(points)
        buffered_bytes += estimate_vector_bytes(points)
        peak_bytes = estimate_peak_bytes(
            reader.n_rows, buffered_bytes, min(neighbor_options.n_neighbors, reader.n_rows)
        )
        if not supports_blocks or sparse.issparse(points):
            budget.require_bytes(
                peak_bytes, "The search", "give dense vectors for a k-NN graph, which is built in blocks"
            )
        elif reader.n_rows > _MIN_EXTERNAL_ROWS and (on_cluster or peak_bytes > budget.usable_bytes):
            buffered.reverse()
            return reader, None, itertools.chain((buffered.pop() for _ in range(len(buffered))), blocks)
    return reader, stack_blocks(buffered), blocks


def _build_in_memory(
    vectors: Vectors, reader: VectorReader, points: Points, options: BuildOptions
) -> MemoryGraph:
    ids, index = reader.collect_distinct_ids(), VectorGraphIndex(points, vectors.options)
    matrix = index.build_graph()
    graph = build_from_matrix(matrix, options, ids, {"vectors": reader.report | index.report})
    graph.vectors = FittedVectors(points, index, reader.columns)  # type: ignore[attr-defined]
    return graph


def _build_out_of_core(
    vectors: Vectors,
    reader: VectorReader,
    blocks: Iterator[np.ndarray],
    target: StoreTransaction,
    options: BuildOptions,
    budget: BuildBudget,
    client: Any,
    scratch: Any,
) -> StoredGraph:
    """Build the graph on row indices in a scratch store, then copy it to `target` with its ids."""
    from measureprop.neighbors.external import search_external
    from measureprop.partition.external.build import build_external

    ids = None

    def read_dense_blocks() -> Iterator[np.ndarray]:
        nonlocal ids
        yield from map(as_dense, blocks)
        ids = reader.collect_distinct_ids()
        reader.ids.clear()

    work_directory = files.join_path(target.path, SCRATCH_DIRECTORY)
    if scratch is not None:
        work_directory = files.join_path(
            files.resolve_path(scratch), f"measureprop-vectors-{uuid.uuid4().hex}"
        )
    try:
        with open_transaction(files.join_path(work_directory, "graph"), overwrite=False) as row_graph_target:
            runner = TaskRunner(ScratchStore(work_directory), budget, client)
            runner.check_workers(target.path, work_directory)
            directory = files.join_path(target.directory, VECTORS_DIRECTORY)
            cells, edges, report = search_external(read_dense_blocks(), vectors.options, runner, directory)
            graph = build_external(edges, row_graph_target, options, budget, client)  # type: ignore[arg-type]
        cells.commit_store(reader.columns)
        return _commit_shards(graph, ids, {"vectors": reader.report | report, **graph.report}, target)
    finally:
        files.discard_path(work_directory)


def _commit_shards(graph: Graph, ids: Any, report: dict[str, Any], target: StoreTransaction) -> StoredGraph:
    """Write the shards of `graph` to `target`. `ids`, indexed by input row, replace its ids if given."""

    def copy_shard(shard_index: int) -> Any:
        rows = graph.read_input_rows(shard_index)
        shard_ids = graph.read_ids(shard_index) if ids is None else ids.take(from_numpy(rows))
        shard, components = graph.read_shard(shard_index), graph.read_components(shard_index)
        return write_shard(
            target.directory, shard_index, [shard], shard_ids, rows, {"components": components}
        )

    with track_phase("write shards"):
        return commit_graph(
            target, map_on_threads(copy_shard, range(graph.n_shards)), graph.weight_scale, report
        )
