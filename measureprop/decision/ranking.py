"""The decision of a ranking: a score per node and class, from `PageRankMethod`'s solution ``x = π / d``.

Without node features the score is ``π / d ** degree_power``. With them, ``x`` is first replaced by
``(x + baseline) · exp(feature_weight · g)``. The *feature score* ``g`` is the standardized inner product of a
node's features with the mean of the seeds', smoothed over two hops. The baseline lets features order the
nodes that are far from every seed.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from measureprop.core.node_values import NodeValues
from measureprop.decision.base import INFERRED, SEED, UNDECIDED, UNREACHABLE, Columns, list_all_classes
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, NeighborSum, Out, step
from measureprop.methods.base import DISTRIBUTIONS_FIELD, Method
from measureprop.methods.linear.pagerank import (
    DEGREE_FIELD,
    PageRankMethod,
    compute_total_degree,
    compute_total_weights,
    find_reachable_rows,
    find_seeded_components,
)

CLASS_SCORES = "class_scores"  # The result array with a column per class. A single class has only ``score``.

_ALL_ROWS = slice(None)
_BASELINE = 0.3  # Times the `x` of a walk that never restarts.
_NEIGHBOR_FRACTION = 2 / 3  # Of a smoothed feature score.
_MAX_FEATURE_SCORE = 10.0  # In standard deviations, so that the exponential fits float32.


@dataclass(frozen=True)
class RankingDecision:
    """A `Decision` whose classes are independent: its scores do not sum to 1.

    `components` and `is_seeded` are from `find_seeded_components`.
    """

    rule: ClassVar[str] = "rank"
    resolution: ClassVar[float] = 0.0

    components: np.ndarray
    is_seeded: np.ndarray
    degree_power: float
    feature_weight: float
    baseline: float

    def compute_columns(self, shard: ShardView) -> Columns:
        """``label`` and ``score`` are those of the top class, and ``status`` is the minimum over classes."""
        scores = self.compute_scores(shard)
        best = scores.max(axis=1)
        columns = {
            "label": np.where(best > 0, scores.argmax(axis=1), -1).astype(np.int32),
            "score": best,
            "status": self.compute_statuses(shard, scores).min(axis=1),
        }
        return columns | ({CLASS_SCORES: scores} if scores.shape[1] > 1 else {})

    def compute_scores(self, shard: ShardView, rows: np.ndarray | slice = _ALL_ROWS) -> np.ndarray:
        """Return the scores for the user's weights. It reads fields that a result does not store."""
        scores = shard.fields[DISTRIBUTIONS_FIELD][rows]
        if self.feature_weight:
            feature_scores = shard.fields["feature_score"][rows].clip(-_MAX_FEATURE_SCORE, _MAX_FEATURE_SCORE)
            scores = (scores + self.baseline) * np.exp(self.feature_weight * feature_scores)
        if self.degree_power != 1:
            scores = scores * shard.fields[DEGREE_FIELD][rows] ** (1 - self.degree_power)
        scale = shard.graph.weight_scale
        return scores if scale == 1 else scores / np.float64(scale) ** self.degree_power

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        return list_all_classes(self.compute_scores(shard))

    def compute_statuses(self, shard: ShardView, scores: np.ndarray) -> np.ndarray:
        """Return the (n_rows, m) status of each of `scores`. A reachable row that scores 0 is undecided."""
        statuses = np.full(scores.shape, UNREACHABLE, np.int8)
        statuses[find_reachable_rows(shard, self.components, self.is_seeded)] = UNDECIDED
        statuses[scores > 0] = INFERRED
        statuses[shard.seeds.node - shard.start, shard.seeds.label] = SEED
        return statuses


def fit_ranking_decision(engine: Engine, method: Method, features: NodeValues | None) -> RankingDecision:
    """Return the decision for the finalized fields of `method`. With `features`, add their scores' field."""
    assert isinstance(method, PageRankMethod)
    if features is not None:
        _write_feature_scores(engine, features)
    baseline = _BASELINE / compute_total_degree(engine)
    return RankingDecision(
        *find_seeded_components(engine), float(method.degree_power), float(method.feature_weight), baseline
    )


@step
def _smooth_scores(
    m: int, neighbor_sum: NeighborSum, product: In, diagonal: In, scale: In, smoothed: Out
) -> None:
    for y in range(m):
        mean = (1 - _NEIGHBOR_FRACTION) * product[y] + _NEIGHBOR_FRACTION * neighbor_sum[y] / diagonal
        smoothed[y] = mean * scale[y]


def _write_feature_scores(engine: Engine, features: NodeValues) -> None:
    m, seeds = engine.seeds.n_classes, engine.seeds
    fields = {
        "product": Field(m, gathered=True),
        "one_hop": Field(m, gathered=True),
        "feature_score": Field(m),
    }
    engine.allocate_fields(fields | engine.fields, keep=engine.fields)
    means = np.sum(
        engine.map_shards(partial(_sum_seed_features, features, compute_total_weights(seeds))), axis=0
    )
    square_sums = np.sum(engine.map_shards(partial(_write_products, features, means)), axis=0)
    deviations = np.sqrt(square_sums / engine.graph.n_nodes)
    engine.run_sweep(_smooth_scores, gather="product", scale=np.ones(m), smoothed="one_hop")
    engine.run_sweep(
        _smooth_scores,
        gather="one_hop",
        scale=1 / np.where(deviations > 0, deviations, 1),
        smoothed="feature_score",
    )


def _sum_seed_features(features: NodeValues, total_weights: np.ndarray, shard: ShardView) -> np.ndarray:
    """Return the shard's (m, d) part of each class's weighted mean of its seeds' features."""
    rows, seeds = features.read_rows(shard.shard_index), shard.seeds
    sums, weights = np.zeros((seeds.n_classes, rows.shape[1])), seeds.confidence / total_weights[seeds.label]
    np.add.at(sums, seeds.label, rows[seeds.node - shard.start] * weights[:, None])
    return sums


def _write_products(features: NodeValues, means: np.ndarray, shard: ShardView) -> np.ndarray:
    """Write the inner products with `means`, and return their sum of squares per class."""
    rows = features.read_rows(shard.shard_index)
    shard.fields["product"][:] = rows @ means.T.astype(rows.dtype)
    return np.square(shard.fields["product"], dtype=np.float64).sum(axis=0)
