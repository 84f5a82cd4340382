"""Rank and select queries on a set of integer keys.

Dense keys use a bitmap, which at 10^8 keys still fits the cache. Sparse keys use a sorted array, at
8 bytes per key. Both give the same ranks.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.parallel import accumulate_in_place, map_slices
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.jit.atomics import atomic_or
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.jit.short_arrays import count_bits

KeyReader = Callable[[int], Iterable[np.ndarray]]
"""Maps a chunk index to arrays of keys. It is called once per chunk, on any thread."""

_MAX_SPAN_PER_VALUE = 16  # Above this ratio of key range to value count, a bitmap outgrows the values.
_MERGE_RANGE_KEYS = 2**18
_SAMPLE_STRIDE = 2**8
_ONE = np.uint64(1)


class RankIndex(NamedTuple):
    """A set of keys, as three arrays that can be saved and memory-mapped."""

    extent: np.ndarray  # int64: the minimum key, and the key count.
    words: np.ndarray  # uint64: pairs of 64 bitmap bits and the key count before them; or empty.
    sparse_keys: np.ndarray  # int64: the keys, ascending, if there is no bitmap.

    @classmethod
    def from_chunks(
        cls, read_keys: KeyReader, n_chunks: int, low: int, high: int, n_values: int, available_bytes: int
    ) -> "RankIndex":
        """Index the distinct keys of the chunks, which hold `n_values` values from `low` to `high`."""
        span = high - low + 1
        if span > min(_MAX_SPAN_PER_VALUE * n_values, 4 * available_bytes):
            keys = _compute_union(read_keys, n_chunks)
            return cls(np.array([low, len(keys)]), np.empty(0, np.uint64), keys)
        bits = np.zeros(span // 64 + 1, np.uint64)

        def add_keys(keys: np.ndarray) -> None:
            map_slices(lambda span: _set_bits(keys[span], low, bits), len(keys))

        def add_chunk(chunk_index: int) -> None:
            for keys in read_keys(chunk_index):
                add_keys(_flatten_keys(keys))

        map_on_threads(add_chunk, range(n_chunks))
        counts = np.zeros(len(bits) + 1, np.uint64)
        np.bitwise_count(bits, out=counts[1:])
        accumulate_in_place(counts.view(np.int64))
        words = np.stack([bits, counts[:-1]], axis=1).reshape(-1)
        return cls(np.array([low, int(counts[-1])]), words, np.empty(0, np.int64))

    @property
    def n_keys(self) -> int:
        return int(self.extent[1])

    def rank_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return the uint32 count of smaller keys in the set for each of `keys`, from `low` to `high`."""
        flat, ranks = _flatten_keys(keys), np.empty(keys.size, np.uint32)

        def search_sparse_keys(span: slice) -> None:
            order = np.argsort(flat[span])  # A sorted search is several times faster, including the sort.
            ranks[span][order] = np.searchsorted(self.sparse_keys, flat[span][order])

        if len(self.words):
            low, words = int(self.extent[0]), as_read_only(self.words)
            map_slices(lambda span: _rank_bits(flat[span], low, words, ranks[span]), len(flat))
        else:
            map_slices(search_sparse_keys, len(flat), 4 * _MERGE_RANGE_KEYS)
        return ranks.reshape(keys.shape)

    def select_keys(self, start: int, stop: int) -> np.ndarray:
        """Return the int64 keys with ranks ``start:stop``."""
        if not len(self.words):
            return self.sparse_keys[start:stop]
        keys = np.empty(min(stop, self.n_keys) - start, np.int64)
        _select_bits(as_read_only(self.words), int(self.extent[0]), start, keys)
        return keys


def _flatten_keys(keys: np.ndarray) -> np.ndarray:
    return as_read_only(keys.reshape(-1), np.uint32 if keys.dtype == np.uint32 else np.int64)


def _sort_unique(chunks: Iterable[np.ndarray]) -> np.ndarray:
    keys = np.concatenate([np.empty(0, np.int64), *chunks], axis=None, dtype=np.int64)
    keys.sort()
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return keys[is_first]


def _merge_runs(runs: list[np.ndarray]) -> np.ndarray:
    """Return the union of sorted `runs`, merging ranges of keys on threads. `runs` is emptied."""
    step = _MERGE_RANGE_KEYS // _SAMPLE_STRIDE
    splitters = _sort_unique(run[::_SAMPLE_STRIDE] for run in runs)[step::step]
    ranges: list[Any] = list(zip(*(np.split(run, run.searchsorted(splitters)) for run in runs), strict=True))
    runs.clear()
    ranges = map_on_threads(_sort_unique, ranges)
    return np.concatenate(ranges)


def _compute_union(read_keys: KeyReader, n_chunks: int) -> np.ndarray:
    """Merge whenever pending values outnumber the known keys, so each value is merged about twice."""
    runs, step = [np.empty(0, np.int64)], get_thread_count()
    for start in range(0, n_chunks, step):
        runs += map_on_threads(
            lambda i: _sort_unique(read_keys(i)), range(start, min(start + step, n_chunks))
        )
        if sum(map(len, runs[1:])) > len(runs[0]) or start + step >= n_chunks:
            runs = [_merge_runs(runs)]
    return runs[0]


@kernel
def _set_bits(keys: np.ndarray, low: int, bits: np.ndarray) -> None:
    for index in range(len(keys)):
        prefetch_element(bits, (keys[min(index + 32, len(keys) - 1)] - low) >> 6)
        offset = np.uint64(keys[index] - low)
        word, bit = offset >> np.uint64(6), _ONE << (offset & np.uint64(63))
        if not bits[word] & bit:
            atomic_or(bits, word, bit)


@kernel
def _rank_bits(keys: np.ndarray, low: int, words: np.ndarray, ranks: np.ndarray) -> None:
    for index in range(len(keys)):
        prefetch_element(words, (keys[min(index + 32, len(keys) - 1)] - low) >> 6 << 1)
        offset = np.uint64(keys[index] - low)
        word = offset >> np.uint64(6) << _ONE
        lower_bits = words[word] & ((_ONE << (offset & np.uint64(63))) - _ONE)
        ranks[index] = np.int64(words[word + _ONE]) + count_bits(lower_bits)


@kernel
def _select_bits(words: np.ndarray, low: int, start: int, keys: np.ndarray) -> None:
    for word in range(len(words) // 2):
        bits, index = words[2 * word], np.int64(words[2 * word + 1]) - start
        while bits and -64 < index < len(keys):
            if index >= 0:
                keys[index] = low + 64 * word + count_bits(~bits & (bits - _ONE))
            bits &= bits - _ONE
            index += 1
