"""Recursive bisection of one level of clusters, so that cuts at 1/2, 1/4, ... cross few edges.

Each bisection starts from the coarser level's order and is refined as in Fiduccia and Mattheyses
(1982). Applied level by level, this is multilevel recursive bisection on one shared hierarchy.
"""

from functools import partial
from heapq import heappop, heappush

import numpy as np

from measureprop.core.threads import map_on_threads
from measureprop.jit.decorators import inline, kernel
from measureprop.ordering.multilevel.coarsening import Level

_NODE_BITS = 24
MAX_NODES = 2**_NODE_BITS
_PASSES = 4
_TRIALS = 6
_INTERIOR_PENALTY = 2**36  # Added to the move cost of a node with no cut edge, so that it moves last.


def bisect_recursively(level: Level, order: np.ndarray, depth: int, inherited_depth: int) -> list[np.ndarray]:
    """Permute `order` in place by `depth` levels of bisection. Return the leaves, as views of `order`.

    The first `inherited_depth` levels only refine the existing halves of `order`. Deeper levels also
    try partitions grown from `_TRIALS` start nodes.
    """
    # Each subgraph has two unique side numbers, so concurrent bisections do not see each other's nodes.
    sides = np.zeros(len(order), np.int32)
    state = sides, np.empty(len(order), np.int64), np.empty(len(order), np.int64), np.zeros(len(order), bool)
    level = level._replace(weights=level.weights.astype(np.int64))
    subgraphs = [order]
    for tree_depth in range(depth):
        bisect = partial(_bisect_subgraph, level, state, 0 if tree_depth < inherited_depth else _TRIALS)
        pairs = map_on_threads(bisect, enumerate(subgraphs, 2**tree_depth))
        subgraphs = [half for pair in pairs for half in pair]
    return subgraphs


def _bisect_subgraph(
    level: Level, state: tuple[np.ndarray, ...], n_trials: int, subgraph: tuple[int, np.ndarray]
) -> list[np.ndarray]:
    subgraph_id, nodes = subgraph
    if len(nodes) < 2:
        return [nodes]
    work = level.work[nodes]
    cumulative_work = np.cumsum(work)
    initial_splits = [2 * cumulative_work - work > cumulative_work[-1]]
    initial_splits += [np.arange(len(nodes)) != i * len(nodes) // n_trials for i in range(n_trials)]
    sides, results = state[0], []
    for is_right in initial_splits:
        sides[nodes] = 2 * subgraph_id + is_right
        score = _refine_bisection(*level, nodes, subgraph_id, 4 * int(work.mean()), *state)
        results.append((score, sides[nodes] > 2 * subgraph_id))
    is_right = min(results, key=lambda result: result[0])[1]
    middle = len(nodes) - np.count_nonzero(is_right)
    nodes[:] = np.concatenate([nodes[~is_right], nodes[is_right]])
    return [nodes[:middle], nodes[middle:]]


@inline
def _make_heap_key(node: np.int64, internal: np.ndarray, external: np.ndarray) -> int:
    """Pack the increase in cut weight from moving `node`, and then `node`, into one integer."""
    return (internal[node] - external[node] + (external[node] == 0) * _INTERIOR_PENALTY) * MAX_NODES + node


@kernel
def _refine_bisection(
    indptr: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    nodes: np.ndarray,
    subgraph_id: int,
    tolerance: int,
    sides: np.ndarray,
    internal: np.ndarray,
    external: np.ndarray,
    locked: np.ndarray,
) -> tuple[int, int]:
    """Move nodes between sides ``2 * subgraph_id`` and ``2 * subgraph_id + 1``.

    A pass repeatedly moves the cheapest node of the heavier side, even if the cut grows, then rolls back
    to its best state. If one side is a single node, the first pass grows it to half the work.
    Returns the imbalance in excess of `tolerance`, and the cut weight.
    """
    cut = imbalance = 0
    for node in nodes:
        internal_weight = external_weight = 0
        for edge in range(indptr[node], indptr[node + 1]):
            difference = sides[columns[np.uint64(edge)]] ^ sides[node]
            internal_weight += weights[np.uint64(edge)] * (difference == 0)
            external_weight += weights[np.uint64(edge)] * (difference == 1)
        internal[node], external[node] = internal_weight, external_weight
        cut += external_weight * (sides[node] & 1)
        imbalance += work[node] if sides[node] & 1 else -work[node]

    moved = np.empty(len(nodes), np.int64)
    max_stalled_moves = min(16 + len(nodes) // 16, 400)
    best = (max(abs(imbalance) - tolerance, 0), cut)
    for _ in range(_PASSES):
        heaps = ([0][:0], [0][:0])
        # Interior nodes move last, so they are needed only if the boundary cannot restore the balance.
        is_unbalanced = best[0] > 0
        for node in nodes:
            locked[node] = False
            if is_unbalanced or external[node]:
                heappush(heaps[sides[node] & 1], _make_heap_key(np.int64(node), internal, external))
        n_moves = n_accepted = 0
        searching = True
        while searching or n_moves > n_accepted:
            heap = heaps[1 if imbalance > 0 else 0]
            if not searching:
                n_moves -= 1
                moved_node = moved[n_moves]
            elif len(heap) == 0 or n_moves - n_accepted > max_stalled_moves:
                searching = False
                continue
            else:
                key = heappop(heap)
                moved_node = key & (MAX_NODES - 1)
                if locked[moved_node] or key != _make_heap_key(moved_node, internal, external):
                    continue
                locked[moved_node], moved[n_moves] = True, moved_node
                n_moves += 1
            sides[moved_node] ^= 1
            cut += internal[moved_node] - external[moved_node]
            imbalance += 2 * work[moved_node] if sides[moved_node] & 1 else -2 * work[moved_node]
            internal[moved_node], external[moved_node] = external[moved_node], internal[moved_node]
            for edge in range(indptr[moved_node], indptr[moved_node + 1]):
                neighbor = np.int64(columns[edge])
                if sides[neighbor] >> 1 == subgraph_id:
                    weight_change = weights[edge] if sides[neighbor] == sides[moved_node] else -weights[edge]
                    internal[neighbor] += weight_change
                    external[neighbor] -= weight_change
                    if searching and not locked[neighbor]:
                        heappush(heaps[sides[neighbor] & 1], _make_heap_key(neighbor, internal, external))
            if searching and (max(abs(imbalance) - tolerance, 0), cut) < best:
                best, n_accepted = (max(abs(imbalance) - tolerance, 0), cut), n_moves
        if n_accepted == 0:
            break
    return best
