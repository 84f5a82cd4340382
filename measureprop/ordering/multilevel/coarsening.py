"""The upper levels of the cluster hierarchy, which fit in memory.

Each level is clustered by size-constrained label propagation (Meyerhenke, Sanders and Schulz, 2014)
and contracted to form the next. On a large level, threads propose the moves of one batch of nodes, and a
serial pass applies them, recomputing those that an earlier move of the batch has invalidated.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.csr import (
    CsrRows,
    EdgeArrays,
    group_edge_chunks,
    group_edges,
    merge_duplicates,
    permute_rows,
)
from measureprop.core.parallel import accumulate_in_place, make_range, map_slices, put_values, take_values
from measureprop.core.shard import split_row_ranges
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.jit.decorators import inline, kernel
from measureprop.jit.prefetch import prefetch_element

HASH_MULTIPLIER = np.uint32(0x9E3779B1)

_ROUNDS = 2
_MAX_CLUSTER_GROWTH = 6  # A cluster's maximum work, as a multiple of the mean work of the level's nodes.
_BATCHES = 64
_MIN_BATCH_NODES = 2**9  # A level whose batches are smaller than this is clustered serially.
_MIN_TABLE_SLOTS = 2**10
_MAX_PROPOSED_DEGREE = 2**13  # The serial pass moves larger hubs, to keep the tables small.

State = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, np.ndarray, np.ndarray, np.ndarray]
"""The fields of a `Level`, the maximum work of a cluster, the labels, the preferred labels and the loads."""


class Level(NamedTuple):
    """A symmetric graph of clusters, without self-loops."""

    indptr: np.ndarray  # int64
    columns: np.ndarray  # uint32
    weights: np.ndarray  # float32: the number of fine edges in each edge
    work: np.ndarray  # int64: the edges and rows inside each cluster


def coarsen_level(level: Level) -> tuple[CsrRows, Level]:
    """Return the members of each cluster as its row, and the graph of the clusters."""
    n_nodes = len(level.work)
    max_work = _compute_max_work(level.work)
    labels, preferred_labels, loads = make_range(n_nodes), make_range(n_nodes), level.work.copy()
    state = *level, max_work, labels, preferred_labels, loads
    max_degree = int(np.diff(level.indptr).max())
    batch_size = n_nodes // _BATCHES if n_nodes >= _BATCHES * _MIN_BATCH_NODES else n_nodes
    table = _allocate_table(max_degree)

    def propose_moves(start: int, proposals: np.ndarray, span: slice) -> None:
        task_table = _allocate_table(min(max_degree, _MAX_PROPOSED_DEGREE))
        _propose_moves(state, task_table, start + span.start, proposals[span])

    for start in [*range(0, n_nodes, batch_size)] * _ROUNDS:
        proposals = np.full((min(batch_size, n_nodes - start), 3), -1, np.int64)
        if batch_size < n_nodes:
            map_slices(
                partial(propose_moves, start, proposals), len(proposals), -(-batch_size // get_thread_count())
            )
        _apply_moves(state, table, start, proposals)
    is_singleton = take_values(loads, labels) == level.work
    members, work = group_clusters(labels, preferred_labels, is_singleton, level.work)
    rows = permute_rows(CsrRows(*level[:3]), members.columns, labels)
    rows = merge_duplicates(rows._replace(indptr=rows.indptr[members.indptr]), "sum", drop_diagonal=True).rows
    assert rows.weights is not None
    return members, Level(rows.indptr, rows.columns, rows.weights, work)


def group_clusters(
    labels: np.ndarray, preferred_labels: np.ndarray, is_singleton: np.ndarray, work: np.ndarray
) -> tuple[CsrRows, np.ndarray]:
    """Renumber `labels` consecutively. Return the members of each cluster as its row, and its total `work`.

    Singletons are isolated nodes, and leaves of a hub whose cluster is full. If there are many, those with
    one preferred label are merged first, which keeps the levels shrinking.
    """
    n_nodes = len(labels)
    work = work.astype(np.float32, copy=False)
    if np.count_nonzero(is_singleton) > n_nodes // 8:
        _merge_singletons(labels, preferred_labels, is_singleton, work)
    n_clusters = _renumber_labels(labels)
    indptr, members, member_work = group_edges(n_clusters, labels, make_range(n_nodes), work, mirror=False)
    assert member_work is not None

    def sum_work(span: slice) -> np.ndarray:
        return np.add.reduceat(member_work[: indptr[span.stop]], indptr[span]).astype(np.int64)

    return CsrRows(indptr, members, None), np.concatenate(map_slices(sum_work, n_clusters))


def _renumber_labels(labels: np.ndarray) -> int:
    n_lower = np.zeros(len(labels) + 1, np.uint32)  # Per label, the number of lower labels in use.
    map_slices(lambda span: put_values(n_lower[1:], labels[span], np.ones_like(labels[span])), len(labels))
    accumulate_in_place(n_lower)
    take_values(n_lower, labels, out=labels)
    return int(n_lower[-1])


def _compute_max_work(work: np.ndarray) -> int:
    total = sum(map_slices(lambda span: int(work[span].sum(dtype=np.float64)), len(work)))
    return _MAX_CLUSTER_GROWTH * total // len(work)


def _merge_singletons(
    labels: np.ndarray, preferred_labels: np.ndarray, is_singleton: np.ndarray, work: np.ndarray
) -> None:
    def select_singletons(span: slice) -> EdgeArrays:
        nodes = (span.start + np.flatnonzero(is_singleton[span])).astype(np.uint32)
        is_isolated = preferred_labels[nodes] == labels[nodes]
        return np.where(is_isolated, np.uint32(len(labels)), preferred_labels[nodes]), nodes, work[nodes]

    groups = group_edge_chunks(len(labels) + 1, map_slices(select_singletons, len(labels)), mirror=False)
    arguments: tuple[Any, ...] = *groups, _compute_max_work(work), labels
    map_on_threads(lambda span: _label_groups(*span, *arguments), split_row_ranges(groups.indptr))


def _allocate_table(max_degree: int) -> np.ndarray:
    """Return an empty hash table for `_choose_label`. Its columns: label, weight, list of used slots."""
    return np.zeros((max(1 << (2 * max_degree).bit_length(), _MIN_TABLE_SLOTS), 3), np.int64)


@inline
def _choose_label(state: State, table: np.ndarray, node: int) -> np.int64:
    """Return the cluster of highest ``edge weight / sqrt(load)`` that stays within `max_work`."""
    indptr, columns, weights, work, max_work, labels, preferred_labels, loads = state
    n_slots = _MIN_TABLE_SLOTS  # Only a hub uses more of the table than fits the cache.
    while n_slots <= 2 * (indptr[node + 1] - indptr[node]):
        n_slots *= 2
    count, last, mask = 0, len(columns) - 1, np.uint64(n_slots - 1)
    for edge in range(indptr[node], indptr[node + 1]):
        prefetch_element(labels, columns[np.uint64(min(edge + 32, last))])
        prefetch_element(loads, labels[columns[np.uint64(min(edge + 16, last))]])
        label = labels[columns[np.uint64(edge)]]
        slot = (np.uint64(label) * np.uint64(HASH_MULTIPLIER) >> np.uint64(16)) & mask
        while (table[slot, 1] != 0) & (table[slot, 0] != label):
            slot = (slot + np.uint64(1)) & mask
        table[np.uint64(count), 2], table[slot, 0] = slot, label
        count += table[slot, 1] == 0
        table[slot, 1] += np.int64(weights[np.uint64(edge)])
    current_label = np.int64(labels[node])
    best_label, best_score, preferred_label, max_weight = current_label, 0.0, current_label, 0
    for index in range(count):
        slot = np.uint64(table[index, 2])
        candidate, weight = table[slot, 0], table[slot, 1]
        load = loads[np.uint64(candidate)] + work[node] * (candidate != current_label)
        score = float(weight) * weight / load * (load <= max_work)
        best_label, best_score = candidate if score > best_score else best_label, max(score, best_score)
        preferred_label, max_weight = (
            candidate if weight > max_weight else preferred_label,
            max(weight, max_weight),
        )
        table[slot, 1] = 0
    preferred_labels[node] = preferred_label
    return best_label


@kernel
def _propose_moves(state: State, table: np.ndarray, start: int, proposals: np.ndarray) -> None:
    """Write each node's new label, and the loads of its new and old cluster that the choice assumed."""
    indptr, _, _, _, _, labels, _, loads = state
    for index in range(len(proposals)):
        node = start + index
        if indptr[node + 1] - indptr[node] <= _MAX_PROPOSED_DEGREE:
            label = _choose_label(state, table, node)
            proposals[index, 0], proposals[index, 1] = label, loads[label]
            proposals[index, 2] = loads[labels[node]]


@kernel
def _apply_moves(state: State, table: np.ndarray, start: int, proposals: np.ndarray) -> None:
    _, _, _, work, _, labels, _, loads = state
    for index in range(len(proposals)):
        prefetch_index = min(index + 16, len(proposals) - 1)
        prefetch_element(loads, proposals[prefetch_index, 0])
        prefetch_element(loads, labels[start + prefetch_index])
        node, label = start + index, proposals[index, 0]
        if label < 0 or loads[label] != proposals[index, 1] or loads[labels[node]] != proposals[index, 2]:
            label = _choose_label(state, table, node)
        loads[labels[node]] -= work[node]
        loads[label] += work[node]
        labels[node] = label


@kernel
def _label_groups(
    start: int,
    stop: int,
    indptr: np.ndarray,
    nodes: np.ndarray,
    work: np.ndarray,
    max_work: int,
    labels: np.ndarray,
) -> None:
    """Split each row of `nodes` into runs of at most `max_work`, which take their first node's label."""
    for group in range(start, stop):
        label, remaining_work = np.uint32(0), -1.0
        for index in range(indptr[group], indptr[group + 1]):
            if work[index] > remaining_work:
                label, remaining_work = labels[nodes[index]], max_work
            labels[nodes[index]] = label
            remaining_work -= work[index]
