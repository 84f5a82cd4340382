"""The public call `propagate`."""

import warnings
from typing import Any, Unpack

from measureprop.api.prepare import prepare_problem
from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.core.errors import ConvergenceWarning
from measureprop.core.messages import Message, name_option
from measureprop.core.progress import collect_phase_times
from measureprop.core.signals import exit_on_termination
from measureprop.core.signatures import expand_keywords
from measureprop.core.threads import use_threads
from measureprop.problem.keywords import FilePath, PropagateKeywords
from measureprop.results.result import Result
from measureprop.runs.directory import RunDirectory
from measureprop.runs.execute import execute_problem


@expand_keywords
def propagate(
    graph: Any,
    seeds: Any,
    method: str = "measure",
    *,
    client: Any = None,
    memory: int | str | None = None,
    run_dir: FilePath | None = None,
    output_path: FilePath | None = None,
    threads: int | None = None,
    **options: Unpack[PropagateKeywords],
) -> Result:
    """Label every node of a graph from a few labelled ones.

    Parameters
    ----------
    graph : matrix, (2, E) edge index, edge table, networkx or igraph graph, path, Vectors or Graph
        A path names an edge file, a glob of them, or a store made by `build`.
    seeds : ``{id: label}``, ``{id: {label: weight}}``, table, path, label vector or label matrix
        A label vector has -1 or NaN, and a label matrix a row of zeros, for a node without a label.
    ids : sequence, optional
        The id of each row of a matrix or an edge index. The default is the row number.
    edge_weight : (E,) array, optional
        The weights of an edge index.
    method : str
        "measure" (measure propagation), another of ``docs/methods.md``, or "auto" to choose by
        cross-validation. An option that the method does not use is an error.
    mu, nu, alpha : float, optional
        The paper's weights of the edges, of the prior `p0`, and of each node's self-loop. The defaults
        depend on the mean degree, so that the result is invariant to scaling all weights.
    tol : float, default 1e-3
        Stop once the objective is certified to be within this fraction of its optimum.
    max_iter : int, default 5000
        The iteration limit. Reaching it gives ``converged=False`` and a `ConvergenceWarning`.
    priors : ``{label: fraction}``, sequence, "seeds" or "uniform", optional
        The expected class fractions. The decision rule is adjusted to predict them.
    p0 : ``{label: fraction}``, (m,) or (n, m) array, optional
        The prior distribution that `nu` weights; uniform by default.
    node_features : array, sparse matrix, table with ids, path or False, optional
        Features for the default rule. Nodes may lack a row. A graph of `Vectors` uses those vectors,
        unless this is False.
    accelerate : bool, default True
        False gives the paper's plain iteration.
    client : dask.distributed.Client, optional
        Run on its workers.
    memory : int or str, optional
        A budget such as "8GB", the interpreter included. The default is most of the free memory.
    run_dir : path, optional
        The directory for checkpoints and the result.
    threads : int, optional
        The default is every core.
    output_path : path, optional
        The default path of `Result.write`, which `run_dir` records.
    **options
        The other options of the method, the decision, the graph and the table; see ``docs/api.md``.

    Examples
    --------
    >>> result = propagate([("a", "b"), ("b", "c"), ("c", "d")], {"a": "cat", "d": "dog"})
    >>> result.labels.tolist()
    ['cat', 'cat', 'dog', 'dog']
    """
    if run_dir is not None:
        RunDirectory(run_dir).check_usable()
    with use_threads(threads), collect_phase_times(), exit_on_termination(), keep_cluster_active(client):
        problem = prepare_problem(
            graph, seeds, method, memory=memory, client=client, output_path=output_path, **options
        )
        result = execute_problem(problem, memory=memory, client=client, run_dir=run_dir)
    if not result.converged:
        warnings.warn(
            Message(
                f"{method} stopped after {result.n_iter:,} iterations without converging (bound "
                f"{result.bound:.3g}, objective {result.objective:.3g}). Raise {name_option('max_iter')} or "
                f"{name_option('tol')}."
            ),
            ConvergenceWarning,
            stacklevel=2,
        )
    return result
