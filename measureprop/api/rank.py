"""The public call `rank`."""

import warnings
from typing import Any, Unpack

from measureprop.core.errors import ConvergenceWarning
from measureprop.core.messages import Message, name_option
from measureprop.core.progress import collect_phase_times
from measureprop.core.signatures import expand_keywords
from measureprop.core.threads import use_threads
from measureprop.model_selection.ranking import validate_ranking
from measureprop.problem.keywords import FilePath, RankKeywords
from measureprop.problem.ranking import build_ranking_problem
from measureprop.results.ranking import Ranking
from measureprop.runs.directory import RunDirectory
from measureprop.runs.execute import execute_problem


@expand_keywords
def rank(
    graph: Any,
    seeds: Any,
    *,
    damping: float | None = None,
    degree_power: float | None = None,
    validate: bool = True,
    top: int | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    client: Any = None,
    memory: int | str | None = None,
    run_dir: FilePath | None = None,
    threads: int | None = None,
    **options: Unpack[RankKeywords],
) -> Ranking:
    """Rank the nodes of a graph by their personalized PageRank from the seeds, divided by their degree.

    Parameters
    ----------
    graph
        An undirected graph, in any form that `propagate` accepts.
    seeds : ids, ``{id: weight}``, ``{id: label}``, ``{id: {label: weight}}``, table or path
        The known cases. Each class gets its own ranking. A number in a mapping is a weight.
    damping : float, optional
        The probability that the walk continues, rather than restarting at a seed. It is 0.95 unless
        held-out seeds favor another value.
    degree_power : float, optional
        The power of the weighted degree that divides PageRank, from 0 to 1. It is 1 unless held-out seeds
        favor another value.
    validate : bool, default True
        Hold out seeds, to report recall and to choose the parameters that are not specified.
    top : int, optional
        Limit the table to each class's `top` best nodes that are not seeds.
    tol : float, default 1e-5
        Stop at this relative residual, once the scores of the top 100,000 nodes, or of `top`, have converged.
    max_iter, client, memory, run_dir, threads
        As for `propagate`.
    **options
        ``node_features`` and ``feature_weight``; ``output_node_type``; ``top_class``, ``carry``,
        ``carry_from`` and ``carry_id_column``; ``output_path``; ``ids``, ``edge_weight``,
        ``edge_options`` and ``seed_options``; and the options of `build`.

    Examples
    --------
    >>> ranking = rank([("a", "b"), ("b", "c"), ("c", "d")], ["a"])
    >>> ranking.top(2)["id"].to_pylist()
    ['b', 'c']
    """
    values: dict[str, Any] = dict(
        options, damping=damping, degree_power=degree_power, top=top, tol=tol, max_iter=max_iter
    )
    specified = {name: value for name, value in values.items() if value is not None}
    if run_dir is not None:
        RunDirectory(run_dir).check_usable()
    with use_threads(threads), collect_phase_times():
        problem = build_ranking_problem(graph, seeds, memory=memory, client=client, **specified)
        if validate:
            problem = validate_ranking(problem, specified.keys(), memory, client)
        result = execute_problem(problem, memory=memory, client=client, run_dir=run_dir)
    if not result.converged:
        message = (
            f"rank stopped after {result.n_iter:,} iterations without converging. Raise "
            f"{name_option('max_iter')} or {name_option('tol')}."
        )
        warnings.warn(Message(message), ConvergenceWarning, stacklevel=2)
    return Ranking(result)
