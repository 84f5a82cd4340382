"""Lookup of user ids among a graph's ids. The integer 7 matches the text ``7`` but not ``007``."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, to_numpy
from measureprop.core.errors import AmbiguousIdError

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_NULL = pa.nulls(1)[0]
_INT64_LIMITS = (str(-(2**63)), str(2**63 - 1))


def lookup_rows(query_ids: pa.Array | np.ndarray, n_rows: int) -> np.ndarray:
    """Return each id's row as int64, or -1, for a graph whose ids are its row numbers."""
    if isinstance(query_ids, np.ndarray) and query_ids.dtype.kind in "iu":
        rows = query_ids.astype(np.int64)
    else:
        rows = _fill_nulls(_parse_integers(_convert_to_arrow(query_ids)))
    return np.where((rows >= 0) & (rows < n_rows), rows, -1)


def lookup_ids(query_ids: pa.Array | np.ndarray, id_chunks: Iterable[pa.Array]) -> np.ndarray:
    """Return the index of each of `query_ids` in the concatenation of `id_chunks` as int64, or -1.

    `id_chunks` holds a graph's distinct ids, all text or all int64, such as one array per shard. It is
    iterated once, and about ``len(query_ids)`` ids are in memory at a time.
    """
    query_codes, matched_codes, matched_positions = _match_ids(_convert_to_arrow(query_ids), id_chunks)
    positions = np.full(len(query_codes) + 1, -1)  # Null ids index the last entry.
    positions[matched_codes] = matched_positions
    return positions[query_codes]


def lookup_typed_ids(
    query_ids: pa.Array | np.ndarray,
    query_types: np.ndarray | None,
    id_chunks: Iterable[pa.Array],
    type_chunks: Iterable[np.ndarray],
    type_names: Sequence[str],
) -> np.ndarray:
    """Like `lookup_ids`, for ids that repeat across types. Types are indices into `type_names`.

    A query whose type is -1 or None matches the only type that has its id, or raises AmbiguousIdError.
    """
    query_ids, n_types = _convert_to_arrow(query_ids), len(type_names)
    query_codes, matched_codes, positions = _match_ids(query_ids, id_chunks)
    keys, start = matched_codes.astype(np.int64) * n_types, 0
    for type_codes in type_chunks:
        matches = slice(*positions.searchsorted([start, start + len(type_codes)]))
        keys[matches] += type_codes[positions[matches] - start]
        start += len(type_codes)
    keys, indices = np.unique(keys, return_index=True)
    query_types = np.full(len(query_ids), -1) if query_types is None else query_types
    min_keys = query_codes.astype(np.int64) * n_types + np.maximum(query_types, 0)
    starts, stops = keys.searchsorted([min_keys, min_keys + np.where(query_types < 0, n_types, 1)])
    if (is_ambiguous := stops - starts > 1).any():
        row = int(is_ambiguous.argmax())
        names = [type_names[code] for code in keys[starts[row] : stops[row]] % n_types]
        raise AmbiguousIdError(query_ids[row].as_py(), names)
    return np.append(positions[indices], -1)[np.where(starts < stops, starts, -1)]


def _match_ids(query_ids: pa.Array, id_chunks: Iterable[pa.Array]) -> tuple[np.ndarray, ...]:
    """Return each query id's dictionary code or -1, and each match's code and ascending position."""
    encoded, start = None, 0
    codes, positions = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
    for batch in _iter_batches(id_chunks, len(query_ids)):
        if encoded is None:
            converted_ids = _parse_integers(query_ids) if pa.types.is_integer(batch.type) else query_ids
            encoded = converted_ids.cast(batch.type).dictionary_encode()
        batch_codes = _fill_nulls(pc.index_in(batch, value_set=encoded.dictionary).combine_chunks())
        rows = np.flatnonzero(batch_codes >= 0)
        codes.append(batch_codes[rows])
        positions.append(start + rows)
        start += len(batch)
    query_codes = np.full(len(query_ids), -1) if encoded is None else _fill_nulls(encoded.indices)
    return query_codes, np.concatenate(codes), np.concatenate(positions)


def _iter_batches(id_chunks: Iterable[pa.Array], min_length: int) -> Iterator[pa.ChunkedArray]:
    """Join chunks into batches of `min_length` ids, because each search rehashes the query ids."""
    pending, count = [], 0
    for chunk in id_chunks:
        pending.append(chunk)
        count += len(chunk)
        if count >= min_length:
            yield pa.chunked_array(pending)
            pending, count = [], 0
    if pending:
        yield pa.chunked_array(pending)


def _convert_to_arrow(ids: Any) -> pa.Array:
    """Convert ids of any type to int64 or text."""
    if isinstance(ids, pa.ChunkedArray):
        ids = ids.combine_chunks()
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        ids = from_numpy(ids)
    if not isinstance(ids, pa.Array):
        is_object = ids.dtype == object
        ids = pa.array([None if id_ is None else str(id_) for id_ in ids] if is_object else ids)
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    return ids.cast(pa.int64() if pa.types.is_signed_integer(ids.type) else pa.large_string())


def _parse_integers(ids: pa.Array) -> pa.Array:
    """Convert `ids` to int64, with null for text that is not the canonical form of an int64."""
    if pa.types.is_integer(ids.type):
        return ids
    decimal_type = pa.decimal128(19)  # Holds every 19-digit number, which int64 does not.
    numbers = pc.if_else(pc.match_substring_regex(ids, _PLAIN_INTEGER), ids, _NULL).cast(decimal_type)
    low, high = from_text(_INT64_LIMITS).cast(decimal_type)
    in_range = pc.and_(pc.greater_equal(numbers, low), pc.less_equal(numbers, high))
    return pc.if_else(in_range, numbers, _NULL).cast(pa.int64())


def _fill_nulls(numbers: pa.Array) -> np.ndarray:
    return to_numpy(pc.coalesce(numbers, from_numpy(np.array([-1])).cast(numbers.type)[0]))
