"""External build, last stage: write the shards, and then their connected components.

Components are found after ordering, where each shard reduces its edges to a forest within the cache.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from measureprop.core.progress import track_phase
from measureprop.core.shard import Shard
from measureprop.io.storage import files
from measureprop.io.storage.append_arrays import MULTIPLICITIES, PREVIOUS_NODES
from measureprop.io.storage.arrays import ArrayEntry, write_arrays
from measureprop.io.storage.graph_store import get_shard_directory, write_shard
from measureprop.ordering.components import ShardForest, compute_shard_forest, join_shard_forests
from measureprop.partition.budget import ENTRY_BYTES
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore, split_into_segments

ShardEntries = dict[str, ArrayEntry]

_WRITE_SHARDS = "write shards"
_WRITE_COMPONENTS = "write components"


class NodeTable(NamedTuple):
    """The stored attributes of some nodes. Only an appended graph has `previous_nodes`."""

    ids: pa.Array
    input_rows: np.ndarray
    previous_nodes: np.ndarray | None = None


class ShardContent(NamedTuple):
    """A shard of the matrix and, if directed, of its transpose, each with its multiplicities or None."""

    matrices: Sequence[tuple[Shard, np.ndarray | None]]
    nodes: NodeTable
    result: Any = None  # JSON that `write_shards` passes on.


def write_shards(
    runner: TaskRunner,
    make_shard: Callable[[int], ShardContent],
    bounds: np.ndarray,
    max_work: int,
    directory: str,
) -> tuple[list[ShardEntries], int, list[Any]]:
    """Write every shard under `directory`. Return the entries, the component count and the results."""
    scratch, shard_indices = runner.scratch, range(len(bounds) - 1)
    for name in filter(str.isdigit, files.list_names(directory)):  # A killed task leaves partial files.
        if scratch.read_result(_WRITE_SHARDS, int(name)) is None:
            files.remove_path(files.join_path(directory, name))
        elif scratch.read_result(_WRITE_COMPONENTS, int(name)) is None:
            files.remove_path(files.join_path(directory, name, "components"))
    write = partial(_write_shard, scratch, make_shard, directory)
    written = runner.run_phase(_WRITE_SHARDS, write, shard_indices, task_bytes=max_work * ENTRY_BYTES)

    def join_forests() -> int:
        components = join_shard_forests(bounds, lambda k: ShardForest(*scratch.read_segment("forests", k)))
        scratch.write_segments("components", 0, *split_into_segments(bounds, components))
        return int(components.max()) + 1

    with track_phase("components"):
        n_components = scratch.run_once("components", 0, join_forests)
    components = runner.run_phase(
        _WRITE_COMPONENTS, partial(_write_components, scratch, directory), shard_indices
    )
    shards = [entries | entry for (entries, _), entry in zip(written, components, strict=True)]
    return shards, n_components, [result for _, result in written]


def _write_shard(
    scratch: ScratchStore, make_shard: Callable[[int], ShardContent], directory: str, shard_index: int
) -> tuple[ShardEntries, Any]:
    matrices, nodes, result = make_shard(shard_index)
    directions, multiplicities = zip(*matrices, strict=True)
    scratch.write_segments("forests", shard_index, compute_shard_forest(directions[0]))
    names = PREVIOUS_NODES, *MULTIPLICITIES
    other_arrays = dict(zip(names, [nodes.previous_nodes, *multiplicities], strict=False))
    return write_shard(directory, shard_index, directions, nodes.ids, nodes.input_rows, other_arrays), result


def _write_components(scratch: ScratchStore, directory: str, shard_index: int) -> ShardEntries:
    (components,) = scratch.read_segment("components", 0, shard_index)
    return write_arrays(get_shard_directory(directory, shard_index), {"components": components})
