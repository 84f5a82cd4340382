"""The cache-aware ordering of Subramanya and Bilmes (NIPS 2009).

Node v is followed by the unvisited node that shares the most neighbors with v or, if none shares any,
by the first unvisited node. A two-hop traversal from v counts all shared neighbors at once. It reads
rows in random order, so the pattern must be in memory.
"""

import numpy as np

from measureprop.jit.decorators import kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.ordering.blocks import BlockedPattern, Ordering

MAX_NEIGHBORS = 64  # Rows are truncated to this length, so hubs cost at most 64² reads per node.


def compute_greedy_order(blocks: BlockedPattern) -> Ordering:
    """Order the nodes, starting from row 0. Ties go to the lowest row."""
    _, n_nodes, indptr, columns = blocks.load_all_rows()
    order, candidates = np.empty(n_nodes, np.int32), np.empty(MAX_NEIGHBORS**2 + 1, np.uint32)
    _fill_greedy_order(indptr, columns, np.zeros(n_nodes, np.int16), candidates, order)
    return Ordering(order, "greedy")


@kernel
def _fill_greedy_order(
    indptr: np.ndarray, columns: np.ndarray, overlap: np.ndarray, candidates: np.ndarray, order: np.ndarray
) -> None:
    """`overlap` is -1 for visited nodes. For others it counts shared neighbors, and is 0 between steps."""
    node = first_unvisited = 0
    for position in range(len(order)):
        if node < 0:
            while overlap[first_unvisited] < 0:
                first_unvisited += 1
            node = first_unvisited
        order[position], overlap[node] = node, -1
        neighbors = columns[indptr[node] : indptr[node + 1]][:MAX_NEIGHBORS]
        for neighbor in neighbors:
            prefetch_element(columns, indptr[neighbor])
        count = 0
        for neighbor in neighbors:
            for edge in range(indptr[neighbor], min(indptr[neighbor + 1], indptr[neighbor] + MAX_NEIGHBORS)):
                candidate = columns[np.uint64(edge)]
                candidates[np.uint64(count)] = candidate
                count += overlap[candidate] == 0
                overlap[candidate] += overlap[candidate] >= 0
        node, max_overlap = -1, 0
        for candidate in candidates[:count]:
            if overlap[candidate] > max_overlap or (overlap[candidate] == max_overlap and candidate < node):
                node, max_overlap = candidate, overlap[candidate]
            overlap[candidate] = 0
