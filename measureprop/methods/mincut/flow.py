"""Minimum cuts that separate one terminal of a graph from the others.

A node with one edge heavier than all its others together is on that neighbor's side in every minimum
cut, or moving it would make the cut cheaper. Contracting such edges repeatedly removes almost all
of a tree, and most of any graph under large noise. The remaining graph is solved by OR-Tools'
push-relabel, whose 64-bit capacities resolve weights of very different magnitudes.
"""

from typing import Any

import numpy as np

from measureprop.core.errors import InputError, RunError
from measureprop.jit.decorators import inline, kernel

_SOURCE, _SINK = 0, 1
_MIN_MERGED_FRACTION = 0.05  # A round that merges a smaller fraction of the nodes is the last.


def find_minimum_cuts(
    endpoints: np.ndarray, capacities: np.ndarray, nodes: np.ndarray, n_cuts: int
) -> np.ndarray:
    """Return (n_cuts, n) int8: 2 on a terminal's side, 0 on the other, and 1 where minimum cuts differ.

    Parameters
    ----------
    ends, capacities : (n_edges, 2) uint32 and (n_edges,) int64
        Undirected edges between points. The capacities are positive, and sum to under 2⁶¹.
    nodes : (n,) uint32
        Each point's node, which many may share. Those from 0 to `n_cuts` are terminals, and each of
        them but the last is cut from the others.
    """
    endpoints, capacities, rounds, n = _contract_graph(endpoints, capacities, nodes, n_cuts + 1)
    if n_cuts == 1:
        sides = _solve_maximum_flow(endpoints, capacities, n)[None]
    else:  # The contraction for all terminals is valid for every cut.
        sides = np.empty((n_cuts, n), np.int8)
        for terminal in range(n_cuts):
            new_of_old = np.maximum(np.arange(n) - n_cuts + _SINK, _SINK).astype(np.uint32)
            new_of_old[terminal] = _SOURCE
            sides[terminal] = find_minimum_cuts(endpoints, capacities, new_of_old, 1)
    for new_of_old in reversed(rounds):
        sides = sides.take(new_of_old, axis=1)
    return sides


def _contract_graph(
    endpoints: np.ndarray, capacities: np.ndarray, nodes: np.ndarray, n_terminals: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], int]:
    """Return the remaining edges, each round's `new_of_old`, and the number of remaining nodes."""
    rounds, n = [nodes], max(int(nodes.max()) + 1, n_terminals)
    while True:
        endpoints, capacities = _merge_edges(endpoints, capacities, rounds[-1], n)
        new_of_old = np.empty(n, np.uint32)
        n_remaining = _merge_dominated_nodes(endpoints, capacities, n_terminals, new_of_old)
        if n_remaining > (1 - _MIN_MERGED_FRACTION) * n:
            return endpoints, capacities, rounds, n
        rounds.append(new_of_old)
        n = n_remaining


def import_flow_solver() -> Any:
    """Return OR-Tools' maximum flow class, or raise InputError if it is not installed."""
    try:
        from ortools.graph.python.max_flow import SimpleMaxFlow
    except ModuleNotFoundError:
        raise InputError(
            "Minimum cuts need ortools. Install measureprop[mincut], on any workers too."
        ) from None
    return SimpleMaxFlow


def _solve_maximum_flow(endpoints: np.ndarray, capacities: np.ndarray, n: int) -> np.ndarray:
    flow, (tails, heads) = import_flow_solver()(), endpoints.T.astype(np.int32, order="C")
    flow.add_arc_with_capacity(_SOURCE, _SINK, 0)  # Both must exist, even with no edge.
    flow.add_arcs_with_capacity(tails, heads, capacities)
    flow.add_arcs_with_capacity(heads, tails, capacities)
    if (status := flow.solve(_SOURCE, _SINK)) != flow.OPTIMAL:
        raise RunError(f"The maximum flow failed with status {status}.")
    sides = np.ones(n, np.int8)
    sides[flow.get_source_side_min_cut()] = 2
    sides[flow.get_sink_side_min_cut()] = 0
    return sides


@inline
def _find_root(parents: np.ndarray, node: Any) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def _merge_dominated_nodes(
    endpoints: np.ndarray, capacities: np.ndarray, n_terminals: int, new_of_old: np.ndarray
) -> int:
    """Number the sets that dominant edges connect in `new_of_old`, and return their count."""
    n = len(new_of_old)
    totals, max_capacities, heaviest_neighbors = (
        np.zeros(n, np.int64),
        np.zeros(n, np.int64),
        np.zeros(n, np.uint32),
    )
    for edge in range(len(endpoints)):
        capacity = capacities[edge]
        for side in range(2):
            node, neighbor = endpoints[edge, side], endpoints[edge, 1 - side]
            totals[node] += capacity
            heaviest_neighbors[node] = (
                neighbor if capacity > max_capacities[node] else heaviest_neighbors[node]
            )
            max_capacities[node] = max(max_capacities[node], capacity)
    for node in range(n):
        new_of_old[node] = node
    for node in range(n_terminals, n):
        if 2 * max_capacities[node] > totals[node]:
            a, b = _find_root(new_of_old, np.uint32(node)), _find_root(new_of_old, heaviest_neighbors[node])
            new_of_old[max(a, b)] = min(a, b)
    count = 0
    for node in range(n):  # A parent comes before its children, so it is numbered already.
        is_root = new_of_old[node] == node
        new_of_old[node] = count if is_root else new_of_old[new_of_old[node]]
        count += is_root
    return count


@kernel
def _merge_edges(
    endpoints: np.ndarray, capacities: np.ndarray, new_of_old: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges renumbered to `n` nodes, without self-loops, and with parallel edges summed."""
    start_offsets = np.zeros(n + 2, np.int64)
    for edge in range(len(endpoints)):
        a, b = new_of_old[endpoints[edge, 0]], new_of_old[endpoints[edge, 1]]
        start_offsets[min(a, b) + 2] += a != b
    for node in range(n):
        start_offsets[node + 2] += start_offsets[node + 1]
    pairs, sums = np.empty((start_offsets[n + 1], 2), np.uint32), np.empty(start_offsets[n + 1], np.int64)
    for edge in range(len(endpoints)):
        a, b = new_of_old[endpoints[edge, 0]], new_of_old[endpoints[edge, 1]]
        if a != b:
            offset = start_offsets[min(a, b) + 1]
            pairs[offset, 1], sums[offset] = max(a, b), capacities[edge]
            start_offsets[min(a, b) + 1] += 1
    count, stop_offsets = 0, np.zeros(n, np.int64)  # One past the last output edge to each node.
    for node in range(n):
        row_start = count
        for offset in range(start_offsets[node], start_offsets[node + 1]):
            neighbor = pairs[offset, 1]
            if stop_offsets[neighbor] > row_start:
                sums[stop_offsets[neighbor] - 1] += sums[offset]
            else:
                pairs[count, 0], pairs[count, 1], sums[count] = node, neighbor, sums[offset]
                stop_offsets[neighbor] = count = count + 1
    return pairs[:count], sums[:count]
