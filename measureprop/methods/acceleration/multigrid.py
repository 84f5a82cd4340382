"""An aggregation multigrid preconditioner for ``A = coupling · L + diag(anchor)``, with ``L`` the Laplacian.

The solver's own sweeps smooth the graph. This module adds ``P B Pᵀ r`` for a residual ``r``, where ``P``
copies each aggregate's value to its members, and ``B`` is one V(1, 1) cycle with damped Jacobi smoothing
over the coarse levels. ``B`` is symmetric and positive semidefinite, and retains nothing between cycles.
"""

import numpy as np

from measureprop.core.threads import get_thread_count, use_threads
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, InOut, NeighborSum, Out, Sum, step
from measureprop.jit.simd import where_positive, zeros_like
from measureprop.methods.acceleration.direct import DirectSolver
from measureprop.methods.acceleration.preconditioner import CORRECTION_FIELD
from measureprop.partition.hierarchy.build import DEFAULT_HIERARCHY, LARGE_LEVEL_NODES, HierarchyOptions
from measureprop.partition.hierarchy.loading import load_hierarchy

_MAX_DIRECT_NODES = 2048
_DAMPING = 0.9  # Of the Jacobi steps.
# Piecewise constant functions overestimate the energy of smooth ones, so each level scales the Laplacian.
# Level 1 shares modes with the solver's own sweeps, so the factor for large aggregates applies a level later.
_SOFTENING, _LARGE_AGGREGATE_SOFTENING = 0.6, 0.5


@step
def _restrict_anchor(m: int, neighbor_sum: NeighborSum, anchor: Out) -> None:
    anchor[0] = neighbor_sum[0]


@step
def _write_diagonal(m: int, neighbor_sum: NeighborSum, anchor: In, coupling: In, diagonal: Out) -> None:
    diagonal[0] = anchor + coupling * neighbor_sum


@step
def _restrict_and_smooth(m: int, neighbor_sum: NeighborSum, diagonal: In, correction: Out) -> None:
    """Take a Jacobi step from 0. The right-hand side ``b`` is the sum of the members' residuals."""
    factor = where_positive(diagonal, _DAMPING / diagonal, 0.0)
    for y in range(m):
        correction[y] = factor * neighbor_sum[y]


@step
def _compute_residual(
    m: int, neighbor_sum: NeighborSum, correction: In, diagonal: In, coupling: In, work: Out
) -> None:
    """Write ``b − A correction``, where ``b = diagonal · correction / damping``."""
    factor = diagonal * (1 / _DAMPING - 1)
    for y in range(m):
        work[y] = factor * correction[y] + coupling * neighbor_sum[y]


@step
def _add_prolonged(m: int, neighbor_sum: NeighborSum, correction: In, work: Out) -> None:
    for y in range(m):
        work[y] = correction[y] + neighbor_sum[y]


@step
def _copy_correction(m: int, correction: In, work: Out) -> None:
    for y in range(m):
        work[y] = correction[y]


@step
def _smooth_again(
    m: int, neighbor_sum: NeighborSum, work: In, diagonal: In, coupling: In,
    correction: InOut, energy: Sum,
) -> None:  # fmt: skip
    """Take a Jacobi step from `work`. `energy` is the inner product of ``b`` and the result."""
    factor, total = where_positive(diagonal, _DAMPING * coupling / diagonal, 0.0), zeros_like(diagonal)
    for y in range(m):
        smoothed = correction[y] + (1 - _DAMPING) * work[y] + factor * neighbor_sum[y]
        total += diagonal * correction[y] * smoothed
        correction[y] = smoothed
    energy[0] = total / _DAMPING


@step
def _restrict_residual(m: int, neighbor_sum: NeighborSum, correction: Out) -> None:
    for y in range(m):
        correction[y] = neighbor_sum[y]


def allocate_levels(engine: Engine, options: HierarchyOptions = DEFAULT_HIERARCHY) -> bool:
    """Add the coarse levels' fields to those of `engine`. Return False if the graph has no coarse level."""
    with use_threads(min(get_thread_count(), *(plan.threads for plan in engine.memory_plans))):
        levels = load_hierarchy(engine.graph, options)
    if not levels:
        return False
    if levels is not engine.coarse_levels:
        engine.attach_levels(levels)
    m, n_folds = engine.seeds.n_classes, engine.seeds.n_folds
    coarse_fields = {
        CORRECTION_FIELD: Field(m, gathered=True),
        "work": Field(m, gathered=True),
        "anchor": Field(n_folds),
        "diagonal": Field(n_folds),
    }
    engine.allocate_fields(engine.fields, keep=engine.fields, coarse_fields=coarse_fields)
    return True


class Multigrid:
    """The `Preconditioner` of one system on `engine`. The graph's field `anchor_field` is read only here."""

    def __init__(self, engine: Engine, coupling: float, anchor_field: str) -> None:
        self._engine, levels = engine, engine.coarse_levels
        self._couplings = [coupling, _SOFTENING * coupling]
        for fine in [engine.graph, *levels][: len(levels) - 1]:
            softening = _LARGE_AGGREGATE_SOFTENING if fine.n_nodes > LARGE_LEVEL_NODES else _SOFTENING
            self._couplings.append(softening * self._couplings[-1])
        for level in range(1, len(levels) + 1):
            source = anchor_field if level == 1 else "anchor"
            engine.run_sweep(_restrict_anchor, source, level=level, gather_level=level - 1)
            engine.run_sweep(_write_diagonal, 1.0, level=level, coupling=self._couplings[level])
        self._direct_solver = None
        if levels[-1].n_nodes <= _MAX_DIRECT_NODES:
            diagonals = engine.read_field("diagonal", len(levels))
            self._direct_solver = DirectSolver(levels[-1], self._couplings[-1], diagonals)

    def run_cycle(self, residual_field: str, level: int = 1) -> float:
        """Write ``B Pᵀ r`` to `CORRECTION_FIELD` of `level`, and return ``r · P B Pᵀ r``.

        ``r`` is `residual_field` of the next finer level.
        """
        engine, is_coarsest = self._engine, level == len(self._engine.coarse_levels)
        if is_coarsest and self._direct_solver is not None:
            engine.run_sweep(_restrict_residual, residual_field, level=level, gather_level=level - 1)
            residual = engine.read_field(CORRECTION_FIELD, level)
            solution, bounds = self._direct_solver.solve_system(residual), engine.coarse_levels[-1].bounds
            engine.load_fields([{CORRECTION_FIELD: rows} for rows in np.split(solution, bounds[1:-1])], level)
            return float((residual * solution).sum())
        coupling = self._couplings[level]
        engine.run_sweep(_restrict_and_smooth, residual_field, level=level, gather_level=level - 1)
        if is_coarsest:
            engine.run_sweep(_copy_correction, level=level)
        else:
            engine.run_sweep(_compute_residual, CORRECTION_FIELD, level=level, coupling=coupling)
            self.run_cycle("work", level + 1)
            engine.run_sweep(_add_prolonged, CORRECTION_FIELD, level=level, gather_level=level + 1)
        return engine.run_sweep(_smooth_again, "work", level=level, coupling=coupling)["energy"]
