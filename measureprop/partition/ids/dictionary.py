"""Dictionary encoding of text ids in order of first occurrence, and detection of plain integers.

Arrow's and pandas's encoders stall on a cache miss at every id. This hash table hashes a chunk of
ids first, and prefetches each id's slot and text before the comparison.
"""

import secrets

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import get_text_buffers, make_text_array, to_numpy
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.jit.decorators import inline, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.jit.swar import PAD_BYTES, load_word

_CHUNK_ROWS = 2**14  # Rows hashed at a time, so that their temporary arrays stay in the cache.
_CHUNKS_PER_THREAD = 2
_PREFETCH_DISTANCE = 32
_UNKNOWN_CODE = 2**32 - 1
_PADDING = np.zeros(PAD_BYTES, np.uint8)
_CODE_MASK = np.uint64(2**32 - 1)
_HALF_WORD_BITS = np.uint64(32)


class IdDictionary:
    """The distinct ids encoded so far. Takes 24 to 48 bytes per id, plus its text."""

    def __init__(self) -> None:
        self.count = 0
        self._slots = np.zeros(2, np.uint64)  # 32 hash bits, then code + 1. 0 is empty.
        self._offsets = np.zeros(1, np.int64)
        self._data = _PADDING.copy()
        self._seed = np.uint64(secrets.randbits(64))  # A random seed prevents hash flooding.

    @property
    def size_bytes(self) -> int:
        return self._slots.nbytes + self._offsets.nbytes + self._data.nbytes

    def get_ids(self) -> pa.Array:
        """Return the ids, indexed by code."""
        return make_text_array(self._offsets[: self.count + 1], self._data)

    def encode_columns(self, *columns: pa.Array) -> np.ndarray:
        """Return (n_rows, n_columns) uint32 codes of text columns, numbering new ids row by row."""
        buffers = [get_text_buffers(column) for column in columns]
        codes = np.empty((len(columns[0]), len(columns)), np.uint32)

        def lookup_chunk(row: int) -> tuple[np.ndarray, ...]:
            """Fill in the codes of known ids. Return the positions, text and hashes of the others."""
            chunk = [(offsets[row : row + _CHUNK_ROWS + 1], text) for offsets, text in buffers]
            data, starts, lengths = _interleave_columns(chunk)
            hashes, chunk_codes = np.empty(len(starts), np.uint64), codes[row : row + _CHUNK_ROWS].reshape(-1)
            _hash_strings(data, starts, lengths, self._seed, hashes)
            _find_codes(data, starts, lengths, hashes, *self._table, chunk_codes)
            new = np.flatnonzero(chunk_codes == _UNKNOWN_CODE)
            return new + row * len(columns), data, starts[new], lengths[new], hashes[new]

        # Most ids are already known, so lookups run in parallel and only insertions are serial.
        rows, step = range(0, len(codes), _CHUNK_ROWS), _CHUNKS_PER_THREAD * get_thread_count()
        for first in range(0, len(rows), step):
            misses = map_on_threads(lookup_chunk, rows[first : first + step])
            for positions, data, starts, lengths, hashes in misses:
                self._reserve_capacity(len(positions), int(lengths.sum()) + PAD_BYTES)
                chunk_codes = np.empty(len(positions), np.uint32)
                self.count = _insert_ids(data, starts, lengths, hashes, *self._table, self.count, chunk_codes)
                codes.reshape(-1)[positions] = chunk_codes
        return codes

    @property
    def _table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._slots, self._offsets, self._data

    def _reserve_capacity(self, n_new_ids: int, n_new_bytes: int) -> None:
        capacity = self.count + n_new_ids
        if 2 * capacity > len(self._slots):
            slots = np.zeros(min(1 << (2 * capacity).bit_length(), 2**32), np.uint64)
            _rehash_slots(self._slots, slots)
            self._slots = slots
        self._data = _grow_array(self._data, int(self._offsets[self.count]) + n_new_bytes)
        self._offsets = _grow_array(self._offsets, capacity + 1)


def hash_ids(ids: pa.Array) -> np.ndarray:
    """Return a uint64 hash of each text id that is the same in every process."""
    hashes = np.empty(len(ids), np.uint64)
    offsets, data = get_text_buffers(ids)
    for row in range(0, len(ids), _CHUNK_ROWS):
        text, starts, lengths = _interleave_columns([(offsets[row : row + _CHUNK_ROWS + 1], data)])
        _hash_strings(text, starts, lengths, np.uint64(1), hashes[row : row + _CHUNK_ROWS])
    return hashes


def parse_plain_integers(ids: pa.Array) -> np.ndarray | None:
    """Return `ids` as int64 if all are integers or canonical integer text (``7``, not ``007``), else None."""
    if pa.types.is_integer(ids.type):
        return to_numpy(ids)
    values = np.empty(len(ids), np.int64)
    return values if _parse_integers(*get_text_buffers(ids), values) else None


def _grow_array(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    grown = np.empty(size + size // 2, array.dtype)
    grown[: len(array)] = array
    return grown


def _interleave_columns(columns: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, ...]:
    """Return a padded copy of the columns' text, and each id's start and length in it, in row-major order."""
    starts, lengths = np.empty((2, len(columns[0][0]) - 1, len(columns)), np.int64)
    chunks, size = [], 0
    for column, (offsets, data) in enumerate(columns):
        np.add(offsets[:-1], size - offsets[0], out=starts[:, column])
        np.subtract(offsets[1:], offsets[:-1], out=lengths[:, column])
        chunks.append(data[offsets[0] : offsets[-1]])
        size += len(chunks[-1])
    return np.concatenate([*chunks, _PADDING]), starts.reshape(-1), lengths.reshape(-1)


@inline
def _load_partial_word(data: np.ndarray, offset: int, n_bytes: int) -> np.uint64:
    """Load 8 bytes at `offset`, and keep only the first `n_bytes`."""
    return load_word(data, offset) << np.uint64(64 - 8 * min(n_bytes, 8))


@kernel
def _hash_strings(
    data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, seed: np.uint64, out: np.ndarray
) -> None:
    for index in range(len(starts)):
        state = seed + np.uint64(lengths[index])
        for offset in range(0, lengths[index], 8):
            state ^= _load_partial_word(data, starts[index] + offset, lengths[index] - offset)
            state = (state ^ (state >> _HALF_WORD_BITS)) * np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
            state ^= state >> _HALF_WORD_BITS
        out[index] = state


@inline
def _get_initial_slot(bits: np.uint64, slots: np.ndarray) -> np.uint64:
    return ((bits >> _HALF_WORD_BITS) * np.uint64(len(slots))) >> _HALF_WORD_BITS


@inline
def _get_next_slot(slot: np.uint64, slots: np.ndarray) -> np.uint64:
    return (slot + np.uint64(1)) & np.uint64(len(slots) - 1)


@kernel
def _rehash_slots(old_slots: np.ndarray, slots: np.ndarray) -> None:
    for entry in old_slots:
        if entry:
            slot = _get_initial_slot(entry, slots)
            while slots[slot]:
                slot = _get_next_slot(slot, slots)
            slots[slot] = entry


@inline
def _matches_entry(
    data: np.ndarray, start: int, length: int, offsets: np.ndarray, id_data: np.ndarray, entry: np.uint64
) -> bool:
    """Return whether ``data[start:start + length]`` is the id whose code is ``entry - 1``."""
    end = offsets[entry]
    if end - offsets[entry - np.uint64(1)] != length:
        return False
    difference = np.uint64(0)
    for offset in range(0, length, 8):
        word = _load_partial_word(data, start + offset, length - offset)
        difference |= word ^ _load_partial_word(id_data, end - length + offset, length - offset)
    return not difference


@kernel
def _find_codes(
    data: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    id_data: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Write each id's code if the first slot with its hash holds that id, and otherwise `_UNKNOWN_CODE`."""
    last = len(starts) - 1
    for index in range(len(starts)):
        prefetch_element(slots, _get_initial_slot(hashes[min(index + _PREFETCH_DISTANCE, last)], slots))
        slot = _get_initial_slot(hashes[index], slots)
        while slots[slot] and (slots[slot] ^ hashes[index]) & ~_CODE_MASK:
            slot = _get_next_slot(slot, slots)
        codes[index] = slots[slot] & _CODE_MASK
    for index in range(len(starts)):
        prefetch_element(offsets, codes[min(index + 2 * _PREFETCH_DISTANCE, last)])
        prefetch_index = min(index + _PREFETCH_DISTANCE, last)
        end = offsets[codes[prefetch_index]]
        prefetch_element(id_data, end - lengths[prefetch_index])
        prefetch_element(id_data, end)
        entry = np.uint64(codes[index])
        is_known = entry > 0 and _matches_entry(data, starts[index], lengths[index], offsets, id_data, entry)
        codes[index] = np.int64(entry) - 1 if is_known else _UNKNOWN_CODE


@kernel
def _insert_ids(
    data: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    hashes: np.ndarray,
    slots: np.ndarray,
    offsets: np.ndarray,
    id_data: np.ndarray,
    count: int,
    codes: np.ndarray,
) -> int:
    """Look up or append each id, by linear probing. Return the new id count."""
    last = len(starts) - 1
    for index in range(len(starts)):
        prefetch_element(slots, _get_initial_slot(hashes[min(index + _PREFETCH_DISTANCE, last)], slots))
        start, length, tag = starts[index], lengths[index], hashes[index] & ~_CODE_MASK
        slot = _get_initial_slot(tag, slots)
        while slots[slot]:
            entry = slots[slot] & _CODE_MASK
            if slots[slot] ^ entry == tag and _matches_entry(data, start, length, offsets, id_data, entry):
                break
            slot = _get_next_slot(slot, slots)
        if not slots[slot]:
            end = offsets[count]
            for offset in range(length):
                id_data[np.uint64(end + offset)] = data[np.uint64(start + offset)]
            count += 1
            offsets[count], slots[slot] = end + length, tag | np.uint64(count)
        codes[index] = (slots[slot] & _CODE_MASK) - np.uint64(1)
    return count


@kernel
def _parse_integers(offsets: np.ndarray, data: np.ndarray, values: np.ndarray) -> bool:
    for index in range(len(values)):
        start, end = offsets[index], offsets[index + 1]
        negative = start < end and data[start] == 45  # ASCII "-"; 48 is "0".
        start += negative
        if not 0 < end - start <= 19 or (data[start] == 48 and (negative or end - start > 1)):
            return False
        value = np.uint64(0)
        for offset in range(start, end):
            digit = np.uint64(data[np.uint64(offset)]) - np.uint64(48)
            if digit > np.uint64(9):
                return False
            value = value * np.uint64(10) + digit
        if value > np.uint64(2**63 - 1) + np.uint64(negative):
            return False
        values[index] = -np.int64(value) if negative else np.int64(value)
    return True
