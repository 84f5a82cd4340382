"""Choosing a ranking's parameters, and estimating its recall, from held-out seeds.

The folds are extra columns of one loose solve per damping. Each held-out seed is ranked among the nodes that
are not seeds of its class, under every setting. A setting replaces the default only if a paired t-test on
those ranks is significant after a Bonferroni correction.
"""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.gather import gather_values
from measureprop.core.progress import show_progress, track_phase
from measureprop.core.seeds import FoldedSeeds, Seeds
from measureprop.decision.folds import argsort_by_id
from measureprop.decision.ranking import RankingDecision, fit_ranking_decision
from measureprop.engine.engine import Engine
from measureprop.engine.executor import Executor
from measureprop.engine.shard_view import ShardView
from measureprop.methods.linear.pagerank import PageRankMethod
from measureprop.methods.solver import run_solver
from measureprop.model_selection.cross_validation import run_with_executor
from measureprop.problem.problem import Problem
from measureprop.problem.reshard import reshard_problem

CANDIDATES = {
    "damping": (0.95, 0.7, 0.99),
    "degree_power": (1.0, 0.5, 0.0),
    "feature_weight": (0.0, 0.5, 2.0),
}
RECALL_RANKS = (10, 100, 1_000, 10_000)

_PERIOD = 4  # A fold holds out one in this many seeds of each class.
_ENOUGH_HELD_OUT = 200  # No further fold is solved once this many seeds are held out.
_MAX_COLUMNS = 32  # Of all folds, unless there are more classes.
_MIN_HELD_OUT_FOR_DAMPING = 40  # Each damping costs a solve, and fewer seeds rarely distinguish them.
_SIGNIFICANCE = 0.05
_TOL = 3e-3


class Setting(NamedTuple):
    """Options of `PageRankMethod`."""

    damping: float
    degree_power: float
    feature_weight: float


@dataclass(frozen=True)
class _Folds:
    """Column ``f * m + y`` is class ``y`` without its fold ``f``. `held_out` has the same columns."""

    training: FoldedSeeds
    held_out: Seeds


def validate_ranking(
    problem: Problem, specified: Collection[str], memory: int | str | None, client: Any
) -> Problem:
    """Return `problem` with the options that are not `specified` chosen, and the recall in its report."""
    method = problem.method
    assert isinstance(method, PageRankMethod)
    if (folds := _select_folds(problem)) is None:
        return problem
    if client is not None:
        problem = reshard_problem(problem, for_cluster=True)
    held_out_count = len(folds.held_out.node)
    fixed = {*specified}
    if held_out_count < _MIN_HELD_OUT_FOR_DAMPING:
        fixed.add("damping")
    if problem.features is None:
        fixed.add("feature_weight")
    grid = {
        name: (getattr(method, name),) if name in fixed else values for name, values in CANDIDATES.items()
    }
    recall_ranks = sorted({*RECALL_RANKS, problem.output.top or RECALL_RANKS[0]})
    with track_phase("validate"), show_progress(False):
        ranks = run_with_executor(
            problem, partial(_rank_held_out, problem, folds, grid, recall_ranks[-1]), memory, client
        )
    node_count = len(problem.graph.get_type_rows(method.node_type))
    setting = _choose_setting(ranks, min(recall_ranks[-1], node_count))
    recall = [
        {"top": rank, "recall": float(np.mean(ranks[setting] <= rank))}
        for rank in recall_ranks
        if rank < node_count or rank == recall_ranks[0]
    ]
    report = problem.seed_report | {"held_out": held_out_count, "recall": recall}
    return replace(problem, method=method.replace_options(**setting._asdict()), seed_report=report)


def _select_folds(problem: Problem) -> _Folds | None:
    """Hold out seeds of the output's node type, in the classes that have several. None if there are none."""
    graph, seeds, m = problem.graph, problem.seeds, problem.seeds.n_classes
    is_output = gather_values(
        graph, partial(graph.read_type_mask, node_type=problem.output.output_node_type), seeds.node
    )
    entries = argsort_by_id(graph, seeds.node)
    entries = entries[(is_output & (np.bincount(seeds.label)[seeds.label] > 1))[entries]]
    entries = entries[np.argsort(seeds.label[entries], kind="stable")]
    if not len(entries):
        return None
    fold_count = min(
        _PERIOD, len(entries), math.ceil(_PERIOD * _ENOUGH_HELD_OUT / len(entries)), _MAX_COLUMNS // m or 1
    )
    masks = [np.isin(np.arange(len(seeds.node)), entries[fold::_PERIOD]) for fold in range(fold_count)]
    training = FoldedSeeds.from_folds([seeds.select_entries(~mask) for mask in masks])
    held_out = FoldedSeeds.from_folds([seeds.select_entries(mask) for mask in masks])
    return _Folds(replace(training, n_folds=training.n_classes), held_out)


def _rank_held_out(
    problem: Problem, folds: _Folds, grid: Mapping[str, tuple[float, ...]], depth: int, executor: Executor
) -> dict[Setting, np.ndarray]:
    """Return the rank of each held-out seed under each setting of `grid`, starting with its first values."""
    engine, ranks = Engine(problem.graph, folds.training, executor), {}
    for damping in grid["damping"]:
        method = problem.method.replace_options(damping=damping, depth=depth, tol=_TOL)
        assert isinstance(method, PageRankMethod)
        run_solver(engine, method, problem.max_iter)
        fitted = fit_ranking_decision(engine, method, problem.features)
        for degree_power, feature_weight in itertools.product(grid["degree_power"], grid["feature_weight"]):
            decision = replace(fitted, degree_power=degree_power, feature_weight=feature_weight)
            scores = np.concatenate(engine.map_shards(partial(_gather_scores, decision, folds.held_out)))
            counts = engine.map_shards(
                partial(_count_higher_scores, decision, folds.held_out, scores, method.node_type)
            )
            ranks[Setting(damping, degree_power, feature_weight)] = np.where(
                scores > 0, 1 + np.sum(counts, axis=0), np.inf
            )
    return ranks


def _gather_scores(decision: RankingDecision, held_out: Seeds, shard: ShardView) -> np.ndarray:
    """Return the scores of the shard's entries of `held_out`."""
    seeds = held_out.select_range(shard.start, shard.stop)
    return decision.compute_scores(shard, seeds.node - shard.start)[np.arange(len(seeds.node)), seeds.label]


def _count_higher_scores(
    decision: RankingDecision,
    held_out: Seeds,
    thresholds: np.ndarray,
    node_type: str | None,
    shard: ShardView,
) -> np.ndarray:
    """Count the shard's rows above each threshold, in its column. Seeds do not count, and ties count half."""
    scores, counts = decision.compute_scores(shard), np.zeros(len(thresholds))
    is_output = shard.graph.read_type_mask(shard.shard_index, node_type)
    local_held_out = held_out.select_range(shard.start, shard.stop)
    for column in np.unique(held_out.label):
        entries = held_out.label == column
        is_counted = is_output & (scores[:, column] >= thresholds[entries].min())
        for seeds in (shard.seeds, local_held_out):
            is_counted[seeds.node[seeds.label == column] - shard.start] = False
        sorted_scores = np.sort(scores[is_counted, column])
        positions = [sorted_scores.searchsorted(thresholds[entries], side) for side in ("left", "right")]
        counts[entries] = len(sorted_scores) - np.mean(positions, axis=0)
    return counts


def _choose_setting(ranks: Mapping[Setting, np.ndarray], max_rank: int) -> Setting:
    """Return the best `feature_weight`, with the first damping and power unless others are proven better.

    The loss of a seed is the square root of its rank, up to `max_rank`.
    """
    losses = {setting: np.sqrt(np.minimum(values, max_rank)) for setting, values in ranks.items()}
    first = next(iter(losses))
    default = min((setting for setting in losses if setting[:2] == first[:2]), key=lambda s: losses[s].mean())
    rivals = [s for s in losses if s.feature_weight == default.feature_weight and s != default]
    count = len(losses[default])
    if not rivals or count < _PERIOD:
        return default
    from scipy.special import stdtrit

    gains = np.array([losses[default] - losses[setting] for setting in rivals])
    critical_value = stdtrit(count - 1, 1 - _SIGNIFICANCE / len(rivals))
    lower_bounds = gains.mean(axis=1) - critical_value * gains.std(axis=1, ddof=1) / math.sqrt(count)
    return rivals[lower_bounds.argmax()] if lower_bounds.max() > 0 else default
