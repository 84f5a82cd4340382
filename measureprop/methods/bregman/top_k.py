"""Measure propagation for thousands of classes: each node stores its top ``k`` and a uniform remainder.

This is alternating minimization over a non-convex subset of the distributions. So the result is approximate
and the paper's bound does not hold, although the objective is exact for the stored distributions. A node
takes ``8 (2 k + 1)`` bytes for any class count. Both steps are over-relaxed, which unlike momentum needs no
third field.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.packed import split_packed
from measureprop.core.validation import check_choice, check_count
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import IterationResult
from measureprop.methods.bregman.alternating import AlternatingMethod, AlternatingState
from measureprop.methods.bregman.kl import STEPS
from measureprop.methods.bregman.top_k_steps import update_packed_rows
from measureprop.methods.node_input import load_field

_WINDOW_ITERATIONS = 10  # Over which the decrease of the objective is measured.
_MAX_OMEGA = 1.8


@dataclass(kw_only=True)
class TopKState(AlternatingState):
    """The relaxation factor ω grows with `iterations_since_restart`, up to `max_omega`."""

    recent_objectives: list[float] = field(default_factory=list)
    iterations_since_restart: int = 0
    max_omega: float = 1.0


@dataclass(frozen=True, eq=False)
class TopKMethod(AlternatingMethod):
    """Stops once ten iterations lower the objective by a fraction `tol` at most, and reach no new node."""

    name = "measure-sparse"
    steps = STEPS

    keep: int = 8
    rule: str = "centred"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("keep", self.keep, 2, 256)
        check_choice("rule", self.rule, ("centred", "mass", "argmax"))
        if self.p0 is not None:
            raise InputError(
                f"The method {self.name} does not use {name_option('p0')}: the remainder is uniform."
            )

    def initialize_state(self, engine: Engine) -> TopKState:
        engine.allocate_fields(self.get_fields(engine), np.float32)
        state = TopKState(parameters={}, resolution=1e-5, certified=False, is_normalized=False)
        self.update_parameters(engine, state)
        state.parameters |= {"keep": self.keep, "approximate": True}
        if self.start_from is not None:
            load_field(engine, "p", self.start_from)
            state.is_normalized = True
            self._rescale_p(engine, state, normalized=False)
            self._run_step(engine, state, is_p_step=False, omega=1.0)
        return state

    def update_seeds(self, engine: Engine, state: AlternatingState) -> None:
        super().update_seeds(engine, state)
        state = cast(TopKState, state)
        state.recent_objectives, state.iterations_since_restart = [], 0
        state.max_omega = _MAX_OMEGA if self.accelerate else 1.0

    def should_use_multigrid(self, engine: Engine, state: AlternatingState) -> bool:
        return False

    def run_iteration(self, engine: Engine, state: AlternatingState) -> IterationResult:
        state = cast(TopKState, state)
        self._rescale_p(engine, state, normalized=False)
        count, objectives = state.iterations_since_restart, state.recent_objectives
        omega = min(1 + count / (count + 4), state.max_omega)
        p_sums, q_sums = (self._run_step(engine, state, is_p_step, omega) for is_p_step in (True, False))
        objective = max(state.seed_term + p_sums["objective"] + q_sums["objective"], 0.0)
        state.iterations_since_restart += 1
        if objectives and objective > objectives[-1] * (1 + self.tol / _WINDOW_ITERATIONS):
            state.iterations_since_restart, state.max_omega = 0, 1 + 0.8 * (state.max_omega - 1)
        state.recent_objectives = objectives = [*objectives[-_WINDOW_ITERATIONS:], objective]
        is_window_full = len(objectives) > _WINDOW_ITERATIONS
        decrease = max(objectives) - objective if is_window_full else objective + state.total_weight
        target = max(self.tol * objective, 1e-7 * state.total_weight)
        return IterationResult(
            objective, max(decrease, 2 * target if q_sums["n_newly_reached"] else 0.0), target
        )

    def write_distributions(self, engine: Engine, state: AlternatingState) -> None:
        self._rescale_p(engine, state, normalized=True)

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        packed = Field(2 * self.keep + 1, gathered=True)
        dense = super().get_fields(engine)
        return {"x": packed, "p": packed} | {name: dense[name] for name in ("degree", "s") if name in dense}

    def _run_step(self, engine: Engine, state: TopKState, is_p_step: bool, omega: float) -> dict[str, Any]:
        bindings: dict[str, Any] = self.get_bindings(state) | {"nu": state.parameters["nu"], "omega": omega}
        gather, transposed = "x" if is_p_step else "p", self.p_reads_transpose == is_p_step
        return engine.run_sweep(update_packed_rows, gather, transposed, is_p_step=is_p_step, **bindings)

    def _rescale_p(self, engine: Engine, state: AlternatingState, normalized: bool) -> None:
        """Divide ``p`` by the degree scale if `normalized`, or else restore the scale."""
        if "s" in engine.fields and state.is_normalized != normalized:
            engine.map_shards(partial(_scale_rows, -1 if normalized else 1))
        state.is_normalized = normalized


def _scale_rows(power: int, shard: ShardView) -> None:
    excess, _, remainder = split_packed(shard.fields["p"])
    for probabilities in (excess, remainder):
        probabilities *= shard.fields["s"] ** power
