"""The weights of the learned decision: the prior's, or those fitted on held-out seeds."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from measureprop.core.blas import limit_blas_threads
from measureprop.decision.learned.channels import DEGREE_INPUTS, ChannelSample, Weights
from measureprop.decision.learned.holdout import HoldoutSample
from measureprop.decision.learned.label_shift import Population, correct_label_shift
from measureprop.decision.learned.logit import (
    Design,
    compute_leave_one_out_logits,
    fit_logit,
    fit_logit_scale,
)
from measureprop.decision.learned.ridge import FEATURE_CHANNELS

PRIOR_FILE = "prior.json"

_INTERCEPT_SD, _DEGREE_SD, _COMPATIBILITY_SD = 0.5, 0.3, 0.1
_MAX_INPUT_CLASSES = 256  # With more classes, the fit has only the channels' weights.
_EXCLUDED_LOGIT = -50.0
_MIN_UNLABELED = 20  # Fewer sampled nodes say nothing about the graph's class fractions.


@dataclass(frozen=True)
class Prior:
    """A Gaussian distribution over the weights of `channels`, across graphs."""

    channels: tuple[str, ...]
    mean: np.ndarray
    covariance: np.ndarray

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Prior":
        return cls(tuple(values["channels"]), np.array(values["mean"]), np.array(values["covariance"]))


@functools.cache
def load_priors() -> dict[str, Prior]:
    """Return the priors that ``bench/fit_prior.py`` wrote, by the name of their set of channels."""
    text = resources.files(__package__).joinpath(PRIOR_FILE).read_text()
    return {name: Prior.from_json(values) for name, values in json.loads(text).items()}


@dataclass(frozen=True)
class Model:
    """The `weights`, and for fitted ones the `report` of the summary's ``held_out``."""

    weights: Weights
    report: dict[str, Any]

    @classmethod
    def from_priors(cls) -> "Model":
        """Return the model of a run that holds no seeds out."""
        priors = load_priors()
        means = {
            name: dict(zip(prior.channels, prior.mean.tolist(), strict=True))
            for name, prior in priors.items()
        }
        feature_weights = {name: means["features"][name] for name in FEATURE_CHANNELS}
        return cls(Weights(means["unfitted"] | feature_weights | {"unseeded": _EXCLUDED_LOGIT}), {})

    @classmethod
    def from_report(cls, report: Mapping[str, Any]) -> "Model":
        """Return the model of an earlier run, without its accuracy."""
        weights = Weights(report["channel_weights"], np.array(report["class_weights"]))
        return cls(weights, {**report, "accuracy": None, "reason": "the weights are those of an earlier run"})


def build_design(sample: ChannelSample, channels: tuple[str, ...]) -> Design:
    """Return the `channels` of `sample`, centered over the classes, which keeps float32 sums accurate."""
    values = np.stack([sample.channels[name] for name in channels], axis=2, dtype=np.float32)
    return Design(values - values.mean(axis=1, keepdims=True), sample.inputs.astype(np.float32))


@dataclass(frozen=True)
class _HoldoutFit:
    """A fit to the seeds among the rows of `design`. Its inputs were standardized by `center` and `scale`."""

    design: Design
    center: np.ndarray
    scale: np.ndarray
    parameters: np.ndarray
    leave_one_out_logits: np.ndarray


def _fit_holdout(holdout: HoldoutSample, prior: Prior, stratified: bool = False) -> _HoldoutFit:
    design, is_seed = build_design(holdout.sample, prior.channels), holdout.seed_mask
    targets, input_count = holdout.targets[is_seed], design.inputs.shape[1]
    center, scale = np.zeros(input_count, np.float32), np.ones(input_count, np.float32)
    center[DEGREE_INPUTS] = design.inputs[is_seed, DEGREE_INPUTS].mean(axis=0)
    scale[DEGREE_INPUTS] = design.inputs[is_seed, DEGREE_INPUTS].std(axis=0) + 0.1
    input_sd = np.full(input_count if targets.shape[1] <= _MAX_INPUT_CLASSES else 0, _COMPATIBILITY_SD)
    input_sd[:1], input_sd[DEGREE_INPUTS] = _INTERCEPT_SD, _DEGREE_SD
    design = Design(design.channels, ((design.inputs - center) / scale)[:, : len(input_sd)])
    held_out = design.select_rows(is_seed)
    fit = fit_logit(held_out, targets, prior.mean, prior.covariance, input_sd)
    return _HoldoutFit(
        design,
        center,
        scale,
        fit.parameters,
        compute_leave_one_out_logits(held_out, targets, fit, stratified),
    )


def _get_prior(holdout: HoldoutSample) -> Prior:
    return load_priors()["features" if FEATURE_CHANNELS[0] in holdout.sample.channels else "edges"]


@limit_blas_threads()
def predict_held_out(holdout: HoldoutSample) -> np.ndarray:
    """Return the class of each held-out seed under weights that were fitted without it."""
    return _fit_holdout(holdout, _get_prior(holdout), stratified=True).leave_one_out_logits.argmax(axis=1)


@limit_blas_threads()
def fit_model(holdout: HoldoutSample, seed_counts: np.ndarray, class_priors: np.ndarray | None) -> Model:
    """Fit the weights, and estimate their accuracy. `class_priors` replaces the estimated class fractions."""
    prior, is_seed = _get_prior(holdout), holdout.seed_mask
    fit, targets, m, k = (
        _fit_holdout(holdout, prior),
        holdout.targets[is_seed],
        len(seed_counts),
        len(prior.channels),
    )
    # Where the edges say little, this moves the model toward the class fractions alone.
    log_fractions = np.log(seed_counts + 0.5)
    logit_scale = fit_logit_scale(fit.leave_one_out_logits, log_fractions, targets)
    parameters, offsets = logit_scale * fit.parameters, (1 - logit_scale) * log_fractions

    logits, log_counts = (
        fit.design.compute_logits(parameters) + offsets,
        holdout.sample.inputs[:, DEGREE_INPUTS.start],
    )
    is_node = ~is_seed if np.sum(~is_seed) >= _MIN_UNLABELED else is_seed
    seeds, nodes = (Population(logits[mask], log_counts[mask]) for mask in (is_seed, is_node))
    ratios, difference = correct_label_shift(seeds, nodes, targets, seed_counts, class_priors)
    offsets += np.log(ratios)
    predicted = (logit_scale * fit.leave_one_out_logits + offsets).argmax(axis=1)
    accuracy = np.average(targets[np.arange(len(targets)), predicted], weights=targets @ ratios)

    class_weights = np.zeros((m, len(fit.center)))
    class_weights[:, : fit.design.inputs.shape[1]] = parameters[k:].reshape(m, -1)
    class_weights /= fit.scale
    class_weights[:, 0] += offsets - class_weights @ fit.center
    weights = Weights(dict(zip(prior.channels, parameters[:k].tolist(), strict=True)), class_weights)
    report = {
        "seeds": len(targets),
        "total_seeds": round(seed_counts.sum()),
        "folds": holdout.fold_count,
        "accuracy": None if difference else float(accuracy),
        "reason": difference,
        "channel_weights": weights.channels,
        "class_weights": class_weights.tolist(),
    }
    return Model(weights, report)
