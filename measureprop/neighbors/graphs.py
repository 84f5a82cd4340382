"""Graph construction from vectors in memory."""

import logging
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_option
from measureprop.neighbors.duplicates import DuplicateRows, Edges, hash_rows
from measureprop.neighbors.knn.index import MAX_EXACT_ROWS, NeighborIndex
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import Points, as_points
from measureprop.neighbors.spanning_tree import build_spanning_tree
from measureprop.neighbors.weights import (
    LastNeighbors,
    build_knn_edges,
    compute_edge_weights,
    compute_neighbor_radii,
    drop_orthogonal_pairs,
)

logger = logging.getLogger(__name__)

MAX_RADIUS_EDGES = 2 * 10**8
MAX_TREE_ROWS = 300_000

_MIN_TREE_WEIGHT = np.exp(-4)


def neighbor_graph(
    X: Any,
    *,
    kind: str = NeighborOptions.kind,
    n_neighbors: int = NeighborOptions.n_neighbors,
    metric: str = NeighborOptions.metric,
    weights: str = NeighborOptions.weights,
    width: float | None = None,
    radius: float | None = None,
    search: str = NeighborOptions.search,
    recall: float = NeighborOptions.recall,
    random_state: int = NeighborOptions.random_state,
) -> sparse.csr_array:
    """Build the symmetric weight matrix of a graph that connects nearby rows of `X`.

    Parameters
    ----------
    X : (n, d) array or sparse matrix
        With the precomputed metric, (n, n) distances, or a pair ``(neighbors, distances)``.
    kind : {"knn", "mutual", "radius", "mst"}
        Connect two points if either is among the other's `n_neighbors` nearest; if both are; if they
        are within `radius`; or along the minimum spanning tree. The last two use exact search.
    n_neighbors : int, default 10
    metric : {"euclidean", "cosine", "precomputed"}
    weights : {"gaussian", "cosine", "unit"}
    width : float, optional
        Gaussian weights are ``exp(-d² / (2 width²))``. The default is self-tuning: the mean over an
        edge's endpoints of ``exp(-4 d² / r²)``, where r is the distance to the endpoint's last neighbor.
        An endpoint whose neighbor list omits the other contributes 0.
    radius : float, optional
        By default the median of r.
    search, recall, random_state
        See `NeighborIndex`.

    Returns
    -------
    (n, n) float64 CSR array

    Examples
    --------
    >>> neighbor_graph([[0], [1], [5]], n_neighbors=1, weights="unit").toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    options = NeighborOptions(kind, n_neighbors, metric, weights, width, radius, search, recall, random_state)
    return VectorGraphIndex(X, options).build_graph()


def estimate_vector_bytes(points: Points) -> int:
    """Return the memory that `points` and their transformed coordinates occupy during a search."""
    size = points.dtype.itemsize
    return points.size * (size + 40 if sparse.issparse(points) else 2 * size + max(size, 4))


def estimate_peak_bytes(n_rows: int, vector_bytes: int, k: int) -> int:
    """Estimate the peak memory of an in-memory k-NN build; see `estimate_vector_bytes`."""
    return vector_bytes + n_rows * (100 + 80 * k)


class VectorGraphIndex:
    """A neighbor index that both builds the graph of `X` and answers queries for new points."""

    def __init__(self, X: Any, options: NeighborOptions) -> None:
        self.options = options
        self._duplicates = DuplicateRows(np.empty(0, np.int64), np.empty(0, np.int64))
        is_knn = options.kind in ("knn", "mutual")
        if options.metric != "precomputed":
            X = as_points(X)
            _log_search_size(X, options)
            if is_knn and X.shape[0]:
                self._duplicates = DuplicateRows.from_hashes(hash_rows(X, options.metric))
        search = options.search if is_knn else "exact"
        self._index = NeighborIndex(
            X,
            options.metric,
            search,
            options.recall,
            options.random_state,
            excluded_rows=self._duplicates.copies,
        )
        self.shape = self._index.n_points, self._index.n_features

    @property
    def report(self) -> dict[str, Any]:
        """The options and search statistics of `build_graph`, as JSON values."""
        return make_graph_report(self.options, self.shape, len(self._duplicates.copies), self._index.report)

    def find_neighbors(self, Q: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest indexed rows to each row of `Q`, and their distances."""
        return self._index.find_neighbors(Q, self.options.n_neighbors)

    def build_graph(self) -> sparse.csr_array:
        """Return the symmetric weight matrix; see `neighbor_graph`."""
        n, options = self._index.n_points, self.options
        if options.kind == "mst" and n > MAX_TREE_ROWS:
            raise InputError(f"A spanning tree is limited to {MAX_TREE_ROWS:,} rows, not {n:,}. Use k-NN.")
        if n == 1:
            return sparse.csr_array((1, 1))
        neighbors, distances = self._index.find_self_neighbors(options.n_neighbors)
        if options.kind == "mst":
            sources, targets, lengths = build_spanning_tree(self._index, neighbors, distances)
            radii = compute_neighbor_radii(distances)
            weights = compute_edge_weights(lengths, np.maximum(radii[sources], radii[targets]), options)
            weights = np.maximum(weights, _MIN_TREE_WEIGHT)  # Keep long edges from underflowing to 0.
        elif options.kind == "radius":
            radius = options.radius or float(np.median(compute_neighbor_radii(distances)))
            sources, targets, lengths = _find_pairs_within_radius(self._index, radius, neighbors, distances)
            weights = compute_edge_weights(lengths, radius, options)
        else:
            drop_orthogonal_pairs(neighbors, distances, options.metric)
            duplicates = self._duplicates.select_originals(self._index.rows)
            last_neighbors = LastNeighbors.from_lists(neighbors, distances)
            sources, targets, weights = build_knn_edges(
                np.arange(n), neighbors, distances, last_neighbors, duplicates, options
            )
        if options.width is not None and not weights.any():
            raise InputError(
                f"{name_option('width', options.width)} makes every weight zero. Increase it or omit it."
            )
        directed = sparse.csr_array(
            (weights, (sources.astype(np.int32), targets.astype(np.int32))), shape=(n, n)
        )
        return directed.maximum(directed.T)


def make_graph_report(
    options: NeighborOptions, shape: tuple[int, int], n_copies: int, search: dict[str, Any]
) -> dict[str, Any]:
    """Return the ``vectors`` section of a graph's report."""
    return {
        "rows": shape[0],
        "features": shape[1],
        "repeated_rows": n_copies,
        **search,
        "options": asdict(options),
    }


def _log_search_size(points: Points, options: NeighborOptions) -> None:
    n, n_features = points.shape
    if n > MAX_EXACT_ROWS:
        peak_size = format_bytes(estimate_peak_bytes(n, estimate_vector_bytes(points), options.n_neighbors))
        logger.info(
            f"Finding neighbors among {n:,} vectors of {n_features:,} features, in about {peak_size}."
        )


def _find_pairs_within_radius(
    index: NeighborIndex, radius: float, neighbors: np.ndarray, distances: np.ndarray
) -> Edges:
    """Return the sources, targets and distances of all pairs within `radius`, starting from k-NN lists."""
    rows, edge_blocks = np.arange(index.n_points), []
    while True:
        k = neighbors.shape[1]
        in_radius = distances <= radius * (1 + 1e-7)  # Distances have float32's precision.
        truncated = in_radius[:, -1] & (k < index.n_points - 1)
        in_radius[truncated] = False
        edge_blocks.append((rows[in_radius.nonzero()[0]], neighbors[in_radius], distances[in_radius]))
        rows, k = rows[truncated], max(3 * k, 16)
        if not len(rows):
            break
        if len(rows) * min(k, index.n_points) > MAX_RADIUS_EDGES:
            raise InputError(
                f"{name_option('radius', radius)} connects too many pairs. Choose a smaller radius."
            )
        neighbors, distances = index.find_self_neighbors(k, rows)
    sources, targets, lengths = (np.concatenate(column) for column in zip(*edge_blocks, strict=True))
    return sources, targets, lengths
