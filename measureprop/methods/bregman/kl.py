"""The KL divergence: ``φ(p) = Σ p log(m p)``, so ``x = log(m q)`` and the p-step is a softmax."""

from typing import Any

import numpy as np

from measureprop.jit.decorators import inline
from measureprop.jit.simd import exp, log, maximum, zeros_like
from measureprop.methods.bregman.steps import BregmanSteps, Divergence

MIN_LOG = -60.0  # No p falls below e^-60, so that its products with weights stay normal floats.


def _compute_phi(probabilities: np.ndarray, m: int) -> np.ndarray:
    return probabilities * np.log(m * probabilities)


@inline
def _compute_gradient(probability: Any, m: int) -> Any:
    return log(m * probability)


@inline
def _find_row_maximum(m: int, g: Any) -> Any:
    row_maximum = g[0]
    for y in range(1, m):
        row_maximum = maximum(row_maximum, g[y])
    return row_maximum


@inline
def _apply_softmax(m: int, g: Any, scale: Any, p: Any) -> Any:
    row_maximum, total = _find_row_maximum(m, g), zeros_like(g)
    for y in range(m):
        # Shift by the row maximum so that at least one exponential does not underflow.
        g[y] = exp(maximum(g[y] - row_maximum, MIN_LOG))
        total += g[y]
    factor = scale / total
    for y in range(m):
        p[y] = g[y] * factor
    return row_maximum + log(total / m)


@inline
def log_mean_exp(m: int, g: Any) -> Any:
    row_maximum, total = _find_row_maximum(m, g), zeros_like(g)
    for y in range(m):
        total += exp(g[y] - row_maximum)
    return row_maximum + log(total / m)


@inline
def _compute_residual_scale(x: Any) -> Any:
    """Approximate ``(m q) ** 0.35`` by a 16th power. A class's curvature is proportional to its ``q``."""
    power = 1 + maximum(x, -25.0) * (0.35 / 16)
    for _ in range(4):
        power *= power
    return power


STEPS = BregmanSteps(
    Divergence(_compute_phi, _compute_gradient, None, _apply_softmax, log_mean_exp, _compute_residual_scale),
    __name__,
)
