"""A graph stored in zarr, one group per shard. ``docs/format.md`` describes the layout."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import InputError, StoreError
from measureprop.core.graph import Graph
from measureprop.core.id_lookup import lookup_ids
from measureprop.core.limits import MAX_NODES, MAX_SHARDS
from measureprop.core.progress import track_phase
from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.io.storage import append_arrays
from measureprop.io.storage import files as files
from measureprop.io.storage.arrays import (
    METADATA_FILE,
    TEXT_DTYPE,
    ArrayEntry,
    CorruptStoreError,
    check_entry,
    check_metadata,
    make_corruption_error,
    read_array,
    write_arrays,
)
from measureprop.io.storage.edge_arrays import EDGE_DTYPES, TRANSPOSED_PREFIX, read_edge_array
from measureprop.io.storage.edge_arrays import get_shard_directory as get_shard_directory
from measureprop.io.storage.hierarchy_store import HIERARCHY_DIRECTORY, StoredLevel, read_levels
from measureprop.io.storage.manifest import compute_json_digest, read_manifest
from measureprop.io.storage.transaction import (
    GRAPH_FORMAT_VERSION,
    GRAPH_KIND,
    SHARD_DIRECTORIES,
    StoreTransaction,
    open_transaction,
)

_DIRECTION_PREFIXES = ("", TRANSPOSED_PREFIX)
_DTYPES = {
    **EDGE_DTYPES,
    "ids": ("int64", TEXT_DTYPE),
    "input_rows": ("int32",),
    "components": ("int32",),
}
_NODE_ARRAYS = ("ids", "input_rows", "components")
_GROUP_METADATA = {"zarr_format": 3, "node_type": "group", "attributes": {}}


class StoredGraph(Graph):
    """A graph in a store. Opening reads only the manifest; pickling keeps only the path."""

    path: str

    def __init__(self, path: str | os.PathLike[str], expected_digest: str | None = None) -> None:
        self.path = files.resolve_path(path)
        body = read_manifest(self.path, GRAPH_KIND, GRAPH_FORMAT_VERSION)
        self._shards = _validate_shard_entries(body, self.path)
        self._append_entries = append_arrays.validate_append_entries(body, self.path)
        self.shards_directory = files.join_path(self.path, body["folder"])
        self._digest = compute_json_digest([self._shards, body["weight_scale"], *body.get("node_types", ())])
        if expected_digest not in (None, self._digest):
            raise StoreError(f"{self.path} was replaced by another graph while in use. Run again.") from None
        prefixes = [prefix for prefix in _DIRECTION_PREFIXES if prefix + "indptr" in self._shards[0]]
        self.bounds = np.cumsum([0, *self._get_array_lengths("ids")], dtype=np.int64)
        self.edge_counts, self.ghost_counts = (
            np.array([self._get_array_lengths(prefix + role) for prefix in prefixes], np.int64)
            for role in ("indices", "ghosts")
        )
        self.weighted = "weights" in self._shards[0]
        self.weight_scale = body["weight_scale"]
        self.report = body["report"]
        self.node_types = dict(body.get("node_types", ()))

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredGraph, (self.path, self._digest)

    @property
    def digest(self) -> str:
        return self._digest

    @property
    def size_bytes(self) -> int:
        """The total size of the arrays."""
        return sum(entry["bytes"] for entries in self._shards for entry in entries.values())

    def read_shard(self, k: int, transposed: bool = False) -> Shard:
        prefix = self._get_prefix(transposed)
        return Shard(
            start=int(self.bounds[k]),
            stop=int(self.bounds[k + 1]),
            indptr=self._read_array(k, prefix + "indptr"),
            indices=self._read_array(k, prefix + "indices"),
            weights=self._read_array(k, prefix + "weights") if self.weighted else None,
            ghosts=self._read_array(k, prefix + "ghosts"),
        )

    def read_ghosts(self, k: int, transposed: bool = False) -> np.ndarray:
        return self._read_array(k, self._get_prefix(transposed) + "ghosts")

    def read_components(self, k: int) -> np.ndarray:
        return self._read_array(k, "components")

    def read_input_rows(self, k: int) -> np.ndarray:
        return self._read_array(k, "input_rows")

    def read_ids(self, k: int) -> pa.Array:
        ids = self._read_array(k, "ids")
        return from_numpy(ids) if isinstance(ids, np.ndarray) else ids

    def lookup_any_type(self, ids: pa.Array | np.ndarray) -> np.ndarray:
        return lookup_ids(ids, map(self.read_ids, range(self.n_shards)))

    @property
    def append_array_names(self) -> list[str]:
        """The names of the optional arrays that `read_append_array` finds."""
        return list(self._append_entries[0])

    def read_append_array(self, k: int, name: str, force_verify: bool = False) -> np.ndarray:
        """Return one of the arrays in `append_array_names`."""
        directory, entry = get_shard_directory(self.shards_directory, k), self._append_entries[k][name]
        value_range = append_arrays.VALUE_RANGES[name]
        return read_array(directory, name, entry, value_range=value_range, force_verify=force_verify)

    def read_previous_nodes(self, k: int) -> np.ndarray:
        """Return each node's number in the graph ``report["appended_to"]`` as int32, or -1 if it is new."""
        return self.read_append_array(k, append_arrays.PREVIOUS_NODES)

    @property
    def hierarchy_directory(self) -> str:
        return files.join_path(self.shards_directory, HIERARCHY_DIRECTORY)

    def read_hierarchy(self) -> list[StoredLevel] | None:
        """Return the coarse levels of the multigrid hierarchy, or None if the store has none."""
        return read_levels(self, self.path, self.hierarchy_directory)

    def verify(self) -> None:
        """Verify every file of the store. Raises a StoreError that names the first corrupt one."""
        check_metadata(self.shards_directory, _GROUP_METADATA)
        levels = self.read_hierarchy() or []
        with track_phase("verify", total=self.size_bytes, unit="B") as progress:

            def verify_shard(k: int) -> None:
                check_metadata(get_shard_directory(self.shards_directory, k), _GROUP_METADATA)
                for name, entry in self._shards[k].items():
                    self._read_array(k, name, force_verify=True)
                    progress.add_progress(entry["bytes"])
                for name in self.append_array_names:
                    self.read_append_array(k, name, force_verify=True)
                for level in levels:
                    level.verify_shard(k)

            map_on_threads(verify_shard, range(self.n_shards))
            if "vectors" in self.report:
                _verify_vectors(files.join_path(self.shards_directory, "vectors"))
        seen = np.zeros(self.n_nodes, bool)  # 1 byte per node.
        for k in range(self.n_shards):
            seen[self.read_input_rows(k)] = True
        if not seen.all():
            raise make_corruption_error(self.shards_directory, "has input rows that are not a permutation")

    def _get_array_lengths(self, name: str) -> list[int]:
        return [entries[name]["shape"][0] for entries in self._shards]

    def _get_prefix(self, transposed: bool) -> str:
        return _DIRECTION_PREFIXES[bool(transposed) and self.directed]

    def _read_array(self, k: int, name: str, force_verify: bool = False) -> Any:
        entries, directory = self._shards[k], get_shard_directory(self.shards_directory, k)
        try:
            if name not in _NODE_ARRAYS:
                return read_edge_array(self, k, directory, name, entries, force_verify)
            value_range = None if name == "ids" else (0, self.n_nodes - 1)
            return read_array(
                directory, name, entries[name], value_range=value_range, force_verify=force_verify
            )
        except CorruptStoreError:
            # Reopening raises if the store now holds another graph. The same graph may have been rebuilt.
            active_directory = StoredGraph(self.path, self._digest).shards_directory
            if get_shard_directory(active_directory, k) == directory:
                raise
            self.shards_directory = active_directory
            return self._read_array(k, name, force_verify)


def _verify_vectors(directory: str) -> None:
    """Verify the vectors stored for `predict`, which have a separate manifest."""
    if not files.path_exists(directory):
        raise make_corruption_error(directory, "is missing")
    match read_manifest(directory, "set of vectors", 1):
        case {"arrays": dict(arrays), **other_fields} if isinstance(
            partitions := other_fields.get("parts", []), list
        ):
            groups: list[tuple[str, Any]] = [(directory, arrays)]
            for index, partition in enumerate(partitions):
                groups.append((files.join_path(directory, str(index)), partition))
        case _:
            groups = [(directory, None)]
    for group, entries in groups:
        if not isinstance(entries, dict) or not all(name.isidentifier() for name in entries):
            raise make_corruption_error(files.join_path(directory, METADATA_FILE), "lists invalid arrays")
        if group != directory:
            check_metadata(group, _GROUP_METADATA)
        for name, entry in entries.items():
            read_array(group, name, entry, force_verify=True)


def is_store(path: str | os.PathLike[str]) -> bool:
    """Return whether `path` denotes a store (possibly incomplete) rather than edge files."""
    try:
        path = files.resolve_path(path)
    except InputError:
        return False
    return path.lower().endswith(".zarr") or files.path_exists(files.join_path(path, METADATA_FILE))


def write_shard(
    directory: str,
    k: int,
    directions: Sequence[Shard],
    ids: pa.Array,
    input_rows: np.ndarray,
    other_arrays: Mapping[str, np.ndarray | None],
) -> dict[str, ArrayEntry]:
    """Write shard `k`: its edges and, if directed, the transpose's, its nodes, and `other_arrays`."""
    arrays = {
        "ids": to_numpy(ids).astype(np.int64, copy=False) if pa.types.is_integer(ids.type) else ids,
        "input_rows": input_rows.astype(np.int32, copy=False),
        **{name: array for name, array in other_arrays.items() if array is not None},
    }
    for prefix, shard in zip(_DIRECTION_PREFIXES, directions, strict=False):
        for role in ("indptr", "indices", "weights", "ghosts"):
            if (array := getattr(shard, role)) is not None:
                arrays[prefix + role] = array
    return write_arrays(get_shard_directory(directory, k), arrays)


def remove_weights(directory: str, shards: Sequence[dict[str, ArrayEntry]]) -> list[dict[str, ArrayEntry]]:
    """Delete the weights of uncommitted `shards`, which have turned out equal. Return the other entries."""
    names = [prefix + "weights" for prefix in _DIRECTION_PREFIXES]
    for k, entries in enumerate(shards):
        for name in entries.keys() & names:
            files.remove_path(files.join_path(get_shard_directory(directory, k), name))
    return [{name: entry for name, entry in entries.items() if name not in names} for entries in shards]


def commit_graph(
    transaction: StoreTransaction,
    shards: Sequence[dict[str, ArrayEntry]],
    weight_scale: float,
    report: dict[str, Any],
    node_types: Mapping[str, int] | None = None,
) -> StoredGraph:
    """Write the manifest for the `shards` entries from `write_shard`, and open the graph."""
    body = {**append_arrays.split_entries(shards), "weight_scale": float(weight_scale), "report": report}
    if node_types:
        body["node_types"] = list(map(list, node_types.items()))
    _validate_shard_entries({**body, "folder": SHARD_DIRECTORIES[0]}, transaction.path)
    transaction.commit_manifest(body)
    return StoredGraph(transaction.path)


def copy_graph(
    graph: Graph, transaction: StoreTransaction, write_extras: Callable[[str], None] | None = None
) -> StoredGraph:
    """Write `graph` shard by shard, call `write_extras` with the shards' directory, and commit."""
    transaction.remove_partial_output()
    with track_phase("write shards", total=graph.n_shards) as progress:

        def copy_shard(k: int) -> dict[str, ArrayEntry]:
            directions = [graph.read_shard(k, bool(transposed)) for transposed in range(1 + graph.directed)]
            arrays = {"components": graph.read_components(k)}
            if isinstance(graph, StoredGraph):
                arrays |= {name: graph.read_append_array(k, name) for name in graph.append_array_names}
            nodes = graph.read_ids(k), graph.read_input_rows(k), arrays
            transaction.check_owner()
            entries = write_shard(transaction.directory, k, directions, *nodes)
            progress.add_progress()
            return entries

        try:
            shards = map_on_threads(copy_shard, range(graph.n_shards))
            if write_extras is not None:
                write_extras(transaction.directory)
        except BaseException:
            transaction.roll_back()
            raise
    return commit_graph(transaction, shards, graph.weight_scale, graph.report, graph.node_types)


def write_graph(graph: Graph, path: str | os.PathLike[str], overwrite: bool = False) -> StoredGraph:
    """Store `graph` at a path or an ``s3://`` URL. An existing graph is replaced only if `overwrite`."""
    with open_transaction(path, overwrite) as transaction:
        return copy_graph(graph, transaction)


def _validate_shard_entries(body: dict[str, Any], path: str) -> list[dict[str, ArrayEntry]]:
    """Return the manifest's shard entries, after checking their consistency and the size limits."""

    def check_condition(condition: Any, problem: str) -> None:
        if not condition:
            raise make_corruption_error(files.join_path(path, METADATA_FILE), problem)

    shards: Any = body.get("shards")
    scale = body.get("weight_scale")
    has_fields = body.get("folder") in SHARD_DIRECTORIES and isinstance(body.get("report"), dict)
    check_condition(has_fields, "lacks a field")
    check_condition(isinstance(scale, float) and 0 < scale < math.inf, "has an invalid weight_scale")
    has_shards = isinstance(shards, list) and 0 < len(shards) <= MAX_SHARDS
    check_condition(has_shards, f"must list 1 to {MAX_SHARDS:,} shards")
    check_condition(all(isinstance(entries, dict) for entries in shards), "lists a shard without arrays")
    prefixes = _DIRECTION_PREFIXES if "transposed_indptr" in shards[0] else _DIRECTION_PREFIXES[:1]
    roles = {"indptr", "indices", "ghosts"} | ({"weights"} & shards[0].keys())
    names = {*_NODE_ARRAYS, *(prefix + role for prefix in prefixes for role in roles)}
    for entries in shards:
        check_condition(entries.keys() == names, "lists a shard with the wrong arrays")
        for name, entry in entries.items():
            dtype = check_entry(entry, path)["dtype"]
            allowed = _DTYPES[name.removeprefix(TRANSPOSED_PREFIX)]
            is_valid = len(entry["shape"]) == 1 and dtype in allowed and dtype == shards[0][name]["dtype"]
            check_condition(is_valid, f"has an invalid dtype or shape for {name}")
        lengths = {name: entry["shape"][0] for name, entry in entries.items()}
        row_counts = {lengths[name] for name in _NODE_ARRAYS}
        row_counts |= {lengths[prefix + "indptr"] - 1 for prefix in prefixes}
        check_condition(len(row_counts) == 1, "lists a shard with inconsistent row counts")
        for prefix in prefixes:
            n_edges = lengths[prefix + "indices"]
            n_weights = lengths.get(prefix + "weights", n_edges)
            is_valid = n_weights == n_edges and lengths[prefix + "ghosts"] <= n_edges
            check_condition(is_valid, "lists a shard with inconsistent edge counts")
    n_nodes = sum(entries["ids"]["shape"][0] for entries in shards)
    check_condition(n_nodes <= MAX_NODES, f"declares more than {MAX_NODES:,} nodes")
    check_condition(any(entries["indices"]["shape"][0] for entries in shards), "declares no edges")
    if "node_types" in body:
        check_condition(_are_valid_node_types(body["node_types"], n_nodes), "has invalid node_types")
    return shards


def _are_valid_node_types(pairs: Any, n_nodes: int) -> bool:
    """Return whether `pairs` lists distinct names with positive node counts that sum to `n_nodes`."""
    if not isinstance(pairs, list) or not all(isinstance(pair, list) for pair in pairs):
        return False
    if not all(list(map(type, pair)) == [str, int] and pair[1] > 0 for pair in pairs):
        return False
    return len(counts := dict(pairs)) == len(pairs) and sum(counts.values()) == n_nodes
