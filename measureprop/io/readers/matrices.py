"""Read ``scipy.sparse.save_npz`` files, validating their declared sizes."""

import math
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_NODES
from measureprop.io.input_files import ensure_seekable, find_files, get_display_name, is_path, open_file

MAX_ISOLATED_NODES = 2**21
"""A file may declare this many nodes, plus ten per stored entry."""


def check_declared_size(name: str, n_nodes: int, n_entries: int) -> None:
    """Reject far more nodes than `n_entries` can connect."""
    limit = min(MAX_NODES, MAX_ISOLATED_NODES + 10 * n_entries)
    if n_nodes > limit:
        raise InputError(
            f"{name} declares {n_nodes:,} nodes; the limit for {n_entries:,} entries is {limit:,}. "
            "Fix the size, or list the edges in a CSV file."
        )


def read_matrix(source: Any, *, features: bool = False) -> Any:
    """Return the SciPy matrix in an .npz file, or None if `source` is not such a path.

    Pickles are never loaded, and sizes and indices are checked before they are used. With
    `features`, the columns are not nodes, and may be any number.
    """
    if not is_path(source) or not os.fspath(source).lower().endswith(".npz"):
        return None
    from scipy import sparse

    file, *others = find_files(source)
    name = get_display_name(file.path)
    if others:
        raise InputError(f"{get_display_name(os.fspath(source))} matches several matrices. Specify one file.")
    with open_file(file.path) as (stream, _):
        try:
            stream = ensure_seekable(stream)
            _check_members(stream, name)
            stream.seek(0)
            matrix = sparse.load_npz(stream)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # zlib, NumPy and SciPy raise many exception types.
            raise InputError(
                f"{name} is not a valid sparse matrix: {error}. Save it with scipy.sparse.save_npz."
            ) from None
    check_declared_size(name, matrix.shape[0] if features else max(matrix.shape), matrix.data.size)
    return matrix


def read_npy_header(stream: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, Fortran-order flag and dtype of an .npy stream."""
    formats = np.lib.format
    major, _ = formats.read_magic(stream)
    return (formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0)(stream)


def _check_members(stream: BinaryIO, name: str) -> None:
    """Check that each array is as large as its header says, since NumPy allocates before it reads."""
    stored_bytes = stream.seek(0, os.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        if "format.npy" not in archive.namelist():
            array_names = ", ".join(member.removesuffix(".npy") for member in archive.namelist()[:20])
            raise InputError(
                f"{name} contains the arrays {array_names}, not a sparse matrix. "
                "Save one with scipy.sparse.save_npz."
            )
        for member in archive.infolist():
            with archive.open(member) as file:
                shape, _, dtype = read_npy_header(file)
            if dtype.hasobject:
                raise InputError(
                    f"{name} contains pickled objects, which are never loaded. Save numbers only."
                )
            # Deflate's maximum compression ratio is 1,032.
            if math.prod(shape) * dtype.itemsize > min(member.file_size, 1032 * stored_bytes):
                raise InputError(
                    f"{name} declares an array of shape {shape}, more than it contains. Save it again."
                )
