"""Splitting the nodes into ranges of equal work. One unit of work is one edge or one row."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from measureprop.core.limits import MAX_SHARDS

# How far a bound may move to reach a cluster boundary, as a fraction of a shard's work.
_CUT_TOLERANCE = 0.03


def choose_shard_work(total_work: int) -> float:
    """Return the default work of a shard: 2^21 units, growing to 2^23 at 10^9 stored edges."""
    return min(max(math.sqrt(total_work * 2**16), 2**21), 2**23)


def choose_shard_count(n_nodes: int, n_edges: int) -> int:
    """Return a count that gives a shard about the work of `choose_shard_work`.

    The count is a power of two, because the cluster ordering uses recursive bisection.
    """
    work = max(n_nodes + n_edges, 1)
    return min(2 ** max(round(math.log2(work / choose_shard_work(work))), 0), MAX_SHARDS)


def compute_shard_bounds(
    indptr: np.ndarray, n_shards: int, boundaries: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """Return the bounds of `n_shards` ranges of nearly equal work, as (n_shards + 1,) int64.

    Parameters
    ----------
    indptr : (n_nodes + 1,) int64
        The cumulative sum of the degrees in the new order, starting at 0.
    boundaries : sequence of arrays
        `Ordering.boundaries`. A bound snaps to the coarsest boundary within `_CUT_TOLERANCE`.
    """
    n_nodes = len(indptr) - 1

    def get_cumulative_work(node: int) -> int:
        return int(indptr[node]) + int(node)

    def find_nearest(nodes: Sequence[int] | np.ndarray, target: float) -> int:
        index = bisect.bisect_left(nodes, target, key=get_cumulative_work)
        candidates = nodes[max(index - 1, 0) : index + 1]
        return int(min(candidates, key=lambda node: abs(get_cumulative_work(node) - target)))

    bounds, total = [0], get_cumulative_work(n_nodes)
    for n_remaining in range(n_shards, 1, -1):
        # Dividing the remaining work, not the total, spreads a hub's excess over the later shards.
        start = bounds[-1]
        shard_work = (total - get_cumulative_work(start)) / n_remaining
        target = get_cumulative_work(start) + shard_work
        cuts = (find_nearest(level, target) for level in boundaries if len(level))
        tolerance = _CUT_TOLERANCE * shard_work
        cut = next((cut for cut in cuts if abs(get_cumulative_work(cut) - target) <= tolerance), None)
        bounds.append(cut or find_nearest(range(min(start + 1, n_nodes), n_nodes + 1), target))
    return np.array([*bounds, n_nodes], np.int64)
