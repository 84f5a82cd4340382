"""Conversion of any graph source (a store, a matrix, vectors or edges) to a `Graph`."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from measureprop.cluster.memory import INTERPRETER_BYTES, get_process_budget
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.graph_objects import NetworkxReader
from measureprop.neighbors.vectors import Vectors
from measureprop.partition.budget import BuildBudget
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.options import BuildOptions
from measureprop.problem.array_graph import ArrayGraph, open_array_graph, reject_table_options

if TYPE_CHECKING:
    from measureprop.io.readers.edges import EdgeReader
    from measureprop.io.storage.transaction import StoreTransaction

_DEFAULT_OPTIONS = BuildOptions()


def load_graph(
    source: Any,
    options: BuildOptions = _DEFAULT_OPTIONS,
    edge_options: EdgeOptions | None = None,
    memory: int | str | None = None,
    client: Any = None,
    **array_options: Any,
) -> Graph:
    """Return the graph of a Graph, a matrix, Vectors, a store's path, or any input of `create_edge_readers`.

    Edges stay in memory if they fit the budget. Otherwise they are built into a temporary store, which
    is deleted with the returned object. `array_options` are those of `open_array_graph`.
    """
    source = open_source(source, edge_options, **array_options)
    if isinstance(source, Vectors):
        from measureprop.problem.vector_graph import build_vector_graph

        return build_vector_graph(source, options, choose_build_budget(memory, client), client)
    if isinstance(source, Graph):
        return reuse_graph(source, options)
    if isinstance(source, ArrayGraph):
        return source.build_graph(options)
    readers = open_edge_readers(source, edge_options, options.directed)
    graph = _build_from_readers(readers, options, memory, client)
    for reader in readers:
        if isinstance(reader, NetworkxReader):
            graph.id_objects = reader.id_objects
    return graph


def _build_from_readers(
    readers: Sequence["EdgeReader"],
    options: BuildOptions,
    memory: int | str | None,
    client: Any,
) -> Graph:
    from measureprop.partition.in_memory.build import build_in_memory

    budget = choose_build_budget(memory, None)
    if (graph := build_in_memory(readers, options, budget.usable_bytes)) is not None:
        return graph
    from measureprop.partition.external.build import build_external
    from measureprop.partition.temporary import build_temporary_graph

    def build_into(target: "StoreTransaction") -> Graph:
        return build_external(readers, target, options, choose_build_budget(memory, client), client)

    return build_temporary_graph(build_into, "edges", budget.total_bytes)


def open_source(source: Any, edge_options: EdgeOptions | None, **array_options: Any) -> Any:
    """Open `source` if it is a store or an `ArrayGraph`, and reject `edge_options` that cannot apply."""
    if not isinstance(edge_options, EdgeOptions | None):
        raise InputError(f"edge_options must be an EdgeOptions, not a {type(edge_options).__name__}.")
    edge_options = edge_options or EdgeOptions()
    source = open_array_graph(_open_path(source), edge_options, **array_options)
    if not isinstance(source, Graph | Vectors):
        return source
    reject_table_options(edge_options)
    if edge_options.node_types and isinstance(source, Graph) and source.node_types:
        raise _make_already_built_error(source, name_option("EdgeOptions.node_types", "none"))
    if not edge_options.unweighted:
        return source
    if isinstance(source, Vectors):
        raise InputError(
            f"A graph of vectors is made unweighted by {name_option('weights', 'unit')}. Pass that instead."
        )
    if source.weighted:
        raise _make_already_built_error(source, name_option("EdgeOptions.unweighted", True))
    return source


def _open_path(source: Any) -> Any:
    """Return the stored graph or saved matrix at the path `source`, or else `source` itself."""
    if not isinstance(source, str | os.PathLike):
        return source
    from measureprop.io.readers.matrices import read_matrix
    from measureprop.io.storage.graph_store import StoredGraph, is_store

    if is_store(source):
        return StoredGraph(source)
    matrix = read_matrix(source)
    return source if matrix is None else matrix


def reuse_graph(graph: Graph, options: BuildOptions) -> Graph:
    """Return a built graph, resharded if it is in memory. Raise InputError if other `options` conflict."""
    if isinstance(graph, MemoryGraph) and options.shards:
        graph = graph.with_shard_count(options.shards)
    actual = {"directed": graph.directed, "shards": graph.n_shards, "ordering": graph.report.get("ordering")}
    for name, requested in dataclasses.asdict(options).items():
        if requested not in (getattr(_DEFAULT_OPTIONS, name), actual.get(name)):
            raise _make_already_built_error(graph, name_option(name, requested))
    return graph


def _make_already_built_error(graph: Graph, option: str) -> InputError:
    return InputError(
        f"{graph.path or 'The graph'} is built already, so {option} cannot apply. "
        "Omit the option, or rebuild the graph from its edges."
    )


def open_edge_readers(
    source: Any, edge_options: EdgeOptions | None, directed: bool
) -> Sequence["EdgeReader"]:
    """Return the readers of `source`. Those that may be readable only once are made rewindable."""
    from measureprop.io.readers.edges import create_edge_readers
    from measureprop.partition.inputs import RewindableReader, get_file_fingerprint

    readers = create_edge_readers(source, edge_options, directed)
    return [
        reader if reader.size_bytes or get_file_fingerprint(reader) else RewindableReader(reader)
        for reader in readers
    ]


def choose_build_budget(memory: int | str | None, client: Any) -> BuildBudget:
    return BuildBudget(get_process_budget(memory, client), INTERPRETER_BYTES)
