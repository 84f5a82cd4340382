"""The output table of a ranking: ``id, score, rank, status``, and any ``node_type`` and ``label``."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.gather import gather_ids, gather_type_column, gather_values
from measureprop.core.node_values import NodeValues
from measureprop.decision.base import INFERRED
from measureprop.decision.output import OutputOptions
from measureprop.decision.ranking import CLASS_SCORES
from measureprop.problem.node_map import NodeMap
from measureprop.problem.output import list_top_classes
from measureprop.problem.problem import Problem
from measureprop.results.carried_columns import CarriedColumns
from measureprop.results.changes import get_previous_decisions
from measureprop.results.columns import (
    build_label_array,
    build_label_column,
    build_nullable_array,
    build_status_array,
)
from measureprop.results.top_nodes import ScoredNodes, sort_nodes

DEFAULT_CHANGES_TOP = 1000

_MIN_BATCH_ROWS = 2**17
_MAX_BATCHES = 32  # Per class. Each batch reads the ids of every shard.


def read_ranking_scores(result: Any, shard_index: int) -> np.ndarray:
    """Return a shard's (n_rows, m) scores."""
    arrays = result.shard_arrays[shard_index]
    return arrays[CLASS_SCORES] if CLASS_SCORES in arrays else arrays["score"][:, None]


def read_ranking_statuses(result: Any, shard_index: int) -> np.ndarray:
    """Return a shard's (n_rows, m) status codes."""
    if len(result.classes) == 1:
        return result.shard_arrays[shard_index]["status"][:, None]
    return result.decision.compute_statuses(
        result.get_shard_view(shard_index), read_ranking_scores(result, shard_index)
    )


def iter_ranking_batches(result: Any, output: OutputOptions) -> Iterator[pa.RecordBatch]:
    """Iterate over the rows by class and descending score."""
    return _iter_sorted_batches(result, output, _sort_ranked_nodes(result, output))


def compute_ranks(result: Any, node: np.ndarray, classes: list[int]) -> list[int | None]:
    """Return the rank of `node`, an array of length 1, for each of `classes`, or None where it has none."""
    graph = result.graph
    (scores,) = gather_values(graph, partial(read_ranking_scores, result), node)[:, classes]
    (statuses,) = gather_values(graph, partial(read_ranking_statuses, result), node)[:, classes]
    input_row, ranks = gather_values(graph, graph.read_input_rows, node), np.ones(len(classes), np.int64)
    for k in range(graph.n_shards):
        other_scores = read_ranking_scores(result, k)[:, classes]
        is_ahead = (other_scores > scores) | (
            (other_scores == scores) & (graph.read_input_rows(k) < input_row)[:, None]
        )
        is_ranked = (read_ranking_statuses(result, k)[:, classes] == INFERRED) & result.read_output_mask(k)[
            :, None
        ]
        ranks += np.count_nonzero(is_ahead & is_ranked, axis=0)
    has_rank = (statuses == INFERRED) & gather_values(graph, result.read_output_mask, node)
    return np.where(has_rank, ranks.astype(object), None).tolist()  # type: ignore[call-overload]


def mark_top_nodes(result: Any, problem: Problem, node_map: NodeMap, new_of_old: np.ndarray) -> NodeValues:
    """Return a mask of each class's top nodes, for the nodes and classes of the updated `problem`."""
    mask = np.zeros(
        (problem.graph.n_nodes, len(problem.classes)), bool
    )  # Only the written pages become resident.
    for y, ranked in _sort_ranked_nodes(
        result, replace(_get_changes_output(problem), top_class=None)
    ).items():
        nodes = node_map.find_new_nodes(ranked.nodes)
        mask[nodes[nodes >= 0], new_of_old[y]] = True
    return NodeValues(np.split(mask, node_map.bounds[1:-1]))


def select_new_top_rows(result: Any) -> pa.Table:
    """Return the top rows of an updated ranking that were not among the previous ranking's."""
    previous, output = get_previous_decisions(result.problem), _get_changes_output(result.problem)
    ranked_by_class = _sort_ranked_nodes(result, output)
    table = pa.Table.from_batches(_iter_sorted_batches(result, output, ranked_by_class))
    masks = [
        gather_values(result.graph, previous.read_rows, ranked.nodes)[:, y]
        for y, ranked in ranked_by_class.items()
    ]
    return table.filter(from_numpy(~np.concatenate(masks)))


def _get_changes_output(problem: Problem) -> OutputOptions:
    return replace(problem.output, top=problem.output.top or DEFAULT_CHANGES_TOP)


def _sort_ranked_nodes(result: Any, output: OutputOptions) -> dict[int, ScoredNodes]:
    """Return the output nodes of each selected class. With ``top``, only inferred nodes are candidates."""
    classes = list_top_classes(output, result.classes)

    def iter_candidates(shard_index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        scores, is_output = read_ranking_scores(result, shard_index), result.read_output_mask(shard_index)
        is_candidate = (
            read_ranking_statuses(result, shard_index) == INFERRED
            if output.top
            else np.ones_like(scores, bool)
        )
        for y in classes:
            rows = np.flatnonzero(is_output & is_candidate[:, y])
            yield rows, scores[rows, y]

    return dict(zip(classes, sort_nodes(result.graph, iter_candidates, output.top), strict=True))


def _iter_sorted_batches(
    result: Any, output: OutputOptions, ranked_by_class: dict[int, ScoredNodes]
) -> Iterator[pa.RecordBatch]:
    graph, labels = result.graph, build_label_array(result.classes)
    top_nodes = np.concatenate([ranked.nodes for ranked in ranked_by_class.values()]) if output.top else None
    carried = CarriedColumns(graph, output, top_nodes)
    all_statuses = (
        None
        if output.top
        else np.concatenate(list(map(partial(read_ranking_statuses, result), range(graph.n_shards))))
    )
    for y, ranked in ranked_by_class.items():
        statuses = (
            np.full(len(ranked.nodes), INFERRED, np.int8)
            if all_statuses is None
            else all_statuses[ranked.nodes, y]
        )
        ranks = np.cumsum(statuses == INFERRED, dtype=np.int32)
        batch_rows = max(_MIN_BATCH_ROWS, 1 + len(ranks) // _MAX_BATCHES)
        for start in range(0, len(ranks) or 1, batch_rows):
            rows = slice(start, start + batch_rows)
            nodes = ranked.nodes[rows]
            columns = {
                "id": gather_ids(graph, nodes),
                "score": from_numpy(ranked.scores[rows]),
                "rank": build_nullable_array(ranks[rows], statuses[rows] == INFERRED),
                "status": build_status_array(statuses[rows]),
                **gather_type_column(graph, nodes),
            }
            if len(labels) > 1:
                columns["label"] = build_label_column(np.full(len(nodes), y, np.int32), labels)
            yield carried.append_columns(pa.record_batch(columns), nodes)
