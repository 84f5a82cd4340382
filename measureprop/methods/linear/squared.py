"""SQ-Loss-I (Subramanya and Bilmes, 2011): the squared loss, unsplit.

It minimizes ``Σ δ_i ‖r_i − p_i‖² + (μ / 2) Σ_ij w_ij ‖p_i − p_j‖² + ν Σ ‖p_i − u‖²``, that is, it solves
``(S + ν I + μ L) p = S r + ν u``. The unknown is ``p − u``, so that rounding preserves small deviations.
"""

from dataclasses import dataclass

import numpy as np

from measureprop.core.node_values import NodeValues
from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.step import In, InOut, Out, SeedMass, SeedWeight, step
from measureprop.jit.simd import maximum
from measureprop.methods.linear.conjugate_gradient import MIN_DIAGONAL, LinearMethod, LinearState
from measureprop.methods.reachability import fill_degree
from measureprop.methods.typical_degree import compute_typical_degree

MU_TIMES_DEGREE = 0.1


@step
def _write_diagonal(m: int, delta: SeedWeight, seed_factor: In, mu: In, nu: In, diagonal: InOut) -> None:
    """`diagonal` enters as the degree."""
    diagonal[0] = maximum(seed_factor * delta + nu + mu * diagonal, MIN_DIAGONAL)


@step
def _write_right_hand_side(m: int, r: SeedMass, delta: SeedWeight, seed_factor: In, residual: Out) -> None:
    for y in range(m):
        residual[y] = seed_factor * (r[y] - delta / m)


@dataclass(frozen=True, eq=False)
class SquaredMethod(LinearMethod):
    """Without `accelerate` it takes the paper's Jacobi steps."""

    name = "squared"

    mu: float | None = None
    nu: float = 1e-4
    accelerate: bool = True
    start_from: NodeValues | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("nu", self.nu)
        if self.mu is not None:
            check_number("mu", self.mu, exclude_minimum=True)

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        n_reached, total_degree = fill_degree(engine, "diagonal")
        scale, m = engine.graph.weight_scale, engine.seeds.n_classes
        degree = compute_typical_degree(engine, "diagonal", total_degree / n_reached or 1.0)
        mu = self.mu * scale if self.mu else MU_TIMES_DEGREE / degree
        unit = float(max(mu, self.nu, 1))
        engine.run_sweep(_write_diagonal, seed_factor=1 / unit, mu=mu / unit, nu=self.nu / unit)
        state.parameters |= {"mu": mu / scale, "nu": float(self.nu)}
        state.coupling, state.objective_unit = mu / unit, unit
        state.offset, state.atol = 1 / m, 1e-2 * state.resolution / m

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        engine.run_sweep(_write_right_hand_side, seed_factor=1 / state.objective_unit)
        seeds = engine.seeds
        constant = float(np.dot(seeds.confidence * seeds.probability, seeds.probability - state.offset))
        return constant / state.objective_unit

    def compute_step_coefficients(self, state: LinearState, product: dict[str, float]) -> tuple[float, float]:
        return super().compute_step_coefficients(state, product) if self.accelerate else (1.0, 0.0)
