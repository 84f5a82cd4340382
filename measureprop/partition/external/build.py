"""The external build, for more edges than fit in memory.

The stages `ids`, `edges`, `layout`, `shuffle` and `output` communicate through scratch files. Each task holds
a bounded number of edges, and only the driver holds per-node arrays. Each completed task stores its result,
so repeating an interrupted build resumes it.
"""

import contextlib
import dataclasses
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.errors import RunError
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_option
from measureprop.core.version import __version__
from measureprop.io.readers.edges import EdgeReader
from measureprop.io.storage import files
from measureprop.io.storage.graph_store import StoredGraph, commit_graph
from measureprop.io.storage.manifest import compute_json_digest
from measureprop.io.storage.transaction import StoreTransaction
from measureprop.partition.budget import BuildBudget
from measureprop.partition.external.edges import merge_edges
from measureprop.partition.external.ids import Chunk, IdMapping, number_ids, read_chunks
from measureprop.partition.external.layout import check_memory
from measureprop.partition.external.output import NodeTable
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import open_scratch
from measureprop.partition.external.shuffle import order_and_write
from measureprop.partition.inputs import combine_reports, get_file_fingerprint, make_empty_input_error
from measureprop.partition.options import BuildOptions

logger = logging.getLogger(__name__)

_SCRATCH_VERSION = 3  # Of the scratch files. A build does not resume from another version's.


def build_external(
    readers: Sequence[EdgeReader],
    target: StoreTransaction,
    options: BuildOptions,
    budget: BuildBudget,
    client: Any = None,
    scratch_parent: str | os.PathLike[str] | None = None,
) -> StoredGraph:
    """Build the graph of `readers` into `target`.

    Parameters
    ----------
    scratch_parent : path or URL, optional
        The parent directory of the scratch files. By default they are inside the store, except that a
        single-machine build into S3 uses the temporary directory.
    """
    if all(reader.size_bytes for reader in readers):
        budget = budget.limit_task_size(sum(reader.size_bytes for reader in readers))
    with open_runner(readers, dataclasses.asdict(options), target, budget, client, scratch_parent) as runner:
        scratch = runner.scratch
        chunks, reports = read_chunks(runner, readers)
        report = combine_reports(reports)
        if not chunks:
            raise make_empty_input_error()
        check_disk = partial(_check_disk_space, chunks, scratch.directory, target.path)
        scratch.run_once("disk for ids", 0, partial(check_disk, 0))
        ids = number_ids(runner, chunks)
        check_memory(budget, ids.n_nodes, 0, options)
        scratch.run_once("disk for edges", 0, partial(check_disk, ids.n_nodes))
        merged, counts = merge_edges(runner, chunks, ids, options)
        read_nodes = partial(_read_node_table, ids)
        shards, layout_report = order_and_write(
            runner, merged, read_nodes, ids.n_tables, options, target.directory
        )
        return commit_graph(target, shards, merged.scale, report | counts | layout_report, ids.node_types)


@contextlib.contextmanager
def open_runner(
    readers: Sequence[EdgeReader],
    settings: Any,
    target: StoreTransaction,
    budget: BuildBudget,
    client: Any,
    scratch_parent: str | os.PathLike[str] | None,
) -> Iterator[TaskRunner]:
    """Yield a runner. It resumes an interrupted build of `target` with equal files and JSON `settings`."""
    if scratch_parent is None and client is None and files.is_remote(target.path):
        scratch_parent = tempfile.gettempdir()
    scratch_parent = None if scratch_parent is None else files.resolve_path(scratch_parent)
    if budget.total_bytes < budget.reserved_bytes:
        logger.warning(
            "Python and its libraries take about %s, so the build will exceed its budget of %s.",
            *map(format_bytes, (budget.reserved_bytes, budget.total_bytes)),
        )
    fingerprints = [get_file_fingerprint(reader) for reader in readers]
    input_fingerprint = fingerprints if all(fingerprints) else uuid.uuid4().hex
    job = [input_fingerprint, settings, budget.task_entries, target.directory, scratch_parent]
    with open_scratch(
        target, compute_json_digest([*job, __version__, _SCRATCH_VERSION]), scratch_parent
    ) as scratch:
        runner = TaskRunner(scratch, budget, client)
        # Only the input size is known yet. The scratch copy is rarely under half of it.
        min_bytes = sum(reader.size_bytes for reader in readers) // 2
        scratch.run_once("disk for reading", 0, lambda: require_free_space(scratch.directory, min_bytes))
        runner.check_workers(target.path, scratch.directory, *(file[0] for file in fingerprints if file))
        yield runner


def _read_node_table(ids: IdMapping, table_index: int) -> tuple[np.ndarray, NodeTable]:
    rows, table_ids = ids.read_table(table_index)
    rows = rows.astype(np.int32)
    return rows, NodeTable(table_ids, rows)


def _check_disk_space(chunks: Sequence[Chunk], scratch_directory: str, store: str, n_nodes: int) -> bool:
    """Raise RunError if the remaining phases would fill a disk. `n_nodes` is 0 until it is known."""
    n_rows = sum(chunk["n_rows"] for chunk in chunks)
    weight_bytes = max(chunk["weight_bytes"] for chunk in chunks)
    n_id_entries = sum(chunk["n_ids"] or 0 for chunk in chunks)
    id_bytes = sum(chunk["text_bytes"] for chunk in chunks) // max(n_id_entries, 1)
    stored_bytes = 2 * n_rows * (4 + min(weight_bytes, 4)) + n_nodes * (32 + id_bytes)
    # During the merge each edge is on disk twice, once with its row, and the edge lists are already deleted.
    merge_bytes = 2 * stored_bytes + 8 * n_rows - n_rows * (8 + weight_bytes)
    require_free_space(scratch_directory, max(merge_bytes, 0 if n_nodes else 12 * n_id_entries))
    return require_free_space(store, stored_bytes)


def require_free_space(directory: str, required_bytes: int) -> bool:
    """Raise RunError unless the disk of `directory` has `required_bytes` free."""
    if not files.is_remote(directory) and (free_bytes := shutil.disk_usage(directory).free) < required_bytes:
        raise RunError(
            f"The build needs about {format_bytes(required_bytes)} more on the disk of {directory}, which "
            f"has {format_bytes(free_bytes)} free. Free disk space and rerun it, or use "
            f"{name_option('scratch')}."
        )
    return True
