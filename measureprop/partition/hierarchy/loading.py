"""Storing a graph's hierarchy, and getting it for a solve."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.progress import track_phase
from measureprop.core.topology import NO_AGGREGATE, CoarseLevel
from measureprop.io.storage import files
from measureprop.io.storage.graph_store import StoredGraph
from measureprop.io.storage.hierarchy_store import StoredLevel, StoredLevelWriter
from measureprop.ordering.blocks import MapFunction
from measureprop.partition.hierarchy.build import DEFAULT_HIERARCHY, HierarchyOptions, build_hierarchy

_MAX_IN_MEMORY_EDGES = 2**21  # A larger stored graph gets temporary files, so that its levels can stream.

# For each live graph, the last `options` and its hierarchy.
_CacheEntry = tuple[HierarchyOptions, Sequence[CoarseLevel]]
_cache: "weakref.WeakKeyDictionary[Graph, _CacheEntry]" = weakref.WeakKeyDictionary()


def store_hierarchy(
    graph: StoredGraph, map_function: MapFunction, appended_to: StoredGraph | None = None
) -> None:
    """Build the hierarchy of `graph`, and add it to its store. After a failure the store is unchanged.

    If `graph` has kept the shards of the graph `appended_to`, its old nodes keep their aggregates.
    """
    writer, read_initial = StoredLevelWriter(graph.path, graph.hierarchy_directory), None
    if appended_to and "drift" in graph.report and (old_levels := appended_to.read_hierarchy()):
        read_initial = partial(_read_previous_aggregates, graph, appended_to.bounds, old_levels[0])
    try:
        with track_phase("coarsen"):
            levels = build_hierarchy(graph, writer, map_function, read_initial_aggregates=read_initial)
        if levels:
            writer.commit_levels(graph, cast(list[StoredLevel], levels))
    except BaseException:
        files.remove_path(writer.directory)
        raise


def load_hierarchy(graph: Graph, options: HierarchyOptions = DEFAULT_HIERARCHY) -> Sequence[CoarseLevel]:
    """Return the levels of `build_hierarchy`: from a cache, from the graph's store, or newly built."""
    entry = _cache.get(graph)
    if entry is None or entry[0] != options:
        levels = (
            graph.read_hierarchy()
            if isinstance(graph, StoredGraph) and options == DEFAULT_HIERARCHY
            else None
        )
        entry = _cache[graph] = (
            options,
            _build_temporary(graph, options) if levels is None else levels,
        )
    return entry[1]


def _read_previous_aggregates(
    graph: StoredGraph, old_bounds: np.ndarray, old_level: CoarseLevel, shard_index: int
) -> np.ndarray:
    old_aggregates = np.append(old_level.read_aggregates(shard_index), np.int32(NO_AGGREGATE))
    old_rows = graph.read_previous_nodes(shard_index) - np.int32(old_bounds[shard_index])
    return old_aggregates.take(old_rows.view(np.uint32), mode="clip")  # A new node's -1 selects the last.


def _build_temporary(graph: Graph, options: HierarchyOptions) -> list[CoarseLevel]:
    with track_phase("coarsen"):
        if graph.path is None or graph.n_edges <= _MAX_IN_MEMORY_EDGES:
            return build_hierarchy(graph, options=options)
        directory = tempfile.mkdtemp(prefix="measureprop-")
        weakref.finalize(graph, shutil.rmtree, directory, ignore_errors=True)
        return build_hierarchy(graph, StoredLevelWriter(directory, directory, durable=False), options=options)
