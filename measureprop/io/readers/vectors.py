"""Read feature vectors in blocks, from files and from in-memory arrays and tables."""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from measureprop.core.errors import InputError
from measureprop.io.columns.vectors import VectorHeaderDetector
from measureprop.io.input_files import (
    InputFile,
    ensure_seekable,
    find_files,
    get_display_name,
    is_path,
    list_paths,
    open_file,
)
from measureprop.io.options import VectorOptions
from measureprop.io.readers.matrices import read_matrix, read_npy_header
from measureprop.io.readers.vector_table import VectorBlock, iter_table_blocks
from measureprop.io.tables.formats import open_table
from measureprop.io.tables.typed_table import is_frame

_MAX_ROW_BYTES = 2**27


def read_vectors(
    source: Any, options: VectorOptions, block_bytes: int, columns: list[str] | None = None
) -> Iterator[VectorBlock]:
    """Yield the rows of `source` in order, in blocks of about `block_bytes` as float64.

    Parameters
    ----------
    source
        A path, glob or list of them (.npy, .npz, zarr, Parquet, CSV), a NumPy, sparse, zarr or dask
        array, a list of rows, or a table.
    columns : list of str, optional
        The names of the features that are expected. Tables with a header are read in this order.
    """
    for item in _expand_sources(source):
        for block in _read_source(item, options, block_bytes, columns):
            columns = columns or block.columns
            yield block


def _expand_sources(source: Any) -> Iterator[Any]:
    if not is_path(source) and list_paths(source):
        for path in source:
            yield from _expand_sources(path)
    elif is_path(source):
        array = _open_zarr(os.fspath(source))
        yield from find_files(source) if array is None else [array]
    elif hasattr(source, "to_delayed") and not hasattr(source, "chunks"):
        for partition in source.to_delayed():
            frame = partition.compute()
            yield frame.reset_index(drop=frame.index.name is None)
    elif hasattr(source, "iloc") and source.ndim == 2 and source.index.names == [None]:
        # The index of a filtered or shuffled frame supplies the ids, as it would in a Parquet file.
        numbered = np.array_equal(source.index, np.arange(len(source)))
        yield source if numbered else source.rename_axis("__index_level_0__")
    else:
        yield source


def _read_source(
    item: Any, options: VectorOptions, block_bytes: int, columns: list[str] | None
) -> Iterator[VectorBlock]:
    is_file = isinstance(item, InputFile)
    if is_file and item.path.lower().endswith((".npy", ".npz", ".npy.gz", ".npy.zst")):
        blocks = _iter_file_blocks(item.path, block_bytes)
    elif is_file or (is_frame(item) and not hasattr(item, "chunks")):
        with open_table(item, options, VectorHeaderDetector(), "the vectors") as table:
            yield from iter_table_blocks(table, options, block_bytes, columns)
        return
    else:
        blocks = _iter_array_blocks(item, "the array", block_bytes)
    if options.id not in (None, "none") or options.features or options.ignore:
        raise InputError(
            "An array has no named columns, and its ids are its row numbers. Omit the column options."
        )
    yield from blocks


def _open_zarr(path: str) -> Any:
    """Return the array in the zarr store at `path`, or None if `path` is not a zarr store."""
    has_metadata = any(
        os.path.exists(os.path.join(path, name)) for name in ("zarr.json", ".zarray", ".zgroup")
    )
    if not has_metadata and not re.search(r"\.zarr(/|$)", path):
        return None
    import zarr

    try:
        node = zarr.open(path, mode="r")
        arrays = dict(node.arrays()) if isinstance(node, zarr.Group) else {"": node}
    except Exception as error:  # Exception types vary by store and codec.
        raise InputError(f"Cannot open {get_display_name(path)} as a zarr array: {error}") from None
    if len(arrays) != 1:
        contents = ", ".join(sorted(arrays)[:20]) or "none"
        raise InputError(
            f"{get_display_name(path)} is a group (its arrays: {contents}). Pass the path of one array."
        )
    (array,) = arrays.values()
    if array.ndim == 2 and array.size > 2**24 * array.shape[1] and not array.nchunks_initialized:
        raise InputError(f"{get_display_name(path)} declares {array.shape[0]:,} rows, but contains no data.")
    return array


def _iter_array_blocks(array: Any, name: str, block_bytes: int) -> Iterator[VectorBlock]:
    if len(getattr(array, "shape", ())) != 2:
        yield VectorBlock(array, name)  # A list of rows, or invalid input that the caller rejects.
        return
    if hasattr(array, "compute_chunk_sizes") and np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    n_rows, width = array.shape
    if hasattr(array, "tocsr"):
        array = array.tocsr()
        width = 2 * array.nnz // max(n_rows, 1)
    block_rows = _compute_block_rows(width, block_bytes, name)
    # zarr and dask materialize an entire chunk for any slice of it, so fetch multiples of a chunk.
    chunk_rows = int(np.max((getattr(array, "chunks", None) or [1])[0], initial=1))
    fetch_rows = max(block_rows // chunk_rows, 1) * chunk_rows
    for first_row in range(0, n_rows, fetch_rows):
        try:
            rows = array[first_row : first_row + fetch_rows]
        except (ValueError, RuntimeError, EOFError) as error:
            raise InputError(f"{name}: the rows from {first_row} cannot be read ({error}).") from None
        rows = rows.compute() if hasattr(rows, "compute") else rows
        for start in range(0, rows.shape[0], block_rows):
            yield VectorBlock(rows[start : start + block_rows], name, first_row + start)


def _compute_block_rows(width: int, block_bytes: int, name: str) -> int:
    if 8 * width > _MAX_ROW_BYTES:
        raise InputError(
            f"{name} has {width:,} features; the limit for dense rows is {_MAX_ROW_BYTES // 8:,}."
        )
    return max(block_bytes // (8 * max(width, 1)), 1)


def _iter_file_blocks(path: str, block_bytes: int) -> Iterator[VectorBlock]:
    name = get_display_name(path)
    with open_file(path) as (stream, magic):
        if not magic.startswith(b"PK"):
            yield from _iter_npy_blocks(stream, name, block_bytes)
            return
        try:
            with zipfile.ZipFile(ensure_seekable(stream)) as archive:
                if len(members := archive.namelist()) == 1:  # numpy.savez of a single array.
                    with archive.open(members[0]) as member:
                        yield from _iter_npy_blocks(member, name, block_bytes)
                    return
        except zipfile.BadZipFile as error:
            raise InputError(f"{name} is not a valid .npz file ({error}). Save it again.") from None
    yield from _iter_array_blocks(read_matrix(path, features=True), name, block_bytes)


def _iter_npy_blocks(stream: Any, name: str, block_bytes: int) -> Iterator[VectorBlock]:
    """Read without mmap: mapped pages count against the memory budget, and a truncated file would crash."""
    try:
        shape, fortran_order, dtype = read_npy_header(stream)
    except Exception as error:  # Parsing a corrupt header raises many exception types.
        raise InputError(f"{name} is not a NumPy array file ({error}). Save it with numpy.save.") from None
    if dtype.kind not in "biuf" or len(shape) != 2 or min(shape) < 0 or shape[1] == 0:
        contents = (
            "pickled objects, which are never loaded" if dtype.hasobject else f"{dtype} of shape {shape}"
        )
        raise InputError(
            f"{name} contains {contents}. Save a two-dimensional array of numbers, a row for each point."
        )
    n_rows, width = shape
    if fortran_order:
        if isinstance(stream, zipfile.ZipExtFile) or not stream.seekable():
            stream = io.BytesIO(stream.read())
        start = stream.tell()
    block_rows = _compute_block_rows(width, block_bytes, name)
    for first_row in range(0, n_rows, block_rows):
        count = min(block_rows, n_rows - first_row)
        if fortran_order:
            values = np.empty((count, width), dtype)
            for column in range(width):
                stream.seek(start + (column * n_rows + first_row) * dtype.itemsize)
                values[:, column] = _read_values(stream, dtype, count, name)
        else:
            values = _read_values(stream, dtype, count * width, name).reshape(count, width)
        yield VectorBlock(values, name, first_row)


def _read_values(stream: BinaryIO, dtype: np.dtype, count: int, name: str) -> np.ndarray:
    data = stream.read(count * dtype.itemsize)
    if len(data) < count * dtype.itemsize:
        raise InputError(f"{name} ends before the rows that it declares. Copy or save it again.")
    return np.frombuffer(data, dtype)
