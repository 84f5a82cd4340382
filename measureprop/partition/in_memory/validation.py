"""Validation of a user's matrix. The same pass over its entries tests for symmetry.

scipy's routines do not bounds-check a matrix's index arrays, so those are validated first.
"""

from typing import Any, NamedTuple

import numpy as np

from measureprop.core.csr import CsrRows
from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_NODES
from measureprop.core.shard import split_row_ranges
from measureprop.core.threads import map_on_threads
from measureprop.jit.decorators import as_read_only, inline, kernel

_CORRUPT_MESSAGE = "The sparse matrix is corrupt: {}. Rebuild it from its entries."


class MatrixStatistics(NamedTuple):
    """Statistics of a valid matrix's stored entries."""

    min_weight: float
    max_weight: float
    self_loops: int
    symmetric: bool


def validate_matrix(matrix: Any) -> tuple[CsrRows, MatrixStatistics]:
    """Validate a sparse or dense matrix. Return its rows, without a copy where dtypes allow, and statistics.

    Duplicate entries are summed, following scipy's convention.
    """
    import scipy.sparse as sp

    if not sp.issparse(matrix):
        try:
            matrix = np.asarray(matrix)
        except ValueError:
            raise InputError("A graph's matrix must be square; its rows differ in length.") from None
    _check_shape_and_dtype(matrix)
    n_nodes = matrix.shape[0]
    if isinstance(matrix, np.ndarray):
        matrix = sp.csr_array(convert_to_floats(matrix))
    elif matrix.format in ("csr", "csc", "bsr"):
        height, width = matrix.blocksize if matrix.format == "bsr" else (1, 1)
        _check_offsets(matrix, n_nodes // height)
        if matrix.format != "csr" or matrix.indices.dtype != np.int32:  # Else `_scan_rows` checks.
            _check_indices(matrix.indices[: matrix.indptr[-1]], n_nodes // width)
    elif matrix.format != "dia":
        matrix = matrix.tocoo()
        for index in matrix.coords:
            _check_indices(index, n_nodes)
        if not len(matrix.row) == len(matrix.col) == len(matrix.data):
            raise InputError(_CORRUPT_MESSAGE.format("its arrays differ in length"))
        matrix = sp.coo_array((convert_to_floats(matrix.data), matrix.coords), matrix.shape)
    # If the matrix is symmetric, its CSC arrays are also its CSR arrays, which saves a transpose.
    by_column = matrix.format == "csc"
    rows = _view_csr_rows(matrix if by_column else matrix.tocsr())
    statistics, ascending = _compute_statistics(rows, by_column)
    if by_column and not statistics.symmetric:
        return validate_matrix(matrix.tocsr())
    if not ascending and _has_duplicates(*rows.get_kernel_arrays()[:2], np.full(n_nodes, -1, np.int32)):
        summed = sp.csr_array((rows.weights, rows.columns, rows.indptr), matrix.shape, copy=True)
        summed.sum_duplicates()
        rows = _view_csr_rows(summed)
        statistics, _ = _compute_statistics(rows)
    return rows, statistics


def validate_edges(
    shape: tuple[int, ...], sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Validate edges from the rows to the columns of a matrix of `shape`. Return their weights as floats."""
    for endpoints, n_nodes in zip((sources, targets), shape, strict=True):
        if len(endpoints) != len(sources if weights is None else weights):
            raise InputError("Sources, targets and weights must have the same length.")
        if len(endpoints) and not 0 <= endpoints.min() <= endpoints.max() < n_nodes:
            raise InputError(f"Edge endpoints must be rows from 0 to {n_nodes - 1:,}.")
    if weights is None:
        return None
    if weights.dtype.kind not in "biuf":
        raise InputError(f"A graph's weights must be real numbers, not {weights.dtype}.")
    weights = convert_to_floats(weights)
    if len(invalid := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise make_invalid_weight_error(sources[invalid[0]], targets[invalid[0]], weights[invalid[0]])
    return weights


def convert_to_floats(values: np.ndarray) -> np.ndarray:
    """Convert `values` to float32 if their dtype casts safely, and otherwise to float64."""
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64, copy=False)


def make_invalid_weight_error(row: object, column: object, weight: float) -> InputError:
    hint = "Convert distances to similarities first." if weight < 0 else "Remove it or give it a weight."
    return InputError(
        f"The edge at row {row}, column {column} has weight {weight:g}; "
        f"weights must be finite and non-negative. {hint}"
    )


def _check_shape_and_dtype(matrix: Any) -> None:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"A graph's matrix must be square, with a row and a column for each node; got shape "
            f"{matrix.shape}. For rows of features, use MeasurePropagation."
        )
    if matrix.dtype.kind not in "biuf":
        raise InputError(f"A graph's weights must be real numbers, not {matrix.dtype}.")
    if not 0 < matrix.shape[0] <= MAX_NODES:
        raise InputError(f"The matrix has {matrix.shape[0]:,} rows; a graph has 1 to {MAX_NODES:,} nodes.")


def _check_offsets(matrix: Any, n_rows: int) -> None:
    indptr = matrix.indptr
    if indptr.dtype.kind not in "iu" or indptr.shape != (n_rows + 1,):
        raise InputError(_CORRUPT_MESSAGE.format(f"indptr must hold {n_rows + 1:,} integers"))
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise InputError(_CORRUPT_MESSAGE.format("indptr must start at 0 and be non-decreasing"))
    if indptr[-1] > min(len(matrix.indices), len(matrix.data)):
        raise InputError(_CORRUPT_MESSAGE.format("indptr points past the end of indices or data"))


def _check_indices(indices: np.ndarray, limit: int) -> None:
    if indices.dtype.kind not in "iu" or indices.min(initial=0) < 0 or indices.max(initial=0) >= limit:
        raise InputError(_CORRUPT_MESSAGE.format(f"an index is outside 0 to {limit - 1:,}"))


def _view_csr_rows(csr: Any) -> CsrRows:
    size = csr.indptr[-1]
    columns = as_read_only(csr.indices[:size], np.int32).view(np.uint32)
    weights = as_read_only(convert_to_floats(csr.data[:size]))
    return CsrRows(as_read_only(csr.indptr, np.int64), columns, weights)


def _compute_statistics(rows: CsrRows, by_column: bool = False) -> tuple[MatrixStatistics, bool]:
    """Validate every entry. Also return whether each row's columns are strictly ascending."""
    indptr, columns, weights = rows.get_kernel_arrays()

    def scan_range(span: tuple[int, int]) -> tuple[Any, ...]:
        start, stop = span
        edges = slice(indptr[start], indptr[stop])
        range_weights = weights[edges]
        row_buffer = np.zeros(len(range_weights) + 1, np.uint32)
        counts = _scan_rows(start, indptr[start : stop + 1], columns[edges], range_weights, row_buffer)
        return *counts, float(range_weights.min(initial=np.inf)), float(range_weights.max(initial=0))

    results = map_on_threads(scan_range, split_row_ranges(indptr))
    max_columns, loops, descents, checksums, minima, maxima = zip(*results, strict=True)
    if max(max_columns) >= len(indptr) - 1:
        _check_indices(columns, len(indptr) - 1)
    if not all(low >= 0 and high < np.inf for low, high in zip(minima, maxima, strict=True)):
        edge = np.argmin((weights >= 0) & (weights < np.inf))
        endpoints = [np.searchsorted(indptr, edge, "right") - 1, columns[edge]]
        row, column = reversed(endpoints) if by_column else endpoints
        raise make_invalid_weight_error(row, column, weights[edge])
    is_symmetric = sum(checksums) % 2**64 == 0
    return MatrixStatistics(min(minima), max(maxima), sum(loops), is_symmetric), not any(descents)


@inline
def _mix_bits(bits: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _scan_rows(
    start: int, indptr: np.ndarray, columns: np.ndarray, weights: np.ndarray, rows: np.ndarray
) -> tuple[int, int, int, np.uint64]:
    """Return a row range's maximum column, self-loop count, unsorted column count and symmetry checksum.

    The hash of (lower endpoint, upper endpoint, weight) is added to the checksum above the diagonal and
    subtracted below it. A symmetric matrix sums to 0; any other does so with probability about 2^-64.
    No column is dereferenced. Expanding each entry's row index first lets the other loops vectorize.
    """
    for row in range(len(indptr) - 1):
        rows[indptr[row] - indptr[0]] = start + row
    current_row = np.uint32(0)
    for edge in range(len(columns)):
        rows[edge] = current_row = max(current_row, rows[edge])
    max_column, loops, descents, checksum = 0, 0, 0, np.uint64(0)
    for edge in range(len(columns) - 1):
        descents += (rows[edge] == rows[edge + 1]) & (columns[edge] >= columns[edge + 1])
    for edge in range(len(columns)):
        source, target = rows[edge], columns[edge]
        max_column = max(max_column, target)
        loops += source == target
        pair = np.uint64(min(source, target)) << np.uint64(32) | np.uint64(max(source, target))
        hashed = _mix_bits(pair * np.uint64(0x9E3779B97F4A7C15) + np.float64(weights[edge]).view(np.uint64))
        hashed = hashed if (source != target) & (weights[edge] > 0) else np.uint64(0)
        checksum += hashed if source < target else np.uint64(0) - hashed
    return max_column, loops, descents, checksum


@kernel
def _has_duplicates(indptr: np.ndarray, columns: np.ndarray, last_row: np.ndarray) -> bool:
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            if last_row[columns[np.uint64(edge)]] == row:
                return True
            last_row[columns[np.uint64(edge)]] = row
    return False
