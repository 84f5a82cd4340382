"""The semi-supervised smoothers LLSR and LL-Reg, solved by preconditioned conjugate gradients.

The preconditioner is Jacobi, unless the points lie along a curve or a narrow strip. Convergence is slowest
in that case, but the matrix is then banded, so its Cholesky factorization is cheap.
"""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from measureprop.learners.local_linear.kernels import (
    QuadraticTerms,
    allocate_tiles,
    apply_system_matrix,
    assemble_band_matrix,
    to_tile_layout,
)
from measureprop.learners.local_linear.neighborhoods import Hyperparameters, Neighborhoods

_ANCHOR_WEIGHT = 1e-3
_MAX_BAND_WIDTH = 400
_WIDE_BAND_ITERATION = 500  # At this iteration, factor a band wider than _MAX_BAND_WIDTH too,
_MAX_BAND_VALUES = 10**8  # if it has at most this many entries.


class Solution(NamedTuple):
    values: np.ndarray
    n_iter: int
    converged: bool


class LocalLinearSmoother:
    """LLSR with fixed hyperparameters: each point's linear model fits nearby labels and neighbor values."""

    def __init__(self, neighborhoods: Neighborhoods, hyperparameters: Hyperparameters) -> None:
        self._neighborhoods, self._hyperparameters = neighborhoods, hyperparameters

    def solve_values(self, y: np.ndarray, initial_values: np.ndarray, tol: float, max_iter: int) -> Solution:
        """Fit `y`, which is NaN where unlabeled, starting from `initial_values`."""
        terms = self._neighborhoods.compute_terms(self._hyperparameters, y)
        return _minimize_terms(self._neighborhoods, terms, -1.0, initial_values, tol, max_iter)


class LocalLearningSmoother:
    """LL-Reg (Wu and Schölkopf, 2007), which minimizes ``Σ_labeled (f_i − y_i)² + γ |f − H f|²``.

    Row ``i`` of ``H`` predicts ``f_i`` by ridge regression on the point's neighbors. A small penalty on
    the distance from the supervised fit makes the solution unique in regions without labels.
    """

    def __init__(self, neighborhoods: Neighborhoods, hyperparameters: Hyperparameters) -> None:
        terms = neighborhoods.compute_terms(
            hyperparameters._replace(gamma=1.0), np.full(neighborhoods.n, np.nan), rescale=True
        )
        totals = terms.weights[:, -1:]
        self._neighborhoods, self._gamma = neighborhoods, hyperparameters.gamma
        self._hat_matrix = terms.couplings / np.where(totals, totals, 1)

    def solve_values(self, y: np.ndarray, initial_values: np.ndarray, tol: float, max_iter: int) -> Solution:
        """Fit `y`. `initial_values` must be its supervised fit."""
        neighborhoods, hat, gamma, labeled = self._neighborhoods, self._hat_matrix, self._gamma, ~np.isnan(y)
        target_weights = np.where(labeled, 1, _ANCHOR_WEIGHT * min(gamma, 1))
        terms = QuadraticTerms.allocate_empty(len(hat), neighborhoods.k, 1)
        terms.factors[:, 0], terms.couplings[:] = np.sqrt(gamma) * hat, gamma * hat
        terms.weights[:, :-1], terms.weights[:, -1] = 0, to_tile_layout(gamma + target_weights)
        terms.rhs[:, :-1] = 0
        terms.rhs[:, -1] = to_tile_layout(target_weights * np.where(labeled, y, initial_values))
        return _minimize_terms(
            neighborhoods, neighborhoods.clear_padding(terms), 1.0, initial_values, tol, max_iter
        )


SmootherType = type[LocalLinearSmoother | LocalLearningSmoother]


def _minimize_terms(
    neighborhoods: Neighborhoods,
    terms: QuadraticTerms,
    sign: float,
    initial_values: np.ndarray,
    tol: float,
    max_iter: int,
) -> Solution:
    """Minimize the sum of `terms`, until no entry of the preconditioned residual exceeds `tol`.

    `tol` is in the targets' units. A test on the residual norm would ignore points whose weights are tiny.
    """
    n, band_width = len(initial_values), neighborhoods.band_ordering[1]
    precondition = _make_preconditioner(neighborhoods, terms, sign, banded=band_width <= _MAX_BAND_WIDTH)
    work = allocate_tiles(2, neighborhoods.k + 1)

    def apply_matrix(vector: np.ndarray) -> np.ndarray:
        apply_system_matrix(neighborhoods.slots, terms, sign, vector, work, product := np.zeros(n))
        return product

    f = initial_values.copy()
    residual = _sum_slots(neighborhoods, terms.rhs) - apply_matrix(f)
    direction, previous_rho = np.zeros(n), np.inf
    can_factor_wide_band = band_width > _MAX_BAND_WIDTH and n * band_width <= _MAX_BAND_VALUES
    for n_iter in range(max_iter + 1):
        if n_iter == _WIDE_BAND_ITERATION and can_factor_wide_band:
            precondition, previous_rho = _make_preconditioner(neighborhoods, terms, sign, banded=True), np.inf
        preconditioned = precondition(residual)
        converged = bool(np.abs(preconditioned).max() <= tol)
        if converged or n_iter == max_iter:
            break
        rho = (residual * preconditioned).sum()
        direction = preconditioned + rho / previous_rho * direction
        product = apply_matrix(direction)
        step_size, previous_rho = rho / (direction * product).sum(), rho
        f += step_size * direction
        residual -= step_size * product
    return Solution(f, n_iter, converged)


def _sum_slots(neighborhoods: Neighborhoods, values: np.ndarray) -> np.ndarray:
    """Scatter-add per-slot `values` to the points that occupy the slots, (n,)."""
    return np.bincount(neighborhoods.slots.ravel(), values.ravel())


def _make_preconditioner(
    neighborhoods: Neighborhoods, terms: QuadraticTerms, sign: float, banded: bool
) -> Callable[[np.ndarray], np.ndarray]:
    band_indices, band_width = neighborhoods.band_ordering
    if banded:
        band = np.zeros((len(band_indices), band_width))
        assemble_band_matrix(
            band_indices[neighborhoods.slots], terms, sign, allocate_tiles(1, neighborhoods.k + 1), band
        )
        band[:, 0] *= 1 + 1e-12
        with contextlib.suppress(np.linalg.LinAlgError):  # Rounding can make a small pivot negative.
            factor = cholesky_banded(band.T, overwrite_ab=True, lower=True, check_finite=False), True
            return lambda residual: cho_solve_banded(
                factor, np.bincount(band_indices, residual), check_finite=False
            )[band_indices]
    weights = terms.weights.copy()
    weights[:, :-1] += sign * np.einsum("jatl,jatl->jtl", terms.factors, terms.factors)
    diagonal = _sum_slots(neighborhoods, np.maximum(weights, 0))
    return lambda residual: residual / diagonal
