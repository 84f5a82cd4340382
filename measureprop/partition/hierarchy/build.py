"""Building the hierarchy of a graph, level by level. It is independent of the thread and worker counts.

A level takes two tasks per shard, aggregation and contraction. The driver holds 4 bytes per node.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.search import find_indices
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import NO_AGGREGATE, CoarseLevel, LevelWriter, MemoryLevelWriter, Topology
from measureprop.ordering.blocks import MapFunction
from measureprop.partition.hierarchy.aggregation import (
    LARGE_AGGREGATES,
    SMALL_AGGREGATES,
    Aggregation,
    RootCriteria,
    aggregate_by_blocks,
    aggregate_by_edges,
)
from measureprop.partition.hierarchy.contraction import contract_shard
from measureprop.partition.hierarchy.symmetric import SymmetricView

MIN_COMPONENT_NODES = 128  # Smaller components converge fast, and get no aggregates.
# A larger level gets large aggregates. They halve the coarse levels' memory, and add a few iterations.
LARGE_LEVEL_NODES = 2**19

_MIN_COARSEST_NODES = 64  # Coarsening stops at this size, or once a dense factorization costs about a sweep.
_MAX_EDGE_RATIO = 0.5  # Level l may have this fraction of the graph's edges, divided by l.
_BLOCK_EDGE_RATIO = 1 / 64  # The maximum for a level of blocks, which may be dense.
_MIN_EDGE_LIMIT = 2**12
_MAX_NODE_RATIO = 0.7  # A level that shrinks less than this is not built.
_MAX_BLOCKS = 2048
_SAMPLE_SHARDS, _SAMPLE_AGGREGATES = 4, 512
_BATCH_GHOSTS = 2**24  # The driver looks up the aggregates of about this many ghosts at a time.

AggregateReader = Callable[[int], np.ndarray]
# Returns the *group* of each row of a shard: the index of its component among the large ones, or -1.
_Groups = Callable[[], np.ndarray]


class HierarchyOptions(NamedTuple):
    """The variants of a hierarchy. A store holds the default one."""

    degree_power: float = 0.0  # The weights are divided by this power of both endpoints' degrees.
    # The endpoints of an extreme weight converge only in a common aggregate. So small components get
    # aggregates too, and every aggregate follows the edges.
    has_extreme_weights: bool = False

    @property
    def min_component_nodes(self) -> int:
        return 2 if self.has_extreme_weights else MIN_COMPONENT_NODES


DEFAULT_HIERARCHY = HierarchyOptions()


def build_hierarchy(
    graph: Graph,
    writer: LevelWriter | None = None,
    map_function: MapFunction = map_on_threads,
    options: HierarchyOptions = DEFAULT_HIERARCHY,
    read_initial_aggregates: AggregateReader | None = None,
) -> list[CoarseLevel]:
    """Return the coarse levels of `graph`, finest first. A graph of small components has none.

    Parameters
    ----------
    writer : LevelWriter, optional
        Receives the levels' arrays. By default they stay in memory.
    map_function : callable
        Runs the per-shard tasks.
    read_initial_aggregates : callable, optional
        Maps a shard index to the aggregates of level 1 that its rows keep, as int32. It is picklable.
    """
    (degree_power, has_extreme_weights), min_nodes = options, options.min_component_nodes
    if not len(large_components := _find_large_components(graph, min_nodes, map_function)):
        return []
    writer = writer or MemoryLevelWriter()
    fine: Topology = SymmetricView(graph, degree_power) if graph.directed or degree_power else graph
    read_groups = partial(_read_groups, graph, large_components)
    groups: Sequence[_Groups] = [partial(read_groups, shard_index) for shard_index in range(graph.n_shards)]
    levels: list[CoarseLevel] = []
    n_edges = fine.n_edges
    while not levels or fine.n_nodes > max(_MIN_COARSEST_NODES, n_edges ** (1 / 3)):
        items = list(enumerate(groups))
        criteria = LARGE_AGGREGATES if fine.n_nodes > LARGE_LEVEL_NODES else SMALL_AGGREGATES
        criteria = criteria._replace(reassigns=criteria.reassigns or has_extreme_weights)
        aggregations = list(
            map_function(partial(_aggregate_edges, fine, criteria, read_initial_aggregates), items)
        )
        max_edges = max(_MAX_EDGE_RATIO * n_edges / (len(levels) + 1), _MIN_EDGE_LIMIT)
        may_be_expander = fine.n_edges > max_edges and not has_extreme_weights
        if may_be_expander and _estimate_edge_count(fine, aggregations) > max_edges:
            # In such an expander, the slow modes are nearly constant over large sets of nodes.
            n_blocks = min(int((_BLOCK_EDGE_RATIO * fine.n_edges) ** 0.5), _MAX_BLOCKS)
            block_rows = -(-fine.n_nodes // n_blocks)
            del aggregations
            aggregations = list(map_function(partial(_aggregate_blocks, block_rows), groups))
        if not 0 < _compute_bounds(aggregations)[-1] <= _MAX_NODE_RATIO * fine.n_nodes:
            break
        levels.append(_contract_level(fine, aggregations, len(levels) + 1, writer, map_function))
        fine, groups = levels[-1], [partial(np.asarray, aggregation.groups) for aggregation in aggregations]
        read_initial_aggregates = None
    return levels


def _find_large_components(graph: Graph, min_nodes: int, map_function: MapFunction) -> np.ndarray:
    if graph.report.get("components") == 1:
        return np.flatnonzero([graph.n_nodes >= min_nodes])
    sizes = np.zeros(graph.n_nodes, np.int32)  # Only the pages of existing components use memory.
    for components, counts in map_function(partial(_count_component_rows, graph), range(graph.n_shards)):
        sizes[components] += counts
    return np.flatnonzero(sizes >= min_nodes)


def _count_component_rows(graph: Graph, shard_index: int) -> tuple[np.ndarray, np.ndarray]:
    components, counts = np.unique(graph.read_components(shard_index), return_counts=True)
    return components, counts.astype(np.int32)


def _read_groups(graph: Graph, large_components: np.ndarray, shard_index: int) -> np.ndarray:
    return find_indices(graph.read_components(shard_index), large_components)


def _aggregate_edges(
    fine: Topology,
    criteria: RootCriteria,
    read_initial_aggregates: AggregateReader | None,
    item: tuple[int, _Groups],
) -> Aggregation:
    shard_index, read_groups = item
    initial_aggregates = read_initial_aggregates(shard_index) if read_initial_aggregates else None
    return aggregate_by_edges(fine.read_shard(shard_index), read_groups(), criteria, initial_aggregates)


def _aggregate_blocks(block_rows: int, read_groups: _Groups) -> Aggregation:
    return aggregate_by_blocks(read_groups(), block_rows)


def _compute_bounds(aggregations: Sequence[Aggregation]) -> np.ndarray:
    return np.cumsum([0, *(len(aggregation.groups) for aggregation in aggregations)])


def _find_ghost_aggregates(
    fine: Topology, aggregations: Sequence[Aggregation], bounds: np.ndarray, shard_index: int
) -> np.ndarray:
    """Return the coarse node of each ghost of a shard, or `NO_AGGREGATE`."""
    ghosts = fine.read_ghosts(shard_index)
    coarse_nodes, offsets = np.empty(len(ghosts), np.int32), ghosts.searchsorted(fine.bounds)
    for owner in np.flatnonzero(np.diff(offsets)).tolist():
        selection = slice(offsets[owner], offsets[owner + 1])
        rows = aggregations[owner].aggregates[ghosts[selection] - fine.bounds[owner]]
        coarse_nodes[selection] = np.where(rows == NO_AGGREGATE, NO_AGGREGATE, bounds[owner] + rows)
    return coarse_nodes


def _estimate_edge_count(fine: Topology, aggregations: Sequence[Aggregation]) -> float:
    """Return the coarse level's edge count, as extrapolated from a sample of its rows."""
    bounds, n_samples = _compute_bounds(aggregations), min(_SAMPLE_SHARDS, fine.n_shards)
    sampled_shards = (2 * np.arange(n_samples) + 1) * fine.n_shards // (2 * n_samples)
    edge_count = 0
    for index in sampled_shards.tolist():
        row_step = max(len(aggregations[index].groups) // _SAMPLE_AGGREGATES, 1)
        ghost_aggregates = _find_ghost_aggregates(fine, aggregations, bounds, index)
        sample = contract_shard(fine.read_shard(index), aggregations[index], ghost_aggregates, 0, row_step)
        edge_count += row_step * len(sample.indices)
    return edge_count * fine.n_edges / max(fine.edge_counts[0, sampled_shards].sum(), 1)


def _contract_level(
    fine: Topology,
    aggregations: Sequence[Aggregation],
    level: int,
    writer: LevelWriter,
    map_function: MapFunction,
) -> CoarseLevel:
    bounds = _compute_bounds(aggregations)
    records: list[Any] = []
    n_batches = min(int(fine.ghost_counts.sum()) // _BATCH_GHOSTS + 1, fine.n_shards)
    for batch in np.array_split(np.arange(fine.n_shards), n_batches):
        shards = batch.tolist()
        ghost_aggregates = map_on_threads(partial(_find_ghost_aggregates, fine, aggregations, bounds), shards)
        items = [(k, aggregations[k], ghosts) for k, ghosts in zip(shards, ghost_aggregates, strict=True)]
        records += map_function(partial(_write_coarse_shard, fine, bounds, level, writer), items)
    return writer.open_level(level, records)


def _write_coarse_shard(
    fine: Topology,
    bounds: np.ndarray,
    level: int,
    writer: LevelWriter,
    item: tuple[int, Aggregation, np.ndarray],
) -> Any:
    shard_index, aggregation, ghost_aggregates = item
    shard = contract_shard(
        fine.read_shard(shard_index), aggregation, ghost_aggregates, int(bounds[shard_index])
    )
    return writer.write_shard(level, shard_index, shard, aggregation.aggregates)
