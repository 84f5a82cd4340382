"""Drop-in replacements for scikit-learn's two estimators, with the same parameters and decision rule."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from measureprop.core.errors import InputError
from measureprop.core.validation import check_count, check_number
from measureprop.decision.base import SEED
from measureprop.estimators.base import GraphClassifier
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import Points, as_points
from measureprop.results.result import Result

MAX_FULL_KERNEL_ROWS = 2000

_KERNEL_NEIGHBORS = 50
_SELF_TUNING_NEIGHBORS = 10
_MIN_WEIGHT = 1e-6
_TOL_FACTOR = 1e-2  # scikit-learn's tol bounds the summed change of a sweep, and ours a relative residual.


@dataclass(repr=False, eq=False)
class _SklearnCompatibleClassifier(GraphClassifier):
    kernel: str | Callable[[Any, Any], Any] = "rbf"
    _: KW_ONLY
    gamma: float | None = None
    n_neighbors: int = 7
    max_iter: int = 1000
    tol: float = 1e-3
    n_jobs: int | None = None

    def _get_neighbor_options(self, n_rows: int) -> NeighborOptions | None:
        if callable(self.kernel):
            return None
        if self.kernel not in ("knn", "rbf"):
            raise InputError(f"kernel must be 'rbf', 'knn' or a function, not {self.kernel!r}.")
        n_neighbors = check_count("n_neighbors", self.n_neighbors)
        if self.kernel == "knn":
            return NeighborOptions(n_neighbors=n_neighbors, weights="unit")
        if self.gamma is None:
            return NeighborOptions(n_neighbors=max(n_neighbors, _SELF_TUNING_NEIGHBORS))
        width = 1 / math.sqrt(2 * check_number("gamma", self.gamma, exclude_minimum=True))
        if n_rows <= MAX_FULL_KERNEL_ROWS:
            return None
        return NeighborOptions(n_neighbors=max(n_neighbors, _KERNEL_NEIGHBORS), width=width)

    def _compute_affinities(self, X: Points, fitting: bool = False) -> Points:
        if callable(self.kernel):
            return as_points(self.kernel(self.X_, X), "The kernel").T
        fitted, gamma = self.X_.astype(np.float64), self.gamma or 0.0
        squared_distances = euclidean_distances(X.astype(np.float64), fitted, squared=True)
        if fitting:
            np.fill_diagonal(squared_distances, np.inf)
        row_minima = squared_distances.min(axis=1, keepdims=True)
        if fitting:
            last_rank = min(_SELF_TUNING_NEIGHBORS, len(squared_distances) - 1) - 1
            neighbor_mask = (
                squared_distances <= np.partition(squared_distances, last_rank, axis=1)[:, last_rank, None]
            )
        squared_distances -= row_minima  # Normalize each row's maximum weight to 1.
        weights = np.exp(np.multiply(squared_distances, -gamma, out=squared_distances), out=squared_distances)
        if fitting:
            # A large gamma exceeds the solver's dynamic range. _MIN_WEIGHT keeps outliers connected.
            weights *= weights > _MIN_WEIGHT
            weights[neighbor_mask] = np.maximum(weights[neighbor_mask], _MIN_WEIGHT)
            weights *= np.maximum(np.exp(-gamma * (row_minima - row_minima.min())), _MIN_WEIGHT)
        return weights

    def _get_solver_options(self) -> dict[str, Any]:
        return {
            "rule": "argmax",
            "tol": _TOL_FACTOR * check_number("tol", self.tol),
            "max_iter": self.max_iter,
        }

    def _read_result(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        """As in scikit-learn, a labeled row gets its propagated scores, so its label may change."""
        scores, class_indices = super()._read_result(result)
        seed_mask = result.get_column("status") == SEED
        scores[seed_mask] = result.distributions[seed_mask]
        return scores, np.where(seed_mask, scores.argmax(axis=1), class_indices)


@dataclass(repr=False, eq=False)
class LabelPropagation(_SklearnCompatibleClassifier):
    """The harmonic function, as `sklearn.semi_supervised.LabelPropagation`.

    Parameters
    ----------
    kernel : {"rbf", "knn"} or callable
        "knn" joins two rows if either is among the other's `n_neighbors` nearest.
    gamma : float, optional
        The "rbf" weight is ``exp(-gamma d²)``; above 2,000 rows, only to a row's 50 nearest. By default
        the weights are self-tuning, so the scale of the features does not matter.
    n_neighbors, max_iter, tol, n_jobs
    """

    _method: ClassVar[str] = "harmonic"


@dataclass(repr=False, eq=False)
class LabelSpreading(_SklearnCompatibleClassifier):
    """Label spreading, as `sklearn.semi_supervised.LabelSpreading`.

    Parameters
    ----------
    alpha : float
        The fraction of a row's scores that comes from its neighbors; not measure propagation's α.
    kernel, gamma, n_neighbors, max_iter, tol, n_jobs
        See `LabelPropagation`.
    """

    _method: ClassVar[str] = "spreading"

    _: KW_ONLY
    alpha: float = 0.2

    def _get_solver_options(self) -> dict[str, Any]:
        return super()._get_solver_options() | {"alpha": self.alpha}
