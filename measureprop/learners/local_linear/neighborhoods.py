"""The support of each local model: the nearest points, and the nearest labeled points."""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.threads import map_on_threads
from measureprop.learners.local_linear.kernels import (
    LANES,
    QuadraticTerms,
    allocate_tiles,
    eliminate_slopes,
    to_point_layout,
    to_tile_layout,
)
from measureprop.learners.validation import check_memory
from measureprop.neighbors.points import split_rows

_BLOCK_VALUES = 2**18
_MAX_CACHED_VALUES = 2**23  # Offsets are cached up to this size, and otherwise recomputed for each fit.


class Hyperparameters(NamedTuple):
    """The parameters that cross-validation selects. An infinite `ridge` forces the slopes to zero."""

    bandwidth: float
    gamma: float
    ridge: float


def check_fit_memory(n: int, d: int, k: int) -> None:
    """Check the memory of `n` local models in `d` dimensions, with `k` neighbors of each kind."""
    values_per_point = d + 8 * k + k * min(d, 2 * k) + (4 * k * k if d > 2 * k else 0)
    check_memory(
        8 * n * values_per_point, f"Local models of {n:,} points", "Use fewer neighbors, features or points."
    )


class Neighborhoods:
    """The rows of `X` that are nearest to each of `centers`.

    Parameters
    ----------
    neighbors, labeled_neighbors : (n, k) and (n, k') row indices of `X`
        The rows whose values are unknowns, and the rows whose targets are known. Either may be None.

    Attributes
    ----------
    slots : (n, k + 1) in tile layout
        Each point's neighbors, followed by its own index.
    squared_distances : (n, k + k') in tile layout
        To `neighbors`, then to `labeled_neighbors`.
    """

    def __init__(
        self,
        centers: np.ndarray,
        X: np.ndarray,
        neighbors: np.ndarray | None,
        labeled_neighbors: np.ndarray | None,
    ) -> None:
        self.n, d = centers.shape
        neighbors, labeled_neighbors = (
            np.empty((self.n, 0)) if a is None else a for a in (neighbors, labeled_neighbors)
        )
        self.k, n_slots = neighbors.shape[1], neighbors.shape[1] + labeled_neighbors.shape[1]
        self.rank = min(n_slots, d)
        self.slots = to_tile_layout(np.column_stack([neighbors, np.arange(self.n)]).astype(np.uint32))
        self._centers = centers
        self._X = X
        self._labeled_neighbors = to_tile_layout(labeled_neighbors.astype(np.uint32))
        self.squared_distances = allocate_tiles(len(self.slots), n_slots)
        caches_offsets = d > n_slots or self.squared_distances.size * d <= _MAX_CACHED_VALUES
        self._cached_offsets = allocate_tiles(len(self.slots), self.rank, n_slots) if caches_offsets else None

        def measure_tiles(tiles: slice) -> None:
            offsets = self._compute_offsets(tiles)
            self.squared_distances[tiles] = np.einsum("jtla,jtla->jtl", offsets, offsets)
            if self._cached_offsets is not None:
                offsets = offsets.transpose(0, 2, 3, 1)
                # In high dimensions, take coordinates in the span of each point's offsets.
                coordinates: Any = np.linalg.qr(offsets, mode="r") if d > n_slots else offsets
                self._cached_offsets[tiles] = np.moveaxis(coordinates, 1, -1)

        map_with_serial_blas(
            measure_tiles, split_rows(len(self.slots), _BLOCK_VALUES // (LANES * n_slots * d))
        )

    def compute_terms(
        self, hyperparameters: Hyperparameters, y: np.ndarray, rescale: bool = False
    ) -> QuadraticTerms:
        """Return the points' quadratic terms for the targets `y`, ignoring NaN targets.

        `rescale` normalizes each model's weights so that they cannot all underflow, for uncoupled fits.
        """
        n_tiles, n_slots, _ = self.squared_distances.shape
        rank = self.rank if hyperparameters.ridge < np.inf else 0
        terms = QuadraticTerms.allocate_empty(n_tiles, self.k, rank)
        parameters: Any = tuple(map(float, hyperparameters))

        def fill_tiles(tiles: slice) -> None:
            if self._cached_offsets is None:
                offsets = allocate_tiles(tiles.stop - tiles.start, self.rank, n_slots)
                offsets[:] = np.moveaxis(self._compute_offsets(tiles), -1, 1)
            else:
                offsets = self._cached_offsets[tiles]
            work = allocate_tiles(rank + 3, n_slots + rank)
            out = QuadraticTerms(*(array[tiles] for array in terms))
            squared_distances, labeled_rows = self.squared_distances[tiles], self._labeled_neighbors[tiles]
            eliminate_slopes(offsets, squared_distances, labeled_rows, y, parameters, rescale, work, out)

        map_on_threads(fill_tiles, split_rows(n_tiles, _BLOCK_VALUES // (LANES * n_slots * self.rank)))
        return self.clear_padding(terms)

    def clear_padding(self, terms: QuadraticTerms) -> QuadraticTerms:
        """Zero the padding lanes of the last tile of `terms` in place, and return `terms`."""
        for array in terms:
            array[-1, ..., (self.n - 1) % LANES + 1 :] = 0
        return terms

    def fit_local_models(
        self, hyperparameters: Hyperparameters, y: np.ndarray, values: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each local model's intercept, given the neighbors' `values`; 0 if its total weight is 0."""
        terms = self.compute_terms(hyperparameters, y, rescale=True)
        neighbor_sums = 0 if values is None else (terms.couplings * values[self.slots[:, :-1]]).sum(axis=1)
        totals = terms.weights[:, -1]
        return ((terms.rhs[:, -1] + neighbor_sums) / np.where(totals > 0, totals, np.inf)).ravel()[: self.n]

    @functools.cached_property
    def band_ordering(self) -> tuple[np.ndarray, int]:
        """Each point's index in reverse Cuthill-McKee order, and the matrix's band width in that order."""
        n, columns = self.n, to_point_layout(self.slots[:, :-1], self.n).astype(np.int32).ravel()
        adjacency = sparse.csr_array(
            (np.ones(len(columns), bool), columns, np.arange(n + 1) * self.k), (n, n)
        )
        band_indices = np.argsort(reverse_cuthill_mckee(adjacency))
        return band_indices, int(np.ptp(band_indices[self.slots], axis=1).max()) + 1

    def _compute_offsets(self, tiles: slice) -> np.ndarray:
        """Return the (n_tiles, K, LANES, d) offsets from each center to the points in its slots."""
        offsets = self._X.take(np.hstack([self.slots[tiles, :-1], self._labeled_neighbors[tiles]]), axis=0)
        offsets -= self._centers[self.slots[tiles, -1:]]
        return offsets
