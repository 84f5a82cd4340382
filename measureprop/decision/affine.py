"""The decision for dense distributions: ``score = factor * p + shift``, normalized to sum to 1.

An *entry* is a component and a class that is seeded in it, and has one factor and one shift. Other
classes score 0, so components are independent. A *group* is an index into the seeded components.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.core.threads import map_on_threads
from measureprop.decision.base import (
    INFERRED,
    POSTERIOR,
    PROBABILITY,
    SEED,
    UNDECIDED,
    UNREACHABLE,
    Columns,
    list_all_classes,
)
from measureprop.engine.shard_view import ShardView
from measureprop.jit.decorators import kernel
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.reachability import find_node_groups

_CHUNK_ROWS = 2**16


@dataclass(frozen=True)
class AffineDecision:
    """A `Decision` on the posterior if the shard has that field, and otherwise on the distributions.

    Attributes
    ----------
    components : (n_groups,) int32
        The seeded components, ascending.
    starts : (n_groups + 1,) int64
        Group ``g`` has the entries ``starts[g]:starts[g + 1]``.
    label, factor, shift : (n_entries,) int32, float64, float64
        Each entry's class and coefficients. `shift` is non-negative, and None means 0.
    min_confidence : float, optional
        The probability below which a node abstains.
    keeps_ties : bool
        Whether a node whose top classes tie gets one of them, as under ``multi_label``.
    """

    rule: str
    components: np.ndarray
    starts: np.ndarray
    label: np.ndarray
    factor: np.ndarray
    resolution: float
    shift: np.ndarray | None = None
    min_confidence: float | None = None
    keeps_ties: bool = False

    def copy_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return writable copies of `starts`, `label`, `factor` and `shift`, so that kernels compile once."""
        shift = np.zeros(len(self.factor)) if self.shift is None else np.array(self.shift)
        return np.array(self.starts), np.array(self.label), np.array(self.factor), shift

    def find_groups(self, shard: ShardView) -> np.ndarray:
        """Return each row's group, or -1 if it is unreachable."""
        return find_node_groups(shard, self.components)

    def compute_columns(self, shard: ShardView) -> Columns:
        label, score, margin, status = self._decide_rows(_get_input(shard), self.find_groups(shard))
        seeds = sort_by_probability(shard.seeds)
        top = seeds.start_offsets
        seed_rows = seeds.node[top] - shard.start
        second = np.append(np.where(np.diff(seeds.node) == 0, seeds.probability[1:], 0), 0)[top]
        label[seed_rows], status[seed_rows] = seeds.label[top], SEED
        score[seed_rows], margin[seed_rows] = seeds.probability[top], seeds.probability[top] - second
        columns = {"label": label, "score": score, "margin": margin, "status": status}
        if PROBABILITY in shard.fields:
            probability = shard.fields[PROBABILITY][:, 0].astype(np.float32)
            probability[status == UNREACHABLE], probability[seed_rows] = 0, score[seed_rows]
            abstains = (status == INFERRED) & (probability < (self.min_confidence or 0))
            label[abstains], status[abstains] = -1, UNDECIDED
            columns[PROBABILITY] = probability
        return columns

    def compute_labels(self, shard: ShardView, nodes: np.ndarray | None = None) -> np.ndarray:
        """Return the labels, ignoring `min_confidence`, of all rows or of the shard's ascending `nodes`."""
        seeds = sort_by_probability(shard.seeds)
        top = seeds.start_offsets
        seed_indices, seed_labels = seeds.node[top] - shard.start, seeds.label[top]
        rows: np.ndarray | slice = slice(None)
        if nodes is not None:
            rows = nodes[slice(*np.searchsorted(nodes, (shard.start, shard.stop)))] - shard.start
            _, seed_indices, selected = np.intersect1d(rows, seed_indices, True, return_indices=True)
            seed_labels = seed_labels[selected]
        label = self._decide_rows(_get_input(shard)[rows], self.find_groups(shard)[rows])[0]
        label[seed_indices] = seed_labels
        return label

    def compute_scores(self, shard: ShardView) -> np.ndarray:
        distributions, group = _get_input(shard), self.find_groups(shard)
        scores = np.zeros(distributions.shape, distributions.dtype)
        _fill_scores(*self.copy_table(), distributions, group, scores)
        return overwrite_seed_scores(shard, scores)

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        return list_all_classes(self.compute_scores(shard))

    def _decide_rows(self, distributions: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
        """Return the label, score, margin and status of each row, as if none were a seed."""
        coefficients = (*self.copy_table(), self.resolution, self.keeps_ties)
        outputs = [np.empty(len(group), dtype) for dtype in (np.int32, np.float32, np.float32, np.int8)]

        def decide_chunk(start: int) -> None:
            chunks = (array[start : start + _CHUNK_ROWS] for array in (distributions, group, *outputs))
            _fill_columns(*coefficients, *chunks)

        map_on_threads(decide_chunk, range(0, len(group), _CHUNK_ROWS))
        return outputs


@dataclass(frozen=True)
class AllClassDecision(AffineDecision):
    """Has every class in one group, for all nodes. A row of negative values marks an unreachable node.

    `feature_coefficients`, (width, m), are those by which a node's own features enter its logits.
    """

    feature_coefficients: np.ndarray | None = None

    @classmethod
    def from_argmax(
        cls, m: int, resolution: float, feature_coefficients: np.ndarray | None = None
    ) -> "AllClassDecision":
        table = np.zeros(1, np.int32), np.array([0, m]), np.arange(m, dtype=np.int32), np.ones(m)
        return cls("argmax", *table, resolution, feature_coefficients=feature_coefficients)

    def find_groups(self, shard: ShardView) -> np.ndarray:
        return -(_get_input(shard)[:, 0] < 0).astype(np.int32)


@dataclass(frozen=True)
class NodePriorDecision:
    """The argmax over all classes in all components, since a prior per node gives signal for every class."""

    rule: ClassVar[str] = "argmax"

    resolution: float

    def compute_columns(self, shard: ShardView) -> Columns:
        return self._build_argmax(shard).compute_columns(shard)

    def compute_scores(self, shard: ShardView) -> np.ndarray:
        return self._build_argmax(shard).compute_scores(shard)

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        return list_all_classes(self.compute_scores(shard))

    def _build_argmax(self, shard: ShardView) -> AffineDecision:
        return AllClassDecision.from_argmax(shard.seeds.n_classes, self.resolution)


def sort_by_probability(seeds: Seeds) -> Seeds:
    """Return `seeds` with each node's entries in descending probability. The first is the seed's label."""
    if len(seeds.start_offsets) == len(seeds.node):
        return seeds
    return seeds.select_entries(np.lexsort((-seeds.probability, seeds.node)))


def overwrite_seed_scores(shard: ShardView, scores: np.ndarray) -> np.ndarray:
    """Replace the seeds' rows of dense `scores` by their given distributions, in place."""
    seed_rows = shard.seeds.node - shard.start
    scores[seed_rows] = 0
    scores[seed_rows, shard.seeds.label] = shard.seeds.probability
    return scores


def _get_input(shard: ShardView) -> np.ndarray:
    return shard.fields[POSTERIOR if POSTERIOR in shard.fields else DISTRIBUTIONS_FIELD]


@kernel
def _fill_columns(
    starts: np.ndarray,
    classes: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    resolution: float,
    keeps_ties: bool,
    distributions: np.ndarray,
    group: np.ndarray,
    label: np.ndarray,
    score: np.ndarray,
    margin: np.ndarray,
    status: np.ndarray,
) -> None:
    """Compute the scores and apply the tie rule of `assign_statuses`, in one pass."""
    for i in range(len(group)):
        if group[i] < 0:
            label[i], score[i], margin[i], status[i] = -1, 0, 0, UNREACHABLE
            continue
        start, stop = np.uint64(starts[group[i]]), np.uint64(starts[group[i] + 1])
        total = best = second = max_p = 0.0
        min_p, best_entry = np.inf, start
        for entry in range(start, stop):
            p = np.float64(distributions[i, np.uint32(classes[entry])])
            value = p * factor[entry] + shift[entry]
            total += value
            max_p, min_p = max(max_p, p), min(min_p, p)
            second = max(second, min(value, best))
            best_entry = np.uint64(entry) if value > best else best_entry
            best = max(best, value)
        if stop - start == 1:
            label[i], score[i], margin[i], status[i] = classes[start], 1, 1, INFERRED
            continue
        # Where p is uniform, the coefficients alone would select a class, with no signal from any seed.
        is_uniform = max_p - min_p <= resolution * max_p
        is_tied = is_uniform or best - second <= resolution * best
        abstains = (
            (is_uniform and best - total / (stop - start) > resolution * best) if keeps_ties else is_tied
        )
        label[i], status[i] = -1 if abstains else classes[best_entry], UNDECIDED if abstains else INFERRED
        score[i] = best / total if total > 0 else 0
        margin[i] = 0 if is_tied else (best - second) / total


@kernel
def _fill_scores(
    starts: np.ndarray,
    classes: np.ndarray,
    factor: np.ndarray,
    shift: np.ndarray,
    distributions: np.ndarray,
    group: np.ndarray,
    scores: np.ndarray,
) -> None:
    for i in range(len(group)):
        if group[i] < 0:
            for y in range(scores.shape[1]):
                scores[i, y] = 1 / scores.shape[1]
            continue
        start, stop = starts[group[i]], starts[group[i] + 1]
        total = 0.0
        for entry in range(start, stop):
            total += distributions[i, classes[entry]] * factor[entry] + shift[entry]
        for entry in range(start, stop):
            value = distributions[i, classes[entry]] * factor[entry] + shift[entry]
            scores[i, classes[entry]] = value / total if total > 0 else 1 / (stop - start)
