"""Inverted-file search in memory, with the probe count calibrated by the recall on a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.progress import track_phase
from measureprop.neighbors.knn.cells import (
    TRAINING_ROWS_PER_CELL,
    Cells,
    Centroids,
    QueryBatch,
    choose_cell_count,
    split_queries,
)
from measureprop.neighbors.knn.heaps import allocate_heaps, unpack_heaps
from measureprop.neighbors.knn.recall import (
    choose_probe_count,
    compute_probe_ranks,
    measure_recall,
    sample_rows,
)
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import Points

RecallSample = tuple[np.ndarray, np.ndarray, np.ndarray]  # Indices, true neighbors, squared distances.

# A symmetric search multiplies the cost of a pair by the factor, and adds this many pairs' cost per point.
_SYMMETRIC_COST_FACTOR = 1.2
_SYMMETRIC_COST_PAIRS = 3000


class InvertedFileSearch:
    """Approximate search among `points`. Results are heaps; see `heaps`."""

    def __init__(self, points: Points, options: NeighborOptions) -> None:
        n = points.shape[0]
        n_cells = choose_cell_count(n)
        with track_phase("clusters"):
            training_rows = sample_rows(n, TRAINING_ROWS_PER_CELL * n_cells, options.random_state)
            centroids = Centroids.train_kmeans(points[training_rows], n_cells)
            self._cells = Cells(
                centroids, points, np.arange(n, dtype=np.int32), centroids.assign_cells(points)
            )
        self._target_recall = options.recall
        self._probe_count_by_k: dict[int, int] = {}

    def find_neighbors(self, queries: Points, k: int, draw_sample: Callable[[], RecallSample]) -> np.ndarray:
        """Return the heaps of `queries`. `draw_sample` is called once for each distinct `k`."""
        if k not in self._probe_count_by_k:
            self._calibrate_probe_count(k, draw_sample())
        heaps, n_probes = allocate_heaps(queries.shape[0], k), self._probe_count_by_k[k]

        def search_block(block: slice) -> None:
            batch = QueryBatch(
                self._cells.centroids, queries[block], np.full(block.stop - block.start, -1), k, n_probes
            )
            self._cells.search_batch(batch)
            heaps[block] = batch.heaps

        map_with_serial_blas(search_block, split_queries(queries.shape[0], n_probes))
        return heaps

    def find_self_neighbors(self, k: int, sample: RecallSample) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the heaps of all points, and the sample recall, cell count and probe count."""
        cells, (sample_indices, neighbors, squared_distances) = self._cells, sample
        ranks = self._calibrate_probe_count(k, sample)
        sample_cells = cells.cell_indices[sample_indices, None]
        reverse_ranks = np.hstack(
            [compute_probe_ranks(cells.centroids, cells.points[rows], sample_cells) for rows in neighbors.T]
        )
        symmetric_probe_count = choose_probe_count(
            np.minimum(ranks, reverse_ranks), squared_distances, k, self._target_recall
        )
        saved_probes = self._probe_count_by_k[k] - _SYMMETRIC_COST_FACTOR * symmetric_probe_count
        symmetric = saved_probes * len(cells.rows) / len(cells.centroids) > _SYMMETRIC_COST_PAIRS
        n_probes = symmetric_probe_count if symmetric else self._probe_count_by_k[k]
        for use_float64 in (False,) if sparse.issparse(cells.points) else (False, True):
            cells.use_float64 = use_float64
            with track_phase("neighbours", len(cells.rows), "rows") as progress:
                heaps = cells.find_self_neighbors(k, n_probes, symmetric, progress.add_progress)
            recall = measure_recall(unpack_heaps(heaps[sample_indices])[1], squared_distances)
            if recall >= self._target_recall:
                break
        return heaps, {
            "recall": recall,
            "sample": len(sample_indices),
            "cells": len(cells.centroids),
            "probes": n_probes,
        }

    def _calibrate_probe_count(self, k: int, sample: RecallSample) -> np.ndarray:
        sample_indices, neighbors, squared_distances = sample
        ranks = compute_probe_ranks(
            self._cells.centroids, self._cells.points[sample_indices], self._cells.cell_indices[neighbors]
        )
        self._probe_count_by_k[k] = choose_probe_count(ranks, squared_distances, k, self._target_recall)
        return ranks
