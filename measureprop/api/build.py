"""`measureprop.build`: create a stored graph."""

import dataclasses
import os
from functools import partial
from typing import Any, Unpack

from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.signatures import expand_keywords
from measureprop.core.threads import use_threads
from measureprop.io.options import EdgeKeywords, EdgeOptions
from measureprop.io.storage.files import resolve_path
from measureprop.io.storage.graph_store import StoredGraph, copy_graph
from measureprop.io.storage.transaction import StoreTransaction, open_transaction
from measureprop.neighbors.vectors import Vectors
from measureprop.partition.append.build import append_edges
from measureprop.partition.budget import BuildBudget
from measureprop.partition.external.build import build_external
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore
from measureprop.partition.hierarchy.loading import store_hierarchy
from measureprop.partition.in_memory.build import build_in_memory
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.options import BuildOptions
from measureprop.problem.append_input import open_append_input
from measureprop.problem.array_graph import ArrayGraph
from measureprop.problem.graph_source import (
    choose_build_budget,
    open_edge_readers,
    open_source,
    reuse_graph,
)

_MIN_CLUSTER_EDGES = 2**24  # The driver coarsens a smaller graph faster than workers can.
_MAX_IN_MEMORY_BYTES = 2**28  # Above this size the external build, which uses every core, is as fast.


@expand_keywords
def build(
    source: Any,
    path: str | os.PathLike[str],
    *,
    memory: int | str | None = None,
    threads: int | None = None,
    client: Any = None,
    overwrite: bool = False,
    scratch: str | os.PathLike[str] | None = None,
    remove: Any = None,
    ordering: str | None = None,
    shards: int | None = None,
    directed: bool | None = None,
    duplicates: str | None = None,
    self_loops: str | None = None,
    ids: Any = None,
    edge_weight: Any = None,
    edge_options: EdgeOptions | None = None,
    **reader_options: Unpack[EdgeKeywords],
) -> StoredGraph:
    """Order and shard a graph, and store it in zarr.

    The edges never have to fit in memory. If a build from files is interrupted, the same call
    resumes it.

    Parameters
    ----------
    source : path, glob, list of them, edge table, matrix, Vectors or Graph
        A list with one store, as a path or a Graph, appends its other elements to that store's graph.
        The result equals a build from all the edges, with the store's options.
    path : path or ``s3://`` URL
        Must not exist, or be an empty directory.
    memory : int or str, optional
        The budget of each process, such as ``"8GB"``. The default is most of the free memory.
    threads : int, optional
        The default is every core.
    client : distributed.Client, optional
        Build on its workers, which need access to the edge files, `path` and `scratch`.
    overwrite : bool
        Replace the graph at `path`, once the new one is complete. Nothing else is ever replaced.
    scratch : path or ``s3://`` URL, optional
        The directory for the scratch files of a large build. The default is inside `path`.
    remove : path, glob, list of them or edge table, optional
        Edges to remove from the store in `source`, before the new ones are added. Their nodes remain.
    ordering : {"auto", "cluster", "rcm", "greedy", "none"}, default "auto"
    shards : int, optional
        The default grows with the graph.
    directed : bool, default False
        Whether ``a, b`` and ``b, a`` are different edges.
    duplicates : {"max", "sum", "mean", "error"}, default "max"
        The weight of an edge that is listed more than once.
    self_loops : {"drop", "keep"}, default "drop"
    ids, edge_weight : optional
        As for `propagate`.
    edge_options, **reader_options
        How to read the edges: an `EdgeOptions`, or its fields by name.

    Returns
    -------
    Graph
        Its ``report`` counts the edges read, merged and dropped.

    Examples
    --------
    >>> import tempfile
    >>> build([("a", "b"), ("b", "c")], tempfile.mkdtemp()).n_nodes
    3
    """
    values = {
        "directed": directed,
        "duplicates": duplicates,
        "self_loops": self_loops,
        "ordering": ordering,
        "shards": shards,
    }
    requested: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    options = BuildOptions(**requested)
    edge_options = _merge_edge_options(edge_options, reader_options)
    requested = {name: getattr(options, name) for name in requested}  # Validated and converted.
    if append_input := open_append_input(source, remove, edge_options, requested):
        if ids is not None or edge_weight is not None:
            raise InputError("ids and edge_weight cannot apply to appended edges. Pass those as a table.")
        _check_distinct_paths(append_input.store, path)
    else:
        source = open_source(source, edge_options, ids=ids, edge_weight=edge_weight)
    with use_threads(threads), keep_cluster_active(client), open_transaction(path, overwrite) as target:
        budget = choose_build_budget(memory, client)
        if append_input:
            graph = append_edges(append_input, target, budget, client, scratch)
        else:
            graph = _build_graph(source, target, options, edge_options, budget, client, scratch)
        runner = TaskRunner(
            ScratchStore(target.path), budget, client if graph.n_edges >= _MIN_CLUSTER_EDGES else None
        )
        runner.driver_bytes = 4 * graph.n_nodes
        store_hierarchy(graph, runner.map_tasks, append_input.store if append_input else None)
        return graph


def _build_graph(
    source: Any,
    target: StoreTransaction,
    options: BuildOptions,
    edge_options: EdgeOptions,
    budget: BuildBudget,
    client: Any,
    scratch: str | os.PathLike[str] | None,
) -> StoredGraph:
    if isinstance(source, Vectors):
        from measureprop.problem.vector_graph import store_vector_graph

        return store_vector_graph(source, target, options, budget, client, scratch)
    # The default shard count depends on the graph's size, so order for more than one shard.
    sharded_options = dataclasses.replace(options, shards=options.shards or 2)
    if isinstance(source, Graph):
        return _store_copy(reuse_graph(source, options), target)
    graph: MemoryGraph | None
    if isinstance(source, ArrayGraph):
        graph = source.build_graph(sharded_options)
    else:
        readers = open_edge_readers(source, edge_options, options.directed)
        available_bytes = min(budget.usable_bytes, _MAX_IN_MEMORY_BYTES)
        # Only the external build stores the multiplicities that appending under "mean" needs.
        may_fit = client is None and options.duplicates != "mean"
        graph = build_in_memory(readers, sharded_options, available_bytes) if may_fit else None
        if graph is None:
            return build_external(readers, target, options, budget, client, scratch)
    n_shards = options.shards or budget.choose_shard_count(graph.n_nodes, graph.n_edges)
    return copy_graph(graph.with_shard_count(n_shards, reorder=True), target)


def _merge_edge_options(edge_options: EdgeOptions | None, overrides: EdgeKeywords) -> EdgeOptions:
    field_names = [field.name for field in dataclasses.fields(EdgeOptions)]
    for name in overrides.keys() - field_names:
        raise InputError(f"build has no option {name!r}. The reader options are {', '.join(field_names)}.")
    return dataclasses.replace(edge_options or EdgeOptions(), **overrides)


def _check_distinct_paths(graph: Graph, path: str | os.PathLike[str]) -> None:
    if graph.path is not None and os.path.realpath(graph.path) == os.path.realpath(resolve_path(path)):
        raise InputError(f"{graph.path} is both the source and the output store. Choose another path.")


def _store_copy(graph: Graph, target: StoreTransaction) -> StoredGraph:
    from measureprop.neighbors.fitted import copy_fitted_vectors

    _check_distinct_paths(graph, target.path)
    return copy_graph(graph, target, partial(copy_fitted_vectors, graph))
