"""Out-of-core construction of k-NN edges.

The vectors are copied to scratch files, partitioned by cell, and searched one partition per task, on
threads or dask workers. A task holds two partitions at a time. The driver holds about 40 bytes per row.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from measureprop.core.arrow import from_numpy
from measureprop.core.blas import map_with_serial_blas
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.storage import files
from measureprop.io.storage.arrays import ArrayEntry, write_arrays
from measureprop.neighbors.coordinates import CoordinateMap
from measureprop.neighbors.duplicates import DuplicateRows, hash_rows
from measureprop.neighbors.graphs import make_graph_report
from measureprop.neighbors.knn.cells import TRAINING_ROWS_PER_CELL, Centroids, choose_cell_count
from measureprop.neighbors.knn.exact import scan_dense
from measureprop.neighbors.knn.heaps import allocate_heaps, unpack_heaps
from measureprop.neighbors.knn.recall import (
    SAMPLE_ROWS,
    TRUE_NEIGHBOR_FACTOR,
    choose_probe_count,
    compute_probe_ranks,
    measure_recall,
    sample_rows,
)
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.store import StoredCells
from measureprop.neighbors.weights import LastNeighbors, build_knn_edges, drop_orthogonal_pairs
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore, split_into_segments

_EDGE_BYTES = 100  # Memory per neighbor-list entry while its weight is computed.


@dataclass(frozen=True)
class _SearchPlan:
    """The state that all tasks read: the cells, and the sample of rows on which recall is measured."""

    scratch: ScratchStore
    n_features: int
    space: CoordinateMap
    centroids: Centroids
    cell_bounds: np.ndarray
    sample_rows: np.ndarray
    sample_points: np.ndarray
    n_true_neighbors: int


@dataclass(frozen=True)
class NeighborEdges:
    """An `EdgePart` with the edges of one partition, which also declares the nodes in `node_range`."""

    scratch: ScratchStore
    partition_index: int
    node_range: tuple[int, int]
    options: NeighborOptions
    size_bytes: int
    report: dict[str, Any] = field(default_factory=dict)

    def iter_batches(self) -> Iterator[EdgeBatch]:
        rows, neighbors, distances = _read_neighbor_lists(self.scratch, self.partition_index)
        last_rows, radii, copies, originals = self.scratch.read_segment("last_neighbors", 0)
        duplicates = DuplicateRows(copies, originals).select_originals(rows)
        *endpoints, weights = build_knn_edges(
            rows, neighbors, distances, LastNeighbors(last_rows, radii), duplicates, self.options
        )
        sources, targets, nodes = (
            from_numpy(ids.astype(np.int64)) for ids in (*endpoints, np.arange(*self.node_range))
        )
        yield EdgeBatch(sources, targets, weights, nodes)


def search_external(
    blocks: Iterable[np.ndarray], options: NeighborOptions, runner: TaskRunner, directory: str
) -> tuple[StoredCells, list[NeighborEdges], dict[str, Any]]:
    """Find every row's neighbors. Return the partitions written to `directory`, the edges and a report."""
    scratch, task_bytes = runner.scratch, runner.budget.task_bytes
    block_offsets, n_features, search_mask, duplicates = _spool_blocks(blocks, options.metric, scratch)
    n, k = len(search_mask), min(options.n_neighbors, int(search_mask.sum()) - 1)
    if k < 1:
        raise InputError("A graph needs 2 distinct vectors, but all rows are identical or zero.")
    with track_phase("clusters"):
        plan = _plan_search(scratch, block_offsets, n_features, search_mask, k, options, task_bytes)
    block_tasks = [
        (block, start, search_mask[start:stop]) for block, (start, stop) in enumerate(pairwise(block_offsets))
    ]
    runner.run_phase(
        "partition vectors", partial(_distribute_block, plan), block_tasks, delete_per_task=["vectors"]
    )
    partitions = range(len(plan.cell_bounds) - 1)
    entries = runner.run_phase(
        "sort vectors",
        partial(_write_partition, plan, len(block_tasks), directory),
        partitions,
        delete_after=["partitioned"],
    )

    cell_indices, true_distances = _merge_true_neighbors(plan, len(block_tasks))
    exact, n_probes = options.search == "exact" or options.recall == 1, len(plan.centroids)
    if not exact:
        ranks = compute_probe_ranks(plan.centroids, plan.sample_points, cell_indices)
        n_probes = choose_probe_count(ranks, true_distances, k, options.recall)
    shape, cell_bounds = (n, n_features), plan.cell_bounds.tolist()
    layout = directory, shape, options, plan.space, plan.centroids, cell_bounds, entries
    for use_float64 in (True,) if exact else (False, True):
        cells = StoredCells(*layout, k, n_probes, use_float64)
        phase_name = "neighbours in float64" if use_float64 else "neighbours"
        runner.run_phase(phase_name, partial(_search_partition, cells, scratch, task_bytes // 2), partitions)
        last_neighbors, sample_distances = _collect_last_neighbors(plan, n, k)
        recall = measure_recall(sample_distances, true_distances)
        if exact or recall >= options.recall:
            break
    else:
        raise InputError(
            f"Rounding errors limited recall to {recall:.3f}, below "
            f"{name_option('recall', options.recall)}, because the features differ too much in scale. "
            "Standardize them."
        )
    arrays = [last_neighbors.rows, last_neighbors.radii, duplicates.copies, duplicates.originals]
    scratch.write_segments("last_neighbors", 0, arrays)
    search = {"search": "exact" if exact else "approximate", "recall": recall}
    search |= {"sample": len(sample_distances), "cells": len(plan.centroids), "probes": n_probes}
    node_ranges = pairwise(n * index // len(partitions) for index in range(len(partitions) + 1))
    edges = [
        NeighborEdges(scratch, partition_index, node_range, options, 16 * k * n // len(partitions))
        for partition_index, node_range in enumerate(node_ranges)
    ]
    return cells, edges, make_graph_report(options, shape, len(duplicates.copies), search)


def _spool_blocks(
    blocks: Iterable[np.ndarray], metric: str, scratch: ScratchStore
) -> tuple[list[int], int, np.ndarray, DuplicateRows]:
    """Copy `blocks` to `scratch`. Return the row offsets, feature count, search mask and duplicates."""
    block_offsets, hashes, valid_masks = [0], [], []
    for block_index, block in enumerate(blocks):
        scratch.write_segments("vectors", block_index, [block])
        block_offsets.append(block_offsets[-1] + len(block))
        hashes.append(hash_rows(block, metric))
        valid_masks.append(CoordinateMap(metric).compute_valid_mask(block))
    duplicates, search_mask = DuplicateRows.from_hashes(np.concatenate(hashes)), np.concatenate(valid_masks)
    search_mask[duplicates.copies] = False
    return block_offsets, block.shape[1], search_mask, duplicates


def _plan_search(
    scratch: ScratchStore,
    block_offsets: list[int],
    n_features: int,
    search_mask: np.ndarray,
    k: int,
    options: NeighborOptions,
    task_bytes: int,
) -> _SearchPlan:
    candidates = np.flatnonzero(search_mask)
    n = len(candidates)
    max_rows = max(task_bytes // (8 * n_features), SAMPLE_ROWS)
    n_cells = min(choose_cell_count(n), max_rows // 8)
    count = min(TRAINING_ROWS_PER_CELL * n_cells, max_rows) + SAMPLE_ROWS
    rows = candidates[sample_rows(n, count, options.random_state)]
    order = np.argsort(rows)
    rows_by_block = np.split(rows[order], np.searchsorted(rows[order], block_offsets[1:-1]))
    sample_blocks = [
        _read_block(scratch, block_index, n_features)[block_rows - block_offsets[block_index]]
        for block_index, block_rows in enumerate(rows_by_block)
    ]
    points = np.concatenate(sample_blocks)[np.argsort(order)]
    del sample_blocks
    space = CoordinateMap.fit_points(points, options.metric)
    points = space.transform_points(points)
    training_count = max(len(points) - SAMPLE_ROWS, n_cells)
    centroids = Centroids.train_kmeans(points[:training_count], n_cells).sort_by_locality()

    row_bytes = 3 * n_features * points.itemsize + k * _EDGE_BYTES
    n_partitions = math.ceil(n * row_bytes / task_bytes)
    cumulative_counts = np.bincount(centroids.assign_cells(points), minlength=n_cells).cumsum()
    target_counts = np.arange(1, n_partitions) * len(points) / n_partitions
    cell_bounds = np.unique([0, *np.searchsorted(cumulative_counts, target_counts), n_cells])
    sample, sample_points = rows[-SAMPLE_ROWS:].astype(np.int32), points[-SAMPLE_ROWS:].copy()
    n_true = min(TRUE_NEIGHBOR_FACTOR * k, n - 1)
    return _SearchPlan(scratch, n_features, space, centroids, cell_bounds, sample, sample_points, n_true)


def _read_block(scratch: ScratchStore, block_index: int, n_features: int) -> np.ndarray:
    return scratch.read_segment("vectors", block_index)[0].reshape(-1, n_features)


def _distribute_block(plan: _SearchPlan, item: tuple[int, int, np.ndarray]) -> bool:
    """Split a block among the partitions, and record its nearest points to the recall sample."""
    block_index, start, search_mask = item
    points = plan.space.transform_points(_read_block(plan.scratch, block_index, plan.n_features)[search_mask])
    rows = (start + np.flatnonzero(search_mask)).astype(np.int32)
    cell_indices = plan.centroids.assign_cells(points)
    heaps = allocate_heaps(len(plan.sample_rows), plan.n_true_neighbors)
    point_indices = np.arange(len(rows), dtype=np.int32)
    map_with_serial_blas(
        partial(scan_dense, points, point_indices, rows, plan.sample_points, plan.sample_rows), [heaps]
    )
    nearest, squared_distances = unpack_heaps(heaps)
    plan.scratch.write_segments(
        "nearest", block_index, [np.append(cell_indices, np.uint16(0))[nearest], squared_distances]
    )
    order = np.argsort(cell_indices, kind="stable")
    split_bounds = np.searchsorted(cell_indices[order], plan.cell_bounds)
    segments = split_into_segments(split_bounds, points[order], rows[order], cell_indices[order])
    plan.scratch.write_segments("partitioned", block_index, *segments)
    return True


def _write_partition(
    plan: _SearchPlan, n_blocks: int, directory: str, partition_index: int
) -> dict[str, ArrayEntry]:
    points, rows, cell_indices = plan.scratch.gather_segments("partitioned", n_blocks, partition_index)
    points, order = points.reshape(-1, plan.n_features), np.argsort(cell_indices, kind="stable")
    arrays = {"points": points[order], "rows": rows[order], "homes": cell_indices[order]}
    return write_arrays(files.join_path(directory, str(partition_index)), arrays)


def _merge_true_neighbors(plan: _SearchPlan, n_blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells of the sample's true neighbors, and the squared distances to them."""
    best = [np.empty((len(plan.sample_rows), 0), dtype) for dtype in (np.uint16, np.float32)]
    for block_index in range(n_blocks):
        arrays = plan.scratch.read_segment("nearest", block_index)
        candidates = [array.reshape(len(plan.sample_rows), -1) for array in arrays]
        best = [np.hstack(pair) for pair in zip(best, candidates, strict=True)]
        order = np.argsort(best[1], axis=1, kind="stable")[:, : plan.n_true_neighbors]
        best = [np.take_along_axis(array, order, axis=1) for array in best]
    return best[0], best[1]


def _search_partition(
    cells: StoredCells, scratch: ScratchStore, budget_bytes: int, partition_index: int
) -> bool:
    partition = cells.read_partition(partition_index)
    order = np.argsort(partition.rows)
    neighbors, squared_distances = unpack_heaps(
        cells.search_partitions(partition.points, partition.rows, budget_bytes, partition_index)[order]
    )
    distances = cells.space.to_metric_distances(squared_distances)
    drop_orthogonal_pairs(neighbors, distances, cells.options.metric)
    lists = [partition.rows[order], neighbors, distances, np.array([cells.k])]
    scratch.write_segments("lists", partition_index, lists, [squared_distances])
    return True


def _collect_last_neighbors(plan: _SearchPlan, n: int, k: int) -> tuple[LastNeighbors, np.ndarray]:
    """Return every row's last neighbor, and the squared distances found for the recall sample."""
    last_neighbors = LastNeighbors.allocate_empty(n)
    sample_distances = np.empty((len(plan.sample_rows), k), np.float32)
    for partition_index in range(len(plan.cell_bounds) - 1):
        rows, neighbors, distances = _read_neighbor_lists(plan.scratch, partition_index)
        last_neighbors.set_rows(rows, LastNeighbors.from_lists(neighbors, distances))
        squared_distances = plan.scratch.read_segment("lists", partition_index, 1)[0].reshape(-1, k)
        in_partition = np.isin(plan.sample_rows, rows)
        indices = np.searchsorted(rows, plan.sample_rows[in_partition])
        sample_distances[in_partition] = squared_distances[indices]
    return last_neighbors, sample_distances


def _read_neighbor_lists(
    scratch: ScratchStore, partition_index: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a partition's rows, ascending, with their neighbors and distances."""
    rows, neighbors, distances, (k,) = scratch.read_segment("lists", partition_index)
    return rows, neighbors.reshape(-1, k), distances.reshape(-1, k)
