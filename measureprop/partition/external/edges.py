"""External build, stage 2: merge the edges into CSR rows, in blocks of input rows.

Each chunk scatters its edges, in both directions, to the blocks. A block fits in memory, and is grouped
and merged by the same code as an in-memory graph. The block bounds come from a sample of the edges, so
blocks have about equal edge counts and a hub has its own. A directed graph also gets its transpose.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypedDict

import numpy as np

from measureprop.core.csr import (
    EdgeArrays,
    MergedRows,
    get_weights_or_empty,
    group_edge_chunks,
    merge_duplicates,
)
from measureprop.core.parallel import take_values
from measureprop.jit.decorators import as_read_only, inline, kernel
from measureprop.partition import edge_policy
from measureprop.partition.budget import ENTRY_BYTES, BuildBudget
from measureprop.partition.edge_policy import EdgeCounts, WeightRange
from measureprop.partition.external.blocks import MergedGraph, write_block
from measureprop.partition.external.ids import Chunk, IdMapping
from measureprop.partition.external.runner import TaskRunner
from measureprop.partition.external.scratch import ScratchStore, split_into_segments
from measureprop.partition.options import BuildOptions

SAMPLES_PER_BLOCK = 256
_LOOKUP_TABLE_BITS = 14


class _EncodeResult(TypedDict):
    counts: Sequence[int]  # The fields of `EdgeCounts`.
    extremes: list[float]
    sampled_rows: list[int]


class _MergeResult(TypedDict):
    n_stored: int
    n_pattern_edges: int
    n_self_loops: int
    extremes: list[float]
    duplicate: list[int] | None  # The input rows of the first duplicate edge.


class EncodedEdges(NamedTuple):
    """The statistics of the filtered edges, which `read_encoded_chunk` reads as input rows."""

    n_chunks: int
    counts: EdgeCounts
    extremes: list[float]  # They include the minimum and the maximum weight.
    sampled_rows: np.ndarray


@dataclass(frozen=True)
class ScatteredEdges:
    """The files of `scatter_chunks`: one per chunk, with one segment per direction and block."""

    scratch: ScratchStore
    options: BuildOptions
    bounds: np.ndarray
    n_chunks: int

    def merge_block(self, block_index: int, direction: int) -> MergedRows:
        """Return one block of the matrix or, in `direction` 1, of its transpose."""
        segment, rule = direction * (len(self.bounds) - 1) + block_index, self.options.duplicates
        chunks: list[Any] = [
            self.scratch.read_segment("sorted", index, segment) for index in range(self.n_chunks)
        ]
        rows = group_edge_chunks(
            int(self.bounds[block_index + 1] - self.bounds[block_index]), chunks, mirror=False
        )
        return merge_duplicates(rows, rule, count_entries=rule == "mean")


def merge_edges(
    runner: TaskRunner, chunks: Sequence[Chunk], ids: IdMapping, options: BuildOptions
) -> tuple[MergedGraph, dict[str, Any]]:
    """Apply the edge policy to every input edge. Return the graph, and the report's counts."""
    scratch = runner.scratch
    n_chunks, counts, extremes, sampled_rows = encode_chunks(runner, chunks, ids, options)
    counts.check_nonempty()
    input_range = WeightRange.from_extremes([extremes], counts.n_retained)
    bounds = compute_block_bounds([sampled_rows], ids.n_nodes, runner.budget)
    scattered = ScatteredEdges(scratch, options, bounds, n_chunks)
    task_bytes = scatter_chunks(
        runner, scattered, partial(read_encoded_chunk, scratch), input_range, ids.lookup_id
    )
    merged: list[_MergeResult] = runner.run_phase(
        "merge edges", partial(_merge_block, scattered), range(len(bounds) - 1), [], ["sorted"], task_bytes
    )
    for result in merged:
        if result["duplicate"] and options.duplicates == "error":
            raise edge_policy.make_duplicate_edge_error(*map(ids.lookup_id, result["duplicate"]))
    n_stored = sum(result["n_stored"] for result in merged)
    n_self_loops = sum(result["n_self_loops"] for result in merged)
    n_pattern_edges = sum(result["n_pattern_edges"] for result in merged)
    merged_range = edge_policy.compute_merged_range(
        input_range, (result["extremes"] for result in merged), n_stored
    )
    scale = input_range.scale * merged_range.scale
    graph = MergedGraph(scratch, bounds, options.directed, n_pattern_edges, merged_range, scale)
    return graph, counts.make_report(edge_policy.count_merged_edges(n_stored, n_self_loops, options), options)


def encode_chunks(
    runner: TaskRunner, chunks: Sequence[Chunk], ids: IdMapping, options: BuildOptions, first_chunk: int = 0
) -> EncodedEdges:
    """Filter the edges and convert their ids. `first_chunk` is the first one's index in `number_ids`."""
    encode = partial(_encode_chunk, ids, options, runner.budget.task_entries, first_chunk)
    names = [chunk["name"] for chunk in chunks]
    results: list[_EncodeResult] = runner.run_phase(
        "encode ids", encode, enumerate(chunks), ["edges"], ["keys", "codes"], file_names=names
    )
    return EncodedEdges(
        len(chunks),
        EdgeCounts(*np.sum([result["counts"] for result in results], axis=0).tolist()),
        [weight for result in results for weight in result["extremes"]],
        np.array([row for result in results for row in result["sampled_rows"]], np.int64),
    )


def read_encoded_chunk(
    scratch: ScratchStore, chunk_index: int, node_of_row: np.ndarray | None = None
) -> EdgeArrays:
    """Return a chunk's edges, with their endpoints mapped by `node_of_row` if it is given."""
    sources, targets, weights = scratch.read_segment("encoded", chunk_index)
    if node_of_row is not None:
        sources, targets = (take_values(node_of_row.view(np.uint32), rows) for rows in (sources, targets))
    return sources, targets, weights


def scatter_chunks(
    runner: TaskRunner,
    scattered: ScatteredEdges,
    read_edges: Callable[[int], EdgeArrays],
    input_range: WeightRange,
    lookup_id: Callable[[int], Any],
) -> int:
    """Write the files of `scattered`. Return the memory that merging a block takes, if the budget has it."""
    scatter = partial(_scatter_chunk, scattered, read_edges, input_range)
    sizes = np.zeros(len(scattered.bounds) - 1, np.int64)
    for chunk_sizes in runner.run_phase("sort edges", scatter, range(scattered.n_chunks), ["encoded"]):
        sizes += chunk_sizes
    task_bytes = int(sizes.max()) * ENTRY_BYTES * 3 // 4
    if not runner.budget.can_allocate(task_bytes):
        hub = lookup_id(int(scattered.bounds[sizes.argmax()]))
        runner.budget.require_bytes(task_bytes, f"Node {hub!r}, with {sizes.max():,} edge rows,")
    return task_bytes


def _encode_chunk(
    ids: IdMapping, options: BuildOptions, block_entries: int, first_chunk: int, item: tuple[int, Chunk]
) -> _EncodeResult:
    """Convert a chunk's ids to input rows, filter its edges, and sample their endpoints."""
    chunk_index, chunk = item
    edge_list = ids.read_input_rows(first_chunk + chunk_index, chunk)
    sources, targets, weights, counts = edge_policy.filter_edges(
        *edge_list.extract_edges(edge_list.endpoints), options
    )
    ids.scratch.write_segments("encoded", chunk_index, [sources, targets, weights])
    rng = np.random.default_rng(chunk_index)
    n_samples = int(len(sources) * SAMPLES_PER_BLOCK / block_entries + rng.random())
    samples = [rows[rng.integers(max(len(rows), 1), size=n_samples)] for rows in (sources, targets)]
    extremes = edge_policy.compute_extremes(weights, len(sources))
    return _EncodeResult(counts=counts, extremes=extremes, sampled_rows=np.concatenate(samples).tolist())


def compute_block_bounds(samples: Sequence[np.ndarray], n_nodes: int, budget: BuildBudget) -> np.ndarray:
    """Return the bounds of blocks that each have about one task's edges plus rows.

    `samples` holds the rows of `SAMPLES_PER_BLOCK` entries out of every ``budget.task_entries``.
    """
    rows = np.arange(0, n_nodes, budget.task_entries // SAMPLES_PER_BLOCK)
    sample = np.sort(np.concatenate([rows, *samples]))
    step = SAMPLES_PER_BLOCK
    hubs = sample[step // 2 :][sample[step // 2 :] == sample[: -(step // 2)]]
    return np.unique(np.concatenate([[0, n_nodes], sample[step::step], hubs, hubs + 1]))


def _scatter_chunk(
    scattered: ScatteredEdges,
    read_edges: Callable[[int], EdgeArrays],
    input_range: WeightRange,
    chunk_index: int,
) -> list[int]:
    """Write one segment per block of the matrix, then of its transpose. Return each block's entry count."""
    options, bounds = scattered.options, scattered.bounds
    sources, targets, weights = read_edges(chunk_index)
    weights = edge_policy.scale_input_weights(
        input_range.restore_precision(weights), len(sources), input_range, options
    )
    # The table maps the high bits of a row to the first block that can contain it.
    shift = max(int(bounds[-1]).bit_length() - _LOOKUP_TABLE_BITS, 0)
    table_rows = np.arange((bounds[-1] >> shift) + 1) << shift
    table = np.searchsorted(bounds, table_rows, "right").astype(np.uint32) - 1
    directions = [(sources, targets), (targets, sources)] if options.directed else [(sources, targets)]
    segments, sizes = [], np.zeros(len(bounds) - 1, np.int64)
    for tails, heads in directions:
        arguments = as_read_only(tails), as_read_only(heads), not options.directed, bounds, table, shift
        offsets = np.zeros(len(bounds), np.int64)
        _count_block_entries(*arguments, offsets[1:])
        sizes += offsets[1:]
        offsets = offsets.cumsum()
        rows, columns = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.uint32)
        values = None if weights is None else np.empty(offsets[-1], weights.dtype)
        in_weights, out_weights = get_weights_or_empty(weights), get_weights_or_empty(values)
        _scatter_edges(*arguments, as_read_only(in_weights), offsets.copy(), rows, columns, out_weights)
        segments += split_into_segments(offsets, rows, columns, values)
    scattered.scratch.write_segments("sorted", chunk_index, *segments)
    return sizes.tolist()


def _merge_block(scattered: ScatteredEdges, block_index: int) -> _MergeResult:
    scratch, options, start = scattered.scratch, scattered.options, int(scattered.bounds[block_index])
    matrices = [scattered.merge_block(block_index, direction) for direction in range(1 + options.directed)]
    rows, duplicate, _ = matrices[0]
    return _MergeResult(
        n_stored=len(rows.columns),
        n_pattern_edges=write_block(
            scratch, block_index, [(matrix.rows, matrix.multiplicities) for matrix in matrices]
        ),
        n_self_loops=edge_policy.count_self_loops(rows, start, options),
        extremes=edge_policy.compute_extremes(rows.weights, len(rows.columns)),
        duplicate=None if duplicate is None else [start + duplicate[0], duplicate[1]],
    )


@inline
def _find_block(row: np.uint32, bounds: np.ndarray, table: np.ndarray, shift: int) -> np.uint64:
    block = np.uint64(table[np.uint64(row >> shift)])
    while bounds[block + np.uint64(1)] <= row:
        block += np.uint64(1)
    return block


@kernel
def _count_block_entries(
    sources: np.ndarray,
    targets: np.ndarray,
    mirror: bool,
    bounds: np.ndarray,
    table: np.ndarray,
    shift: int,
    sizes: np.ndarray,
) -> None:
    for edge in range(len(sources)):
        sizes[_find_block(sources[edge], bounds, table, shift)] += 1
        if mirror and sources[edge] != targets[edge]:
            sizes[_find_block(targets[edge], bounds, table, shift)] += 1


@kernel
def _scatter_edges(
    sources: np.ndarray,
    targets: np.ndarray,
    mirror: bool,
    bounds: np.ndarray,
    table: np.ndarray,
    shift: int,
    weights: np.ndarray,
    cursors: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    """Append each edge to its source's block, with its row relative to the block's start."""
    for edge in range(len(sources)):
        row, column = sources[edge], targets[edge]
        for _ in range(2 if mirror and row != column else 1):
            block = _find_block(row, bounds, table, shift)
            position = np.uint64(cursors[block])
            cursors[block] += 1
            rows[position], columns[position] = row - bounds[block], column
            if len(weights):
                out_weights[position] = weights[edge]
            row, column = column, row
