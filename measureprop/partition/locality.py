"""Quality metrics of a graph's ordering and shards. Each function reads one shard at a time."""

from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.shard import Shard
from measureprop.ordering.blocks import Block
from measureprop.ordering.metrics import estimate_miss_rate
from measureprop.partition.ghosts import compute_global_columns

_SAMPLED_SHARDS = 16
_SAMPLED_SPANS = 2**16


def compute_locality_statistics(graph: Graph) -> dict[str, Any]:
    """Return locality, ghost and balance statistics, as JSON values.

    Returns
    -------
    dict
        ``ghost_rows`` and ``ghost_rows_per_node``: the rows that shards read from one another in a
        sweep. ``imbalance``: the maximum work (edges plus rows) of a shard over the mean.
        ``crossing_share``: the fraction of edges that leave their shard. ``median_span``: the median
        distance between an edge's node numbers. ``miss_share``: see `estimate_miss_rate`. The last
        three are estimated from at most 16 evenly spaced shards.
    """
    work = graph.edge_counts.sum(axis=0) + np.diff(graph.bounds)
    nonempty = np.flatnonzero(graph.edge_counts[0])
    sampled = nonempty[:: -(-len(nonempty) // _SAMPLED_SHARDS)]
    n_edges = int(graph.edge_counts[0, sampled].sum())
    spans, n_cut_edges, misses = [], 0, 0.0
    for shard in map(graph.read_shard, sampled.tolist()):
        columns = compute_global_columns(shard)
        edges = np.arange(0, len(columns), max(n_edges // _SAMPLED_SPANS, 1))
        spans.append(np.abs(shard.start + np.searchsorted(shard.indptr, edges, "right") - 1 - columns[edges]))
        n_cut_edges += int(np.count_nonzero(shard.indices >= shard.n_rows))
        misses += len(columns) * estimate_miss_rate(Block(shard.start, shard.stop, shard.indptr, columns))
    ghost_rows = int(graph.ghost_counts[0].sum())
    return {
        "ghost_rows": ghost_rows,
        "ghost_rows_per_node": ghost_rows / graph.n_nodes,
        "imbalance": float(work.max() / work.mean()),
        "crossing_share": n_cut_edges / n_edges,
        "median_span": int(np.median(np.concatenate(spans))),
        "miss_share": float(misses / n_edges),
    }


def compute_adjacency_histograms(graph: Graph, bins: int = 256) -> tuple[np.ndarray, np.ndarray]:
    """Return 2-D histograms of the stored edges, in input order and in node order.

    Both are (b, b) int64, where ``b = min(bins, n_nodes, 4096)``. Takes 2 bytes per node.
    """
    bins = min(bins, graph.n_nodes, 2**12)

    def compute_bins(nodes: np.ndarray) -> np.ndarray:
        return (nodes.astype(np.int64) * bins // graph.n_nodes).astype(np.uint16)

    input_bins = np.concatenate([compute_bins(graph.read_input_rows(k)) for k in range(graph.n_shards)])
    input_histogram, ordered_histogram = np.zeros((2, bins, bins), np.int64)
    for shard in map(graph.read_shard, range(graph.n_shards)):
        nodes = np.concatenate([np.arange(shard.start, shard.stop), shard.ghosts])
        input_histogram += _count_edges_per_cell(shard, input_bins[nodes], bins)
        ordered_histogram += _count_edges_per_cell(shard, compute_bins(nodes), bins)
    return input_histogram, ordered_histogram


def _count_edges_per_cell(shard: Shard, bin_of_local: np.ndarray, bins: int) -> np.ndarray:
    cells = np.repeat(bin_of_local[: shard.n_rows].astype(np.int64) * bins, np.diff(shard.indptr))
    cells += bin_of_local[shard.indices]
    return np.bincount(cells, minlength=bins * bins).reshape(bins, bins)
