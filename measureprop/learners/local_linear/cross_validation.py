"""Selection of a smoother's bandwidth, γ and ridge by cross-validation.

Supervised fits are scored by exact leave-one-out over the full grid. Semi-supervised fits need one solve
per fold, so they use a local search that starts from the best supervised hyperparameters.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.progress import track_phase
from measureprop.learners.local_linear.neighborhoods import Hyperparameters, Neighborhoods
from measureprop.learners.local_linear.smoothers import SmootherType

BANDWIDTHS = tuple(2 ** (step / 2) for step in range(4, -15, -1))  # × the median distance to a label.
GAMMAS = tuple(10.0**power for power in range(-5, 5))
RIDGES = (10, 1, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-5, 1e-8)
MAX_VALIDATION_LABELS = 500

Grids = tuple[Sequence[float], Sequence[float], Sequence[float]]

_MAX_MULTIPLICATIONS = 10**7  # Per iteration over all folds; above this, folds hold several labels.
_MIN_VALIDATION_LABELS = 100
_TOL, _MAX_ITER = 1e-5, 400
_HARD_ERROR_FRACTION = 2 / 3  # The hard folds are the fewest that account for this fraction of the error.
_MIN_HARD_FOLDS = 8
_MIN_STEP_GAIN, _MIN_JUMP_GAIN = 0.02, 0.25  # Smaller relative error reductions are noise.


def tune_supervised(
    neighborhoods: Neighborhoods, y: np.ndarray, targets: np.ndarray, grids: Grids
) -> tuple[Hyperparameters, float]:
    """Return the hyperparameters with the lowest penalized error on `targets`, and their MSE."""
    candidates = [Hyperparameters(*values) for values in itertools.product(grids[0], [0.0], grids[2])]
    errors = map_with_serial_blas(
        lambda candidate: np.mean((neighborhoods.fit_local_models(candidate, y) - targets) ** 2), candidates
    )
    best_index = int(np.argmin(np.multiply(errors, list(map(_compute_penalty_factor, candidates)))))
    return candidates[best_index], float(errors[best_index])


def split_folds(y: np.ndarray, neighborhoods: Neighborhoods, n_folds: int | None) -> list[np.ndarray]:
    """Split the labeled rows into folds: single rows, if `n_folds` or the problem size allows."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(y)))
    if n_folds is not None:
        return np.array_split(rows, min(n_folds, len(rows)))
    max_folds = max(_MAX_MULTIPLICATIONS // (neighborhoods.n * neighborhoods.k * (neighborhoods.rank + 2)), 1)
    fold_size = min(math.ceil(len(rows) / max_folds), max(len(rows) // 10, 1))
    fold_count = max(max_folds, math.ceil(_MIN_VALIDATION_LABELS / fold_size))
    return [rows[start : start + fold_size] for start in range(0, len(rows), fold_size)][:fold_count]


def tune_smoother(
    smoother: SmootherType,
    neighborhoods: Neighborhoods,
    y: np.ndarray,
    folds: list[np.ndarray],
    grids: Grids,
    supervised: Hyperparameters,
) -> tuple[Hyperparameters, float]:
    """Return the hyperparameters with which `smoother` best predicts `folds`, and their MSE."""

    def mask_fold(fold: np.ndarray) -> np.ndarray:
        masked = y.copy()
        masked[fold] = np.nan
        return masked

    # Initial values exclude the fold's labels, which would otherwise leak if the solve stopped early.
    initial_values = map_with_serial_blas(
        lambda fold: neighborhoods.fit_local_models(supervised, mask_fold(fold)), folds
    )

    best_errors = np.zeros(len(folds))  # Each fold's penalized error for the best candidate so far.

    def compute_error(candidate: Hyperparameters, error_bound: float) -> float:
        model, errors = smoother(neighborhoods, candidate), np.zeros(len(folds))

        def score_fold(limit: float, index: int) -> None:
            if errors.sum() < limit:
                fold = folds[index]
                values = model.solve_values(mask_fold(fold), initial_values[index], _TOL, _MAX_ITER).values
                errors[index] = ((values[fold] - y[fold]) ** 2).sum() * _compute_penalty_factor(candidate)

        progress.add_progress()
        # Score the hard folds first, and stop unless they show half of the required error reduction.
        order = np.argsort(-best_errors)
        n_hard = np.sum(best_errors[order].cumsum() < _HARD_ERROR_FRACTION * best_errors.sum()) + 1
        hard_folds, other_folds = np.split(order, [max(n_hard, _MIN_HARD_FOLDS)])
        hard_bound = best_errors[hard_folds].sum() - (best_errors.sum() - error_bound) / 2
        for fold_indices, limit in (hard_folds, hard_bound), (other_folds, error_bound):
            map_with_serial_blas(functools.partial(score_fold, limit), fold_indices)
            if not errors.sum() < min(limit, error_bound):
                return math.inf
        best_errors[:] = errors
        return float(errors.sum())

    start = grids[0].index(supervised.bandwidth), (len(grids[1]) - 1) // 2, grids[2].index(supervised.ridge)
    with track_phase("leave-one-out", unit="settings") as progress:
        candidate, total = _search_grids(compute_error, grids, start)
    return candidate, total / _compute_penalty_factor(candidate) / sum(map(len, folds))


def _compute_penalty_factor(hyperparameters: Hyperparameters) -> float:
    """Return the factor, from 1 to 1.2, that penalizes the validation error of a small `ridge`.

    Unregularized slopes overshoot in wide gaps and beyond the last label, where no validation label lies.
    """
    return 1 + 0.2 * min(max(math.log10(0.3 / min(hyperparameters.ridge, 1)), 0), 1.5) / 1.5


def _search_grids(
    compute_error: Callable[[Hyperparameters, float], float], grids: Grids, current: tuple[int, ...]
) -> tuple[Hyperparameters, float]:
    """Try a few distant candidates, then run coordinate descent on `grids` while the error decreases."""

    def get_candidate(indices: tuple[int, ...]) -> Hyperparameters:
        return Hyperparameters(*(grid[index] for grid, index in zip(grids, indices, strict=True)))

    min_error, visited, improved = compute_error(get_candidate(current), math.inf), {current}, True
    # On a manifold, a small bandwidth with a large γ can outperform every large bandwidth.
    high_gamma_index, error_bound = len(grids[1]) * 3 // 4, (1 - _MIN_JUMP_GAIN) * min_error
    for jump in [(index, high_gamma_index, current[2]) for index in range(current[0] + 2, len(grids[0]), 3)]:
        if (candidate_error := compute_error(get_candidate(jump), error_bound)) < error_bound:
            current, min_error, error_bound = jump, candidate_error, candidate_error
    visited.add(current)
    while improved:
        improved = False
        for axis, step in itertools.product((1, 0, 2), (1, -1)):
            while (indices := (*current[:axis], current[axis] + step, *current[axis + 1 :])) not in visited:
                visited.add(indices)
                if 0 <= indices[axis] < len(grids[axis]):
                    candidate_error = compute_error(get_candidate(indices), (1 - _MIN_STEP_GAIN) * min_error)
                    if candidate_error < min_error:
                        current, min_error, improved = indices, candidate_error, True
    return get_candidate(current), min_error
