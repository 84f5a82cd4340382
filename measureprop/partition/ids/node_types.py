"""Numbering of typed nodes, and the check that an untyped id names one entity.

Ids are first ranked as if they had no types. A typed node then has the key ``type * n_ids + id rank``,
and its input row is the rank of that key. The keys are dense whatever the ids are, so they fit a bitmap
of ``n_types * n_ids`` bits, and each type gets a range of input rows.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.core.parallel import map_slices
from measureprop.io.readers.node_types import make_shared_id_error
from measureprop.partition.ids.edge_list import RowGroup, check_node_count
from measureprop.partition.ids.ranks import RankIndex

_MIN_SHARED_NAMES = 3
_SERIAL_NUMBER = re.compile(r"\D{0,4}[\d\W_]+\D?|\D")  # Such as 7, C-007 or b.

RankedChunk = tuple[np.ndarray, Sequence[RowGroup]]
"""The (n_rows, 2) id ranks of an edge list's endpoints, and its row groups."""


@dataclass(frozen=True)
class TypedIndex:
    """The input row of each pair of a type and an id rank."""

    type_names: Sequence[str]
    n_ids: int
    ranks: RankIndex

    def count_nodes(self) -> dict[str, int]:
        """Return the node count of each type, in input row order."""
        bounds = self.ranks.rank_keys(np.arange(len(self.type_names) + 1) * self.n_ids)
        return dict(zip(self.type_names, np.diff(bounds).tolist(), strict=True))

    def convert_to_rows(self, id_ranks: np.ndarray, groups: Sequence[RowGroup]) -> None:
        """Replace the `id_ranks` of a `RankedChunk` by input rows, in place."""
        for code, column in _iter_named_columns(id_ranks, groups, self.type_names):
            column[:] = self.ranks.rank_keys(_compute_keys(code, column, self.n_ids))

    def find_rows(self, id_ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the input row of each node that has one of `id_ranks`, and the index of that id rank."""
        rows, indices = [], []
        for code in range(len(self.type_names)):
            keys = _compute_keys(code, id_ranks, self.n_ids)
            type_rows = self.ranks.rank_keys(keys)
            indices.append(np.flatnonzero(self.ranks.rank_keys(keys + 1) > type_rows))
            rows.append(type_rows[indices[-1]])
        return np.concatenate(rows), np.concatenate(indices)


def list_names(groups: Iterable[RowGroup]) -> tuple[list[str], bool]:
    """Return the distinct node types or entities of `groups`, in order, and whether they are node types."""
    names, is_typed = {}, False
    for group in groups:
        names.update(dict.fromkeys(group["names"]))
        is_typed |= group["is_typed"]
    return list(names), is_typed


def build_typed_index(
    read_chunk: Callable[[int], RankedChunk],
    n_chunks: int,
    type_names: Sequence[str],
    n_ids: int,
    n_rows: int,
    available_bytes: int,
) -> TypedIndex:
    """Index the typed nodes of the chunks, which have `n_rows` rows in total."""

    def read_keys(chunk_index: int) -> Iterator[np.ndarray]:
        for code, column in _iter_named_columns(*read_chunk(chunk_index), type_names):
            yield _compute_keys(code, column, n_ids)

    ranks = RankIndex.from_chunks(
        read_keys, n_chunks, 0, len(type_names) * n_ids, 2 * n_rows, available_bytes
    )
    check_node_count(ranks.n_keys)
    return TypedIndex(type_names, n_ids, ranks)


def check_entities(index: TypedIndex, lookup_id: Callable[[int], Any]) -> None:
    """Raise InputError if an id may be two nodes, since it has two of the entities that type `index`.

    Serial numbers coincide by chance. If two columns share most of their names, they have one id space.
    """

    def find_shared_ids(span: slice) -> tuple[int, np.ndarray]:
        _, indices = index.find_rows(np.arange(span.start, span.stop))
        shared_indices = np.flatnonzero(np.bincount(indices) > 1)
        return len(shared_indices), span.start + shared_indices[:_MIN_SHARED_NAMES]

    shared_counts, id_ranks = zip(*map_slices(find_shared_ids, index.n_ids), strict=True)
    if not len(example_ranks := np.concatenate(id_ranks)[:_MIN_SHARED_NAMES]):
        return
    counts, example_ids = list(index.count_nodes().values()), list(map(lookup_id, example_ranks.tolist()))
    is_mostly_shared = len(counts) == 2 and sum(shared_counts) >= max(_MIN_SHARED_NAMES, min(counts) / 2)
    if not is_mostly_shared or any(_SERIAL_NUMBER.fullmatch(str(id_)) for id_ in example_ids):
        first, second, *_ = np.cumsum(counts).searchsorted(index.find_rows(example_ranks[:1])[0], "right")
        raise make_shared_id_error(index.type_names[first], index.type_names[second], example_ids[0])


def _iter_named_columns(
    id_ranks: np.ndarray, groups: Sequence[RowGroup], names: Sequence[str]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index in `names`, and a view, of the sources and the targets of each named group."""
    code_of_name = {name: code for code, name in enumerate(names)}
    start = 0
    for group in groups:
        for side, name in enumerate(group["names"]):
            yield code_of_name[name], id_ranks[start : start + group["n_rows"], side]
        start += group["n_rows"]


def _compute_keys(code: int, id_ranks: np.ndarray, n_ids: int) -> np.ndarray:
    dtype = np.uint32 if (code + 1) * n_ids < 2**32 else np.int64
    return np.add(id_ranks, code * n_ids, dtype=dtype, casting="unsafe")
