"""The interface of a method: its options, its declared capabilities, and the calls that the solver makes."""

import dataclasses
import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.engine.engine import Engine

DISTRIBUTIONS_FIELD = "p"  # The field to which a method writes its output.

_DEFERRED_OPTIONS = ("p0", "start_from")  # Set once the graph and the classes are known.


class ScoreFormat(enum.Enum):
    """What a row of `DISTRIBUTIONS_FIELD` holds."""

    DENSE = enum.auto()  # A distribution, with signal only for the classes seeded in the node's component.
    NODE_PRIOR = enum.auto()  # A distribution with signal for every class.
    TOP_K = enum.auto()  # A packed row of the top classes.
    REAL_VALUED = enum.auto()  # The weights of the minimum target and of the maximum target.
    RANKING = enum.auto()  # An independent, non-negative score per class.


@dataclass(frozen=True)
class Capabilities:
    """What a method supports, whatever its options."""

    directed: bool = False
    in_memory: bool = False  # It needs the graph in one process, and has no checkpoints and no `tol`.


@dataclass(frozen=True)
class IterationResult:
    """The outcome of one iteration. The method has converged once ``bound <= target``."""

    objective: float
    bound: float
    target: float
    final: bool = False  # Further iterations would not lower `bound`.


@dataclass(kw_only=True)
class SolverState:
    """All that the next iteration needs besides the saved fields. Each family of methods extends it."""

    parameters: dict[str, Any]  # The resolved options, for the summary.
    resolution: float  # The relative difference below which two scores tie.
    certified: bool = True  # Whether `IterationResult.bound` is a proven bound.
    restores_ties: bool = False  # Whether the solver has lowered tol, after `Method.may_break_ties`.


StateT = TypeVar("StateT", bound=SolverState)


class Method(ABC, Generic[StateT]):
    """An algorithm that labels a graph. Subclasses are frozen dataclasses whose fields are its options."""

    name: ClassVar[str]
    capabilities: ClassVar[Capabilities] = Capabilities()

    # The options that other layers read, with their values for a method that does not declare them.
    tol: float
    accelerate: bool = True
    keep: int | None = None
    p0: np.ndarray | NodeValues | None = None
    real_valued: bool = False
    rule: str = "mass"
    start_from: NodeValues | None = None

    @classmethod
    def get_option_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Method":
        """Create the method from the user's `options`. ``p0`` and ``start_from`` are accepted but not set."""
        names = cls.get_option_names()
        if unused := sorted(options.keys() - set(names)):
            raise InputError(
                f"The method {cls.name} does not use {', '.join(map(name_option, unused))}. It takes "
                f"{', '.join(map(name_option, names))}."
            )
        return cls(**{name: value for name, value in options.items() if name not in _DEFERRED_OPTIONS})

    def replace_options(self, **options: Any) -> Self:
        return dataclasses.replace(self, **options)  # type: ignore[type-var]

    @property
    def supports_folds(self) -> bool:
        """Whether it can solve `FoldedSeeds`. A prior is defined for the columns of a single fold."""
        return self.p0 is None

    @property
    def score_format(self) -> ScoreFormat:
        if self.real_valued:
            return ScoreFormat.REAL_VALUED
        if self.keep is not None:
            return ScoreFormat.TOP_K
        return ScoreFormat.NODE_PRIOR if isinstance(self.p0, NodeValues) else ScoreFormat.DENSE

    def adapt_to_memory(
        self, n_nodes: int, n_classes: int, min_keep: int, fits_in_memory: Callable[[int], bool]
    ) -> "Method":
        """Return this method, or its top-k approximation if `fits_in_memory` rejects its fields' bytes."""
        return self

    def check_graph(self, graph: Graph) -> None:
        """Raise `InputError` if `capabilities` exclude `graph`."""
        if graph.directed and not self.capabilities.directed:
            raise InputError(
                f"The method {self.name} needs an undirected graph. Read or build the graph without "
                f"{name_option('directed')}, or use the method measure."
            )

    @abstractmethod
    def initialize_state(self, engine: Engine) -> StateT:
        """Allocate and fill the fields, and return the state before the first iteration."""

    @abstractmethod
    def run_iteration(self, engine: Engine, state: StateT) -> IterationResult:
        """Run one iteration, and update `state` in place."""

    @abstractmethod
    def write_distributions(self, engine: Engine, state: StateT) -> None:
        """Write `DISTRIBUTIONS_FIELD` and ``state.resolution``. Iteration can continue afterwards."""

    @abstractmethod
    def update_seeds(self, engine: Engine, state: StateT) -> None:
        """Prepare to continue from the current fields, after ``engine.seeds`` has changed."""

    def may_break_ties(self, engine: Engine, state: StateT) -> bool:
        """Return whether the converged scores may differ, by the solver's error, where the optimum ties."""
        return False

    def finalize_fields(self, engine: Engine, state: StateT) -> None:
        """Call `write_distributions`, and free the other fields."""
        self.write_distributions(engine, state)
        output = {DISTRIBUTIONS_FIELD: engine.fields[DISTRIBUTIONS_FIELD]}
        engine.allocate_fields(output, keep=[DISTRIBUTIONS_FIELD])
