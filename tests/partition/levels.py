"""The arrays of a graph or of a coarse level as scipy matrices."""

import numpy as np
import scipy.sparse as sp

from measureprop.partition.ghosts import compute_global_columns


def read_matrix(topology):
    blocks = []
    for shard in map(topology.read_shard, range(topology.n_shards)):
        weights = np.ones(len(shard.indices)) if shard.weights is None else shard.weights.astype(float)
        blocks.append(
            sp.csr_array(
                (weights, compute_global_columns(shard), shard.indptr), (shard.n_rows, topology.n_nodes)
            )
        )
    return sp.vstack(blocks, format="csr")


def read_prolongation(level):
    """Return the 0/1 matrix with a row per finer node and a column per aggregate."""
    shards = [level.read_aggregates(k) for k in range(level.n_shards)]
    aggregates = np.concatenate(
        [np.where(rows < 0, -1, rows + start) for rows, start in zip(shards, level.bounds, strict=False)]
    )
    rows = np.flatnonzero(aggregates >= 0)
    return sp.csr_array((np.ones(len(rows)), (rows, aggregates[rows])), (len(aggregates), level.n_nodes))
