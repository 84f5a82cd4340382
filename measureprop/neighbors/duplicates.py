"""Rows that hold identical vectors.

More than k identical rows would be only each other's neighbors, and disconnected from every seed. So only
the first row of each group, the *original*, is indexed, and its copies are connected afterwards.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from measureprop.core.threads import map_on_threads
from measureprop.neighbors.coordinates import normalize_rows
from measureprop.neighbors.points import Points, split_rows

Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # Sources, targets, weights.

_BLOCK_VALUES = 2**15


def hash_rows(points: Points, metric: str) -> np.ndarray:
    """Return (n,) uint64 hashes, equal for rows at distance 0 under `metric`."""

    def hash_block(rows: slice) -> np.ndarray:
        block = points[rows].astype(np.float64)
        if metric == "cosine":
            block = normalize_rows(block).astype(np.float32).astype(np.float64)
        values, columns = (
            (block.data, block.indices) if sparse.issparse(block) else (block, np.arange(n_features))
        )
        terms = _mix_bits((values + 0.0).view(np.uint64))  # Adding zero turns -0.0 into 0.0.
        terms *= _mix_bits(columns.astype(np.uint64) + 1) | 1
        if sparse.issparse(block):
            return np.diff(np.cumulative_sum(terms, include_initial=True)[block.indptr])
        return terms.sum(axis=1)

    n, n_features = points.shape
    return np.concatenate(map_on_threads(hash_block, split_rows(n, _BLOCK_VALUES * n // max(points.size, 1))))


def _mix_bits(bits: np.ndarray) -> np.ndarray:
    """Apply SplitMix64's finalizer in place. It maps 0 to 0, so explicit and implicit zeros agree."""
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    return bits


@dataclass(frozen=True)
class DuplicateRows:
    """Row ``copies[i]`` equals the earlier row ``originals[i]``. A group's copies are adjacent, ascending."""

    copies: np.ndarray
    originals: np.ndarray

    @classmethod
    def from_hashes(cls, hashes: np.ndarray) -> "DuplicateRows":
        order = np.argsort(hashes, kind="stable")
        repeats = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
        group_starts = np.maximum.accumulate(np.where(np.diff(repeats, prepend=-1) > 1, repeats - 1, 0))
        return cls(order[repeats], order[group_starts])

    def select_originals(self, rows: np.ndarray) -> "DuplicateRows":
        """Return the duplicates whose original is in `rows`."""
        selected = np.isin(self.originals, rows)
        return DuplicateRows(self.copies[selected], self.originals[selected])

    def build_edges(self, neighbors: np.ndarray, weights: np.ndarray, k: int) -> Edges:
        """Return k edges per copy: to earlier rows of its group, then to the original's `neighbors`.

        `neighbors` and `weights` have a row per copy. If k > 1, one edge is reserved for `neighbors`.
        """
        copy_indices = np.arange(len(self.copies))
        group_starts = np.maximum.accumulate(
            np.where(np.diff(self.originals, prepend=-1) != 0, copy_indices, 0)
        )
        inner_degrees = np.minimum(copy_indices - group_starts + 1, max(k - 1, 1))
        inner_sources, ranks = np.nonzero(np.arange(inner_degrees.max(initial=0)) < inner_degrees[:, None])
        inner_targets = np.where(
            ranks == 0, self.originals[inner_sources], self.copies[group_starts[inner_sources] + ranks - 1]
        )
        outer_mask = (np.arange(weights.shape[1]) < k - inner_degrees[:, None]) & (weights > 0)
        sources = self.copies[np.r_[inner_sources, outer_mask.nonzero()[0]]]
        targets = np.r_[inner_targets, neighbors[outer_mask]]
        return (sources, targets, np.r_[np.ones(len(inner_sources)), weights[outer_mask]])
