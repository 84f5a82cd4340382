"""Local linear semi-supervised regression (LLSR; Rwebangira and Lafferty), and the thesis's baselines."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from measureprop.core.errors import ConvergenceWarning, InputError
from measureprop.core.messages import Message, name_option
from measureprop.core.progress import track_phase
from measureprop.core.validation import check_count, check_number
from measureprop.learners.local_linear import cross_validation
from measureprop.learners.local_linear.kernels import to_point_layout
from measureprop.learners.local_linear.neighborhoods import Hyperparameters, Neighborhoods, check_fit_memory
from measureprop.learners.local_linear.smoothers import (
    LocalLearningSmoother,
    LocalLinearSmoother,
    SmootherType,
    Solution,
)
from measureprop.learners.validation import check_features, check_targets
from measureprop.neighbors.knn.index import NeighborIndex
from measureprop.neighbors.points import split_rows

METHODS = ("llsr", "llr", "wkr", "llreg")

_SMOOTHERS: dict[str, SmootherType] = {"llsr": LocalLinearSmoother, "llreg": LocalLearningSmoother}
_MAX_TUNING_UNLABELED = 2000
_PREDICT_ROWS = 8192


class LocalLinearRegressor(RegressorMixin, BaseEstimator):
    """Regression from a few targets and many unlabeled points, by coupled local linear models.

    Each point ``i`` has a linear model ``β_i``. With ``X_ji = [1, x_j − x_i]`` and Gaussian weights,
    LLSR minimizes

        Σ_i Σ_{j labeled} w_ij (y_j − X_jiᵀ β_i)²  +  γ Σ_ij w_ij (β_j0 − X_jiᵀ β_i)²

    plus a ridge on the slopes, and predicts ``β_i0``. Each inner sum runs over the `n_neighbors`
    nearest points (labeled, or all). Distances are Euclidean, so standardize the features first.

    Parameters
    ----------
    method : {"llsr", "llr", "wkr", "llreg"}
        LLSR, or a baseline: local linear regression (γ = 0), weighted kernel regression (no slopes
        either), or local learning regularization.
    bandwidth, gamma, ridge : float, optional
        ``w = exp(−distance² / (2 bandwidth²))``; γ; and the penalty on a model's squared slope, as a
        fraction of its weighted sum of squared distances. Cross-validation selects those that are None.
    n_neighbors : int
    n_folds : int, optional
        The number of cross-validation folds. The default is leave-one-out on small data, and folds of
        up to a tenth of the labels where that would be slow.
    tol : float
        Stop when no point, refitted alone, would move by more than this fraction of the targets' range.
    max_iter : int
        The maximum conjugate-gradient iteration count. Reaching it issues a `ConvergenceWarning`.

    Attributes
    ----------
    transduction_ : (n,) the fitted value at every point, labeled or not
    bandwidth_, gamma_, ridge_ : float
    loo_error_ : float
        The mean squared error on the held-out labels; NaN if no hyperparameter was selected.
    n_iter_, converged_ : int, bool
        The supervised fit counts as the first iteration.

    Examples
    --------
    >>> X = np.linspace(0, 1, 11)[:, None]
    >>> y = np.where(np.arange(11) % 3 == 0, 2 * X[:, 0], np.nan)
    >>> LocalLinearRegressor().fit(X, y).predict([[0.25]]).round(3)
    array([0.5])
    """

    def __init__(
        self,
        method: str = "llsr",
        *,
        bandwidth: float | None = None,
        gamma: float | None = None,
        ridge: float | None = None,
        n_neighbors: int = 20,
        n_folds: int | None = None,
        tol: float = 1e-9,
        max_iter: int = 10_000,
    ) -> None:
        self.method = method
        self.bandwidth = bandwidth
        self.gamma = gamma
        self.ridge = ridge
        self.n_neighbors = n_neighbors
        self.n_folds = n_folds
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any) -> Self:
        """Fit (n, d) features to (n,) targets, in which NaN marks an unlabeled point."""
        self._check_parameters()
        X = check_features(self, X, reset=True)
        y = _check_real_targets(check_targets(y, len(X)))
        check_fit_memory(len(X), X.shape[1], min(self.n_neighbors, len(X)))
        # Scale features and targets to about 1, so that no square overflows.
        self._feature_scale = float(np.ptp(X / np.float64(2), axis=0).max()) or 1.0
        half_min, half_max = np.nanmin(y) / 2, np.nanmax(y) / 2
        self._target_center, self._target_scale = half_min + half_max, (half_max - half_min) or 1.0
        self._X, self._y = X / np.float64(self._feature_scale), (y - self._target_center) / self._target_scale
        self._labeled_rows = np.flatnonzero(~np.isnan(y))
        self._label_index = NeighborIndex(self._X[self._labeled_rows])

        semi_supervised = self.method in _SMOOTHERS and self.gamma != 0 and len(X) > 1
        self._index = NeighborIndex(self._X) if semi_supervised else None
        neighborhoods = self._build_neighborhoods(self._X, self._index)
        self._hyperparameters, error = self._tune_hyperparameters(neighborhoods)
        solution = Solution(
            neighborhoods.fit_local_models(self._hyperparameters._replace(gamma=0.0), self._y), 0, True
        )
        if semi_supervised:
            with track_phase("solve"):
                model = _SMOOTHERS[self.method](neighborhoods, self._hyperparameters)
                solution = model.solve_values(self._y, solution.values, 2 * self.tol, self.max_iter - 1)

        self._values, self.n_iter_, self.converged_ = solution.values, solution.n_iter + 1, solution.converged
        self.transduction_ = self._target_center + self._target_scale * self._values
        self.bandwidth_ = self._hyperparameters.bandwidth * self._feature_scale
        (_, self.gamma_, self.ridge_) = self._hyperparameters
        self.loo_error_ = error * float(self._target_scale) * float(self._target_scale)
        if not self.converged_:
            message = (
                f"The fit has not converged in {self.max_iter} iterations. Increase "
                f"{name_option('max_iter')}."
            )
            warnings.warn(Message(message), ConvergenceWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the value of a local model fitted at each row of `X`, with the fitted values fixed."""
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        values = np.empty(len(X))
        for rows in split_rows(len(X), _PREDICT_ROWS):
            points = X[rows] / np.float64(self._feature_scale)
            neighbors = (
                None if self._index is None else self._index.find_neighbors(points, self.n_neighbors)[0]
            )
            # LL-Reg's local models use only their neighbors' values.
            uses_labels = self.method != "llreg" or neighbors is None
            labeled_neighbors = self._find_labeled_neighbors(points) if uses_labels else None
            neighborhoods = Neighborhoods(points, self._X, neighbors, labeled_neighbors)
            values[rows] = neighborhoods.fit_local_models(self._hyperparameters, self._y, self._values)
            if neighbors is not None:
                coincident = to_point_layout(neighborhoods.squared_distances[:, 0], neighborhoods.n) == 0
                values[rows][coincident] = self._values[neighbors[coincident, 0]]
        return self._target_center + self._target_scale * values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows whose target is not NaN."""
        from sklearn.metrics import r2_score

        predicted = self.predict(X)
        y = _check_real_targets(check_targets(y, len(predicted)))
        labeled = ~np.isnan(y)
        weights = None if sample_weight is None else np.asarray(sample_weight)[labeled]
        return r2_score(y[labeled], predicted[labeled], sample_weight=weights)

    def _check_parameters(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"Unknown method {self.method!r}. Choose from {', '.join(METHODS)}.")
        if self.bandwidth is not None:
            check_number("bandwidth", self.bandwidth, exclude_minimum=True)
        gamma = 0 if self.gamma is None else check_number("gamma", self.gamma, maximum=1e12)
        if gamma and self.method not in _SMOOTHERS:
            raise InputError(
                f"The method {self.method} uses no unlabelled points, so it has no {name_option('gamma')}."
            )
        if self.ridge is not None:
            check_number("ridge", self.ridge, 1e-12, 1e12)
        if self.n_folds is not None:
            check_count("n_folds", self.n_folds, 2)
        check_count("n_neighbors", self.n_neighbors)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, exclude_minimum=True)

    def _find_labeled_neighbors(self, points: np.ndarray) -> np.ndarray:
        return self._labeled_rows[self._label_index.find_neighbors(points, self.n_neighbors)[0]]

    def _build_neighborhoods(self, points: np.ndarray, index: NeighborIndex | None) -> Neighborhoods:
        neighbors = None if index is None else index.find_self_neighbors(self.n_neighbors)[0]
        return Neighborhoods(points, self._X, neighbors, self._find_labeled_neighbors(points))

    def _tune_hyperparameters(self, neighborhoods: Neighborhoods) -> tuple[Hyperparameters, float]:
        """Return the hyperparameters, specified or cross-validated, and their validation error."""
        n, k = neighborhoods.n, neighborhoods.k
        squared_distances = to_point_layout(neighborhoods.squared_distances[:, k:], n)[:: max(n // 1000, 1)]
        median_distance = (
            np.sqrt(np.median(squared_distances[squared_distances > 0])) if squared_distances.any() else 1.0
        )
        semi_supervised = self._index is not None
        bandwidths = [median_distance * factor for factor in cross_validation.BANDWIDTHS]
        if self.bandwidth is not None:
            bandwidths = [min(max(self.bandwidth / self._feature_scale, 1e-100), 1e100)]
        gamma = self.gamma if semi_supervised else 0.0
        ridge = np.inf if self.method == "wkr" else self.ridge
        gammas = cross_validation.GAMMAS if gamma is None else [float(gamma)]
        ridges = cross_validation.RIDGES if ridge is None else [ridge]
        grids = bandwidths, gammas, list(map(float, ridges))
        if len(self._labeled_rows) < 3 or all(len(grid) == 1 for grid in grids):
            # Too few labels to cross-validate, or one candidate: use the first bandwidth and last ridge.
            return Hyperparameters(grids[0][0], grids[1][(len(gammas) - 1) // 2], grids[2][-1]), np.nan

        rng = np.random.default_rng(0)
        validation_indices = np.sort(
            rng.permutation(len(self._labeled_rows))[: cross_validation.MAX_VALIDATION_LABELS]
        )
        rows = self._labeled_rows[validation_indices]
        other_labels = self._label_index.find_self_neighbors(self.n_neighbors, validation_indices)[0]
        leave_one_out = Neighborhoods(self._X[rows], self._X, None, self._labeled_rows[other_labels])
        supervised, error = cross_validation.tune_supervised(leave_one_out, self._y, self._y[rows], grids)
        if not semi_supervised:
            return supervised, error
        y = self._y
        unlabeled = rng.permutation(np.flatnonzero(np.isnan(y)))
        if len(dropped := unlabeled[max(_MAX_TUNING_UNLABELED, len(self._labeled_rows)) :]):
            neighborhoods, y = self._subsample_problem(np.delete(np.arange(len(y)), dropped))
        folds = cross_validation.split_folds(y, neighborhoods, self.n_folds)
        return cross_validation.tune_smoother(
            _SMOOTHERS[self.method], neighborhoods, y, folds, grids, supervised
        )

    def _subsample_problem(self, rows: np.ndarray) -> tuple[Neighborhoods, np.ndarray]:
        """Return the neighborhoods and targets of the subproblem on `rows`, which include every label."""
        X = self._X[rows]
        labeled_neighbors = np.searchsorted(rows, self._find_labeled_neighbors(X))
        neighbors = NeighborIndex(X).find_self_neighbors(self.n_neighbors)[0]
        return Neighborhoods(X, X, neighbors, labeled_neighbors), self._y[rows]


def _check_real_targets(y: np.ndarray) -> np.ndarray:
    try:
        if y.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        y = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"Targets must be real numbers, or NaN where unknown ({error}).") from None
    if np.isinf(y).any():
        raise InputError(
            f"y, row {np.isinf(y).argmax()} (counting from 0) is infinite. Mark it as NaN if unknown."
        )
    if np.isnan(y).all():
        raise InputError("No row has a target: y holds only NaN.")
    return y
