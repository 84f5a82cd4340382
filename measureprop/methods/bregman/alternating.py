"""Alternating minimization with momentum and a preconditioner, over the steps of `steps`."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, InOut, NeighborSum, Out, SeedWeight, Sum, step
from measureprop.jit.simd import absolute, exp, log, maximum, minimum, where_positive, zeros_like
from measureprop.methods import precision
from measureprop.methods.acceleration.momentum import Momentum
from measureprop.methods.acceleration.multigrid import Multigrid, allocate_levels
from measureprop.methods.acceleration.multigrid_schedule import MultigridSchedule
from measureprop.methods.acceleration.preconditioner import CORRECTION_FIELD, Preconditioner
from measureprop.methods.acceleration.symmetry import has_symmetric_classes
from measureprop.methods.base import Capabilities, IterationResult, Method, SolverState
from measureprop.methods.bregman import defaults
from measureprop.methods.bregman.balance import ClassBalance
from measureprop.methods.bregman.steps import BregmanSteps
from measureprop.methods.node_input import load_field
from measureprop.methods.reachability import fill_degree, sum_weights
from measureprop.methods.typical_degree import compute_typical_degree
from measureprop.partition.hierarchy.build import HierarchyOptions

DIRECTIONS = ("D1", "D2")

_MAX_ANCHOR_RATIO = 0.1  # Above it, momentum alone is faster.
_NU_FACTOR = 3  # ν damps every node, so it shortens a solve more than seeds of the same total weight.
_MIN_ALPHA_PER_DEGREE = 1 / 8  # In a graph with extreme weights, for each node.
# Corrections are not local, so far from the seeds the solver's error can exceed the scores' differences.
_ERROR_PER_CORRECTION, _MAX_FAR_ERROR = 20.0, 2e-5
_HANDOVER_T = 4  # Where the momentum schedule starts if multigrid fails.


@step
def _compute_degree_scale(m: int, neighbor_sum: NeighborSum, in_degree: In, power: In, s: Out) -> None:
    """``s = degree ** -power``. `in_degree` is negative for an undirected graph."""
    degree = where_positive(-in_degree, neighbor_sum, 0.5 * (neighbor_sum + in_degree))
    s[0] = where_positive(degree, exp(-power * log(degree)), 1.0)


@step
def _write_anchor(m: int, delta: SeedWeight, degree: In, mu: In, mu_alpha: In, nu: In, p: Out) -> None:
    """Near the optimum, `weighted_degree` times the update is ``−(2 μ L + diag(p))`` times the error."""
    weighted_degree = mu * degree + mu_alpha
    for y in range(m):
        p[y] = nu + weighted_degree * delta / (weighted_degree + delta)


@step
def _write_self_weight(m: int, degree: In, mu: In, mu_alpha: In, self_weight: Out, excess: Sum) -> None:
    """Write ``μ α_i``. With a uniform α, the p and the q at the ends of an extreme weight would decouple."""
    self_weight[0] = weight = maximum(_MIN_ALPHA_PER_DEGREE * mu * degree, mu_alpha)
    excess[0] = weight - mu_alpha


@step
def _clear_unresolved_rows(
    m: int, neighbor_sum: NeighborSum, x: In, s: In, error_factor: In, max_error: In, p: InOut
) -> None:
    """Make `p` uniform where the classes differ by less than the error that the next correction indicates."""
    signal = correction = zeros_like(s)
    for y in range(m):
        signal = maximum(signal, absolute(x[y] - x[0]))
        correction = maximum(correction, absolute(neighbor_sum[y] - neighbor_sum[0]))
    margin = signal - s * minimum(error_factor * correction, max_error)
    for y in range(m):
        p[y] = where_positive(margin, p[y], s / m)


@step
def _scale_rows(m: int, s: In, p: InOut) -> None:
    for y in range(m):
        p[y] *= s


@step
def _normalize_rows(m: int, p: InOut) -> None:
    total = zeros_like(p)
    for y in range(m):
        p[y] = maximum(p[y], 0.0)
        total += p[y]
    for y in range(m):
        p[y] /= total


@dataclass(kw_only=True)
class AlternatingState(SolverState):
    """`mu` and `mu_alpha` are in the units of the shards' weights, and `parameters` in the user's."""

    mu: float = 0.0
    mu_alpha: float = 0.0
    n_reached: int = 0
    edge_weight: float = 0.0  # μ Σ_ij w'_ij over the reachable nodes.
    total_weight: float = 0.0  # Σ_i D_i.
    seed_term: float = 0.0  # Σ_i δ_i φ(r_i), the objective's constant.
    momentum: Momentum = field(default_factory=Momentum)
    needs_float64: bool = False
    is_normalized: bool = True  # Whether the field p holds distributions, without the degree scale.
    balance: ClassBalance | None = None
    has_extreme_weights: bool = False
    multigrid_schedule: MultigridSchedule | None = None  # If set, `momentum` only detects stalls.
    preconditioner: Preconditioner | None = field(default=None, init=False)  # Rebuilt after a restore.


@dataclass(frozen=True, eq=False)
class AlternatingMethod(Method[AlternatingState]):
    """Stops once the bound ``B >= C(p, q) - C*`` is at most ``tol * C``."""

    capabilities = Capabilities(directed=True)
    steps: ClassVar[BregmanSteps]
    may_overshoot: ClassVar[bool] = False  # Whether momentum can make an entry of p negative.

    mu: float | None = None
    nu: float | None = None
    alpha: float | None = None
    tol: float = 1e-3
    accelerate: bool = True
    degree_power: float | None = None
    direction: str | None = None
    p0: np.ndarray | NodeValues | None = None
    start_from: NodeValues | None = None

    def __post_init__(self) -> None:
        for name in ("mu", "alpha", "nu", "tol"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), exclude_minimum=name in ("mu", "alpha"))
        check_number("degree_power", self._power, maximum=0.5)
        if self.direction is not None and str(self.direction).upper() not in DIRECTIONS:
            raise InputError(
                f"{name_option('direction')} must be {' or '.join(DIRECTIONS)}, not {self.direction!r}."
            )

    def initialize_state(self, engine: Engine) -> AlternatingState:
        if self.direction is not None and not engine.graph.directed:
            raise InputError(
                f"{name_option('direction')} is for directed graphs. Read or build the graph with "
                f"{name_option('directed', True)}."
            )
        engine.allocate_fields(self.get_fields(engine), precision.select_initial_dtype(self.tol))
        state = AlternatingState(parameters={}, resolution=precision.get_resolution(engine.dtype))
        self.update_parameters(engine, state)
        if self.start_from is not None:
            load_field(engine, "p", self.start_from)
            if self._power:
                engine.run_sweep(_scale_rows)
            self._update_q(engine, state)
        elif self.p0 is not None:
            engine.run_sweep(self.steps.start_at_prior, p0=self.prior_binding, s=self._scale_binding)
        return state

    def update_parameters(self, engine: Engine, state: AlternatingState) -> None:
        """Resolve the options into `state` and fill the constant fields. The current ``q`` is retained."""
        n_reached, total_degree = self._fill_constant_fields(engine)
        mean_degree = total_degree / n_reached or 1.0
        degree = compute_typical_degree(engine, "degree", mean_degree, self._has_node_prior)
        state.has_extreme_weights = degree != mean_degree and self.alpha is None and self.keep is None
        unit = engine.graph.weight_scale ** (1 - 2 * self._power)
        mu = defaults.MU_TIMES_DEGREE / degree if self.mu is None else float(self.mu) * unit
        alpha = defaults.ALPHA_PER_DEGREE * degree if self.alpha is None else float(self.alpha) / unit
        default_nu = defaults.NU_PER_EDGE_WEIGHT * mu * degree if self._has_node_prior else defaults.NU
        nu = default_nu if self.nu is None else float(self.nu)
        state.parameters = {"mu": mu / unit, "nu": nu, "alpha": alpha * unit, "degree_power": self._power}
        if engine.graph.directed:
            state.parameters["direction"] = "D1" if self.p_reads_transpose else "D2"
        if self.p0 is not None:
            state.parameters["p0"] = "per node" if self._has_node_prior else np.asarray(self.p0).tolist()
        state.parameters["tol"] = float(self.tol)
        state.mu, state.mu_alpha, state.n_reached = mu, mu * alpha, n_reached
        state.edge_weight = mu * (total_degree + alpha * n_reached)
        if state.has_extreme_weights:
            engine.allocate_fields(engine.fields | {"self_weight": Field(1)}, keep=engine.fields)
            sums = engine.run_sweep(_write_self_weight, mu=mu, mu_alpha=state.mu_alpha)
            state.edge_weight += sums["excess"] / engine.seeds.n_folds
        self.update_seeds(engine, state)

    def update_seeds(self, engine: Engine, state: AlternatingState) -> None:
        seeds = engine.seeds
        m, edge_weight = seeds.n_classes // seeds.n_folds, seeds.n_folds * state.edge_weight
        state.total_weight = float((seeds.confidence * seeds.probability).sum()) + edge_weight
        state.seed_term = float((seeds.confidence * self.steps.phi(seeds.probability, m)).sum())
        state.momentum, state.preconditioner = Momentum(), None
        state.multigrid_schedule = MultigridSchedule() if self.should_use_multigrid(engine, state) else None

    def should_use_multigrid(self, engine: Engine, state: AlternatingState) -> bool:
        """Smooth errors dominate where ν and the seeds' coupling are small against the weighted degree."""
        seeds, degree = engine.seeds, state.edge_weight / state.n_reached
        confidence = seeds.confidence[seeds.start_offsets]
        seed_coupling = (degree * confidence / (degree + confidence)).sum() / seeds.n_folds
        anchor = _NU_FACTOR * state.parameters["nu"] + seed_coupling / state.n_reached
        return bool(self.accelerate and (state.has_extreme_weights or anchor < _MAX_ANCHOR_RATIO * degree))

    def run_iteration(self, engine: Engine, state: AlternatingState) -> IterationResult:
        if state.needs_float64:
            self._promote_to_float64(engine, state)
        self._apply_correction(engine, state)
        p_sums = self.update_p(engine, state)
        q_sums = (self._update_q_with_momentum if self.accelerate else self._update_q)(engine, state)
        state.is_normalized = False

        objective = state.seed_term + p_sums["objective"] + q_sums["objective"]
        bound = q_sums["bound"] + p_sums.get("bound", 0.0)
        result = precision.certify_bound(objective, bound, self.tol, state.total_weight, engine.dtype)
        self._update_schedules(engine, state, result, q_sums)
        return result

    def update_p(self, engine: Engine, state: AlternatingState) -> dict[str, Any]:
        """Run the p-step, and return its terms of the ``objective`` and, if any, of the ``bound``."""
        bindings = self.get_bindings(state) | {"nu": state.parameters["nu"]}
        if self.p0 is None:
            return engine.run_sweep(self.steps.update_p, "x", self.p_reads_transpose, **bindings)
        bindings["p0"] = self.prior_binding
        return engine.run_sweep(self.steps.update_p_with_prior, "x", self.p_reads_transpose, **bindings)

    def may_break_ties(self, engine: Engine, state: AlternatingState) -> bool:
        options = self._get_hierarchy_options(state)
        return state.multigrid_schedule is not None and has_symmetric_classes(engine, "x", "degree", options)

    def write_distributions(self, engine: Engine, state: AlternatingState) -> None:
        if (
            state.multigrid_schedule
            and state.preconditioner
            and engine.coarse_fields
            and not state.is_normalized
        ):
            state.preconditioner.run_cycle("velocity")
            bindings: dict[str, Any] = {
                "s": self._scale_binding,
                "error_factor": _ERROR_PER_CORRECTION,
                "max_error": _MAX_FAR_ERROR,
            }
            engine.run_sweep(_clear_unresolved_rows, CORRECTION_FIELD, gather_level=1, **bindings)
        if (self._power or self.may_overshoot) and not state.is_normalized:
            engine.run_sweep(_normalize_rows)
        state.is_normalized = True

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        m = engine.seeds.n_classes
        fields = {"x": Field(m, gathered=True), "p": Field(m, gathered=True, saved=False), "degree": Field(1)}
        if self._power:
            fields["s"] = Field(1, gathered=True)
        if self.accelerate:
            fields["velocity"] = Field(m)
        return fields | ({"p0": Field(m)} if self._has_node_prior else {})

    def get_bindings(self, state: AlternatingState) -> dict[str, Any]:
        """Return the sweep keywords common to the p-step and the q-step."""
        mu_alpha = "self_weight" if state.has_extreme_weights else state.mu_alpha
        return {"mu": state.mu, "mu_alpha": mu_alpha, "s": self._scale_binding}

    @property
    def prior_binding(self) -> Any:
        """The argument for the steps' ``p0``: a field name, or one value per class."""
        return "p0" if self._has_node_prior else self.p0

    @property
    def p_reads_transpose(self) -> bool:
        """D2 couples ``p_i`` to the ``q`` of its out-neighbors, and D1 to that of its in-neighbors."""
        return str(self.direction).upper() == "D1"

    @property
    def _scale_binding(self) -> str | float:
        return "s" if self._power else 1.0

    @property
    def _has_node_prior(self) -> bool:
        return isinstance(self.p0, NodeValues)

    @property
    def _power(self) -> float:
        return 0.0 if self.degree_power is None else self.degree_power

    def _get_hierarchy_options(self, state: AlternatingState) -> HierarchyOptions:
        return HierarchyOptions(self._power, state.has_extreme_weights)

    def _update_q(self, engine: Engine, state: AlternatingState) -> dict[str, Any]:
        bindings = self.get_bindings(state)
        return engine.run_sweep(self.steps.update_q, "p", not self.p_reads_transpose, **bindings)

    def _update_q_with_momentum(self, engine: Engine, state: AlternatingState) -> dict[str, Any]:
        step_size, momentum_coefficient = (state.multigrid_schedule or state.momentum).compute_coefficients()
        steps = self.steps
        return engine.run_sweep(
            steps.update_q_with_multigrid if state.multigrid_schedule else steps.update_q_with_momentum,
            "p",
            not self.p_reads_transpose,
            step_size=step_size,
            momentum_coefficient=momentum_coefficient,
            **self.get_bindings(state),
        )

    def _apply_correction(self, engine: Engine, state: AlternatingState) -> None:
        """Add the multigrid correction of the last q-step, if any, to ``x``. It may overwrite ``p``."""
        if (schedule := state.multigrid_schedule) is None:
            return
        if state.preconditioner is None or not engine.coarse_fields:
            if not allocate_levels(engine, self._get_hierarchy_options(state)):
                state.multigrid_schedule = None
                return
            engine.run_sweep(_write_anchor, mu=state.mu, mu_alpha=state.mu_alpha, nu=state.parameters["nu"])
            state.preconditioner = Multigrid(engine, 2 * state.mu, "p")
        if step_size := schedule.correction_step_size:
            state.preconditioner.run_cycle("velocity")
            engine.run_sweep(
                self.steps.add_correction,
                CORRECTION_FIELD,
                gather_level=1,
                s=self._scale_binding,
                step_size=step_size,
            )

    def _update_schedules(
        self, engine: Engine, state: AlternatingState, result: IterationResult, sums: dict[str, Any]
    ) -> None:
        momentum, schedule = state.momentum, state.multigrid_schedule
        if schedule is None:
            momentum.update_schedule(result, sums.get("alignment", 0.0))
        else:
            momentum.record_iteration(result)
            schedule.update_schedule(result, sums["update_norm"], sums["alignment"])
        state.needs_float64 = precision.needs_float64(
            result, state.total_weight, engine.dtype, momentum.is_stalled
        )
        if schedule is not None and state.needs_float64:
            momentum.iterations_since_best = 0  # Rounding errors explain a stall.
        elif schedule is not None and (momentum.is_stalled or schedule.has_failed):
            state.momentum, state.multigrid_schedule = Momentum(t=_HANDOVER_T, restart_iteration=0), None
            state.resolution = max(
                state.resolution, _MAX_FAR_ERROR * min(self.tol / AlternatingMethod.tol, 1)
            )

    def _promote_to_float64(self, engine: Engine, state: AlternatingState) -> None:
        """Convert the iterate to float64, and recompute the constant fields in that precision."""
        saved_names = {name for name, layout in engine.fields.items() if layout.saved}
        engine.allocate_fields(
            engine.fields, np.float64, keep=saved_names & {"x", "velocity", "p", "self_weight"}
        )
        self._fill_constant_fields(engine)
        state.needs_float64 = False
        if state.resolution == precision.get_resolution(np.dtype(np.float32)):  # Otherwise multigrid set it.
            state.resolution = precision.get_resolution(engine.dtype, promoted=True)

    def _fill_constant_fields(self, engine: Engine) -> tuple[int, float]:
        """Fill ``p0``, ``s`` and ``degree``. Return the count and total degree of the nodes with signal."""
        if isinstance(self.p0, NodeValues):
            load_field(engine, "p0", self.p0)
        if self._power:
            if engine.graph.directed:
                engine.run_sweep(sum_weights, gather=1.0, transposed=True, s=1.0)
            in_degree = "degree" if engine.graph.directed else -1.0
            engine.run_sweep(_compute_degree_scale, gather=1.0, in_degree=in_degree, power=float(self._power))
        return fill_degree(
            engine, "degree", self.p_reads_transpose, self._scale_binding, self._has_node_prior
        )
