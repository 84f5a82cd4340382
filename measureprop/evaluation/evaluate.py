"""Evaluation of labels against ground truth, or by cross-validation of the seeds."""

from typing import Any, Unpack

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.signatures import expand_keywords
from measureprop.evaluation.evaluation import Evaluation
from measureprop.evaluation.label_file import is_label_file, score_label_file
from measureprop.evaluation.result_scoring import cross_validate, score_result
from measureprop.evaluation.source import open_source, reject_unused_options
from measureprop.problem.keywords import ScoringKeywords


@expand_keywords
def evaluate(
    source: Any,
    truth: Any = None,
    *,
    seeds: Any = None,
    folds: int | None = None,
    holdout: float | None = None,
    random_state: int = 0,
    **options: Unpack[ScoringKeywords],
) -> Evaluation:
    """Score labels on nodes that were not seeds. A node without a label counts as incorrect.

    Parameters
    ----------
    source : Result, run directory, label file, or graph
        A graph needs `seeds`, and is solved with the `options` of `propagate`.
    truth : optional
        True labels in any form that `seeds` accepts, or one label for each of ``result.ids``, with
        None or -1 for unknown. If omitted, the seeds are cross-validated, with one solve per fold.
    folds : int, default 5
        The number of cross-validation folds.
    holdout : float, optional
        Hold out this fraction of the seeds once, instead of using `folds`.
    random_state : int
        Determines the assignment of seeds to folds.

    Examples
    --------
    >>> edges, seeds = [("a", "b"), ("b", "c"), ("c", "d")], {"a": "cat", "d": "dog"}
    >>> evaluate(edges, {"a": "cat", "b": "cat", "c": "cat"}, seeds=seeds).accuracy
    0.5
    """
    check_truth_options(truth, folds, holdout)
    if truth is not None and is_label_file(source, seeds):
        node_type = options.pop("output_node_type", None)
        reject_unused_options(options, "A label file is scored without a solve")
        with track_phase("evaluate"):
            return score_label_file(source, truth, seeds, options.get("seed_options"), node_type)
    run = open_source(source, seeds, options)
    run.require_classes("evaluate")
    if truth is None:
        return cross_validate(run, folds, holdout, random_state)
    return score_result(run.get_result(), truth, options.get("seed_options"))


def check_truth_options(truth: Any, folds: int | None, holdout: float | None) -> None:
    if truth is not None and (folds is not None or holdout is not None):
        raise InputError(
            f"With {name_option('truth')}, no seeds are held out. Omit either {name_option('truth')}, or "
            f"{name_option('folds')} and {name_option('holdout')}."
        )
