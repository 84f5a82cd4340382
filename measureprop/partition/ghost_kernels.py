"""The kernels of `ghosts`."""

import numpy as np

from measureprop.jit.decorators import kernel


@kernel
def collect_ghost_edges(
    start: int, stop: int, columns: np.ndarray, local: np.ndarray, pairs: np.ndarray
) -> int:
    size = 0
    for edge in range(len(columns)):
        local[edge] = np.uint32(columns[edge] - start)  # Columns before `start` wrap around to large numbers.
        pairs[np.uint64(size)] = np.int64(columns[edge]) << 32 | edge
        size += local[edge] >= stop - start
    return size


@kernel
def number_ghosts(n_rows: int, pairs: np.ndarray, local: np.ndarray) -> int:
    """Move the distinct columns of the sorted `pairs` to its front, and return their count."""
    n_ghosts, previous = 0, -1
    for index in range(len(pairs)):
        column, edge = pairs[index] >> 32, np.uint32(pairs[index])
        n_ghosts += column != previous
        pairs[np.uint64(n_ghosts - 1)] = previous = column
        local[edge] = n_rows + n_ghosts - 1
    return n_ghosts
