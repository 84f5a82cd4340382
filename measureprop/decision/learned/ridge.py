"""The channels of node features: ridge regression scores, and their means over one and two hops.

===============  ====================================================================================
feature          the standardized score of a regression on the seeds
pseudo_feature   that of a regression on a sample of all nodes, whose targets combine `feature` with
                 the beliefs from the edges. It transfers the edges' evidence to similar nodes
feature_vote     the mean of the sum of those two over the neighbors
feature_two_hop  the mean of `feature_vote` over the neighbors
===============  ====================================================================================

Scores are linear in the features, so sweeps propagate a column per class, never a column per feature.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

import numpy as np

from measureprop.core.blas import limit_blas_threads
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import FoldedSeeds
from measureprop.core.threads import map_on_threads
from measureprop.decision.base import POSTERIOR
from measureprop.decision.learned.logit import apply_softmax
from measureprop.decision.learned.sampling import densify_seeds, find_seed_type_rows, hash_input_rows
from measureprop.decision.learned.walks import EVIDENCE, average_neighbors, convert_to_mean, sweep_neighbors
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, InOut, NeighborSum, step
from measureprop.methods.reachability import find_node_groups

R = TypeVar("R")

FEATURE_CHANNELS = ("feature", "pseudo_feature", "feature_vote", "feature_two_hop")

_IS_UNREACHABLE = "is_unreachable"  # 1 where a node has neither a seed in its component nor features.
_MAX_SEED_ROWS, _PSEUDO_ROWS = 2**14, 2**12
_SEED_RIDGE, _PSEUDO_RIDGE = 1.0, 20.0
_BELIEF_WEIGHT, _FEATURE_WEIGHT = 0.5, 2.0  # In the logits of the pseudo-labels.


@dataclass(frozen=True)
class Regressions:
    """The (width, n_columns) coefficients of the channels ``feature`` and ``pseudo_feature``."""

    seed: np.ndarray
    pseudo: np.ndarray


def fit_regressions(engine: Engine, features: NodeValues) -> Regressions:
    """Fit both regressions for each fold. `EVIDENCE` must hold the beliefs."""
    seeds, type_rows = engine.seeds, find_seed_type_rows(engine)
    rates = _MAX_SEED_ROWS / len(seeds.start_offsets), _PSEUDO_ROWS / len(type_rows)
    samples = map_feature_ranges(engine, features, partial(_sample_range, *rates, type_rows))
    nodes, is_pseudo, rows, beliefs = map(np.concatenate, zip(*samples, strict=True))
    m, pseudo_rows = seeds.n_classes // seeds.n_folds, rows[is_pseudo] if is_pseudo.sum() > 1 else rows
    coefficients = []
    with limit_blas_threads():
        for fold in range(seeds.n_folds):
            targets = densify_seeds(
                cast(FoldedSeeds, seeds).select_fold(fold) if seeds.n_folds > 1 else seeds, nodes
            )
            is_seed = targets.any(axis=1)
            seed = _fit_ridge(rows[is_seed], targets[is_seed], _SEED_RIDGE, pseudo_rows)
            log_beliefs = np.log(beliefs[:, fold * m : (fold + 1) * m] + np.float32(1e-6))
            labels = apply_softmax(_BELIEF_WEIGHT * log_beliefs + _FEATURE_WEIGHT * (rows @ seed))
            labels[is_seed] = targets[is_seed]
            coefficients.append(
                (seed, _fit_ridge(rows[is_pseudo], labels[is_pseudo], _PSEUDO_RIDGE, pseudo_rows))
            )
    return Regressions(*map(np.hstack, zip(*coefficients, strict=True)))


def gather_feature_rows(engine: Engine, features: NodeValues, nodes: np.ndarray) -> np.ndarray:
    """Return the features of the ascending `nodes`."""
    return np.concatenate(map_feature_ranges(engine, features, partial(_gather_range, nodes)))


def write_feature_scores(engine: Engine, features: NodeValues, coefficients: np.ndarray) -> None:
    """Write the product of the features and `coefficients` to `EVIDENCE`."""
    map_feature_ranges(engine, features, partial(_write_range_scores, coefficients))


def list_feature_fields(m: int, is_fitted: bool) -> dict[str, Field]:
    return {_IS_UNREACHABLE: Field(1)} | ({"feature_vote": Field(m, gathered=True)} if is_fitted else {})


def add_feature_terms(
    engine: Engine,
    features: NodeValues,
    weights: Mapping[str, float],
    components: np.ndarray,
    is_fitted: bool,
) -> np.ndarray | None:
    """Add the channels to `POSTERIOR`, and return the coefficients of a node's own features.

    Unless `is_fitted`, add only a node's own scores, outside the seeded `components`, and return None.
    """
    regressions = fit_regressions(engine, features)
    own = weights["feature"] * regressions.seed + weights["pseudo_feature"] * regressions.pseudo
    coefficients = np.hstack([own, regressions.seed + regressions.pseudo])
    map_feature_ranges(engine, features, partial(_add_range_terms, coefficients, components, is_fitted))
    if not is_fitted:
        return None
    sweep_neighbors(engine, average_neighbors, EVIDENCE, output="feature_vote")
    hop_weights = {"vote_weight": weights["feature_vote"], "two_hop_weight": weights["feature_two_hop"]}
    sweep_neighbors(engine, _add_hop_terms, "feature_vote", **hop_weights)
    return own


def mark_unreachable_rows(rows: ShardView) -> None:
    rows.fields[POSTERIOR][np.flatnonzero(rows.fields[_IS_UNREACHABLE])] = -1


@step
def _add_hop_terms(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, feature_vote: In, vote_weight: In,
    two_hop_weight: In, posterior: InOut,
) -> None:  # fmt: skip
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    for y in range(m):
        posterior[y] += vote_weight * feature_vote[y] + two_hop_weight * neighbor_sum[y]


def map_feature_ranges(
    engine: Engine, features: NodeValues, function: Callable[[ShardView, np.ndarray], R]
) -> list[R]:
    """Call `function` on each range of rows and its features. The results are in node order."""
    return [
        result for results in engine.map_shards(partial(_map_shard, features, function)) for result in results
    ]


def _map_shard(
    features: NodeValues, function: Callable[[ShardView, np.ndarray], R], shard: ShardView
) -> list[R]:
    # A graph's only shard may exceed the budget, so its features are mapped and released range by range.
    shard_rows = features.read_rows(shard.shard_index) if shard.graph.n_shards > 1 else None

    def process_range(view: ShardView) -> R:
        rows = features.read_rows(0) if shard_rows is None else shard_rows
        return function(view, rows[view.start - shard.start : view.stop - shard.start])

    with limit_blas_threads():
        return map_on_threads(process_range, shard.split_rows())


def _fit_ridge(rows: np.ndarray, targets: np.ndarray, ridge: float, sample_rows: np.ndarray) -> np.ndarray:
    """Return coefficients whose scores have a mean square of 1 on `sample_rows`."""
    if len(rows) < 2:
        return np.zeros((rows.shape[1], targets.shape[1]), np.float32)
    rows = rows - rows.mean(axis=0)
    gram = (rows.T @ rows).astype(np.float64) + ridge * np.eye(rows.shape[1])
    coefficients = np.linalg.solve(gram, rows.T @ (targets - targets.mean(axis=0))).astype(np.float32)
    return coefficients / np.float32(np.sqrt(np.mean(np.square(sample_rows @ coefficients))) + 1e-6)


def _sample_range(
    seed_rate: float, pseudo_rate: float, type_rows: range, view: ShardView, rows: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return sampled nodes with features, whether each gets a pseudo-label, their rows and beliefs."""
    hashes = hash_input_rows(view, type_rows)
    is_pseudo = hashes < pseudo_rate
    is_sampled, seed_rows = is_pseudo.copy(), view.seeds.node - view.start
    is_sampled[seed_rows] |= hashes[seed_rows] % 1 < seed_rate
    indices = np.flatnonzero(is_sampled)
    indices = indices[rows[indices].any(axis=1)]
    return (
        indices + view.start,
        is_pseudo[indices],
        rows[indices],
        view.fields[EVIDENCE][indices].astype(np.float32),
    )


def _gather_range(nodes: np.ndarray, view: ShardView, rows: np.ndarray) -> np.ndarray:
    return rows[nodes[slice(*np.searchsorted(nodes, (view.start, view.stop)))] - view.start]


def _write_range_scores(coefficients: np.ndarray, view: ShardView, rows: np.ndarray) -> None:
    view.fields[EVIDENCE][:] = rows @ coefficients


def _add_range_terms(
    coefficients: np.ndarray, components: np.ndarray, is_fitted: bool, view: ShardView, rows: np.ndarray
) -> None:
    logits, view.fields[EVIDENCE][:] = np.hsplit(rows @ coefficients, 2)
    unseeded = np.flatnonzero(find_node_groups(view, components) < 0)
    selected = slice(None) if is_fitted else unseeded
    view.fields[POSTERIOR][selected] += logits[selected]
    view.fields[_IS_UNREACHABLE][unseeded, 0] = ~rows[unseeded].any(axis=1)
