"""The CSR arrays of a stored shard, of a graph or of a coarse level.

Kernels do no bounds checking and a store is untrusted input, so every array of indices is
range-checked here, even when its checksum matches.
"""

from collections.abc import Mapping

import numpy as np

from measureprop.core.topology import Topology
from measureprop.io.storage import files
from measureprop.io.storage.arrays import ArrayEntry, make_corruption_error, read_array

TRANSPOSED_PREFIX = "transposed_"
EDGE_DTYPES = {
    "indptr": ("int64",),
    "indices": ("uint32",),
    "weights": ("float32", "float64"),
    "ghosts": ("int64",),
}


def get_shard_directory(directory: str, k: int) -> str:
    """Return the path of the zarr group of shard `k`."""
    return files.join_path(directory, f"{k:05d}")


def read_edge_array(
    topology: Topology,
    k: int,
    directory: str,
    name: str,
    entries: Mapping[str, ArrayEntry],
    force_verify: bool,
) -> np.ndarray:
    """Read and check the array `name` of shard `k` of `topology`, whose zarr group is `directory`."""
    role = name.removeprefix(TRANSPOSED_PREFIX)
    direction = int(role != name)
    start, stop = topology.bounds[k : k + 2].tolist()
    n_edges = int(topology.edge_counts[direction, k])
    maximum = {
        "indptr": n_edges,
        "indices": stop - start + int(topology.ghost_counts[direction, k]) - 1,
        "weights": float(np.finfo(np.float32).max),
        "ghosts": topology.n_nodes - 1,
    }[role]
    min_step = {"indptr": 0, "ghosts": 1}.get(role)
    array = read_array(
        directory, name, entries[name], value_range=(0, maximum), min_step=min_step, force_verify=force_verify
    )
    if role == "indptr" and (array[0] != 0 or array[-1] != n_edges):
        raise make_corruption_error(files.join_path(directory, name), "does not span the shard's edges")
    if role == "ghosts" and array.searchsorted(start) != array.searchsorted(stop):
        raise make_corruption_error(files.join_path(directory, name), "contains a node of its own shard")
    return array
