"""The entry point of the orderings, and the heuristic behind "auto"."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from measureprop.core.threads import map_on_threads
from measureprop.ordering.blocks import (
    REQUESTED_REASON,
    Block,
    BlockedPattern,
    MapFunction,
    Ordering,
    invert_permutation,
)
from measureprop.ordering.greedy import compute_greedy_order
from measureprop.ordering.metrics import compute_cut_fraction, estimate_miss_rate, sample_edges
from measureprop.ordering.multilevel.order import compute_cluster_order
from measureprop.ordering.rcm import compute_rcm_order

_MAX_CACHED_NODES = 2**20 // 40  # A field of ten classes fills 1 MiB.
_MAX_UNORDERED_NODES = 1024
_MAX_LOCAL_MISS_RATE = 0.4
_MAX_LOCAL_CUT_FRACTION = 0.03
# Miss rate after reordering over that before. Copying the edges costs about 2 iterations of 30.
_MAX_MISS_RATIO = 0.93
_MAX_CUT_RATIO = 0.9  # Cut fraction after reordering over that before.


def compute_ordering(
    blocks: BlockedPattern,
    method: str = "auto",
    *,
    sharded: bool = True,
    map_function: MapFunction = map_on_threads,
    scratch_directory: str | Path | None = None,
) -> Ordering:
    """Order a graph's nodes. The result is independent of `map_function` and the thread count.

    Parameters
    ----------
    method : {"auto", "cluster", "rcm", "greedy", "none"}
        "cluster" streams the blocks. "rcm" and "greedy" load the full pattern, so "auto" selects
        neither unless it is already in memory.
    sharded : bool
        Whether the graph will be split into shards, so that ghosts matter.
    map_function : callable
        Runs the per-block tasks. See `MapFunction`.
    scratch_directory : path, optional
        A shared directory for per-node arrays. Required only if `map_function` uses other processes.
    """
    if method == "rcm":
        return compute_rcm_order(blocks)
    if method == "greedy":
        return compute_greedy_order(blocks)
    if method == "cluster":
        return compute_cluster_order(blocks, map_function, scratch_directory)
    if method == "none":
        return _keep_input_order(blocks, REQUESTED_REASON)
    if blocks.n_nodes <= (_MAX_UNORDERED_NODES if sharded else _MAX_CACHED_NODES):
        return _keep_input_order(blocks, "the fields fit the cache")
    if sharded or blocks.resident_rows is None:
        return _order_for_shards(blocks, map_function, scratch_directory)
    return _order_for_cache(blocks, blocks.resident_rows)


def _keep_input_order(blocks: BlockedPattern, reason: str, components: np.ndarray | None = None) -> Ordering:
    return Ordering(np.arange(blocks.n_nodes, dtype=np.int32), "none", (), components, reason)


def _order_for_cache(blocks: BlockedPattern, all_rows: Block) -> Ordering:
    """Order for one shard. RCM costs about as much as finding components; the edge copy is the real cost."""
    input_rate = estimate_miss_rate(all_rows)
    if input_rate <= _MAX_LOCAL_MISS_RATE:
        return _keep_input_order(blocks, "the input order is local already")
    ordering = compute_rcm_order(blocks)
    rate = estimate_miss_rate(all_rows, ordering.old_of_new)
    if rate <= _MAX_MISS_RATIO * input_rate:
        return replace(ordering, reason=f"edges that miss the cache fall from {input_rate:.0%} to {rate:.0%}")
    return _keep_input_order(blocks, "reordering saves few cache misses", ordering.components)


def _order_for_shards(
    blocks: BlockedPattern, map_function: MapFunction, scratch_directory: str | Path | None
) -> Ordering:
    endpoints = sample_edges(blocks)
    input_cut = compute_cut_fraction(endpoints, blocks.n_nodes)
    block = blocks.resident_rows or blocks.read_block(blocks.n_blocks // 2)
    is_local = estimate_miss_rate(block) <= _MAX_LOCAL_MISS_RATE
    del block
    if is_local and input_cut <= _MAX_LOCAL_CUT_FRACTION:
        return _keep_input_order(blocks, "the input order is local already")
    ordering = compute_cluster_order(blocks, map_function, scratch_directory)
    cluster_cut = compute_cut_fraction(invert_permutation(ordering.old_of_new)[endpoints], blocks.n_nodes)
    if cluster_cut > _MAX_CUT_RATIO * input_cut and (is_local or cluster_cut > 0.5):
        return _keep_input_order(blocks, "reordering saves few ghosts")
    return replace(ordering, reason=f"edges between shards go from {input_cut:.0%} to {cluster_cut:.0%}")
