"""Interpolation of class scores at new points."""

import numpy as np

from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.weights import compute_edge_weights, compute_neighbor_radii, drop_orthogonal_pairs


def average_neighbor_scores(
    neighbors: np.ndarray,
    distances: np.ndarray,
    scores: np.ndarray,
    reachable_mask: np.ndarray,
    options: NeighborOptions,
) -> np.ndarray:
    """Return the similarity-weighted mean of `scores` over each new point's `neighbors`, (n, m).

    Neighbors outside `reachable_mask` are ignored. A point with no other neighbor gets a row of zeros.
    """
    drop_orthogonal_pairs(neighbors, distances, options.metric)
    radii = compute_neighbor_radii(distances)[:, None]
    distances = np.where(reachable_mask[neighbors], distances, np.inf)
    weights = compute_edge_weights(distances, radii, options)
    # Where all weights underflow, use their limit: only the nearest neighbors count.
    underflowed = weights.sum(axis=1) < 1e-200
    min_distances = distances[underflowed].min(axis=1, keepdims=True, initial=np.inf)
    weights[underflowed] = (distances[underflowed] == min_distances) & np.isfinite(min_distances)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-200)
    means = np.zeros((len(neighbors), scores.shape[1]))
    for column in range(neighbors.shape[1]):
        means += weights[:, column, None] * scores[neighbors[:, column]]
    return means


def compute_top_score_and_margin(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's maximum, and its margin over the second largest (over 0 if there is one class)."""
    sorted_scores = np.sort(scores, axis=1)
    return sorted_scores[:, -1], sorted_scores[:, -1] - (sorted_scores[:, -2] if scores.shape[1] > 1 else 0)
