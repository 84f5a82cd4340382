"""The vectors attached to a graph, in memory or in its store, which `predict` searches for neighbors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import select_text
from measureprop.io.storage import files
from measureprop.io.storage.manifest import read_manifest
from measureprop.io.storage.transaction import GRAPH_FORMAT_VERSION, GRAPH_KIND
from measureprop.neighbors.graphs import VectorGraphIndex
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import Points, split_rows
from measureprop.neighbors.store import StoredCells, open_vectors, write_vectors

VECTORS_DIRECTORY = "vectors"


@dataclass(frozen=True)
class FittedVectors:
    """The ``vectors`` attribute of an in-memory graph."""

    points: Points
    index: VectorGraphIndex
    columns: list[str] | None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Pickle as None: workers do not need the vectors.


def copy_fitted_vectors(graph: Graph, shards_directory: str) -> None:
    """Copy the vectors of `graph`, if it has any, into another store's `shards_directory`."""
    target = files.join_path(shards_directory, VECTORS_DIRECTORY)
    if (fitted := getattr(graph, "vectors", None)) is not None:
        write_vectors(target, fitted.points, fitted.index.options, fitted.columns)
    elif graph.path is not None and files.path_exists(directory := _get_directory(graph)):
        _copy_tree(directory, target)


def _copy_tree(source: str, target: str) -> None:
    """Copy a file or a directory. A manifest sorts after its arrays, so it is written last."""
    for name in (names := files.list_names(source)):
        _copy_tree(files.join_path(source, name), files.join_path(target, name))
    if not names:
        files.write_file(target, files.read_file(source), durable=True)


def open_fitted_vectors(graph: Graph) -> tuple[VectorGraphIndex | StoredCells, list[str] | None]:
    """Return an index of the vectors that `graph` was built from, and their feature names."""
    if (fitted := getattr(graph, "vectors", None)) is not None:
        return fitted.index, fitted.columns
    if (stored := _open_stored_vectors(graph)) is None:
        raise InputError(
            "The run's graph has no vectors to search for neighbors. Build it with "
            f"{select_text('Vectors', '--vectors')}."
        )
    points, options, columns = stored
    return points if isinstance(points, StoredCells) else VectorGraphIndex(points, options), columns


def read_fitted_blocks(
    graph: Graph, block_bytes: int
) -> tuple[np.ndarray, Callable[[], Iterator[Points]]] | None:
    """Return the input row of each of the graph's vectors, and a function that yields them in blocks.

    The vectors of `StoredCells` are coordinates. Returns None for a graph without vectors or of distances.
    """
    fitted = getattr(graph, "vectors", None)
    stored = _open_stored_vectors(graph) if fitted is None else (fitted.points, fitted.index.options, None)
    if stored is None or stored[1].metric == "precomputed":
        return None
    vectors = stored[0]
    if not isinstance(vectors, StoredCells):
        return np.arange(graph.n_nodes), partial(_split_points, vectors, block_bytes)
    partitions = range(len(vectors.entries))

    def read_blocks() -> Iterator[Points]:
        for index in partitions:
            yield from _split_points(vectors.read_partition_array(index, "points"), block_bytes)

    return np.concatenate([vectors.read_partition_array(index, "rows") for index in partitions]), read_blocks


def _split_points(points: Points, block_bytes: int) -> Iterator[Points]:
    block_rows = block_bytes * points.shape[0] // max(8 * points.size, 1)
    return (points[rows] for rows in split_rows(points.shape[0], block_rows))


def _open_stored_vectors(
    graph: Graph,
) -> tuple[Points | StoredCells, NeighborOptions, list[str] | None] | None:
    if graph.path is None or not files.path_exists(directory := _get_directory(graph)):
        return None
    stored = open_vectors(directory)
    if stored[0].shape[0] != graph.n_nodes:
        raise InputError(f"{directory} holds the vectors of another graph. Build the graph again.")
    return stored


def _get_directory(graph: Graph) -> str:
    assert graph.path is not None
    manifest = read_manifest(graph.path, GRAPH_KIND, GRAPH_FORMAT_VERSION)
    return files.join_path(graph.path, manifest["folder"], VECTORS_DIRECTORY)
