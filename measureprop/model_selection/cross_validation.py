"""Run a trial for each setting on all folds.

On a small graph each setting is one task, for a thread or a dask worker. On a large graph the settings
run sequentially, each on all threads or workers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from measureprop.cluster.memory import get_total_budget
from measureprop.core.limits import parse_bytes
from measureprop.core.progress import track_phase
from measureprop.core.threads import map_on_threads, use_threads
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.executor import Executor
from measureprop.model_selection.grid import Setting
from measureprop.model_selection.trials import Trial, TrialRunner
from measureprop.problem.problem import Problem
from measureprop.problem.reshard import reshard_problem

R = TypeVar("R")

_MAX_TASK_SIZE = 2**21  # The edge count plus the node count times the column count.
_MAX_COLUMNS = 128  # Per sweep. More would exceed the CPU cache.
_VALUE_BYTES = 16  # Per node and column: up to four float32 fields.


def cross_validate(
    problem: Problem,
    settings: Sequence[Setting],
    folds: list[np.ndarray],
    memory: int | str | None,
    client: Any,
) -> list[Trial]:
    """Return one trial per setting. See `TrialRunner` for `folds`."""
    graph, m, method = problem.graph, problem.seeds.n_classes, problem.method
    batch_size = min(_MAX_COLUMNS // m or 1, len(folds)) if method.supports_folds else 1
    if graph.n_edges + graph.n_nodes * m * batch_size <= _MAX_TASK_SIZE:
        run_batch = partial(_run_concurrently, problem, settings, client)
    else:
        fold_bytes = _VALUE_BYTES * graph.n_nodes * m
        batch_size = min(batch_size, get_total_budget(memory, client) // (2 * fold_bytes) or 1)
        run_batch = partial(_run_sequentially, problem, settings, client, memory)
    batches = [folds[start : start + batch_size] for start in range(0, len(folds), batch_size)]
    with track_phase("tune", total=len(batches) * len(settings), unit="trials") as progress:
        trials_by_batch = [run_batch(batch, progress.add_progress) for batch in batches]
    return [
        replace(trials[0], correctness=np.concatenate([trial.correctness for trial in trials]))
        for trials in zip(*trials_by_batch, strict=True)
    ]


def _run_concurrently(
    problem: Problem,
    settings: Sequence[Setting],
    client: Any,
    folds: list[np.ndarray],
    add_progress: Callable[[], None],
) -> list[Trial]:
    """Run each setting as a task."""

    def report_trial(trial: Trial) -> Trial:
        add_progress()
        return trial

    if client is None:
        return map_on_threads(
            lambda setting: report_trial(_run_trial_task(setting, problem, folds)), settings
        )
    futures = client.map(_run_trial_task, settings, pure=False, problem=problem, folds=folds)
    return [report_trial(future.result()) for future in futures]


def _run_trial_task(setting: Setting, problem: Problem, folds: list[np.ndarray]) -> Trial:
    with use_threads(1):
        return TrialRunner(problem, folds, LocalExecutor(problem.graph)).run_trial(setting)


def _run_sequentially(
    problem: Problem,
    settings: Sequence[Setting],
    client: Any,
    memory: int | str | None,
    folds: list[np.ndarray],
    add_progress: Callable[[], None],
) -> list[Trial]:
    trials: list[Trial] = []

    def run_remaining(executor: Executor) -> list[Trial]:
        """After the loss of a worker, this is called again with a new `executor`."""
        runner = TrialRunner(problem, folds, executor)
        for setting in settings[len(trials) :]:
            trials.append(runner.run_trial(setting))
            add_progress()
        return trials

    return run_with_executor(problem, run_remaining, memory, client)


def run_with_executor(
    problem: Problem, function: Callable[[Executor], R], memory: int | str | None, client: Any
) -> R:
    """Call `function` with an executor of the problem's graph. On a cluster, retry if a worker is lost."""
    budget_bytes = None if memory is None else parse_bytes(memory)
    if client is None:
        return function(LocalExecutor(problem.graph, budget_bytes))
    from measureprop.engine.dask.recovery import ClusterSupervisor

    problem = reshard_problem(problem, for_cluster=True)
    supervisor = ClusterSupervisor(client, problem.graph, budget_bytes, None)
    return supervisor.run_with_recovery(function, check_stop=lambda: None)
