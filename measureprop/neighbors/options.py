"""Options for building a graph from vectors."""

from dataclasses import dataclass

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.validation import check_count, check_number

KINDS = ("knn", "mutual", "radius", "mst")
METRICS = ("euclidean", "cosine", "precomputed")
WEIGHTS = ("gaussian", "cosine", "unit")
SEARCHES = ("auto", "exact", "approximate")


@dataclass(frozen=True)
class NeighborOptions:
    """The validated options of `neighbor_graph`. The field names are stored keys."""

    kind: str = "knn"
    n_neighbors: int = 10
    metric: str = "euclidean"
    weights: str = "gaussian"
    width: float | None = None
    radius: float | None = None
    search: str = "auto"
    recall: float = 0.95
    random_state: int = 0

    def __post_init__(self) -> None:
        for name, choices in ("kind", KINDS), ("metric", METRICS), ("weights", WEIGHTS), ("search", SEARCHES):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"Unknown {name_option(name)} {getattr(self, name)!r}. Choose from {', '.join(choices)}."
                )
        checked = {
            "n_neighbors": check_count("n_neighbors", self.n_neighbors),
            "random_state": check_count("random_state", self.random_state, 0, 2**63 - 1),
            "recall": check_number("recall", self.recall, maximum=1, exclude_minimum=True),
        }
        for name, value in ("width", self.width), ("radius", self.radius):
            if value is not None:
                checked[name] = check_number(name, value, exclude_minimum=True)
        vars(self).update(checked)  # Built-in numbers, so that they are JSON-serializable.
        if self.weights == "cosine" and self.metric == "euclidean":
            raise InputError(
                f"Cosine weights require cosine distances. Pass {name_option('metric', 'cosine')}."
            )
        if self.width is not None and self.weights != "gaussian":
            raise InputError(
                f"{name_option('width')} applies only to Gaussian weights, not {self.weights} weights. Omit "
                "it."
            )
        if self.radius is not None and self.kind != "radius":
            raise InputError(
                f"{name_option('radius')} applies only to a radius graph, not {self.kind}. Pass "
                f"{name_option('kind', 'radius')}."
            )
