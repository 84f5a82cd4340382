"""External build, stage 1: read the edges in chunks, and assign each id its input row.

Every id gets an integer *key*, and its input row is the key's rank. A plain integer is its own key.
Text ids are hash-partitioned into buckets, where the key becomes the index of the id's first occurrence.
In a typed graph that rank numbers the id, and a `TypedIndex` gives the input row of each of its nodes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, get_text_buffers, make_text_array
from measureprop.core.parallel import take_values
from measureprop.core.progress import track_phase
from measureprop.io.readers.edges import EdgeReader
from measureprop.partition.budget import ENTRY_BYTES, BuildBudget
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore, downcast_losslessly, split_into_segments
from measureprop.partition.ids.dictionary import IdDictionary, hash_ids
from measureprop.partition.ids.edge_list import (
    EdgeList,
    EdgeListBuilder,
    RowGroup,
    check_node_count,
    consume_batches,
    encode_integer_ids,
    restore_integer_ids,
)
from measureprop.partition.ids.node_types import (
    RankedChunk,
    TypedIndex,
    build_typed_index,
    check_entities,
    list_names,
)
from measureprop.partition.ids.ranks import RankIndex
from measureprop.partition.inputs import get_file_fingerprint

_MAX_BUCKETS = 2**16
_READER_BYTES = 2**27  # A reader's memory for one batch.


class Chunk(TypedDict):
    """The metadata of one scratch file of input edges."""

    name: str
    n_rows: int
    low: int
    high: int
    n_ids: int | None  # Distinct text ids; None if all ids are plain integers.
    text_bytes: int
    weight_bytes: int
    as_text: bool
    groups: list[RowGroup]


@dataclass(frozen=True)
class IdMapping:
    """The mapping between ids and input rows, stored as `n_tables` scratch tables."""

    scratch: ScratchStore
    n_ids: int
    n_tables: int
    hashed: bool
    as_text: bool
    node_types: dict[str, int] = field(default_factory=dict)

    @property
    def n_nodes(self) -> int:
        return sum(self.node_types.values()) or self.n_ids

    def _read_typed_index(self) -> TypedIndex:
        return TypedIndex(
            list(self.node_types), self.n_ids, RankIndex(*self.scratch.read_segment("types", 0))
        )

    def _read_rank_index(self) -> RankIndex:
        extent, words, sparse_keys = self.scratch.read_segment("ranks", 0)
        return RankIndex(extent, words.copy(), sparse_keys)  # Random reads need the huge pages of a copy.

    def read_table(self, table_index: int) -> tuple[np.ndarray, pa.Array]:
        """Return the input rows in one table, and their ids."""
        id_ranks, ids = self._read_ranked_ids(table_index)
        if not self.node_types:
            return id_ranks, ids
        rows, indices = self._read_typed_index().find_rows(id_ranks)
        return rows, ids.take(from_numpy(indices))

    def _read_ranked_ids(self, table_index: int) -> tuple[np.ndarray, pa.Array]:
        if self.hashed:
            keys, *text = self.scratch.read_segment("ids", table_index)
            return self._read_rank_index().rank_keys(keys), unpack_text(*text)
        start, stop = (self.n_ids * bound // self.n_tables for bound in (table_index, table_index + 1))
        keys = self._read_rank_index().select_keys(start, stop)
        return np.arange(start, stop), restore_integer_ids(keys, self.as_text)

    def lookup_id(self, row: int) -> Any:
        """Return the id of one input row, by a linear scan. For error messages."""
        tables = map(self.read_table, range(self.n_tables))
        return next(ids[int(index)].as_py() for rows, ids in tables for index in np.flatnonzero(rows == row))

    def read_input_rows(self, chunk_index: int, chunk: Chunk) -> EdgeList:
        """Return one chunk, with input rows as the endpoints."""
        edge_list = self.read_id_ranks(chunk_index, chunk)
        if self.node_types:
            self._read_typed_index().convert_to_rows(edge_list.endpoints, chunk["groups"])
        return edge_list

    def read_id_ranks(self, chunk_index: int, chunk: Chunk) -> EdgeList:
        """Return one chunk, with the ranks of its ids as the endpoints."""
        endpoints, weights, is_edge = self.scratch.read_segment("edges", chunk["name"])
        if self.hashed:
            if chunk["n_ids"] is None:
                (endpoints,) = self.scratch.read_segment("codes", chunk_index)
            codes, keys = self.scratch.gather_segments("keys", self.n_tables, chunk_index)
            row_of_code = np.empty(len(codes), np.uint32)
            row_of_code[codes] = self._read_rank_index().rank_keys(keys)
            rows = take_values(row_of_code, endpoints)
        else:
            rows = self._read_rank_index().rank_keys(endpoints)
        return EdgeList(rows.reshape(-1, 2), weights, is_edge, None)


def pack_text(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the byte lengths and the concatenated bytes of `text`."""
    offsets, data = get_text_buffers(text)
    lengths = np.diff(offsets)
    return lengths.astype(np.min_scalar_type(lengths.max(initial=0))), data[offsets[0] : offsets[-1]]


def unpack_text(lengths: np.ndarray, data: np.ndarray) -> pa.Array:
    """The inverse of `pack_text`."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return make_text_array(offsets, data)


def read_chunks(
    runner: TaskRunner, readers: Sequence[EdgeReader]
) -> tuple[list[Chunk], list[dict[str, Any]]]:
    """Copy the input into scratch chunks. Return their metadata, and each reader's report."""
    if not readers:
        return [], []
    if not all(map(get_file_fingerprint, readers)):  # Workers read files; the driver, pipes and tables.
        runner = TaskRunner(runner.scratch, runner.budget)
    groups: list[list[EdgeReader]] = []
    available_bytes = 0
    for reader in readers:  # Small inputs share a task, because each chunk costs a read in every later task.
        if available_bytes < reader.size_bytes or not groups:
            groups.append([])
            available_bytes = 4 * runner.budget.task_entries
        groups[-1].append(reader)
        available_bytes -= max(reader.size_bytes, 1)
    read = partial(_read_input_group, runner.scratch, runner.budget)
    task_bytes = runner.budget.task_bytes + _READER_BYTES
    results = runner.run_phase("read edges", read, enumerate(groups), task_bytes=task_bytes)
    chunks, reports = (list(itertools.chain(*lists)) for lists in zip(*results, strict=True))
    return chunks, reports


def number_ids(runner: TaskRunner, chunks: Sequence[Chunk]) -> IdMapping:
    """Find the distinct ids, and the input row of each."""
    scratch, budget = runner.scratch, runner.budget
    hashed = any(chunk["n_ids"] is not None for chunk in chunks)
    if hashed:
        n_buckets, n_values = _assign_text_keys(runner, chunks)
        low, high = 0, n_values - 1
        key_files: list[tuple[str, int | str]] = [("ids", bucket) for bucket in range(n_buckets)]
    else:
        low, high = min(chunk["low"] for chunk in chunks), max(chunk["high"] for chunk in chunks)
        n_values = 2 * sum(chunk["n_rows"] for chunk in chunks)
        key_files = [("edges", chunk["name"]) for chunk in chunks]

    with track_phase("number ids", total=len(key_files)) as progress, runner.limit_threads():

        def read_keys(file_index: int) -> Iterator[np.ndarray]:
            yield scratch.read_segment(*key_files[file_index])[0]
            progress.add_progress()

        def build_rank_index() -> int:
            ranks = RankIndex.from_chunks(
                read_keys, len(key_files), low, high, n_values, budget.usable_bytes // 4
            )
            check_node_count(ranks.n_keys)
            scratch.write_segments("ranks", 0, ranks)
            return ranks.n_keys

        n_ids = scratch.run_once("ranks", 0, build_rank_index)
    names, is_typed = list_names(group for chunk in chunks for group in chunk["groups"])
    max_nodes = n_ids * len(names) if is_typed else n_ids
    n_tables = n_buckets if hashed else min(math.ceil(4 * max_nodes / budget.task_entries), n_ids)
    ids = IdMapping(scratch, n_ids, n_tables, hashed, any(chunk["as_text"] for chunk in chunks))
    if not is_typed and len(names) < 2:
        return ids
    find_types = partial(_find_node_types, ids, chunks, names, is_typed, budget.usable_bytes // 4)
    with runner.limit_threads():
        return replace(ids, node_types=scratch.run_once("types", 0, find_types))


def _find_node_types(
    ids: IdMapping, chunks: Sequence[Chunk], names: Sequence[str], is_typed: bool, available_bytes: int
) -> dict[str, int]:
    """Write the `TypedIndex` and return its node counts or, if `names` are entities, check them."""
    with track_phase("type ids", total=len(chunks)) as progress:

        def read_chunk(chunk_index: int) -> RankedChunk:
            progress.add_progress()
            return ids.read_id_ranks(chunk_index, chunks[chunk_index]).endpoints, chunks[chunk_index][
                "groups"
            ]

        n_rows = sum(chunk["n_rows"] for chunk in chunks)
        index = build_typed_index(read_chunk, len(chunks), names, ids.n_ids, n_rows, available_bytes)
    if not is_typed:
        check_entities(index, ids.lookup_id)
        return {}
    ids.scratch.write_segments("types", 0, index.ranks)
    return index.count_nodes()


def _read_input_group(
    scratch: ScratchStore, budget: BuildBudget, group: tuple[int, Sequence[EdgeReader]]
) -> list[list[Any]]:
    group_index, readers = group
    chunks: list[Chunk] = []
    builder, max_rows = EdgeListBuilder(), budget.task_entries // 2

    def add_rows(source: pa.Array, target: pa.Array, weights: np.ndarray | None, *arguments: Any) -> None:
        nonlocal builder
        if builder.n_rows + len(source) > max_rows or builder.text_bytes > budget.task_bytes // 2:
            chunks.append(save_chunk(scratch, f"{group_index}-{len(chunks)}", builder))
            builder = EdgeListBuilder()
        builder.add_rows(
            source, target, None if weights is None else downcast_losslessly(weights), *arguments
        )

    batches = (batch for reader in readers for batch in reader.iter_batches())
    for _ in consume_batches(batches, add_rows, max_rows // 4):
        pass
    if builder.n_rows:
        chunks.append(save_chunk(scratch, f"{group_index}-{len(chunks)}", builder))
    return [chunks, [reader.report for reader in readers]]


def save_chunk(scratch: ScratchStore, name: str, builder: EdgeListBuilder) -> Chunk:
    """Write the rows of `builder` as the chunk `name`."""
    edge_list = builder.finish_list()
    weights = edge_list.weights
    scratch.write_segments("edges", name, [edge_list.endpoints, weights, edge_list.is_edge])
    if edge_list.text_ids is not None:
        scratch.write_segments("text", name, pack_text(edge_list.text_ids))
    return {
        "name": name,
        "n_rows": len(edge_list.endpoints),
        "low": int(edge_list.endpoints.min(initial=np.iinfo(edge_list.endpoints.dtype).max)),
        "high": int(edge_list.endpoints.max(initial=np.iinfo(edge_list.endpoints.dtype).min)),
        "n_ids": None if edge_list.text_ids is None else len(edge_list.text_ids),
        "text_bytes": 0 if edge_list.text_ids is None else edge_list.text_ids.nbytes,
        "weight_bytes": 0 if weights is None else weights.itemsize,
        "as_text": builder.has_text_ids,
        "groups": builder.groups,
    }


def _assign_text_keys(runner: TaskRunner, chunks: Sequence[Chunk]) -> tuple[int, int]:
    """Return the bucket count and the number of keys possible: one per distinct id per chunk."""
    scratch = runner.scratch
    work_bytes = sum(
        ENTRY_BYTES * (chunk["n_ids"] or 2 * chunk["n_rows"]) + 4 * chunk["text_bytes"] for chunk in chunks
    )
    n_buckets = min(math.ceil(work_bytes / runner.budget.task_bytes), _MAX_BUCKETS)
    scatter, names = partial(_scatter_ids, scratch, n_buckets), [chunk["name"] for chunk in chunks]
    counts = runner.run_phase("deal ids", scatter, enumerate(chunks), ["text"], file_names=names)
    chunk_offsets = [0, *itertools.accumulate(counts)]
    match = partial(_match_bucket, scratch, chunk_offsets)
    runner.run_phase("match ids", match, range(n_buckets), delete_after=["buckets"])
    return n_buckets, chunk_offsets[-1]


def _scatter_ids(scratch: ScratchStore, n_buckets: int, item: tuple[int, Chunk]) -> int:
    chunk_index, chunk = item
    if chunk["n_ids"] is None:
        dictionary = IdDictionary()
        endpoints = scratch.read_segment("edges", chunk["name"])[0]
        scratch.write_segments("codes", chunk_index, [encode_integer_ids(dictionary, endpoints)])
        del endpoints
        text = dictionary.get_ids()
    else:
        text = unpack_text(*scratch.read_segment("text", chunk["name"]))
    buckets = (hash_ids(text) % np.uint64(n_buckets)).astype(np.uint16)
    codes = np.argsort(buckets, kind="stable")
    offsets = np.cumsum([0, *np.bincount(buckets, minlength=n_buckets)])
    text = text.take(from_numpy(codes))
    spans = itertools.starmap(slice, itertools.pairwise(offsets.tolist()))
    segments = [[codes[span].astype(np.uint32), *pack_text(text[span])] for span in spans]
    scratch.write_segments("buckets", chunk_index, *segments)
    return len(text)


def _match_bucket(scratch: ScratchStore, chunk_offsets: Sequence[int], bucket: int) -> int:
    """Assign a key to each id in `bucket`, and write one segment of (code, key) pairs per chunk."""
    dictionary = IdDictionary()
    chunk_codes, matches, new_keys = [], [], []
    for chunk_index, chunk_offset in enumerate(chunk_offsets[:-1]):
        codes, *text = scratch.read_segment("buckets", chunk_index, bucket)
        n_known = dictionary.count
        matches.append(dictionary.encode_columns(unpack_text(*text)).reshape(-1))
        chunk_codes.append(codes.copy())
        new_keys.append(codes[matches[-1] >= n_known].astype(np.int64) + chunk_offset)
    keys = downcast_losslessly(np.concatenate(new_keys))
    offsets = np.cumsum([0, *map(len, chunk_codes)])
    segments = split_into_segments(offsets, np.concatenate(chunk_codes), keys[np.concatenate(matches)])
    scratch.write_segments("keys", bucket, *segments)
    scratch.write_segments("ids", bucket, [keys, *pack_text(dictionary.get_ids())])
    return len(keys)
