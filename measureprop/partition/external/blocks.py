"""The merged graph of an external build, as one scratch file per block of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from measureprop.core.csr import CsrRows, group_edge_chunks
from measureprop.ordering.blocks import Block, BlockedPattern
from measureprop.partition.edge_policy import WeightRange
from measureprop.partition.external.scratch import ScratchStore

MERGED_KIND = "merged"


@dataclass(frozen=True)
class MergedGraph:
    """The files of `write_block`. `block_bounds` are rows before ordering."""

    scratch: ScratchStore
    block_bounds: np.ndarray
    directed: bool
    n_pattern_edges: int
    weight_range: WeightRange  # Of the merged weights, which `read_matrices` normalizes.
    scale: float

    @property
    def n_blocks(self) -> int:
        return len(self.block_bounds) - 1

    def get_pattern(self) -> BlockedPattern:
        """Return the symmetric pattern, as the input of an ordering."""
        n_nodes = int(self.block_bounds[-1])
        return BlockedPattern(n_nodes, self.n_pattern_edges, self.n_blocks, self._read_pattern_block)

    def read_indptr(self, block_index: int) -> np.ndarray:
        """Return the row offsets of one block of the pattern."""
        return self.scratch.read_segment(MERGED_KIND, block_index, 0)[0]

    def read_matrices(self, block_index: int) -> list[tuple[CsrRows, np.ndarray | None]]:
        """Return a block of the matrix and, if directed, of its transpose, each with its multiplicities."""
        matrices = []
        for direction in range(1 + self.directed):
            weights, multiplicities, *pattern = self.scratch.read_segment(
                MERGED_KIND, block_index, 2 + direction
            )
            indptr, columns = pattern or self._read_pattern_block(block_index)[2:]
            weights = self.weight_range.normalize_weights(self.weight_range.restore_precision(weights))
            matrices.append((CsrRows(indptr, columns, weights), multiplicities))
        return matrices

    def _read_pattern_block(self, block_index: int) -> Block:
        start, stop = self.block_bounds[block_index : block_index + 2]
        (columns,) = self.scratch.read_segment(MERGED_KIND, block_index, 1)
        return Block(start, stop, self.read_indptr(block_index), columns)


def write_block(
    scratch: ScratchStore, block_index: int, matrices: Sequence[tuple[CsrRows, np.ndarray | None]]
) -> int:
    """Write what `MergedGraph.read_matrices` returns, and the symmetric pattern. Return its edge count."""
    pattern = matrices[0][0]
    segments = [[rows.weights, multiplicities] for rows, multiplicities in matrices]
    if len(matrices) > 1:
        edges = [(rows.expand_row_indices(), rows.columns, None) for rows, _ in matrices]
        pattern = group_edge_chunks(len(pattern.indptr) - 1, edges, mirror=False)
        for segment, (rows, _) in zip(segments, matrices, strict=True):
            segment += [rows.indptr, rows.columns]
    scratch.write_segments(MERGED_KIND, block_index, [pattern.indptr], [pattern.columns], *segments)
    return len(pattern.columns)
