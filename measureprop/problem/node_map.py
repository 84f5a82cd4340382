"""The correspondence between the nodes of a graph and those of an earlier version of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.gather import gather_ids, gather_values
from measureprop.core.graph import Graph
from measureprop.core.node_values import NodeValues
from measureprop.io.storage.graph_store import StoredGraph


@dataclass(frozen=True, eq=False)
class LazyShards(Sequence[np.ndarray]):
    """The arrays ``read_shard(0)`` to ``read_shard(n_shards - 1)``, computed on each access."""

    read_shard: Callable[[int], np.ndarray]
    n_shards: int

    def __len__(self) -> int:
        return self.n_shards

    def __getitem__(self, shard_index: Any) -> Any:
        return self.read_shard(range(self.n_shards)[shard_index])


@dataclass(frozen=True, eq=False)
class NodeMap:
    """For each node of the new graph, its old node or -1. `old_nodes` is None if the graphs are identical."""

    old_bounds: np.ndarray
    bounds: np.ndarray
    old_nodes: NodeValues | None

    def count_shared_nodes(self) -> int:
        """Return the number of nodes that are in both graphs."""
        if self.old_nodes is None:
            return int(self.bounds[-1])
        return sum(int(np.count_nonzero(old_nodes >= 0)) for old_nodes in self.old_nodes.shards)

    def find_new_nodes(self, old_nodes: np.ndarray) -> np.ndarray:
        """Return the new node of each of `old_nodes`, or -1."""
        if self.old_nodes is None:
            return old_nodes
        unique_nodes, inverse = np.unique(old_nodes, return_inverse=True)
        is_selected = np.zeros(self.old_bounds[-1] + 1, bool)  # 1 byte per node. The last entry is for -1.
        is_selected[unique_nodes] = True
        new_nodes = np.full(len(unique_nodes), -1)
        for start, shard_nodes in zip(self.bounds, self.old_nodes.shards, strict=False):
            rows = np.flatnonzero(is_selected[shard_nodes])
            new_nodes[unique_nodes.searchsorted(shard_nodes[rows])] = start + rows
        return new_nodes[inverse]

    def move_values(self, values: NodeValues, fill_value: Any) -> NodeValues:
        """Return the old graph's `values` for the new graph, read on access. New nodes get `fill_value`."""
        if self.old_nodes is None:
            return values
        return NodeValues(LazyShards(partial(self._gather_rows, values, fill_value), len(self.bounds) - 1))

    def _gather_rows(self, values: NodeValues, fill_value: Any, shard_index: int) -> np.ndarray:
        assert self.old_nodes is not None
        old_nodes = self.old_nodes.read_rows(shard_index)
        owners = self.old_bounds.searchsorted(old_nodes, "right") - 1
        rows = None
        for owner in np.flatnonzero(np.bincount(owners + 1)[1:]).tolist() or [0]:
            old_rows, indices = values.read_rows(owner), np.flatnonzero(owners == owner)
            if rows is None:
                rows = np.empty((len(old_nodes), *old_rows.shape[1:]), old_rows.dtype)
                rows[owners < 0] = fill_value
            rows[indices] = old_rows.take(old_nodes[indices] - self.old_bounds[owner], axis=0)
        assert rows is not None
        return rows


def match_graphs(old_graph: Graph, graph: Graph) -> NodeMap:
    """Match nodes by the map that an appended store holds, and otherwise by a join on their ids."""
    if old_graph is graph or (old_graph.path and graph.path and old_graph.digest == graph.digest):
        return NodeMap(old_graph.bounds, graph.bounds, None)
    if (
        isinstance(graph, StoredGraph)
        and old_graph.path
        and graph.report.get("appended_to") == old_graph.digest
    ):
        old_nodes = NodeValues(LazyShards(graph.read_previous_nodes, graph.n_shards))
    else:
        old_nodes = NodeValues(
            np.split(lookup_graph_nodes(old_graph, graph).astype(np.int32), graph.bounds[1:-1])
        )
    return NodeMap(old_graph.bounds, graph.bounds, old_nodes)


def lookup_graph_nodes(graph: Graph, old_graph: Graph, old_nodes: np.ndarray | None = None) -> np.ndarray:
    """Return the node of `graph` with the type and id of each of `old_nodes` (by default, all), or -1."""
    if bool(graph.node_types) != bool(old_graph.node_types):
        raise InputError(
            "Only one of the earlier run's graph and this graph has node types. Start a new run."
        )
    if old_nodes is None:
        ids = pa.concat_arrays(list(map(old_graph.read_ids, range(old_graph.n_shards))))
    else:
        ids = gather_ids(old_graph, old_nodes)
    if not graph.node_types:
        return graph.lookup_nodes(ids)
    names = list(graph.node_types)
    new_of_old = np.array([names.index(name) if name in names else -1 for name in old_graph.node_types])
    old_nodes = np.arange(old_graph.n_nodes) if old_nodes is None else old_nodes
    type_codes = new_of_old[gather_values(old_graph, old_graph.read_type_codes, old_nodes)]
    return np.where(type_codes < 0, -1, graph.lookup_nodes(ids, np.maximum(type_codes, 0)))
