"""Solve without each fold of the seeds, and sample the channels at the held-out seeds.

The solves are loose and start cold, since a warm start would leak the held-out labels. On a small graph the
folds are extra columns of one solve. Which seeds and nodes are sampled depends on neither the node order
nor the threads, workers or memory budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from measureprop.core.gather import gather_values
from measureprop.core.node_values import NodeValues
from measureprop.core.progress import show_progress, track_phase
from measureprop.core.seeds import FoldedSeeds, Seeds
from measureprop.decision.folds import order_candidates, split_folds, split_seeds
from measureprop.decision.learned.channels import (
    ChannelSample,
    check_memory,
    compute_seed_fractions,
    sample_channels,
)
from measureprop.decision.learned.sampling import densify_seeds, sample_unlabeled_nodes
from measureprop.engine.engine import Engine
from measureprop.methods.base import Method
from measureprop.methods.solver import SolverProgress, run_to_convergence

FOLD_COUNT = 5
MIN_HELD_OUT = 12

_MIN_SEED_DENSITY = 0.015  # Below it a fit rarely improves on the prior, unless class sizes differ.
_MIN_IMBALANCE = 0.2  # The coefficient of variation of the class sizes, at two standard errors.
_MAX_HELD_OUT, _MAX_FOLD_SEEDS = 2500, 1000
_MAX_SAMPLE_VALUES = 2**17  # Held-out seeds times classes.
_UNLABELED_COUNT = 1000
_MAX_BATCH_COLUMNS, _MAX_BATCH_VALUES = 128, 2**22  # Of one field that holds several folds.
_MAX_ITERATIONS = 100
_TOL_FACTOR = 5  # Times the square root of a method's default tol.


@dataclass(frozen=True)
class HoldoutSample:
    """The channels of held-out seeds and of unlabeled nodes. `targets` is 0 in the rows of the latter."""

    sample: ChannelSample
    targets: np.ndarray
    fold_count: int

    @property
    def seed_mask(self) -> np.ndarray:
        return self.targets.max(axis=1) > 0


def count_class_seeds(seeds: Seeds) -> np.ndarray:
    return np.bincount(seeds.label, seeds.probability, seeds.n_classes)


def is_holdout_worthwhile(engine: Engine) -> bool:
    """Return whether a fit is likely to repay its solves: the seeds are dense, or their classes uneven."""
    counts = count_class_seeds(engine.seeds)
    m, total = len(counts), counts.sum()
    excess = ((counts - total / m) ** 2).sum() * m / total - (m - 1) - 2 * math.sqrt(2 * (m - 1))
    return bool(total >= _MIN_SEED_DENSITY * engine.graph.n_nodes or excess > _MIN_IMBALANCE**2 * total)


def select_folds(engine: Engine, method: Method, single_solve: bool) -> list[np.ndarray]:
    """Return the nodes of each fold; none unless `MIN_HELD_OUT` seeds of two classes can be predicted.

    Singletons are held out too: they represent the nodes whose class has no seed in their component.
    With `single_solve`, there are only as many folds as one solve holds.
    """
    graph, seeds = engine.graph, engine.seeds
    if len(seeds.node) < MIN_HELD_OUT:
        return []
    components = gather_values(graph, graph.read_components, seeds.node)
    pairs, counts = np.unique(components.astype(np.int64) * seeds.n_classes + seeds.label, return_counts=True)
    if counts[counts > 1].sum() < MIN_HELD_OUT or len(np.unique(pairs[counts > 1] % seeds.n_classes)) < 2:
        return []
    nodes = seeds.node[order_candidates(graph, seeds, components, include_singletons=True)]
    sample_size = min(_MAX_HELD_OUT, max(_MAX_SAMPLE_VALUES // seeds.n_classes, 100))
    period = max(FOLD_COUNT, len(nodes) // min(_MAX_FOLD_SEEDS, sample_size))
    fold_count = min(FOLD_COUNT, max(round(sample_size * period / len(nodes)), 1))
    return split_folds(
        nodes, min(fold_count, _get_batch_size(engine, method)) if single_solve else fold_count, period
    )


def loosen_method(method: Method) -> Method:
    """Return `method` for a held-out solve: cold, accelerated, and to a loose tolerance."""
    options = {
        "tol": max(method.tol, _TOL_FACTOR * math.sqrt(type(method).tol)),
        "start_from": None,
        "accelerate": True,
    }
    return method.replace_options(
        **{name: options[name] for name in options.keys() & method.get_option_names()}
    )


def sample_held_out(
    engine: Engine,
    method: Method,
    features: NodeValues | None,
    folds: list[np.ndarray],
    max_iter: int,
    check_stop: Callable[[], None],
) -> HoldoutSample:
    """Solve without each of `folds`. The fields of `engine` are replaced, and its seeds restored."""
    seeds, method, batch_size = engine.seeds, loosen_method(method), _get_batch_size(engine, method)
    check_memory(engine, min(batch_size, len(folds)), True, features is not None)
    unlabeled = sample_unlabeled_nodes(engine, min(_UNLABELED_COUNT, _MAX_SAMPLE_VALUES // seeds.n_classes))
    samples = []
    with track_phase("hold out", total=len(folds), unit="folds") as progress_bar:
        for start in range(0, len(folds), batch_size):
            batch = folds[start : start + batch_size]
            engine.set_seeds(FoldedSeeds.from_folds([split_seeds(seeds, fold)[0] for fold in batch]))
            with show_progress(False):
                progress = SolverProgress(method.initialize_state(engine))
                run_to_convergence(
                    engine, method, min(max_iter, _MAX_ITERATIONS), progress, lambda *_: check_stop()
                )
            method.write_distributions(engine, progress.state)
            by_fold = [np.append(fold, unlabeled[start + f :: len(folds)]) for f, fold in enumerate(batch)]
            samples.append(sample_folds(engine, features, progress.state.resolution, seeds, by_fold))
            progress_bar.add_progress(len(batch))
    engine.set_seeds(seeds)
    engine.allocate_fields({}, np.float32)
    channels = {
        name: np.vstack([batch.sample.channels[name] for batch in samples])
        for name in samples[0].sample.channels
    }
    sample = ChannelSample(channels, np.vstack([batch.sample.inputs for batch in samples]))
    return HoldoutSample(sample, np.vstack([batch.targets for batch in samples]), len(folds))


def sample_folds(
    engine: Engine,
    features: NodeValues | None,
    resolution: float,
    seeds: Seeds,
    nodes_by_fold: list[np.ndarray],
) -> HoldoutSample:
    """Sample each fold of a solved `engine` at its nodes, in node order. `seeds` gives the targets."""
    nodes = np.concatenate(nodes_by_fold)
    order = np.argsort(nodes)
    folds = np.repeat(np.arange(len(nodes_by_fold)), list(map(len, nodes_by_fold)))[order]
    sample = sample_channels(engine, features, resolution, compute_seed_fractions(seeds), nodes[order], folds)
    return HoldoutSample(sample, densify_seeds(seeds, nodes[order]), len(nodes_by_fold))


def _get_batch_size(engine: Engine, method: Method) -> int:
    columns = min(_MAX_BATCH_COLUMNS, _MAX_BATCH_VALUES // engine.graph.n_nodes)
    return max(columns // engine.seeds.n_classes, 1) if method.supports_folds else 1
