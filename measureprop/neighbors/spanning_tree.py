"""The minimum spanning tree of a set of points, by Borůvka's method."""

import numpy as np
from scipy import sparse

from measureprop.neighbors.knn.index import NeighborIndex


def build_spanning_tree(
    index: NeighborIndex, neighbors: np.ndarray, distances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the tree's sources, targets and distances, given each point's exact nearest `neighbors`.

    In each round every component but the largest adds its shortest outgoing edge. The neighbor lists
    determine that edge for most points; only those that could have a shorter one are queried again.
    """
    from scipy.sparse.csgraph import connected_components

    n = len(neighbors)
    rows = np.arange(n)
    components, lower_bounds = rows, distances[:, -1].copy()
    tree = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
    while True:
        outgoing_distances = np.where(components[neighbors] != components[:, None], distances, np.inf)
        nearest_columns = outgoing_distances.argmin(axis=1)
        targets, lengths = neighbors[rows, nearest_columns], outgoing_distances[rows, nearest_columns]
        min_lengths = np.full(n, np.inf)
        np.minimum.at(min_lengths, components, lengths)
        merging = components != np.bincount(components).argmax()
        unresolved = np.flatnonzero(merging & np.isinf(lengths) & (lower_bounds < min_lengths[components]))
        nearest, nearest_distances = index.find_self_neighbors(1, unresolved, components)
        targets[unresolved] = nearest[:, 0]
        lengths[unresolved] = lower_bounds[unresolved] = nearest_distances[:, 0]

        sources = np.flatnonzero(merging & np.isfinite(lengths))
        if not len(sources):
            return tree
        sources = sources[np.argsort(lengths[sources], kind="stable")]
        sources = sources[np.sort(np.unique(components[sources], return_index=True)[1])]
        sources = sources[_select_acyclic_edges(components[sources], components[targets[sources]], n)]
        tree = np.r_[tree[0], sources], np.r_[tree[1], targets[sources]], np.r_[tree[2], lengths[sources]]
        adjacency = sparse.csr_array((np.ones(len(tree[0])), tree[:2]), shape=(n, n))
        components = connected_components(adjacency, directed=False)[1]


def _select_acyclic_edges(sources: np.ndarray, targets: np.ndarray, n: int) -> np.ndarray:
    """Return the indices of a spanning forest of edges sorted by length. Ties can form a cycle."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    ranks = sparse.csr_matrix((np.arange(1.0, len(sources) + 1), (sources, targets)), shape=(n, n))
    return minimum_spanning_tree(ranks).data.astype(np.int64) - 1
