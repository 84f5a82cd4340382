"""A sharded graph as one matrix."""

from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.partition.ghosts import compute_global_columns


def assemble_matrix(graph: Graph) -> Any:
    """Return `graph` as one float64 CSR matrix of the user's weights, indexed by node."""
    import scipy.sparse as sp

    row_blocks = []
    for shard in map(graph.read_shard, range(graph.n_shards)):
        weights = np.ones(len(shard.indices)) if shard.weights is None else shard.weights.astype(np.float64)
        arrays = weights * graph.weight_scale, compute_global_columns(shard).astype(np.int64), shard.indptr
        row_blocks.append(sp.csr_matrix(arrays, shape=(shard.n_rows, graph.n_nodes)))
    return sp.vstack(row_blocks, format="csr").sorted_indices()
