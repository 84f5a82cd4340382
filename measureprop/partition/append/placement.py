"""Appending, stage 2: number the nodes, and decide whether the graph must be ordered again.

The old nodes keep their order. Each new node is inserted after an *anchor*: its most strongly connected old
neighbor or, if it has none, the anchor of a new neighbor.
"""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

import numpy as np

from measureprop.core.csr import EdgeArrays
from measureprop.core.parallel import accumulate_in_place, map_slices, take_values
from measureprop.core.threads import map_on_threads
from measureprop.io.storage.graph_store import StoredGraph

_MAX_ANCHOR_HOPS = 4  # New nodes that are farther from every old node follow the last old node.
_MAX_LOCAL_SPAN = 2**12  # The distance between two node numbers up to which their edge counts as local.
_MAX_NONLOCAL_FRACTION = 0.1
_MAX_SHARD_GROWTH = 2


class Drift(TypedDict):
    """How a graph has changed since it was last ordered. It is stored in the report."""

    nonlocal_edges: int  # Appended stored edges that span more than `_MAX_LOCAL_SPAN` nodes.
    initial_shard_work: int  # The largest shard's edges plus rows, after the ordering.


class Insertions(NamedTuple):
    """The anchors of the new nodes, ascending."""

    anchors: np.ndarray  # int64

    def renumber_old_nodes(self, old_nodes: np.ndarray) -> np.ndarray:
        """Return the numbers that old nodes, or bounds between them, have after the insertions."""
        return old_nodes + self.anchors.searchsorted(old_nodes)

    def get_new_nodes(self) -> np.ndarray:
        """Return the numbers of the new nodes, ascending."""
        return self.anchors + np.arange(1, len(self.anchors) + 1)


def insert_new_nodes(
    old_nodes: np.ndarray, n_old_nodes: int, read_edges: Callable[[int], EdgeArrays], n_chunks: int
) -> tuple[Insertions, np.ndarray]:
    """Return the insertions and each row's node. `old_nodes`, from `find_old_nodes`, is overwritten."""
    new_rows = np.concatenate(
        map_slices(lambda span: span.start + np.flatnonzero(old_nodes[span] < 0), len(old_nodes))
    )
    old_nodes[new_rows] = n_old_nodes + np.arange(len(new_rows))
    anchors = _choose_anchors(old_nodes, n_old_nodes, read_edges, n_chunks)
    order = np.argsort(anchors, kind="stable")
    insertions = Insertions(anchors[order])
    nodes = np.ones(len(old_nodes) + 1, np.int32)
    nodes[0] = 0
    np.add.at(nodes, insertions.anchors + 1, np.int32(1))
    accumulate_in_place(nodes)
    nodes[n_old_nodes + order] = insertions.get_new_nodes()
    return insertions, take_values(nodes, old_nodes, out=old_nodes)


def _choose_anchors(
    node_of_row: np.ndarray, n_old_nodes: int, read_edges: Callable[[int], EdgeArrays], n_chunks: int
) -> np.ndarray:
    """Return each new node's anchor. In `node_of_row` the new nodes follow the old ones."""
    anchors = np.full(len(node_of_row) - n_old_nodes, -1, np.int64)
    for _ in range(_MAX_ANCHOR_HOPS):
        if (anchors >= 0).all():
            break
        candidates = np.full_like(anchors, -1)  # The weight's bits, then the anchor: the maximum is the best.
        for sources, targets, weights in map(read_edges, range(n_chunks)):
            endpoints = [take_values(node_of_row, rows) for rows in (sources, targets)]
            for nodes, neighbors in (endpoints, endpoints[::-1]):
                edges = np.flatnonzero(nodes >= n_old_nodes)
                keys = neighbors[edges].astype(np.int64)
                is_new = keys >= n_old_nodes
                keys[is_new] = anchors[keys[is_new] - n_old_nodes]  # -1 stays negative below.
                if weights is not None:
                    keys |= weights[edges].astype(np.float64).view(np.int64) >> 32 << 32
                np.maximum.at(candidates, nodes[edges] - n_old_nodes, keys)
        anchors = np.where((anchors < 0) & (candidates >= 0), candidates & (2**32 - 1), anchors)
    return np.where(anchors < 0, n_old_nodes - 1, anchors)


def measure_drift(
    store: StoredGraph, bounds: np.ndarray, read_edges: Callable[[int], EdgeArrays], n_chunks: int
) -> tuple[Drift, int]:
    """Return the drift with the new edges, given as nodes, and the largest shard's work."""

    def count_chunk(chunk_index: int) -> tuple[int, np.ndarray]:
        sources, targets, _ = read_edges(chunk_index)
        n_nonlocal = np.count_nonzero(np.abs(sources.astype(np.int64) - targets) > _MAX_LOCAL_SPAN)
        return int(n_nonlocal), np.diff(np.sort(np.concatenate([sources, targets])).searchsorted(bounds))

    nonlocal_counts, entry_counts = zip(*map_on_threads(count_chunk, range(n_chunks)), strict=True)
    stored_edges = store.edge_counts.sum(axis=0)
    initial_work = int((stored_edges + np.diff(store.bounds)).max())
    drift: Drift = store.report.get("drift", Drift(nonlocal_edges=0, initial_shard_work=initial_work))
    n_nonlocal = drift["nonlocal_edges"] + sum(nonlocal_counts) * (1 if store.directed else 2)
    max_work = int((stored_edges + np.diff(bounds) + sum(entry_counts)).max())
    return Drift(nonlocal_edges=n_nonlocal, initial_shard_work=drift["initial_shard_work"]), max_work


def needs_ordering(store: StoredGraph, drift: Drift, max_work: int) -> bool:
    """Return whether the locality or the shards' balance has decayed enough to order the graph again."""
    has_decayed = drift["nonlocal_edges"] > _MAX_NONLOCAL_FRACTION * store.n_edges
    return has_decayed or max_work > _MAX_SHARD_GROWTH * drift["initial_shard_work"]
