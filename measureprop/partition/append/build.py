"""The driver of an append. Like the external build, it runs resumable tasks within a memory budget."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import numpy as np

from measureprop.core.csr import EdgeArrays
from measureprop.core.errors import InputError
from measureprop.core.messages import Message, name_option
from measureprop.core.parallel import map_slices
from measureprop.core.progress import track_phase
from measureprop.core.threads import map_on_threads
from measureprop.io.readers.edges import EdgeReader
from measureprop.io.storage import files
from measureprop.io.storage.graph_store import StoredGraph, commit_graph, remove_weights
from measureprop.io.storage.transaction import StoreTransaction
from measureprop.partition import edge_policy
from measureprop.partition.append import nodes, placement
from measureprop.partition.append.blocks import BlockPatcher, BlockResult
from measureprop.partition.append.patch import PatchCounts
from measureprop.partition.append.policy import list_assumed_options, resolve_options
from measureprop.partition.append.report import make_append_report
from measureprop.partition.budget import ENTRY_BYTES, BuildBudget
from measureprop.partition.edge_policy import WeightRange
from measureprop.partition.external import edges
from measureprop.partition.external.blocks import MergedGraph
from measureprop.partition.external.build import open_runner, require_free_space
from measureprop.partition.external.ids import Chunk, IdMapping, number_ids, read_chunks, save_chunk
from measureprop.partition.external.output import ShardEntries, write_shards
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore
from measureprop.partition.external.shuffle import order_and_write
from measureprop.partition.ids.edge_list import EdgeListBuilder
from measureprop.partition.inputs import combine_reports
from measureprop.partition.options import BuildOptions

logger = logging.getLogger(__name__)

_NODE_BYTES = 16  # The driver's peak memory per node, unless the graph is ordered again.


@dataclasses.dataclass(frozen=True)
class AppendInput:
    """A store, and the changes to it."""

    store: StoredGraph
    readers: Sequence[EdgeReader]
    removal_readers: Sequence[EdgeReader]
    requested_options: Mapping[str, Any]  # The fields of `BuildOptions` that the user specified.
    allows_new_types: bool  # False if the node types come from the headers only because the store has types.


def append_edges(
    source: AppendInput,
    target: StoreTransaction,
    budget: BuildBudget,
    client: Any = None,
    scratch_parent: str | os.PathLike[str] | None = None,
) -> StoredGraph:
    """Write the store's graph to `target`, without the removed edges and then with the new ones."""
    store, options = source.store, resolve_options(source.store, source.requested_options)
    budget.require_bytes(_NODE_BYTES * store.n_nodes, f"Appending to {store.n_nodes:,} nodes")
    readers = [*source.readers, *source.removal_readers]
    job = [store.digest, store.report, len(source.readers), dict(source.requested_options)]
    with open_runner(readers, job, target, budget, client, scratch_parent) as runner:
        scratch = runner.scratch
        runner.check_workers(store.path)
        scratch.run_once("disk for shards", 0, lambda: require_free_space(target.path, store.size_bytes))
        chunks, reader_report = _read_new_edges(runner, source)
        node_chunks = nodes.declare_stored_nodes(runner, store)
        ids = number_ids(runner, [*node_chunks, *chunks])
        if not source.allows_new_types and (new_types := ids.node_types.keys() - store.node_types.keys()):
            raise InputError(
                f"The columns of the new edges are named for {', '.join(sorted(new_types))}, but "
                f"{store.path} has the node types {', '.join(store.node_types)}. Pass "
                f"{name_option('EdgeOptions.node_types')}."
            )
        budget.require_bytes(_NODE_BYTES * ids.n_nodes, f"Appending to {ids.n_nodes:,} nodes")
        scratch.run_once("old nodes", 0, partial(_match_old_nodes, runner, store, ids, node_chunks))
        encoded = edges.encode_chunks(runner, chunks, ids, options, first_chunk=len(node_chunks))
        plan = scratch.run_once("plan", 0, partial(_plan_blocks, runner, source, encoded, options))
        patcher, n_listed_removals = _scatter_changes(runner, source, ids, encoded, options, plan)
        run_phase = partial(runner.run_phase, task_bytes=budget.task_bytes + 5 * ids.n_nodes)
        run_phase("move new ids", patcher.move_new_ids, range(ids.n_tables))
        write = _order_and_write if plan["needs_ordering"] else _write_as_shards
        shards, results, scale, layout_report = write(runner, patcher, plan, target.directory)
        changes = PatchCounts(*np.sum([result["counts"] for result in results], axis=0).tolist())
        report = reader_report | make_append_report(
            store, options, encoded.counts, changes, n_listed_removals
        )
        report["appended"]["nodes_added"] = ids.n_nodes - store.n_nodes
        _omit_assumed_options(source, report)
        return commit_graph(target, shards, scale, report | layout_report, ids.node_types)


def _read_new_edges(runner: TaskRunner, source: AppendInput) -> tuple[list[Chunk], dict[str, Any]]:
    """Return at least one chunk, and the readers' report. The store is checked like one more input file."""
    store = source.store
    chunks, reports = read_chunks(runner, source.readers)
    store_report = {
        "name": os.path.basename(store.path),
        "edges": store.n_edges,
        "is_typed": bool(store.node_types),
    }
    if isinstance(store.report.get("weighted"), bool):
        store_report["weighted"] = store.report["weighted"]
    report = combine_reports([store_report, *reports])
    if not chunks:
        chunks = [
            runner.scratch.run_once(
                "empty", 0, lambda: save_chunk(runner.scratch, "empty", EdgeListBuilder())
            )
        ]
    return chunks, report


def _match_old_nodes(runner: TaskRunner, store: StoredGraph, ids: IdMapping, chunks: Sequence[Chunk]) -> bool:
    with track_phase("match nodes"), runner.limit_threads():
        old_nodes = nodes.find_old_nodes(store, ids, chunks)

        def find_old_rows(span: slice) -> np.ndarray:
            return (span.start + np.flatnonzero(old_nodes[span] >= 0)).astype(np.int32)

        old_rows = np.concatenate(map_slices(find_old_rows, ids.n_nodes))
        if len(old_rows) != store.n_nodes:
            raise InputError(f"{store.path} has nodes with equal ids, so edges cannot be appended to it.")
        runner.scratch.write_segments("old-nodes", 0, [old_nodes])
        runner.scratch.write_segments("old-input-rows", 0, [old_rows])
    return True


class _Plan(TypedDict):
    bounds: list[int]  # Of the blocks, in nodes of the new graph.
    needs_ordering: bool
    max_work: int
    drift: placement.Drift


def _plan_blocks(
    runner: TaskRunner, source: AppendInput, encoded: edges.EncodedEdges, options: BuildOptions
) -> _Plan:
    """Number the nodes. The blocks are the old shards, which are split further if an ordering follows."""
    scratch, store, requested = runner.scratch, source.store, source.requested_options
    with track_phase("place nodes"), runner.limit_threads():
        old_nodes = scratch.read_segment("old-nodes", 0)[0].copy()
        read_edges = partial(edges.read_encoded_chunk, scratch)
        insertions, node_of_row = placement.insert_new_nodes(
            old_nodes, store.n_nodes, read_edges, encoded.n_chunks
        )
        scratch.write_segments("anchors", 0, insertions)
        scratch.write_segments("node-of-row", 0, [node_of_row])
        bounds = insertions.renumber_old_nodes(store.bounds)
        read_edges = partial(edges.read_encoded_chunk, scratch, node_of_row=node_of_row)
        drift, max_work = placement.measure_drift(store, bounds, read_edges, encoded.n_chunks)
    if options.ordering == "none":
        drift["nonlocal_edges"] = 0
    needs_ordering = (
        placement.needs_ordering(store, drift, max_work)
        or not runner.budget.can_allocate(max_work * ENTRY_BYTES // 2)
        or requested.get("shards", store.n_shards) != store.n_shards
        or requested.get("ordering", "auto") not in ("auto", store.report.get("ordering"))
    )
    if needs_ordering:
        samples = [node_of_row[encoded.sampled_rows], *_sample_stored_nodes(store, insertions, runner.budget)]
        bounds = np.union1d(bounds, edges.compute_block_bounds(samples, len(node_of_row), runner.budget))
    return _Plan(bounds=bounds.tolist(), needs_ordering=needs_ordering, max_work=max_work, drift=drift)


def _sample_stored_nodes(
    store: StoredGraph, insertions: placement.Insertions, budget: BuildBudget
) -> list[np.ndarray]:
    """Return the source nodes of evenly spaced stored edges, as samples for `compute_block_bounds`."""

    def sample_shard(item: tuple[int, bool]) -> np.ndarray:
        shard = store.read_shard(*item)
        offsets = np.arange(0, len(shard.indices), budget.task_entries // edges.SAMPLES_PER_BLOCK)
        return insertions.renumber_old_nodes(shard.start + shard.indptr.searchsorted(offsets, "right") - 1)

    return map_on_threads(sample_shard, itertools.product(range(store.n_shards), {False, store.directed}))


def _scatter_changes(
    runner: TaskRunner,
    source: AppendInput,
    ids: IdMapping,
    encoded: edges.EncodedEdges,
    options: BuildOptions,
    plan: _Plan,
) -> tuple[BlockPatcher, int]:
    """Scatter the new and the removed edges to the blocks. Also return the number of removals listed."""
    store, bounds = source.store, np.array(plan["bounds"])
    read_anchors, read_node_of_row, read_old_input_rows = map(
        runner.share_array, ("anchors", "node-of-row", "old-input-rows")
    )
    lookup_id = partial(_lookup_id, ids, read_node_of_row)
    weight_range = _choose_weight_range(store, encoded, options)
    added = edges.ScatteredEdges(runner.scratch, options, bounds, encoded.n_chunks)
    read_edges = partial(_read_new_nodes, runner.scratch, read_node_of_row)
    edges.scatter_chunks(runner, added, read_edges, weight_range, lookup_id)

    scratch = ScratchStore(files.join_path(runner.scratch.directory, "removals"))
    removal_runner = TaskRunner(scratch, runner.budget, runner.client)
    chunks, _ = read_chunks(removal_runner, source.removal_readers)
    lookup = partial(nodes.lookup_removed_edges, scratch, store, read_anchors)
    n_listed = (
        sum(removal_runner.run_phase("match removed edges", lookup, enumerate(chunks))) if chunks else 0
    )
    removed = edges.ScatteredEdges(scratch, BuildOptions(directed=store.directed), bounds, len(chunks))
    read_edges = partial(edges.read_encoded_chunk, scratch)
    edges.scatter_chunks(removal_runner, removed, read_edges, WeightRange(1, 1, 0), lookup_id)
    arrays = read_anchors, read_node_of_row, read_old_input_rows
    return BlockPatcher(store, ids, added, removed, weight_range, *arrays), n_listed


def _read_new_nodes(
    scratch: ScratchStore, read_node_of_row: Callable[[], np.ndarray], chunk_index: int
) -> EdgeArrays:
    return edges.read_encoded_chunk(scratch, chunk_index, read_node_of_row())


def _lookup_id(ids: IdMapping, read_node_of_row: Callable[[], np.ndarray], node: int) -> Any:
    return ids.lookup_id(int(np.argmax(read_node_of_row() == node)))


def _choose_weight_range(
    store: StoredGraph, encoded: edges.EncodedEdges, options: BuildOptions
) -> WeightRange:
    """Return a range whose scale suits the old and the new weights. It is uniform if all will be equal."""
    extremes, n_edges = [store.weight_scale, *encoded.extremes], store.n_edges + 2 * encoded.counts.n_retained
    may_differ = store.weighted or options.duplicates == "sum" or min(extremes) < max(extremes)
    return WeightRange(0 if may_differ else store.weight_scale, max(extremes), n_edges)


def _check_results(patcher: BlockPatcher, results: Sequence[BlockResult]) -> WeightRange:
    """Raise InputError for a forbidden duplicate or an empty graph. Return the patched weights' range."""
    for result in results:
        if result["duplicate"] and patcher.added.options.duplicates == "error":
            lookup_id = partial(_lookup_id, patcher.ids, patcher.read_node_of_row)
            raise edge_policy.make_duplicate_edge_error(*map(lookup_id, result["duplicate"]))
    changes = PatchCounts(*np.sum([result["counts"] for result in results], axis=0).tolist())
    n_edges = patcher.store.n_edges + changes.n_added - changes.n_removed
    if n_edges == 0:
        raise InputError(
            f"The edges to remove include every edge of {patcher.store.path}. Keep or add at least one."
        )
    extremes = (result["extremes"] for result in results)
    return edge_policy.compute_merged_range(patcher.weight_range, extremes, n_edges)


_Output = tuple[list[ShardEntries], list[BlockResult], float, dict[str, Any]]


def _write_as_shards(runner: TaskRunner, patcher: BlockPatcher, plan: _Plan, directory: str) -> _Output:
    """Write each block as a shard. Return the entries, the results, the weight scale and report fields."""
    shards, n_components, results = write_shards(
        runner, patcher.make_shard, patcher.added.bounds, plan["max_work"] // 2, directory
    )
    merged_range, scale = _check_results(patcher, results), patcher.weight_range.scale
    if merged_range.is_uniform:
        shards, scale = remove_weights(directory, shards), scale * merged_range.scale
    report = {name: patcher.store.report.get(name) for name in ("ordering", "ordering_reason")}
    return shards, results, scale, {"components": n_components, **report, "drift": plan["drift"]}


def _order_and_write(runner: TaskRunner, patcher: BlockPatcher, plan: _Plan, directory: str) -> _Output:
    """Like `_write_as_shards`, but pass the blocks to the last stages of the external build."""
    bounds, options = patcher.added.bounds, patcher.added.options
    logger.info("Ordering the nodes again.")
    results = runner.run_phase("merge edges", patcher.write_merged_block, range(len(bounds) - 1))
    merged_range = _check_results(patcher, results)
    scale = patcher.weight_range.scale * merged_range.scale
    n_pattern_edges = sum(result["n_pattern_edges"] for result in results)
    merged = MergedGraph(runner.scratch, bounds, options.directed, n_pattern_edges, merged_range, scale)
    shards, report = order_and_write(runner, merged, patcher.read_nodes, merged.n_blocks, options, directory)
    return shards, results, scale, report


def _omit_assumed_options(source: AppendInput, report: dict[str, Any]) -> None:
    """Keep an unknown policy out of `report`, and warn if its default affected a new edge."""
    affected_counts = {"duplicates": "duplicates_merged", "self_loops": "self_loops_dropped"}
    for name in sorted(list_assumed_options(source.store, source.requested_options)):
        default = report.pop(name)
        if report["appended"][affected_counts[name]]:
            logger.warning(
                Message(
                    f"{source.store.path} does not record its {name_option(name)} option, so the default, "
                    f"{default}, applies to the new edges. If it was built with another value, pass that."
                )
            )
