"""The method of multipliers for the unsplit objective: the paper's slow baseline.

    C(p) = Σ_i δ_i KL(r_i‖p_i) + μ Σ_ij w_ij KL(p_i‖p_j) + ν Σ_i KL(p_i‖u)

An iteration lowers ``C + Σ_i a_i (λ_i v_i + c v_i²)`` over ``p > 0``, where ``v_i = 1 − Σ_y p_i(y)``, by
projected gradient with the Armijo rule. Then ``λ += 2 c v``, and ``c`` doubles if ``v`` decreased too little.
Off the simplex, KL is the generalized divergence of positive vectors.

For faster convergence, ``a_i`` is the total weight of a node's terms, the gradient is scaled by ``p / a``,
and the first trial step size is Barzilai and Borwein's.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, InOut, NeighborSum, Out, SeedMass, SeedWeight, Sum, step
from measureprop.jit.simd import log, maximum, minimum, zeros_like
from measureprop.methods import precision
from measureprop.methods.base import DISTRIBUTIONS_FIELD, Capabilities, IterationResult, Method, SolverState
from measureprop.methods.bregman import defaults
from measureprop.methods.bregman.kl import STEPS
from measureprop.methods.reachability import fill_degree

_MAX_LINE_SEARCH_STEPS = 100  # Per iteration.
_ARMIJO_COEFFICIENT = 1e-4
_MIN_PROBABILITY = 1e-30


@step
def _compute_node_weights(
    m: int, neighbor_sum: NeighborSum, delta: SeedWeight, mu: In, nu: In, gamma: InOut, in_weight: Out
) -> None:
    """Write the weights of ``p_i`` as KL's first argument and as its second. `gamma` enters as the degree."""
    gamma[0], in_weight[0] = nu + mu * gamma + _MIN_PROBABILITY, delta + mu * neighbor_sum


@step
def _take_projected_step(
    m: int, base: In, gradient: In, gamma: In, in_weight: In, step_size: In, trial: Out, p: Out, descent: Sum
) -> None:
    """Step from `base` to `trial`, and write ``p = log(m trial)``."""
    rate, total = step_size / (gamma + in_weight), zeros_like(gamma)
    for y in range(m):
        trial[y] = maximum(base[y] * maximum(1 - rate * gradient[y], 0.1), _MIN_PROBABILITY)
        p[y] = log(m * trial[y])
        total += gradient[y] * (trial[y] - base[y])
    descent[0] = total


@step
def _project_onto_simplex(
    m: int, base: In, c: In, multiplier: InOut, trial: Out, p: Out, violation: Sum
) -> None:
    """Update λ, and normalize `base` into `trial`."""
    total = zeros_like(c)
    for y in range(m):
        total += base[y]
    for y in range(m):
        trial[y] = base[y] / total
        p[y] = log(m * trial[y])
    multiplier[0] += 2 * c * (1 - total)
    violation[0] = (1 - total) * (1 - total)


@step
def _accumulate_outgoing_terms(
    m: int, neighbor_sum: NeighborSum, r: SeedMass, trial: In, p: In, gamma: In, mu: In,
    trial_gradient: Out, value: Sum,
) -> None:  # fmt: skip
    total = zeros_like(gamma)
    for y in range(m):
        trial_gradient[y] = gamma * p[y] - mu * neighbor_sum[y]
        total += trial[y] * trial_gradient[y] - r[y] * p[y]
    value[0] = total


@step
def _accumulate_incoming_terms(
    m: int, neighbor_sum: NeighborSum, r: SeedMass, trial: In, base: In, gradient: In,
    gamma: In, in_weight: In, multiplier: In, mu: In, c: In,
    trial_gradient: InOut, value: Sum, gap: Sum, step_norm: Sum, curvature: Sum,
) -> None:  # fmt: skip
    """Complete the gradient at `trial`. `gap` is the Frank-Wolfe gap, if `trial` is on the simplex."""
    weight, v = gamma + in_weight, zeros_like(c) + 1
    for y in range(m):
        v -= trial[y]
    constant = in_weight - weight * (multiplier + 2 * c * v)
    mean = ss = sy = zeros_like(c)
    min_gradient = mean + np.inf
    for y in range(m):
        trial_gradient[y] += constant - (r[y] + mu * neighbor_sum[y]) / trial[y]
        mean += trial[y] * trial_gradient[y]
        min_gradient = minimum(min_gradient, trial_gradient[y])
        difference = trial[y] - base[y]
        ss += difference * difference / trial[y]
        sy += difference * (trial_gradient[y] - gradient[y])
    value[0] = v * (gamma - in_weight + weight * (multiplier + c * v))
    gap[0], step_norm[0], curvature[0] = mean - min_gradient, weight * ss, sy


@step
def _fill_uniform(m: int, base: Out) -> None:
    for y in range(m):
        base[y] = 1 / m


@step
def _copy_rows(m: int, trial: In, p: Out) -> None:
    for y in range(m):
        p[y] = trial[y]


@dataclass(kw_only=True)
class MultipliersState(SolverState):
    mu: float  # In the units of the shards' weights.
    total_weight: float
    point_fields: list[str]  # The field of the accepted point, then that of the trial point.
    c: float = 0.25
    seed_term: float = 0.0
    violation: float | None = None  # Σ_i v_i² after the previous iteration.
    step_size: float = 1.0


@dataclass(frozen=True, eq=False)
class MultipliersMethod(Method[MultipliersState]):
    """Stops once the Frank-Wolfe gap, which bounds ``C(p) − C*``, is at most ``tol * C``."""

    name = "multipliers"
    capabilities = Capabilities(directed=True)

    mu: float | None = None
    nu: float | None = None
    tol: float = 1e-3

    def __post_init__(self) -> None:
        for name in ("mu", "nu", "tol"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), exclude_minimum=name == "mu")

    def initialize_state(self, engine: Engine) -> MultipliersState:
        m, scale = engine.seeds.n_classes, engine.graph.weight_scale
        fields = {name: Field(m, gathered=True) for name in ("a", "b")}
        fields |= {DISTRIBUTIONS_FIELD: Field(m, gathered=True, saved=False)}
        fields |= {f"gradient_{name}": Field(m, saved=False) for name in ("a", "b")}
        fields |= {name: Field(1) for name in ("gamma", "in_weight", "multiplier")}
        engine.allocate_fields(fields, np.float64)
        engine.run_sweep(_fill_uniform, base="a")
        n_reached, total_degree = fill_degree(engine, "gamma")
        default_mu = defaults.MU_TIMES_DEGREE / (total_degree / n_reached or 1.0)
        mu = default_mu if self.mu is None else float(self.mu) * scale
        nu = defaults.NU if self.nu is None else float(self.nu)
        state = MultipliersState(
            parameters={"mu": mu / scale, "nu": nu, "tol": float(self.tol)},
            resolution=1e-9,
            mu=mu,
            total_weight=mu * total_degree + nu * n_reached,
            point_fields=["a", "b"],
        )
        self.update_seeds(engine, state)
        return state

    def update_seeds(self, engine: Engine, state: MultipliersState) -> None:
        seeds = engine.seeds
        fill_degree(engine, "gamma")
        engine.run_sweep(_compute_node_weights, 1.0, transposed=True, mu=state.mu, nu=state.parameters["nu"])
        state.seed_term = float(np.dot(seeds.confidence, STEPS.phi(seeds.probability, seeds.n_classes)))
        state.violation, state.step_size = None, 1.0

    def run_iteration(self, engine: Engine, state: MultipliersState) -> IterationResult:
        n_steps = self._minimize_lagrangian(engine, state)
        base, trial = state.point_fields
        violation = engine.run_sweep(_project_onto_simplex, base=base, trial=trial, c=state.c)["violation"]
        sums = self._evaluate_lagrangian(engine, state)
        weight = state.total_weight + float(np.dot(engine.seeds.confidence, engine.seeds.probability))
        result = precision.certify_bound(sums["value"], sums["gap"], self.tol, weight, engine.dtype)
        is_significant = weight * violation / engine.graph.n_nodes > 1e-3 * result.bound
        if is_significant and state.violation is not None and violation > state.violation / 4:
            state.c *= 2
        state.violation = violation
        return replace(result, final=not n_steps)

    def write_distributions(self, engine: Engine, state: MultipliersState) -> None:
        engine.run_sweep(_copy_rows, trial=state.point_fields[1])

    def _minimize_lagrangian(self, engine: Engine, state: MultipliersState) -> int:
        """Lower the augmented Lagrangian. Return the number of steps that did so by more than rounding."""
        value, step_size, n_steps = np.inf, 0.0, 0  # A first step of size 0 computes the value and gradient.
        for _ in range(_MAX_LINE_SEARCH_STEPS):
            base, trial = state.point_fields
            descent = engine.run_sweep(
                _take_projected_step, base=base, trial=trial, gradient=f"gradient_{base}", step_size=step_size
            )["descent"]
            sums = self._evaluate_lagrangian(engine, state)
            if sums["value"] > value + _ARMIJO_COEFFICIENT * descent:
                step_size /= 2
                continue
            n_steps += step_size > 0 and sums["value"] < value - 1e-14 * abs(value)
            if step_size and sums["curvature"] > 0:
                state.step_size = min(max(sums["step_norm"] / sums["curvature"], 1e-3), 1e6)
            value, step_size, state.point_fields = sums["value"], state.step_size, [trial, base]
        return n_steps

    def _evaluate_lagrangian(self, engine: Engine, state: MultipliersState) -> dict[str, Any]:
        """Write the gradient at the trial point, and return the sums, with the Lagrangian as ``value``."""
        base, trial = state.point_fields
        bindings: dict[str, Any] = {"trial": trial, "trial_gradient": f"gradient_{trial}", "mu": state.mu}
        outgoing = engine.run_sweep(_accumulate_outgoing_terms, gather=DISTRIBUTIONS_FIELD, **bindings)
        bindings |= {"base": base, "gradient": f"gradient_{base}", "c": state.c}
        sums = engine.run_sweep(_accumulate_incoming_terms, gather=trial, transposed=True, **bindings)
        return sums | {"value": state.seed_term + outgoing["value"] + sums["value"]}
