"""The edges of a range of shards, with their columns renumbered as rows of the fields.

The fields have a row for each node of the range, followed by one for each *ghost*, a node of another
process that the range reads. Shards of one process therefore read one another's rows in place.
"""

import numpy as np

from measureprop.core.topology import Topology
from measureprop.engine.edges import Edges
from measureprop.jit.decorators import as_read_only, kernel


class EdgeCache:
    """The edges of `shards`, which own the nodes ``start:stop`` and also read the nodes `ghosts`."""

    def __init__(self, graph: Topology, shards: range) -> None:
        self._graph, self._shards = graph, shards
        self.start, self.stop = int(graph.bounds[shards.start]), int(graph.bounds[shards.stop])
        offsets = (graph.bounds - self.start).tolist()
        self.field_rows = {shard: slice(offsets[shard], offsets[shard + 1]) for shard in shards}
        self.ghosts = self._find_ghosts()
        self._resident_edges: dict[tuple[int, bool], Edges] = {}
        self._ghost_rows: dict[tuple[int, bool], np.ndarray] = {}
        self._dtype = np.dtype(np.float32)
        self.apply_plan(self._dtype, 0)

    def apply_plan(self, dtype: np.dtype, n_resident: int) -> None:
        """Set the weights' `dtype`, and cache the edges of the first `n_resident` shards only."""
        self._resident_shards = self._shards[:n_resident]
        self._resident_edges = {
            key: edges
            for key, edges in self._resident_edges.items()
            if dtype == self._dtype and key[0] in self._resident_shards
        }
        self._dtype = dtype

    def get_ghost_rows(self, shard_index: int, transposed: bool) -> np.ndarray:
        """Return the field row of each ghost of a shard."""
        if (rows := self._ghost_rows.get((shard_index, transposed))) is not None:
            return rows
        nodes = self._graph.read_ghosts(shard_index, transposed)
        rows = (nodes - self.start).astype(np.uint32)
        if len(self.ghosts):  # Only the binary search is expensive enough to cache.
            is_remote = (nodes < self.start) | (nodes >= self.stop)
            rows[is_remote] = self.stop - self.start + np.searchsorted(self.ghosts, nodes[is_remote])
            self._ghost_rows[shard_index, transposed] = rows
        return rows

    def read_local_edges(self, shard_index: int, transposed: bool) -> Edges:
        """Return a shard's edges with its local column indices."""
        return Edges.from_shard(self._graph.read_shard(shard_index, transposed), self._dtype)

    def get_edges(self, shard_index: int, transposed: bool) -> Edges:
        """Return a shard's edges with field rows as column indices."""
        if (edges := self._resident_edges.get((shard_index, transposed))) is not None:
            return edges
        edges = self.read_local_edges(shard_index, transposed)
        # Otherwise the two numberings are equal.
        if len(self._shards) > 1 or (self._graph.directed and len(self.ghosts)):
            rows, indices = self.field_rows[shard_index], np.empty(len(edges.indices), np.uint32)
            ghost_rows = self.get_ghost_rows(shard_index, transposed)
            _renumber_columns(edges.indices, rows.stop - rows.start, rows.start, ghost_rows, indices)
            edges = edges._replace(indices=as_read_only(indices))
        if shard_index in self._resident_shards:
            self._resident_edges[shard_index, transposed] = edges
        return edges

    def _find_ghosts(self) -> np.ndarray:
        graph = self._graph
        if len(self._shards) == graph.n_shards:
            return np.zeros(0, np.int64)
        is_read = np.zeros(graph.n_nodes, bool)  # Only the pages that contain a ghost use memory.
        for shard_index in self._shards:
            for transposed in (False, True) if graph.directed else (False,):
                is_read[graph.read_ghosts(shard_index, transposed)] = True
        lower, upper = np.flatnonzero(is_read[: self.start]), np.flatnonzero(is_read[self.stop :]) + self.stop
        return np.concatenate([lower, upper])


@kernel
def _renumber_columns(
    columns: np.ndarray, n_rows: int, offset: int, ghost_rows: np.ndarray, out: np.ndarray
) -> None:
    count, first_row = np.uint32(n_rows), np.uint32(offset)
    for edge in range(len(columns)):
        column = columns[edge]
        out[edge] = np.uint32(column + first_row) if column < count else ghost_rows[np.uint32(column - count)]
