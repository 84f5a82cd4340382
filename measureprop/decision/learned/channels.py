"""The channels of evidence, and the sweeps that compute them.

    logit(i, y) = Σ_k weight_k · channel_k(i, y) + Σ_d class_weight_yd · input_d(i)

`write_posterior` adds each term to one field as it is computed. `sample_channels` runs the same sweeps, and
returns the terms of a few nodes separately, for a fit. With ``P`` the mean over a node's edges:

=================  ==================================================================================
solve              the standard score of ``p`` (see `standardization`)
direction          that score over the node's root mean square score
log_solve          ``log p``
vote               ``P belief``, where ``belief`` is a softmax of `direction`, with the seeds clamped
log_vote           its logarithm
vote_sum           the vote times the square root of the edge count
unseeded           1 if the class has no seed in the node's component
two_hop            ``P`` of the log seed counts at one hop, times the square root of the edge count
three_hop          ``P two_hop``
seed_fraction      the logarithm of the class's fraction of the seeds
=================  ==================================================================================

`ridge` has the channels of node features. The inputs are 1, the log edge count, its mean over the neighbors,
and with few classes `two_hop` of every class, whose weights form a compatibility matrix.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.core.blas import limit_blas_threads
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import Seeds
from measureprop.decision.base import POSTERIOR
from measureprop.decision.learned.nearest_seed import label_unresolved_nodes
from measureprop.decision.learned.ridge import (
    FEATURE_CHANNELS,
    add_feature_terms,
    fit_regressions,
    gather_feature_rows,
    list_feature_fields,
    mark_unreachable_rows,
    write_feature_scores,
)
from measureprop.decision.learned.standardization import (
    SCORE_LIMIT,
    UNSEEDED_SCORE,
    fit_standardization,
    list_standardization_fields,
    write_standard_scores,
)
from measureprop.decision.learned.walks import (
    DEGREE,
    EVIDENCE,
    average_neighbors,
    convert_to_mean,
    fill_degrees,
    gather_fields,
    get_edge_count_field,
    list_decision_fields,
    replace_fields,
    sum_neighbor_column,
    sweep_neighbors,
    write_clamped,
    write_seed_labels,
)
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import In, InOut, NeighborSum, Out, SeedMass, SeedWeight, step
from measureprop.jit.decorators import inline
from measureprop.jit.simd import exp, log, maximum, sqrt, where_positive, zeros_like
from measureprop.methods.base import DISTRIBUTIONS_FIELD

_SOLVE_CHANNELS = ("solve", "direction", "log_solve", "unseeded")
_VOTE_CHANNELS = ("vote", "log_vote", "vote_sum")
# The channels that help without held-out seeds, and all channels of the edges.
PRIOR_CHANNELS = ("solve", "direction", "vote", "log_vote")
EDGE_CHANNELS = (*_SOLVE_CHANNELS, *_VOTE_CHANNELS, "two_hop", "three_hop", "seed_fraction")

DEGREE_INPUTS = slice(1, 3)
_MAX_COMPATIBILITY_CLASSES = 8  # The time of a fit grows as the fourth power of the class count.
_SHARPNESS = 3.0  # The inverse temperature of a belief.
# Without a fit, the neighbors vote once more, with beliefs from the logits. This removes the remaining noise
# where classes are well separated. It would suppress a second label, so soft seeds disable it.
_SECOND_SHARPNESS, _SECOND_VOTE_WEIGHT = 4.0, 4.0
_MIN_SCORE_NORM = 0.05
_MIN_PROBABILITY, _MIN_VOTE = 1e-4, 0.02  # Added before a logarithm.
_PSEUDO_SEEDS = 2.0  # Added to a node's seeded neighbors, in the proportions of all seeds.
_SEEDED_THRESHOLD = (UNSEEDED_SCORE - SCORE_LIMIT) / 2


@dataclass(frozen=True)
class Weights:
    """The weight of each channel by name, and unless they are all 0 the (m, n_inputs) class weights."""

    channels: dict[str, float]
    classes: np.ndarray | None = None


@dataclass(frozen=True)
class ChannelSample:
    """For some nodes, each (n, m) channel by name, and the (n, n_inputs) inputs."""

    channels: dict[str, np.ndarray]
    inputs: np.ndarray


def compute_seed_fractions(seeds: Seeds) -> np.ndarray:
    """Return each class's fraction of the seeds, with half a seed added to each class."""
    counts = np.bincount(seeds.label, seeds.probability, seeds.n_classes) + 0.5
    return counts / counts.sum()


def write_posterior(
    engine: Engine, features: NodeValues | None, weights: Weights, resolution: float
) -> np.ndarray | None:
    """Fill `POSTERIOR` with the softmax of the logits. With `features`, an unreachable node's row is -1.

    If the weights are fitted and there are `features`, return the (width, m) coefficients by which a node's
    own features enter its logits. Unfitted weights use features only where a component has no seed.
    """
    is_fitted, coefficients = weights.classes is not None, None
    _allocate_fields(engine, is_fitted, features is not None)
    standardization = fit_standardization(engine, resolution)
    if weights.classes is not None:
        fractions = compute_seed_fractions(engine.seeds)
        _write_two_hop(engine, fractions)
        class_weights = weights.classes.copy()
        class_weights[:, 0] += weights.channels["seed_fraction"] * np.log(fractions)
        hop_weights = _select_weights(weights, ("two_hop", "three_hop"))
        sweep_neighbors(
            engine, _write_class_terms, EVIDENCE, class_weights=class_weights.ravel(), **hop_weights
        )
    unresolved_count = write_standard_scores(engine, standardization)
    _run_solve_step(engine, weights)
    vote_weights = _select_weights(weights, _VOTE_CHANNELS)
    sweep_neighbors(
        engine, _add_vote_terms, EVIDENCE, edge_count=get_edge_count_field(engine), **vote_weights
    )
    if not is_fitted and len(engine.seeds.node) == len(engine.seeds.start_offsets):
        engine.run_sweep(_write_beliefs)
        second_weights = _select_weights(Weights({"vote": _SECOND_VOTE_WEIGHT}), _VOTE_CHANNELS)
        sweep_neighbors(engine, _add_vote_terms, EVIDENCE, edge_count=1.0, **second_weights)
    if features is not None:
        coefficients = add_feature_terms(
            engine, features, weights.channels, standardization.table.components, is_fitted
        )
    engine.run_sweep(_normalize_logits)
    if features is not None:
        engine.map_row_ranges(mark_unreachable_rows)
    if unresolved_count and coefficients is None:
        label_unresolved_nodes(engine)
    return coefficients


def sample_channels(
    engine: Engine,
    features: NodeValues | None,
    resolution: float,
    fractions: np.ndarray,
    nodes: np.ndarray,
    folds: np.ndarray,
) -> ChannelSample:
    """Return the terms of the ascending `nodes`, each from the columns of its fold in `folds`."""
    m = len(fractions)

    def select_folds(rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(nodes), -1, m)[np.arange(len(nodes)), folds]

    def gather_rows(*names: str) -> list[np.ndarray]:
        return list(map(select_folds, gather_fields(engine, list(names), nodes)))

    def gather_with_mean() -> list[np.ndarray]:
        sweep_neighbors(engine, average_neighbors, EVIDENCE, output=POSTERIOR)
        return gather_rows(EVIDENCE, POSTERIOR)

    _allocate_fields(engine, True, features is not None)
    standardization = fit_standardization(engine, resolution)
    _write_two_hop(engine, np.tile(fractions, engine.seeds.n_folds))
    two_hop, three_hop = gather_with_mean()
    write_standard_scores(engine, standardization)
    scores, p = gather_rows(EVIDENCE, DISTRIBUTIONS_FIELD)
    _run_solve_step(engine, Weights({}))
    belief, vote = gather_with_mean()
    log_count, log_count_sum, degree = gather_fields(engine, ["log_count", "log_count_sum", DEGREE], nodes)

    is_seeded = scores > _SEEDED_THRESHOLD
    log_belief = np.log(belief, out=np.zeros_like(belief), where=is_seeded)
    mean_log_belief = log_belief.sum(1, keepdims=True) / np.maximum(is_seeded.sum(1, keepdims=True), 1)
    channels = {
        "solve": scores * is_seeded,
        "direction": (log_belief - mean_log_belief) * is_seeded / _SHARPNESS,
        "log_solve": np.log(np.maximum(p, 0) + _MIN_PROBABILITY) * is_seeded,
        "unseeded": 1.0 - is_seeded,
        "vote": vote,
        "log_vote": np.log(vote + _MIN_VOTE),
        "vote_sum": vote * np.sqrt(np.expm1(log_count)),
        "two_hop": two_hop,
        "three_hop": three_hop,
        "seed_fraction": np.broadcast_to(np.log(fractions), p.shape),
    }
    if features is not None:
        regressions, rows = fit_regressions(engine, features), gather_feature_rows(engine, features, nodes)
        write_feature_scores(engine, features, regressions.seed + regressions.pseudo)
        sweep_neighbors(engine, average_neighbors, EVIDENCE, output=POSTERIOR)
        sweep_neighbors(engine, average_neighbors, POSTERIOR, output=EVIDENCE)
        with limit_blas_threads():
            own_scores = [select_folds(rows @ regressions.seed), select_folds(rows @ regressions.pseudo)]
        channels |= zip(FEATURE_CHANNELS, [*own_scores, *gather_rows(POSTERIOR, EVIDENCE)], strict=True)
    inputs = [np.ones_like(degree), log_count, log_count_sum / np.where(degree > 0, degree, 1)]
    return ChannelSample(
        channels, np.hstack([*inputs, two_hop] if m <= _MAX_COMPATIBILITY_CLASSES else inputs)
    )


def check_memory(engine: Engine, n_folds: int, is_fitted: bool, has_features: bool) -> None:
    """Plan the fields for `n_folds` folds, so that a budget that is too small fails before any solve."""
    n_columns = n_folds * engine.seeds.n_classes
    engine.fields = _list_fields(
        engine, n_columns, n_folds, is_fitted, has_features
    )  # Suppresses the log message.
    engine.fields[DISTRIBUTIONS_FIELD] = Field(n_columns, gathered=True)
    engine.allocate_fields(engine.fields)
    engine.allocate_fields({})


def _list_fields(
    engine: Engine, n_columns: int, n_folds: int, is_fitted: bool, has_features: bool
) -> dict[str, Field]:
    fields = list_standardization_fields(n_folds)
    if is_fitted:
        fields |= {"log_count": Field(1, gathered=True), "log_count_sum": Field(1)}
    if has_features:
        fields |= list_feature_fields(n_columns // n_folds, is_fitted)
    return list_decision_fields(engine.graph, n_columns, fields)


def _allocate_fields(engine: Engine, is_fitted: bool, has_features: bool) -> None:
    fields = _list_fields(engine, engine.seeds.n_classes, engine.seeds.n_folds, is_fitted, has_features)
    replace_fields(engine, fields, keep=())
    fill_degrees(engine)
    if is_fitted:
        engine.run_sweep(_write_log_count, edge_count=get_edge_count_field(engine))
        sum_neighbor_column(engine, "log_count", "log_count_sum")


def _select_weights(weights: Weights, names: tuple[str, ...]) -> dict[str, Any]:
    return {f"{name}_weight": float(weights.channels.get(name, 0.0)) for name in names}


def _write_two_hop(engine: Engine, fractions: np.ndarray) -> None:
    """Fill `EVIDENCE` with the channel ``two_hop``."""
    edge_count = get_edge_count_field(engine)
    engine.run_sweep(write_seed_labels, output=EVIDENCE)
    sweep_neighbors(
        engine, _write_log_ratios, EVIDENCE, edge_count=edge_count, pseudo=_PSEUDO_SEEDS * fractions
    )
    sweep_neighbors(engine, _sum_log_ratios, POSTERIOR, edge_count=edge_count)


def _run_solve_step(engine: Engine, weights: Weights) -> None:
    """Add the channels of the solve to `POSTERIOR`, and convert `EVIDENCE` from scores to beliefs."""
    has_class_terms = float(weights.classes is not None)
    engine.run_sweep(
        _add_solve_terms, previous_weight=has_class_terms, **_select_weights(weights, _SOLVE_CHANNELS)
    )


@inline
def _apply_softmax(m: int, values: Any) -> None:
    row_maximum, total = values[0], zeros_like(values)
    for y in range(1, m):
        row_maximum = maximum(row_maximum, values[y])
    for y in range(m):
        values[y] = exp(maximum(values[y] - row_maximum, -60.0))
        total += values[y]
    scale = 1.0 / total
    for y in range(m):
        values[y] *= scale


@step
def _write_log_count(m: int, edge_count: In, log_count: Out) -> None:
    log_count[0] = log(1.0 + edge_count)


@step
def _write_log_ratios(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, edge_count: In, pseudo: In, posterior: Out
) -> None:
    """The log of each class's count among the seeded neighbors over its expected count, centered."""
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    total = zeros_like(degree)
    for y in range(m):
        neighbor_sum[y] = log(1.0 + edge_count * neighbor_sum[y] / pseudo[y])
        total += neighbor_sum[y]
    for y in range(m):
        posterior[y] = neighbor_sum[y] - total / m


@step
def _sum_log_ratios(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, edge_count: In, evidence: Out
) -> None:
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    scale = sqrt(edge_count)
    for y in range(m):
        evidence[y] = scale * neighbor_sum[y]


@step
def _write_class_terms(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, evidence: In, log_count: In,
    log_count_sum: In, two_hop_weight: In, three_hop_weight: In, class_weights: In, posterior: Out,
) -> None:  # fmt: skip
    """`evidence` holds ``two_hop``, and `class_weights` a row of inputs' weights for each class in turn."""
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    mean_log_count = where_positive(degree, log_count_sum / degree, 0.0)
    compatible_count = m if m <= _MAX_COMPATIBILITY_CLASSES else 0
    for y in range(m):
        row = y * (3 + compatible_count)
        logit = (
            class_weights[row] + class_weights[row + 1] * log_count + class_weights[row + 2] * mean_log_count
        )
        for other in range(compatible_count):
            logit += class_weights[row + 3 + other] * evidence[other]
        posterior[y] = logit + two_hop_weight * evidence[y] + three_hop_weight * neighbor_sum[y]


@step
def _add_solve_terms(
    m: int, p: In, mass: SeedMass, seed: SeedWeight, previous_weight: In, solve_weight: In,
    direction_weight: In, log_solve_weight: In, unseeded_weight: In, evidence: InOut, posterior: InOut,
) -> None:  # fmt: skip
    count = total = squares = zeros_like(seed)
    for y in range(m):
        count += where_positive(evidence[y] - _SEEDED_THRESHOLD, 1.0, 0.0)
        total += where_positive(evidence[y] - _SEEDED_THRESHOLD, evidence[y], 0.0)
    count = maximum(count, 1.0)
    mean = total / count
    for y in range(m):
        deviation = where_positive(evidence[y] - _SEEDED_THRESHOLD, evidence[y] - mean, 0.0)
        squares += deviation * deviation
    scale = 1.0 / (sqrt(squares / count) + _MIN_SCORE_NORM)
    for y in range(m):
        is_seeded, direction = evidence[y] - _SEEDED_THRESHOLD, scale * (evidence[y] - mean)
        terms = solve_weight * evidence[y] + direction_weight * direction
        terms += log_solve_weight * log(maximum(p[y], 0.0) + _MIN_PROBABILITY)
        posterior[y] = previous_weight * posterior[y] + where_positive(is_seeded, terms, unseeded_weight)
        evidence[y] = where_positive(is_seeded, _SHARPNESS * direction, -1e4)
    _apply_softmax(m, evidence)
    write_clamped(m, evidence, mass, seed, evidence)


@step
def _add_vote_terms(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, edge_count: In, vote_weight: In,
    log_vote_weight: In, vote_sum_weight: In, posterior: InOut,
) -> None:  # fmt: skip
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    linear_weight = vote_weight + vote_sum_weight * sqrt(edge_count)
    for y in range(m):
        posterior[y] += linear_weight * neighbor_sum[y] + log_vote_weight * log(neighbor_sum[y] + _MIN_VOTE)


@step
def _write_beliefs(m: int, posterior: In, mass: SeedMass, seed: SeedWeight, evidence: Out) -> None:
    for y in range(m):
        posterior[y] *= _SECOND_SHARPNESS
    _apply_softmax(m, posterior)
    write_clamped(m, posterior, mass, seed, evidence)


@step
def _normalize_logits(m: int, posterior: InOut) -> None:
    _apply_softmax(m, posterior)
