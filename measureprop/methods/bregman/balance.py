"""The class-balance term ``κ KL(p0‖p̃)``, which moves the mean ``p̃`` of all nodes' ``p`` towards the prior.

The mean is arithmetic, or geometric: ``p̃ ∝ Π_i (p_i + ε)^(1/n)``. Either is a function of one reduction
``ℓ = mean f(p_i)``, with ``f(p) = p`` or ``log(p + ε)``. So the term enters the p-step as an exponential
*tilt* ``(κ / n) t_y f'(p_iy)``, where the vector ``t`` should be minus its gradient in ``ℓ``. After each
p-step a Newton step corrects ``t``, and the p-step is repeated until the slack of ``t`` is small.

With the arithmetic mean the objective is convex, and for any ``t > 0``

    KL(p0‖p̃) >= Σ_y p0_y log t_y − t·p̃ + 1.

The bound increases by κ times the slack of this inequality. With the geometric mean the objective is not
convex, so the bound only measures the distance from a stationary point.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from measureprop.engine.engine import Engine
from measureprop.engine.step import ClassSums, In, InOut, NeighborSum, Scratch, Sum, step
from measureprop.jit.simd import absolute, log, zeros_like
from measureprop.jit.simd_types import get_first_lane
from measureprop.methods.bregman.kl import STEPS

MEANS = ("arithmetic", "geometric")
EPSILON = 0.1  # With a smaller value, a few nodes with p close to 0 would dominate the mean.

_MAX_P_STEPS = 8
_p_step, _add_prior = STEPS.p_step, STEPS.add_prior


@step
def _update_p(
    m: int, neighbor_sum: NeighborSum, x: In, degree: In, s: In, mu: In, mu_alpha: In, nu: In, p0: In,
    tilt: In, geometric: In,
    p: InOut, slope: Scratch, objective: Sum, slope_error: Sum, feature: ClassSums, sensitivity: ClassSums,
) -> None:  # fmt: skip
    """The tilted p-step. `slope` is ``f'`` at the previous ``p``, and `slope_error` its weighted change."""
    total, weight = _add_prior(m, neighbor_sum, p0, s, mu, nu), 1 / (mu * s)
    previous_mass = error = zeros_like(s)
    for y in range(m):
        previous_mass += p[y]
    for y in range(m):
        slope[y] = 1.0
        if get_first_lane(geometric):
            slope[y] = 1 / ((p[y] + 1e-30) / (previous_mass + 1e-30 * m) + EPSILON)
        neighbor_sum[y] += weight * tilt[y] * slope[y]
    total += _p_step(m, neighbor_sum, x, degree, s, mu, mu_alpha, nu, p)
    gamma = nu + mu * degree + mu_alpha
    for y in range(m):
        feature[y] = probability = p[y] / s
        total += tilt[y] * slope[y] * probability
        sensitivity[y] = slope[y] * slope[y] * probability * (1 - probability) / gamma
        if get_first_lane(geometric):
            feature[y] = log(probability + EPSILON)
            error += absolute(tilt[y] * (slope[y] - 1 / (probability + EPSILON))) * probability
    objective[0], slope_error[0] = total, error


@dataclass
class ClassBalance:
    """The term's parameters, and the current ``t``."""

    kappa: float
    geometric: bool
    target: list[float]
    t: list[float]
    slack_tolerance: float = 0.0  # The p-step is not repeated once ``kappa * slack`` is at most this.

    @classmethod
    def from_target(cls, kappa: float, geometric: bool, target: np.ndarray) -> Self:
        return cls(kappa, geometric, target.tolist(), [0.0 if geometric else 1.0] * len(target))

    def update_p(self, engine: Engine, transposed: bool, bindings: dict[str, Any]) -> dict[str, float]:
        """Run the p-step, and return its terms of the ``objective`` and of the ``bound``."""
        n, kappa, target = engine.graph.n_nodes, self.kappa, np.array(self.target)
        take_newton_step = _step_geometric_mean if self.geometric else _step_arithmetic_mean
        slacks = []
        for _ in range(_MAX_P_STEPS):
            t = np.array(self.t)
            tilt = kappa / n * (t if self.geometric else t - t.mean())
            sums = engine.run_sweep(
                _update_p, "x", transposed, tilt=tilt, geometric=float(self.geometric), **bindings
            )
            # Twice the Jacobian's diagonal bounds the Jacobian, so the steps do not overshoot.
            sensitivity = 2 * kappa / n * np.maximum(sums["sensitivity"] / n, 1e-30)
            mean, slack, next_t = take_newton_step(target, t, sums["feature"] / n, sensitivity)
            self.t = next_t.tolist()
            slacks.append(slack)
            if kappa * slack <= self.slack_tolerance or (len(slacks) > 1 and slack <= 0.1 * slacks[0]):
                break
        objective = sums["objective"] + kappa * _compute_kl(target, mean)
        return {"objective": objective, "bound": kappa * slack + sums["slope_error"]}


def _compute_kl(a: np.ndarray, b: np.ndarray) -> float:
    """Return the generalized KL divergence of positive vectors, which need not sum to 1."""
    ratio = b / a - 1
    return float(
        np.dot(a, np.where(ratio > -0.5, ratio - np.log1p(np.maximum(ratio, -0.5)), ratio - np.log(b / a)))
    )


def _step_arithmetic_mean(
    target: np.ndarray, t: np.ndarray, feature: np.ndarray, sensitivity: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the mean, the slack of `t`, and the next ``t``. Adding a constant to ``t`` changes no ``p``."""
    mean = feature / feature.sum()
    diagonal, residual = mean / t + sensitivity, target / t - mean
    # With v = sensitivity, solve (diag − v vᵀ / Σ v) change = residual by the Sherman-Morrison formula.
    shift = np.dot(sensitivity, residual / diagonal) / np.dot(sensitivity, mean / t / diagonal)
    change = (residual + sensitivity * shift) / diagonal
    # The linearization holds while no probability changes by more than about a factor e.
    change /= max(1, np.max(np.abs(change - shift) * sensitivity / mean) / 2, np.max(-2 * change / t))
    return mean, _compute_kl(target, t * mean), t + change


def _step_geometric_mean(
    target: np.ndarray, t: np.ndarray, feature: np.ndarray, sensitivity: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """As `_step_arithmetic_mean`, for the geometric mean, where ``t`` should equal ``p0 − p̃``."""
    mean = np.exp(feature) / np.exp(feature).sum()
    residual, damping = target - mean - t, 1 / (1 + mean * sensitivity)
    change = damping * (residual - mean * np.dot(damping, residual) / np.dot(damping, mean))
    return mean, float(np.dot(residual, residual / mean)) / 2, t + change
