"""Aggregation of one shard's rows. An aggregate stays within one component, and one range of rows.

A first pass selects roots and gives each its strong unassigned neighbors (Vaněk, Mandel and Brezina, 1996).
A second pass adds every other row to the aggregate to which it is most strongly connected.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import NO_AGGREGATE
from measureprop.jit.decorators import as_read_only, kernel

_MAX_ROOT_SIZE, _MAX_SIZE = 16, 32  # Of an aggregate, in the first pass and in the second.
_FULL_WEIGHT_FACTOR = 0.02  # A row joins a full aggregate only if its other edges are far weaker.
_MIN_RANGE_EDGES = 2**18
_MAX_RANGES = 64
_MIN_RANGE_LOCALITY = 0.85  # The fraction of a shard's internal edges that must stay within their range.
_SAMPLE_EDGES = 2048


class RootCriteria(NamedTuple):
    """The choice of roots and of their first members, which sets the size of the aggregates."""

    min_free_fraction: float  # Of a root's weight, on unassigned neighbors.
    min_weight_ratio: float  # A member's edge must have this fraction of the root's maximum weight.
    reassigns: (
        bool  # Whether a third pass moves every row, which corrects members that joined by a weak edge.
    )


SMALL_AGGREGATES, LARGE_AGGREGATES = RootCriteria(0.8, 0.25, False), RootCriteria(0.99, 0.03, True)


class Aggregation(NamedTuple):
    """Range ``r`` has the rows ``row_bounds[r]:row_bounds[r + 1]``, and likewise its aggregates."""

    aggregates: np.ndarray  # (n_rows,) int32: each row's aggregate, or `NO_AGGREGATE`.
    groups: np.ndarray  # (n_aggregates,) int32: the group of each aggregate's members.
    row_bounds: list[int]
    aggregate_bounds: list[int]


def get_edge_arrays(shard: Shard) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays for a kernel. A single weight is that of every edge."""
    weights = np.ones(1) if shard.weights is None else shard.weights
    return as_read_only(shard.indptr), as_read_only(shard.indices), as_read_only(weights, np.float32)


def aggregate_by_edges(
    shard: Shard, groups: np.ndarray, criteria: RootCriteria, initial_aggregates: np.ndarray | None = None
) -> Aggregation:
    """Aggregate along the strong edges. Rows with a negative element of `groups` get no aggregate.

    Rows with equal `initial_aggregates` other than `NO_AGGREGATE` stay together, within a group and a range.
    """
    edges, groups = get_edge_arrays(shard), as_read_only(groups)

    def label_range(start: int, stop: int) -> tuple[np.ndarray, int]:
        labels, rows = np.zeros(shard.n_rows + len(shard.ghosts), np.uint32), slice(start, stop)
        sizes, n_labels = np.zeros(stop - start + 1, np.int32), 0
        if initial_aggregates is not None:
            first_rows = np.full(initial_aggregates.max(initial=0) + 1, -1, np.int32)
            n_labels = _copy_labels(initial_aggregates[rows], groups[rows], first_rows, labels[rows], sizes)
        n_labels = _grow_roots(*edges, groups, start, stop, labels, sizes, n_labels, *criteria[:2])
        n_labels = _attach_rows(*edges, groups, start, stop, labels, sizes, n_labels, False)
        if criteria.reassigns and initial_aggregates is None:
            _attach_rows(*edges, groups, start, stop, labels, sizes, n_labels, True)
        return labels[rows], n_labels

    return _aggregate_ranges(groups, _split_rows(shard), label_range)


def aggregate_by_blocks(groups: np.ndarray, block_rows: int) -> Aggregation:
    """Make one aggregate of the rows of each group in each block of `block_rows` consecutive rows."""

    def label_range(start: int, stop: int) -> tuple[np.ndarray, int]:
        labels = (groups[start:stop] + 1).view(np.uint32)
        return labels, int(labels.max())

    return _aggregate_ranges(
        as_read_only(groups), [*range(0, len(groups), block_rows), len(groups)], label_range
    )


def _aggregate_ranges(
    groups: np.ndarray, row_bounds: list[int], label_range: Callable[[int, int], tuple[np.ndarray, int]]
) -> Aggregation:
    """Make an aggregate of each nonzero label. `label_range` returns a range's labels and their maximum."""
    aggregates, row_ranges = np.empty(len(groups), np.int32), list(itertools.pairwise(row_bounds))

    def aggregate_range(row_range: tuple[int, int]) -> np.ndarray:
        rows = slice(*row_range)
        return _number_labels(*label_range(*row_range), groups[rows], aggregates[rows])

    range_groups = map_on_threads(aggregate_range, row_ranges)
    aggregate_bounds = [0, *itertools.accumulate(map(len, range_groups))]
    for (start, stop), first_aggregate in zip(row_ranges[1:], aggregate_bounds[1:], strict=False):
        rows = aggregates[start:stop]
        np.add(rows, first_aggregate, out=rows, where=rows != NO_AGGREGATE)
    return Aggregation(aggregates, np.concatenate([groups[:0], *range_groups]), row_bounds, aggregate_bounds)


def _split_rows(shard: Shard) -> list[int]:
    """Return the bounds of as many ranges as the order's locality allows, independent of the thread count."""
    n_edges = len(shard.indices)
    n_ranges = min(2 ** (n_edges // _MIN_RANGE_EDGES).bit_length() // 2, _MAX_RANGES)
    if n_ranges > 1:
        edges = np.arange(_SAMPLE_EDGES) * n_edges // _SAMPLE_EDGES
        edges = edges[shard.indices[edges] < shard.n_rows]
        rows, columns = shard.indptr.searchsorted(edges, "right") - 1, shard.indices[edges].astype(np.int64)
    while n_ranges > 1:
        range_rows = -(-shard.n_rows // n_ranges)
        if np.count_nonzero(rows // range_rows == columns // range_rows) >= _MIN_RANGE_LOCALITY * len(edges):
            return [*range(0, shard.n_rows, range_rows), shard.n_rows]
        n_ranges //= 2
    return [0, shard.n_rows]


@kernel
def _copy_labels(
    aggregates: np.ndarray, groups: np.ndarray, first_rows: np.ndarray, labels: np.ndarray, sizes: np.ndarray
) -> int:
    """Label the rows that are in the same group as their aggregate's first row. Return the last label."""
    n_labels = 0
    for row in range(len(labels)):
        if aggregates[row] == NO_AGGREGATE or groups[row] < 0:
            continue
        first_row = first_rows[aggregates[row]]
        if first_row < 0:
            n_labels += 1
            first_rows[aggregates[row]] = row
            labels[row] = n_labels
        elif groups[first_row] == groups[row]:
            labels[row] = labels[first_row]
        sizes[labels[row]] += 1
    return n_labels


@kernel
def _grow_roots(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, groups: np.ndarray, start: int, stop: int,
    labels: np.ndarray, sizes: np.ndarray, n_labels: int, min_free_fraction: float, min_weight_ratio: float,
) -> int:  # fmt: skip
    """Give new labels to roots and their neighbors, and return the last label. Label 0 means unassigned."""
    mask, first_row, n_rows = (
        np.uint64(-1 if len(weights) > 1 else 0),
        np.uint32(start),
        np.uint32(stop - start),
    )
    for row in range(start, stop):
        if labels[row] or groups[row] < 0:
            continue
        edges = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        free_weight = assigned_weight = max_weight = np.float32(0)
        for edge in edges:
            column = indices[edge]
            weight, is_assigned = weights[edge & mask] * np.float32(column != row), labels[column] != 0
            free_weight += weight * np.float32((np.uint32(column - first_row) < n_rows) & (not is_assigned))
            assigned_weight += weight * np.float32(is_assigned)
            max_weight = max(max_weight, weight)
        if free_weight <= min_free_fraction * (free_weight + assigned_weight):
            continue
        n_labels += 1
        labels[row], size, min_weight = n_labels, 1, min_weight_ratio * max_weight
        for edge in edges:
            column = indices[edge]
            is_free = (np.uint32(column - first_row) < n_rows) & (labels[column] == 0)
            joins = is_free & (weights[edge & mask] >= min_weight) & (size < _MAX_ROOT_SIZE)
            labels[column] += joins * n_labels
            size += joins
        sizes[n_labels] = size
    return n_labels


@kernel
def _attach_rows(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, groups: np.ndarray, start: int, stop: int,
    labels: np.ndarray, sizes: np.ndarray, n_labels: int, all_rows: bool,
) -> int:  # fmt: skip
    """Give unassigned rows, or `all_rows`, their neighbors' label of most weight. Return the last label.

    A row without a labeled neighbor takes a new label, and passes it to its strongest neighbor. So the
    leaves of a hub form one aggregate, even if the hub is in another range or shard.
    """
    mask, label_weights = np.uint64(-1 if len(weights) > 1 else 0), np.zeros(len(sizes), np.float32)
    for row in range(start, stop):
        if (labels[row] and not all_rows) or groups[row] < 0 or indptr[row] == indptr[row + 1]:
            continue
        edges = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        best_label, best_weight = labels[row], np.float32(0)
        sizes[best_label] -= 1
        for edge in edges:
            label = labels[indices[edge]]
            weight = label_weights[label] = label_weights[label] + weights[edge & mask]
            weight *= np.float32(1) if sizes[label] < _MAX_SIZE else np.float32(_FULL_WEIGHT_FACTOR)
            is_better = (weight > best_weight) & (label != 0)
            best_label, best_weight = label if is_better else best_label, weight if is_better else best_weight
        for edge in edges:
            label_weights[labels[indices[edge]]] = 0
        if best_label == 0:
            strongest_edge = np.uint64(indptr[row])
            for edge in edges:
                if weights[edge & mask] > weights[strongest_edge & mask]:
                    strongest_edge = np.uint64(edge)
            n_labels += 1
            best_label = labels[indices[strongest_edge]] = np.uint32(n_labels)
        labels[row] = best_label
        sizes[best_label] += 1
    return n_labels


@kernel
def _number_labels(
    labels: np.ndarray, max_label: int, groups: np.ndarray, aggregates: np.ndarray
) -> np.ndarray:
    """Number the nonzero `labels` in order of appearance, and return the group of each number."""
    aggregate_of_label, aggregate_groups = (
        np.full(max_label + 1, NO_AGGREGATE, np.int32),
        np.empty(max_label, np.int32),
    )
    count = 0
    for row in range(len(labels)):
        if labels[row] and aggregate_of_label[labels[row]] == NO_AGGREGATE:
            aggregate_of_label[labels[row]], aggregate_groups[count] = count, groups[row]
            count += 1
        aggregates[row] = aggregate_of_label[labels[row]]
    return aggregate_groups[:count]
