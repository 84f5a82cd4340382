"""The grid search over methods and parameters."""

import json
import logging
import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.gather import gather_values
from measureprop.core.messages import name_option
from measureprop.decision.folds import order_candidates, split_folds
from measureprop.decision.learned.label_shift import are_counts_stratified
from measureprop.methods.base import ScoreFormat
from measureprop.methods.registry import get_method_class
from measureprop.model_selection.cross_validation import cross_validate
from measureprop.model_selection.grid import (
    DEFAULT_SETTING,
    MEASURE_GRID,
    NEIGHBOR_COUNTS,
    OTHER_METHODS_GRID,
)
from measureprop.model_selection.trials import Trial
from measureprop.neighbors.vectors import Vectors
from measureprop.problem.builder import build_problem
from measureprop.problem.params_file import TUNED_OPTIONS, with_neighbor_count
from measureprop.problem.problem import Problem

logger = logging.getLogger(__name__)

DEFAULT_FOLD_COUNT = 5

# The standard errors by which a setting must outperform the defaults: a level of 5% over the grid.
_MIN_Z_SCORE = 2.5
_MAX_HELD_OUT = 5000
_FORBIDDEN_OPTIONS = (*TUNED_OPTIONS, "params", "keep", "real_valued", "start_from")
_MEASURE_OPTIONS = ("accelerate", "p0", "kappa", "balance_mean", "direction")


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`.

    Attributes
    ----------
    params : dict
        The selected options, for ``propagate(..., params=tuning)``.
    settings : list of dict
        Each setting's ``params``, cross-validated ``accuracy``, and ``z``, its gain over the defaults in
        standard errors. The defaults come first.
    n_held_out : int
        The number of scored seeds.
    """

    params: dict[str, Any]
    settings: list[dict[str, Any]]
    n_held_out: int
    inputs: tuple[str, ...] = ()

    @property
    def kept_defaults(self) -> bool:
        return not self.settings or self.params == self.settings[0]["params"]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `params` as the JSON file that ``label --params`` reads."""
        from measureprop.io.writers.output import check_output, open_atomic

        check_output(path, self.inputs, table=False)
        with open_atomic(path) as file:
            file.write(json.dumps(self.params, indent=2).encode() + b"\n")


def prepare_tuned_problem(graph: Any, seeds: Any, **options: Any) -> Problem:
    """Return the problem for the method "auto", with the parameters that `search_grid` selects."""
    tuning, problem = search_grid(graph, seeds, options)
    if tuning.kept_defaults:
        logger.info("No setting is clearly better than the defaults on %s held-out seeds.", tuning.n_held_out)
        return problem
    logger.info("Cross-validation chose %s.", json.dumps(tuning.params))
    params = dict(tuning.params)
    if (k := params.pop("n_neighbors", None)) is not None:
        return build_problem(with_neighbor_count(graph, k), seeds, **options)
    if (name := params.pop("method")) == "measure":
        return replace(problem, method=problem.method.replace_options(**params))
    if options.get("tol") is not None:
        params["tol"] = options["tol"]
    return replace(problem, method=get_method_class(name).from_options(params))


def search_grid(
    graph: Any,
    seeds: Any,
    options: dict[str, Any],
    fold_count: int = DEFAULT_FOLD_COUNT,
    measure_only: bool = False,
) -> tuple[Tuning, Problem]:
    """Cross-validate the grid, and also return the untuned problem. `options` are those of `propagate`.

    ``settings`` is empty if no seed can be held out.
    """
    option_names = {name for name, value in options.items() if value is not None}
    if forbidden := sorted(option_names.intersection(_FORBIDDEN_OPTIONS)):
        raise InputError(
            f"{', '.join(map(name_option, forbidden))} cannot be given when tuning. Omit it, or specify a "
            "method."
        )
    if isinstance(graph, Vectors) and _is_stdin([graph.source, seeds]):
        raise InputError("Tuning on vectors reads its input several times. Give files, not standard input.")
    problem = build_problem(graph, seeds, **options)
    if problem.method.score_format is not ScoreFormat.DENSE:
        raise InputError("Tuning supports neither a p0 per node nor top-k storage of the classes.")
    folds, labels = _select_folds(problem, fold_count)
    if not folds:
        return Tuning({"method": "measure"}, [], 0), problem

    run_trials = partial(
        cross_validate, folds=folds, memory=options.get("memory"), client=options.get("client")
    )

    def run_neighbor_trial(k: int) -> Trial:
        rebuilt = build_problem(with_neighbor_count(graph, k), seeds, **options)
        (trial,) = run_trials(rebuilt, [DEFAULT_SETTING])
        return replace(trial, params=trial.params | {"n_neighbors": k})

    grid = MEASURE_GRID + OTHER_METHODS_GRID
    if measure_only or problem.graph.directed or option_names.intersection(_MEASURE_OPTIONS):
        grid = MEASURE_GRID
    trials = run_trials(problem, grid)
    if isinstance(graph, Vectors) and graph.options.kind in ("knn", "mutual"):
        counts = [k for k in NEIGHBOR_COUNTS if k != graph.options.n_neighbors and k < problem.graph.n_nodes]
        trials += map(run_neighbor_trial, counts)
    settings = _compare_trials(trials, labels)
    # Without signal, accuracies differ only by the bias of cross-validation.
    weight = _weigh_seeds(labels)
    chance = np.bincount(labels, weight).max()
    min_accuracy = chance + _MIN_Z_SCORE * np.sqrt(chance * (1 - chance) * (weight @ weight))
    significant = [
        index
        for index, setting in enumerate(settings)
        if setting["z"] >= _MIN_Z_SCORE and setting["accuracy"] > min_accuracy
    ]
    best_index = max(significant, key=lambda index: settings[index]["accuracy"], default=0)
    return Tuning(settings[best_index]["params"], settings, len(labels), problem.inputs), problem


def _is_stdin(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(map(_is_stdin, source[:2]))
    return isinstance(source, str) and source == "-"


def _select_folds(problem: Problem, fold_count: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each fold's ascending input rows, and the concatenated classes of those rows.

    Unlike node indices, input rows are equal across graphs that are built from the same vectors.
    """
    graph, seeds = problem.graph, problem.seeds
    candidates = order_candidates(graph, seeds)
    input_rows = gather_values(graph, graph.read_input_rows, seeds.node)
    folds = split_folds(candidates, fold_count, fold_count * max(len(candidates) // _MAX_HELD_OUT, 1))
    folds = [fold[np.argsort(input_rows[fold])] for fold in folds]
    return [input_rows[fold] for fold in folds], seeds.label[np.concatenate([candidates[:0], *folds])]


def _weigh_seeds(labels: np.ndarray) -> np.ndarray:
    """Return weights that sum to 1. Classes count alike if most of them have equally many seeds."""
    counts = np.bincount(labels)
    weight = 1 / counts[labels] if are_counts_stratified(counts) else np.ones(len(labels))
    return weight / weight.sum()


def _compare_trials(trials: list[Trial], labels: np.ndarray) -> list[dict[str, Any]]:
    """Return each trial's accuracy, and its paired z-score against the first trial."""
    weight = _weigh_seeds(labels)
    settings = []
    for trial in trials:
        gain = weight * (trial.correctness - trials[0].correctness)
        accuracy, z = weight @ trial.correctness, gain.sum() / (np.linalg.norm(gain) or 1)
        settings.append({"params": trial.params, "accuracy": float(accuracy), "z": float(z)})
    return settings
