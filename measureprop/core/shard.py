"""Ranges of rows: a shard with its edges, and the ranges that threads process."""

import itertools
from dataclasses import dataclass

import numpy as np

_MIN_RANGE_EDGES = 2**18
_MAX_RANGES = 64


@dataclass(frozen=True)
class Shard:
    """Rows ``start:stop`` of the weight matrix, in CSR form.

    Attributes
    ----------
    indptr : (n_rows + 1,) int64
        Edge offsets, from 0.
    indices : (n_edges,) uint32
        Local columns: ``local < n_rows`` is node ``start + local``, and otherwise it is node
        ``ghosts[local - n_rows]``. A row's edges are unsorted.
    weights : (n_edges,) float32 or float64, or None
        Positive weights, in units of the graph's `weight_scale`. None means that all are 1.
    ghosts : (n_ghosts,) int64
        The nodes of other shards that these rows read, ascending.
    """

    start: int
    stop: int
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None
    ghosts: np.ndarray

    @property
    def n_rows(self) -> int:
        return self.stop - self.start


def split_row_ranges(indptr: np.ndarray) -> list[tuple[int, int]]:
    """Return (start, stop) row ranges with about equal edge counts, independent of the thread count."""
    n_ranges = min(max(int(indptr[-1]) // _MIN_RANGE_EDGES, 1), _MAX_RANGES)
    edge_offsets = np.arange(1, n_ranges, dtype=indptr.dtype) * (indptr[-1] // n_ranges)
    bounds = np.searchsorted(indptr, edge_offsets).tolist()
    return list(itertools.pairwise(sorted({0, *bounds, len(indptr) - 1})))
