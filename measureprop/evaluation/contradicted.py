"""Detection of seeds whose neighbourhood contradicts their label.

A mislabelled seed propagates its label to its neighbours, so the run's labels would confirm it. Each seed
is therefore tested in a solve from which it is held out.
"""

from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.gather import gather_ids, gather_type_column, gather_values, group_by_shard
from measureprop.core.seeds import Seeds
from measureprop.core.signatures import expand_keywords
from measureprop.evaluation.held_out import select_held_out_sets, solve_without
from measureprop.evaluation.nodes import decode_names, gather_column, gather_edges, load_shard_directions
from measureprop.evaluation.source import open_source
from measureprop.problem.keywords import ScoringKeywords
from measureprop.results.columns import build_label_array
from measureprop.results.result import Result

_MIN_NEIGHBOR_FRACTION = 2 / 3


@expand_keywords
def contradicted_seeds(
    source: Any,
    seeds: Any = None,
    *,
    folds: int | None = None,
    random_state: int = 0,
    **options: Unpack[ScoringKeywords],
) -> pa.Table:
    """Find seeds that get another label when held out, as do two thirds of their neighbours by weight.

    A seed is skipped if its component has no other seed of its class in that solve.

    Parameters
    ----------
    source : Result, run directory, or graph
        A graph needs `seeds`, and is solved with the `options` of `propagate`.
    folds, random_state
        As for `evaluate`. Each fold takes one solve.

    Returns
    -------
    pyarrow.Table
        Each seed's ``id`` and ``label``, the ``suggested`` label, and that label's ``neighbor_share``
        and ``margin``, sorted by descending margin. A typed graph adds ``node_type``.

    Examples
    --------
    >>> edges = [(a, b) for team in ("abcde", "vwxyz") for a in team for b in team if a < b] + [("e", "v")]
    >>> seeds = dict.fromkeys("abcd", "cat") | dict.fromkeys("wxy", "dog") | {"z": "cat"}
    >>> contradicted_seeds(edges, seeds).select(["id", "suggested"]).to_pylist()
    [{'id': 'z', 'suggested': 'dog'}]
    """
    run = open_source(source, seeds, options).disable_calibration()
    run.require_classes("contradicted_seeds")
    held_out_sets = select_held_out_sets(run, folds, None, random_state)
    fold_columns = [_find_contradicted(held_out, solve_without(run, held_out)) for held_out in held_out_sets]
    node, seed_label, suggested, fraction, margin = map(np.concatenate, zip(*fold_columns, strict=True))
    order, labels = np.argsort(-margin, kind="stable"), build_label_array(run.problem.classes)
    columns = {
        "id": gather_ids(run.problem.graph, node[order]),
        "label": decode_names(labels, seed_label[order]),
        "suggested": decode_names(labels, suggested[order]),
        "neighbor_share": from_numpy(fraction[order].astype(np.float32)),
        "margin": from_numpy(margin[order]),
    }
    return pa.table(columns | gather_type_column(run.problem.graph, node[order]))


def _find_contradicted(held_out: Seeds, result: Result) -> tuple[np.ndarray, ...]:
    """Return each contradicted seed's node, seed class, suggested class, neighbour fraction and margin."""
    graph, training_seeds, start_offsets = result.graph, result.problem.seeds, held_out.start_offsets
    predicted = gather_column(result, "label", held_out.node)
    pairs = [
        gather_values(graph, graph.read_components, seed_set.node).astype(np.int64) * training_seeds.n_classes
        + seed_set.label
        for seed_set in (held_out, training_seeds)
    ]
    is_mismatch = (predicted >= 0) & (predicted != held_out.label) & np.isin(*pairs)
    candidates = start_offsets[np.logical_and.reduceat(is_mismatch, start_offsets)]
    node, suggested = held_out.node[candidates], predicted[candidates]

    edges = [(node[:0], node[:0], np.zeros(0))]
    for k, index_range, rows in group_by_shard(graph, node):
        row_index, neighbor, weight = gather_edges(load_shard_directions(graph, k), rows)
        edges.append((row_index + index_range.start, neighbor, weight))
    row_index, neighbor, weight = map(np.concatenate, zip(*edges, strict=True))
    opposing_weight = weight * (gather_column(result, "label", neighbor) == suggested[row_index])
    total_weight = np.bincount(row_index, weight, len(node)).clip(1e-300)
    fraction = np.bincount(row_index, opposing_weight, len(node)) / total_weight
    columns = node, held_out.label[candidates], suggested, fraction, gather_column(result, "margin", node)
    return tuple(column[fraction >= _MIN_NEIGHBOR_FRACTION] for column in columns)
