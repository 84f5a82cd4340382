"""Solve with one setting on several folds of the seeds, and score the held-out seeds.

The folds are extra columns of the same sweeps, and the solve is loose.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.gather import gather_values
from measureprop.core.progress import show_progress
from measureprop.core.seeds import FoldedSeeds
from measureprop.decision.folds import compute_correctness, split_seeds
from measureprop.decision.learned.holdout import loosen_method, sample_folds
from measureprop.decision.learned.model import predict_held_out
from measureprop.engine.engine import Engine
from measureprop.engine.executor import Executor
from measureprop.methods.base import Method, SolverState
from measureprop.methods.bregman.alternating import AlternatingMethod
from measureprop.methods.registry import get_method_class
from measureprop.methods.solver import SolverProgress, run_to_convergence
from measureprop.model_selection.fold_view import create_fold_engine
from measureprop.model_selection.grid import Setting
from measureprop.problem.params_file import TUNED_OPTIONS
from measureprop.problem.problem import Problem


@dataclass(frozen=True)
class Trial:
    """A setting's `params`, and `compute_correctness` by fold and then by input row."""

    params: dict[str, Any]
    correctness: np.ndarray


class TrialRunner:
    """Runs trials on one engine. Each of `folds` holds the input rows of the seeds to hold out."""

    def __init__(self, problem: Problem, folds: Sequence[np.ndarray], executor: Executor) -> None:
        seeds, graph = problem.seeds, problem.graph
        input_rows = gather_values(graph, graph.read_input_rows, seeds.node)
        splits = [split_seeds(seeds, seeds.node[np.isin(input_rows, fold)]) for fold in folds]
        training, self._held_out = zip(*splits, strict=True)
        self._engine = Engine(
            graph, FoldedSeeds.from_folds(training), executor, None, problem.output.output_node_type
        )
        self._problem, self._input_rows = problem, input_rows
        self._nodes = [held_out.node[held_out.start_offsets] for held_out in self._held_out]

    def run_trial(self, setting: Setting) -> Trial:
        """Solve with `setting`, and label the held-out seeds by the rule that a run would use."""
        params, method, state = self._start_solve(setting)
        with show_progress(False):
            run_to_convergence(self._engine, method, self._problem.max_iter, SolverProgress(state))
        method.write_distributions(self._engine, state)
        correctness = []
        for held_out, nodes, labels in zip(
            self._held_out, self._nodes, self._predict_labels(method, state.resolution), strict=True
        ):
            order = np.argsort(self._input_rows[np.searchsorted(self._problem.seeds.node, nodes)])
            correctness.append(compute_correctness(held_out, labels)[order])
        return Trial(params, np.concatenate(correctness))

    def _predict_labels(self, method: Method, resolution: float) -> list[np.ndarray]:
        """Return the labels of each fold's held-out seeds, in node order."""
        problem = self._problem
        if problem.rule.is_learned(method):
            labels = predict_held_out(
                sample_folds(self._engine, problem.features, resolution, problem.seeds, self._nodes)
            )
            all_nodes = np.sort(np.concatenate(self._nodes))
            return [labels[np.searchsorted(all_nodes, nodes)] for nodes in self._nodes]
        fold_labels = []
        for fold_index, nodes in enumerate(self._nodes):
            fold_engine = create_fold_engine(self._engine, fold_index)
            decision = problem.rule.fit_fixed_rule(fold_engine, method, resolution)
            fold_labels.append(
                np.concatenate(fold_engine.map_shards(partial(decision.compute_labels, nodes=nodes)))
            )
        return fold_labels

    def _start_solve(self, setting: Setting) -> tuple[dict[str, Any], Method, SolverState]:
        """Return the ``params``, the method and the initial state of `setting`."""
        params: dict[str, Any] = {"method": setting.method, **setting.options}
        method = (
            self._problem.method
            if setting.method == "measure"
            else get_method_class(setting.method).from_options({})
        )
        method = loosen_method(method).replace_options(**setting.options)
        state = method.initialize_state(self._engine)
        if (setting.mu_factor, setting.nu_factor) != (1, 1):
            options = {name: state.parameters[name] for name in TUNED_OPTIONS}
            options["mu"] *= setting.mu_factor
            options["nu"] *= setting.nu_factor
            params, method = params | options, method.replace_options(**options)
            assert isinstance(method, AlternatingMethod)
            method.update_parameters(self._engine, state)
        return params, method, state
