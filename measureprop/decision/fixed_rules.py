"""The rules that depend only on each class's mass over the unlabeled nodes of a component."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from measureprop.core.shard import Shard
from measureprop.decision.affine import AffineDecision
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.jit.decorators import kernel
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.reachability import find_node_groups, get_seed_components

# Takes a shard, each row's group (or -1) and weight, and adds to the outputs of `sum_class_mass`.
MassAccumulator = Callable[[ShardView, np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


def get_seed_pairs(engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """Return ``component * m + class`` of each decision entry, and the decision entry of each seed entry."""
    if "pairs" not in engine.seed_cache:
        pairs = get_seed_components(engine).astype(np.int64) * engine.seeds.n_classes + engine.seeds.label
        engine.seed_cache["pairs"] = np.unique(pairs, return_inverse=True)
    return engine.seed_cache["pairs"]


def get_seed_entries(engine: Engine) -> np.ndarray:
    """Return the decision entry of each seed entry."""
    return get_seed_pairs(engine)[1]


def fit_argmax_rule(engine: Engine, resolution: float) -> AffineDecision:
    """Score ``p``, over the classes that are seeded in a node's component."""
    m, pairs = engine.seeds.n_classes, get_seed_pairs(engine)[0]
    components, starts = np.unique(pairs // m, return_index=True)
    starts, label = np.append(starts, len(pairs)), (pairs % m).astype(np.int32)
    return AffineDecision(
        "argmax", components.astype(np.int32), starts, label, np.ones(len(pairs)), resolution
    )


def fit_mass_rule(engine: Engine, argmax: AffineDecision) -> AffineDecision:
    """Score ``p / mean p``: class-mass normalization."""
    mean = _compute_mean_probabilities(engine, argmax, by_degree=False)
    return replace(argmax, rule="mass", factor=1 / mean)


def fit_centered_rule(engine: Engine, argmax: AffineDecision) -> AffineDecision:
    """Score ``(p - mean p) / √(mean p)``.

    A class's probability is a sum over its seeds, so its noise scales as the square root of its mean.
    The mean is weighted by degree, because diffusion conserves that mean.
    """
    root = np.sqrt(_compute_mean_probabilities(engine, argmax, by_degree=True))
    return replace(argmax, rule="centred", factor=1 / root, shift=compute_shift(argmax, root))


def compute_shift(argmax: AffineDecision, center: np.ndarray) -> np.ndarray:
    """Return ``-center``, plus the constant per group that makes its minimum 0."""
    return np.repeat(np.maximum.reduceat(center, argmax.starts[:-1]), np.diff(argmax.starts)) - center


def sum_class_mass(
    engine: Engine, argmax: AffineDecision, accumulate: MassAccumulator, by_degree: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Sum over the unlabeled nodes: each entry's weighted mass, and each group's node count and weight."""
    mass, totals = np.zeros(len(argmax.label)), np.zeros((len(argmax.components), 2))
    shard_sums = engine.map_shards(
        partial(_sum_shard_mass, argmax, accumulate, by_degree, engine.output_node_type)
    )
    for entries, shard_mass, groups, shard_totals in shard_sums:
        mass[entries] += shard_mass
        totals[groups] += shard_totals
    return mass, totals


def _sum_shard_mass(
    argmax: AffineDecision,
    accumulate: MassAccumulator,
    by_degree: bool,
    node_type: str | None,
    shard: ShardView,
) -> tuple[np.ndarray, ...]:
    """Return the indices and values of the nonzero sums, since a shard touches few of the components."""
    group = find_node_groups(shard, argmax.components)
    group[shard.seeds.node - shard.start] = -1
    group[~shard.graph.read_type_mask(shard.shard_index, node_type)] = -1
    mass, totals = np.zeros(len(argmax.label)), np.zeros((len(argmax.components), 2))
    accumulate(shard, group, _compute_degrees(shard) if by_degree else np.ones(len(group)), mass, totals)
    entries, groups = np.flatnonzero(mass), np.flatnonzero(totals[:, 0])
    return entries, mass[entries], groups, totals[groups]


def _compute_mean_probabilities(engine: Engine, argmax: AffineDecision, by_degree: bool) -> np.ndarray:
    mass, totals = sum_class_mass(engine, argmax, partial(_accumulate_dense_mass, argmax), by_degree)
    count, weight = np.repeat(totals, np.diff(argmax.starts), axis=0).T
    mean = np.divide(mass, weight, out=mass, where=weight > 0)
    # Add one uniform node; otherwise a component's only unlabeled node would always tie.
    return (count * mean + 1 / engine.seeds.n_classes) / (count + 1)


def read_directions(shard: ShardView) -> list[Shard]:
    """Return the shard's outgoing edges, and its incoming edges if the graph is directed."""
    graph = shard.graph
    return [graph.read_shard(shard.shard_index, bool(transposed)) for transposed in range(1 + graph.directed)]


def _compute_degrees(shard: ShardView) -> np.ndarray:
    """Return each row's total edge weight, outgoing and incoming."""
    degree = np.zeros(shard.stop - shard.start)
    for edges in read_directions(shard):
        counts = np.diff(edges.indptr)
        if edges.weights is None:
            degree += counts
        else:
            degree[counts > 0] += np.add.reduceat(edges.weights, edges.indptr[:-1][counts > 0])
    return degree


def _accumulate_dense_mass(argmax: AffineDecision, shard: ShardView, *arrays: np.ndarray) -> None:
    _accumulate_mass(argmax.starts, argmax.label, shard.fields[DISTRIBUTIONS_FIELD], *arrays)


@kernel
def _accumulate_mass(
    starts: np.ndarray,
    classes: np.ndarray,
    distributions: np.ndarray,
    group: np.ndarray,
    weight: np.ndarray,
    mass: np.ndarray,
    totals: np.ndarray,
) -> None:
    for i in range(len(group)):
        if group[i] >= 0:
            totals[group[i], 0] += 1
            totals[group[i], 1] += weight[i]
            for entry in range(np.uint64(starts[group[i]]), np.uint64(starts[group[i] + 1])):
                mass[entry] += weight[i] * distributions[i, np.uint32(classes[entry])]
