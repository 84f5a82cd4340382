"""Connected components by concurrent union-find, in one pass over the edges and 8 bytes per node.

A root is always the lowest node of its tree, so the result does not depend on the order of the unions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from measureprop.core.parallel import accumulate_in_place, make_range, map_slices, take_values
from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.jit.atomics import compare_and_swap
from measureprop.jit.decorators import as_read_only, inline, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.ordering.blocks import BlockedPattern


class ShardForest(NamedTuple):
    """The connectivity of one shard's edges. Each node that they touch has a root among the shard's rows."""

    row_roots: np.ndarray  # uint32 nodes
    ghosts: np.ndarray  # uint32 nodes
    ghost_roots: np.ndarray  # uint32 nodes


def find_components(blocks: BlockedPattern) -> np.ndarray:
    """Return each input row's component as (n_nodes,) int32, numbered in the order of their lowest rows.

    An edge need not be listed in both directions.
    """
    parent = make_range(blocks.n_nodes)
    map_on_threads(lambda index: _union_edges(*blocks.read_block(index), parent), range(blocks.n_blocks))
    return _number_components(parent)


def compute_shard_forest(shard: Shard) -> ShardForest:
    """Reduce the edges of `shard` to one per row and ghost, for `join_shard_forests`."""
    parent = make_range(shard.n_rows + len(shard.ghosts))
    _union_edges(0, shard.n_rows, as_read_only(shard.indptr), as_read_only(shard.indices), parent)
    _point_to_roots(0, len(parent), parent, np.empty_like(parent))
    parent += np.uint32(shard.start)
    return ShardForest(parent[: shard.n_rows], shard.ghosts.astype(np.uint32), parent[shard.n_rows :])


def join_shard_forests(bounds: np.ndarray, read_forest: Callable[[int], ShardForest]) -> np.ndarray:
    """Like `find_components`, from the forest of each shard."""
    parent, shards = np.empty(bounds[-1], np.uint32), range(len(bounds) - 1)
    map_on_threads(lambda k: np.copyto(parent[bounds[k] : bounds[k + 1]], read_forest(k).row_roots), shards)

    def join_ghosts(shard_index: int) -> None:
        _, ghosts, ghost_roots = read_forest(shard_index)
        _union_pairs(as_read_only(ghosts), as_read_only(ghost_roots), parent)

    map_on_threads(join_ghosts, shards)
    return _number_components(parent)


def _number_components(parent: np.ndarray) -> np.ndarray:
    component_of_root = np.empty_like(parent)
    map_slices(lambda span: _point_to_roots(span.start, span.stop, parent, component_of_root), len(parent))
    component_of_root[0] = 0  # Node 0 is a root, and has component 0.
    accumulate_in_place(component_of_root)
    return take_values(component_of_root, parent, out=parent).view(np.int32)


@inline
def _find_root(parent: np.ndarray, node: np.uint32) -> np.uint32:
    """Halve the path. A concurrent write is harmless, because it also stores a lower node of the tree."""
    while True:
        ancestor = parent[node]
        next_ancestor = parent[ancestor]
        if next_ancestor == ancestor:
            return ancestor
        parent[node] = next_ancestor
        node = next_ancestor


@inline
def _union_nodes(parent: np.ndarray, first: np.uint32, second: np.uint32) -> np.uint32:
    """Join two nodes' trees, and return the root."""
    while True:
        first, second = _find_root(parent, first), _find_root(parent, second)
        low, high = min(first, second), max(first, second)
        if low == high or compare_and_swap(parent, high, high, low):
            return low


@kernel
def _union_edges(start: int, stop: int, indptr: np.ndarray, columns: np.ndarray, parent: np.ndarray) -> None:
    last = indptr[stop - start] - 1
    for row in range(start, stop):
        root = _find_root(parent, np.uint32(row))
        for edge in range(indptr[row - start], indptr[row - start + 1]):
            prefetch_element(parent, columns[np.uint64(min(edge + 32, last))])
            column = columns[np.uint64(edge)]
            if parent[column] != root:
                root = _union_nodes(parent, root, column)
                if root != column:
                    parent[column] = root


@kernel
def _union_pairs(sources: np.ndarray, targets: np.ndarray, parent: np.ndarray) -> None:
    for index in range(len(sources)):
        _union_nodes(parent, sources[index], targets[index])


@kernel
def _point_to_roots(start: int, stop: int, parent: np.ndarray, is_root: np.ndarray) -> None:
    """Write only ``start:stop``: another thread's path halving could replace a root by an ancestor."""
    for node in range(start, stop):
        root = parent[node]
        while parent[root] != root:
            root = parent[root]
        parent[node], is_root[node] = root, root == node
