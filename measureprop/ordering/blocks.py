"""The input of an ordering, a sparsity pattern in blocks of rows, and its result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.shard import split_row_ranges

REQUESTED_REASON = "asked for"

MapFunction = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""``map_function(function, items)`` returns the results in item order. Both arguments are picklable."""


class Block(NamedTuple):
    """Rows ``start:stop``. Row ``start + i`` has the neighbors ``columns[indptr[i]:indptr[i + 1]]``."""

    start: int
    stop: int
    indptr: np.ndarray  # (stop - start + 1,) int64
    columns: np.ndarray  # uint32, global node numbers


def _make_kernel_block(start: int, stop: int, indptr: np.ndarray, columns: np.ndarray) -> Block:
    from measureprop.jit.decorators import as_read_only  # Lazy: `measureprop info` does not need numba.

    return Block(int(start), int(stop), as_read_only(indptr, np.int64), as_read_only(columns, np.uint32))


@dataclass(frozen=True)
class BlockedPattern:
    """A symmetric sparsity pattern that can be read repeatedly, one block of rows at a time.

    A directed graph supplies each edge in both directions. Duplicates and self-loops are allowed.

    Attributes
    ----------
    n_nodes, n_edges, n_blocks : int
        `n_edges` is the total length of the blocks' columns.
    block_reader : callable
        Maps a block index to a `Block` or an equivalent tuple. The blocks cover the rows in order. It
        must be thread-safe, and picklable if other processes call it. Blocks of up to 2^24 edges work best.
    resident_rows : Block or None
        All rows as one block, if they are already in memory.
    """

    n_nodes: int
    n_edges: int
    n_blocks: int
    block_reader: Callable[[int], tuple[int, int, np.ndarray, np.ndarray]]
    resident_rows: Block | None = None

    @classmethod
    def from_csr(cls, indptr: np.ndarray, columns: np.ndarray) -> "BlockedPattern":
        """View a CSR pattern as blocks, without a copy."""
        rows = _make_kernel_block(0, len(indptr) - 1, indptr, columns)
        views = [Block(a, b, rows.indptr[a : b + 1], rows.columns) for a, b in split_row_ranges(indptr)]
        return cls(rows.stop, int(indptr[-1]), len(views), views.__getitem__, rows)

    def read_block(self, block_index: int) -> Block:
        """Return one block, in the dtypes that the kernels expect."""
        return _make_kernel_block(*self.block_reader(block_index))

    def load_all_rows(self) -> Block:
        """Return all rows as one block. Takes 8 bytes per node and 4 per edge."""
        if self.resident_rows is not None:
            return self.resident_rows
        indptr, columns = np.zeros(self.n_nodes + 1, np.int64), np.empty(self.n_edges, np.uint32)
        for start, stop, offsets, block_columns in map(self.read_block, range(self.n_blocks)):
            indptr[start + 1 : stop + 1] = offsets[1:] + (indptr[start] - offsets[0])
            columns[indptr[start] : indptr[stop]] = block_columns[offsets[0] : offsets[-1]]
        return _make_kernel_block(0, self.n_nodes, indptr, columns)


@dataclass(frozen=True)
class Ordering:
    """A permutation of the nodes.

    Attributes
    ----------
    old_of_new : (n_nodes,) int32
        The input row of each node.
    method : str
        The method that computed it; never "auto".
    boundaries : tuple of int64 arrays
        The first node of each cluster, one ascending array per level, coarsest first. Empty for an
        ordering without clusters. Shard bounds snap to these.
    components : (n_nodes,) int32 or None
        Each input row's connected component, if the method computed them as a by-product.
    reason : str
        Why "auto" chose the method.
    """

    old_of_new: np.ndarray
    method: str
    boundaries: tuple[np.ndarray, ...] = ()
    components: np.ndarray | None = None
    reason: str = REQUESTED_REASON

    def make_report(self) -> dict[str, Any]:
        """Return the ordering's entries in a graph's report."""
        return {"ordering": self.method, "ordering_reason": self.reason}


def invert_permutation(permutation: np.ndarray) -> np.ndarray:
    """Convert `old_of_new` to `new_of_old` or the reverse, as int32."""
    from measureprop.core.parallel import map_slices, put_values  # Lazy, as in `_make_kernel_block`.

    inverse = np.empty(len(permutation), np.int32)

    def invert_slice(span: slice) -> None:
        nodes = np.arange(span.start, span.stop, dtype=np.int32)
        put_values(inverse, permutation[span].astype(np.int32, copy=False), nodes)

    map_slices(invert_slice, len(permutation))
    return inverse
