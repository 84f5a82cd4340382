"""Bounded max-heaps that hold the k nearest candidates of each query.

A candidate is one int64 key: the bits of its float32 squared distance, then its row index. Keys therefore
sort by distance with ties broken by row, independently of insertion order. All norms here are squared.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from measureprop.jit.decorators import inline, kernel

_EMPTY_KEY = 0x7F800000_FFFFFFFF  # Distance infinity, row -1.
_MAX_SORTED_SIZE = 32  # Up to this size a heap is a descending array, with branch-free insertion.
_MASK_BITS = 64  # Candidates are filtered in groups of this size, one per bit of a mask.


def allocate_heaps(n_queries: int, k: int) -> np.ndarray:
    return np.full((n_queries, k), _EMPTY_KEY, np.int64)


def unpack_heaps(heaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort `heaps` in place. Return int32 rows and float32 squared distances, padded with -1 and inf."""
    heaps.sort(axis=1)
    return heaps.astype(np.int32), (heaps >> 32).astype(np.int32).view(np.float32)


def merge_heaps(*heaps: np.ndarray) -> np.ndarray:
    """Return the k smallest keys of several searches for the same queries, without duplicate rows."""
    keys = np.hstack(heaps)
    by_row = np.sort(keys << 32 | keys >> 32, axis=1).view(np.uint64)
    keys = (by_row << 32 | by_row >> 32).view(np.int64)
    keys[:, 1:][by_row[:, 1:] >> 32 == by_row[:, :-1] >> 32] = _EMPTY_KEY
    return np.sort(keys, axis=1)[:, : heaps[0].shape[1]]


@inline
def _push_candidate(heaps: np.ndarray, heap_index: Any, squared_distance: float, row: int) -> None:
    key = np.int64(np.float32(squared_distance).view(np.int32)) << 32 | np.int64(row)
    k = heaps.shape[1]
    if k <= _MAX_SORTED_SIZE:
        previous_key = heaps[heap_index, 0]
        for index in range(1, k):
            next_key = heaps[heap_index, index]
            heaps[heap_index, index - 1] = max(next_key, min(previous_key, key))
            previous_key = next_key
        heaps[heap_index, k - 1] = min(previous_key, key)
        return
    if key >= heaps[heap_index, 0]:
        return
    parent, child = 0, 1
    while child < k:
        child += heaps[heap_index, min(child + 1, k - 1)] > heaps[heap_index, child]
        if heaps[heap_index, child] <= key:
            break
        heaps[heap_index, parent] = heaps[heap_index, child]
        parent, child = child, 2 * child + 1
    heaps[heap_index, parent] = key


@inline
def _get_admission_bound(heaps: np.ndarray, heap_index: Any) -> Any:
    """Return the largest squared distance that can enter the heap, with a margin for rounding."""
    return np.int32(heaps[heap_index, 0] >> 32).view(np.float32) * np.float32(1.000001)


@inline
def _compute_squared_distance(
    products: np.ndarray, a: int, b: Any, query_norm: float, point_norms: np.ndarray
) -> float:
    return query_norm + point_norms[b] - (products[a, b] + products[a, b])


@inline
def _remove_rounding_error(squared_distance: float, norm_sum: float, products: np.ndarray) -> float:
    """Return `squared_distance`, or 0 if it is within the rounding error implied by `norm_sum`."""
    eps = 2.0**-23 if products.itemsize == 4 else 2.0**-52  # np.finfo would make numba import scipy.linalg.
    return squared_distance if squared_distance > 4 * eps * norm_sum else 0.0


@inline
def _pop_lowest_bit(bits: Any, start: int) -> tuple[Any, Any]:
    """Return `start` plus the index of the lowest set bit, and `bits` with that bit cleared."""
    return np.uint64(start) + trailing_zeros(bits), bits & (bits - np.uint64(1))


@kernel
def push_products(
    products: np.ndarray,
    query_norms: np.ndarray,
    point_norms: np.ndarray,
    heap_indices: np.ndarray,
    rows: np.ndarray,
    query_groups: np.ndarray,
    point_groups: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """Push point b, as ``rows[b]``, onto query a's heap ``heap_indices[a]``, unless they share a group.

    Their squared distance is ``query_norms[a] + point_norms[b] - 2 products[a, b]``.
    """
    n_points = len(point_norms)
    for a in range(products.shape[0]):
        heap_index, query_norm = heap_indices[a], query_norms[a]
        for start in range(0, n_points, _MASK_BITS):
            candidate_mask, bound = np.uint64(0), _get_admission_bound(heaps, heap_index)
            # Few candidates pass the bound, so a vectorized, branch-free loop marks them first.
            for offset in range(min(_MASK_BITS, n_points - start)):
                b = np.uint64(start + offset)
                squared_distance = _compute_squared_distance(products, a, b, query_norm, point_norms)
                candidate_mask |= np.uint64(squared_distance <= bound) << np.uint64(offset)
            while candidate_mask:
                b, candidate_mask = _pop_lowest_bit(candidate_mask, start)
                if point_groups[b] != query_groups[heap_index]:
                    squared_distance = _compute_squared_distance(products, a, b, query_norm, point_norms)
                    denoised = _remove_rounding_error(squared_distance, query_norm + point_norms[b], products)
                    _push_candidate(heaps, heap_index, denoised, rows[b])


@kernel
def push_products_reversed(
    products: np.ndarray,
    query_norms: np.ndarray,
    point_norms: np.ndarray,
    query_rows: np.ndarray,
    rows: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """Push query a, as ``query_rows[a]``, onto the heap of point b; the reverse of `push_products`."""
    n_points = len(point_norms)
    bounds = np.empty(n_points, np.float32)
    for point in range(n_points):
        bounds[point] = _get_admission_bound(heaps, point)
    for a in range(products.shape[0]):
        query_norm = query_norms[a]
        for start in range(0, n_points, _MASK_BITS):
            candidate_mask = np.uint64(0)
            for offset in range(min(_MASK_BITS, n_points - start)):
                b = np.uint64(start + offset)
                squared_distance = _compute_squared_distance(products, a, b, query_norm, point_norms)
                candidate_mask |= np.uint64(squared_distance <= bounds[b]) << np.uint64(offset)
            while candidate_mask:
                b, candidate_mask = _pop_lowest_bit(candidate_mask, start)
                if rows[b] != query_rows[a]:
                    squared_distance = _compute_squared_distance(products, a, b, query_norm, point_norms)
                    denoised = _remove_rounding_error(squared_distance, query_norm + point_norms[b], products)
                    _push_candidate(heaps, b, denoised, query_rows[a])
                    bounds[b] = _get_admission_bound(heaps, b)


@kernel
def push_distances(
    indptr: np.ndarray,
    rows: np.ndarray,
    distances: np.ndarray,
    query_groups: np.ndarray,
    groups: np.ndarray,
    heaps: np.ndarray,
) -> None:
    """Push each row of a CSR distance matrix onto its query's heap, except points in the query's group."""
    for heap_index in range(len(heaps)):
        for entry in range(indptr[heap_index], indptr[heap_index + 1]):
            if groups[rows[entry]] != query_groups[heap_index]:
                _push_candidate(heaps, heap_index, distances[entry] ** 2, rows[entry])
