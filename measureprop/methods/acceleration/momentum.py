"""The guarded momentum schedule of a fixed-point iteration ``x = T(x)``.

    x_next = x + step_size · (T(x) − x) + momentum_coefficient · (x − x_previous)

The coefficient grows towards 1 with a step counter ``t``. At the first uphill step, ``t`` estimates the time
scale of the slowest error mode. So a restart discards the velocity but retains a fraction of ``t``, which
then grows more slowly. During the warm-up, a restart resets ``t`` and leaves its increment at 1.

Plain steps provably converge and momentum does not, so there are three guards: momentum stays off while plain
steps contract fast; ``t`` is reset when the objective rises; and after a stall the schedule falls back to
plain steps, for twice as many iterations each time.
"""

import math
from dataclasses import dataclass

from measureprop.methods.base import IterationResult

_FAST_CONTRACTION = 0.5  # Momentum cannot beat plain steps that shrink the bound to this fraction.
_STALL_ITERATIONS = 20
_RESTART_FRACTION, _RESTARTED_INCREMENT = 0.45, 0.35  # Of t at a restart; of t per step after one.
_WARMUP_ITERATIONS = 6  # The first updates are large, so an uphill step is uninformative.


@dataclass
class Momentum:
    """The state of the schedule."""

    iteration: int = 0
    t: float = 0
    restart_iteration: int | None = None
    iterations_since_best: int = 0
    remaining_plain_steps: int = 0
    fallback_iterations: int = 5  # The number of plain steps after the next stall.
    last: tuple[float, float] | None = None  # (objective, bound)
    best: tuple[float, float] | None = None

    def compute_coefficients(self) -> tuple[float, float]:
        """Return the step size and the momentum coefficient."""
        coefficient = 0.0 if self._follows_restart else max(self.t - 1, 0) / (self.t + 2)
        return (1 + coefficient) * (1 + 0.95 * coefficient), coefficient

    def update_schedule(self, result: IterationResult, alignment: float) -> None:
        """Record an iteration. `alignment` is the inner product of its plain update and the velocity."""
        last_objective, last_bound = self.last or (result.objective, result.bound)
        was_stalled, followed_restart = self.is_stalled, self._follows_restart
        # `alignment` weights a class by its probability, so only the bound shows a rare class overshooting.
        is_uphill = alignment < 0 or (self._is_long_after_restart and result.bound > last_bound)
        self.record_iteration(result)

        if self.remaining_plain_steps:
            self.remaining_plain_steps -= 1
        elif was_stalled:
            self.t, self.iterations_since_best = 0, 0
            self.remaining_plain_steps = self.fallback_iterations
            self.fallback_iterations *= 2
        elif result.objective > 1.01 * last_objective or (is_uphill and self.iteration <= _WARMUP_ITERATIONS):
            self.t = 0
        elif followed_restart:
            return  # That step had no momentum, so it gives no information about the coefficient.
        elif is_uphill:
            self.t, self.restart_iteration = _RESTART_FRACTION * self.t, self.iteration
        elif self.t != 1 or result.bound > _FAST_CONTRACTION * last_bound:
            self.t += 1 if self.restart_iteration is None else _RESTARTED_INCREMENT

    @property
    def is_stalled(self) -> bool:
        return self.iterations_since_best > _STALL_ITERATIONS + self.t // 2 + 4 * self.fallback_iterations

    @property
    def _follows_restart(self) -> bool:
        return self.restart_iteration == self.iteration

    @property
    def _is_long_after_restart(self) -> bool:
        restart = self.restart_iteration
        return restart is not None and self.iteration - restart > max(1.25 * self.t, 8)

    def record_iteration(self, result: IterationResult) -> None:
        """Track the progress for `is_stalled`, without changing the coefficients."""
        self.iteration += 1
        self.iterations_since_best += 1
        self.last = result.objective, result.bound
        best_objective, best_bound = self.best or (math.inf, math.inf)
        # A decrease of the objective counts only if it exceeds the rounding error.
        if result.bound < 0.9 * best_bound or result.objective < best_objective * (1 - 1e-5):
            self.best = min(result.objective, best_objective), min(result.bound, best_bound)
            self.iterations_since_best = 0
