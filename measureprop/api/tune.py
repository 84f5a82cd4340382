"""The public call that selects a method and its parameters."""

from typing import Any, Unpack

from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.core.errors import InputError
from measureprop.core.signatures import expand_keywords
from measureprop.core.threads import use_threads
from measureprop.core.validation import check_count
from measureprop.model_selection.search import DEFAULT_FOLD_COUNT, Tuning, search_grid
from measureprop.problem.keywords import TuneKeywords


@expand_keywords
def tune(
    graph: Any,
    seeds: Any,
    method: str = "auto",
    *,
    folds: int = DEFAULT_FOLD_COUNT,
    **options: Unpack[TuneKeywords],
) -> Tuning:
    """Cross-validate methods, mu, nu, degree normalization and, for vectors, the neighbor count.

    The defaults are retained unless a setting outperforms them by 2.5 standard errors.

    Parameters
    ----------
    graph, seeds, **options
        As for `propagate`. With a ``client``, each setting on a small graph is one task.
    method : {"auto", "measure"}
        "measure" tries no other method.
    folds : int, default 5

    Examples
    --------
    >>> path = [(i, i + 1) for i in range(20)]
    >>> tune(path, {0: "a", 2: "a", 18: "b", 20: "b"}).params
    {'method': 'measure'}
    """
    if method not in ("auto", "measure"):
        raise InputError(f"tune takes the method auto or measure, not {method!r}.")
    fold_count = check_count("folds", folds, 2, 100)
    with use_threads(options.pop("threads", None)), keep_cluster_active(options.get("client")):
        tuning = search_grid(graph, seeds, dict(options), fold_count, measure_only=method == "measure")[0]
    if not tuning.settings:
        raise InputError("Cross-validation needs a class with two seeds in one component. Add seeds.")
    return tuning
