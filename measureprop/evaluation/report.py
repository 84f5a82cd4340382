"""The HTML report of a run."""

import os
from typing import Any, Unpack

from measureprop.core.progress import collect_phase_times
from measureprop.core.signatures import expand_keywords
from measureprop.evaluation.evaluate import check_truth_options
from measureprop.evaluation.held_out import find_holdout_candidates
from measureprop.evaluation.result_scoring import cross_validate, score_result
from measureprop.evaluation.source import open_source
from measureprop.io.writers.output import check_output, open_atomic
from measureprop.problem.keywords import ScoringKeywords
from measureprop.reporting.charts import RunData
from measureprop.reporting.page import render_report

MAX_CROSS_VALIDATED_EDGES = 2_000_000  # On a larger graph, cross-validation requires `folds` or `holdout`.


@expand_keywords
def report(
    source: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    truth: Any = None,
    seeds: Any = None,
    folds: int | None = None,
    holdout: float | None = None,
    random_state: int = 0,
    **options: Unpack[ScoringKeywords],
) -> str:
    """Return a self-contained HTML page about a run, and write it to `path` if that is set.

    The other arguments are those of `evaluate`. With no `truth`, `folds` or `holdout`, the seeds
    are cross-validated if the graph has at most two million stored edges.

    Examples
    --------
    >>> report([("a", "b"), ("b", "c"), ("c", "d")], seeds={"a": "cat", "d": "dog"})[:15]
    '<!doctype html>'
    """
    check_truth_options(truth, folds, holdout)
    if path is not None:
        check_output(path, [source, seeds, truth], table=False)
    is_scoring_requested = any(argument is not None for argument in (truth, folds, holdout))
    with collect_phase_times():  # The summary of a new solve then includes the input phases.
        run = open_source(source, seeds, options)
        problem = run.problem
        if path is not None:
            check_output(path, problem.inputs, table=False)
        if is_scoring_requested or problem.is_ranking:
            run.require_classes("Scoring" if is_scoring_requested else "report")
        result, evaluation = run.get_result(), None
    is_small = problem.graph.n_edges <= MAX_CROSS_VALIDATED_EDGES
    is_cheap = is_small and len(find_holdout_candidates(problem.seeds)) > 1
    if truth is not None:
        evaluation = vars(score_result(result, truth, options.get("seed_options")))
    elif is_scoring_requested or (is_cheap and not problem.real_valued):
        evaluation = vars(cross_validate(run, folds, holdout, random_state))
    page = render_report(
        RunData(result.summary, result.history, result.shard_arrays, evaluation, result.read_output_mask)
    )
    if path is not None:
        with open_atomic(path) as file:
            file.write(page.encode())
    return page
