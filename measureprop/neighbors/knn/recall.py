"""Recall: the fraction of the true nearest neighbors that a search finds, measured on a sample.

A neighbor at the true k-th distance counts as correct, so tie-breaking has no effect.
All distances here are squared.
"""

import numpy as np

from measureprop.neighbors.knn.cells import Centroids

SAMPLE_ROWS = 500
TRUE_NEIGHBOR_FACTOR = 3  # The exact search returns this multiple of k, to include ties with the k-th.

_STANDARD_ERRORS = 2.5
_TIE_FACTOR = 1 + 1e-6
_ROUNDING_TOLERANCE = 1e-4


def sample_rows(n: int, count: int, random_state: int) -> np.ndarray:
    """Return at most `count` distinct values of ``range(n)``, in random order."""
    return np.random.default_rng(random_state).choice(n, min(n, count), replace=False)


def measure_recall(result_distances: np.ndarray, true_distances: np.ndarray) -> float:
    """Return the recall of the (n, k) `result_distances` against the exact `true_distances`.

    A distance counts only if it matches a true neighbor's, because rounding can understate a wrong one.
    """
    k = result_distances.shape[1]
    hit_count = 0
    for actual, expected in zip(result_distances, true_distances[:, :k], strict=True):
        tolerance = _ROUNDING_TOLERANCE * expected[-1]
        matches = expected[np.minimum(np.searchsorted(expected, actual - tolerance), k - 1)]
        hit_count += int(np.count_nonzero(np.abs(matches - actual) <= tolerance))
    return hit_count / result_distances.size


def compute_probe_ranks(centroids: Centroids, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return the zero-based rank of ``cells[i, j]`` in the probe order of point i."""
    scores = centroids.compute_scores(points)
    cell_scores = np.take_along_axis(scores, cells.astype(np.intp), axis=1)
    return np.column_stack([(scores <= column[:, None]).sum(axis=1) - 1 for column in cell_scores.T])


def choose_probe_count(ranks: np.ndarray, true_distances: np.ndarray, k: int, recall: float) -> int:
    """Return the minimum probe count whose lower confidence bound on recall reaches `recall`."""
    is_true_neighbor = true_distances <= true_distances[:, k - 1 : k] * _TIE_FACTOR
    ranks = np.sort(np.where(is_true_neighbor, ranks, ranks.max()), axis=1)[:, :k]
    for rank in np.unique(ranks):
        row_recalls = (ranks <= rank).mean(axis=1)
        if row_recalls.mean() - _STANDARD_ERRORS * row_recalls.std() / np.sqrt(len(row_recalls)) >= recall:
            break
    return int(rank) + 1
