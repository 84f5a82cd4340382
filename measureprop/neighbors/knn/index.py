"""The in-memory nearest-neighbor index, which selects a search algorithm for its data."""

import logging
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.validation import check_count
from measureprop.neighbors.coordinates import CoordinateMap
from measureprop.neighbors.knn import exact
from measureprop.neighbors.knn.approximate import InvertedFileSearch, RecallSample
from measureprop.neighbors.knn.heaps import allocate_heaps, unpack_heaps
from measureprop.neighbors.knn.recall import SAMPLE_ROWS, TRUE_NEIGHBOR_FACTOR, sample_rows
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import (
    Points,
    as_distances,
    as_points,
    as_sparse,
    check_non_negative,
    split_rows,
)

logger = logging.getLogger(__name__)

NeighborLists = tuple[np.ndarray, np.ndarray]

MAX_EXACT_ROWS = 20_000
MAX_PAIRS = 2 * 10**9

_MAX_TREE_FEATURES = 6
_MIN_TREE_ROWS = 4000
_MAX_GROUP_TREE_FEATURES = 4  # Up to this dimension a tree is fast even for distant queries.
_MIN_GROUP_TREE_QUERIES = 500  # Brute force for this many queries costs as much as building a tree.
_MAX_SPARSE_DENSITY = 1 / 8  # Below this fraction of nonzeros, sparse products are faster.
_MAX_SPARSE_TILE_FEATURES = 2048
_QUERY_ROWS = 256


class NeighborIndex:
    """Finds the rows of `X` that are nearest to query points.

    Searches return ``(neighbors, distances)``, int32 and float64 of shape (n_queries, k), nearest first.
    `k` is clamped to the candidate count. A missing neighbor is -1 at distance infinity. Under the
    cosine metric a zero row neither has neighbors nor is one.

    Parameters
    ----------
    X : (n, d) array or sparse matrix
    metric : {"euclidean", "cosine", "precomputed"}
        The cosine distance is one minus the cosine. Precomputed rows hold distances to the n points;
        `X` may then also be a pair ``(neighbors, distances)``.
    search : {"auto", "exact", "approximate"}
        "auto" is exact up to 20,000 rows, in up to 6 dimensions, and for sparse rows of over 2,048 columns.
    recall : float
        The fraction of the true neighbors that an approximate search must find.
    random_state : int
        Seeds the approximate search.
    excluded_rows : array of int, optional
        Rows to omit from the index.

    Attributes
    ----------
    rows : int32 array
        The indexed rows.
    report : dict
        The algorithm and sample recall of the last `find_self_neighbors` call over all points.
    """

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        search: str = "auto",
        recall: float = 0.95,
        random_state: int = 0,
        excluded_rows: np.ndarray | None = None,
    ) -> None:
        self._options = NeighborOptions(
            metric=metric, search=search, recall=recall, random_state=random_state
        )
        points = as_distances(X) if metric == "precomputed" else as_points(X)
        self.n_points, self.n_features = points.shape
        if self.n_points == 0:
            raise InputError("There are no vectors.")
        approximate = _should_approximate(points, self._options)
        if approximate and not sparse.issparse(points) and _is_narrow_and_sparse(points):
            points = as_sparse(points)
        densify = approximate and not _is_narrow_and_sparse(points)
        self.space = CoordinateMap.fit_points(points, metric, densify)
        valid_mask = self.space.compute_valid_mask(points)
        valid_mask[[] if excluded_rows is None else excluded_rows] = False
        self.rows = np.flatnonzero(valid_mask).astype(np.int32)
        self._point_indices = np.arange(len(self.rows), dtype=np.int32)
        self._points = self.space.transform_points(
            points if len(self.rows) == self.n_points else points[self.rows]
        )
        self._postings = self._tree = self._inverted_file = None
        self.report: dict[str, Any] = {"search": "exact", "recall": 1.0}
        if metric == "precomputed":
            return
        if sparse.issparse(self._points):
            self._postings = exact.PostingLists(self._points)
        suits_tree = self.n_features <= _MAX_TREE_FEATURES and len(self.rows) > _MIN_TREE_ROWS
        if approximate and len(self.rows) > 1:
            self._inverted_file = InvertedFileSearch(self._points, self._options)
        elif self._postings is None and suits_tree:
            self._tree = exact.build_kd_tree(self._points)

    def find_neighbors(self, Q: Any, k: int) -> NeighborLists:
        """Return the `k` nearest points to each row of `Q`."""
        queries = as_points(Q, n_features=self.n_features)
        if self.space.metric == "precomputed":
            check_non_negative(queries)
        k = _check_neighbor_count(k, self.n_points, queries.shape[0])
        valid_queries = np.flatnonzero(self.space.compute_valid_mask(queries))
        coordinates = self.space.transform_points(queries[valid_queries])
        if self._inverted_file is not None and 0 < k < len(self.rows):
            heaps = self._inverted_file.find_neighbors(coordinates, k, lambda: self._draw_recall_sample(k))
        else:
            heaps = self._search_exactly(coordinates, k, np.full(len(valid_queries), -1, np.int32))
        return self._unpack_neighbors(heaps, valid_queries, queries.shape[0])

    def find_self_neighbors(
        self, k: int, rows: np.ndarray | None = None, groups: np.ndarray | None = None
    ) -> NeighborLists:
        """Return the `k` nearest other points to every point, or by exact search to `rows` (ascending).

        With `groups`, (n,) non-negative integers, only points of a different group are candidates.
        """
        k = _check_neighbor_count(k, self.n_points - 1, self.n_points if rows is None else len(rows))
        if rows is None and groups is None:
            return self._unpack_neighbors(self._search_all(k), self.rows, self.n_points)
        rows = np.arange(self.n_points) if rows is None else rows
        _, point_indices, valid_queries = np.intersect1d(
            self.rows, rows, assume_unique=True, return_indices=True
        )
        if groups is None:
            heaps = self._search_exactly(self._points[point_indices], k, self._point_indices[point_indices])
        else:
            heaps = self._search_other_groups(point_indices, k, groups[self.rows].astype(np.int32))
        return self._unpack_neighbors(heaps, valid_queries, len(rows))

    def _search_other_groups(self, point_indices: np.ndarray, k: int, groups: np.ndarray) -> np.ndarray:
        heaps = allocate_heaps(len(point_indices), k)
        query_groups = groups[point_indices]
        remaining = np.ones(len(point_indices), bool)
        if self._tree is not None and self.n_features <= _MAX_GROUP_TREE_FEATURES:
            for group in np.flatnonzero(np.bincount(query_groups) > _MIN_GROUP_TREE_QUERIES):
                members, other_points = query_groups == group, np.flatnonzero(groups != group)
                if len(other_points):
                    tree, group_heaps = exact.build_kd_tree(self._points[other_points]), heaps[members]
                    queries = self._points[point_indices[members]]
                    exact.scan_tree(tree, other_points, groups, queries, query_groups[members], group_heaps)
                    heaps[members], remaining[members] = group_heaps, False
        heaps[remaining] = self._search_exactly(
            self._points[point_indices[remaining]], k, query_groups[remaining], groups
        )
        return heaps

    def _search_all(self, k: int) -> np.ndarray:
        self.report = {"search": "exact", "recall": 1.0}
        if self._inverted_file is not None and 0 < k < len(self.rows):
            sample = self._draw_recall_sample(k)
            heaps, statistics = self._inverted_file.find_self_neighbors(k, sample)
            if statistics["recall"] >= self._options.recall:
                self.report = {"search": "approximate", **statistics}
                return heaps
            logger.info("Rounding errors limited recall to %.3f; using exact search.", statistics["recall"])
            self._inverted_file = None
        if self._tree is None and k and self.space.center is not None:
            heaps = allocate_heaps(len(self.rows), k)
            with track_phase("neighbours", len(heaps), "rows") as progress:
                exact.scan_pairs(self._points, heaps, progress.add_progress)
            return heaps
        if self._tree is None:
            return self._search_exactly(self._points, k, self._point_indices)
        order = self._tree.indices.astype(np.int32)  # Tree order improves cache locality.
        return self._search_exactly(self._points[order], k, order)[np.argsort(order)]

    def _draw_recall_sample(self, k: int) -> RecallSample:
        """Return sampled point indices, their true neighbors, and the squared distances to those."""
        indices = sample_rows(len(self.rows), SAMPLE_ROWS, self._options.random_state + 1).astype(np.int32)
        count = min(TRUE_NEIGHBOR_FACTOR * k, len(self.rows) - 1)
        return indices, *unpack_heaps(self._search_exactly(self._points[indices], count, indices))

    def _search_exactly(
        self, queries: Points, k: int, query_groups: np.ndarray, groups: np.ndarray | None = None
    ) -> np.ndarray:
        heaps = allocate_heaps(queries.shape[0], k)
        tree = self._tree if groups is None else None
        groups = self._point_indices if groups is None else groups

        def scan_block(query_rows: slice) -> None:
            arguments = queries[query_rows], query_groups[query_rows], heaps[query_rows]
            if self.space.metric == "precomputed":
                exact.scan_distances(groups, *arguments)
            elif self._postings is not None:
                self._postings.scan_queries(self._point_indices, groups, *arguments)
            elif tree is not None:
                exact.scan_tree(tree, self._point_indices, groups, *arguments)
            else:
                exact.scan_dense(self._points, self._point_indices, groups, *arguments)
            progress.add_progress(query_rows.stop - query_rows.start)

        with track_phase("neighbours", len(heaps), "rows") as progress:
            if k and len(self.rows):
                map_with_serial_blas(scan_block, split_rows(len(heaps), _QUERY_ROWS))
        return heaps

    def _unpack_neighbors(
        self, heaps: np.ndarray, valid_queries: np.ndarray, n_queries: int
    ) -> NeighborLists:
        point_indices, squared_distances = unpack_heaps(heaps)
        neighbors = np.full((n_queries, heaps.shape[1]), -1, np.int32)
        distances = np.empty(neighbors.shape)
        neighbors[valid_queries] = np.append(self.rows, np.int32(-1))[point_indices]
        distances[valid_queries] = self.space.to_metric_distances(squared_distances)
        distances[neighbors < 0] = np.inf
        return neighbors, distances


def _should_approximate(points: Points, options: NeighborOptions) -> bool:
    n, n_features = points.shape
    if options.metric == "precomputed" or options.search == "exact" or options.recall == 1:
        return False
    is_sparse = sparse.issparse(points) and points.nnz < _MAX_SPARSE_DENSITY * n * n_features
    if is_sparse and n_features > _MAX_SPARSE_TILE_FEATURES:
        return False
    return options.search == "approximate" or (n > MAX_EXACT_ROWS and n_features > _MAX_TREE_FEATURES)


def _is_narrow_and_sparse(points: Points) -> bool:
    sample = points[:: max(1, points.shape[0] // 256)]
    is_narrow = points.shape[1] <= _MAX_SPARSE_TILE_FEATURES
    return is_narrow and (sample != 0).sum() < _MAX_SPARSE_DENSITY * np.prod(sample.shape)


def _check_neighbor_count(k: int, n_candidates: int, n_queries: int) -> int:
    k = min(check_count("n_neighbors", k), n_candidates)
    if k * n_queries > MAX_PAIRS:
        raise InputError(
            f"{k:,} neighbors for each of {n_queries:,} points need {format_bytes(20 * k * n_queries)}; the "
            f"limit in memory is {MAX_PAIRS:,} pairs. Reduce {name_option('n_neighbors')}."
        )
    return k
