"""Locality metrics of an ordering, estimated from deterministic samples."""

import numpy as np

from measureprop.ordering.blocks import Block, BlockedPattern

_WINDOWS = 4
_WINDOW_ROWS = 2048
_WINDOW_EDGES = 2**15
_SAMPLED_BLOCKS = 8
_SAMPLED_EDGES = 2**14
_RANGES = 16


def estimate_miss_rate(block: Block, old_of_new: np.ndarray | None = None) -> float:
    """Return the fraction of edges that read a node that no other row in their window has read.

    1 means a cache miss on every edge. `old_of_new` permutes the block's rows first.
    """
    n_rows, n_misses, n_accesses = block.stop - block.start, 0, 0
    for window in range(_WINDOWS):
        first_row = max(n_rows - _WINDOW_ROWS, 0) * (2 * window + 1) // (2 * _WINDOWS)
        rows = np.arange(first_row, min(first_row + _WINDOW_ROWS, n_rows))
        rows = rows if old_of_new is None else old_of_new[rows]
        end_offsets = block.indptr[rows + 1]
        degrees = np.minimum(end_offsets - block.indptr[rows], _WINDOW_EDGES // 64)
        cumulative = np.cumsum(degrees)
        edges = (np.repeat(end_offsets - cumulative, degrees) + np.arange(degrees.sum()))[:_WINDOW_EDGES]
        # The window's rows count as already cached.
        accessed = np.sort(np.concatenate([block.columns[edges], (block.start + rows).astype(np.uint32)]))
        n_misses += int(np.count_nonzero(np.diff(accessed))) + (len(rows) > 0) - len(rows)
        n_accesses += len(edges)
    return n_misses / max(n_accesses, 1)


def sample_edges(blocks: BlockedPattern) -> np.ndarray:
    """Return the (2, k) int64 endpoints of evenly spaced edges from a few evenly spaced blocks."""
    count = min(blocks.n_blocks, _SAMPLED_BLOCKS)
    sampled_blocks = (blocks.read_block((2 * i + 1) * blocks.n_blocks // (2 * count)) for i in range(count))
    samples = []
    for start, _, indptr, columns in [blocks.resident_rows] if blocks.resident_rows else sampled_blocks:
        n_edges = int(indptr[-1] - indptr[0])
        size = min(n_edges, _SAMPLED_EDGES)
        edges = indptr[0] + np.arange(size) * n_edges // max(size, 1)
        samples.append([start + np.searchsorted(indptr, edges, "right") - 1, columns[edges]])
    return np.concatenate(samples, axis=1)


def compute_cut_fraction(endpoints: np.ndarray, n_nodes: int) -> float:
    """Return the fraction of the edges in `endpoints` that cross between 16 equal ranges of nodes."""
    ranges = endpoints.astype(np.int64) * _RANGES // n_nodes
    return np.count_nonzero(ranges[0] != ranges[1]) / max(endpoints.shape[1], 1)
