"""The guarded schedule of the heavy-ball iteration with the multigrid preconditioner.

    velocity = l · (T(x) − x) + momentum_coefficient · velocity
    x += step_size · velocity / l + correction_step_size · P B Pᵀ velocity

``l`` is the weighted degree. The preconditioned system is well conditioned, so the coefficient starts low.
If the update ``T(x) − x`` contracts more slowly than the coefficient allows, there are two causes:

- A slow mode, whose update is aligned with the velocity. The contraction gives its eigenvalue, and the
  coefficient rises to the optimum for that.
- An overcorrected mode, which oscillates. The correction's weight shrinks, as it does if the objective rises.

The schedule *fails* if that weight vanishes, or if the bound stagnates while the update's norm contracts. The
bound then depends on probabilities far below the uniform one, where the linearized system does not hold.
"""

import math
from dataclasses import dataclass, field

from measureprop.methods.base import IterationResult

_STEP_SIZE = 1.2  # Like the correction's weight, it is multiplied by 1 + momentum_coefficient.
_FIRST_MOMENTUM_ITERATION = 2  # Earlier updates are too large for the linearized system.
_WARMUP_ITERATIONS = 4
_WINDOW_ITERATIONS = 3  # Over which the contraction is measured.
_MAX_COEFFICIENT, _MAX_COEFFICIENT_INCREASE, _MAX_CONTRACTION = 0.995, 0.15, 0.9999
_OSCILLATION_EXPONENT = 0.15  # A contraction above this power of the coefficient is close to divergence.
_RISE_FACTOR, _OSCILLATION_FACTOR = 0.7, 0.82  # Of the correction's weight.
_MIN_CORRECTION_WEIGHT = 0.02
_STAGNATION_ITERATIONS, _STAGNANT_BOUND_RATIO, _CONVERGING_NORM_RATIO = 11, 0.6, 0.03


@dataclass
class MultigridSchedule:
    """The state of the schedule."""

    iteration: int = 0
    momentum_coefficient: float = 0.3
    correction_weight: float = 0.6
    correction_step_size: float = 0.0  # The next iteration adds the correction before its p-step.
    adaptation_iteration: int = _WARMUP_ITERATIONS  # The last at which a coefficient changed.
    is_restarted: bool = False  # Whether the next step discards the velocity.
    last_objective: float = 0.0
    recent_bounds: list[float] = field(default_factory=list)
    recent_norms: list[float] = field(default_factory=list)  # Of the updates.

    @property
    def has_failed(self) -> bool:
        bounds, norms = self.recent_bounds, self.recent_norms
        is_stagnant = (
            self.iteration >= _STAGNATION_ITERATIONS + _WARMUP_ITERATIONS
            and bounds[-1] > _STAGNANT_BOUND_RATIO * bounds[0]
            and norms[-1] < _CONVERGING_NORM_RATIO * norms[0]
        )
        return is_stagnant or self.correction_weight < _MIN_CORRECTION_WEIGHT

    def compute_coefficients(self) -> tuple[float, float]:
        """Return the step size and the momentum coefficient."""
        has_momentum = self.iteration >= _FIRST_MOMENTUM_ITERATION and not self.is_restarted
        coefficient = self.momentum_coefficient if has_momentum else 0.0
        return _STEP_SIZE * (1 + coefficient) if self.iteration else 1.0, coefficient

    def update_schedule(self, result: IterationResult, squared_norm: float, alignment: float) -> None:
        """Record an iteration, given its update's squared norm and inner product with the momentum term."""
        coefficient = self.compute_coefficients()[1]
        has_risen = self.iteration > _WARMUP_ITERATIONS and result.objective > 1.01 * self.last_objective
        self.is_restarted = has_risen and not self.is_restarted
        self.iteration, self.last_objective = self.iteration + 1, result.objective
        self.recent_bounds = [*self.recent_bounds[-_STAGNATION_ITERATIONS:], result.bound]
        self.recent_norms = [
            *self.recent_norms[-_STAGNATION_ITERATIONS:],
            math.sqrt(max(squared_norm, 1e-300)),
        ]
        if self.is_restarted:
            self._shrink_correction(_RISE_FACTOR)
        elif coefficient and self.iteration >= self.adaptation_iteration + _WINDOW_ITERATIONS:
            self._adapt_to_contraction(alignment / self.recent_norms[-1] ** 2)
        self.correction_step_size = self.correction_weight * (1 + coefficient)

    def _adapt_to_contraction(self, relative_alignment: float) -> None:
        """`relative_alignment` is ``b / (ρ − b)`` for a mode that contracts by ρ, and 0 for noise."""
        b, norms = self.momentum_coefficient, self.recent_norms
        contraction = (norms[-1] / norms[-1 - _WINDOW_ITERATIONS]) ** (1 / _WINDOW_ITERATIONS)
        if relative_alignment > 0.5 * b / (1 - b) and contraction > math.sqrt(b):
            contraction = min(contraction, _MAX_CONTRACTION)
            scaled_eigenvalue = (1 - contraction) * (1 - b / contraction)
            optimum = (1 - math.sqrt(scaled_eigenvalue)) ** 2
            self.momentum_coefficient = min(optimum, b + _MAX_COEFFICIENT_INCREASE, _MAX_COEFFICIENT)
            self.adaptation_iteration = self.iteration
        elif relative_alignment < -0.5 * b / (1 + b) and contraction > b**_OSCILLATION_EXPONENT:
            self._shrink_correction(_OSCILLATION_FACTOR)

    def _shrink_correction(self, factor: float) -> None:
        self.correction_weight *= factor
        self.adaptation_iteration = self.iteration + 1
