"""Conversion of neighbor lists to weighted edges."""

from dataclasses import dataclass

import numpy as np

from measureprop.neighbors.duplicates import DuplicateRows, Edges
from measureprop.neighbors.options import NeighborOptions


def compute_neighbor_radii(distances: np.ndarray) -> np.ndarray:
    """Return each point's distance to its last neighbor, or 0 if it has none."""
    return np.max(distances, axis=1, where=np.isfinite(distances), initial=0)


@dataclass(frozen=True)
class LastNeighbors:
    """The last row in each point's neighbor list, and its distance; -1 and 0 for an empty list."""

    rows: np.ndarray
    radii: np.ndarray

    @classmethod
    def allocate_empty(cls, n: int) -> "LastNeighbors":
        return cls(np.full(n, -1, np.int32), np.zeros(n))

    @classmethod
    def from_lists(cls, neighbors: np.ndarray, distances: np.ndarray) -> "LastNeighbors":
        last_columns = neighbors.shape[1] - 1 - (neighbors[:, ::-1] >= 0).argmax(axis=1)
        return cls(neighbors[np.arange(len(last_columns)), last_columns], compute_neighbor_radii(distances))

    def set_rows(self, rows: np.ndarray, last_neighbors: "LastNeighbors") -> None:
        self.rows[rows], self.radii[rows] = last_neighbors.rows, last_neighbors.radii


def drop_orthogonal_pairs(neighbors: np.ndarray, distances: np.ndarray, metric: str) -> None:
    """Remove pairs of cosine 0, such as texts with no common word, in place: their order is arbitrary."""
    if metric == "cosine":
        orthogonal = np.abs(distances - 1) < 1e-6
        neighbors[orthogonal], distances[orthogonal] = -1, np.inf


def compute_edge_weights(
    distances: np.ndarray, radii: np.ndarray | float, options: NeighborOptions
) -> np.ndarray:
    """Return the weights of `distances`, 0 at infinity. Self-tuning weights are ``exp(-4)`` at `radii`."""
    if options.weights == "unit":
        return np.isfinite(distances).astype(np.float64)
    if options.weights == "cosine":
        return np.maximum(1 - distances, 0)
    with np.errstate(over="ignore"):
        if options.width is not None:
            return np.exp(-0.5 * (distances / options.width) ** 2)
        return np.exp(-4 * (distances / np.maximum(radii, np.finfo(np.float64).smallest_subnormal)) ** 2)


def build_knn_edges(
    rows: np.ndarray,
    neighbors: np.ndarray,
    distances: np.ndarray,
    last_neighbors: LastNeighbors,
    duplicates: DuplicateRows,
    options: NeighborOptions,
) -> Edges:
    """Return the edges of `rows` (ascending) and their copies, given all points' `last_neighbors`.

    Lists are sorted by distance, then row, so the last entry determines membership. A weight therefore does
    not need the target's list, which may be on another worker. Both endpoints may emit the same edge.
    """
    radii = last_neighbors.radii[neighbors]
    last_rows = last_neighbors.rows[neighbors]
    source_rows = rows[:, None]
    mutual = (
        (distances < radii) | (source_rows == last_rows) | ((distances == radii) & (source_rows < last_rows))
    )
    weights = compute_edge_weights(distances, last_neighbors.radii[source_rows], options)
    if options.weights == "gaussian" and options.width is None:
        weights = (weights + mutual * compute_edge_weights(distances, radii, options)) / 2
    if options.kind == "mutual":
        weights *= mutual
    positive = weights > 0
    original_indices = np.searchsorted(rows, duplicates.originals)
    sources, targets, values = duplicates.build_edges(
        neighbors[original_indices], weights[original_indices], options.n_neighbors
    )
    return (
        np.r_[rows[positive.nonzero()[0]], sources],
        np.r_[neighbors[positive], targets],
        np.r_[weights[positive], values],
    )
