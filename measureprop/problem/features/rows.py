"""Collect blocks of feature rows, which arrive in any order, into one array in node order."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import RunError
from measureprop.core.graph import Graph
from measureprop.core.node_values import NodeValues
from measureprop.io.storage.spill import SpillFile
from measureprop.partition.temporary import remove_temporary_directory
from measureprop.problem.node_map import LazyShards

RowBlocks = Iterable[tuple[np.ndarray, np.ndarray]]  # Nodes, and their float32 rows.

_BUCKET_VALUES = 2**23


def collect_in_memory(blocks: RowBlocks, graph: Graph, width: int) -> NodeValues:
    values = np.zeros((graph.n_nodes, width), np.float32)
    for nodes, rows in blocks:
        values[nodes] = rows
    return NodeValues(np.split(values, graph.bounds[1:-1]))


def collect_on_disk(blocks: RowBlocks, graph: Graph, width: int) -> NodeValues:
    """Sort the rows by buckets of nodes into a temporary file, which is deleted with the returned object."""
    bucket_rows = max(_BUCKET_VALUES // width, 1)
    starts, directory = range(0, graph.n_nodes, bucket_rows), tempfile.mkdtemp(prefix="measureprop-features-")
    path, spill_file = os.path.join(directory, "rows"), SpillFile(len(starts))
    shards = LazyShards(partial(_map_shard, path, graph.bounds, width), graph.n_shards)
    weakref.finalize(shards, remove_temporary_directory, directory, os.getpid())
    try:
        for nodes, rows in blocks:
            vectors = pa.FixedSizeListArray.from_arrays(from_numpy(rows.ravel()), width)
            spill_file.append_rows(
                pa.table({"node": from_numpy(nodes), "row": vectors}), nodes // bucket_rows
            )
        with open(path, "wb") as file:
            for bucket, start in enumerate(starts):
                values = np.zeros((min(bucket_rows, graph.n_nodes - start), width), np.float32)
                for batch in spill_file.read_rows(bucket, bucket + 1).to_batches():
                    values[to_numpy(batch["node"]) - start] = to_numpy(batch["row"].flatten()).reshape(
                        -1, width
                    )
                file.write(values.data)
    except OSError as error:
        raise RunError(
            f"Cannot write the node features to {directory}: {error.strerror}. Free disk space there, or set "
            "TMPDIR to another directory."
        ) from None
    finally:
        spill_file.close()
    return NodeValues(shards)


def _map_shard(path: str, bounds: np.ndarray, width: int, shard_index: int) -> np.ndarray:
    try:
        return np.memmap(path, np.float32, "r").reshape(-1, width)[
            bounds[shard_index] : bounds[shard_index + 1]
        ]
    except FileNotFoundError:
        raise RunError(
            f"A worker cannot read the node features in {path}. Pass a run directory that all workers share."
        ) from None
