"""The p-step and the q-step of alternating minimization, written once for any Bregman divergence.

With ``B(a, b) = φ(a) − φ(b) − ∇φ(b)·(a − b)`` and ``W' = W + αI``, the objective is

    C(p, q) = Σ_i δ_i B(r_i, q_i) + μ Σ_ij w'_ij B(p_i, q_j) + ν Σ_i B(p_i, p0_i)

The p-step maps the weighted mean of ``∇φ(q)`` back onto the simplex, and the q-step is a weighted
mean. If ``B`` is convex in both arguments together, the paper's five-point property bounds the gap
to the optimum by ``Σ_i D_i max_q [B(q, q_old,i) − B(q, q_new,i)]``, and a single class attains that.

The field ``x`` holds ``∇φ(q)``, so a sweep maps each node once, never each edge. It is 0 at the
uniform distribution: the small deviations far from the seeds then have the best floating-point resolution.

Degree normalization turns ``w_ij`` into ``s_i w_ij s_j``. The stored weights are not modified: the gathered
fields hold ``s_j x_j`` and ``s_j p_j`` instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.engine.step import In, InOut, NeighborSum, Out, SeedMass, Step, Sum
from measureprop.jit.decorators import inline
from measureprop.jit.simd import maximum, minimum, zeros_like

StepFunction = Callable[..., None]

_MAX_CHANGE = 1.5  # Of a correction or a momentum term of x. The linearization is local.


@inline
def _get_unit_scale(x: Any) -> Any:
    return zeros_like(x) + 1


@dataclass(frozen=True)
class Divergence:
    """A sum ``φ`` over classes that has its minimum, 0, at the uniform distribution.

    All but `phi` are `inline` functions of tiles. ``g`` is a row of gradients, up to a constant.

    Attributes
    ----------
    phi : (probabilities, m) -> array
        Terms that add up to ``φ(r)``, from the non-zero entries of ``r``.
    gradient : (probability, m) -> x
        One class's entry of ``∇φ``.
    conjugate : (x, m) -> vector, or None
        One class's term of ``ψ = x·q − φ(q)``. None means that ``ψ`` is 0 for every distribution.
    project : (m, g, scale, p) -> vector
        Writes `scale` times the ``p`` that maximizes ``g·p − φ(p)``, and returns that maximum. It
        may overwrite ``g``.
    shift : (m, g) -> vector
        The constant to subtract from ``g`` to make it the gradient of a row that sums to 1.
    residual_scale : x -> vector, optional
        A positive factor on one class's residual, and a divisor of its correction. The preconditioner is
        linearized at ``x = 0``, and this accounts for the curvature of the objective elsewhere.
    """

    phi: Callable[[np.ndarray, int], np.ndarray]
    gradient: Any
    conjugate: Any
    project: Any
    shift: Any
    residual_scale: Any = _get_unit_scale


@inline
def _zero_conjugate(x: Any, m: int) -> Any:
    return zeros_like(x)


@inline
def _remove_scale(m: int, s: Any, x: Any) -> None:
    inverse = 1 / s
    for y in range(m):
        x[y] *= inverse


@inline
def _clip_change(change: Any) -> Any:
    return minimum(maximum(change, -_MAX_CHANGE), _MAX_CHANGE)


@inline
def _accumulate_q_mass(
    m: int, neighbor_sum: Any, r: Any, p: Any, s: Any, mu: Any, mu_alpha: Any
) -> tuple[Any, Any]:
    """Write ``D_i q_i = δ_i r_i + μ Σ_j w'_ji p_j`` to `neighbor_sum`. Return ``D_i`` and ``D_i − δ_i``."""
    weight = weighted_degree = zeros_like(s)
    neighbor_weight, self_weight = mu * s, mu_alpha / s
    for y in range(m):
        neighbor_sum[y] = neighbor_weight * neighbor_sum[y] + self_weight * p[y]
        weighted_degree += neighbor_sum[y]
        neighbor_sum[y] += r[y]
        weight += neighbor_sum[y]
    return weight, weighted_degree


def _build_p_step_kernels(divergence: Divergence) -> tuple[Any, Any]:
    """Return the inline functions that all p-steps call, including that of `balance`."""
    gradient, project = divergence.gradient, divergence.project
    conjugate = divergence.conjugate or _zero_conjugate

    @inline
    def p_step(
        m: int, neighbor_sum: Any, x: Any, degree: Any, s: Any, mu: Any, mu_alpha: Any, nu: Any, p: Any
    ) -> Any:
        """Write ``s p``. Return the last two terms of C, without those in ``q`` or ``p0`` alone."""
        gamma = nu + mu * degree + mu_alpha
        neighbor_weight, self_weight = mu * s / gamma, mu_alpha / (s * gamma)
        for y in range(m):
            neighbor_sum[y] = neighbor_weight * neighbor_sum[y] + self_weight * x[y]
        return -gamma * project(m, neighbor_sum, s, p)

    @inline
    def add_prior(m: int, neighbor_sum: Any, p0: Any, s: Any, mu: Any, nu: Any) -> Any:
        """Add ``ν ∇φ(p0)`` to the p-step's sum. Return ``ν ψ(p0)``."""
        weight, total = nu / (mu * s), zeros_like(nu)
        for y in range(m):
            prior_gradient = gradient(p0[y], m)
            neighbor_sum[y] += weight * prior_gradient
            total += conjugate(prior_gradient, m)
        return nu * total

    return p_step, add_prior


def _build_p_steps(p_step: Any, add_prior: Any) -> tuple[StepFunction, StepFunction]:
    def update_p(
        m: int, neighbor_sum: NeighborSum, x: In, degree: In, s: In, mu: In, mu_alpha: In, nu: In,
        p: Out, objective: Sum,
    ) -> None:  # fmt: skip
        """``∇φ(p_i) = μ Σ_j w'_ij ∇φ(q_j) / γ_i``, up to a constant."""
        objective[0] = p_step(m, neighbor_sum, x, degree, s, mu, mu_alpha, nu, p)

    def update_p_with_prior(
        m: int, neighbor_sum: NeighborSum, x: In, degree: In, s: In, mu: In, mu_alpha: In, nu: In, p0: In,
        p: Out, objective: Sum,
    ) -> None:  # fmt: skip
        """``∇φ(p_i) = (μ Σ_j w'_ij ∇φ(q_j) + ν ∇φ(p0_i)) / γ_i``, up to a constant."""
        constant = add_prior(m, neighbor_sum, p0, s, mu, nu)
        objective[0] = constant + p_step(m, neighbor_sum, x, degree, s, mu, mu_alpha, nu, p)

    return update_p, update_p_with_prior


def _build_q_steps(divergence: Divergence) -> tuple[StepFunction, ...]:
    gradient, shift, residual_scale = divergence.gradient, divergence.shift, divergence.residual_scale
    conjugate, has_conjugate = divergence.conjugate or _zero_conjugate, divergence.conjugate is not None

    @inline
    def compute_update(m: int, mass: Any, weight: Any, r: Any, x: Any, update: Any) -> tuple[Any, Any]:
        """Write the `update` from an unscaled `x` to ``∇φ(q)``, where ``q = mass / weight``.

        Return C(p, q) minus the p-step's sum and the constant ``Σ δ φ(r)``; and the bound.
        """
        inverse = 1 / weight
        max_update = gain = conjugate_change = zeros_like(weight)
        for y in range(m):
            new_x = gradient(mass[y] * inverse, m)
            update[y] = new_x - x[y]
            max_update = maximum(max_update, update[y])
            gain += r[y] * x[y] + mass[y] * update[y]
            if has_conjugate:
                gain -= weight * conjugate(new_x, m)
                conjugate_change += conjugate(new_x, m) - conjugate(x[y], m)
        return -gain, weight * (max_update - conjugate_change)

    def start_at_prior(m: int, p0: In, s: In, x: Out) -> None:
        for y in range(m):
            x[y] = s * gradient(p0[y], m)

    def update_q(
        m: int, neighbor_sum: NeighborSum, r: SeedMass, p: In, s: In, mu: In, mu_alpha: In,
        x: InOut, objective: Sum, bound: Sum,
    ) -> None:  # fmt: skip
        """``q_i = (δ_i r_i + μ Σ_j w'_ji p_j) / D_i``."""
        _remove_scale(m, s, x)
        weight, _ = _accumulate_q_mass(m, neighbor_sum, r, p, s, mu, mu_alpha)
        update = p  # Reuses the tile of p, which is no longer read.
        objective[0], bound[0] = compute_update(m, neighbor_sum, weight, r, x, update)
        for y in range(m):
            x[y] = s * (x[y] + update[y])

    @inline
    def compute_shifted_update(
        m: int,
        neighbor_sum: Any,
        r: Any,
        p: Any,
        s: Any,
        mu: Any,
        mu_alpha: Any,
        x: Any,
        objective: Any,
        bound: Any,
    ) -> tuple[Any, Any]:
        """Unscale and normalize `x`, and replace `p` by its update. Return the shift and ``D_i − δ_i``.

        An accelerated step leaves ``x`` off the simplex by a constant per row, which changes no ``p``.
        """
        _remove_scale(m, s, x)
        row_shift = shift(m, x)
        for y in range(m):
            x[y] -= row_shift
        weight, weighted_degree = _accumulate_q_mass(m, neighbor_sum, r, p, s, mu, mu_alpha)
        objective[0], bound[0] = compute_update(m, neighbor_sum, weight, r, x, p)
        objective[0] += weighted_degree * row_shift  # The p-step included it in ∇φ(q).
        return row_shift, weighted_degree

    def update_q_with_momentum(
        m: int, neighbor_sum: NeighborSum, r: SeedMass, p: In, s: In, mu: In, mu_alpha: In,
        step_size: In, momentum_coefficient: In,
        x: InOut, velocity: InOut, objective: Sum, bound: Sum, alignment: Sum,
    ) -> None:  # fmt: skip
        """Add `step_size` times the q-step's update, and `momentum_coefficient` times the previous update."""
        row_shift, _ = compute_shifted_update(m, neighbor_sum, r, p, s, mu, mu_alpha, x, objective, bound)
        update, inner_product = p, zeros_like(neighbor_sum)
        for y in range(m):
            previous_update = velocity[y] - row_shift
            inner_product += neighbor_sum[y] * update[y] * previous_update
            velocity[y] = step_size * update[y] + momentum_coefficient * previous_update
            x[y] = s * (x[y] + velocity[y])
        alignment[0] = inner_product

    def update_q_with_multigrid(
        m: int, neighbor_sum: NeighborSum, r: SeedMass, p: In, s: In, mu: In, mu_alpha: In,
        step_size: In, momentum_coefficient: In,
        x: InOut, velocity: InOut, objective: Sum, bound: Sum, alignment: Sum, update_norm: Sum,
    ) -> None:  # fmt: skip
        """The step of `MultigridSchedule`, without the correction. `velocity` accumulates residuals."""
        _, weighted_degree = compute_shifted_update(
            m, neighbor_sum, r, p, s, mu, mu_alpha, x, objective, bound
        )
        update, mass = p, neighbor_sum
        inner_product = squared_norm = zeros_like(s)
        for y in range(m):
            weight = weighted_degree * residual_scale(x[y] + update[y])
            previous_update = _clip_change(momentum_coefficient * velocity[y] / weight)
            inner_product += mass[y] * update[y] * previous_update
            squared_norm += mass[y] * update[y] * update[y]
            velocity[y] = weight * (update[y] + previous_update)
            x[y] = s * (x[y] + step_size * (update[y] + previous_update))
        alignment[0], update_norm[0] = inner_product, squared_norm

    def add_correction(m: int, neighbor_sum: NeighborSum, s: In, step_size: In, x: InOut) -> None:
        """Add `step_size` times the correction of the node's aggregate to ``x``."""
        inverse = 1 / s
        for y in range(m):
            change = step_size * neighbor_sum[y] / residual_scale(inverse * x[y])
            x[y] += s * _clip_change(change)

    return start_at_prior, update_q, update_q_with_momentum, update_q_with_multigrid, add_correction


class BregmanSteps:
    """The steps of a divergence. Assign them to ``STEPS`` in `module`, from which workers import them."""

    def __init__(self, divergence: Divergence, module: str) -> None:
        def register_step(function: StepFunction) -> Step:
            function.__qualname__ = f"{module}.{function.__name__}"  # The key of the cache on disk.
            function.__name__ = f"STEPS.{function.__name__}"
            registered = Step(function)
            registered.__module__ = module
            return registered

        self.phi = divergence.phi
        self.p_step, self.add_prior = _build_p_step_kernels(divergence)
        p_steps, q_steps = _build_p_steps(self.p_step, self.add_prior), _build_q_steps(divergence)
        self.update_p, self.update_p_with_prior = map(register_step, p_steps)
        self.start_at_prior, self.update_q, self.update_q_with_momentum = map(register_step, q_steps[:3])
        self.update_q_with_multigrid, self.add_correction = map(register_step, q_steps[3:])
