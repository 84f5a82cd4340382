"""Recognition of a store among the inputs of `build`, and the readers of the changes to it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.input_files import is_path, list_paths
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.edges import EdgeReader
from measureprop.io.storage.graph_store import StoredGraph, is_store
from measureprop.partition.append.build import AppendInput
from measureprop.partition.append.policy import make_removal_options
from measureprop.problem.graph_source import open_edge_readers


def open_append_input(
    source: Any, remove: Any, edge_options: EdgeOptions, requested_options: Mapping[str, Any]
) -> AppendInput | None:
    """Return the input of an append, or None if `source` and `remove` do not describe one."""
    is_list = isinstance(source, list | tuple) and not _is_edge_list(source)
    items: list[Any] = []
    stores: list[Any] = []
    for item in source if is_list else [source]:
        is_stored = isinstance(item, StoredGraph) or (is_path(item) and is_store(item))
        (stores if is_stored else items).append(item)
    if remove is None and not (stores and len(stores) + len(items) > 1):
        return None
    if not stores:
        raise InputError(f"{name_option('remove')} applies to a stored graph. Pass one among the inputs.")
    if len(stores) > 1:
        raise InputError("Only one input can be a store. Pass the edge files of the others.")
    store = StoredGraph(stores[0]) if is_path(stores[0]) else stores[0]
    removal_readers: Sequence[EdgeReader] = []
    if remove is not None:
        removal_readers = open_edge_readers(remove, make_removal_options(edge_options), store.directed)
    infers_types = bool(store.node_types) and edge_options.node_types is None
    if infers_types:
        edge_options = dataclasses.replace(edge_options, node_types="header")
    readers = [
        reader
        for item in ([items] if list_paths(items) else items)
        for reader in open_edge_readers(item, edge_options, store.directed)
    ]
    return AppendInput(store, readers, removal_readers, requested_options, not infers_types)


def _is_edge_list(items: Sequence[Any]) -> bool:
    """Return whether `items` starts with an edge, rather than with a path, a store or a table."""
    return bool(items) and isinstance(items[0], list | tuple)
