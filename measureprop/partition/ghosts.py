"""Conversion between global columns and a shard's local columns, which index its rows and then its ghosts.

The cost depends only on the shard's edges, not on the size of the graph.
"""

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.shard import Shard


def localize_columns(
    start: int, stop: int, indptr: np.ndarray, global_columns: np.ndarray, weights: np.ndarray | None
) -> Shard:
    """Return the shard of rows ``start:stop``. `indptr` starts at 0, and `global_columns` holds nodes.

    The inputs are not modified. Takes 4 bytes per edge, and up to 16 per edge that leaves the shard.
    """
    # Lazy: `measureprop info` does not need numba.
    from measureprop.jit.decorators import as_read_only
    from measureprop.partition.ghost_kernels import collect_ghost_edges, number_ghosts

    if len(global_columns) >= 2**32:
        raise InputError(
            f"A shard of {len(global_columns):,} edges is too large. Increase {name_option('shards')}."
        )
    start, stop = int(start), int(stop)
    local, pairs = np.empty(len(global_columns), np.uint32), np.empty(len(global_columns) + 1, np.int64)
    pairs = pairs[: collect_ghost_edges(start, stop, as_read_only(global_columns, np.uint32), local, pairs)]
    # One sort of (column, edge) pairs both finds the distinct ghosts and ranks every edge among them.
    pairs.sort()
    ghosts = pairs[: number_ghosts(stop - start, pairs, local)].copy()
    return Shard(start, stop, indptr.astype(np.int64, copy=False), local, weights, ghosts)


def compute_global_columns(shard: Shard) -> np.ndarray:
    """Return each edge's target node as uint32: the inverse of `localize_columns`."""
    if len(shard.ghosts) == 0:
        return shard.indices + np.uint32(shard.start) if shard.start else shard.indices
    node_of_local = np.concatenate([np.arange(shard.start, shard.stop), shard.ghosts]).astype(np.uint32)
    return node_of_local[shard.indices]
