"""Measure propagation (Subramanya and Bilmes, 2011): alternating minimization of

    C(p, q) = Σ_i δ_i KL(r_i‖q_i) + μ Σ_ij w'_ij KL(p_i‖q_j) + ν Σ_i KL(p_i‖p0) + κ KL(p0‖p̃)

with ``W' = W + αI``. See `steps` for the steps, `kl` for the divergence, and `balance` for the κ term.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import Message, name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.methods.base import IterationResult, Method
from measureprop.methods.bregman.alternating import AlternatingMethod, AlternatingState
from measureprop.methods.bregman.balance import MEANS, ClassBalance
from measureprop.methods.bregman.kl import STEPS
from measureprop.methods.bregman.top_k import TopKMethod

logger = logging.getLogger(__name__)

MIN_TOP_K_CLASSES = 256  # With fewer classes, fields that exceed the budget spill, and the result is exact.


@dataclass(frozen=True, eq=False)
class MeasureMethod(AlternatingMethod):
    name = "measure"
    steps = STEPS

    kappa: float = 0.0
    balance_mean: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("kappa", self.kappa)
        if self.balance_mean not in (None, *MEANS):
            raise InputError(
                f"{name_option('balance_mean')} must be {' or '.join(MEANS)}, not {self.balance_mean!r}."
            )
        if self.balance_mean and not self.kappa:
            raise InputError(
                f"{name_option('balance_mean')} is not used without {name_option('kappa')}, the weight of "
                "the class balance."
            )

    @property
    def rule(self) -> str:  # type: ignore[override]
        return "argmax" if self.kappa else "mass"  # Any normalization would cancel the class balance.

    @property
    def supports_folds(self) -> bool:
        return self.p0 is None and not self.kappa

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Method:
        return TopKMethod.from_options(options) if "keep" in options else super().from_options(options)

    def adapt_to_memory(
        self, n_nodes: int, n_classes: int, min_keep: int, fits_in_memory: Callable[[int], bool]
    ) -> Method:
        dense_bytes = 4 * (2 + self.accelerate) * n_nodes * n_classes
        if self.kappa or n_classes < MIN_TOP_K_CLASSES or fits_in_memory(dense_bytes):
            return self
        keep = max(TopKMethod.keep, min_keep)
        logger.warning(
            Message(
                f"Dense fields for {n_classes:,} classes would take {format_bytes(dense_bytes)}, so "
                f"{name_option('keep', keep)} is used. The result is approximate."
            )
        )
        options = {name: getattr(self, name) for name in AlternatingMethod.get_option_names()}
        return TopKMethod(**options, keep=keep)

    def initialize_state(self, engine: Engine) -> AlternatingState:
        state = super().initialize_state(engine)
        if self.kappa:
            mean, kappa = self.balance_mean or MEANS[0], float(self.kappa)
            state.parameters |= {"kappa": kappa, "balance_mean": mean}
            state.balance = ClassBalance.from_target(
                kappa, mean == "geometric", self._compute_mean_prior(engine)
            )
            state.certified = mean == "arithmetic"
        return state

    def should_use_multigrid(self, engine: Engine, state: AlternatingState) -> bool:
        # The geometric mean's p-step reads the previous p, which the preconditioner's setup overwrites.
        return self.balance_mean != "geometric" and super().should_use_multigrid(engine, state)

    def run_iteration(self, engine: Engine, state: AlternatingState) -> IterationResult:
        result = super().run_iteration(engine, state)
        if state.balance is not None:
            state.balance.slack_tolerance = 1e-6 * min(
                result.bound, result.bound**2 / (result.objective or 1)
            )
        return result

    def update_p(self, engine: Engine, state: AlternatingState) -> dict[str, Any]:
        if state.balance is None:
            return super().update_p(engine, state)
        prior = state.balance.target if self.p0 is None else self.prior_binding
        bindings = self.get_bindings(state) | {"nu": state.parameters["nu"], "p0": prior}
        return state.balance.update_p(engine, self.p_reads_transpose, bindings)

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        fields = super().get_fields(engine)
        if self.balance_mean == "geometric":  # Its p-step reads the previous p, so p is checkpointed.
            fields["p"] = Field(engine.seeds.n_classes, gathered=True)
        return fields

    def _compute_mean_prior(self, engine: Engine) -> np.ndarray:
        if isinstance(self.p0, NodeValues):
            shards = map(self.p0.read_rows, range(engine.graph.n_shards))
            total = sum(rows.sum(axis=0, dtype=np.float64) for rows in shards)
            return total / np.sum(total)
        return np.full(engine.seeds.n_classes, 1 / engine.seeds.n_classes) if self.p0 is None else self.p0
