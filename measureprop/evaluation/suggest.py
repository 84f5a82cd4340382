"""Active learning: selection of the nodes to label next.

A node's *uncertainty* decays from 1 to 0 as its margin grows. The most uncertain nodes make poor seeds,
since they are mostly outliers. A node's *utility* is instead the uncertainty that short random walks carry
to it. Suggestions are allocated to shards in proportion to uncertainty, and each damps the utility of its
neighbourhood, for diversity. Only the edges of shards with a suggestion are read.
"""

from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text
from measureprop.core.gather import gather_ids, gather_type_column
from measureprop.core.progress import track_phase
from measureprop.core.shard import Shard
from measureprop.core.signatures import expand_keywords
from measureprop.core.validation import check_count
from measureprop.decision.base import SEED, STATUSES, UNREACHABLE
from measureprop.evaluation.nodes import decode_names, gather_column, gather_edges, load_shard_directions
from measureprop.evaluation.source import open_source
from measureprop.problem.keywords import AnalysisKeywords
from measureprop.results.columns import build_label_array
from measureprop.results.result import Result

MAX_SUGGESTIONS = 100_000

_SAMPLE_NODES = 2**16
_WALK_STEPS = 3
_DAMPING = (0.3, 0.8)  # Utility factors at one and two hops from a suggestion.
_SEED_NEIGHBOR_DAMPING = 0.5  # Utility factor for a seed's neighbours.
_MAX_FRONTIER_EDGES = 2**14  # Edges followed per hop of damping, which bounds the cost of hubs.
_MIN_RANGE_ROWS = 2**12  # Suggestions are also allocated to row ranges, whose nodes are close in the graph.
_CORRECTED_FRACTION = 0.1  # One more seed corrects about this fraction of the nodes per seed.
_MIN_UNCERTAINTY = 1e-9


@expand_keywords
def suggest(source: Any, n: int = 20, *, seeds: Any = None, **options: Unpack[AnalysisKeywords]) -> pa.Table:
    """Select the `n` nodes whose labels would help most, spread over the graph.

    Unreachable components come first, by descending size, each represented by its node of maximum degree.
    Those too small to justify a label get at most a quarter of the suggestions.

    Parameters
    ----------
    source : Result, run directory, or graph
        A graph needs `seeds`, and is solved with the `options` of `propagate`.
    n : int
        Fewer rows are returned only if the graph has fewer nodes that are not seeds.

    Returns
    -------
    pyarrow.Table
        Each node's ``id``, its current ``label``, ``margin`` and ``status``, and the ``reason``.
        A typed graph adds ``node_type``, and ``output_node_type`` limits the rows to one type.

    Examples
    --------
    >>> edges = [("a", "b"), ("b", "c"), ("x", "hub"), ("y", "hub")]
    >>> suggest(edges, 1, seeds={"a": "cat", "c": "dog"})["id"].to_pylist()
    ['hub']
    """
    check_count("n", n, 1, MAX_SUGGESTIONS)
    run = open_source(source, seeds, options)
    run.require_classes("suggest")
    result = run.get_result()
    with track_phase("suggest"):
        components, sizes = _select_unreachable_components(result, n)
        component_nodes = _find_max_degree_nodes(result, components)
        uncertain_nodes = _select_uncertain_nodes(result, n - len(component_nodes), component_nodes)
    nodes = np.append(component_nodes, uncertain_nodes)
    status = gather_column(result, "status", nodes)
    reasons = [f"no seed in its component of {size:,}" for size in sizes.tolist()]
    reasons += [
        "far from any seed" if code == UNREACHABLE else "amid uncertain nodes"
        for code in status[len(component_nodes) :].tolist()
    ]
    columns = {
        "id": gather_ids(result.graph, nodes),
        "label": decode_names(build_label_array(result.classes), gather_column(result, "label", nodes)),
        "margin": from_numpy(gather_column(result, "margin", nodes)),
        "status": decode_names(from_text(STATUSES), status),
        **gather_type_column(result.graph, nodes),
        "reason": from_text(reasons),
    }
    return pa.table(columns)


def _select_unreachable_components(result: Result, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the unreachable components to seed, and their sizes. Uses 12 bytes per unreachable one."""
    graph, counts = result.graph, result.summary["status"]
    if not counts["unreachable"]:
        return np.zeros(0, np.int32), np.zeros(0, np.int64)
    shard_counts = [
        np.unique(
            graph.read_components(k)[(arrays["status"] == UNREACHABLE) & result.read_output_mask(k)],
            return_counts=True,
        )
        for k, arrays in enumerate(result.shard_arrays)
    ]
    shard_components, partial_sizes = map(np.concatenate, zip(*shard_counts, strict=True))
    components, component_index = np.unique(shard_components, return_inverse=True)
    sizes = np.bincount(component_index, partial_sizes).astype(np.int64)
    seed_count = len(result.problem.seeds.start_offsets)
    min_size = _CORRECTED_FRACTION * (sum(counts.values()) - counts["unreachable"]) / (seed_count + n)
    count = min(max(np.count_nonzero(sizes > min_size), -(-n // 4)), n)
    largest = np.argsort(-sizes, kind="stable")[:count]
    return components[largest], sizes[largest]


def _find_max_degree_nodes(result: Result, components: np.ndarray) -> np.ndarray:
    """Return the node of maximum degree in each of `components`."""
    graph, ascending = result.graph, np.argsort(components)
    packed_maxima = np.zeros(len(components), np.int64)  # (degree << 31) + node
    for k in range(graph.n_shards if len(components) else 0):
        node_components = graph.read_components(k)
        if len(rows := np.flatnonzero(np.isin(node_components, components) & result.read_output_mask(k))):
            degree = sum(np.diff(shard.indptr)[rows] for shard in load_shard_directions(graph, k))
            component_index = ascending[np.searchsorted(components, node_components[rows], sorter=ascending)]
            np.maximum.at(packed_maxima, component_index, (degree << 31) + rows + graph.bounds[k])
    return packed_maxima & (2**31 - 1)


def _select_uncertain_nodes(result: Result, n: int, selected_nodes: np.ndarray) -> np.ndarray:
    """Select up to `n` nodes outside `selected_nodes`, by descending utility."""
    graph, shard_arrays = result.graph, result.shard_arrays

    def is_candidate(k: int) -> np.ndarray:
        return (shard_arrays[k]["status"] != SEED) & result.read_output_mask(k)

    stride = 1 + sum(result.summary["status"].values()) // _SAMPLE_NODES
    margins = np.concatenate(
        [arrays["margin"][::stride][is_candidate(k)[::stride]] for k, arrays in enumerate(shard_arrays)]
    )
    median_margin = float(np.median(margins[margins > 0])) if np.any(margins > 0) else 1.0

    def compute_uncertainty(k: int) -> np.ndarray:
        uncertainty = np.exp(-shard_arrays[k]["margin"].astype(np.float64) / median_margin) + _MIN_UNCERTAINTY
        uncertainty[~is_candidate(k)] = 0
        uncertainty[_to_local_rows(selected_nodes, *graph.bounds[k : k + 2])] = 0
        return uncertainty

    uncertainties = map(compute_uncertainty, range(graph.n_shards))
    totals = np.array([(uncertainty.sum(), np.count_nonzero(uncertainty)) for uncertainty in uncertainties])
    suggestions: list[tuple[float, int]] = []
    labeled_nodes = np.append(result.problem.seeds.node, selected_nodes)
    for k, count in enumerate(_allocate_counts(n, totals[:, 0], totals[:, 1]).tolist()):
        if count:
            shards = load_shard_directions(graph, k)
            suggestions += _select_in_shard(shards, compute_uncertainty(k), count, labeled_nodes)
            labeled_nodes = np.append(labeled_nodes, [node for _, node in suggestions[-count:]])
    suggestions.sort(key=lambda suggestion: -suggestion[0])
    return np.array([node for _, node in suggestions], np.int64)


def _allocate_counts(n: int, uncertainty: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """Divide `n` among bins in proportion to their `uncertainty`, up to each bin's `capacity`."""
    counts = np.zeros(len(uncertainty), np.int64)
    while (remaining := int(min(n, capacity.sum()) - counts.sum())) > 0:
        cumulative = np.cumsum(uncertainty * (counts < capacity))
        indices = np.searchsorted(cumulative, (np.arange(remaining) + 0.5) / remaining * cumulative[-1])
        counts = np.minimum(counts + np.bincount(indices, minlength=len(counts)), capacity).astype(np.int64)
    return counts


def _select_in_shard(
    shards: list[Shard], uncertainty: np.ndarray, n: int, labeled_nodes: np.ndarray
) -> list[tuple[float, int]]:
    """Return `n` suggestions in one shard, as ``(log utility, node)``."""
    start, stop = shards[0].start, shards[0].stop
    log_utility = np.where(uncertainty > 0, _compute_log_utility(shards, uncertainty, labeled_nodes), -np.inf)
    range_count = min(n, -(-len(uncertainty) // _MIN_RANGE_ROWS))
    range_bounds = np.linspace(0, len(uncertainty), 1 + range_count).astype(np.int64)
    totals, capacity = (np.add.reduceat(array, range_bounds[:-1]) for array in (uncertainty, uncertainty > 0))
    counts = _allocate_counts(n, totals, capacity)
    suggestions = []
    for index in np.repeat(np.arange(len(counts)), counts):
        row = int(range_bounds[index] + log_utility[range_bounds[index] : range_bounds[index + 1]].argmax())
        suggestions.append((float(log_utility[row]), start + row))
        log_utility[row], frontier = -np.inf, np.array([row])
        for damping in _DAMPING:
            degree = sum(shard.indptr[frontier + 1] - shard.indptr[frontier] for shard in shards)
            frontier = frontier[np.cumsum(degree) - degree < _MAX_FRONTIER_EDGES]
            frontier = _to_local_rows(gather_edges(shards, frontier)[1], start, stop)
            log_utility[frontier] += np.log(damping)
    return suggestions


def _compute_log_utility(
    shards: list[Shard], uncertainty: np.ndarray, labeled_nodes: np.ndarray
) -> np.ndarray:
    """Return ``log(w * sqrt(uncertainty))``, where w is the uncertainty that walks in the shard carry in."""
    from scipy.sparse import csr_array

    n, matrices, has_labeled_neighbor = len(uncertainty), [], np.zeros(len(uncertainty), bool)
    for shard in shards:
        weights = np.ones(len(shard.indices), np.float32) if shard.weights is None else shard.weights
        arrays = weights, shard.indices.view(np.int32), shard.indptr.astype(np.int32)
        matrices.append(matrix := csr_array(arrays, shape=(n, n + len(shard.ghosts))))
        is_labeled = np.isin(np.append(np.arange(shard.start, shard.stop), shard.ghosts), labeled_nodes)
        has_labeled_neighbor |= matrix @ is_labeled.astype(weights.dtype) > 0
    degree = np.maximum(sum(matrix.sum(axis=1) for matrix in matrices), 1e-30)
    total = mass = uncertainty
    for _ in range(_WALK_STEPS):
        outflow = (mass / degree).astype(matrices[0].dtype)
        mass = np.sum([(outflow @ matrix)[:n] for matrix in matrices], axis=0)
        total = total + mass
    log_utility = np.log((total * np.sqrt(uncertainty)).clip(1e-300))
    return log_utility + np.log(_SEED_NEIGHBOR_DAMPING) * has_labeled_neighbor


def _to_local_rows(nodes: np.ndarray, start: int, stop: int) -> np.ndarray:
    return np.unique(nodes[(nodes >= start) & (nodes < stop)]) - start
