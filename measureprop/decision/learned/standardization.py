"""Standardize each class's probability, per component, over the nodes that several classes contest.

Where a random walk escapes from the seeds, each class's ``p`` has an offset that is common to all nodes and
larger than the signal. A mean over all nodes would remove it, but would also depend on class sizes and on
whatever lies behind a seed. So a node is weighted by the impurity of the seeds at which short walks from it
are absorbed. Where walks escape, every node has the weight 1 besides. On a chain or a mesh the signal
decays before it mixes, so there is no common offset: the nodes that no short walk connects to a seed then
move the center toward the uniform distribution.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from measureprop.decision.affine import AffineDecision
from measureprop.decision.base import POSTERIOR
from measureprop.decision.fixed_rules import fit_argmax_rule, get_seed_entries
from measureprop.decision.learned.walks import (
    EVIDENCE,
    convert_to_mean,
    get_edge_count_field,
    sweep_neighbors,
    write_clamped,
    write_seed_labels,
)
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, NeighborSum, Out, SeedMass, SeedWeight, step
from measureprop.jit.decorators import kernel
from measureprop.jit.simd import maximum, sqrt, where_positive, zeros_like
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.reachability import find_node_groups

SCORE_LIMIT = 3.0  # Standard scores saturate at this magnitude.
UNSEEDED_SCORE = -2 * SCORE_LIMIT  # Marks a class that has no seed in the node's component.
# The field of the zones, and then of a flag that is 1 where the solve cannot rank a node's top classes.
UNRESOLVED = _ZONE = "zone"

# A node's zone: within two hops of a seed, within four, beyond, or a seed. Moments have one more row.
_INNER, _OUTER, _FAR, _SEED, _CONTESTED = range(5)
# The outer zone's size over the inner one's is below the first value on a planar mesh. Above the second,
# walks are taken to escape.
_MESH_GROWTH, _TRANSIENT_GROWTH = 2.5, 3.5
_MESH_FAR_WEIGHT = 0.4  # Of a far node on a mesh, where it counts as the uniform distribution.
_PSEUDO_VARIANCE = 1e-4  # Of one more node, which has the uniform distribution.
_MIN_MESH_MARGIN = 0.02  # In standard scores. On a mesh, the solve's error can exceed a smaller margin.


@dataclass(frozen=True)
class Standardization:
    """The coefficients of each entry of `table`. See `_fill_scores` for their use."""

    table: AffineDecision
    center: np.ndarray
    scale: np.ndarray
    seed_range: np.ndarray
    seed_offset: np.ndarray
    min_margin: np.ndarray

    @property
    def coefficients(self) -> tuple[np.ndarray, ...]:
        return self.center, self.scale, self.seed_range, self.seed_offset, self.min_margin


def list_standardization_fields(n_folds: int) -> dict[str, Field]:
    column_per_fold = Field(n_folds)
    return {"contest_weight": column_per_fold, _ZONE: column_per_fold}


def fit_standardization(engine: Engine, resolution: float) -> Standardization:
    """Measure the moments of ``p``. Overwrites `POSTERIOR` and `EVIDENCE`."""
    engine.run_sweep(write_seed_labels, output=POSTERIOR)
    for source, target in (POSTERIOR, EVIDENCE), (EVIDENCE, POSTERIOR), (POSTERIOR, EVIDENCE):
        sweep_neighbors(engine, _extend_walks, source, absorbed=target)
    sweep_neighbors(engine, _weigh_nodes, EVIDENCE, inner=POSTERIOR, edge_count=get_edge_count_field(engine))

    table = fit_argmax_rule(engine, resolution)
    moments = np.zeros((len(table.label), 5, 3))
    for entries, range_moments in engine.map_row_ranges(partial(_sum_range_moments, table)):
        moments[entries] += range_moments

    inner, outer, far, seeds, contested = moments.transpose(1, 2, 0)  # Each has the powers 0 to 2 as rows.
    growth = outer[0] / (inner[0] + seeds[0])
    transience = np.clip((growth - _MESH_GROWTH) / (_TRANSIENT_GROWTH - _MESH_GROWTH), 0, 1)
    unlabeled = inner + outer + far
    weight, total, _ = contested + transience * unlabeled
    center = total / (weight + _MESH_FAR_WEIGHT * (1 - transience) * far[0] + 1)
    weight, total, squares = contested + unlabeled
    squares = np.maximum(squares - 2 * center * total + center**2 * weight, 0)
    scale = np.sqrt((weight + 1) / (squares + _PSEUDO_VARIANCE))
    m = engine.seeds.n_classes // engine.seeds.n_folds
    low, high = _find_seed_ranges(engine, table, m)
    min_margin = _MIN_MESH_MARGIN * (1 - transience)
    return Standardization(
        table, center + 1 / m, scale, high - low, SCORE_LIMIT * (low + high - 1), min_margin
    )


def write_standard_scores(engine: Engine, standardization: Standardization) -> int:
    """Fill `EVIDENCE` with standard scores, and `UNRESOLVED`. Return the number of unresolved nodes."""
    return sum(engine.map_row_ranges(partial(_write_range_scores, standardization)))


def _find_seed_ranges(engine: Engine, table: AffineDecision, m: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and the maximum probability that the seeds of its block give to each entry.

    A block is the entries of one component and fold. The maximum is the block's, unless another class
    exceeds it at every seed.
    """
    is_first = np.diff(table.label // m, prepend=-1) != 0
    is_first[table.starts[:-1]] = True
    block, block_starts = np.cumsum(is_first) - 1, np.flatnonzero(is_first)
    entry, probability = get_seed_entries(engine), engine.seeds.probability
    low, high = np.ones(len(block)), np.zeros(len(block))
    np.minimum.at(low, entry, probability)
    np.maximum.at(high, entry, probability)
    seed_counts = np.bincount(block[entry], probability).round()
    low[np.bincount(entry) < seed_counts[block]] = 0
    max_low, max_high = (np.maximum.reduceat(values, block_starts)[block] for values in (low, high))
    return low, np.where(high > max_low, max_high, high)


@step
def _extend_walks(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, mass: SeedMass, seed: SeedWeight,
    absorbed: Out,
) -> None:  # fmt: skip
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    write_clamped(m, neighbor_sum, mass, seed, absorbed)


@step
def _weigh_nodes(
    m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, seed: SeedWeight, inner: In,
    edge_count: In, contest_weight: Out, zone: Out,
) -> None:  # fmt: skip
    """The impurity is that of the square roots of the absorption probabilities, so distant seeds count."""
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    inner_total = total = root_total = zeros_like(degree)
    for y in range(m):
        inner_total += inner[y]
        total += neighbor_sum[y]
        root_total += sqrt(neighbor_sum[y])
    impurity = where_positive(total, maximum(1.0 - total / (root_total * root_total), 0.0), 0.0)
    contest_weight[0] = where_positive(seed, 0.0, impurity * sqrt(edge_count))
    unlabeled_zone = where_positive(
        inner_total, float(_INNER), where_positive(total, float(_OUTER), float(_FAR))
    )
    zone[0] = where_positive(seed, float(_SEED), unlabeled_zone)


def _sum_range_moments(table: AffineDecision, rows: ShardView) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries of the components among `rows`, and their moments."""
    group = find_node_groups(rows, table.components)
    is_present = np.zeros(len(table.components) + 1, bool)
    is_present[group] = True
    groups = np.flatnonzero(is_present[:-1])
    class_counts = table.starts[groups + 1] - table.starts[groups]
    starts = np.append(0, np.cumsum(class_counts))
    entries = np.arange(starts[-1]) + np.repeat(table.starts[groups] - starts[:-1], class_counts)
    local_group = np.where(group < 0, -1, np.cumsum(is_present, dtype=np.int32)[group] - 1)
    m, classes = rows.seeds.n_classes // rows.seeds.n_folds, table.label[entries]
    moments = np.zeros((len(entries), 5, 3))
    p, weight, zone = (rows.fields[name] for name in (DISTRIBUTIONS_FIELD, "contest_weight", _ZONE))
    _add_moments(starts, classes, classes // m, 1 / m, local_group, p, weight, zone, moments)
    return entries, moments


@kernel
def _add_moments(
    starts: np.ndarray,
    classes: np.ndarray,
    folds: np.ndarray,
    uniform: float,
    group: np.ndarray,
    distributions: np.ndarray,
    weight: np.ndarray,
    zone: np.ndarray,
    moments: np.ndarray,
) -> None:
    """Add the powers 0 to 2 of ``p - uniform`` to the row of the zone, and weighted to the contested row."""
    for i in range(len(group)):
        if group[i] >= 0:
            for entry in range(np.uint64(starts[group[i]]), np.uint64(starts[group[i] + 1])):
                fold = np.uint32(folds[entry])
                w, z = np.float64(weight[i, fold]), np.uint32(zone[i, fold])
                deviation = distributions[i, np.uint32(classes[entry])] - uniform
                moments[entry, z, 0] += 1
                moments[entry, z, 1] += deviation
                moments[entry, z, 2] += deviation * deviation
                moments[entry, _CONTESTED, 0] += w
                moments[entry, _CONTESTED, 1] += w * deviation
                moments[entry, _CONTESTED, 2] += w * deviation * deviation


def _write_range_scores(standardization: Standardization, rows: ShardView) -> int:
    table, group = standardization.table, find_node_groups(rows, standardization.table.components)
    p, zone, scores = (rows.fields[name] for name in (DISTRIBUTIONS_FIELD, _ZONE, EVIDENCE))
    return _fill_scores(
        table.starts, table.label, table.resolution, standardization.coefficients, group, p, zone, scores
    )


@kernel
def _fill_scores(
    starts: np.ndarray,
    classes: np.ndarray,
    resolution: float,
    coefficients: tuple[np.ndarray, ...],
    group: np.ndarray,
    distributions: np.ndarray,
    zone: np.ndarray,
    scores: np.ndarray,
) -> int:
    """A score is mapped to the range of its class among the seeds, so it keeps a ranking common to all."""
    center, scale, seed_range, seed_offset, min_margin = coefficients
    unresolved_count = 0
    for i in range(len(group)):
        for y in range(scores.shape[1]):
            scores[i, y] = UNSEEDED_SCORE
        if group[i] < 0:
            zone[i, 0] = 0
            continue
        start, stop = np.uint64(starts[group[i]]), np.uint64(starts[group[i] + 1])
        best = second = UNSEEDED_SCORE
        min_p, max_p = np.inf, 0.0
        for entry in range(start, stop):
            column = np.uint32(classes[entry])
            p = np.float64(distributions[i, column])
            min_p, max_p = min(min_p, p), max(max_p, p)
            deviation = p - center[entry]
            z = scale[entry] * deviation if abs(deviation) > resolution * p else 0.0
            score = seed_range[entry] * SCORE_LIMIT * z / (SCORE_LIMIT + abs(z)) + seed_offset[entry]
            second, best = max(second, min(score, best)), max(best, score)
            scores[i, column] = score
        has_no_signal = stop - start > 1 and max_p - min_p <= resolution * max_p
        is_unresolved = zone[i, 0] == _FAR and (has_no_signal or best - second < min_margin[start])
        zone[i, 0] = is_unresolved
        unresolved_count += is_unresolved
    return unresolved_count
