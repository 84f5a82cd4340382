"""From the arguments of a public call to a `Problem`, with the steps that need tuning or a stored run."""

import os
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_command
from measureprop.problem.builder import build_problem
from measureprop.problem.problem import Problem
from measureprop.results.result import Result
from measureprop.runs.directory import RunDirectory
from measureprop.runs.execute import open_stored_result


def prepare_problem(graph: Any, seeds: Any, method: str | None = None, **options: Any) -> Problem:
    """Validate and read the arguments of `propagate`. The method "auto" is chosen by cross-validation."""
    if method == "auto":
        from measureprop.model_selection.search import prepare_tuned_problem

        problem = prepare_tuned_problem(graph, seeds, **options)
    else:
        problem = build_problem(
            graph, seeds, "measure" if method is None else method, _load_result, **options
        )
    if len(problem.classes) == 1:
        raise InputError(
            f"All seeds have the class {problem.classes.tolist()[0]!r}, so every node would get it. To "
            f"order the nodes by their proximity to these seeds, use {name_command('rank')}. To label the "
            "nodes, add seeds of another class."
        )
    return problem


def _load_result(start_from: Any) -> Result:
    if isinstance(start_from, str | os.PathLike):
        return open_stored_result(RunDirectory(start_from))
    if not isinstance(start_from, Result):
        raise InputError(
            f"start_from must be a result or a run directory, not a {type(start_from).__name__}."
        )
    return start_from
