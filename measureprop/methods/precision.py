"""The rounding error of the stopping bound, and when to switch from float32 to float64.

Each node's term of the bound is a difference of logarithms, so its error is about one unit in the
last place times the node's weight ``D_i``. That sets a floor of order ``eps · Σ D_i``.
"""

import numpy as np

from measureprop.methods.base import IterationResult

_EPS_32 = float(np.finfo(np.float32).eps)


def select_initial_dtype(tol: float) -> type:
    """Return float32, or float64 if `tol` is too small for it."""
    return np.float64 if tol < 100 * _EPS_32 else np.float32


def get_resolution(dtype: np.dtype, promoted: bool = False) -> float:
    """Return the relative difference below which scores tie. A `promoted` run retains float32 errors."""
    return 2e-6 if dtype == np.float32 else 1e-7 if promoted else 1e-12


def certify_bound(
    objective: float, bound: float, tol: float, total_weight: float, dtype: np.dtype
) -> IterationResult:
    """Add the rounding error to `bound`, and compute its target. `total_weight` is ``Σ D_i``."""
    objective = max(objective, 0.0)
    target = tol * objective
    if dtype == np.float64:  # Where the optimum is 0, a relative target is never reached.
        target = max(target, 1e-12 * total_weight)
    return IterationResult(
        objective, max(bound, 0.0) + _estimate_rounding_error(objective, total_weight, dtype), target
    )


def needs_float64(result: IterationResult, total_weight: float, dtype: np.dtype, is_stalled: bool) -> bool:
    """Return whether a float32 run is close to its rounding floor, and is stalled or has a lower target."""
    floor = _estimate_rounding_error(result.objective, total_weight, dtype)
    is_close_to_floor = result.bound < 20 * floor and result.target < 2.5 * floor
    return bool(dtype == np.float32 and (is_close_to_floor or (is_stalled and result.bound < 1000 * floor)))


def _estimate_rounding_error(objective: float, total_weight: float, dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps) * (total_weight + 4 * objective)
