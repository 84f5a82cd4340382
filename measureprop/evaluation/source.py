"""The input of an analysis: a result, a run directory, or a graph and seeds to solve first."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from measureprop.api.prepare import prepare_problem
from measureprop.core.errors import ConvergenceWarning, InputError
from measureprop.core.messages import Message, name_option
from measureprop.core.threads import use_threads
from measureprop.io.input_files import get_display_name, is_path
from measureprop.io.storage import files as files
from measureprop.io.storage.graph_store import is_store
from measureprop.io.storage.manifest import read_store_kind
from measureprop.problem.problem import Problem
from measureprop.results.ranking import Ranking
from measureprop.results.result import Result
from measureprop.runs.directory import KIND, RunDirectory
from measureprop.runs.execute import execute_problem, open_stored_result

_RESOURCE_OPTIONS = ("memory", "client", "threads")


@dataclass(frozen=True)
class Source:
    """A problem, its result if it is already solved, and the resources for further solves."""

    problem: Problem
    existing_result: Result | None
    memory: int | str | None = None
    client: Any = None
    threads: int | None = None

    def get_result(self) -> Result:
        """Return the existing result, or solve `problem` if there is none."""
        if self.existing_result is None:
            return self.solve_problem(self.problem)
        return _warn_if_not_converged(self.existing_result)

    def solve_problem(self, problem: Problem) -> Result:
        with use_threads(self.threads):
            return _warn_if_not_converged(execute_problem(problem, memory=self.memory, client=self.client))

    def disable_calibration(self) -> "Source":
        """Return a copy whose solves compute no probabilities and apply no ``min_confidence``."""
        rule = replace(self.problem.rule, calibrate=False, min_confidence=None)
        return replace(self, problem=replace(self.problem, rule=rule))

    def require_classes(self, task: str) -> None:
        if self.problem.real_valued:
            raise InputError(f"{task} needs classes, but this run has real values.")
        if self.problem.is_ranking:
            raise InputError(
                f"{task} needs labels, but this run is a ranking. See the recall in its summary."
            )


def is_run(source: Any) -> bool:
    return is_path(source) and is_store(source) and read_store_kind(files.resolve_path(source)) == KIND


def open_source(source: Any, seeds: Any, options: Mapping[str, Any]) -> Source:
    """`options` are those of `propagate`. A finished run accepts only resources and an output node type."""
    resources: dict[str, Any] = {name: options.get(name) for name in _RESOURCE_OPTIONS}
    source = source.result if isinstance(source, Ranking) else source
    if isinstance(source, Result) or is_run(source):
        solve_options: dict[str, Any] = {"seeds": seeds, **options}
        node_type = solve_options.pop("output_node_type", None)
        reject_unused_options(solve_options, "A finished run has its own seeds and settings")
        result = source if isinstance(source, Result) else open_stored_result(RunDirectory(source))
        result = result if node_type is None else result.select_node_type(node_type)
        return Source(result.problem, result, **resources)
    if seeds is None:
        name = get_display_name(str(source)) if is_path(source) else f"The {type(source).__name__}"
        raise InputError(
            f"{name} is not a run. Pass the {name_option('run_dir')} of a run, or a graph "
            f"with {name_option('seeds')}."
        )
    with use_threads(resources["threads"]):
        problem = prepare_problem(
            source, seeds, **{name: options[name] for name in options if name != "threads"}
        )
    return Source(problem, None, **resources)


def reject_unused_options(options: Mapping[str, Any], reason: str) -> None:
    """Raise InputError, citing `reason`, if `options` sets anything that applies only to a new solve."""
    specified_names = [name for name, value in options.items() if value is not None]
    if unused := [name for name in specified_names if name not in (*_RESOURCE_OPTIONS, "seed_options")]:
        raise InputError(
            f"{reason}, so {', '.join(map(name_option, unused))} cannot be used. Omit that, or pass the "
            "graph."
        )


def _warn_if_not_converged(result: Result) -> Result:
    if not result.converged:
        message = (
            f"The solve stopped after {result.n_iter:,} iterations without converging. Raise "
            f"{name_option('max_iter')}."
        )
        warnings.warn(Message(message), ConvergenceWarning, stacklevel=4)
    return result
