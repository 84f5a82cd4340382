"""Validate output paths, and write tables and other files atomically."""

import contextlib
import io
import itertools
import os
import secrets
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from measureprop.core.errors import InputError, RunError
from measureprop.core.signals import exit_on_termination
from measureprop.core.urls import is_url
from measureprop.io.input_files import (
    check_remote_output,
    describe_error,
    find_files,
    get_display_name,
    get_filesystem,
    is_path,
)
from measureprop.io.storage.files import sync_paths, translate_write_errors
from measureprop.io.tables.formulas import RESULT_COLUMNS
from measureprop.io.writers.csv_encoder import encode_csv
from measureprop.io.writers.parquet import (
    check_parquet_directory,
    is_parquet_directory,
    iter_row_groups,
    write_parquet,
    write_parquet_directory,
)

Path = str | os.PathLike[str]

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_CODECS = {".gz": "gzip", ".zst": "zstd"}


def _infer_table_format(path: str) -> tuple[str | None, str | None]:
    """Return the separator (None for Parquet) and the compression codec for the extension of `path`."""
    stem, extension = os.path.splitext(path.lower())
    if extension in (".parquet", ".pq") or is_parquet_directory(path):
        return None, None
    if codec := _CODECS.get(extension):
        extension = os.path.splitext(stem)[1]
    if extension in _SEPARATORS:
        return _SEPARATORS[extension], codec
    if is_stream(path):
        return ",", None
    raise InputError(
        f"Cannot infer the format of {get_display_name(path)}. "
        "Use the extension .csv or .tsv (optionally with .gz or .zst), "
        "or .parquet."
    )


def is_stream(path: str) -> bool:
    """Return whether `path` is standard output, a pipe or a device, which is written in place."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or path in ("-", "/dev/stdout", "/dev/stderr")


def check_output(path: Path, inputs: Iterable[Any] = (), *, table: bool = True) -> None:
    """Raise InputError if `path` is not writable or would overwrite an input. Call it before computing.

    Parameters
    ----------
    path : path, URL or "-"
    inputs : iterable
        Paths, globs, directories, stores and lists of them. Other values are ignored.
    table : bool
        Whether the extension must be one that `write_table` supports.
    """
    path = os.fspath(path)
    if is_stream(path):
        return
    name, inputs = get_display_name(path), [inputs] if is_path(inputs) else list(inputs)
    if is_url(path):
        check_remote_output(path)
    else:
        path = os.path.expanduser(path)
        directory = os.path.dirname(os.path.realpath(path))
        if table and is_parquet_directory(path):
            check_parquet_directory(path, map(_canonicalize_path, _iter_paths(inputs)))
        elif os.path.isdir(path) or not os.path.basename(path):
            raise InputError(f"The output {name!r} is a directory. Specify a file.")
        if not os.path.isdir(directory):
            raise InputError(f"The directory of the output {name} does not exist. Create it first.")
        if not os.access(directory, os.W_OK) or (os.path.exists(path) and not os.access(path, os.W_OK)):
            raise InputError(f"The output {name} is not writable. Choose another path.")
    if os.path.basename(path) == "zarr.json":
        raise InputError(f"The output {name} is named like the manifest of a store. Choose another name.")
    for source in _iter_paths(inputs):
        if _overlaps_input(path, source):
            raise InputError(
                f"The output {name} is, or lies within, the input {get_display_name(source)}. "
                "Choose another name."
            )
    if table:
        _infer_table_format(path)


def check_distinct_outputs(outputs: Iterable[Path | None]) -> None:
    """Raise InputError if two `outputs` resolve to the same file."""
    paths = [_canonicalize_path(os.fspath(path)) for path in outputs if path is not None]
    if repeated := [path for path in paths if paths.count(path) > 1]:
        raise InputError(f"Two outputs name {os.path.basename(repeated[0])}. Choose another name for one.")


def _iter_paths(inputs: Iterable[Any]) -> Iterator[str]:
    for source in inputs:
        if is_path(source):
            yield os.fspath(source)
        elif isinstance(source, list | tuple) and source and is_path(source[0]):
            yield from _iter_paths(source)


def _canonicalize_path(path: str) -> str:
    path = path.removeprefix("file://")
    return path.rstrip("/") if is_url(path) else os.path.realpath(os.path.expanduser(path))


def _overlaps_input(path: str, source: str) -> bool:
    output = _canonicalize_path(path)
    if source == "-":
        with contextlib.suppress(OSError, ValueError, AttributeError):
            return os.path.samestat(os.fstat(sys.stdin.fileno()), os.stat(output))
        return False
    input_path = _canonicalize_path(source)
    if output == input_path or output.startswith((input_path + "/", input_path + os.sep)):
        return True
    if is_url(output) != is_url(input_path) or not (is_url(output) or os.path.exists(output)):
        return False
    try:
        files = [_canonicalize_path(file.path) for file in find_files(source)]
    except InputError:
        return False  # The reader reports the invalid input later.
    return output in files or (not is_url(output) and any(os.path.samefile(output, file) for file in files))


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` only if the block exits without an exception.

    A file that is replaced keeps its permissions, and symlinks to it stay valid. Standard output
    (``"-"``), pipes and devices are written to directly.
    """
    path = os.fspath(path)
    context: contextlib.AbstractContextManager[BinaryIO]
    if path == "-":
        context = _open_standard_output()
    elif is_stream(path):
        context = _open_buffered(path, "a", path)
    else:
        context = _open_atomic_remote(path) if is_url(path) else _open_atomic_local(_canonicalize_path(path))
    with exit_on_termination(), context as file:
        yield file


class _OutputFile(io.FileIO):
    """A raw file whose write errors name it."""

    def __init__(self, file: str | int, mode: str, display_name: str) -> None:
        self._display_name = display_name
        with translate_write_errors(display_name):
            super().__init__(file, mode, closefd=isinstance(file, str))

    def write(self, data: Any) -> int:
        with translate_write_errors(self._display_name):
            return super().write(data)


def _open_buffered(
    file: str | int, mode: str, display_name: str
) -> contextlib.AbstractContextManager[BinaryIO]:
    """Open a path or a descriptor. Unlike a raw file, a buffered one continues after a short write."""
    return io.BufferedWriter(_OutputFile(file, mode, display_name))


@contextlib.contextmanager
def _open_standard_output() -> Iterator[BinaryIO]:
    sys.stdout.flush()
    stream = sys.stdout.buffer  # With PYTHONUNBUFFERED this is a raw file.
    if isinstance(getattr(stream, "raw", stream), io.FileIO):
        with _open_buffered(stream.fileno(), "w", "standard output") as file:
            yield file
    else:
        yield stream
        stream.flush()


@contextlib.contextmanager
def _open_atomic_local(path: str) -> Iterator[BinaryIO]:
    check_output(path, table=False)
    directory, name = os.path.split(path)
    temporary = os.path.join(directory, f".{name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with _open_buffered(temporary, "x", path) as file:
            if os.path.exists(path):
                os.chmod(temporary, stat.S_IMODE(os.stat(path).st_mode))
            yield file
            file.flush()
            with translate_write_errors(path):
                os.fsync(file.fileno())
        with translate_write_errors(path):
            os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
    sync_paths([directory])


@contextlib.contextmanager
def _open_atomic_remote(url: str) -> Iterator[BinaryIO]:
    (fs, path), name = get_filesystem(url), get_display_name(url)
    # Spool to disk first, to distinguish an exception in the block from an upload failure.
    with tempfile.TemporaryDirectory(prefix="measureprop-upload-") as directory:
        spool_path = os.path.join(directory, "output")
        with _open_buffered(spool_path, "x", f"{spool_path}, for {name}") as file:
            yield file
        try:
            fs.put_file(spool_path, path)  # Windows cannot reopen a file until it is closed.
        except Exception as error:  # Exception types vary by remote file system.
            raise RunError(f"Cannot write {name}: {describe_error(error, url)}.") from None


def write_table(batches: Iterable[pa.RecordBatch], path: Path) -> None:
    """Write batches of one schema as CSV, TSV or Parquet, by the extension of `path`.

    CSV and TSV may end in ``.gz`` or ``.zst``; ``"-"`` is CSV on standard output. Nulls are written
    as empty cells, and text that a spreadsheet would evaluate is prefixed with an apostrophe. A local
    ``NAME.parquet/`` is a directory with a file per row group.
    """
    separator, codec = _infer_table_format(os.fspath(path))
    batches = iter(batches)
    first_batch = next(batches, None)
    if first_batch is None:
        first_batch = pa.record_batch([pa.nulls(0, pa.string())] * len(RESULT_COLUMNS), names=RESULT_COLUMNS)
    batches = itertools.chain([first_batch], batches)
    if is_parquet_directory(os.fspath(path)):
        write_parquet_directory(batches, first_batch.schema, _canonicalize_path(os.fspath(path)), open_atomic)
        return
    with open_atomic(path) as file:
        if separator is None:
            write_parquet(iter_row_groups(batches, first_batch.schema), first_batch.schema, file)
        else:
            for chunk in encode_csv(batches, first_batch.schema.names, separator, codec):
                file.write(chunk)
