"""The harmonic function, or Gaussian field (Zhu, Ghahramani and Lafferty, 2003).

It minimizes ``Σ w_ij ‖f_i − f_j‖²`` over the edges with the seeds fixed, so every other node is the
weighted mean of its neighbors. The unknown is ``f`` at those other nodes, and 0 at the seeds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.node_values import NodeValues
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, NeighborSum, Out, SeedMass, SeedWeight, Sum, step
from measureprop.jit.simd import maximum, where_positive, zeros_like
from measureprop.methods.base import Method
from measureprop.methods.linear.conjugate_gradient import (
    MIN_DIAGONAL,
    LinearMethod,
    LinearState,
    normalize_scores,
)

_REAL_VALUED_TOL = 1e-8  # Users read a value's digits, but usually only the order of scores.


@step
def _write_diagonal(m: int, neighbor_sum: NeighborSum, delta: SeedWeight, diagonal: Out, degree: Out) -> None:
    degree[0] = neighbor_sum[0]
    diagonal[0] = where_positive(delta, 0.0, maximum(neighbor_sum, MIN_DIAGONAL))


@step
def _write_seed_values(m: int, r: SeedMass, delta: SeedWeight, direction: Out) -> None:
    inverse = where_positive(delta, 1 / delta, 0.0)
    for y in range(m):
        direction[y] = r[y] * inverse


@step
def _write_right_hand_side(
    m: int, neighbor_sum: NeighborSum, direction: In, degree: In, residual: Out, energy: Sum
) -> None:
    total = zeros_like(degree)
    for y in range(m):
        residual[y] = neighbor_sum[y]
        total += direction[y] * (degree * direction[y] - neighbor_sum[y])
    energy[0] = total


@step
def _normalize_with_seeds(m: int, r: SeedMass, x: In, noise_floor: In, p: Out) -> None:
    for y in range(m):
        x[y] += r[y]
    normalize_scores(m, x, noise_floor, p)


@dataclass(frozen=True, eq=False)
class HarmonicMethod(LinearMethod):
    name = "harmonic"

    real_valued: bool = False
    start_from: NodeValues | None = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Method:
        defaults = {"tol": _REAL_VALUED_TOL} if options.get("real_valued") else {}
        return super().from_options({**defaults, **options})

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        return super().get_fields(engine) | {"diagonal": Field(engine.seeds.n_folds), "degree": Field(1)}

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        if np.ptp(engine.seeds.confidence) > 0:
            raise InputError(
                "The method harmonic fixes the seeds, so it does not use their confidences. Omit "
                "them, or use the method squared."
            )
        engine.run_sweep(_write_diagonal, gather=1.0)
        state.objective_unit = engine.graph.weight_scale

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        engine.run_sweep(_write_seed_values)
        return engine.run_sweep(_write_right_hand_side, gather="direction")["energy"]

    def write_distributions(self, engine: Engine, state: LinearState) -> None:
        engine.run_sweep(_normalize_with_seeds, noise_floor=state.noise_floor)
