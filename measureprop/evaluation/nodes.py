"""Lookup of result columns, scores and edges for a subset of nodes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.gather import gather_values
from measureprop.core.graph import Graph
from measureprop.core.shard import Shard
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.results.result import Result

_CHUNK_VALUES = 2**21
_MIN_CHUNK_ROWS = 2**12  # Each chunk costs the caller one call per class.


@dataclass(frozen=True)
class _ChunkView(ShardView):
    """Some rows of a shard, renumbered from 0, and their `components`."""

    components: np.ndarray = field(kw_only=True)

    def read_components(self) -> np.ndarray:
        return self.components


def gather_column(result: Result, name: str, nodes: np.ndarray) -> np.ndarray:
    """Return the array `name` of ``result.shard_arrays`` at `nodes`."""
    return gather_values(result.graph, lambda shard_index: result.shard_arrays[shard_index][name], nodes)


def iter_scores(result: Result, shard_index: int, rows: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield ``(nodes, classes, scores)`` for chunks of a shard's ascending `rows`. Class -1 is padding."""
    shard_view, components = result.get_shard_view(shard_index), result.graph.read_components(shard_index)
    distributions = shard_view.fields[DISTRIBUTIONS_FIELD]
    chunk_size = max(_CHUNK_VALUES // distributions.shape[1], _MIN_CHUNK_ROWS)
    for start in range(0, len(rows), chunk_size):
        chunk = rows[start : start + chunk_size]
        nodes = chunk + shard_view.start
        # View the chunk as a shard, so that no other row is scored.
        seeds = shard_view.seeds.select_entries(np.isin(shard_view.seeds.node, nodes))
        seeds = replace(seeds, node=np.searchsorted(nodes, seeds.node))
        fields = {DISTRIBUTIONS_FIELD: distributions[chunk]}
        chunk_view = _ChunkView(
            result.graph, shard_index, 0, len(chunk), seeds, fields, components=components[chunk]
        )
        yield nodes, *result.decision.compute_class_scores(chunk_view)


def decode_names(names: pa.Array, codes: np.ndarray) -> pa.Array:
    """Return ``names[codes]``, with null for code -1."""
    padded = pa.concat_arrays([pa.nulls(1, names.type), names])
    return padded.take(from_numpy(codes.astype(np.int64) + 1))


def load_shard_directions(graph: Graph, shard_index: int) -> list[Shard]:
    """Return a shard, and its transpose if `graph` is directed, since labels propagate both ways."""
    return [graph.read_shard(shard_index, bool(transposed)) for transposed in range(1 + graph.directed)]


def gather_edges(shards: list[Shard], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each edge of `rows` as its index in `rows`, its neighbour's global node and its weight."""
    edge_arrays = []
    for shard in shards:
        degree = shard.indptr[rows + 1] - shard.indptr[rows]
        row_index = np.repeat(np.arange(len(rows)), degree)
        edges = np.arange(len(row_index)) + (shard.indptr[rows] - np.cumsum(degree) + degree)[row_index]
        neighbor = shard.indices[edges].astype(np.int64) + shard.start
        is_ghost = neighbor >= shard.stop
        neighbor[is_ghost] = shard.ghosts[neighbor[is_ghost] - shard.stop]
        weight = np.ones(len(edges)) if shard.weights is None else shard.weights[edges].astype(np.float64)
        edge_arrays.append((row_index, neighbor, weight))
    row_index, neighbor, weight = map(np.concatenate, zip(*edge_arrays, strict=True))
    return row_index, neighbor, weight
