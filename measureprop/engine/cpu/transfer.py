"""The edges between two consecutive levels, over which a sweep restricts or prolongs a field.

Restriction gathers over the edges from each aggregate to its members, and prolongation over the edge from
each node to its aggregate. All have weight 1, and none leaves its shard.
"""

import numpy as np

from measureprop.core.topology import NO_AGGREGATE, CoarseLevel
from measureprop.engine.cpu.edge_cache import EdgeCache
from measureprop.engine.edges import Edges
from measureprop.jit.decorators import as_read_only
from measureprop.partition.hierarchy.members import list_members


class TransferEdges:
    """The edges between the `coarse` rows of `level` and the `fine` rows, with field rows as columns."""

    def __init__(self, level: CoarseLevel, fine: EdgeCache, coarse: EdgeCache) -> None:
        self._level, self._fine_rows, self._coarse_rows = level, fine.field_rows, coarse.field_rows
        self._cached_edges: dict[tuple[int, bool], tuple[np.ndarray, np.ndarray]] = {}
        self._unit_offsets = np.zeros(1, np.int64)  # The `indptr` of shards with one edge in every row.
        self.apply_plan(np.dtype(np.float32), is_resident=False)

    def apply_plan(self, dtype: np.dtype, is_resident: bool) -> None:
        """Set the weights' `dtype`, and whether the edges are cached."""
        self._weights, self.is_resident = as_read_only(np.ones(1, dtype)), is_resident
        if not is_resident:
            self._cached_edges.clear()

    def get_edges(self, shard_index: int, restricts: bool) -> Edges:
        """Return the edges of a shard's aggregates if `restricts`, and otherwise those of its fine rows."""
        if (arrays := self._cached_edges.get((shard_index, restricts))) is None:
            aggregates = as_read_only(self._level.read_aggregates(shard_index))
            make_arrays = self._list_members if restricts else self._list_aggregates
            indptr, indices = make_arrays(shard_index, aggregates)
            arrays = as_read_only(indptr), as_read_only(indices)
            if self.is_resident:
                self._cached_edges[shard_index, restricts] = arrays
        return Edges(*arrays, self._weights)

    def _list_members(self, shard_index: int, aggregates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._coarse_rows[shard_index]
        return list_members(aggregates, rows.stop - rows.start, self._fine_rows[shard_index].start)

    def _list_aggregates(self, shard_index: int, aggregates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if aggregates.min(initial=0) == NO_AGGREGATE:
            has_aggregate = aggregates != NO_AGGREGATE
            indptr, aggregates = np.concatenate([[0], np.cumsum(has_aggregate)]), aggregates[has_aggregate]
        else:
            if len(indptr := self._unit_offsets) <= len(aggregates):
                max_rows = max(rows.stop - rows.start for rows in self._fine_rows.values())
                indptr = self._unit_offsets = np.arange(max_rows + 1)
            indptr = indptr[: len(aggregates) + 1]
        first_row = self._coarse_rows[shard_index].start
        return indptr, aggregates.view(np.uint32) + np.uint32(first_row)
