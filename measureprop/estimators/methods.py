"""One estimator per method, whose parameters are the graph's options and the method's."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

from measureprop.core.errors import InputError
from measureprop.estimators.base import GraphClassifier
from measureprop.learners.validation import as_integer_seed
from measureprop.neighbors.options import NeighborOptions
from measureprop.problem.seeds import parse_class_fractions


@dataclass(kw_only=True, repr=False, eq=False)
class _MethodClassifier(GraphClassifier):
    n_neighbors: int = 10
    metric: str = "euclidean"
    kind: str = "knn"
    weights: str = "gaussian"
    width: float | None = None
    radius: float | None = None
    search: str = "auto"
    recall: float = 0.95
    random_state: int | None = 0
    affinity: str = "neighbors"
    n_jobs: int | None = None

    tol: float | None = None
    max_iter: int | None = None
    priors: Any = None
    rule: str | None = None

    def _get_neighbor_options(self, n_rows: int) -> NeighborOptions | None:
        if self.affinity not in ("neighbors", "precomputed"):
            raise InputError(f"affinity must be 'neighbors' or 'precomputed', not {self.affinity!r}.")
        if self.affinity == "precomputed":
            return None
        options = {field.name: getattr(self, field.name) for field in fields(NeighborOptions)}
        options["random_state"] = as_integer_seed(self.random_state)
        return NeighborOptions(**options)

    def _get_solver_options(self) -> dict[str, Any]:
        graph_parameters = {
            "affinity",
            "n_jobs",
            "use_features",
            *(field.name for field in fields(NeighborOptions)),
        }
        options = {name: value for name, value in self.get_params().items() if name not in graph_parameters}
        for name in options.keys() & {"priors", "p0"}:
            if isinstance(options[name], Mapping):
                options[name] = parse_class_fractions(options[name], name, self.classes_, None)  # type: ignore[arg-type]
        return options

    def _get_precomputed_flags(self) -> tuple[bool, bool]:
        return self.affinity == "precomputed", self.metric == "precomputed"


@dataclass(kw_only=True, repr=False, eq=False)
class MeasurePropagation(_MethodClassifier):
    """Measure propagation on a graph of neighbors. See `GraphClassifier` for what `fit` sets.

    Parameters
    ----------
    n_neighbors, metric, kind, weights, width, radius, search, recall, random_state
        The graph, as for `neighbor_graph`.
    affinity : {"neighbors", "precomputed"}
        With "precomputed", a row of `X`, dense or sparse, holds its weights to the fitted rows.
    mu, nu, alpha, tol, max_iter, priors, p0, rule
        As for `propagate`; None takes its default.
    use_features : bool, default True
        Whether the rule "auto" also uses the rows of `X` as node features.
    n_jobs : int, optional
        The thread count. The default is all cores.

    Examples
    --------
    >>> model = MeasurePropagation().fit([[0], [10], [100], [110]], [7, -1, 9, -1])
    >>> model.transduction_.tolist(), model.predict([[20]]).tolist()
    ([7, 7, 9, 9], [7])
    """

    _method: ClassVar[str] = "measure"

    mu: float | None = None
    nu: float | None = None
    alpha: float | None = None
    p0: Any = None
    use_features: bool = True

    def _uses_features(self) -> bool:
        return self.use_features


@dataclass(kw_only=True, repr=False, eq=False)
class SquaredLossPropagation(_MethodClassifier):
    """The paper's SQ-Loss-I. The parameters are those of `MeasurePropagation`, without `alpha`, `p0`
    and `use_features`."""

    _method: ClassVar[str] = "squared"

    mu: float | None = None
    nu: float | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class HarmonicFunction(_MethodClassifier):
    """Gaussian fields, with the labels fixed. The graph's parameters are those of `MeasurePropagation`."""

    _method: ClassVar[str] = "harmonic"


@dataclass(kw_only=True, repr=False, eq=False)
class PoissonLearning(_MethodClassifier):
    """Poisson learning. The graph's parameters are those of `MeasurePropagation`."""

    _method: ClassVar[str] = "poisson"


@dataclass(kw_only=True, repr=False, eq=False)
class ModifiedAdsorption(_MethodClassifier):
    """Modified Adsorption, with the graph's parameters of `MeasurePropagation`."""

    _method: ClassVar[str] = "adsorption"

    mu1: float | None = None
    mu2: float | None = None
    mu3: float | None = None
    beta: float | None = None
