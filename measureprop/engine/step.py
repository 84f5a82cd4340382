"""Steps: the kernels that methods pass to a sweep.

A step is written for one *tile* of nodes, with the lane-wise functions of `jit.simd`. Its first
parameter, ``m``, is the class count. Every other parameter is a tile, whose annotation gives its role::

    @step
    def smooth_field(m: int, neighbor_sum: NeighborSum, degree: In, rate: In, f: InOut, change: Sum) -> None:
        total = zeros_like(neighbor_sum)
        for y in range(m):
            delta = rate * (neighbor_sum[y] / degree - f[y])
            f[y] += delta
            total += delta * delta
        change[0] = total

    sums = engine.run_sweep(smooth_field, gather="g", rate=0.5)      # sums["change"]

A parameter is bound to the keyword of the same name: a number, a vector with one number per class, or the
name of a field. Without a keyword it is bound to the field of the same name.

With `FoldedSeeds` the step is called once per fold, with that fold's columns of each tile. A tile of
one column is shared by the folds, and a `Sum` is over all of them.
"""

import enum
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.engine.edges import Edges

MAX_TILES = 20


class Role(enum.Enum):
    """How a sweep treats a step's parameter. See the annotations below."""

    NEIGHBOR_SUM, IN, OUT, IN_OUT, SCRATCH, SEED_MASS, SEED_WEIGHT, SUM, CLASS_SUMS = range(9)


NeighborSum = Annotated[Any, Role.NEIGHBOR_SUM]  # Σ_j w_ij g_j for the gathered field g. May be overwritten.
In = Annotated[Any, Role.IN]  # A copy. May be overwritten, unless it is a constant or has one column.
Out = Annotated[Any, Role.OUT]
InOut = Annotated[Any, Role.IN_OUT]
Scratch = Annotated[Any, Role.SCRATCH]  # m columns of temporary storage.
SeedMass = Annotated[Any, Role.SEED_MASS]  # δ_i r_i, m columns.
SeedWeight = Annotated[Any, Role.SEED_WEIGHT]  # δ_i.
Sum = Annotated[Any, Role.SUM]  # One column, summed over all nodes in float64.
ClassSums = Annotated[Any, Role.CLASS_SUMS]  # m columns, each summed over all nodes.


class Step:
    """A tile function and the roles of its parameters. The executor compiles it."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function, self.__module__ = function, function.__module__
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
        self.roles: dict[str, Role] = {
            parameter.name: get_args(parameter.annotation)[1] for parameter in parameters
        }
        if len(self.roles) > MAX_TILES:
            raise TypeError(f"{function.__name__} has {len(self.roles)} tiles; the maximum is {MAX_TILES}.")

    def __reduce__(self) -> str:
        # Workers import a step by name, so that they compile it once.
        return self.function.__name__


def step(function: Callable[..., None]) -> Step:
    """Mark a module-level function as a step."""
    return Step(function)


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows of a shard, from node `start`. The column indices of `edges` index `gathered`."""

    start: int
    edges: Edges
    gathered: np.ndarray
    seeds: Seeds
    fields: dict[str, np.ndarray]


@dataclass(frozen=True)
class RowStep:
    """A step that iterates over the edges itself, for fields whose columns are not classes.

    The module-level ``function(block: RowBlock, **keywords)`` returns one number for each name in `sums`.
    """

    function: Callable[..., Sequence[float]]
    sums: tuple[str, ...]
