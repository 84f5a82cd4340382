"""Tiles: subsets of one cell's points, laid out for fast dot products with queries.

`compute_products` returns the dot products, and the squared norms of the queries and of the points.
"""

import numpy as np
from scipy import sparse

from measureprop.jit.decorators import kernel
from measureprop.jit.simd import zeros_like
from measureprop.jit.simd_memory import load_vector, make_pointer, offset_pointer, store_vector
from measureprop.neighbors.points import Points, compute_squared_norms

Products = tuple[np.ndarray, np.ndarray, np.ndarray]

_STRIP_WIDTH = 64


class DenseTile:
    """A tile multiplied by BLAS in the dtype of `centroid`, and centered on it to limit cancellation."""

    def __init__(self, points: np.ndarray, members: np.ndarray, centroid: np.ndarray) -> None:
        self._centroid = centroid
        self._points = self._gather_centered(points, members)
        self._squared_norms = compute_squared_norms(self._points)

    def compute_products(self, queries: np.ndarray, query_indices: np.ndarray) -> Products:
        block = self._gather_centered(queries, query_indices)
        return block @ self._points.T, compute_squared_norms(block), self._squared_norms

    def _gather_centered(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        block, points = np.empty((len(rows), points.shape[1]), self._centroid.dtype), points.view()
        points.flags.writeable = False  # Like stored arrays, so that the kernel compiles only once.
        _gather_rows(points, rows, self._centroid, block)
        return block


class SparseTile:
    """Sparse points densified by column in strips of 64. A query's nonzero reads one row of each strip."""

    def __init__(self, points: Points, members: np.ndarray) -> None:
        self._strips = np.zeros((-(-len(members) // _STRIP_WIDTH), points.shape[1], _STRIP_WIDTH), np.float32)
        self._squared_norms = np.empty(len(members), np.float32)
        _scatter_rows(points.indptr, points.indices, points.data, members, self._strips, self._squared_norms)

    def compute_products(self, queries: Points, query_indices: np.ndarray) -> Products:
        products = np.empty((len(query_indices), len(self._strips) * _STRIP_WIDTH), np.float32)
        squared_norms = np.empty(len(query_indices), np.float32)
        csr_arrays = queries.indptr, queries.indices, queries.data
        _multiply_strips(*csr_arrays, query_indices, self._strips, products, squared_norms)
        return products, squared_norms, self._squared_norms


def make_tile(points: Points, members: np.ndarray, centroid: np.ndarray) -> DenseTile | SparseTile:
    return SparseTile(points, members) if sparse.issparse(points) else DenseTile(points, members, centroid)


@kernel
def _gather_rows(points: np.ndarray, rows: np.ndarray, centroid: np.ndarray, block: np.ndarray) -> None:
    for row in range(len(rows)):
        source_row = np.uint64(rows[row])
        for column in range(len(centroid)):
            block[row, column] = points[source_row, column] - centroid[column]


@kernel
def _scatter_rows(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    members: np.ndarray,
    strips: np.ndarray,
    squared_norms: np.ndarray,
) -> None:
    for b in range(len(members)):
        squared_norm = 0.0
        for entry in range(indptr[members[b]], indptr[members[b] + 1]):
            strips[b // _STRIP_WIDTH, columns[entry], b % _STRIP_WIDTH] = values[entry]
            squared_norm += values[entry] ** 2
        squared_norms[b] = squared_norm


@kernel
def _multiply_strips(
    indptr: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    query_indices: np.ndarray,
    strips: np.ndarray,
    products: np.ndarray,
    squared_norms: np.ndarray,
) -> None:
    for a in range(len(query_indices)):
        squared_norms[a] = 0
        for entry in range(indptr[query_indices[a]], indptr[query_indices[a] + 1]):
            squared_norms[a] += values[entry] ** 2
    for s in range(len(strips)):
        strip = offset_pointer(make_pointer(strips, strips.ctypes.data), s * strips.shape[1] * _STRIP_WIDTH)
        for a in range(len(query_indices)):
            total = zeros_like(load_vector(strip, _STRIP_WIDTH))
            for entry in range(np.uint64(indptr[query_indices[a]]), np.uint64(indptr[query_indices[a] + 1])):
                strip_row = offset_pointer(strip, columns[entry] * _STRIP_WIDTH)
                total += values[entry] * load_vector(strip_row, _STRIP_WIDTH)
            offset = a * products.shape[1] + s * _STRIP_WIDTH
            store_vector(offset_pointer(make_pointer(products, products.ctypes.data), offset), total)
