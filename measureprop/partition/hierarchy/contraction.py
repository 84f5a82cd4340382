"""Contraction of one shard: the edges between aggregates, summed and without self-loops."""

import numpy as np

from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import NO_AGGREGATE
from measureprop.jit.decorators import kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.partition.hierarchy.aggregation import Aggregation, get_edge_arrays
from measureprop.partition.hierarchy.members import list_members


def contract_shard(
    shard: Shard, aggregation: Aggregation, ghost_aggregates: np.ndarray, first_node: int, row_step: int = 1
) -> Shard:
    """Return the coarse shard of `shard`, which starts at `first_node`.

    `ghost_aggregates` has the coarse node of each ghost. Only one row in `row_step` gets its edges.
    """
    aggregates, groups, row_bounds, aggregate_bounds = aggregation
    n_rows, edges = len(groups), get_edge_arrays(shard)
    ghosts, ghost_columns = np.unique(ghost_aggregates, return_inverse=True)
    if len(ghosts) and ghosts[0] == NO_AGGREGATE:
        ghosts, ghost_columns = ghosts[1:], ghost_columns - 1
    coarse_columns = np.concatenate([aggregates, n_rows + ghost_columns], dtype=np.int32).view(np.uint32)
    row_sizes = np.zeros(n_rows + 1, np.int64)

    def contract_range(index: int) -> tuple[np.ndarray, np.ndarray]:
        start, stop = row_bounds[index : index + 2]
        first_row, stop_row = aggregate_bounds[index : index + 2]
        members = list_members(aggregates[start:stop], stop_row, start)
        max_edges = min(
            int(shard.indptr[stop] - shard.indptr[start]), (stop_row - first_row) * (n_rows + len(ghosts))
        )
        indices, weights = np.empty(max_edges + 2, np.uint32), np.empty(max_edges + 2, np.float32)
        rows, totals = (first_row + -first_row % row_step, row_step), np.zeros(n_rows + len(ghosts))
        size = _sum_edges(*edges, coarse_columns, *members, rows, totals, row_sizes[1:], indices, weights)
        return indices[:size], weights[:size]

    ranges = map_on_threads(contract_range, range(len(row_bounds) - 1))
    indices = np.concatenate([np.zeros(0, np.uint32), *(indices for indices, _ in ranges)])
    weights = np.concatenate([np.zeros(0, np.float32), *(weights for _, weights in ranges)])
    return Shard(
        first_node, first_node + n_rows, np.cumsum(row_sizes), indices, weights, ghosts.astype(np.int64)
    )


@kernel
def _sum_edges(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, coarse_columns: np.ndarray,
    member_offsets: np.ndarray, members: np.ndarray, rows: tuple[int, int], totals: np.ndarray,
    row_sizes: np.ndarray, coarse_indices: np.ndarray, coarse_weights: np.ndarray,
) -> np.int64:  # fmt: skip
    """Write the edges of the coarse `rows` (start, step), and return their count. `totals` is all 0."""
    size, mask, last_member = np.uint64(0), np.uint64(-1 if len(weights) > 1 else 0), len(members) - 1
    for row in range(rows[0], len(member_offsets) - 1, rows[1]):
        row_start, totals[row] = (
            size,
            1,
        )  # A nonzero total marks a column as listed, so this drops self-loops.
        for member in range(member_offsets[row], member_offsets[row + 1]):
            prefetch_element(indptr, members[min(member + 16, last_member)])
            prefetch_edge = np.uint64(indptr[members[min(member + 8, last_member)]])
            prefetch_element(indices, prefetch_edge)
            prefetch_element(weights, prefetch_edge & mask)
            for edge in range(np.uint64(indptr[members[member]]), np.uint64(indptr[members[member] + 1])):
                column = coarse_indices[size] = coarse_columns[indices[edge]]
                size += np.uint64(totals[column] == 0)
                totals[column] += weights[edge & mask]
        for edge in range(row_start, size):
            coarse_weights[edge], totals[coarse_indices[edge]] = totals[coarse_indices[edge]], 0
        row_sizes[row], totals[row] = size - row_start, 0
    return np.int64(size)
