"""The solver loop of every method. It reads a method's `IterationResult`, never a field."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from measureprop.core.errors import RunError
from measureprop.core.progress import track_phase
from measureprop.engine.engine import Engine
from measureprop.methods.base import IterationResult, Method, SolverState

_TIE_TOL = 1e-7  # A solve to this tol leaves tied scores within this relative difference.
_MAX_EXACT_TOL = 1e-3  # A larger tol asks for an approximate answer.


@dataclass
class SolverProgress:
    """The method's state, and a record of each iteration so far."""

    state: SolverState
    history: list[dict[str, float]] = field(default_factory=list)
    converged: bool = False
    finished: bool = False  # Converged, or further iterations would not lower the bound.


IterationCallback = Callable[[SolverProgress, IterationResult], None]


def run_solver(
    engine: Engine,
    method: Method,
    max_iter: int,
    progress: SolverProgress | None = None,
    after_iteration: IterationCallback | None = None,
) -> SolverProgress:
    """Iterate until ``bound <= target`` or `max_iter` iterations in total, and finalize the fields.

    With `progress`, continue from it; `engine` must then hold the matching fields.
    """
    if progress is None:
        with track_phase("start"):
            progress = SolverProgress(method.initialize_state(engine))
    run_to_convergence(engine, method, max_iter, progress, after_iteration)
    method.finalize_fields(engine, progress.state)
    return progress


def run_to_convergence(
    engine: Engine,
    method: Method,
    max_iter: int,
    progress: SolverProgress,
    after_iteration: IterationCallback | None = None,
) -> None:
    """The loop of `run_solver`. It frees no field, so iteration can continue afterwards."""
    with track_phase("solve", total=1) as progress_bar:
        reported_fraction = 0.0
        while not progress.finished and len(progress.history) < max_iter:
            result = run_iteration(engine, method, progress)
            progress.converged = bool(result.bound <= result.target)
            progress.finished = progress.converged or result.final
            fraction = _estimate_completed_fraction(progress.history[0]["bound"], result)
            message = (
                f"iteration {len(progress.history)}, bound {result.bound:.3g}, stop at {result.target:.3g}"
            )
            progress_bar.add_progress(max(fraction - reported_fraction, 0.0), message)
            reported_fraction = max(fraction, reported_fraction)
            if after_iteration is not None:
                after_iteration(progress, result)


def run_iteration(engine: Engine, method: Method, progress: SolverProgress) -> IterationResult:
    """Run one iteration and append it to ``progress.history``. The caller applies the stopping rule."""
    start_time = time.perf_counter()
    result = _iterate_preserving_ties(engine, method, progress.state)
    if not math.isfinite(result.objective + result.bound):
        raise RunError(f"{method.name} overflowed. Choose less extreme parameters or weights.")
    record = {
        "objective": result.objective,
        "bound": result.bound,
        "seconds": time.perf_counter() - start_time,
    }
    progress.history.append({"iteration": len(progress.history) + 1, **record})
    return result


def _iterate_preserving_ties(engine: Engine, method: Method, state: SolverState) -> IterationResult:
    """Run one iteration. If the solver's error may have broken exact ties, continue to a lower tol."""
    if state.restores_ties:
        return method.replace_options(tol=min(method.tol, _TIE_TOL)).run_iteration(engine, state)
    result = method.run_iteration(engine, state)
    if (
        result.bound <= result.target
        and not method.capabilities.in_memory
        and method.tol <= _MAX_EXACT_TOL
        and method.may_break_ties(engine, state)
    ):
        state.restores_ties, state.resolution = True, max(state.resolution, _TIE_TOL)
        return replace(result, target=0)
    return result


def _estimate_completed_fraction(first_bound: float, result: IterationResult) -> float:
    """Return the position of ``result.bound`` from `first_bound` (0) to the target (1), on a log scale."""
    if not 0 < result.target < result.bound < first_bound:
        return 0.0
    return math.log(first_bound / result.bound) / math.log(first_bound / result.target)
