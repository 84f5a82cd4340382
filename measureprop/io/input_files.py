"""Find and open input files: paths, globs, directories, URLs and standard input."""

import contextlib
import glob
import io
import os
import re
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.urls import is_url, redact_path
from measureprop.io.datasets import DELTA_LOG, Partition, list_delta_files, parse_hive_partitions
from measureprop.io.storage.files import check_s3_url

_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd", rb"BZh\d1AY": "bz2"}
_MAGIC_BYTES = 4096  # Enough to reach the root element of an XML document.


class InputFile(NamedTuple):
    """A path, a URL or ``"-"``, its stored size (0 for a pipe), and its partition keys."""

    path: str
    size_bytes: int
    partition: Partition = ()


def is_path(source: Any) -> bool:
    """Return whether `source` is a path rather than in-memory data."""
    return isinstance(source, str | os.PathLike)


def list_paths(source: Any) -> list[Any]:
    """Return the paths of `source`, which is one or a list of them, or an empty list for in-memory data."""
    paths = [source] if is_path(source) else source
    return list(paths) if isinstance(paths, list | tuple) and all(map(is_path, paths)) else []


def get_display_name(path: str) -> str:
    """Return `path` for use in messages, without a URL's credentials or signature."""
    return "standard input" if path == "-" else redact_path(path)


def describe_error(error: Exception, path: str) -> str:
    """Return the reason for a library's `error` about `path`. Its text could quote a URL's secrets."""
    if redact_path(path) == path:
        return str(getattr(error, "strerror", None) or error)
    return f"{type(error).__name__} {getattr(error, 'status', '')}".strip()


def get_filesystem(url: str) -> tuple[Any, str]:
    """Return the fsspec file system of `url` and the path within it."""
    import fsspec

    check_s3_url(url)
    try:
        return fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        hint = " Install s3fs." if url.startswith("s3") else ""
        raise InputError(f"Cannot open {get_display_name(url)}: {error}.{hint}") from None


def check_remote_output(url: str) -> None:
    """Raise InputError if the output `url` is a directory or its bucket is unreachable."""
    with _translate_open_errors(url):
        fs, path = get_filesystem(url)
        if url.endswith("/") or fs.isdir(path):
            raise InputError(f"The output {get_display_name(url)} is a directory. Specify a file.")
        if url.startswith("s3") and not fs.exists(path.partition("/")[0]):
            raise InputError(
                f"Cannot find the bucket of {get_display_name(url)}. Check its name and the credentials."
            )


def find_files(source: str | os.PathLike[str]) -> list[InputFile]:
    """Expand a path, glob or directory into files, sorted by name."""
    path = os.fspath(source)
    if path == "-":
        return [InputFile(path, 0)]
    path = os.path.expanduser(path)
    with _translate_open_errors(path):
        if file := _find_single_file(path):
            return [file]
        files = _find_delta_files(path) or (_find_remote_files if is_url(path) else _find_local_files)(path)
    if not files:
        raise InputError(f"{get_display_name(path)}: no such file. Check the path.")
    return _attach_partitions(files, _get_base_directory(path))


def _find_single_file(path: str) -> InputFile | None:
    if is_url(path):
        fs, remote_path = get_filesystem(path)
        return InputFile(path, fs.size(remote_path) or 0) if fs.isfile(remote_path) else None
    is_file = os.path.exists(path) and not os.path.isdir(path)  # It may be a pipe.
    return InputFile(os.path.normpath(path), os.path.getsize(path)) if is_file else None


def _get_base_directory(path: str) -> str:
    """Return the directory `path`, or the part of a glob before its first wildcard."""
    if os.path.isdir(path) or not glob.has_magic(path):
        return path.rstrip("/") or "/"
    return os.path.dirname(re.split(r"[*?[]", path)[0]) or "."


def _attach_partitions(files: list[InputFile], directory: str) -> list[InputFile]:
    """Return `files` with the partition keys in their paths below `directory`, unless they have keys."""
    relative_paths = [os.path.relpath(file.path, directory).replace(os.sep, "/") for file in files]
    partitions = parse_hive_partitions(relative_paths)
    return [
        file._replace(partition=file.partition or keys) for file, keys in zip(files, partitions, strict=True)
    ]


def _find_delta_files(path: str) -> list[InputFile]:
    """Return the current files of the Delta table `path`. A read that bypasses a log raises InputError."""
    if path.startswith(("http:", "https:")):
        return []  # HTTP has no directories.
    directory = re.sub(r"(/[^/=]+=[^/]*)+$", "", _get_base_directory(path))  # Above any partition.
    name = get_display_name(directory)
    fs, fs_directory = get_filesystem(directory)
    if fs.exists(f"{fs_directory}/.hoodie") or fs.glob(
        f"{glob.escape(fs_directory)}/metadata/*.metadata.json"
    ):
        raise InputError(
            f"{name} is a Hudi or Iceberg table, which also holds deleted rows. Export it as Parquet."
        )
    if not fs.exists(f"{fs_directory}/{DELTA_LOG}"):
        return []
    if directory != path.rstrip("/"):
        raise InputError(
            f"{name} is a Delta table, whose files also hold deleted rows. Pass the directory {name}."
        )
    files = [
        InputFile(f"{directory}/{file}", size_bytes, keys)
        for file, size_bytes, keys in list_delta_files(fs, fs_directory, name)
    ]
    if not files:
        raise InputError(f"{name} is a Delta table without rows.")
    return files


def _find_local_files(path: str) -> list[InputFile]:
    files = []
    for match in [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True)):
        if not os.path.isdir(match):
            paths = [] if _is_marker_file(match) else [match]
        elif match == path or "**" not in path:  # A recursive glob already matches the files.
            relative_paths = glob.glob("**", root_dir=match, recursive=True)
            names = [name for name in relative_paths if os.path.isfile(os.path.join(match, name))]
            paths = [os.path.join(match, name) for name in _select_data_files(match, names)]
        else:
            paths = []
        files += [InputFile(os.path.normpath(name), os.path.getsize(name)) for name in paths]
    return files


def _find_remote_files(url: str) -> list[InputFile]:
    fs, path = get_filesystem(url)
    if glob.has_magic(path):
        listing = fs.glob(path, detail=True)
        names = sorted(name for name, info in listing.items() if info["type"] == "file")
        names = [name for name in names if not _is_marker_file(name)]
    else:
        listing, directory = fs.find(path, detail=True), path.rstrip("/") + "/"
        relative_paths = [name.removeprefix(directory) for name in listing]
        names = (
            [directory + name for name in _select_data_files(url, relative_paths)] if relative_paths else []
        )
    return [InputFile(fs.unstrip_protocol(name), listing[name]["size"]) for name in names]


def _is_marker_file(path: str) -> bool:
    return os.path.basename(path) in ("_SUCCESS", "_metadata", "_common_metadata")


def _select_data_files(directory: str, names: list[str]) -> list[str]:
    """Return the Parquet files among `names`, or else the parts that Spark and Hive write."""
    names = sorted(name for name in names if not re.search(r"(^|[/\\])[._]", name))
    for pattern in (r"\.(parquet|parq|pq)$", r"(^|[/\\])(part[-.]\d|\d{6}_\d)"):
        if data_files := [name for name in names if re.search(pattern, name, re.IGNORECASE)]:
            return data_files
    directory = get_display_name(directory).rstrip("/")
    raise InputError(
        f"{directory} is a directory without Parquet files. Pass a file, or a glob like '{directory}/*.csv'."
    )


@contextlib.contextmanager
def _translate_open_errors(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Exception types vary by remote file system.
        raise InputError(f"Cannot open {get_display_name(path)}: {describe_error(error, path)}.") from None


class _PrefixedStream(io.RawIOBase):
    """A non-seekable stream, with its already consumed bytes prepended."""

    def __init__(self, prefix: bytes, stream: BinaryIO) -> None:
        self._prefix, self._stream = io.BytesIO(prefix), stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        prefix = self._prefix.read(size)
        return prefix + (self._stream.read() if size < 0 else self._stream.read(size - len(prefix)))


@contextlib.contextmanager
def open_file(path: str) -> Iterator[tuple[BinaryIO, bytes]]:
    """Yield the decompressed stream and its magic bytes. Opens `path` once, so pipes work."""
    with contextlib.ExitStack() as stack:
        with _translate_open_errors(path):
            if path == "-":
                stream: Any = sys.stdin.buffer
            elif is_url(path):
                fs, remote_path = get_filesystem(path)
                stream = stack.enter_context(fs.open(remote_path, "rb"))
                stream.read = _translate_open_errors(path)(stream.read)
            else:
                stream = stack.enter_context(open(path, "rb"))
            magic = stream.read(_MAGIC_BYTES)
            if path != "-" and stream.seekable():
                stream.seek(0)
            else:
                stream = _PrefixedStream(magic, stream)
            for pattern, codec in _CODECS.items():
                if re.match(pattern, magic):
                    decompressed = stack.enter_context(pa.CompressedInputStream(stream, codec))
                    magic = decompressed.read(_MAGIC_BYTES)
                    stream = _PrefixedStream(magic, decompressed)
                    break
        yield stream, magic


def ensure_seekable(stream: BinaryIO) -> BinaryIO:
    """Return `stream`, or an in-memory copy if it is a pipe. Parquet and zip readers seek to the end."""
    return stream if stream.seekable() else io.BytesIO(stream.read())
