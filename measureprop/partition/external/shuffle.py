"""External build, stage 4: move the rows and ids to their shards, in the order of the layout."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.csr import CsrRows, permute_rows
from measureprop.core.parallel import take_values
from measureprop.core.shard import Shard
from measureprop.ordering.blocks import invert_permutation
from measureprop.partition.external.blocks import MERGED_KIND, MergedGraph
from measureprop.partition.external.ids import pack_text, unpack_text
from measureprop.partition.external.layout import ORDER_KIND, compute_layout
from measureprop.partition.external.output import NodeTable, ShardContent, ShardEntries, write_shards
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore, split_into_segments
from measureprop.partition.ghosts import localize_columns
from measureprop.partition.options import BuildOptions

NodeReader = Callable[[int], tuple[np.ndarray, NodeTable]]
"""Maps a table index to rows of the merged graph and their attributes. It must be picklable."""


def order_and_write(
    runner: TaskRunner,
    merged: MergedGraph,
    read_nodes: NodeReader,
    n_tables: int,
    options: BuildOptions,
    directory: str,
) -> tuple[list[ShardEntries], dict[str, Any]]:
    """Order `merged`, and write its shards under `directory`. Return their entries, and report fields."""
    layout = runner.scratch.run_once("layout", 0, lambda: compute_layout(runner, merged, options))
    shuffle = _ShardShuffle(merged, n_tables, np.array(layout["bounds"]))
    _move_rows(runner, shuffle, read_nodes)
    shards, n_components, _ = write_shards(
        runner, shuffle.assemble_shard, shuffle.bounds, layout["max_work"], directory
    )
    runner.scratch.delete_files(["moved-ids", "moved-edges"])
    return shards, {"components": n_components, **layout["report"]}


def scatter_nodes(
    scratch: ScratchStore,
    kind: str,
    table_index: int,
    bounds: np.ndarray,
    nodes: np.ndarray,
    table: NodeTable,
) -> None:
    """Write the `table` of `nodes` with one segment per range of `bounds`, for `gather_nodes`."""
    order, nodes, offsets = _group_by_shard(nodes, bounds)
    columns = [None if column is None else take_values(column, order) for column in table[1:]]
    segments, ids = split_into_segments(offsets, nodes, *columns), table.ids.take(from_numpy(order))
    for segment, start, stop in zip(segments, offsets.tolist(), offsets[1:].tolist(), strict=False):
        segment += [to_numpy(ids[start:stop])] if ids.type == "int64" else pack_text(ids[start:stop])
    scratch.write_segments(kind, table_index, *segments)


def gather_nodes(
    scratch: ScratchStore, kind: str, n_tables: int, shard_index: int
) -> tuple[np.ndarray, NodeTable]:
    """Return the nodes of one range, unsorted, and their table."""
    nodes, input_rows, previous_nodes, *packed = scratch.gather_segments(kind, n_tables, shard_index)
    ids = from_numpy(*packed) if len(packed) == 1 else unpack_text(*packed)
    return nodes, NodeTable(ids, input_rows, previous_nodes)


def _group_by_shard(nodes: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the permutation that sorts `nodes`, the sorted nodes, and each shard's offset in them."""
    pairs = nodes.astype(np.int64)
    pairs <<= 32
    pairs |= np.arange(len(nodes))
    pairs.sort()  # Several times faster than argsort.
    nodes = (pairs >> 32).astype(np.int32)
    return pairs.astype(np.int32), nodes, np.searchsorted(nodes, bounds.astype(np.int32))


def _move_rows(runner: TaskRunner, shuffle: "_ShardShuffle", read_nodes: NodeReader) -> None:
    read_order, merged = runner.share_array(ORDER_KIND), shuffle.merged
    order_bytes = 4 * int(merged.block_bounds[-1])  # A worker's tasks each memory-map the permutation.
    runner.driver_bytes = order_bytes
    task_bytes = runner.budget.task_bytes + (0 if runner.client is None else order_bytes)
    move_ids, move_edges = (
        partial(shuffle.move_ids, read_order, read_nodes),
        partial(shuffle.move_edges, read_order),
    )
    runner.run_phase("move ids", move_ids, range(shuffle.n_tables), ["ids"], task_bytes=task_bytes)
    runner.run_phase("move edges", move_edges, range(merged.n_blocks), [MERGED_KIND], task_bytes=task_bytes)
    runner.driver_bytes = 0


@dataclass(frozen=True)
class _ShardShuffle:
    """The shuffle tasks. Each id table writes one segment per shard, and each block one per direction too."""

    merged: MergedGraph
    n_tables: int
    bounds: np.ndarray

    def move_ids(
        self, read_order: Callable[[], np.ndarray], read_nodes: NodeReader, table_index: int
    ) -> bool:
        rows, table = read_nodes(table_index)
        nodes = take_values(read_order(), rows)
        scatter_nodes(self.merged.scratch, "moved-ids", table_index, self.bounds, nodes, table)
        return True

    def move_edges(self, read_order: Callable[[], np.ndarray], block_index: int) -> bool:
        new_of_old, (start, stop) = read_order(), self.merged.block_bounds[block_index : block_index + 2]
        order, nodes, offsets = _group_by_shard(new_of_old[start:stop], self.bounds)
        segments = []
        for matrix, multiplicities in self.merged.read_matrices(block_index):
            indptr, columns, weights = permute_rows(matrix, order, new_of_old)
            multiplicities = _permute_values(matrix, multiplicities, order)
            row_segments = split_into_segments(offsets, nodes, np.diff(indptr).astype(np.uint32))
            edge_segments = split_into_segments(indptr[offsets], columns, weights, multiplicities)
            segments += [rows + edges for rows, edges in zip(row_segments, edge_segments, strict=True)]
        self.merged.scratch.write_segments("moved-edges", block_index, *segments)
        return True

    def assemble_shard(self, shard_index: int) -> ShardContent:
        directions = range(1 + self.merged.directed)
        matrices = [self._assemble_edges(shard_index, direction) for direction in directions]
        nodes, (ids, input_rows, previous_nodes) = gather_nodes(
            self.merged.scratch, "moved-ids", self.n_tables, shard_index
        )
        order = invert_permutation(nodes - int(self.bounds[shard_index]))
        ids = ids.take(from_numpy(order))
        previous_nodes = None if previous_nodes is None else take_values(previous_nodes, order)
        return ShardContent(matrices, NodeTable(ids, take_values(input_rows, order), previous_nodes))

    def _assemble_edges(self, shard_index: int, direction: int) -> tuple[Shard, np.ndarray | None]:
        start, stop = self.bounds[shard_index : shard_index + 2].tolist()
        nodes, degrees, columns, weights, multiplicities = self.merged.scratch.gather_segments(
            "moved-edges", self.merged.n_blocks, direction * (len(self.bounds) - 1) + shard_index
        )
        order, indptr = invert_permutation(nodes - start), np.zeros(stop - start + 1, np.int64)
        np.cumsum(degrees, out=indptr[1:])
        matrix = CsrRows(indptr, columns, weights)
        del columns, weights
        multiplicities = _permute_values(matrix, multiplicities, order)
        matrix = permute_rows(matrix, order)
        return localize_columns(start, stop, *matrix), multiplicities


def _permute_values(matrix: CsrRows, values: np.ndarray | None, order: np.ndarray) -> np.ndarray | None:
    """Reorder one value per entry of `matrix` as `permute_rows` does."""
    return None if values is None else permute_rows(matrix._replace(weights=values), order).weights
