"""The blocks and the edges of a process's shards, as the records that the compiled loop reads.

A *block* is the row range that one thread sweeps, and over which it accumulates sums. Blocks depend only on
the graph's shards, never on threads or workers.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from measureprop.core.threads import map_on_threads
from measureprop.engine.cpu.edge_cache import EdgeCache
from measureprop.engine.cpu.tiles import BLOCK
from measureprop.engine.edges import Edges
from measureprop.jit.simd_gather import CHUNK_EDGE_COUNT, EDGES

# Short blocks balance the threads, and more of them read no ghost. Long ones have fewer sums.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS, _MIN_BLOCK_COUNT = 128, 1024, 256


class BlockTable:
    """Some of the blocks of a process, as `BLOCK` records."""

    def __init__(self, records: np.ndarray) -> None:
        self.records, self.address = records, records.ctypes.data
        self.n_rows = int(records["n_rows"].sum())

    @classmethod
    def from_shards(cls, edges: EdgeCache, n_nodes: int) -> "BlockTable":
        """Return all blocks of `edges`, from a graph of `n_nodes`. The last of each shard may be shorter."""
        block_rows = min(max(n_nodes // _MIN_BLOCK_COUNT // 16 * 16, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
        shards = np.array([(index, rows.start, rows.stop) for index, rows in edges.field_rows.items()])
        counts = -((shards[:, 1] - shards[:, 2]) // block_rows)
        shard_index, start, stop = shards.repeat(counts, axis=0).T
        index = np.arange(len(start))
        row = (index - (counts.cumsum() - counts).repeat(counts)) * block_rows
        columns = index, shard_index, row, start + row, np.minimum(stop - start - row, block_rows)
        return cls(np.stack(columns, axis=1, dtype=np.int64).view(BLOCK)[:, 0])

    def select_shard(self, shard_index: int) -> "BlockTable":
        start, stop = (bisect_left(self.records["shard_index"], shard_index + i) for i in (0, 1))
        return BlockTable(self.records[start:stop])


class EdgeTable:
    """The edges of consecutive `shards`, from `first_shard`, as `EDGES` records."""

    def __init__(self, shards: Sequence[Edges], first_shard: int) -> None:
        self.shards, self.first_shard = shards, first_shard
        self.n_edges = sum(len(edges.indices) for edges in shards)
        self._arrays = [
            (indptr, _pad_array(indices), _pad_array(weights)) for indptr, indices, weights in shards
        ]
        records = [
            (*(array.ctypes.data for array in arrays), -(len(edges.weights) > 1), len(arrays[1]))
            for edges, arrays in zip(shards, self._arrays, strict=True)
        ]
        self._records = np.array(records, EDGES)
        self.address = self._records.ctypes.data

    def get_edges(self, shard_index: int) -> Edges:
        return self.shards[shard_index - self.first_shard]

    def split_blocks(self, blocks: BlockTable, first_ghost_row: int) -> tuple[BlockTable, BlockTable]:
        """Return the *interior* blocks, which read no row from `first_ghost_row` on, and the others."""

        def find_interior(shard_index: int) -> np.ndarray:
            indptr, indices, _ = self.get_edges(shard_index)
            offsets = indptr[blocks.select_shard(shard_index).records["shard_row"]]
            has_edges = np.diff(offsets, append=indptr[-1]) > 0
            is_interior = ~has_edges
            is_interior[has_edges] = np.maximum.reduceat(indices, offsets[has_edges]) < first_ghost_row
            return is_interior

        shard_indices = range(self.first_shard, self.first_shard + len(self.shards))
        is_interior = np.concatenate(map_on_threads(find_interior, shard_indices))
        return BlockTable(blocks.records[is_interior]), BlockTable(blocks.records[~is_interior])


def _pad_array(array: np.ndarray) -> np.ndarray:
    """Repeat a short array's values up to the length of a chunk, which a gather reads at once."""
    return np.resize(array, CHUNK_EDGE_COUNT) if len(array) < CHUNK_EDGE_COUNT else array


NO_EDGES = EdgeTable([], 0)
