"""Exact search in float64, by brute force or with a k-d tree.

Except for `scan_pairs`, each scan fills `heaps` for one block of queries on one thread. It skips a point
whose entry of `groups` equals the query's entry of `query_groups`, which also excludes self-matches.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.blas import map_with_serial_blas
from measureprop.jit.decorators import kernel
from measureprop.neighbors.knn.heaps import push_distances, push_products, push_products_reversed
from measureprop.neighbors.points import Points, compute_squared_norms, split_rows

_TILE_ROWS = 384
_TILE_VALUES = 2**17


def scan_dense(
    points: np.ndarray,
    rows: np.ndarray,
    groups: np.ndarray,
    queries: np.ndarray,
    query_groups: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """Push `points`, with row indices `rows`, onto the heaps of all `queries`."""
    queries = queries.astype(np.float64, copy=False)
    query_norms, query_indices = compute_squared_norms(queries), np.arange(len(queries), dtype=np.int32)
    for block in split_rows(len(points), _TILE_ROWS):
        tile = points[block].astype(np.float64, copy=False)
        products = queries @ tile.T, query_norms, compute_squared_norms(tile)
        push_products(*products, query_indices, rows[block], query_groups, groups[block], heaps)


def scan_pairs(points: np.ndarray, heaps: np.ndarray, report_progress: Callable[[int], None]) -> None:
    """Push every point onto every other's heap, in parallel, with one product per unordered pair."""
    points = points.astype(np.float64, copy=False)
    squared_norms, rows = compute_squared_norms(points), np.arange(len(points), dtype=np.int32)
    tiles = [(block, threading.Lock()) for block in split_rows(len(points), _TILE_ROWS // 2)]

    def scan_tile(tile_index: int) -> None:
        a, query_lock = tiles[tile_index]
        for b, lock in tiles[tile_index:]:
            products = points[a] @ points[b].T, squared_norms[a], squared_norms[b]
            with query_lock:
                push_products(*products, rows[a], rows[b], rows, rows[b], heaps)
            if b is not a:
                with lock:
                    push_products_reversed(*products, rows[a], rows[b], heaps[b])
        report_progress((a.stop - a.start) * (2 * len(points) - a.start - a.stop) // len(points))

    map_with_serial_blas(scan_tile, range(len(tiles)))


def build_kd_tree(points: np.ndarray) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(points, balanced_tree=False)


def scan_tree(
    tree: Any,
    rows: np.ndarray,
    groups: np.ndarray,
    queries: np.ndarray,
    query_groups: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """Push the nearest points of `tree`, with row indices `rows`. At most one is in a query's group."""
    k = min(heaps.shape[1] + 1, tree.n)
    distances, tree_indices = tree.query(queries, k)
    neighbors = rows[tree_indices.ravel()].astype(np.uint32)
    push_distances(np.arange(len(heaps) + 1) * k, neighbors, distances.ravel(), query_groups, groups, heaps)


class PostingLists:
    """Sparse points stored by column, so that a query reads only the entries in its nonzero columns."""

    def __init__(self, points: Points) -> None:
        self._columns = _get_csr_arrays(points.T.tocsr())
        self._squared_norms = compute_squared_norms(points)

    def scan_queries(
        self,
        rows: np.ndarray,
        groups: np.ndarray,
        queries: Points,
        query_groups: np.ndarray,
        heaps: np.ndarray,
    ) -> None:
        """Push the points, with row indices `rows`, onto the heaps of all `queries`."""
        query_norms, query_indices = compute_squared_norms(queries), np.arange(len(heaps), dtype=np.int32)
        indptr, columns, values = _get_csr_arrays(queries)
        for block in split_rows(len(heaps), _TILE_VALUES // len(rows)):
            products = np.zeros((block.stop - block.start, len(rows)))
            _multiply_sparse(indptr[block.start :], columns, values, *self._columns, products)
            norms = query_norms[block], self._squared_norms
            push_products(products, *norms, query_indices[block], rows, query_groups, groups, heaps)


@kernel
def _multiply_sparse(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    posting_offsets: np.ndarray,
    points: np.ndarray,
    point_values: np.ndarray,
    products: np.ndarray,
) -> None:
    for a in range(len(products)):
        for entry in range(indptr[a], indptr[a + 1]):
            column, value = columns[entry], values[entry]
            for posting in range(np.uint64(posting_offsets[column]), np.uint64(posting_offsets[column + 1])):
                products[a, points[posting]] += value * point_values[posting]


def scan_distances(
    groups: np.ndarray, distances: Points, query_groups: np.ndarray, heaps: np.ndarray
) -> None:
    """Push precomputed `distances`: every entry of a dense row, or the stored entries of a sparse row."""
    if sparse.issparse(distances):
        arrays = _get_csr_arrays(distances)
    else:
        n_queries, n_points = distances.shape
        columns = np.tile(np.arange(n_points, dtype=np.uint32), n_queries)
        arrays = np.arange(n_queries + 1) * n_points, columns, distances.ravel()
    push_distances(*arrays, query_groups, groups, heaps)


def _get_csr_arrays(matrix: Points) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data
