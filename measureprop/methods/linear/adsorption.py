"""Modified Adsorption (Talukdar and Crammer, 2009), with the random walk's probabilities as Junto sets them.

A walk at node ``i`` continues with probability ``c_i``, or stops and takes the node's seed labels
with probability ``j_i``. Both depend on the entropy of its edges, so that hubs propagate less. It solves

    (μ1 diag(δ j) + μ2 L' + μ3 I) F = μ1 δ j r,     with L' the Laplacian of w'_ij = (c_i + c_j) w_ij.

The dummy label is a column independent of the others, so it is omitted. The stored weights are not modified:
a product with ``W'`` takes two products with ``W``.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, InOut, NeighborSum, Out, SeedMass, SeedWeight, Sum, step
from measureprop.jit.decorators import kernel
from measureprop.jit.simd import maximum, zeros_like
from measureprop.methods.linear.conjugate_gradient import (
    MIN_DIAGONAL,
    LinearMethod,
    LinearState,
    finish_product,
)
from measureprop.methods.reachability import sum_weights


@step
def _write_diagonal(
    m: int, neighbor_sum: NeighborSum, delta: SeedWeight, c: In, j: In, mu1: In, mu2: In, mu3: In,
    diagonal: InOut,
) -> None:  # fmt: skip
    """`diagonal` enters as the degree."""
    diagonal[0] = maximum(mu1 * delta * j + mu2 * (c * diagonal + neighbor_sum) + mu3, MIN_DIAGONAL)


@step
def _write_right_hand_side(
    m: int, r: SeedMass, delta: SeedWeight, j: In, mu1: In, residual: Out, energy: Sum
) -> None:
    total = zeros_like(j)
    for y in range(m):
        residual[y] = mu1 * j * r[y]
        total += residual[y] * r[y]
    energy[0] = total / maximum(delta, MIN_DIAGONAL)


@step
def _start_product(m: int, neighbor_sum: NeighborSum, v: In, c: In, p: Out, scaled_input: Out) -> None:
    for y in range(m):
        p[y], scaled_input[y] = c * neighbor_sum[y], c * v[y]


@step
def _complete_product(
    m: int, neighbor_sum: NeighborSum, v: In, coupling: In, diagonal: In,
    p: InOut, vector_norm: Sum, curvature: Sum, product_norm: Sum,
) -> None:  # fmt: skip
    for y in range(m):
        neighbor_sum[y] += p[y]
    finish_product(m, neighbor_sum, v, coupling, diagonal, p, vector_norm, curvature, product_norm)


@dataclass(frozen=True, eq=False)
class AdsorptionMethod(LinearMethod):
    name = "adsorption"

    mu1: float = 1.0
    mu2: float = 0.01
    mu3: float = 0.01
    beta: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("mu1", self.mu1, exclude_minimum=True)
        check_number("mu2", self.mu2, exclude_minimum=True)
        check_number("mu3", self.mu3)
        check_number("beta", self.beta, 1, exclude_minimum=True)

    def get_fields(self, engine: Engine) -> dict[str, Field]:
        walk_fields = {
            "scaled_input": Field(engine.seeds.n_classes, gathered=True, saved=False),
            "c": Field(1, gathered=True),
        }
        return walk_fields | super().get_fields(engine) | {"j": Field(1)}

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        state.parameters |= {name: float(getattr(self, name)) for name in ("mu1", "mu2", "mu3", "beta")}
        mu2 = self.mu2 * engine.graph.weight_scale
        unit = float(max(self.mu1, mu2, self.mu3))
        state.objective_unit, state.coupling = unit, mu2 / unit
        engine.map_shards(partial(_write_walk_probabilities, self.beta))
        engine.run_sweep(sum_weights, gather=1.0, s=1.0, degree="diagonal")
        engine.run_sweep(
            _write_diagonal, gather="c", mu1=self.mu1 / unit, mu2=mu2 / unit, mu3=self.mu3 / unit
        )

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        return engine.run_sweep(_write_right_hand_side, mu1=self.mu1 / state.objective_unit)["energy"]

    def apply_operator(self, engine: Engine, state: LinearState, field: str) -> dict[str, float]:
        engine.run_sweep(_start_product, gather=field, v=field)
        return engine.run_sweep(_complete_product, gather="scaled_input", v=field, coupling=state.coupling)


def _write_walk_probabilities(beta: float, shard: ShardView) -> None:
    csr = shard.graph.read_shard(shard.shard_index)
    entropy = np.log2(np.maximum(np.diff(csr.indptr), 1))
    if csr.weights is not None:
        _compute_entropy(np.array(csr.indptr), csr.weights.astype(np.float64), entropy)
    continuation, injection = math.log(beta) / np.log(beta + entropy), np.zeros(csr.n_rows)
    seed_rows = shard.seeds.node - shard.start
    # A seed with one neighbor has no entropy, and would never inject its labels.
    injection[seed_rows] = np.where(
        entropy[seed_rows] > 1e-12, (1 - continuation[seed_rows]) * np.sqrt(entropy[seed_rows]), 0.99
    )
    continuation[seed_rows] = np.where(entropy[seed_rows] > 1e-12, continuation[seed_rows], 0.01)
    total = np.maximum(continuation + injection, 1)
    shard.fields["c"][:, 0], shard.fields["j"][:, 0] = continuation / total, injection / total


@kernel
def _compute_entropy(indptr: np.ndarray, weights: np.ndarray, entropy_bits: np.ndarray) -> None:
    for i in range(len(entropy_bits)):
        degree = total = 0.0
        for edge in range(indptr[i], indptr[i + 1]):
            degree += weights[edge]
        for edge in range(indptr[i], indptr[i + 1]):
            total -= weights[edge] / degree * math.log2(max(weights[edge] / degree, 1e-300))
        entropy_bits[i] = total
