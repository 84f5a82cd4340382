"""Appending, stage 3: apply the removed and the new edges to the rows of one shard, in its local columns."""

import dataclasses
from typing import NamedTuple

import numpy as np

from measureprop.core.csr import CsrRows, MergedRows, get_weights_or_empty
from measureprop.core.csr_kernels import MERGE_RULES, combine_weights, finish_weight
from measureprop.core.parallel import accumulate_in_place, take_values
from measureprop.core.shard import Shard
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.partition.ghosts import localize_columns

_ADDED, _ADDED_LOOPS, _REMOVED, _REMOVED_LOOPS, _DUPLICATE_ROW, _DUPLICATE_COLUMN = range(6)

_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Row offsets, local columns, weights and multiplicities. The last two are empty if there are none."""


class StoredRows(NamedTuple):
    """Rows of the old graph, and their numbers in the new one."""

    shard: Shard  # Its weights have the new scale and dtype.
    multiplicities: np.ndarray | None
    new_rows: np.ndarray  # The row of the patched shard that each row becomes.
    new_ghosts: np.ndarray  # The new node of each ghost, ascending.


class PatchCounts(NamedTuple):
    """The stored edges that a patch created and deleted, and how many of each are self-loops."""

    n_added: int
    n_added_loops: int
    n_removed: int
    n_removed_loops: int


class PatchedRows(NamedTuple):
    """The result of `patch_rows`."""

    shard: Shard
    multiplicities: np.ndarray | None
    counts: PatchCounts
    first_duplicate: tuple[int, int] | None  # The nodes of a new edge that exists already.


def patch_rows(start: int, old: StoredRows, removed: CsrRows, added: MergedRows, rule: str) -> PatchedRows:
    """Return the shard that starts at node `start`. `removed` and `added` have its rows, and node columns."""
    n_rows = len(removed.indptr) - 1
    changes = [localize_columns(start, start + n_rows, *rows) for rows in (removed, added.rows)]
    ghosts = _merge_sorted(old.new_ghosts, np.union1d(changes[0].ghosts, changes[1].ghosts))

    def map_columns(rows: np.ndarray, other_ghosts: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [rows, n_rows + ghosts.searchsorted(other_ghosts)], dtype=np.uint32, casting="unsafe"
        )

    all_rows = np.arange(n_rows, dtype=np.uint32)
    removed_columns, added_columns = (
        take_values(map_columns(all_rows, change.ghosts), change.indices) for change in changes
    )
    old_indptr = np.zeros(n_rows + 1, np.int64)
    old_indptr[1:][old.new_rows] = np.diff(old.shard.indptr)
    indptr = old_indptr.copy()  # Holds the row lengths until it is accumulated.
    accumulate_in_place(old_indptr)
    capacity = len(old.shard.indices) + len(added_columns)
    columns, weights, multiplicities = (
        None if array is None else np.empty(capacity, array.dtype)
        for array in (added_columns, added.rows.weights, added.multiplicities)
    )
    assert columns is not None
    statistics = np.array([0, 0, 0, 0, -1, -1])
    _patch_rows(
        np.flatnonzero(np.diff(removed.indptr + added.rows.indptr) > 0),
        _make_arrays(old_indptr, old.shard.indices, old.shard.weights, old.multiplicities),
        map_columns(old.new_rows, old.new_ghosts),
        n_rows + len(ghosts),
        _make_arrays(removed.indptr, removed_columns, None, None),
        _make_arrays(added.rows.indptr, added_columns, added.rows.weights, added.multiplicities),
        MERGE_RULES[rule],
        (indptr, columns, get_weights_or_empty(weights), get_weights_or_empty(multiplicities)),
        statistics,
    )
    accumulate_in_place(indptr)
    row, column = statistics[_DUPLICATE_ROW:].tolist()
    duplicate = (
        None
        if row < 0
        else (start + row, start + column if column < n_rows else int(ghosts[column - n_rows]))
    )
    size = int(indptr[-1])
    shard = Shard(
        start, start + n_rows, indptr, columns[:size], None if weights is None else weights[:size], ghosts
    )
    return PatchedRows(
        _drop_unused_ghosts(shard) if len(removed_columns) else shard,
        None if multiplicities is None else multiplicities[:size],
        PatchCounts(*statistics[:_DUPLICATE_ROW].tolist()),
        duplicate,
    )


def _merge_sorted(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the union of two sorted sets, without sorting."""
    positions = values.searchsorted(others)
    is_missing = positions == values.searchsorted(others, "right")
    return np.insert(values, positions[is_missing], others[is_missing])


def _drop_unused_ghosts(shard: Shard) -> Shard:
    is_used = np.zeros(shard.n_rows + len(shard.ghosts), bool)
    is_used[shard.indices] = is_used[: shard.n_rows] = True
    take_values(np.cumsum(is_used, dtype=np.uint32) - np.uint32(1), shard.indices, out=shard.indices)
    return dataclasses.replace(shard, ghosts=shard.ghosts[is_used[shard.n_rows :]])


def _make_arrays(
    indptr: np.ndarray, columns: np.ndarray, weights: np.ndarray | None, multiplicities: np.ndarray | None
) -> _Arrays:
    values = [as_read_only(get_weights_or_empty(array)) for array in (weights, multiplicities)]
    return as_read_only(indptr), as_read_only(columns), values[0], values[1]


@kernel
def _copy_entries(
    old: _Arrays, column_map: np.ndarray, start: int, stop: int, out: _Arrays, offset: int
) -> int:
    """Copy the old entries ``start:stop`` to `offset`, and return the offset after them."""
    for entry in range(stop - start):
        out[1][np.uint64(offset + entry)] = column_map[old[1][np.uint64(start + entry)]]
    for entry in range(stop - start if len(out[2]) else 0):
        out[2][np.uint64(offset + entry)] = old[2][np.uint64(start + entry)]
    for entry in range(stop - start if len(out[3]) else 0):
        out[3][np.uint64(offset + entry)] = old[3][np.uint64(start + entry)] if len(old[3]) else 1
    return offset + stop - start


@kernel
def _patch_rows(
    changed_rows: np.ndarray,
    old: _Arrays,
    column_map: np.ndarray,
    n_columns: int,
    removed: _Arrays,
    added: _Arrays,
    rule: int,
    out: _Arrays,
    statistics: np.ndarray,
) -> None:
    """Copy the runs of rows between `changed_rows`, and merge those. ``out[0]`` receives their lengths."""
    lengths, columns, weights, multiplicities = out
    # Per column: its latest position in the output, or ``-2 - row`` if that row removes it.
    positions = np.full(n_columns, -1, np.int64)
    size = n_copied = 0
    for row in changed_rows:
        row_start = size + old[0][row] - n_copied
        row_end = _copy_entries(old, column_map, n_copied, old[0][row + 1], out, size)
        size, n_copied = row_start, old[0][row + 1]
        for entry in range(removed[0][row], removed[0][row + 1]):
            positions[removed[1][entry]] = -2 - row
        for entry in range(row_start, row_end):
            column = columns[entry]
            if positions[column] == -2 - row:
                statistics[_REMOVED] += 1
                statistics[_REMOVED_LOOPS] += column == row
                continue
            positions[column], columns[size] = size, column
            if len(weights):
                weights[size] = weights[entry]
            if len(multiplicities):
                multiplicities[size] = multiplicities[entry]
            size += 1
        for entry in range(added[0][row], added[0][row + 1]):
            column = added[1][entry]
            position = positions[column]
            if position < row_start:
                columns[size] = column
                if len(weights):
                    weights[size] = added[2][entry]
                if len(multiplicities):
                    multiplicities[size] = added[3][entry]
                size += 1
                statistics[_ADDED] += 1
                statistics[_ADDED_LOOPS] += column == row
                continue
            if statistics[_DUPLICATE_ROW] < 0:
                statistics[_DUPLICATE_ROW], statistics[_DUPLICATE_COLUMN] = row, column
            old_count = new_count = 1.0
            if len(multiplicities):
                old_count, new_count = multiplicities[position], added[3][entry]
                multiplicities[position] = old_count + new_count
            if len(weights):
                total = combine_weights(rule, old_count * weights[position], new_count * added[2][entry])
                weights[position] = finish_weight(rule, total, old_count + new_count)
        lengths[row + 1] = size - row_start
    _copy_entries(old, column_map, n_copied, len(old[1]), out, size)
