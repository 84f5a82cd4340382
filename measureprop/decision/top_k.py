"""The fixed rules for packed rows, which hold only each node's top ``k`` classes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from measureprop.core.packed import split_packed, unpack_rows
from measureprop.decision.affine import sort_by_probability
from measureprop.decision.base import SEED, Columns, assign_statuses, build_columns
from measureprop.decision.fixed_rules import compute_shift, fit_argmax_rule, sum_class_mass
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.reachability import find_node_groups

# Each rule divides a class's excess by this power of its mean. Truncation underestimates the mean of a
# rare class, so the exponents are below those of the dense rules.
TOP_K_EXPONENTS = {"centred": 0.25, "mass": 0.75, "argmax": 0.0}


@dataclass(frozen=True)
class TopKDecision:
    """A `Decision` in which a listed class scores ``factor * excess + shift``, and the others 0.

    The remainder is ignored, since it is equal for all classes. `pairs` holds ``group * m + class`` of
    each entry, ascending.
    """

    rule: str
    components: np.ndarray
    pairs: np.ndarray
    factor: np.ndarray
    shift: np.ndarray
    resolution: float

    def compute_columns(self, shard: ShardView) -> Columns:
        classes, scores = self.compute_class_scores(shard)
        best, margin = scores[:, 0], scores[:, 0] - scores[:, 1]
        status = assign_statuses(best, margin, self.resolution, find_node_groups(shard, self.components) < 0)
        status[shard.seeds.node - shard.start] = SEED
        return build_columns(classes[:, 0], best, margin, status)

    def compute_scores(self, shard: ShardView) -> np.ndarray:
        (classes, scores), m = self.compute_class_scores(shard), shard.seeds.n_classes
        return unpack_rows(np.column_stack([scores, classes, (classes[:, 0] < 0) / m]).astype(np.float32), m)

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        """See `Decision`. Each row is in descending order of score."""
        m, group = shard.seeds.n_classes, find_node_groups(shard, self.components)
        excess, classes, remainder = split_packed(shard.fields[DISTRIBUTIONS_FIELD])
        entries, classes = _find_entries(self.pairs, shard, group), classes.astype(np.int32)
        factor, shift = (np.append(array, 0).astype(np.float32) for array in (self.factor, self.shift))
        scores = excess * factor[entries] + shift[entries]
        scores[excess[:, 0] <= self.resolution * remainder[:, 0]] = 0

        # In a component with one seeded class, even a node without signal gets that class.
        starts = np.searchsorted(self.pairs, np.arange(len(self.components) + 1) * m)
        rows = np.flatnonzero(np.append(np.diff(starts) == 1, False)[group])
        scores[rows] = 0
        scores[rows, 0], classes[rows, 0] = 1, self.pairs[starts[group[rows]]] % m

        seeds = sort_by_probability(shard.seeds)
        scores[seeds.node - shard.start] = 0
        rank = np.arange(len(seeds.node)) - np.searchsorted(seeds.node, seeds.node)
        seeds, rank = seeds.select_entries(rank < scores.shape[1]), rank[rank < scores.shape[1]]
        rows = seeds.node - shard.start
        scores[rows, rank], classes[rows, rank] = seeds.probability, seeds.label

        order = np.argsort(-scores, axis=1, kind="stable")
        scores, classes = (np.take_along_axis(array, order, axis=1) for array in (scores, classes))
        classes[scores == 0] = -1
        return classes, scores / np.maximum(scores.sum(axis=1, keepdims=True), 1e-37)


def fit_top_k_rule(engine: Engine, rule: str, resolution: float) -> TopKDecision:
    """Fit a rule of `TOP_K_EXPONENTS` to the degree-weighted mean excess of the unlabeled nodes."""
    argmax = fit_argmax_rule(engine, resolution)
    entry_group = np.repeat(np.arange(len(argmax.components)), np.diff(argmax.starts))
    pairs = entry_group * engine.seeds.n_classes + argmax.label
    mass, totals = sum_class_mass(engine, argmax, partial(_accumulate_packed_mass, pairs), by_degree=True)
    count, weight = totals[entry_group].T
    # Add one node without excess; otherwise a component's only unlabeled node would always tie.
    mean = mass / np.maximum(weight, 1e-300) * count / (count + 1) + 1e-20
    factor = mean ** -TOP_K_EXPONENTS[rule]
    shift = compute_shift(argmax, mean * factor) if rule == "centred" else np.zeros(len(pairs))
    return TopKDecision(rule, argmax.components, pairs, factor, shift, resolution)


def _find_entries(pairs: np.ndarray, shard: ShardView, group: np.ndarray) -> np.ndarray:
    """Return the (n_rows, k) index in `pairs` of each listed class, or -1."""
    excess, classes, _ = split_packed(shard.fields[DISTRIBUTIONS_FIELD])
    entries = np.empty(excess.shape, np.int32)
    for slot in range(excess.shape[1]):
        pair = group.astype(np.int64) * shard.seeds.n_classes + classes[:, slot].astype(np.int64)
        index = np.minimum(np.searchsorted(pairs, pair), len(pairs) - 1)
        entries[:, slot] = np.where((pairs[index] == pair) & (excess[:, slot] > 0), index, -1)
    return entries


def _accumulate_packed_mass(
    pairs: np.ndarray,
    shard: ShardView,
    group: np.ndarray,
    weight: np.ndarray,
    mass: np.ndarray,
    totals: np.ndarray,
) -> None:
    excess = split_packed(shard.fields[DISTRIBUTIONS_FIELD])[0] * weight[:, None]
    mass += np.bincount(_find_entries(pairs, shard, group).ravel() + 1, excess.ravel(), len(mass) + 1)[1:]
    for column, values in enumerate((None, weight)):
        totals[:, column] += np.bincount(group + 1, values, len(totals) + 1)[1:]
