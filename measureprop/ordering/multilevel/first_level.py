"""The passes of the cluster ordering that stream the full graph: label propagation, then contraction.

Blocks are processed in batches. Every block of a batch votes on the same snapshot of the labels, in any
process and order; the driver then admits the moves to each cluster in row order, under the size limit. The
result therefore depends on the blocks but not on the scheduling.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.csr import CsrRows, EdgeArrays, group_edge_chunks, merge_duplicates
from measureprop.core.parallel import make_range, map_slices
from measureprop.core.progress import PhaseProgress
from measureprop.core.shard import split_row_ranges
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.ordering.blocks import BlockedPattern, MapFunction
from measureprop.ordering.multilevel.coarsening import HASH_MULTIPLIER, Level, group_clusters

PASSES = 3  # Two voting passes and the contraction.
_MAX_ADMISSIONS = 40  # The limit on moves into one cluster.
_MAX_BATCHES = 8
_MIN_LINKS = 2**21
_SLOT_BITS = 12
_INVERSE_HASH_MULTIPLIER = np.uint32(pow(int(HASH_MULTIPLIER), -1, 2**32))
_PREFETCH_DISTANCE = 48
_PREFETCH_ROWS = 6
_MAX_VOTERS = (6, 32)  # The neighbors that vote in each pass. In the first, most labels are still distinct.
_TILE_ROWS = 2048


class _BlockVotes(NamedTuple):
    start: int
    majority_labels: np.ndarray
    work: np.ndarray  # Each row's edge count, plus 1.


class _Clustering:
    """The driver's per-node state during the voting passes."""

    def __init__(self, n_nodes: int) -> None:
        self.labels, self._preferred_labels = make_range(n_nodes), np.empty(n_nodes, np.uint32)
        self._work = np.empty(n_nodes, np.float32)
        self._admissions, self._is_rejected = np.zeros(n_nodes, np.uint8), np.zeros(n_nodes, bool)

    def apply_votes(self, votes: list[_BlockVotes]) -> None:
        """Each thread owns a range of labels, so a cluster sees its rows in order at any thread count."""

        def admit_rows(label_range: tuple[int, int]) -> None:
            arrays = self.labels, self._admissions, self._is_rejected
            for start, majority_labels, _ in votes:
                _admit_rows(start, as_read_only(majority_labels), *label_range, *arrays)

        label_bounds = np.linspace(0, len(self.labels), get_thread_count() + 1, dtype=np.int64).tolist()
        map_on_threads(admit_rows, itertools.pairwise(label_bounds))
        map_on_threads(self._move_rows, votes)

    def _move_rows(self, votes: _BlockVotes) -> None:
        rows = slice(votes.start, votes.start + len(votes.work))
        self._preferred_labels[rows], self._work[rows] = votes.majority_labels, votes.work
        np.copyto(self.labels[rows], votes.majority_labels, where=~self._is_rejected[rows])
        self._is_rejected[rows] = False

    def finish_clusters(self) -> tuple[CsrRows, np.ndarray]:
        """Return the result of `group_clusters`, which renumbers `labels`."""

        def find_singletons(span: slice) -> np.ndarray:
            nodes = np.arange(span.start, span.stop, dtype=np.uint32)
            return (self._admissions[span] == 0) & (self.labels[span] == nodes)

        is_singleton = np.concatenate(map_slices(find_singletons, len(self.labels)))
        return group_clusters(self.labels, self._preferred_labels, is_singleton, self._work)


def build_first_level(
    blocks: BlockedPattern,
    map_function: MapFunction,
    scratch_directory: str | Path | None,
    progress: PhaseProgress,
) -> tuple[CsrRows, Level]:
    """Return the members of each cluster and the graph of the clusters, in `PASSES` passes over `blocks`."""

    def run_batch(function: Callable[..., Any], batch: np.ndarray, labels: np.ndarray) -> list[Any]:
        with _share_labels(labels, scratch_directory) as snapshot:
            results = list(map_function(functools.partial(function, blocks, snapshot), batch.tolist()))
        progress.add_progress(len(batch))
        return results

    clustering, all_blocks = _Clustering(blocks.n_nodes), np.arange(blocks.n_blocks)
    batches = np.array_split(all_blocks, min(max(blocks.n_blocks // 2, 1), _MAX_BATCHES))
    for max_voters, batch in itertools.product(_MAX_VOTERS, batches):
        clustering.apply_votes(
            run_batch(functools.partial(_vote_in_block, max_voters), batch, clustering.labels)
        )
    (members, work), labels = clustering.finish_clusters(), clustering.labels
    del clustering
    links = group_edge_chunks(len(work), run_batch(_sample_block_links, all_blocks, labels), mirror=True)
    links, _, multiplicities = merge_duplicates(links, "sum", count_entries=True)
    assert multiplicities is not None
    return members, Level(links.indptr, links.columns, multiplicities, work)


def _compute_max_links(blocks: BlockedPattern) -> int:
    """Return the limit on sampled inter-cluster edges. One per node bounds the memory at any degree."""
    return max(blocks.n_nodes, _MIN_LINKS)


@contextlib.contextmanager
def _share_labels(labels: np.ndarray, scratch_directory: str | Path | None) -> Iterator[np.ndarray | str]:
    """Yield `labels`, or the path of a copy. The path is unique, so no worker can read a stale file."""
    if scratch_directory is None:
        yield labels
        return
    with TemporaryDirectory(prefix="labels-", dir=scratch_directory, ignore_cleanup_errors=True) as directory:
        file = Path(directory).absolute() / "labels.npy"
        np.save(file, labels)
        yield str(file)


def _load_labels(labels: np.ndarray | str) -> np.ndarray:
    return as_read_only(np.load(labels, mmap_mode="r") if isinstance(labels, str) else labels)


def _vote_in_block(
    max_voters: int, blocks: BlockedPattern, labels: np.ndarray | str, block_index: int
) -> _BlockVotes:
    start, stop, indptr, columns = blocks.read_block(block_index)
    majority_labels, labels = np.empty(stop - start, np.uint32), _load_labels(labels)

    def vote_in_range(row_range: tuple[int, int]) -> None:
        first, last = row_range
        arrays = indptr[first : last + 1], columns, labels, np.zeros(2**_SLOT_BITS, np.int64)
        _find_majority_labels(start + first, max_voters, *arrays, majority_labels[first:last])

    map_on_threads(vote_in_range, split_row_ranges(indptr - indptr[0]))
    return _BlockVotes(start, majority_labels, np.diff(indptr).astype(np.float32) + 1)


def _sample_block_links(blocks: BlockedPattern, labels: np.ndarray | str, block_index: int) -> EdgeArrays:
    """Return a uniform sample of the block's edges between clusters, as pairs of labels."""
    start, _, indptr, columns = blocks.read_block(block_index)
    n_edges, max_links = int(indptr[-1] - indptr[0]), _compute_max_links(blocks)
    # About half of the edges join two clusters, so this stride reads few that the limit would discard.
    stride = blocks.n_edges // (2 * max_links)
    stride = stride if stride > 2 else 1
    links = np.empty((2, n_edges // stride + 2), np.uint32)
    size = _collect_links(start, indptr, columns, _load_labels(labels), stride, links)
    n_samples = min(size, max_links * n_edges // max(blocks.n_edges, 1) + 1)
    sources, targets = links.take(np.arange(n_samples) * size // max(n_samples, 1), axis=1)
    return sources, targets, None


@kernel
def _find_majority_labels(
    start: int,
    max_voters: int,
    indptr: np.ndarray,
    columns: np.ndarray,
    labels: np.ndarray,
    vote_counts: np.ndarray,
    majority_labels: np.ndarray,
) -> None:
    """Find the most frequent label among each row's neighbors and the row itself.

    Without the row's vote, neighbors on a lattice would swap labels and never merge. All rows break
    ties by the same hash, so clusters form in the first pass. Votes are counted in a small hash table
    without probing: a collision only selects another neighbor's label. Each row counts up from its
    `base_count`, so the table is never cleared.
    """
    last = indptr[len(majority_labels)] - 1
    for row in range(len(majority_labels)):
        base_count = indptr[row] + row
        label_hash = np.uint32(labels[start + row] * HASH_MULTIPLIER)
        vote_counts[label_hash >> np.uint32(32 - _SLOT_BITS)] = base_count + 1
        best = 1 << 32 | np.int64(label_hash)
        next_offset = indptr[min(row + _PREFETCH_ROWS, len(majority_labels))] - indptr[row]
        for edge in range(indptr[row], min(indptr[row + 1], indptr[row] + max_voters)):
            prefetch_element(labels, columns[np.uint64(min(edge + next_offset, last))])
            label_hash = np.uint32(labels[columns[np.uint64(edge)]] * HASH_MULTIPLIER)
            votes = max(vote_counts[label_hash >> np.uint32(32 - _SLOT_BITS)], base_count) + 1
            vote_counts[label_hash >> np.uint32(32 - _SLOT_BITS)] = votes
            best = max(best, (votes - base_count) << 32 | np.int64(label_hash))
        majority_labels[row] = np.uint32(best) * _INVERSE_HASH_MULTIPLIER


@kernel
def _admit_rows(
    start: int,
    majority_labels: np.ndarray,
    low: int,
    high: int,
    labels: np.ndarray,
    admissions: np.ndarray,
    is_rejected: np.ndarray,
) -> None:
    """Count the moves to labels ``low:high``, and reject those past `_MAX_ADMISSIONS`."""
    rows = np.empty(_TILE_ROWS, np.uint32)
    for tile_start in range(0, len(majority_labels), _TILE_ROWS):
        count = 0
        for row in range(tile_start, min(tile_start + _TILE_ROWS, len(majority_labels))):
            label = majority_labels[np.uint64(row)]
            rows[np.uint64(count)] = row
            count += (low <= label) & (label < high) & (label != labels[np.uint64(start + row)])
        for index in range(count):
            prefetch_element(admissions, majority_labels[rows[min(index + 16, count - 1)]])
            label = majority_labels[rows[index]]
            if admissions[label] < _MAX_ADMISSIONS:
                admissions[label] += 1
            else:
                is_rejected[start + rows[index]] = True


@kernel
def _collect_links(
    start: int, indptr: np.ndarray, columns: np.ndarray, labels: np.ndarray, stride: int, links: np.ndarray
) -> int:
    """Examine every `stride`-th edge. With a stride of 1, keep only one direction of each."""
    size, edge, last = 0, indptr[0], indptr[len(indptr) - 1] - 1
    for row in range(len(indptr) - 1):
        label = labels[start + row]
        while edge < indptr[row + 1]:
            prefetch_element(labels, columns[np.uint64(min(edge + _PREFETCH_DISTANCE * stride, last))])
            neighbor_label = labels[columns[np.uint64(edge)]]
            links[0, np.uint64(size)], links[1, np.uint64(size)] = label, neighbor_label
            size += (label < neighbor_label) | ((stride > 1) & (label > neighbor_label))
            edge += stride
    return size
