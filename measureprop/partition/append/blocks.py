"""Appending: the tasks that produce one block of the new graph from the store and the scattered changes."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.csr import CsrRows, rescale_weights
from measureprop.core.parallel import take_values
from measureprop.core.shard import Shard
from measureprop.io.storage.append_arrays import MULTIPLICITIES
from measureprop.io.storage.graph_store import StoredGraph
from measureprop.ordering.blocks import invert_permutation
from measureprop.partition.append.patch import PatchedRows, StoredRows, patch_rows
from measureprop.partition.append.placement import Insertions
from measureprop.partition.edge_policy import WeightRange, compute_extremes
from measureprop.partition.external.blocks import write_block
from measureprop.partition.external.edges import ScatteredEdges
from measureprop.partition.external.ids import IdMapping
from measureprop.partition.external.output import NodeTable, ShardContent
from measureprop.partition.external.shuffle import gather_nodes, scatter_nodes
from measureprop.partition.ghosts import compute_global_columns, localize_columns

ArrayReader = Callable[[], np.ndarray]

_NEW_IDS_KIND = "new-ids"


class BlockResult(TypedDict):
    """What the patch of one block did to the matrix."""

    counts: list[int]  # The fields of `PatchCounts`.
    extremes: list[float]
    duplicate: list[int] | None  # The nodes of the first duplicate edge.
    n_pattern_edges: int


@dataclass(frozen=True)
class BlockPatcher:
    """The tasks. The bounds of the blocks are nodes of the new graph, and no block spans two old shards."""

    store: StoredGraph
    ids: IdMapping
    added: ScatteredEdges
    removed: ScatteredEdges
    weight_range: WeightRange  # Its scale and dtype are those of the patched weights.
    read_anchors: ArrayReader
    read_node_of_row: ArrayReader
    read_old_input_rows: ArrayReader  # The new input row of each old input row.

    def move_new_ids(self, table_index: int) -> bool:
        """Scatter the new nodes of one id table to the blocks."""
        rows, ids = self.ids.read_table(table_index)
        rows, is_new_node = rows.astype(np.int32), np.zeros(self.ids.n_nodes, bool)
        is_new_node[Insertions(self.read_anchors()).get_new_nodes()] = True
        nodes = take_values(self.read_node_of_row(), rows)
        indices = np.flatnonzero(take_values(is_new_node, nodes))
        table = NodeTable(ids.take(from_numpy(indices)), rows[indices])
        scatter_nodes(self.ids.scratch, _NEW_IDS_KIND, table_index, self.added.bounds, nodes[indices], table)
        return True

    def make_shard(self, block_index: int) -> ShardContent:
        """Return a block as a shard of the new store."""
        matrices, result = self._patch_block(block_index)
        shards = [(matrix.shard, matrix.multiplicities) for matrix in matrices]
        return ShardContent(shards, self.read_nodes(block_index)[1], result)

    def write_merged_block(self, block_index: int) -> BlockResult:
        """Write a block for a `MergedGraph`, which is then ordered."""
        matrices, result = self._patch_block(block_index)
        blocks = [
            (CsrRows(shard.indptr, compute_global_columns(shard), shard.weights), multiplicities)
            for shard, multiplicities, _, _ in matrices
        ]
        result["n_pattern_edges"] = write_block(self.ids.scratch, block_index, blocks)
        return result

    def read_nodes(self, block_index: int) -> tuple[np.ndarray, NodeTable]:
        """Return the nodes of a block, and their attributes."""
        start, stop = self.added.bounds[block_index : block_index + 2].tolist()
        shard_index, old_nodes, rows = self._locate_old_nodes(block_index)
        span = slice(*(bound - self.store.bounds[shard_index] for bound in (old_nodes.start, old_nodes.stop)))
        new_nodes, new = gather_nodes(self.ids.scratch, _NEW_IDS_KIND, self.ids.n_tables, block_index)
        order = invert_permutation(
            np.concatenate([rows, new_nodes - start], dtype=np.int32, casting="unsafe")
        )
        ids = pa.concat_arrays([self.store.read_ids(shard_index)[span].cast(new.ids.type), new.ids])
        input_rows = take_values(self.read_old_input_rows(), self.store.read_input_rows(shard_index)[span])
        input_rows = take_values(np.concatenate([input_rows, new.input_rows]), order)
        previous_nodes = np.where(order < len(old_nodes), order + np.int32(old_nodes.start), np.int32(-1))
        return np.arange(start, stop, dtype=np.int32), NodeTable(
            ids.take(from_numpy(order)), input_rows, previous_nodes
        )

    def _locate_old_nodes(self, block_index: int) -> tuple[int, range, np.ndarray]:
        """Return the old shard of a block's old nodes, their old numbers, and their rows in the block."""
        start, stop = bounds = self.added.bounds[block_index : block_index + 2]
        new_nodes = Insertions(self.read_anchors()).get_new_nodes()
        offsets = new_nodes.searchsorted(bounds)
        is_old = np.ones(stop - start, bool)
        is_old[new_nodes[slice(*offsets)] - start] = False
        old_nodes = range(*(bounds - offsets).tolist())
        shard_index = int(self.store.bounds[1:-1].searchsorted(old_nodes.start, "right"))
        return shard_index, old_nodes, np.flatnonzero(is_old)

    def _patch_block(self, block_index: int) -> tuple[list[PatchedRows], BlockResult]:
        start, rule = int(self.added.bounds[block_index]), self.added.options.duplicates
        shard_index, old_nodes, rows = self._locate_old_nodes(block_index)
        matrices, duplicates = [], []
        for direction in range(1 + self.store.directed):
            shard, multiplicities = self._read_old_rows(shard_index, old_nodes, direction)
            ghosts = Insertions(self.read_anchors()).renumber_old_nodes(shard.ghosts)
            removed, added = (
                edges.merge_block(block_index, direction) for edges in (self.removed, self.added)
            )
            matrices.append(
                patch_rows(start, StoredRows(shard, multiplicities, rows, ghosts), removed.rows, added, rule)
            )
            duplicates.append(
                added.first_duplicate and (start + added.first_duplicate[0], added.first_duplicate[1])
            )
        shard, _, counts, duplicate = matrices[0]
        duplicate = duplicate or duplicates[0]
        extremes = compute_extremes(shard.weights, len(shard.indices))
        return matrices, BlockResult(
            counts=list(counts), extremes=extremes, duplicate=duplicate and list(duplicate), n_pattern_edges=0
        )

    def _read_old_rows(
        self, shard_index: int, nodes: range, direction: int
    ) -> tuple[Shard, np.ndarray | None]:
        """Return `nodes` as a shard with the new graph's weight scale and dtype, and their multiplicities."""
        store, name = self.store, MULTIPLICITIES[direction]
        shard = store.read_shard(shard_index, bool(direction))
        indptr = shard.indptr[nodes.start - shard.start : nodes.stop - shard.start + 1]
        edges, weights, multiplicities = slice(indptr[0], indptr[-1]), None, None
        if name in store.append_array_names:
            multiplicities = store.read_append_array(shard_index, name)[edges]
        if not self.weight_range.is_uniform:
            weights = (
                np.ones(indptr[-1] - indptr[0], np.float32) if shard.weights is None else shard.weights[edges]
            )
            divisor, dtype = self.weight_range.scale / store.weight_scale, self.weight_range.max_dtype
            if (divisor, dtype) != (1, weights.dtype):
                weights = rescale_weights(weights, divisor, dtype)
        if len(nodes) == shard.n_rows:
            return dataclasses.replace(shard, weights=weights), multiplicities
        columns = compute_global_columns(dataclasses.replace(shard, indices=shard.indices[edges]))
        return localize_columns(nodes.start, nodes.stop, indptr - indptr[0], columns, weights), multiplicities
