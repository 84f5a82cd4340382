"""Stratified folds of the seeds, for the auto rule, calibration, tuning and evaluation.

Candidates are put in an order that is independent of node order and sharding, and in which each
stratum is contiguous. Every k-th candidate then forms a stratified fold.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import to_numpy
from measureprop.core.gather import gather_ids, gather_type_column, gather_values
from measureprop.core.graph import Graph
from measureprop.core.seeds import Seeds


def find_top_entries(seeds: Seeds) -> np.ndarray:
    """Return the index of each seed's most probable entry. Ties go to the lowest class."""
    return np.lexsort((-seeds.probability, seeds.node))[seeds.start_offsets]


def argsort_by_id(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """Return the permutation that sorts ascending `nodes` by their ids as text, and then by type."""
    keys = {"id": gather_ids(graph, nodes).cast(pa.large_string())} | gather_type_column(graph, nodes)
    return to_numpy(pc.sort_indices(pa.table(keys), [(name, "ascending") for name in keys]))


def order_candidates(
    graph: Graph, seeds: Seeds, components: np.ndarray | None = None, include_singletons: bool = False
) -> np.ndarray:
    """Return the top entries of the seeds that can be held out, sorted by component, class and id.

    `components` has one value per entry, and is read from `graph` by default. A singleton, the only
    seed of its class in a component, is excluded. With `include_singletons` it follows the component's
    other seeds, if there are any.
    """
    if components is None:
        components = gather_values(graph, graph.read_components, seeds.node)
    entries = find_top_entries(seeds)
    entries = entries[argsort_by_id(graph, seeds.node[entries])]
    component, label = components[entries].astype(np.int64), seeds.label[entries]
    is_singleton = _count_occurrences(component * seeds.n_classes + label) == 1
    is_candidate = _count_occurrences(component) > 1 if include_singletons else ~is_singleton
    order = np.lexsort((label, is_singleton, component))
    return entries[order[is_candidate[order]]]


def shuffle_candidates(graph: Graph, seeds: Seeds, entries: np.ndarray, random_state: int) -> np.ndarray:
    """Return `entries` sorted by class, in random order within each class."""
    input_rows = gather_values(graph, graph.read_input_rows, seeds.node[entries])
    entries = entries[np.random.default_rng(random_state).permutation(np.argsort(input_rows))]
    return entries[np.argsort(seeds.label[entries], kind="stable")]


def split_folds(candidates: np.ndarray, fold_count: int, period: int | None = None) -> list[np.ndarray]:
    """Return up to `fold_count` non-empty folds. Fold ``f`` is ``candidates[f::period]``.

    With the default `period`, `fold_count`, the folds cover all candidates.
    """
    return [candidates[fold :: period or fold_count] for fold in range(min(fold_count, len(candidates)))]


def split_seeds(seeds: Seeds, nodes: Sequence[int] | np.ndarray) -> tuple[Seeds, Seeds]:
    """Return the training seeds, and the held-out seeds at `nodes`."""
    is_held_out = np.isin(seeds.node, nodes)
    return seeds.select_entries(~is_held_out), seeds.select_entries(is_held_out)


def compute_correctness(held_out: Seeds, predicted: np.ndarray) -> np.ndarray:
    """Return the probability that each held-out seed gives to its `predicted` class, in node order."""
    seed_index = np.searchsorted(held_out.node[held_out.start_offsets], held_out.node)
    return np.bincount(seed_index, held_out.probability * (held_out.label == predicted[seed_index]))


def _count_occurrences(keys: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return counts[inverse]
