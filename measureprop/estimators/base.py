"""The base class of the scikit-learn estimators that run a propagation method."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import exceptions

from measureprop.core import errors
from measureprop.core.threads import get_thread_count, use_threads
from measureprop.decision.base import UNREACHABLE
from measureprop.learners.induction import InductiveClassifier, decode_classes
from measureprop.learners.validation import check_features
from measureprop.neighbors.graphs import VectorGraphIndex
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import as_sparse
from measureprop.problem.builder import build_problem
from measureprop.problem.node_features import attach_features
from measureprop.results.induction import InductiveScores
from measureprop.results.result import Result
from measureprop.runs.execute import execute_problem


class EstimatorConvergenceWarning(errors.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches a warning filter on either library's `ConvergenceWarning`."""


class GraphClassifier(InductiveClassifier, ABC):
    """A semi-supervised classifier that propagates labels over a graph of the rows of `X`.

    In `y`, -1, None and NaN mark the unlabeled rows.

    Attributes
    ----------
    classes_ : (m,) array
    transduction_ : (n,) array
        Each fitted row's label, or -1 if its status is "undecided" or "unreachable".
    label_distributions_ : (n, m) array
        Each fitted row's class scores. Rows sum to 1.
    status_ : (n,) array
        "seed", "inferred", "undecided" or "unreachable".
    n_iter_, converged_
    summary_ : dict
        As `Result.summary`. Its ``["graph"]["vectors"]`` gives the recall of the search.
    """

    _method: ClassVar[str]
    n_jobs: int | None

    @abstractmethod
    def _get_neighbor_options(self, n_rows: int) -> NeighborOptions | None:
        """Return the graph's options, or None if `_compute_affinities` provides the weights."""

    @abstractmethod
    def _get_solver_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `propagate`, with classes encoded as indices."""

    def _read_result(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's scores, and its class index or -1."""
        return result.scores.astype(np.float64), result.get_column("label")

    def fit(self, X: Any, y: Any) -> Self:
        """Build the graph of `X`, (n, d) dense or sparse, and propagate the labels `y`, (n,), over it."""
        X, rows, codes = self._encode_labels(X, y, allow_signed_labels=False)
        self.X_ = X
        with use_threads(self._get_thread_count()):
            options = self._get_neighbor_options(X.shape[0])
            self._index = None if options is None else VectorGraphIndex(X, options)
            if self._index is None:
                graph = as_sparse(self._compute_affinities(X, fitting=True))
                if graph.shape != (X.shape[0], X.shape[0]):
                    raise errors.InputError(
                        f"The affinities of the rows of X must be square, not {graph.shape}."
                    )
            else:
                graph = self._index.build_graph()
            seeds = dict(zip(rows.tolist(), codes.tolist(), strict=True))
            problem = build_problem(graph, seeds, self._method, **self._get_solver_options())
            has_vectors = options is not None and options.metric != "precomputed"
            if self._uses_features() and has_vectors and problem.rule.is_learned(problem.method):
                problem = attach_features(problem, X, None)
            result = execute_problem(problem)
        self._inductive = None if problem.features is None else InductiveScores.from_result(result)
        scores, class_indices = self._read_result(result)
        self.label_distributions_ = scores / scores.sum(axis=1, keepdims=True)
        self.transduction_, self.status_ = decode_classes(class_indices, self.classes_), result.status
        self.n_iter_, self.converged_, self.summary_ = result.n_iter, result.converged, result.summary
        self._reachable_mask = result.get_column("status") != UNREACHABLE
        if self._index is not None:
            self.summary_["graph"]["vectors"] = self._index.report
        if not result.converged:
            message = f"No convergence after {result.n_iter:,} iterations. Increase max_iter or tol."
            warnings.warn(message, EstimatorConvergenceWarning, stacklevel=2)
        if unreachable_count := np.count_nonzero(~self._reachable_mask):
            message = f"{unreachable_count:,} of the rows are unreachable from any label, and get -1."
            warnings.warn(f"{message} Label some of them, or increase n_neighbors.", stacklevel=2)
        return self

    def _average_scores(self, X: Any) -> np.ndarray:
        with use_threads(self._get_thread_count()):
            means = super()._average_scores(X)
        if self._inductive is None:
            return means
        return self._inductive.add_own_evidence(means, check_features(self, X, reset=False))

    def _get_neighbor_scores(self) -> np.ndarray:
        return self.label_distributions_ if self._inductive is None else self._inductive.scores

    def _uses_features(self) -> bool:
        """Return whether the rows of `X` are node features too."""
        return False

    def _get_thread_count(self) -> int | None:
        """Interpret `n_jobs` as joblib does, except that None means all cores."""
        return self.n_jobs if (self.n_jobs or 0) >= 0 else max(get_thread_count() + 1 + (self.n_jobs or 0), 1)
