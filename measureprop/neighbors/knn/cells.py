"""Inverted-file search (Sivic and Zisserman): compare a query with its nearest k-means cells.

The loop is over cells, not queries, so all queries that probe a cell share one BLAS matrix product.
"""

import math
import threading
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import sparse

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.threads import get_thread_count
from measureprop.neighbors.knn.heaps import allocate_heaps, merge_heaps, push_products, push_products_reversed
from measureprop.neighbors.knn.tiles import make_tile
from measureprop.neighbors.points import Points, as_dense, compute_squared_norms, split_rows

TRAINING_ROWS_PER_CELL = 40

_MAX_CELLS = 2**15
_TILE_ROWS = 768
_TILE_VALUES = 2**18
_BLOCK_ROWS = 2**14
_MAX_BLOCK_PROBES = 2**22


def choose_cell_count(n_points: int) -> int:
    return min(math.ceil(1.2 * math.sqrt(n_points)), n_points, _MAX_CELLS)


class Centroids:
    """The centroids of the cells, (n_cells, d) float32."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = np.array(vectors, np.float32)
        self._transposed = np.ascontiguousarray(self.vectors.T)
        self._half_squared_norms = compute_squared_norms(self.vectors) / 2

    @classmethod
    def train_kmeans(cls, sample: Points, n_cells: int) -> "Centroids":
        """Run 5 k-means iterations on the shuffled `sample`; more barely improve the search."""
        centroids = cls(as_dense(sample[:n_cells]))
        for _ in range(5):
            entries = (
                np.ones(sample.shape[0], sample.dtype),
                (centroids.assign_cells(sample), np.arange(sample.shape[0])),
            )
            members = sparse.csr_array(entries, shape=(len(centroids), sample.shape[0]))
            counts = members.sum(axis=1)[:, None]
            centroids = cls(
                np.where(counts > 0, as_dense(members @ sample) / np.maximum(counts, 1), centroids.vectors)
            )
        return centroids

    def sort_by_locality(self) -> "Centroids":
        """Return the centroids reordered so that close centroids tend to have close indices."""
        coarse = Centroids.train_kmeans(self.vectors, math.isqrt(len(self)))
        return Centroids(self.vectors[np.argsort(coarse.assign_cells(self.vectors), kind="stable")])

    def __len__(self) -> int:
        return len(self.vectors)

    def compute_scores(self, points: Points) -> np.ndarray:
        """Return (n, n_cells) scores that, within a row, increase with the distance to the centroid."""
        products = points.astype(np.float32, copy=False) @ self._transposed
        return np.subtract(self._half_squared_norms, products, out=products)

    def assign_cells(self, points: Points) -> np.ndarray:
        """Return each point's nearest cell, (n,) uint16."""
        return self.find_nearest_cells(points, 1)[:, 0]

    def find_nearest_cells(self, points: Points, count: int) -> np.ndarray:
        """Return (n, count) uint16: each point's nearest cell, then the next nearest, unordered."""
        cells = np.empty((points.shape[0], count), np.uint16)

        def rank_block(block: slice) -> None:
            scores = self.compute_scores(points[block])
            cells[block, 0] = nearest_cells = scores.argmin(axis=1)
            if count > 1:
                scores[np.arange(len(nearest_cells)), nearest_cells] = np.finfo(np.float32).max
                # Pack the cell index into the score's unused low bits: argpartition is far slower.
                keys = scores.astype(np.float64)
                bits = keys.view(np.int64)
                bits |= np.arange(len(self))
                keys.partition(count - 2, axis=1)
                cells[block, 1:] = bits[:, : count - 1] & 0xFFFF

        map_with_serial_blas(rank_block, split_rows(points.shape[0], max(64, _TILE_VALUES // len(self))))
        return cells


class QueryBatch:
    """Queries with row indices `rows` and their heaps, grouped by the cells that they probe."""

    def __init__(
        self, centroids: Centroids, queries: Points, rows: np.ndarray, k: int, n_probes: int
    ) -> None:
        self.queries, self.rows, self.heaps = queries, np.array(rows, np.int32), allocate_heaps(len(rows), k)
        probes = centroids.find_nearest_cells(queries, n_probes)
        # Scan the nearest cell first, so that the heaps reject most later candidates.
        self.rounds = []
        for columns in probes[:, :1], probes[:, 1:]:
            indices, cell_offsets = _group_by_cell(columns.ravel(), len(centroids))
            self.rounds.append((indices // max(columns.shape[1], 1), cell_offsets))

    def probes_cell_range(self, first_cell: int, stop_cell: int) -> bool:
        """Return whether any query probes a cell in ``range(first_cell, stop_cell)``."""
        return any(cell_offsets[first_cell] < cell_offsets[stop_cell] for _, cell_offsets in self.rounds)


class Cells:
    """Points with row indices `rows`, grouped by `cell_indices`; possibly one partition of a larger set.

    `use_float64` compares dense points in float64, which takes twice as long.
    """

    use_float64 = False

    def __init__(
        self, centroids: Centroids, points: Points, rows: np.ndarray, cell_indices: np.ndarray
    ) -> None:
        self.centroids, self.points, self.rows, self.cell_indices = centroids, points, rows, cell_indices
        self._order, self._cell_offsets = _group_by_cell(cell_indices, len(centroids))

    def search_batch(self, batch: QueryBatch, reverse_heaps: "_ReverseHeaps | None" = None) -> None:
        """Push the points of the probed cells onto each query's heap, except the query's own row."""
        for (query_indices, offsets), reverse in zip(batch.rounds, (None, reverse_heaps), strict=True):
            for cell in np.flatnonzero((np.diff(offsets) > 0) & (np.diff(self._cell_offsets) > 0)).tolist():
                self._scan_cell(cell, batch, query_indices[offsets[cell] : offsets[cell + 1]], reverse)

    def find_self_neighbors(
        self, k: int, n_probes: int, symmetric: bool, report_progress: Callable[[int], None]
    ) -> np.ndarray:
        """Return all points' heaps. If `symmetric`, a pair is found when either point probes the other."""
        heaps = allocate_heaps(len(self.rows), k)
        reverse_heaps = (
            _ReverseHeaps(allocate_heaps(len(self.rows), k), len(self.centroids)) if symmetric else None
        )

        def search_block(block: slice) -> None:
            indices = self._order[block]  # In cell order, so a block's probes mostly coincide.
            batch = QueryBatch(self.centroids, self.points[indices], self.rows[indices], k, n_probes)
            self.search_batch(batch, reverse_heaps)
            heaps[indices] = batch.heaps
            report_progress(len(indices))

        map_with_serial_blas(search_block, split_queries(len(heaps), n_probes))
        if reverse_heaps is not None:
            for block in split_rows(len(heaps), _BLOCK_ROWS):
                heaps[self._order[block]] = merge_heaps(heaps[self._order[block]], reverse_heaps.heaps[block])
        return heaps

    def _scan_cell(
        self, cell: int, batch: QueryBatch, query_indices: np.ndarray, reverse_heaps: "_ReverseHeaps | None"
    ) -> None:
        """Compare the queries at `query_indices` with the points of `cell`."""
        centroid = self.centroids.vectors[cell].astype(np.float64 if self.use_float64 else np.float32)
        start, stop = self._cell_offsets[cell : cell + 2].tolist()
        for tile_start, tile_stop in pairwise([*range(start, stop, _TILE_ROWS), stop]):
            members = self._order[tile_start:tile_stop]
            rows, tile = self.rows[members], make_tile(self.points, members, centroid)
            for block in split_rows(len(query_indices), _TILE_ROWS):
                products = tile.compute_products(batch.queries, query_indices[block])
                push_products(*products, query_indices[block], rows, batch.rows, rows, batch.heaps)
                if reverse_heaps is not None:
                    point_heaps = reverse_heaps.heaps[tile_start:tile_stop]
                    with reverse_heaps.locks[cell]:
                        push_products_reversed(*products, batch.rows[query_indices[block]], rows, point_heaps)


class _ReverseHeaps:
    """Per-point heaps, in cell order, of the queries that probed the point, with one lock per cell."""

    def __init__(self, heaps: np.ndarray, n_cells: int) -> None:
        self.heaps = heaps
        self.locks = [threading.Lock() for _ in range(n_cells)]


def split_queries(n_queries: int, n_probes: int, max_probes: int = _MAX_BLOCK_PROBES) -> list[slice]:
    """Split the queries into large blocks whose count is a multiple of the thread count."""
    size = max(min(_BLOCK_ROWS, max_probes // n_probes), 1)
    n_blocks = math.ceil(n_queries / size / get_thread_count()) * get_thread_count()
    return split_rows(n_queries, max(math.ceil(n_queries / max(n_blocks, 1)), 256))


def _group_by_cell(cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 permutation that sorts `cells`, and each cell's start offset in it."""
    order = np.argsort(cells, kind="stable").astype(np.int32)
    return order, np.r_[0, np.bincount(cells, minlength=n_cells).cumsum()]
