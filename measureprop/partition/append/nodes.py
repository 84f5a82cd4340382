"""Appending, stage 1: match the new edges' ids with the store's nodes.

Each shard's ids enter the id stage of the external build as a chunk of declared nodes, ahead of the new
edges. Ids of any kind and type are therefore matched and numbered by the same code as in a full build. The
result is a *row* for every old and new node. A new node's row is its input row. The old nodes share the other
rows in the order of their old input rows.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.arrow import from_numpy
from measureprop.core.parallel import map_slices, put_values
from measureprop.core.threads import map_on_threads
from measureprop.io.readers.node_types import UNSPECIFIED_TYPE
from measureprop.io.storage.graph_store import StoredGraph
from measureprop.partition.append.placement import Insertions
from measureprop.partition.external.ids import Chunk, IdMapping, save_chunk, unpack_text
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore
from measureprop.partition.ids.edge_list import EdgeListBuilder, RowGroup


def declare_stored_nodes(runner: TaskRunner, store: StoredGraph) -> list[Chunk]:
    """Write the ids of each non-empty shard as a chunk."""
    return runner.run_phase("read ids", partial(_declare_shard, runner.scratch, store), _list_shards(store))


def find_old_nodes(store: StoredGraph, ids: IdMapping, chunks: Sequence[Chunk]) -> np.ndarray:
    """Return each row's node in `store` as int32, or -1. `chunks` are those of `declare_stored_nodes`."""
    old_nodes, shard_indices = np.empty(ids.n_nodes, np.int32), _list_shards(store)
    map_slices(lambda span: old_nodes[span].fill(-1), ids.n_nodes)

    def put_shard(chunk_index: int) -> None:
        shard_index = shard_indices[chunk_index]
        nodes = np.concatenate(_group_by_type(store, shard_index)) + store.bounds[shard_index]
        put_values(old_nodes, ids.read_input_rows(chunk_index, chunks[chunk_index]).endpoints[:, 0], nodes)

    map_on_threads(put_shard, range(len(chunks)))
    return old_nodes


def lookup_removed_edges(
    scratch: ScratchStore, store: StoredGraph, read_anchors: Callable[[], np.ndarray], item: tuple[int, Chunk]
) -> int:
    """Write the new nodes of a chunk's edges as an "encoded" file, without those whose ids `store` lacks."""
    chunk_index, chunk = item
    endpoints, _, is_edge = scratch.read_segment("edges", chunk["name"])
    ids: Any = endpoints.astype(np.int64)
    if chunk["n_ids"] is not None:
        ids = unpack_text(*scratch.read_segment("text", chunk["name"])).take(from_numpy(endpoints))
    groups, type_codes = chunk["groups"], None
    is_candidate = is_edge = np.ones(chunk["n_rows"], bool) if is_edge is None else is_edge
    if store.node_types:
        row_counts = [group["n_rows"] for group in groups]
        code_of_name = {name: code for code, name in enumerate(store.node_types)}
        pairs = [group["names"] if group["is_typed"] else (None, None) for group in groups]
        is_known = [all(name in (None, *code_of_name) for name in pair) for pair in pairs]
        is_candidate = is_candidate & np.repeat(is_known, row_counts)
        codes = [
            [UNSPECIFIED_TYPE if name is None else code_of_name.get(name, 0) for name in pair]
            for pair in pairs
        ]
        type_codes = np.repeat(codes, row_counts, axis=0).reshape(-1)
    nodes = store.lookup_nodes(ids, type_codes).reshape(-1, 2)
    nodes = nodes[is_candidate & (nodes >= 0).all(axis=1)]
    sources, targets = Insertions(read_anchors()).renumber_old_nodes(nodes).astype(np.uint32).T
    scratch.write_segments("encoded", chunk_index, [sources, targets, None])
    return int(np.count_nonzero(is_edge))


def _list_shards(store: StoredGraph) -> list[int]:
    return np.flatnonzero(np.diff(store.bounds)).tolist()


def _group_by_type(store: StoredGraph, shard_index: int) -> list[np.ndarray]:
    """Return the shard's rows of each node type. An untyped graph has one group."""
    if not store.node_types:
        return [np.arange(store.bounds[shard_index + 1] - store.bounds[shard_index])]
    type_codes = store.read_type_codes(shard_index)
    return [np.flatnonzero(type_codes == code) for code in range(len(store.node_types))]


def _declare_shard(scratch: ScratchStore, store: StoredGraph, shard_index: int) -> Chunk:
    """Every type gets a group, even an empty one, so that the types keep their order."""
    builder, ids = EdgeListBuilder(), store.read_ids(shard_index)
    names: list[Sequence[str]] = [(name, name) for name in store.node_types]
    for pair, rows in zip(names or [()], _group_by_type(store, shard_index), strict=True):
        type_ids = ids.take(from_numpy(rows)) if pair else ids
        builder.add_rows(
            type_ids, type_ids, None, False, RowGroup(n_rows=len(rows), names=pair, is_typed=bool(pair))
        )
    return save_chunk(scratch, f"shard-{shard_index}", builder)
