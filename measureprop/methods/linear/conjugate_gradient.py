"""Conjugate gradients for the methods that solve ``(diag(a) − c W) X = B``, one column per class.

A method supplies the diagonal, the coupling ``c``, the right-hand side, and the conversion of ``X`` to
distributions. A zero in the diagonal fixes that row of ``X`` at 0. The preconditioner is the diagonal, plus a
multigrid cycle where the diagonal barely exceeds the coupling (see `preconditioning`).

All columns share each step size, so the classes are treated symmetrically and ties are preserved. The next
residual's norm is predicted from the product and then recomputed (Meurant's variant), so an iteration
takes two sweeps, only one of them over the edges.

Scores can decay by a constant factor per hop, so a small residual norm does not imply that a distant node
has converged. Each row must therefore also converge relative to its own magnitude. The fields ``residual``
(preconditioned) and ``direction`` are stored divided by ``state.scale``, to avoid underflow.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, InOut, NeighborSum, Out, Sum, step
from measureprop.jit.decorators import inline
from measureprop.jit.simd import absolute, maximum, where_positive, zeros_like
from measureprop.methods.acceleration.multigrid import allocate_levels
from measureprop.methods.acceleration.preconditioner import Preconditioner
from measureprop.methods.acceleration.symmetry import has_symmetric_classes
from measureprop.methods.base import DISTRIBUTIONS_FIELD, IterationResult, Method, SolverState
from measureprop.methods.linear.preconditioning import (
    create_multigrid,
    fill_anchor_fraction,
    update_direction,
    write_free_mask,
)
from measureprop.methods.node_input import load_field
from measureprop.partition.hierarchy.build import MIN_COMPONENT_NODES

ROW_TOLERANCE_FACTOR = 100  # A row has converged once its relative Jacobi update is at most this times tol.
MIN_DIAGONAL = 1e-36  # Its inverse must fit float32.

_MIN_RESIDUAL = {"float32": 1e-25, "float64": 1e-150}  # The recurrence stops at this relative residual.
_MIN_MULTIGRID_RESIDUAL = 0.1  # Relative, in units of the precision.
_RESOLUTION = {"float32": 1e-5, "float64": 1e-9}


@inline
def finish_product(
    m: int, neighbor_sum: Any, v: Any, coupling: Any, diagonal: Any,
    p: Any, vector_norm: Any, curvature: Any, product_norm: Any,
) -> None:  # fmt: skip
    """Write ``p = A v / a``, and the terms of ``v·a v``, ``v·A v`` and ``p·a p``."""
    neighbor_weight = where_positive(diagonal, coupling / diagonal, 0.0)
    vv = vp = pp = zeros_like(neighbor_weight)
    for y in range(m):
        product, weighted = v[y] - neighbor_weight * neighbor_sum[y], diagonal * v[y]
        p[y] = product
        vv += weighted * v[y]
        vp += weighted * product
        pp += diagonal * product * product
    vector_norm[0], curvature[0], product_norm[0] = vv, vp, pp


@step
def _multiply_rows(
    m: int, neighbor_sum: NeighborSum, v: In, coupling: In, diagonal: In,
    p: Out, vector_norm: Sum, curvature: Sum, product_norm: Sum,
) -> None:  # fmt: skip
    finish_product(m, neighbor_sum, v, coupling, diagonal, p, vector_norm, curvature, product_norm)


@step
def _compute_residual(
    m: int, p: In, diagonal: In, x: In,
    residual: InOut, direction: Out, rhs_norm: Sum, rhs_dot_x: Sum, residual_norm: Sum,
) -> None:  # fmt: skip
    """Replace ``B`` in `residual` by the Jacobi update ``(B − A X) / a``, given ``p = A X / a``."""
    inverse = where_positive(diagonal, 1 / diagonal, 0.0)
    bb = bx = zz = zeros_like(inverse)
    for y in range(m):
        scaled = residual[y] * inverse
        bb += residual[y] * scaled
        bx += residual[y] * x[y]
        residual[y] = direction[y] = scaled - p[y]
        zz += diagonal * residual[y] * residual[y]
    rhs_norm[0], rhs_dot_x[0], residual_norm[0] = bb, bx, zz


@inline
def _advance_rows(
    m: int, p: Any, diagonal: Any, step_size: Any, scale: Any, rescale: Any, rtol: Any, atol: Any,
    direction: Any, x: Any, residual: Any, residual_norm: Any, n_unconverged: Any,
) -> None:  # fmt: skip
    """Add ``step_size * direction`` to `x`, and update `residual`."""
    zz = max_residual = max_x = zeros_like(diagonal)
    scaled_step = step_size * scale
    for y in range(m):
        x[y] += scaled_step * direction[y]
        residual[y] = z = rescale * (residual[y] - step_size * p[y])
        zz += diagonal * z * z
        max_residual, max_x = maximum(max_residual, absolute(z)), maximum(max_x, absolute(x[y]))
    residual_norm[0] = zz
    n_unconverged[0] = where_positive(max_residual - rtol * max_x - atol, 1.0, 0.0)


@step
def _advance_with_jacobi(
    m: int, p: In, diagonal: In, step_size: In, beta: In, scale: In, rescale: In, rtol: In, atol: In,
    x: InOut, residual: InOut, direction: InOut, residual_norm: Sum, slope: Sum, n_unconverged: Sum,
) -> None:  # fmt: skip
    """Advance, and write the next `direction`."""
    _advance_rows(
        m,
        p,
        diagonal,
        step_size,
        scale,
        rescale,
        rtol,
        atol,
        direction,
        x,
        residual,
        residual_norm,
        n_unconverged,
    )
    zd = zeros_like(diagonal)
    for y in range(m):
        direction[y] = residual[y] + beta * direction[y]
        zd += diagonal * residual[y] * direction[y]
    slope[0] = zd


@step
def _advance_with_multigrid(
    m: int, diagonal: In, anchor_fraction: In, step_size: In, scale: In, rescale: In, rtol: In, atol: In,
    direction: In, p: InOut, x: InOut, residual: InOut, residual_norm: Sum, n_unconverged: Sum,
) -> None:  # fmt: skip
    """Advance, and write the cycle's input to `p`."""
    _advance_rows(
        m,
        p,
        diagonal,
        step_size,
        scale,
        rescale,
        rtol,
        atol,
        direction,
        x,
        residual,
        residual_norm,
        n_unconverged,
    )
    weight = diagonal * (1 - anchor_fraction)
    for y in range(m):
        p[y] = weight * residual[y]


@step
def _zero_fixed_rows(m: int, diagonal: In, x: InOut) -> None:
    for y in range(m):
        x[y] = where_positive(diagonal, x[y], 0.0)


@inline
def normalize_scores(m: int, scores: Any, noise_floor: Any, p: Any) -> None:
    """Clip `scores` at 0 and normalize them into `p`. A row that sums to `noise_floor` or less is uniform."""
    total = zeros_like(noise_floor)
    for y in range(m):
        total += maximum(scores[y], 0.0)
    for y in range(m):
        p[y] = where_positive(total - noise_floor, maximum(scores[y], 0.0) / total, 1 / m)


@step
def _write_normalized(m: int, x: In, offset: In, noise_floor: In, p: Out) -> None:
    for y in range(m):
        x[y] += offset
    normalize_scores(m, x, noise_floor, p)


@dataclass(kw_only=True)
class LinearState(SolverState):
    """`fill_diagonal` may set the first four attributes. Norms are squared, and weighted by the diagonal."""

    coupling: float = 1.0
    objective_unit: float = 1.0
    offset: float = 0.0  # Added to X to give the scores.
    atol: float = 0.0  # An update below this changes no score.
    scale: float = 1.0
    residual_norm: float = 0.0
    rhs_norm: float = 1.0
    slope: float = 0.0  # The inner product of the residual and the direction.
    objective: float = 0.0
    last_true_residual: float | None = None  # Relative; recomputed from X, not by the recurrence.
    noise_floor: float = 0.0
    score_resolution: float | None = None  # The `resolution` of X, where a softmax changes that of p.
    uses_multigrid: bool = False
    is_restarted: bool = False  # With multigrid, whether the direction still lacks the correction.
    preconditioner: Preconditioner | None = field(default=None, init=False)  # Rebuilt after a restore.

    @property
    def relative_residual(self) -> float:
        return self.scale * math.sqrt(self.residual_norm / self.rhs_norm)

    def make_result(self, target: float, final: bool = False) -> IterationResult:
        return IterationResult(self.objective_unit * self.objective, self.relative_residual, target, final)


@dataclass(frozen=True, eq=False)
class LinearMethod(Method[LinearState]):
    """Stops once ``‖B − A X‖ <= tol ‖B‖``, in the diagonally scaled norm, and every row has converged.

    The last residual is recomputed, not taken from the recurrence. If float32 cannot reach `tol`, the run
    continues in float64; if float64 cannot either, it ends unconverged.
    """

    singular: ClassVar[bool] = False  # If so, the recurrence diverges once the residual is below rounding.

    tol: float = 1e-5

    def __post_init__(self) -> None:
        check_number("tol", self.tol)

    @abstractmethod
    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        """Write the field ``diagonal`` for the current seeds and dtype, and set ``state.parameters``."""

    @abstractmethod
    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        """Write ``B`` into the field ``residual``, and return the objective minus ``X·A X − 2 B·X``.

        It may overwrite the fields ``direction`` and ``p``.
        """

    def load_initial_guess(self, engine: Engine, state: LinearState) -> None:
        """Write `start_from`, if any, into the field ``x``."""
        if self.start_from is not None:
            load_field(engine, "x", self.start_from, -state.offset)

    def apply_operator(self, engine: Engine, state: LinearState, field: str) -> dict[str, float]:
        """Write ``A v / a`` for ``v = field`` into the field ``p``, and return `finish_product`'s sums."""
        return engine.run_sweep(_multiply_rows, gather=field, v=field, coupling=state.coupling)

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        m = engine.seeds.n_classes
        fields = {
            "direction": Field(m, gathered=True),
            "x": Field(m, gathered=True),
            "residual": Field(m),
            DISTRIBUTIONS_FIELD: Field(m, saved=False),
            "diagonal": Field(1),
        }
        may_use_multigrid = self.accelerate and engine.graph.n_nodes >= MIN_COMPONENT_NODES
        return fields | ({"anchor_fraction": Field(engine.seeds.n_folds)} if may_use_multigrid else {})

    def initialize_state(self, engine: Engine) -> LinearState:
        self.check_graph(engine.graph)
        engine.allocate_fields(self.get_fields(engine), np.float32 if self.tol >= 1e-6 else np.float64)
        state = LinearState(parameters={}, resolution=_RESOLUTION[engine.dtype.name])
        self.fill_diagonal(engine, state)
        state.parameters["tol"] = self.tol
        self.load_initial_guess(engine, state)
        self._start_recurrence(engine, state, x_is_zero=self.start_from is None)
        return state

    def update_seeds(self, engine: Engine, state: LinearState) -> None:
        self.fill_diagonal(engine, state)
        self._start_recurrence(engine, state, x_is_zero=False)

    def run_iteration(self, engine: Engine, state: LinearState) -> IterationResult:
        eps = float(np.finfo(engine.dtype).eps)
        self._prepare_multigrid(engine, state)
        if state.preconditioner is not None and state.is_restarted and state.residual_norm:
            self._advance_recurrence(engine, state, 0.0, 0.0)  # Preconditions the first direction.
        state.is_restarted = False
        product = self.apply_operator(engine, state, "direction")
        # The curvature is below the rounding error, or the direction is 0.
        is_breakdown = not product["curvature"] > 30 * eps * product["vector_norm"]
        n_unconverged = 0 if is_breakdown else self._take_step(engine, state, product)
        residual = state.relative_residual
        if self.singular and residual < 100 * eps:
            n_unconverged = 0
        if n_unconverged and state.uses_multigrid and residual < _MIN_MULTIGRID_RESIDUAL * eps:
            self._restart_without_multigrid(engine, state)
            return state.make_result(target=0)
        if n_unconverged and residual < _MIN_RESIDUAL[engine.dtype.name]:
            is_breakdown, state.noise_floor = True, 1e3 * state.scale
        if not is_breakdown and (n_unconverged or residual > max(0.9 * self.tol, 10 * eps)):
            return state.make_result(target=0 if residual <= self.tol else self.tol)

        # The recurrence has ended. Its residual may have drifted, so recompute it.
        floor, previous = eps * self._restart_recurrence(engine, state), state.last_true_residual
        state.last_true_residual = residual = state.relative_residual
        is_stalled = residual > self.tol and previous is not None and residual > previous / 2
        lacks_precision = is_breakdown or is_stalled or self.tol < min(residual, floor)
        if engine.dtype == np.float32 and product["vector_norm"] and lacks_precision:
            engine.allocate_fields(engine.fields, np.float64, keep=["x"])
            self.update_seeds(engine, state)
            return state.make_result(target=0)
        return state.make_result(target=self.tol, final=is_stalled)

    def may_break_ties(self, engine: Engine, state: LinearState) -> bool:
        return state.uses_multigrid and has_symmetric_classes(engine, "x", "diagonal")

    def write_distributions(self, engine: Engine, state: LinearState) -> None:
        engine.run_sweep(_write_normalized, offset=state.offset, noise_floor=state.noise_floor)

    def compute_step_coefficients(self, state: LinearState, product: dict[str, float]) -> tuple[float, float]:
        """Return the step size, and the coefficient β of this direction in the next."""
        step_size = state.slope / product["curvature"]
        change = step_size * (step_size * product["product_norm"] - 2 * product["curvature"])
        return step_size, max(1 + change / state.residual_norm, 0.0)

    def _take_step(self, engine: Engine, state: LinearState, product: dict[str, float]) -> int:
        """Update the solution, and return the number of unconverged rows."""
        step_size, beta = self.compute_step_coefficients(state, product)
        state.objective -= state.scale**2 * step_size * (2 * state.slope - step_size * product["curvature"])
        return self._advance_recurrence(engine, state, step_size, beta)

    def _advance_recurrence(self, engine: Engine, state: LinearState, step_size: float, beta: float) -> int:
        """`beta` is the predicted β. Multigrid uses the exact one instead, or 0 if `step_size` is 0."""
        scale, rescale = state.scale, state.residual_norm**-0.5
        bindings: dict[str, Any] = {
            "step_size": step_size,
            "scale": scale,
            "rescale": rescale,
            "rtol": min(ROW_TOLERANCE_FACTOR * max(self.tol, 1e-14), 0.1) * rescale / scale,
            "atol": state.atol * rescale / scale,
        }
        if state.preconditioner is None:
            sums = engine.run_sweep(_advance_with_jacobi, beta=beta * rescale, **bindings)
        else:
            sums = engine.run_sweep(_advance_with_multigrid, **bindings)
            beta_factor = 1 / (rescale * state.slope) if step_size else 0.0
            sums["slope"] = update_direction(engine, state.preconditioner, sums["residual_norm"], beta_factor)
        state.scale, state.residual_norm, state.slope = scale / rescale, sums["residual_norm"], sums["slope"]
        return round(sums["n_unconverged"])

    def _select_preconditioner(self, engine: Engine, state: LinearState) -> None:
        state.uses_multigrid, state.preconditioner = False, None
        if "anchor_fraction" in engine.fields:
            engine.run_sweep(write_free_mask)
            self.apply_operator(engine, state, "direction")
            state.uses_multigrid = fill_anchor_fraction(engine)
        self._prepare_multigrid(engine, state)

    def _prepare_multigrid(self, engine: Engine, state: LinearState) -> None:
        """Create the cycle, if it is missing after a restore or a new allocation of the fields."""
        if state.uses_multigrid and (state.preconditioner is None or not engine.coarse_fields):
            state.uses_multigrid = allocate_levels(engine)
            state.preconditioner = create_multigrid(engine, state.coupling) if state.uses_multigrid else None

    def _restart_without_multigrid(self, engine: Engine, state: LinearState) -> None:
        """Corrections are not local, so their rounding errors can exceed the smallest rows. Discard them."""
        fields = {name: layout for name, layout in engine.fields.items() if name != "anchor_fraction"}
        engine.allocate_fields(fields, keep=fields.keys() - {"x"})
        self._start_recurrence(engine, state, x_is_zero=True)

    def _start_recurrence(self, engine: Engine, state: LinearState, x_is_zero: bool) -> None:
        if not x_is_zero:
            engine.run_sweep(_zero_fixed_rows)
        self._select_preconditioner(engine, state)
        self._restart_recurrence(engine, state, x_is_zero)
        state.last_true_residual, state.noise_floor = None, 0.0

    def _restart_recurrence(self, engine: Engine, state: LinearState, x_is_zero: bool = False) -> float:
        """Restart from the true residual. Return ``‖X‖ / ‖B‖``, which sets the residual's rounding floor."""
        constant = self.fill_right_hand_side(engine, state)
        product = (
            {"vector_norm": 0.0, "curvature": 0.0} if x_is_zero else self.apply_operator(engine, state, "x")
        )
        sums = engine.run_sweep(_compute_residual, p="x" if x_is_zero else "p")
        state.residual_norm = state.slope = sums["residual_norm"]
        state.scale, state.rhs_norm, state.is_restarted = 1.0, sums["rhs_norm"] or 1.0, state.uses_multigrid
        state.objective = constant + product["curvature"] - 2 * sums["rhs_dot_x"]
        return math.sqrt(product["vector_norm"] / state.rhs_norm)
