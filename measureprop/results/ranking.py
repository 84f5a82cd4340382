"""`Ranking`, the return value of `rank`."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np

from measureprop.core.signatures import expand_keywords
from measureprop.core.validation import check_count
from measureprop.decision.output import OutputOptions
from measureprop.problem.keywords import RankingUpdateKeywords
from measureprop.results.ranking_table import iter_ranking_batches, read_ranking_scores, select_new_top_rows
from measureprop.results.result import Result
from measureprop.results.tabular import TabularOutput


class Ranking(TabularOutput):
    """Every node's score for its proximity to the seeds of each class.

    The table has the columns ``id, score, rank, status``, then ``node_type`` for a typed graph and ``label``
    for several classes. It is sorted by class and descending score. Only ``inferred`` rows have a rank.

    Attributes
    ----------
    classes : (m,) array
    converged, n_iter, history, summary
        As in a `Result`. ``summary["parameters"]`` has the damping and the degree power.
    recall : dict
        For each ``k``, the fraction of held-out seeds that ranked in the top ``k``. It is empty if no seed
        was held out.
    """

    def __init__(self, result: Result) -> None:
        self.result, self.problem, self.graph, self.classes = (
            result,
            result.problem,
            result.graph,
            result.classes,
        )
        self.converged, self.n_iter = result.converged, result.n_iter
        self.summary, self.history = result.summary, result.history
        self.recall = {row["top"]: row["recall"] for row in self.summary["seeds"].get("recall", [])}

    @property
    def ids(self) -> np.ndarray:
        """(n,) each node's id, in input order."""
        return self.result.ids

    @property
    def node_types(self) -> np.ndarray | None:
        """(n,) each node's type, or None if the graph is untyped."""
        return self.result.node_types

    @property
    def status(self) -> np.ndarray:
        """(n,) "seed", "inferred", "undecided" (a score too small to compute) or "unreachable"."""
        return self.result.status

    @cached_property
    def scores(self) -> np.ndarray:
        """(n,) each node's score in input order, or (n, m) for several classes."""
        scores = self.result.assemble_dense(partial(read_ranking_scores, self.result))
        return scores[:, 0] if len(self.classes) == 1 else scores

    @cached_property
    def changes(self) -> Any:
        """After `update`, a `pyarrow.Table` of the rows that entered the run's ``top``, or the top 1,000."""
        return select_new_top_rows(self.result)

    def top(self, k: int) -> Any:
        """Return a `pyarrow.Table` of each class's `k` best nodes that are not its seeds."""
        return self.to_arrow(top=check_count("k", k))

    @expand_keywords
    def update(self, more_seeds: Any = None, **options: Unpack[RankingUpdateKeywords]) -> "Ranking":
        """Return a new ranking with this one's parameters. It takes the arguments of `Result.update`."""
        return Ranking(self.result.update(more_seeds, **options))

    def _iter_batches(self, output: OutputOptions) -> Iterator[Any]:
        return iter_ranking_batches(self.result, output)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {name}" for name, count in self.summary["status"].items() if count)
        return f"<Ranking: {counts}; {'converged' if self.converged else 'not converged'}>"


def wrap_result(result: Result) -> Result | Ranking:
    """Return the public object of a run's `result`."""
    return Ranking(result) if result.problem.is_ranking else result
