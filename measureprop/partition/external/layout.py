"""External build, stage 3: order the nodes, and choose the shard bounds."""

from typing import Any, TypedDict

import numpy as np

from measureprop.core.messages import name_option
from measureprop.core.parallel import accumulate_in_place, put_values
from measureprop.core.progress import track_phase
from measureprop.core.threads import map_on_threads
from measureprop.io.storage import files
from measureprop.ordering.blocks import invert_permutation
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.balance import compute_shard_bounds
from measureprop.partition.budget import ENTRY_BYTES, BuildBudget, release_memory
from measureprop.partition.external.blocks import MergedGraph
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.options import BuildOptions

NODE_BYTES = 40  # The driver's peak memory per node, reached while ordering.
ORDER_KIND = "order"  # The scratch file with `new_of_old`.

_IN_MEMORY_ORDERINGS = ("rcm", "greedy")


class Layout(TypedDict):
    """The shard bounds, the largest shard's edges plus rows, and the ordering's report."""

    bounds: list[int]
    max_work: int
    report: dict[str, Any]


def check_memory(budget: BuildBudget, n_nodes: int, n_edges: int, options: BuildOptions) -> None:
    """Raise InputError if the per-node arrays, the ordering or one shard would exceed the budget."""
    budget.require_bytes(NODE_BYTES * n_nodes, f"Ordering {n_nodes:,} nodes")
    if options.ordering in _IN_MEMORY_ORDERINGS:
        subject = f"The {options.ordering} ordering, which loads the full graph,"
        budget.require_bytes(
            NODE_BYTES * n_nodes + 4 * n_edges, subject, f"choose {name_option('ordering', 'cluster')}"
        )
    if options.shards:
        required_bytes = (n_nodes + n_edges) // options.shards * ENTRY_BYTES // 2
        budget.require_bytes(
            required_bytes, f"One of {options.shards:,} shards", f"increase {name_option('shards')}"
        )


def compute_layout(runner: TaskRunner, merged: MergedGraph, options: BuildOptions) -> Layout:
    """Order the nodes and compute the shard bounds, on the driver."""
    blocks, scratch = merged.get_pattern(), runner.scratch
    check_memory(runner.budget, blocks.n_nodes, blocks.n_edges, options)
    runner.driver_bytes = NODE_BYTES * blocks.n_nodes
    # Workers share per-node arrays as memory-mapped files. S3 has none, so there the driver runs the tasks.
    use_workers = runner.client is not None and not files.is_remote(scratch.directory)
    ordering_runner = runner if use_workers or runner.client is None else TaskRunner(scratch, runner.budget)
    with track_phase("order"):
        ordering = compute_ordering(
            blocks,
            options.ordering,
            sharded=options.shards != 1,
            map_function=ordering_runner.map_tasks,
            scratch_directory=scratch.directory if use_workers else None,
        )
    release_memory()
    with track_phase("cut shards"):
        new_of_old = invert_permutation(ordering.old_of_new)
        indptr = np.zeros(blocks.n_nodes + 1, np.int64)

        def put_degrees(block_index: int) -> None:
            nodes = new_of_old[slice(*merged.block_bounds[block_index : block_index + 2])]
            put_values(indptr[1:], nodes, np.diff(merged.read_indptr(block_index)))

        map_on_threads(put_degrees, range(blocks.n_blocks))
        accumulate_in_place(indptr)
        n_shards = options.shards or runner.budget.choose_shard_count(blocks.n_nodes, blocks.n_edges)
        bounds = compute_shard_bounds(indptr, n_shards, ordering.boundaries)
        scratch.write_segments(ORDER_KIND, 0, [new_of_old])
    runner.driver_bytes = 0
    max_work = int(np.diff(indptr[bounds] + bounds).max())
    return Layout(bounds=bounds.tolist(), max_work=max_work, report=ordering.make_report())
