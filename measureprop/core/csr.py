"""Operations on an in-memory CSR weight matrix: group, merge, scale, transpose and permute.

All of them run on threads, and return the same result for any thread count.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from measureprop.core import csr_kernels
from measureprop.core.parallel import accumulate_in_place, map_slices, take_values
from measureprop.core.shard import split_row_ranges
from measureprop.core.threads import map_on_threads
from measureprop.jit.decorators import as_read_only

EdgeArrays = tuple[np.ndarray, np.ndarray, np.ndarray | None]
"""Sources, targets and weights."""

_CHUNK_EDGES = 2**18
_BUCKET_ENTRIES = 2**16  # One bucket of a grouping fits the L2 cache.
_MAX_BUCKET_BITS = 16
_NO_WEIGHTS = np.empty(0, np.float32)


class CsrRows(NamedTuple):
    """A square matrix in CSR form."""

    indptr: np.ndarray  # int64
    columns: np.ndarray  # uint32
    weights: np.ndarray | None  # float32 or float64; None means that all are 1

    def expand_row_indices(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.uint32), np.diff(self.indptr))

    def get_kernel_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = get_weights_or_empty(self.weights)
        return as_read_only(self.indptr), as_read_only(self.columns), as_read_only(weights)


class MergedRows(NamedTuple):
    """The result of `merge_duplicates`."""

    rows: CsrRows
    first_duplicate: tuple[int, int] | None  # Its row and column.
    multiplicities: np.ndarray | None  # float32: the number of entries merged into each, if requested.


def get_weights_or_empty(weights: np.ndarray | None) -> np.ndarray:
    """Return `weights`, or the empty array that a kernel takes for None."""
    return _NO_WEIGHTS if weights is None else weights


def rescale_weights(weights: np.ndarray, scale: float, dtype: type[np.floating]) -> np.ndarray:
    """Return ``weights / scale`` as `dtype`, clamped so that no weight underflows to 0."""
    scaled = np.empty(len(weights), dtype)

    def rescale_chunk(chunk: slice) -> None:
        with np.errstate(under="ignore"):
            scaled[chunk] = weights[chunk] if scale == 1 else weights[chunk] / np.float64(scale)
        np.maximum(scaled[chunk], np.finfo(dtype).tiny, out=scaled[chunk])

    map_slices(rescale_chunk, len(weights))
    return scaled


def select_edges(rows: CsrRows, mask: np.ndarray) -> CsrRows:
    """Return a copy of `rows` with only the edges where `mask` is True."""
    indptr = rows.indptr - np.searchsorted(np.flatnonzero(~mask), rows.indptr)
    return CsrRows(indptr, rows.columns[mask], None if rows.weights is None else rows.weights[mask])


def group_edges(
    n_nodes: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, mirror: bool
) -> CsrRows:
    """Group edges by source, stably. With `mirror`, also store each edge's reverse, except for self-loops."""
    spans = [slice(start, start + _CHUNK_EDGES) for start in range(0, max(len(sources), 1), _CHUNK_EDGES)]
    chunks = [(sources[span], targets[span], None if weights is None else weights[span]) for span in spans]
    return group_edge_chunks(n_nodes, chunks, mirror)


def group_edge_chunks(n_rows: int, chunks: Sequence[EdgeArrays], mirror: bool) -> CsrRows:
    """Like `group_edges`, for the concatenation of `chunks`, whose weights have one dtype.

    A two-level counting sort: the chunks scatter their edges to buckets of consecutive rows, and each
    bucket is then sorted in the cache. Takes 2 temporary bytes per entry.
    """
    n_entries = sum(len(sources) for sources, _, _ in chunks) * (1 + mirror)
    shift = min((n_rows * _BUCKET_ENTRIES // max(n_entries, 1) // 2).bit_length(), _MAX_BUCKET_BITS)
    arrays = [
        (as_read_only(sources, np.uint32), as_read_only(targets, np.uint32), mirror, shift)
        for sources, targets, _ in chunks
    ]
    counts = np.zeros((len(chunks), ((n_rows - 1) >> shift) + 1), np.int64)
    map_on_threads(lambda i: csr_kernels.count_bucket_entries(*arrays[i], counts[i]), range(len(chunks)))
    offsets = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    cursors = counts.cumsum(axis=0) - counts + offsets[:-1]
    local_rows, columns = np.empty(offsets[-1], np.uint16), np.empty(offsets[-1], np.uint32)
    weights = None if not chunks or chunks[0][2] is None else np.empty(offsets[-1], chunks[0][2].dtype)
    entries = local_rows, columns, get_weights_or_empty(weights)

    def scatter_chunk(index: int) -> None:
        chunk_weights = as_read_only(get_weights_or_empty(chunks[index][2]))
        csr_kernels.scatter_to_buckets(*arrays[index], chunk_weights, cursors[index].copy(), *entries)

    map_on_threads(scatter_chunk, range(len(chunks)))
    indptr = np.zeros(n_rows + 1, np.int64)
    arguments: tuple[Any, ...] = shift, offsets, *entries, indptr
    map_on_threads(lambda span: csr_kernels.sort_buckets(*span, *arguments), split_row_ranges(offsets))
    return CsrRows(indptr, columns, weights)


def transpose_rows(rows: CsrRows) -> CsrRows:
    return group_edges(len(rows.indptr) - 1, rows.columns, rows.expand_row_indices(), rows.weights, False)


def symmetrize_pattern(rows: CsrRows) -> CsrRows:
    """Return the unweighted pattern of `rows` with each edge in both directions. Duplicates remain."""
    return group_edges(len(rows.indptr) - 1, rows.expand_row_indices(), rows.columns, None, mirror=True)


def merge_duplicates(
    rows: CsrRows, rule: str, count_entries: bool = False, drop_diagonal: bool = False
) -> MergedRows:
    """Sort each row and merge its duplicate columns in place. `count_entries` requests the multiplicities."""
    indptr, columns, weights = rows
    multiplicities = np.empty(len(columns), np.float32) if count_entries else None
    arrays = columns, get_weights_or_empty(weights), get_weights_or_empty(multiplicities)
    ranges = [(start, stop, int(indptr[start])) for start, stop in split_row_ranges(indptr)]
    arguments: tuple[Any, ...] = indptr, *arrays, csr_kernels.MERGE_RULES[rule], drop_diagonal
    results = map_on_threads(lambda row_range: csr_kernels.merge_rows(*row_range, *arguments), ranges)
    size = 0
    for start, stop, offset in ranges:  # Close the gap after each range.
        end = int(indptr[stop])
        if offset > size:
            indptr[start + 1 : stop + 1] -= offset - size
            for array in filter(len, arrays):
                array[size : size + end - offset] = array[offset:end]
        size += end - offset
    for array in filter(len, arrays):
        array.resize(size, refcheck=False)
    return MergedRows(rows, next((pair for pair in results if pair[0] >= 0), None), multiplicities)


def permute_rows(rows: CsrRows, old_of_new: np.ndarray, new_of_old: np.ndarray | None = None) -> CsrRows:
    """Return a copy of the rows `old_of_new`, with each column ``j`` replaced by ``new_of_old[j]``."""
    old_indptr, old_columns, old_weights = rows.get_kernel_arrays()
    selected_rows = as_read_only(old_of_new).view(np.uint32)
    indptr, offsets = np.zeros(len(selected_rows) + 1, np.int64), np.empty(len(selected_rows), np.int64)
    map_slices(
        lambda span: csr_kernels.locate_rows(
            old_indptr, selected_rows[span], offsets[span], indptr[1:][span]
        ),
        len(selected_rows),
    )
    accumulate_in_place(indptr)
    columns = np.empty(indptr[-1], np.uint32)
    weights = None if rows.weights is None else np.empty(indptr[-1], old_weights.dtype)

    def copy_range(row_range: tuple[int, int]) -> None:
        start, stop = row_range
        arguments = offsets[start:stop], indptr[start : stop + 1]
        csr_kernels.copy_rows(*arguments, old_columns, columns)
        if new_of_old is not None:
            range_columns = columns[indptr[start] : indptr[stop]]
            take_values(new_of_old.view(np.uint32), range_columns, out=range_columns)
        if weights is not None:
            csr_kernels.copy_rows(*arguments, old_weights, weights)

    map_on_threads(copy_range, split_row_ranges(indptr))
    return CsrRows(indptr, columns, weights)
