"""Accumulation of edge batches, with their ids encoded as integers.

A small input becomes one `EdgeList`, and a large one many. In both cases, input rows follow ascending id
order if all ids are plain integers, and order of first occurrence otherwise.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_NODES
from measureprop.core.threads import get_thread_count, map_on_threads, use_threads
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.partition.ids.dictionary import IdDictionary, parse_plain_integers


class RowGroup(TypedDict):
    """Consecutive rows of an edge list that come from one batch."""

    n_rows: int
    names: Sequence[str]  # The node types or entities of the sources and the targets, if they have any.
    is_typed: bool


@dataclass(frozen=True)
class EdgeList:
    """The rows of an edge list, in input order.

    Attributes
    ----------
    endpoints : (n_rows, 2) integers
        Each row's source and target: the ids themselves, or their indices in `text_ids`.
    weights : (n_rows,) floats, or None
    is_edge : (n_rows,) bool, or None
        False for a row that only declares a node. None means that every row is an edge.
    text_ids : text or None
        The distinct ids, unless all are plain integers.
    """

    endpoints: np.ndarray
    weights: np.ndarray | None
    is_edge: np.ndarray | None
    text_ids: pa.Array | None

    def extract_edges(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return sources, targets and weights, where `rows` holds the input rows of `endpoints`."""
        mask = slice(None) if self.is_edge is None else self.is_edge
        sources, targets = (np.ascontiguousarray(rows[mask, column]) for column in (0, 1))
        return sources, targets, None if self.weights is None else self.weights[mask]


class EdgeListBuilder:
    """Accumulates batches into an `EdgeList`."""

    def __init__(self) -> None:
        self.n_rows = 0
        self.has_text_ids = False  # Integer ids that were read as text are returned as text.
        self.groups: list[RowGroup] = []
        self._dictionary: IdDictionary | None = None
        self._endpoints: list[np.ndarray] = []
        self._weights: list[np.ndarray | None] = []
        self._are_edges: list[bool] = []

    @property
    def text_bytes(self) -> int:
        return 0 if self._dictionary is None else self._dictionary.size_bytes

    def add_rows(
        self, source: pa.Array, target: pa.Array, weight: np.ndarray | None, are_edges: bool, group: RowGroup
    ) -> None:
        """Append edges or, if `are_edges` is False, node declarations."""
        self.has_text_ids |= not all(pa.types.is_integer(column.type) for column in (source, target))
        if self._dictionary is None:
            source_keys, target_keys = parse_plain_integers(source), parse_plain_integers(target)
            if source_keys is not None and target_keys is not None:
                self._endpoints.append(_stack_keys(source_keys, target_keys))
            else:
                self._dictionary = IdDictionary()
                self._endpoints = [encode_integer_ids(self._dictionary, chunk) for chunk in self._endpoints]
        if self._dictionary is not None:
            self._endpoints.append(self._dictionary.encode_columns(source, target))
        self._weights.append(weight)
        self._are_edges.append(are_edges)
        self.groups.append(group)
        self.n_rows += len(source)

    def finish_list(self) -> EdgeList:
        """Concatenate the added rows, and release the chunks."""
        counts = [len(endpoints) for endpoints in self._endpoints]
        weights = None
        if any(chunk is not None for chunk in self._weights):
            chunks = zip(self._weights, counts, strict=True)
            weights = np.concatenate(
                [np.ones(count, np.float32) if chunk is None else chunk for chunk, count in chunks]
            )
        self._weights.clear()
        endpoints = np.concatenate(self._endpoints or [np.empty((0, 2), np.int64)])
        self._endpoints.clear()
        is_edge = None if all(self._are_edges) else np.repeat(self._are_edges, counts)
        text, self._dictionary = self._dictionary and self._dictionary.get_ids(), None
        return EdgeList(endpoints, weights, is_edge, text)


def _stack_keys(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the (n_rows, 2) endpoints, as uint32 if all fit."""
    endpoints = np.empty((len(sources), 2), np.uint32)
    if _interleave_keys(
        as_read_only(sources, np.int64), as_read_only(targets, np.int64), endpoints.reshape(-1)
    ):
        return endpoints
    return np.stack([sources, targets], axis=1)


@kernel
def _interleave_keys(sources: np.ndarray, targets: np.ndarray, endpoints: np.ndarray) -> bool:
    all_bits = 0
    for row in range(len(sources)):
        endpoints[2 * row], endpoints[2 * row + 1] = sources[row], targets[row]
        all_bits |= sources[row] | targets[row]
    return all_bits >> 32 == 0


def consume_batches(
    batches: Iterator[EdgeBatch], add_rows: Callable[..., None], max_rows: int
) -> Iterator[int]:
    """Pass each batch to `add_rows`, at most `max_rows` at a time, and then yield its edge count.

    The next batch is read concurrently, because reading and encoding both have serial sections.
    """
    threads, batch = get_thread_count(), next(batches, None)

    def add_or_read(current_batch: EdgeBatch | None) -> EdgeBatch | None:
        with use_threads(threads):
            if current_batch is None:
                return next(batches, None)
            for arguments in _split_batch(current_batch, max_rows):
                add_rows(*arguments)
            return None

    while batch is not None:
        n_edges, batch = len(batch.source), map_on_threads(add_or_read, [batch, None])[1]
        yield n_edges


def _split_batch(batch: EdgeBatch, max_rows: int) -> Iterator[tuple[Any, ...]]:
    """Split `batch` into arguments for `EdgeListBuilder.add_rows`. A declared node is its own target."""
    weight = None if batch.weight is None else np.asarray(batch.weight)
    names = batch.node_types or batch.entities or ()
    lists = [(batch.source, batch.target, weight, True, names)]
    if batch.nodes is not None:
        lists.append((batch.nodes, batch.nodes, None, False, names[:1] * 2))
    for source, target, weights, are_edges, names in lists:
        for span in (slice(row, row + max_rows) for row in range(0, len(source), max_rows)):
            group = RowGroup(n_rows=len(source[span]), names=names, is_typed=bool(batch.node_types))
            yield source[span], target[span], None if weights is None else weights[span], are_edges, group


def encode_integer_ids(dictionary: IdDictionary, endpoints: np.ndarray) -> np.ndarray:
    """Encode integer `endpoints` as text, for an input in which other ids are text."""
    return dictionary.encode_columns(from_numpy(endpoints.reshape(-1))).reshape(-1, 2)


def restore_integer_ids(keys: np.ndarray, as_text: bool) -> pa.Array:
    """Return integer ids in their input type: text if `as_text`, else int64."""
    ids = from_numpy(keys)
    return ids.cast(pa.large_string()) if as_text else ids


def check_node_count(n_nodes: int) -> None:
    """Raise InputError if `n_nodes` exceeds `MAX_NODES`."""
    if n_nodes > MAX_NODES:
        raise InputError(f"The edges have {n_nodes:,} distinct ids. The limit is {MAX_NODES:,}.")
