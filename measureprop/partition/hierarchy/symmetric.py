"""The undirected graph whose Laplacian a hierarchy coarsens."""

import numpy as np

from measureprop.core.csr import CsrRows, group_edges
from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import Topology
from measureprop.partition.ghosts import compute_global_columns, localize_columns


class SymmetricView(Topology):
    """The weights ``s_i s_j (w_ij + w_ji) / 2`` of `graph`, where ``s = degree ** -degree_power``.

    A nonzero `degree_power` takes 4 bytes per node. `edge_counts` and `ghost_counts` are upper bounds.
    """

    weighted = True

    def __init__(self, graph: Topology, degree_power: float) -> None:
        self._graph, self.bounds, self.path = graph, graph.bounds, graph.path
        self.edge_counts = graph.edge_counts.sum(axis=0, keepdims=True)
        self.ghost_counts = graph.ghost_counts.sum(axis=0, keepdims=True)
        self._scale: np.ndarray | None = None
        if degree_power:
            degrees = np.concatenate(map_on_threads(self._compute_degrees, range(graph.n_shards)))
            self._scale = np.where(degrees > 0, degrees, 1) ** -degree_power

    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        shard = self._graph.read_shard(shard_index)
        rows, columns, weights = _list_edges(shard)
        if self._graph.directed:
            reverse_edges = _list_edges(self._graph.read_shard(shard_index, True))
            rows, columns, weights = map(
                np.concatenate, zip((rows, columns, weights), reverse_edges, strict=True)
            )
            weights /= 2
        if self._scale is not None:
            weights = weights * self._scale[shard.start + rows] * self._scale[columns]
        return localize_columns(
            shard.start, shard.stop, *group_edges(shard.n_rows, rows, columns, weights, False)
        )

    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        return np.union1d(self._graph.read_ghosts(shard_index), self._graph.read_ghosts(shard_index, True))

    def _compute_degrees(self, shard_index: int) -> np.ndarray:
        shard = self.read_shard(shard_index)
        rows, _, weights = _list_edges(shard)
        return np.bincount(rows, weights, shard.n_rows).astype(np.float32)


def _list_edges(shard: Shard) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each edge's row in `shard`, its target node, and its float32 weight."""
    weights = np.ones(len(shard.indices)) if shard.weights is None else shard.weights
    rows = CsrRows(shard.indptr, shard.indices, None).expand_row_indices()
    return rows, compute_global_columns(shard), weights.astype(np.float32, copy=False)
