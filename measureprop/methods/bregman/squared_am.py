"""SQ-Loss-AM (Subramanya and Bilmes, 2011): alternating minimization with ``B(a, b) = ‖a − b‖²``.

Here ``φ(p) = ‖p − u‖²`` and ``x = 2 (q − u)``, and both steps are weighted means.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.jit.decorators import inline
from measureprop.jit.simd import zeros_like
from measureprop.methods.bregman.alternating import AlternatingMethod
from measureprop.methods.bregman.steps import BregmanSteps, Divergence


def _compute_phi(probabilities: np.ndarray, m: int) -> np.ndarray:
    return probabilities * (probabilities - 1 / m)


@inline
def _compute_gradient(probability: Any, m: int) -> Any:
    return 2 * (probability - 1 / m)


@inline
def _compute_conjugate(x: Any, m: int) -> Any:
    return 0.25 * x * x


@inline
def _compute_row_mean(m: int, g: Any) -> Any:
    total = zeros_like(g)
    for y in range(m):
        total += g[y]
    return total / m


@inline
def _project_row(m: int, g: Any, scale: Any, p: Any) -> Any:
    """Enforce only that rows sum to 1. The optimum is non-negative, but a momentum iterate may not be."""
    mean, total = _compute_row_mean(m, g), zeros_like(g)
    for y in range(m):
        p[y] = scale * (0.5 * (g[y] - mean) + 1 / m)
        total += _compute_conjugate(g[y] - mean, m)
    return total + mean


STEPS = BregmanSteps(
    Divergence(_compute_phi, _compute_gradient, _compute_conjugate, _project_row, _compute_row_mean),
    __name__,
)


@dataclass(frozen=True, eq=False)
class SquaredAMMethod(AlternatingMethod):
    name = "squared-am"
    steps = STEPS
    may_overshoot = True
