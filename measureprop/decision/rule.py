"""The user's decision options, and the fitting of a `Decision` from them.

A run calls `Rule.fit_model` before its solve, and `Rule.fit` after it.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import Seeds
from measureprop.core.validation import check_number
from measureprop.decision.affine import AffineDecision, AllClassDecision, NodePriorDecision
from measureprop.decision.base import POSTERIOR, PROBABILITY, Decision
from measureprop.decision.class_priors import match_class_priors
from measureprop.decision.fixed_rules import fit_argmax_rule, fit_centered_rule, fit_mass_rule
from measureprop.decision.folds import order_candidates
from measureprop.decision.learned.channels import check_memory, write_posterior
from measureprop.decision.learned.holdout import (
    count_class_seeds,
    is_holdout_worthwhile,
    sample_held_out,
    select_folds,
)
from measureprop.decision.learned.label_shift import HARDER_SEEDS
from measureprop.decision.learned.model import Model, fit_model
from measureprop.decision.learned.walks import replace_fields
from measureprop.decision.ranking import fit_ranking_decision
from measureprop.decision.real_values import RealValueDecision
from measureprop.decision.top_k import fit_top_k_rule
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD, Method, ScoreFormat
from measureprop.methods.reachability import get_seed_components

logger = logging.getLogger(__name__)

RULES = ("auto", "centred", "mass", "argmax")

_MIN_CALIBRATION_SEEDS = 20
_POSTERIOR_RESOLUTION = 1e-5  # The rounding error of float32 logits.
_MAX_SEED_GROWTH = 1.25  # A warm start fits the model again once the seeds have grown by this factor.


@dataclass(frozen=True)
class Rule:
    """`rule` is one of `RULES`, or None for the method's default. `priors` has a fraction per class.

    `calibrate` adds each label's probability, and a node below `min_confidence` abstains.
    """

    rule: str | None = None
    priors: np.ndarray | None = None
    calibrate: bool = False
    min_confidence: float | None = None

    def __post_init__(self) -> None:
        if self.rule not in (None, *RULES):
            raise InputError(f"{name_option('rule')} must be one of {', '.join(RULES)}, not {self.rule!r}.")
        if self.calibrate not in (True, False):
            raise InputError(f"calibrate must be True or False, not {self.calibrate!r}.")
        if self.min_confidence is not None:
            min_confidence = check_number("min_confidence", self.min_confidence, maximum=1)
            object.__setattr__(self, "min_confidence", min_confidence)
        object.__setattr__(self, "calibrate", bool(self.calibrate) or self.min_confidence is not None)

    def fit_model(
        self,
        engine: Engine,
        method: Method,
        features: NodeValues | None,
        max_iter: int,
        check_stop: Callable[[], None],
    ) -> Model | None:
        """Return the learned model, or None if neither labels nor probabilities need it.

        Held-out solves replace the fields of `engine`, and call `check_stop` after each iteration.
        """
        if not self.needs_model(method):
            return None
        if self.calibrate:
            _check_calibration(engine, method)
        is_beneficial = self.calibrate or features is not None or is_holdout_worthwhile(engine)
        can_hold_out = is_beneficial and not method.capabilities.in_memory
        if not (
            folds := select_folds(engine, method, single_solve=not self.calibrate) if can_hold_out else []
        ):
            check_memory(engine, 1, False, features is not None)
            return Model.from_priors()
        holdout = sample_held_out(engine, method, features, folds, max_iter, check_stop)
        model = fit_model(holdout, count_class_seeds(engine.seeds), self.priors)
        if self.calibrate and (reason := model.report["reason"]):
            _report_unrepresentative_seeds(reason, self.min_confidence)
        return model

    def fit(
        self,
        engine: Engine,
        method: Method,
        features: NodeValues | None,
        resolution: float,
        model: Model | None,
        multi_label: bool,
    ) -> Decision:
        """Fit the rule to the final distributions. With `multi_label`, tied classes do not abstain."""
        match method.score_format:
            case ScoreFormat.REAL_VALUED:
                return RealValueDecision(np.unique(get_seed_components(engine)))
            case ScoreFormat.NODE_PRIOR:
                return NodePriorDecision(resolution)
            case ScoreFormat.RANKING:
                return fit_ranking_decision(engine, method, features)
            case ScoreFormat.TOP_K:
                return fit_top_k_rule(engine, method.rule, resolution)
        decision = self._fit_dense(engine, method, features, resolution, model)
        return replace(decision, min_confidence=self.min_confidence, keeps_ties=bool(multi_label))

    def _fit_dense(
        self,
        engine: Engine,
        method: Method,
        features: NodeValues | None,
        resolution: float,
        model: Model | None,
    ) -> AffineDecision:
        """Fit the rule to dense distributions. A `model` replaces all other fields by its outputs."""
        if model is None:
            return self.fit_fixed_rule(engine, method, resolution)
        decision = None if self.is_learned(method) else self.fit_fixed_rule(engine, method, resolution)
        coefficients = write_posterior(engine, features, model.weights, resolution)
        outputs = {PROBABILITY: Field(1)} if self.calibrate and model.report["reason"] != HARDER_SEEDS else {}
        replace_fields(engine, outputs | {POSTERIOR: engine.fields[POSTERIOR]}, keep=(POSTERIOR,))
        source = POSTERIOR if decision is None else DISTRIBUTIONS_FIELD
        if decision is None:
            decision = (
                fit_argmax_rule(engine, _POSTERIOR_RESOLUTION)
                if features is None
                else AllClassDecision.from_argmax(engine.seeds.n_classes, _POSTERIOR_RESOLUTION, coefficients)
            )
            decision = self._match_priors(engine, replace(decision, rule="auto"))
        if outputs:
            engine.map_row_ranges(partial(_write_probabilities, decision, source))
        if source != POSTERIOR:
            replace_fields(engine, outputs, keep=tuple(outputs))
        return decision

    def needs_model(self, method: Method) -> bool:
        return self.calibrate or self.is_learned(method)

    def is_learned(self, method: Method) -> bool:
        """Return whether the learned model decides the labels."""
        return self._resolve_name(method) == "auto"

    def _resolve_name(self, method: Method) -> str:
        return self.rule or ("auto" if method.rule == "mass" else method.rule)

    def fit_fixed_rule(self, engine: Engine, method: Method, resolution: float) -> AffineDecision:
        name, decision = self._resolve_name(method), fit_argmax_rule(engine, resolution)
        if name != "argmax":
            is_centered = name == "centred" and self.priors is None
            decision = (fit_centered_rule if is_centered else fit_mass_rule)(engine, decision)
        return self._match_priors(engine, decision)

    def _match_priors(self, engine: Engine, decision: AffineDecision) -> AffineDecision:
        return decision if self.priors is None else match_class_priors(engine, decision, self.priors)


@dataclass(frozen=True)
class WarmStartRule(Rule):
    """The rule of a warm start, which reuses the weights in the earlier run's summary ``held_out``."""

    held_out: dict[str, Any] = field(default_factory=dict)

    def fit_model(
        self,
        engine: Engine,
        method: Method,
        features: NodeValues | None,
        max_iter: int,
        check_stop: Callable[[], None],
    ) -> Model | None:
        is_current = len(engine.seeds.start_offsets) <= _MAX_SEED_GROWTH * self.held_out.get("total_seeds", 0)
        has_same_channels = ("feature" in self.held_out.get("channel_weights", ())) == (features is not None)
        if is_current and has_same_channels and self.is_learned(method) and not self.calibrate:
            return Model.from_report(self.held_out)
        return super().fit_model(engine, method, features, max_iter, check_stop)


def can_calibrate(graph: Graph, seeds: Seeds) -> bool:
    """Return whether enough `seeds`, of two classes or more, share their class and component with another."""
    labels = seeds.label[order_candidates(graph, seeds)]
    return len(labels) >= _MIN_CALIBRATION_SEEDS and labels.min() < labels.max()


def _check_calibration(engine: Engine, method: Method) -> None:
    if method.capabilities.in_memory:
        raise InputError(
            f"No seeds can be held out with the method {method.name}, so it cannot be calibrated."
        )
    if not can_calibrate(engine.graph, engine.seeds):
        raise InputError(
            f"Calibration needs at least {_MIN_CALIBRATION_SEEDS} seeds, of two classes or more, that "
            "share their class and component with another seed. Add seeds, or omit "
            f"{name_option('calibrate')} and {name_option('min_confidence')}."
        )


def _report_unrepresentative_seeds(reason: str, min_confidence: float | None) -> None:
    advice = "Label a random sample of the nodes to measure it."
    if reason != HARDER_SEEDS:
        logger.warning("The probabilities hold only for nodes like the seeds: %s.", reason)
    elif min_confidence is None:
        logger.warning("The result has no probability, because %s. %s", reason, advice)
    else:
        raise InputError(f"{name_option('min_confidence')} needs a probability, but {reason}. {advice}")


def _write_probabilities(decision: AffineDecision, source: str, rows: ShardView) -> None:
    """Write the posterior of the label that `decision` selects from `source`, or of a tied class."""
    label = decision.compute_labels(replace(rows, fields={source: rows.fields[source]}))
    posterior = rows.fields[POSTERIOR]
    label[label < 0] = posterior[label < 0].argmax(axis=1)
    rows.fields[PROBABILITY][:, 0] = posterior[np.arange(len(label)), label]
