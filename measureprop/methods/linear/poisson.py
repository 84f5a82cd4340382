"""Poisson learning (Calder, Cook, Thorpe and Slepčev, 2020).

It solves ``L F = δ (r − r̄)``, where ``r̄`` is the mean of a component's seeds. ``F`` is unique once its
degree-weighted mean over each component is 0. Its scores are signed, so the distributions are
their softmax and the label is their argmax.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from measureprop.core.node_values import NodeValues
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, InOut, Out, step
from measureprop.jit.decorators import kernel
from measureprop.jit.simd import exp, log, maximum, zeros_like
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.linear.conjugate_gradient import LinearMethod, LinearState
from measureprop.methods.linear.spreading import write_degree_diagonal
from measureprop.methods.node_input import load_field
from measureprop.methods.reachability import find_node_groups, get_seed_components


@step
def _apply_softmax(m: int, x: In, factor: In, p: Out) -> None:
    total = zeros_like(factor)
    max_score = total - np.inf
    for y in range(m):
        max_score = maximum(max_score, x[y])
    for y in range(m):
        x[y] = exp(factor * (x[y] - max_score))
        total += x[y]
    for y in range(m):
        p[y] = x[y] / total


@step
def _invert_softmax(m: int, factor: In, x: InOut) -> None:
    mean = zeros_like(factor)
    for y in range(m):
        x[y] = log(x[y])
        mean += x[y] / m
    for y in range(m):
        x[y] = (x[y] - mean) / factor


@dataclass(frozen=True, eq=False)
class PoissonMethod(LinearMethod):
    name = "poisson"
    rule = "argmax"
    singular = True

    start_from: NodeValues | None = None

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        engine.run_sweep(write_degree_diagonal, gather=1.0)
        state.objective_unit = 1 / engine.graph.weight_scale

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        seeds, m = engine.seeds, engine.seeds.n_classes
        seeded_components, group = np.unique(get_seed_components(engine), return_inverse=True)
        mass = np.bincount(
            group * m + seeds.label, seeds.confidence * seeds.probability, len(seeded_components) * m
        )
        mass = mass.reshape(len(seeded_components), seeds.n_folds, -1)
        engine.map_shards(
            partial(_write_right_hand_side, seeded_components, mass / mass.sum(axis=2, keepdims=True))
        )
        return 0.0

    def load_initial_guess(self, engine: Engine, state: LinearState) -> None:
        if self.start_from is not None:
            load_field(engine, "x", self.start_from)
            engine.run_sweep(_invert_softmax, factor=state.objective_unit)

    def write_distributions(self, engine: Engine, state: LinearState) -> None:
        self._write_softmax(engine, state, self._center_scores(engine))

    def finalize_fields(self, engine: Engine, state: LinearState) -> None:
        # The scores of a large graph are so small that a float32 softmax would lose their order.
        rms, fields = self._center_scores(engine), engine.fields
        engine.allocate_fields({"x": fields["x"]}, keep=["x"])
        engine.allocate_fields(
            {name: fields[name] for name in ("x", DISTRIBUTIONS_FIELD)}, np.float64, keep=["x"]
        )
        self._write_softmax(engine, state, rms)
        engine.allocate_fields({DISTRIBUTIONS_FIELD: fields[DISTRIBUTIONS_FIELD]}, keep=[DISTRIBUTIONS_FIELD])

    def _center_scores(self, engine: Engine) -> float:
        """Subtract each component's degree-weighted mean from ``x``. Return the RMS of ``x`` before that."""
        seeded_components = np.unique(get_seed_components(engine))
        totals = np.zeros((len(seeded_components), engine.seeds.n_classes + 2))
        for present_groups, shard_totals in engine.map_shards(partial(_sum_groups, seeded_components)):
            totals[present_groups] += shard_totals
        engine.map_shards(partial(_subtract_means, seeded_components, totals[:, :-2] / totals[:, -2:-1]))
        return math.sqrt(totals[:, -1].sum() / totals[:, -2].sum()) or 1.0

    def _write_softmax(self, engine: Engine, state: LinearState, rms: float) -> None:
        eps = float(np.finfo(engine.dtype).eps)
        # Unclamped, very large weights would give ties, and very small ones would amplify rounding errors.
        factor = min(max(state.objective_unit * rms, 100 * math.sqrt(eps)), 1e3) / rms
        engine.run_sweep(_apply_softmax, factor=factor)
        if state.score_resolution is None:
            state.score_resolution = state.resolution
        state.resolution = max(state.score_resolution * factor * rms, 4 * eps)


def _write_right_hand_side(seeded_components: np.ndarray, means: np.ndarray, shard: ShardView) -> None:
    """`means` has the shape (n_groups, n_folds, m)."""
    right_hand_side, seeds = shard.fields["residual"], shard.seeds
    right_hand_side[:] = 0
    (n_folds, m), seed_rows = means.shape[1:], seeds.node - shard.start
    row, first_entry, seed_of_entry = np.unique(
        seed_rows * n_folds + seeds.label // m, return_index=True, return_inverse=True
    )
    values = -means[find_node_groups(shard, seeded_components)[seed_rows[first_entry]], row % n_folds]
    values[seed_of_entry, seeds.label % m] += seeds.probability
    right_hand_side.reshape(-1, m)[row] = values * seeds.confidence[first_entry, None]


def _sum_groups(seeded_components: np.ndarray, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups in `shard`, and their sums of ``d x``, ``d`` and ``d ‖x‖²``."""
    totals = np.zeros((len(seeded_components), shard.fields["x"].shape[1] + 2))
    _add_by_group(
        shard.fields["x"], shard.fields["diagonal"], find_node_groups(shard, seeded_components), totals
    )
    present_groups = np.flatnonzero(totals[:, -2])
    return present_groups, totals[present_groups]


def _subtract_means(seeded_components: np.ndarray, means: np.ndarray, shard: ShardView) -> None:
    _subtract_by_group(shard.fields["x"], find_node_groups(shard, seeded_components), np.array(means))


@kernel
def _add_by_group(x: np.ndarray, degree: np.ndarray, group: np.ndarray, totals: np.ndarray) -> None:
    m = x.shape[1]
    for i in range(len(group)):
        if group[i] >= 0:
            g, weight, square = np.uint32(group[i]), np.float64(degree[i, 0]), 0.0
            for y in range(m):
                totals[g, y] += weight * x[i, y]
                square += weight * x[i, y] * x[i, y]
            totals[g, m] += weight
            totals[g, m + 1] += square


@kernel
def _subtract_by_group(x: np.ndarray, group: np.ndarray, means: np.ndarray) -> None:
    for i in range(len(group)):
        if group[i] >= 0:
            for y in range(x.shape[1]):
                x[i, y] -= means[np.uint32(group[i]), y]
