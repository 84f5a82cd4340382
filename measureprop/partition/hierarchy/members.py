"""The members of each aggregate."""

import numpy as np

from measureprop.core.topology import NO_AGGREGATE
from measureprop.jit.decorators import as_read_only, kernel


def list_members(aggregates: np.ndarray, n_aggregates: int, first_row: int) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets and rows (from `first_row`): aggregate ``a`` is ``rows[offsets[a]:offsets[a + 1]]``."""
    offsets, members = np.zeros(n_aggregates + 2, np.int64), np.empty(len(aggregates), np.uint32)
    _sort_by_aggregate(as_read_only(aggregates), first_row, offsets, members)
    return offsets[:-1], members[: offsets[-1]]


@kernel
def _sort_by_aggregate(
    aggregates: np.ndarray, first_row: int, offsets: np.ndarray, members: np.ndarray
) -> None:
    for aggregate in aggregates:
        if aggregate != NO_AGGREGATE:
            offsets[aggregate + 2] += 1
    for index in range(2, len(offsets)):
        offsets[index] += offsets[index - 1]
    for row in range(len(aggregates)):
        if aggregates[row] != NO_AGGREGATE:
            members[offsets[aggregates[row] + 1]] = first_row + row
            offsets[aggregates[row] + 1] += 1
