"""Reverse Cuthill-McKee: a reversed breadth-first search that visits lower degrees first.

One visit per row yields a cache-friendly order and the connected components. The search levels are thin,
so it partitions poorly. It reads rows in random order, so the pattern must be in memory; it needs
another 17 bytes per node.
"""

import numpy as np

from measureprop.jit.decorators import kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.ordering.blocks import BlockedPattern, Ordering

_MAX_SORTED_CHILDREN = 64  # A hub's children stay unsorted, because insertion sort is quadratic.


def compute_rcm_order(blocks: BlockedPattern) -> Ordering:
    """Order the nodes, and find their components."""
    _, n_nodes, indptr, columns = blocks.load_all_rows()
    degree_keys = np.minimum(np.diff(indptr) + 1, 255).astype(np.uint8)
    start_nodes = np.argsort(degree_keys, kind="stable")
    queue, components = np.zeros(n_nodes + 1, np.uint32), np.empty(n_nodes, np.int32)
    _search_breadth_first(indptr, columns, start_nodes, degree_keys, queue, components)
    np.subtract(components[queue[n_nodes - 1]], components, out=components)  # Ascending in the new order.
    return Ordering(queue[:n_nodes][::-1].astype(np.int32), "rcm", components=components)


@kernel
def _search_breadth_first(
    indptr: np.ndarray,
    columns: np.ndarray,
    start_nodes: np.ndarray,
    degree_keys: np.ndarray,
    queue: np.ndarray,
    components: np.ndarray,
) -> None:
    """Fill `queue`. `degree_keys` holds 1 + a node's capped degree until the node is queued, then 0."""
    n_nodes = len(start_nodes)
    degrees = np.empty(_MAX_SORTED_CHILDREN, np.uint8)
    head = tail = component = 0
    for start in start_nodes:
        if tail == n_nodes:
            break
        if degree_keys[start] == 0:
            continue
        degree_keys[start], queue[tail] = 0, start
        tail += 1
        while head < tail:
            prefetch_element(indptr, queue[np.uint64(min(head + 24, n_nodes))])
            prefetch_offset = indptr[queue[np.uint64(min(head + 12, n_nodes))]]
            prefetch_element(columns, prefetch_offset)
            prefetch_element(columns, prefetch_offset + 12)
            node, first = queue[np.uint64(head)], tail
            components[node] = component
            head += 1
            for edge in range(indptr[node], indptr[node + np.uint32(1)]):
                # Write unconditionally and advance only for a new node, to avoid an unpredictable branch.
                column = columns[np.uint64(edge)]
                queue[np.uint64(tail)] = column
                degrees[(tail - first) & (_MAX_SORTED_CHILDREN - 1)] = degree_keys[column]
                tail += degree_keys[column] != 0
                degree_keys[column] = 0
            if 1 < tail - first < _MAX_SORTED_CHILDREN:
                for child in range(1, tail - first):
                    child_node, degree, slot = queue[first + child], degrees[child], child
                    while slot > 0 and degrees[slot - 1] > degree:
                        queue[first + slot], degrees[slot] = queue[first + slot - 1], degrees[slot - 1]
                        slot -= 1
                    queue[first + slot], degrees[slot] = child_node, degree
        component += 1
