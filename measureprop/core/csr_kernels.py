"""The kernels of `csr`. An empty array of weights stands for None."""

from typing import Any

import numpy as np

from measureprop.jit.decorators import inline, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.jit.short_arrays import RUN_LENGTH, compare_run, copy_run, count_bits

_MAX, _SUM, _MEAN = range(3)
MERGE_RULES = {"max": _MAX, "error": _MAX, "sum": _SUM, "mean": _MEAN}

_MAX_RANK_SORT_LENGTH = 128  # Longer rows are radix-sorted.
_PREFETCH_ROWS = 16


@kernel
def count_bucket_entries(
    sources: np.ndarray, targets: np.ndarray, mirror: bool, shift: int, counts: np.ndarray
) -> None:
    for edge in range(len(sources)):
        counts[np.uint64(sources[edge] >> shift)] += 1
        if mirror and sources[edge] != targets[edge]:
            counts[np.uint64(targets[edge] >> shift)] += 1


@kernel
def scatter_to_buckets(
    sources: np.ndarray,
    targets: np.ndarray,
    mirror: bool,
    shift: int,
    weights: np.ndarray,
    cursors: np.ndarray,
    local_rows: np.ndarray,
    columns: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    for edge in range(len(sources)):
        row, column = sources[edge], targets[edge]
        for _ in range(2 if mirror and row != column else 1):
            bucket = np.uint64(row >> shift)
            position = np.uint64(cursors[bucket])
            cursors[bucket] += 1
            local_rows[position], columns[position] = row & ((1 << shift) - 1), column
            if len(weights):
                out_weights[position] = weights[edge]
            row, column = column, row


@kernel
def sort_buckets(
    first_bucket: int,
    stop_bucket: int,
    shift: int,
    offsets: np.ndarray,
    local_rows: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
) -> None:
    """Sort each bucket by row, in place. A row's cursor is its element of `indptr`, and ends at its end."""
    for bucket in range(first_bucket, stop_bucket):
        start, stop = offsets[bucket], offsets[bucket + 1]
        rows, cursors = local_rows[start:stop], indptr[(bucket << shift) + 1 : ((bucket + 1) << shift) + 1]
        for row in rows:
            cursors[row] += 1
        offset = start
        for row in range(len(cursors)):
            cursors[row], offset = offset, offset + cursors[row]
        bucket_columns, bucket_weights = columns[start:stop].copy(), weights[start:stop].copy()
        for entry in range(len(rows)):
            position = np.uint64(cursors[rows[entry]])
            cursors[rows[entry]] += 1
            columns[position] = bucket_columns[entry]
            if len(weights):
                weights[position] = bucket_weights[entry]


@inline
def _copy_row(source: np.ndarray, offset: int, length: int, target: np.ndarray, target_offset: int) -> None:
    """Copy `length` elements, and up to `RUN_LENGTH` more if `source` has them."""
    if offset + length + RUN_LENGTH <= len(source):
        copy_run(source, offset, target, target_offset)
        for index in range(RUN_LENGTH, length, RUN_LENGTH):
            copy_run(source, offset + index, target, target_offset + index)
    else:
        for index in range(length):
            target[target_offset + index] = source[offset + index]


@inline
def _rank_sort(keys: np.ndarray, length: int, tie_counts: np.ndarray, order: np.ndarray) -> None:
    """Fill `order` with the stable argsort of ``keys[:length]``, by counting each key's smaller keys."""
    last_run = (length - 1) // RUN_LENGTH * RUN_LENGTH
    last_mask = (1 << (length - last_run)) - 1
    for index in range(length):
        rank = count_bits(compare_run(keys, last_run, keys[index]) & last_mask)
        for offset in range(0, last_run, RUN_LENGTH):
            rank += count_bits(compare_run(keys, offset, keys[index]))
        order[np.uint64(rank + tie_counts[np.uint64(rank)])] = index
        tie_counts[np.uint64(rank)] += 1


@kernel
def _radix_sort(keys: np.ndarray, length: int, order: np.ndarray) -> None:
    """Like `_rank_sort`, in linear time."""
    cursors, previous_order, all_bits = np.empty(257, np.uint32), np.empty(length, np.uint32), 0
    for index in range(length):
        order[index] = index
        all_bits |= keys[index]
    for shift in range(0, 32, 8):
        if all_bits >> shift:
            cursors.fill(0)
            for index in range(length):
                cursors[np.uint64((keys[index] >> shift & 255) + 1)] += 1
                previous_order[index] = order[index]
            for digit in range(256):
                cursors[digit + 1] += cursors[digit]
            for key_index in previous_order:
                bucket = np.uint64(keys[key_index] >> shift & 255)
                order[cursors[bucket]] = key_index
                cursors[bucket] += 1


@inline
def combine_weights(rule: int, first: float, second: float) -> float:
    """Return the running value of a duplicate edge: the maximum, or else the sum."""
    return max(first, second) if rule == _MAX else first + second


@inline
def finish_weight(rule: int, value: float, multiplicity: float) -> float:
    """Return the weight for a result of `combine_weights`."""
    return value / multiplicity if rule == _MEAN else value


@kernel
def merge_rows(
    start: int,
    stop: int,
    offset: int,
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    multiplicities: np.ndarray,
    rule: int,
    drop_diagonal: bool,
) -> tuple[int, int]:
    """Merge rows ``start:stop``, which begin at `offset`, in place. Return the first duplicate or -1, -1."""
    capacity, previous = 0, offset
    for row in range(start, stop):
        capacity, previous = max(capacity, indptr[row + 1] - previous), indptr[row + 1]
    keys, order = np.empty(capacity + 2 * RUN_LENGTH, np.uint32), np.empty(capacity, np.uint32)
    row_weights = np.empty(capacity + RUN_LENGTH, weights.dtype)
    tie_counts = np.zeros(capacity, np.uint8)
    size, duplicate_row, duplicate_column = offset, -1, -1
    for row in range(start, stop):
        length = indptr[row + 1] - offset
        _copy_row(columns, offset, length, keys, 0)
        if len(weights):
            _copy_row(weights, offset, length, row_weights, 0)
        if length <= 2 * RUN_LENGTH and not drop_diagonal and not len(multiplicities):
            # The common case, a short row without duplicates, needs only one loop.
            key_mask, used_ranks = (1 << length) - 1, 0
            for index in range(length):
                smaller = (
                    compare_run(keys, 0, keys[index])
                    | compare_run(keys, RUN_LENGTH, keys[index]) << RUN_LENGTH
                )
                rank = count_bits(smaller & key_mask)
                used_ranks |= 1 << rank
                columns[np.uint64(size + rank)] = keys[index]
                if len(weights):
                    weights[np.uint64(size + rank)] = row_weights[index]
            if used_ranks == key_mask:
                offset, size, indptr[row + 1] = offset + length, size + length, size + length
                continue
        if length > _MAX_RANK_SORT_LENGTH:
            _radix_sort(keys, length, order)
        elif length:
            _rank_sort(keys, length, tie_counts, order)
        previous, value, count = -1, 0.0, 0
        for rank in range(length):
            tie_counts[rank] = 0
            column: Any = np.int64(keys[order[rank]])
            if drop_diagonal and column == row:
                continue
            is_duplicate = column == previous
            if duplicate_row < 0 and is_duplicate:
                duplicate_row, duplicate_column = row, column
            size += not is_duplicate
            count = count * is_duplicate + 1
            columns[np.uint64(size - 1)] = previous = column
            if len(weights):
                value = combine_weights(rule, value if is_duplicate else 0.0, row_weights[order[rank]])
                weights[np.uint64(size - 1)] = finish_weight(rule, value, count)
            if len(multiplicities):
                multiplicities[np.uint64(size - 1)] = count
        offset += length
        indptr[row + 1] = size
    return duplicate_row, duplicate_column


@kernel
def locate_rows(indptr: np.ndarray, rows: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
    last = len(rows) - 1
    for index in range(len(rows)):
        prefetch_element(indptr, rows[np.uint64(min(index + 2 * _PREFETCH_ROWS, last))])
        offsets[index] = indptr[rows[index]]
        lengths[index] = indptr[np.uint64(rows[index] + 1)] - offsets[index]


@kernel
def copy_rows(offsets: np.ndarray, indptr: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """Copy the row at each of `offsets` to its range in `indptr`. Nothing past the last range is written."""
    last = len(offsets) - 1
    for row in range(len(offsets)):
        prefetch_offset = offsets[np.uint64(min(row + _PREFETCH_ROWS, last))]
        prefetch_element(source, prefetch_offset)
        prefetch_element(source, prefetch_offset + RUN_LENGTH - 1)
        length = indptr[row + 1] - indptr[row]
        if indptr[row + 1] + RUN_LENGTH <= indptr[last + 1]:
            _copy_row(source, offsets[row], length, target, indptr[row])
        else:
            for index in range(length):
                target[indptr[row] + index] = source[offsets[row] + index]
