"""Checksummed zarr arrays, for graphs, checkpoints and results.

Each array is zarr format 3 with one uncompressed chunk, so zarr-python opens it, and reading it
here costs one memory map. zarr reads a missing chunk as zeros and does not detect corruption, so the
writer returns an *entry* (shape, dtype, size and digest) for the manifest, and the reader verifies
the chunk against it.
"""

import json
import math
import os
import re
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash

from measureprop.core.errors import StoreError
from measureprop.io.storage import files as files

ArrayEntry = dict[str, Any]

METADATA_FILE = "zarr.json"
TEXT_DTYPE = "string"
MAX_ARRAY_BYTES = 2**40

_INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = (TEXT_DTYPE, "bool", "float32", "float64", *_INTEGER_DTYPES)
_MAX_VERIFIED_CHUNKS = 2**18
_CLOCK_TICK_NS = 20_000_000

_verified_chunks: set[tuple[Any, ...]] = set()  # Keyed by file signature and constraints.


def compute_digest(*buffers: Any) -> str:
    """Return the 128-bit XXH3 hash of the concatenated `buffers`."""
    digest = xxhash.xxh3_128()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def encode_group_metadata(attributes: Mapping[str, Any]) -> bytes:
    """Return the ``zarr.json`` of a group with `attributes`."""
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def write_group(directory: str) -> None:
    """Make `directory` a zarr group, so that zarr lists its members."""
    if not files.path_exists(file := files.join_path(directory, METADATA_FILE)):
        files.write_file(file, encode_group_metadata({}))


def write_arrays(directory: str, arrays: Mapping[str, Any], durable: bool = True) -> dict[str, ArrayEntry]:
    """Write a zarr group of named arrays.

    Parameters
    ----------
    directory : str
        An absolute path or an ``s3://`` URL.
    arrays : mapping
        NumPy arrays of numbers, of one or two dimensions, and Arrow arrays of text without nulls.
    durable : bool
        Whether to fsync the arrays. Required before a manifest refers to them.

    Returns
    -------
    dict
        For each name, the JSON entry that `read_array` needs.
    """
    write_group(directory)
    entries, written_paths = {}, [files.join_path(directory, METADATA_FILE)]
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            shape, dtype = list(array.shape), array.dtype.name
            buffers = [np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)]
        else:
            from measureprop.io.storage.text_codec import encode_text

            shape, dtype, buffers = [len(array)], TEXT_DTYPE, encode_text(array)
        size_bytes = sum(len(buffer) for buffer in buffers)
        entry = {"shape": shape, "dtype": dtype, "bytes": size_bytes, "digest": compute_digest(*buffers)}
        entries[name] = check_entry(entry, directory)
        written_paths.append(files.join_path(directory, name, METADATA_FILE))
        files.write_file(written_paths[-1], json.dumps(_build_array_metadata(entry)).encode())
        if size_bytes:
            written_paths.append(_get_chunk_path(directory, name, entry))
            files.write_file(written_paths[-1], *buffers)
        written_paths.append(files.join_path(directory, name))
    if durable:
        files.sync_paths([*written_paths, directory, os.path.dirname(directory)])
    return entries


def check_entry(entry: Any, location: str) -> ArrayEntry:
    """Return `entry` if it describes an array within the limits; otherwise raise StoreError."""
    match entry:
        case {"shape": [*shape], "dtype": str(dtype), "bytes": int(size_bytes), "digest": str(digest)} if (
            len(shape) in ((1,) if dtype == TEXT_DTYPE else (1, 2))
            and all(type(size) is int and 0 <= size <= MAX_ARRAY_BYTES for size in [*shape, size_bytes])
            and dtype in _DTYPES
            and re.fullmatch("[0-9a-f]{32}", digest)
        ):
            count = math.prod(shape)
            if dtype == TEXT_DTYPE and count:
                if size_bytes >= 4 * (count + 1):
                    return entry
            elif size_bytes == (count and count * np.dtype(dtype).itemsize):
                return entry
    raise StoreError(f"The manifest for {location} is corrupt: it has an invalid array entry.")


def read_array(
    directory: str,
    name: str,
    entry: ArrayEntry,
    *,
    value_range: tuple[float, float] | None = None,
    min_step: int | None = None,
    force_verify: bool = False,
) -> Any:
    """Read the array `name` of a group, and verify it against `entry`.

    A local file's contents are verified on this process's first read, and again whenever its
    size or timestamps have changed.

    Parameters
    ----------
    value_range : (low, high), optional
        Every value must lie in this closed range.
    min_step : int, optional
        The minimum difference between consecutive values.
    force_verify : bool
        Verify the contents even if they were verified before, and the zarr metadata too.

    Returns
    -------
    numpy.ndarray or pyarrow.LargeStringArray
        Read-only, and memory-mapped if the file is large and local.

    Raises
    ------
    StoreError
        If the chunk is missing, has the wrong size or digest, or violates `value_range` or `min_step`.
    """
    check_entry(entry, directory)
    chunk = _get_chunk_path(directory, name, entry)
    if force_verify:
        check_metadata(files.join_path(directory, name), _build_array_metadata(entry))
    data, cache_key = np.frombuffer(b"", np.uint8), None
    if entry["bytes"]:
        try:
            signature = _get_file_signature(chunk)
            size_bytes = files.get_file_size(chunk)
            if size_bytes == entry["bytes"]:
                data = files.read_file(chunk)
                size_bytes = len(data)
        except (FileNotFoundError, NotADirectoryError):
            raise make_corruption_error(chunk, "is missing") from None
        if size_bytes != entry["bytes"]:
            raise make_corruption_error(chunk, f"has {size_bytes:,} bytes, not {entry['bytes']:,}")
        if signature is not None and signature == _get_file_signature(chunk):
            cache_key = (signature, entry["digest"], entry["dtype"], value_range, min_step)
    is_verified = cache_key in _verified_chunks and not force_verify
    if not is_verified and compute_digest(data) != entry["digest"]:
        raise make_corruption_error(chunk, "does not match its checksum")
    if entry["dtype"] == TEXT_DTYPE:
        from measureprop.io.storage.text_codec import decode_text

        if (text := decode_text(data, entry["shape"][0])) is None:
            raise make_corruption_error(chunk, "does not contain the UTF-8 text that the manifest describes")
        return text
    array = data.view(np.dtype(entry["dtype"]).newbyteorder("<")).reshape(entry["shape"])
    if not is_verified and array.size:
        if value_range and not value_range[0] <= array.min().item() <= array.max().item() <= value_range[1]:
            raise make_corruption_error(
                chunk, f"contains a value outside {value_range[0]:,} to {value_range[1]:,}"
            )
        if min_step is not None and np.any(np.diff(array) < min_step):
            raise make_corruption_error(chunk, "is not sorted")
        if cache_key is not None:
            if len(_verified_chunks) > _MAX_VERIFIED_CHUNKS:
                _verified_chunks.clear()
            _verified_chunks.add(cache_key)
    return array


def check_metadata(directory: str, expected: Mapping[str, Any]) -> None:
    """Raise StoreError unless the ``zarr.json`` in `directory` equals `expected`."""
    file = files.join_path(directory, METADATA_FILE)
    try:
        if files.get_file_size(file) < 2**16 and json.loads(bytes(files.read_file(file))) == expected:
            return
    except FileNotFoundError:
        raise make_corruption_error(file, "is missing") from None
    except (ValueError, RecursionError):
        pass
    raise make_corruption_error(file, "does not match the manifest")


class CorruptStoreError(StoreError):
    """A stored file is missing, or does not match its manifest or checksum."""


def make_corruption_error(file: str, problem: str) -> StoreError:
    """Return the StoreError for a corrupt `file`."""
    return CorruptStoreError(
        f"The store is corrupt: {file} {problem}. Restore it from a backup, or recreate it."
    )


def _get_file_signature(file: str) -> tuple[int, ...] | None:
    """Return the stat fields that a write changes, or None if unreliable: on S3, or in this clock tick."""
    if files.is_remote(file):
        return None
    stat = os.stat(file)
    if abs(time.time_ns() - stat.st_ctime_ns) < _CLOCK_TICK_NS:
        return None
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _get_chunk_path(directory: str, name: str, entry: ArrayEntry) -> str:
    return files.join_path(directory, name, "c" + ".0" * len(entry["shape"]))


def _build_array_metadata(entry: ArrayEntry) -> dict[str, Any]:
    bytes_codec = {"name": "bytes", "configuration": {"endian": "little"}}
    chunk_shape = [max(size, 1) for size in entry["shape"]]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": entry["shape"],
        "data_type": entry["dtype"],
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {TEXT_DTYPE: "", "bool": False}.get(entry["dtype"], 0),
        "codecs": [
            {"name": "vlen-utf8", "configuration": {}} if entry["dtype"] == TEXT_DTYPE else bytes_codec
        ],
    }
