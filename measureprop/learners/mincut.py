"""The randomized minimum cut as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from measureprop.core.errors import InputError
from measureprop.decision.base import INFERRED, SEED, STATUSES, UNDECIDED, UNREACHABLE
from measureprop.learners.induction import InductiveClassifier, decode_classes
from measureprop.learners.validation import as_integer_seed
from measureprop.methods.mincut.matrix import assemble_matrix
from measureprop.methods.mincut.voting import CutOptions, Votes, vote_minimum_cuts
from measureprop.neighbors.graphs import VectorGraphIndex
from measureprop.neighbors.options import KINDS, NeighborOptions
from measureprop.neighbors.scores import compute_top_score_and_margin
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.options import BuildOptions


class RandomizedMincut(InductiveClassifier):
    """Semi-supervised classification by a vote of minimum cuts of a graph with jittered weights.

    Multiclass problems use one-vs-rest. ``noise=0`` gives the plain minimum cut.

    Parameters
    ----------
    graph : {"mst", "knn", "mutual", "radius", "precomputed"}
        The graph to build over the rows of `X`. With "precomputed", `X` is an (n, n) matrix of
        weights, and `predict` takes each new point's weights to the n fitted ones.
    n_cuts : int
        The number of cuts per class.
    noise : float, optional
        Each weight is multiplied by ``exp(noise · z)``, with ``z`` standard normal. The default is
        0.5 on a tree and 4 on any other graph.
    min_balance : float
        Discard a cut that leaves less than this fraction of a component on either side, unless all do.
        With m classes, the single-class side needs only ``2 / m`` times this.
    n_neighbors, metric, weights, radius
        As for `neighbor_graph`.
    random_state : int, RandomState or None

    Attributes
    ----------
    classes_ : (m,) array
    transduction_ : (n,) array
        Each point's class. One that is undecided or unreachable has -1 (None if -1 is a class).
    status_ : (n,) "seed", "inferred", "undecided" or "unreachable"
    label_distributions_ : (n, m) each class's fraction of the votes
    margin_ : (n,) the largest vote fraction minus the second largest
    n_kept_ : (m,) the number of cuts retained for each class

    Examples
    --------
    >>> X = [[0], [1], [2], [10], [11], [12]]
    >>> RandomizedMincut().fit(X, [0, -1, -1, -1, -1, 1]).transduction_
    array([0, 0, 0, 1, 1, 1])
    """

    def __init__(
        self,
        graph: str = "mst",
        *,
        n_cuts: int = 100,
        noise: float | None = None,
        min_balance: float = 0.05,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        weights: str = "gaussian",
        radius: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.graph = graph
        self.n_cuts = n_cuts
        self.noise = noise
        self.min_balance = min_balance
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights
        self.radius = radius
        self.random_state = random_state

    def fit(self, X: Any, y: Any, client: Any = None) -> Self:
        """Label the rows of `X` whose `y` is -1, None or NaN. The cuts run on a dask `client`, if given."""
        if not isinstance(self.graph, str) or self.graph not in (*KINDS, "precomputed"):
            raise InputError(f"The graph must be one of {', '.join(KINDS)} or precomputed (given as X).")
        options = CutOptions(self.n_cuts, self.noise, self.min_balance, as_integer_seed(self.random_state))
        X, rows, codes = self._encode_labels(X, y, allow_signed_labels=True)
        labels = np.full(X.shape[0], -1)
        labels[rows] = codes
        if self.graph == "precomputed":
            self._index, matrix = None, assemble_matrix(build_from_matrix(X, BuildOptions(ordering="none")))
        else:
            neighbor_options = NeighborOptions(
                self.graph, self.n_neighbors, self.metric, self.weights, radius=self.radius
            )
            self._index = VectorGraphIndex(X, neighbor_options)
            matrix = self._index.build_graph()
        self._decide_labels(vote_minimum_cuts(matrix, labels, len(self.classes_), options, client), rows)
        return self

    def _get_precomputed_flags(self) -> tuple[bool, bool]:
        return self.graph == "precomputed", self.metric == "precomputed"

    def _decide_labels(self, votes: Votes, seed_rows: np.ndarray) -> None:
        self.margin_ = compute_top_score_and_margin(votes.fractions)[1] * votes.reached
        status = np.select([~votes.reached, self.margin_ < 1e-12], [UNREACHABLE, UNDECIDED], INFERRED)
        status[seed_rows] = SEED
        self.label_distributions_ = votes.fractions
        self._reachable_mask = votes.reached
        self.n_kept_ = votes.n_balanced
        self.status_ = np.array(STATUSES)[status]
        class_indices = np.where(np.isin(status, [SEED, INFERRED]), votes.fractions.argmax(axis=1), -1)
        self.transduction_ = decode_classes(class_indices, self.classes_)
