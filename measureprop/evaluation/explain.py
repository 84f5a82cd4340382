"""Explanation of a node's label by its neighbours and nearest seeds."""

import functools
from dataclasses import asdict, dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from measureprop.core.errors import AmbiguousIdError, InputError
from measureprop.core.gather import (
    gather_ids,
    gather_type_column,
    gather_values,
    group_by_shard,
    list_example_ids,
)
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.signatures import expand_keywords
from measureprop.core.validation import check_count
from measureprop.decision.base import STATUSES, UNREACHABLE
from measureprop.evaluation.nodes import gather_column, gather_edges, iter_scores, load_shard_directions
from measureprop.evaluation.source import open_source
from measureprop.io.readers.node_types import parse_type_name, split_typed_keys
from measureprop.io.tables.typed_table import convert_python_ids
from measureprop.problem.keywords import AnalysisKeywords
from measureprop.problem.problem import Problem
from measureprop.reporting.text import format_explanation
from measureprop.results.ranking_table import compute_ranks, read_ranking_scores
from measureprop.results.result import Result
from measureprop.results.summary import to_json_label

MAX_HOPS = 10_000  # Depth limit of the search for seeds.

_MAX_CLASSES_SHOWN = 5
_MAX_CACHED_EDGES = 2**24


@dataclass(frozen=True, repr=False)
class Explanation:
    """One node's label and the evidence for it. It prints as text.

    Attributes
    ----------
    id, label, status, score, margin
        As in the result.
    probability : float or None
        None unless the run is calibrated.
    scores : list of dict
        The ``label`` and ``score`` of the node's top classes.
    n_neighbors : int
    votes : list of dict
        For the top labels among all neighbours, the count of ``neighbors`` and their ``share`` of the
        node's edge weight.
    neighbors : list of dict
        The ``id``, edge ``weight``, ``label``, ``status`` and ``score`` of neighbours, by descending weight.
    nearest_seeds : list of dict
        The ``id``, ``label`` and distance in ``hops`` of the nearest other seeds.
    node_type : str or None
        Set in a typed graph, where `neighbors` and `nearest_seeds` have that key too.
    rank : int or None
        In a ranking, the node's rank for its top class. There `neighbors` are listed by their ``share`` of
        the PageRank that flows into the node, and there are no `votes` and no `margin`.
    """

    id: Any
    label: Any
    status: str
    score: float
    margin: float | None
    probability: float | None
    scores: list[dict[str, Any]]
    n_neighbors: int
    votes: list[dict[str, Any]]
    neighbors: list[dict[str, Any]]
    nearest_seeds: list[dict[str, Any]]
    node_type: str | None = None
    rank: int | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON values."""
        return {
            key: value for key, value in asdict(self).items() if key not in ("node_type", "rank") or value
        }

    def to_arrow(self) -> pa.Table:
        """Return `neighbors` followed by `nearest_seeds`, distinguished by the column ``role``."""
        rows = [row | {"role": "neighbor", "hops": 1} for row in self.neighbors]
        rows += [row | {"role": "nearest seed", "status": "seed"} for row in self.nearest_seeds]
        for row in rows:
            row.update({name: str(row[name]) for name in ("id", "label") if row[name] is not None})
        text = [(name, pa.string()) for name in ("role", "id", "label", "status")]
        if self.node_type is not None:
            text.append(("node_type", pa.string()))
        numbers = [("hops", pa.int64()), ("weight", pa.float64()), ("score", pa.float32())]
        if self.margin is None:
            numbers.append(("share", pa.float64()))
        return pa.Table.from_pylist(rows, pa.schema(text + numbers))

    def __repr__(self) -> str:
        return format_explanation(vars(self))


@expand_keywords
def explain(
    source: Any,
    id: Any,
    *,
    node_type: str | None = None,
    seeds: Any = None,
    max_neighbors: int = 10,
    max_seeds: int = 5,
    **options: Unpack[AnalysisKeywords],
) -> Explanation:
    """Explain the label of node `id` by its neighbours and its nearest seeds.

    Parameters
    ----------
    source : Result, Ranking, run directory, or graph
        A graph needs `seeds`, and is solved with the `options` of `propagate`.
    id : str or int, or a pair of a node type and an id
    node_type : str, optional
        The type of `id`, if it exists in several. The default is the run's ``output_node_type``.
    max_neighbors, max_seeds : int
        The maximum lengths of ``neighbors`` and ``nearest_seeds``.

    Examples
    --------
    >>> explanation = explain([("a", "b"), ("b", "c"), ("c", "d")], "b", seeds={"a": "cat", "d": "dog"})
    >>> explanation.label, [(seed["id"], seed["hops"]) for seed in explanation.nearest_seeds]
    ('cat', [('a', 1), ('d', 2)])
    """
    check_count("max_neighbors", max_neighbors, 0)
    check_count("max_seeds", max_seeds, 0)
    run = open_source(source, seeds, options)
    if not run.problem.is_ranking:
        run.require_classes("explain")
    node = _find_node(run.problem, id, node_type)
    result = run.get_result()
    with track_phase("explain"):
        explain_node = _explain_rank if result.problem.is_ranking else _explain_node
        return explain_node(result, node, max_neighbors, max_seeds)


def _find_node(problem: Problem, key: Any, node_type: str | None) -> np.ndarray:
    """Return the node of `key`, as an array of length 1."""
    graph, names = problem.graph, list(problem.graph.node_types)
    code = -1 if node_type is None else parse_type_name(node_type, names, name_option("node_type"))
    ids, type_codes = split_typed_keys([key], names, code)
    try:
        node = graph.lookup_nodes(convert_python_ids(ids), type_codes)
    except AmbiguousIdError as error:
        if problem.output.output_node_type not in error.args[1]:
            raise InputError(f"{error} Pass {name_option('node_type')}.") from None
        return _find_node(problem, key, problem.output.output_node_type)
    if node[0] < 0:
        subject = "a node" if node_type is None else f"a node of type {node_type}"
        examples = ", ".join(map(repr, list_example_ids(graph, 3)))
        raise InputError(f"{key!r} is not {subject} of the graph, whose ids include {examples}.")
    return node


def _explain_node(result: Result, node: np.ndarray, max_neighbors: int, max_seeds: int) -> Explanation:
    graph, names = result.graph, [*map(to_json_label, result.classes.tolist()), None]
    ((shard_index, _, rows),) = group_by_shard(graph, node)
    neighbors, weight = _gather_neighbors(graph, node)
    listed = np.lexsort((gather_values(graph, graph.read_input_rows, neighbors), -weight))[:max_neighbors]
    vote_labels, vote_of_neighbor, counts = np.unique(
        gather_column(result, "label", neighbors), return_inverse=True, return_counts=True
    )
    vote_fractions = np.bincount(vote_of_neighbor, weight / (weight.sum() or 1))

    arrays = result.shard_arrays[shard_index]
    reached = arrays["status"][rows[0]] != UNREACHABLE
    ((_, (classes,), (scores,)),) = iter_scores(result, shard_index, rows)
    # The node's label sorts first, even if rounding makes it tie.
    top_indices = np.lexsort((-scores, classes != arrays["label"][rows[0]]))
    top_indices = top_indices[reached & (scores[top_indices] > 0)][:_MAX_CLASSES_SHOWN]
    probability = float(arrays["probability"][rows[0]]) if "probability" in arrays else np.nan
    neighbor_rows = _describe_nodes(result, neighbors[listed], names)
    return Explanation(
        **_describe_nodes(result, node, names)[0],
        margin=float(arrays["margin"][rows[0]]),
        probability=None if np.isnan(probability) else probability,
        scores=[{"label": names[classes[i]], "score": float(scores[i])} for i in top_indices],
        n_neighbors=len(neighbors),
        votes=[
            {"label": names[vote_labels[i]], "neighbors": int(counts[i]), "share": float(vote_fractions[i])}
            for i in np.argsort(-vote_fractions, kind="stable")[:_MAX_CLASSES_SHOWN]
        ],
        neighbors=[row | {"weight": float(weight[i])} for row, i in zip(neighbor_rows, listed, strict=True)],
        nearest_seeds=_describe_nearest_seeds(result, node, max_seeds if reached else 0, names),
    )


def _explain_rank(result: Result, node: np.ndarray, max_neighbors: int, max_seeds: int) -> Explanation:
    """Explain the node's top class. Its PageRank is a sum over neighbors, so each has an exact ``share``."""
    graph, names = result.graph, [*map(to_json_label, result.classes.tolist()), None]
    (description,) = _describe_nodes(result, node, names)
    (scores,) = gather_values(graph, functools.partial(read_ranking_scores, result), node)
    classes = np.argsort(-scores, kind="stable")[:_MAX_CLASSES_SHOWN].tolist()
    ranks = compute_ranks(result, node, classes)
    neighbors, weight = _gather_neighbors(graph, node)
    inflow = weight * gather_column(result, "distributions", neighbors)[:, classes[0]]
    fractions = inflow / (inflow.sum() or 1)
    listed = np.lexsort((gather_values(graph, graph.read_input_rows, neighbors), -inflow))[:max_neighbors]
    neighbor_rows = _describe_nodes(result, neighbors[listed], names)
    return Explanation(
        **description,
        rank=ranks[0],
        margin=None,
        probability=None,
        scores=[
            {"label": names[y], "score": float(scores[y]), "rank": rank}
            for y, rank in zip(classes, ranks, strict=True)
        ],
        n_neighbors=len(neighbors),
        votes=[],
        neighbors=[
            row | {"weight": float(weight[i]), "share": float(fractions[i])}
            for row, i in zip(neighbor_rows, listed, strict=True)
        ],
        nearest_seeds=_describe_nearest_seeds(result, node, max_seeds, names),
    )


def _gather_neighbors(graph: Graph, node: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the other nodes that share an edge with `node`, and the user's total weight of those edges."""
    ((shard_index, _, rows),) = group_by_shard(graph, node)
    _, endpoints, weights = gather_edges(load_shard_directions(graph, shard_index), rows)
    neighbors, neighbor_of_edge = np.unique(endpoints, return_inverse=True)
    return neighbors[neighbors != node], np.bincount(neighbor_of_edge, weights)[
        neighbors != node
    ] * graph.weight_scale


def _describe_nearest_seeds(
    result: Result, node: np.ndarray, count: int, names: list[Any]
) -> list[dict[str, Any]]:
    nearest, hops = _find_nearest_seeds(result, node, count)
    return [
        {key: row[key] for key in ("id", "label", "node_type") if key in row} | {"hops": distance}
        for row, distance in zip(_describe_nodes(result, nearest, names), hops, strict=True)
    ]


def _describe_nodes(result: Result, nodes: np.ndarray, names: list[Any]) -> list[dict[str, Any]]:
    ids = [result.graph.id_objects.get(id_, id_) for id_ in gather_ids(result.graph, nodes).to_pylist()]
    columns = (gather_column(result, name, nodes).tolist() for name in ("label", "status", "score"))
    rows = [
        {"id": id_, "label": names[label], "status": STATUSES[status], "score": score}
        for id_, label, status, score in zip(ids, *columns, strict=True)
    ]
    for key, column in gather_type_column(result.graph, nodes).items():
        rows = [row | {key: value} for row, value in zip(rows, column.to_pylist(), strict=True)]
    return rows


def _find_nearest_seeds(result: Result, node: np.ndarray, count: int) -> tuple[np.ndarray, list[int]]:
    """Return the `count` seeds nearest to `node` by breadth-first search, and their distances in hops."""
    graph, seeds = result.graph, result.problem.seeds.node
    cache_size = max(_MAX_CACHED_EDGES * graph.n_shards // max(int(graph.edge_counts.sum()), 1), 1)
    load_shard = functools.lru_cache(cache_size)(functools.partial(load_shard_directions, graph))
    visited = np.zeros(graph.n_nodes, bool)  # 1 byte per node; only written pages become resident.
    visited[node], frontier = True, node
    count = min(count, len(result.problem.seeds.start_offsets) - int(node[0] in seeds))
    nearest, hops = node[:0], []
    for distance in range(1, MAX_HOPS + 1):
        if len(nearest) >= count or not len(frontier):
            break
        discovered = []
        # Alternate the shard order, so that each level starts with the shards that are still cached.
        for k, _, rows in list(group_by_shard(graph, frontier))[:: 1 if distance % 2 else -1]:
            endpoints = gather_edges(load_shard(k), rows)[1]
            discovered.append(np.unique(endpoints[~visited[endpoints]]))
            visited[discovered[-1]] = True
        frontier = np.sort(np.concatenate(discovered))
        reached_seeds = frontier[seeds[np.searchsorted(seeds, frontier).clip(max=len(seeds) - 1)] == frontier]
        if len(reached_seeds):
            input_rows = gather_values(graph, graph.read_input_rows, reached_seeds)
            nearest = np.append(nearest, reached_seeds[np.argsort(input_rows)])
            hops += [distance] * len(reached_seeds)
    return nearest[:count], hops[:count]
