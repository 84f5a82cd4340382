"""The multigrid hierarchy of a stored graph: a zarr group with its own manifest, which is written last."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.shard import Shard
from measureprop.core.topology import NO_AGGREGATE, CoarseLevel, Topology
from measureprop.io.storage import files
from measureprop.io.storage.arrays import (
    METADATA_FILE,
    ArrayEntry,
    check_entry,
    check_metadata,
    encode_group_metadata,
    make_corruption_error,
    read_array,
    write_arrays,
    write_group,
)
from measureprop.io.storage.edge_arrays import EDGE_DTYPES, get_shard_directory, read_edge_array
from measureprop.io.storage.manifest import read_manifest, write_manifest

HIERARCHY_DIRECTORY = "levels"

_KIND, _VERSION = "multigrid hierarchy", 1
_DTYPES = {**EDGE_DTYPES, "weights": ("float32",), "aggregates": ("int32",)}


class StoredLevel(CoarseLevel):
    """Level `level` of the hierarchy in `directory` of the store `path`, given each shard's array entries."""

    def __init__(
        self, path: str, directory: str, level: int, shards: Sequence[dict[str, ArrayEntry]]
    ) -> None:
        self.path, self.shard_entries = path, list(shards)
        self._directory = files.join_path(directory, str(level))
        lengths = {
            name: np.array([[entries[name]["shape"][0] for entries in shards]]) for name in EDGE_DTYPES
        }
        self.bounds = np.cumsum([0, *(lengths["indptr"][0] - 1)])
        self.edge_counts, self.ghost_counts = lengths["indices"], lengths["ghosts"]

    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        start, stop = self.bounds[shard_index : shard_index + 2].tolist()
        return Shard(start, stop, **{name: self._read_array(shard_index, name) for name in EDGE_DTYPES})

    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        return self._read_array(shard_index, "ghosts")

    def read_aggregates(self, shard_index: int) -> np.ndarray:
        return self._read_array(shard_index, "aggregates")

    def verify_shard(self, shard_index: int) -> None:
        """Raise a StoreError that names the shard's first corrupt file, if it has one."""
        for group in (self._directory, get_shard_directory(self._directory, shard_index)):
            check_metadata(group, json.loads(encode_group_metadata({})))
        for name in _DTYPES:
            self._read_array(shard_index, name, force_verify=True)

    def _read_array(self, k: int, name: str, force_verify: bool = False) -> np.ndarray:
        directory, entries = get_shard_directory(self._directory, k), self.shard_entries[k]
        if name in EDGE_DTYPES:
            return read_edge_array(self, k, directory, name, entries, force_verify)
        value_range = NO_AGGREGATE, int(self.bounds[k + 1] - self.bounds[k]) - 1
        return read_array(directory, name, entries[name], value_range=value_range, force_verify=force_verify)


@dataclass(frozen=True)
class StoredLevelWriter:
    """A `LevelWriter` into `directory` of the store `path`. With `durable`, arrays are synced to disk."""

    path: str
    directory: str
    durable: bool = True

    def write_shard(self, level: int, shard_index: int, shard: Shard, aggregates: np.ndarray) -> Any:
        directory = get_shard_directory(files.join_path(self.directory, str(level)), shard_index)
        arrays = {name: getattr(shard, name) for name in EDGE_DTYPES} | {"aggregates": aggregates}
        return write_arrays(directory, arrays, self.durable)

    def open_level(self, level: int, records: Sequence[Any]) -> StoredLevel:
        write_group(files.join_path(self.directory, str(level)))
        return StoredLevel(self.path, self.directory, level, records)

    def commit_levels(self, graph: Graph, levels: Sequence[StoredLevel]) -> None:
        """Write the manifest that makes `levels` the hierarchy of `graph`."""
        body = {"graph_digest": graph.digest, "levels": [level.shard_entries for level in levels]}
        write_manifest(self.directory, _KIND, _VERSION, body)


def read_levels(graph: Graph, path: str, directory: str) -> list[StoredLevel] | None:
    """Return the hierarchy of `graph` in `directory` of the store `path`, or None if it has no manifest."""
    if not files.path_exists(manifest := files.join_path(directory, METADATA_FILE)):
        return None
    body = read_manifest(directory, _KIND, _VERSION)
    if body.get("graph_digest") != graph.digest or not isinstance(body.get("levels"), list):
        raise make_corruption_error(manifest, "does not list the levels of this graph")
    levels: list[StoredLevel] = []
    for shards in body["levels"]:
        if not _are_valid_entries(shards, levels[-1] if levels else graph, path):
            raise make_corruption_error(manifest, f"lists invalid arrays for level {len(levels) + 1}")
        levels.append(StoredLevel(path, directory, len(levels) + 1, shards))
    return levels


def _are_valid_entries(shards: Any, fine: Topology, path: str) -> bool:
    """Return whether `shards` lists the arrays of a level that is coarser than `fine`, and not empty."""
    if not isinstance(shards, list) or len(shards) != fine.n_shards:
        return False
    for entries, n_fine_rows in zip(shards, np.diff(fine.bounds), strict=True):
        if not isinstance(entries, dict) or entries.keys() != _DTYPES.keys():
            return False
        for name, entry in entries.items():
            if check_entry(entry, path)["dtype"] not in _DTYPES[name] or len(entry["shape"]) != 1:
                return False
        lengths = {name: entry["shape"][0] for name, entry in entries.items()}
        has_valid_rows = 0 <= lengths["indptr"] - 1 <= lengths["aggregates"] == n_fine_rows
        if not has_valid_rows or lengths["weights"] != lengths["indices"]:
            return False
    return any(entries["indptr"]["shape"][0] > 1 for entries in shards)
