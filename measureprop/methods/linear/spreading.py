"""Label spreading (Zhou, Bousquet, Lal, Weston and Schölkopf, 2004).

It solves ``(I − α D^-½ W D^-½) F = (1 − α) R``. The unknown here is ``X = D^-½ F``, for which that
is ``(D − α W) X = (1 − α) D^½ R``; the rows of ``X`` and ``F`` give the same distributions.
"""

from dataclasses import dataclass

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.step import In, NeighborSum, Out, SeedMass, step
from measureprop.jit.simd import maximum, sqrt, where_positive
from measureprop.methods.linear.conjugate_gradient import MIN_DIAGONAL, LinearMethod, LinearState


@step
def write_degree_diagonal(m: int, neighbor_sum: NeighborSum, diagonal: Out) -> None:
    """Write the degree, or 1 for an isolated node."""
    diagonal[0] = where_positive(neighbor_sum, maximum(neighbor_sum, MIN_DIAGONAL), 1.0)


@step
def _write_right_hand_side(m: int, r: SeedMass, diagonal: In, seed_fraction: In, residual: Out) -> None:
    weight = seed_fraction * sqrt(diagonal)
    for y in range(m):
        residual[y] = weight * r[y]


@dataclass(frozen=True, eq=False)
class SpreadingMethod(LinearMethod):
    """`alpha` is scikit-learn's: the fraction of a node's scores that comes from its neighbors."""

    name = "spreading"

    alpha: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        if check_number("alpha", self.alpha, exclude_minimum=True) >= 1:
            raise InputError(
                f"For the method spreading, {name_option('alpha')} must be below 1, not {self.alpha}."
            )

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        engine.run_sweep(write_degree_diagonal, gather=1.0)
        state.coupling = state.parameters["alpha"] = float(self.alpha)

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        seeds, seed_fraction = engine.seeds, 1 - state.coupling
        engine.run_sweep(_write_right_hand_side, seed_fraction=seed_fraction)
        return seed_fraction * float(((seeds.confidence * seeds.probability) ** 2).sum())
