"""Random access to per-node data, reading only the shards that contain the requested nodes."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text
from measureprop.core.graph import Graph


def group_by_shard(graph: Graph, nodes: np.ndarray) -> Iterator[tuple[int, slice, np.ndarray]]:
    """Yield ``(shard_index, positions in nodes, local rows)`` per shard with any of the sorted `nodes`."""
    offsets = np.searchsorted(nodes, graph.bounds)
    for shard_index in np.flatnonzero(np.diff(offsets)).tolist():
        positions = slice(offsets[shard_index], offsets[shard_index + 1])
        yield shard_index, positions, nodes[positions] - graph.bounds[shard_index]


def gather_values(graph: Graph, read_values: Callable[[int], np.ndarray], nodes: np.ndarray) -> np.ndarray:
    """Return the values of a sharded array at `nodes`, which may be unsorted."""
    unique_nodes, inverse = np.unique(nodes, return_inverse=True)
    chunks = [read_values(k)[rows] for k, _, rows in group_by_shard(graph, unique_nodes)]
    return np.concatenate(chunks or [read_values(0)[:0]])[inverse]


def gather_ids(graph: Graph, nodes: np.ndarray) -> pa.Array:
    """Return the ids of `nodes`, which may be unsorted."""
    unique_nodes, inverse = np.unique(nodes, return_inverse=True)
    chunks = [graph.read_ids(k).take(from_numpy(rows)) for k, _, rows in group_by_shard(graph, unique_nodes)]
    return pa.concat_arrays(chunks or [graph.read_ids(0)[:0]]).take(from_numpy(inverse))


def gather_type_column(graph: Graph, nodes: np.ndarray) -> dict[str, pa.Array]:
    """Return the table column ``node_type`` of `nodes`, or no column if `graph` is untyped."""
    if not graph.node_types:
        return {}
    type_codes = gather_values(graph, graph.read_type_codes, nodes)
    return {"node_type": from_text(list(graph.node_types)).take(from_numpy(type_codes))}


def list_example_ids(graph: Graph, count: int) -> list[str | int]:
    """Return up to `count` ids of `graph`, for an error message."""
    return next(ids for ids in map(graph.read_ids, range(graph.n_shards)) if len(ids))[:count].to_pylist()
