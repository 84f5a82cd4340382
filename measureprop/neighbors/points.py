"""Validation and conversion of feature vectors and precomputed distances, dense or sparse."""

from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_NODES

MAX_FEATURES = 10**8

Points = Any  # A 2-D array, or a CSR array with sorted indices.


def as_points(X: Any, name: str = "X", n_features: int | None = None, first_row: int = 0) -> Points:
    """Return `X` as a 2-D array or CSR array of finite numbers, without a copy if possible.

    Error messages refer to the input as `name`, and number its rows from `first_row`.
    """
    points = X if sparse.issparse(X) else _as_array(X, name, first_row)
    if points.ndim != 2 or points.shape[1] == 0:
        raise InputError(f"{name} has shape {points.shape}; give one row of numbers for each point.")
    if points.shape[0] > MAX_NODES or points.shape[1] > max(MAX_FEATURES, n_features or 0):
        raise InputError(f"{name} has shape {points.shape}; the limit is ({MAX_NODES:,}, {MAX_FEATURES:,}).")
    if points.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {points.dtype} values; features must be real numbers.")
    if n_features is not None and points.shape[1] != n_features:
        raise InputError(
            f"{name}, row {first_row}: it has {points.shape[1]} features, but the fitted vectors have "
            f"{n_features}. Give the same columns in the same order."
        )
    if sparse.issparse(points):
        points = sparse.csr_array(points)
        if not points.has_canonical_format:
            points = points.copy()
            points.sum_duplicates()
    _check_finite(points, name, first_row)
    return points


def _as_array(X: Any, name: str, first_row: int) -> np.ndarray:
    try:
        array = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        return array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        rows = np.asarray(X, dtype=object)
        for row_index, row in enumerate(rows if rows.ndim else (), first_row):
            if np.size(row) != np.size(rows[0]):
                raise InputError(
                    f"{name}, row {row_index}: {np.size(row)} features, expected {np.size(rows[0])}."
                ) from None
            try:
                np.asarray(row, dtype=np.float64)
            except (TypeError, ValueError) as cause:
                raise InputError(f"{name}, row {row_index}: features must be numbers ({cause}).") from None
        raise InputError(f"{name} is not a table of numbers ({error}).") from None


def _check_finite(points: Points, name: str, first_row: int) -> None:
    values = points.data if sparse.issparse(points) else points
    if values.dtype.kind != "f" or not values.size or np.isfinite([values.min(), values.max()]).all():
        return
    offset = int(np.argmin(np.isfinite(values)))
    if sparse.issparse(points):
        row, column = np.searchsorted(points.indptr, offset, side="right") - 1, points.indices[offset]
    else:
        row, column = divmod(offset, points.shape[1])
    raise InputError(
        f"{name}, row {first_row + row} (counting from 0): feature {column} is "
        f"{'NaN' if np.isnan(points[row, column]) else 'infinite'}. Impute or drop such rows."
    )


def as_distances(X: Any) -> Points:
    """Return precomputed distances, or a pair ``(neighbors, distances)``, as a validated square matrix."""
    distances = as_points(_build_distance_matrix(*X) if isinstance(X, tuple) and len(X) == 2 else X)
    if distances.shape[0] != distances.shape[1]:
        raise InputError(f"Precomputed distances must be square, not {distances.shape}.")
    check_non_negative(distances)
    return distances


def _build_distance_matrix(neighbors: Any, distances: Any) -> Points:
    """Convert (n, k) neighbor lists to a sparse matrix. A neighbor of -1 marks a missing entry."""
    neighbors, distances = np.asarray(neighbors), np.asarray(distances)
    if neighbors.ndim != 2 or neighbors.shape != distances.shape or neighbors.dtype.kind not in "iu":
        raise InputError(
            "Expected (neighbors, distances): integer row indices and distances, both of shape (n, k)."
        )
    n = len(neighbors)
    sorted_rows = np.sort(neighbors, axis=1).astype(np.int64)
    invalid = ((sorted_rows < -1) | (sorted_rows >= n)).any(axis=1)
    invalid |= ((sorted_rows[:, 1:] == sorted_rows[:, :-1]) & (sorted_rows[:, 1:] >= 0)).any(axis=1)
    if invalid.any():
        raise InputError(
            f"neighbors, row {invalid.argmax()}: expected distinct indices from 0 to {n - 1}, or -1 for none."
        )
    present = neighbors >= 0
    return sparse.csr_array((distances[present], (present.nonzero()[0], neighbors[present])), shape=(n, n))


def check_non_negative(points: Points, first_row: int = 0) -> None:
    """Reject negative distances or weights, with the message that scikit-learn's checks expect."""
    if points.size and points.min() < 0:
        raise InputError(
            f"Negative values in data, row {first_row + (points < 0).nonzero()[0].min()} (counting from 0): "
            "precomputed distances and weights must be non-negative."
        )


def split_rows(n_rows: int, size: int) -> list[slice]:
    """Split ``range(n_rows)`` into slices of at most `size` rows."""
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def as_dense(points: Points) -> np.ndarray:
    return points.toarray() if sparse.issparse(points) else points


def as_sparse(points: Points) -> Points:
    """Return a float64 CSR copy of `points`."""
    if sparse.issparse(points):
        return sparse.csr_array(points, dtype=np.float64, copy=True)
    nonzero_mask = points != 0  # Several times faster than scipy's conversion.
    indptr = np.r_[0, np.count_nonzero(nonzero_mask, axis=1).cumsum()]
    columns = np.broadcast_to(np.arange(points.shape[1], dtype=np.int32), points.shape)[nonzero_mask]
    indptr = indptr.astype(sparse.get_index_dtype(maxval=indptr[-1]))
    return sparse.csr_array((points[nonzero_mask].astype(np.float64), columns, indptr), shape=points.shape)


def stack_blocks(blocks: list[Points]) -> Points:
    """Concatenate the rows of `blocks`. The result is sparse if any block is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.vstack(list(map(sparse.csr_array, blocks)), "csr")
    return np.concatenate(blocks)


def compute_squared_norms(points: Points) -> np.ndarray:
    if sparse.issparse(points):
        return points.multiply(points).sum(axis=1)
    return np.einsum("ij,ij->i", points, points)
