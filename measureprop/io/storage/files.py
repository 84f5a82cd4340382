"""File operations on local paths and ``s3://`` URLs.

Writes are atomic, so a task that writes a file is idempotent. S3 credentials and endpoint come from
the standard ``AWS_*`` variables and configuration files, which workers need too.
"""

import contextlib
import errno
import logging
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from measureprop.core.errors import InputError, MeasurepropError, RunError
from measureprop.core.urls import has_user_info, redact_path

logger = logging.getLogger(__name__)

STORAGE_ERRORS = (MeasurepropError, OSError)

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_MIN_MMAP_BYTES = 2**18  # Smaller files are faster to copy than to memory-map.


def is_remote(path: str) -> bool:
    """Return whether `path` is on S3."""
    return path.startswith("s3://")


def is_partial(name: str) -> bool:
    """Return whether `name` is a temporary file of `write_file`."""
    return re.fullmatch(r"\.[0-9a-f]{32}\.partial", name) is not None


def resolve_path(path: str | os.PathLike[str]) -> str:
    """Return the absolute path or normalized URL, which is valid on every worker."""
    text = os.fspath(path)
    if not text or "\0" in text:
        raise InputError(f"{text!r} is not a path.")
    if not _SCHEME.match(text):
        return os.path.abspath(os.path.expanduser(text))
    check_s3_url(text)
    if not re.fullmatch(r"s3://[^/*?\[]+(/[^*?\[]*)?", text):
        raise InputError(
            f"Invalid store location {redact_path(text)}. Pass a path, or s3://BUCKET/NAME without wildcards."
        )
    return text.rstrip("/")


def check_s3_url(url: str) -> None:
    """Raise InputError if `url` is on S3 and contains keys, which S3 would take for the bucket's name."""
    if url.startswith("s3") and has_user_info(url):
        raise InputError(
            f"The URL of {redact_path(url)} contains credentials. Remove them, and set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY instead."
        )


def join_path(path: str, *names: str) -> str:
    """Append `names` to `path`."""
    return "/".join([path, *names])


@contextlib.contextmanager
def _connect_s3(path: str, action: str = "reach") -> Iterator[Any]:
    try:
        import botocore.exceptions
        import s3fs
    except ImportError:
        raise InputError(f"{path} needs s3fs. Install it with: pip install s3fs") from None
    try:
        # Other processes write here, so a cached listing would be stale.
        yield s3fs.S3FileSystem(use_listings_cache=False)
    except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError, OSError) as error:
        if isinstance(error, FileNotFoundError) and action != "write":
            raise
        raise RunError(f"Cannot {action} {path}: {error}. Check the AWS_* keys and endpoint.") from None


def path_exists(path: str) -> bool:
    """Return whether a file or directory exists at `path`."""
    if not is_remote(path):
        return os.path.lexists(path)
    with _connect_s3(path) as s3:
        return s3.exists(path)


def list_names(directory: str) -> list[str]:
    """Return the sorted entries of `directory`, or an empty list if it is not a directory."""
    try:
        if not is_remote(directory):
            return sorted(os.listdir(directory))
        with _connect_s3(directory) as s3:
            prefix = directory.removeprefix("s3://") + "/"
            keys = s3.ls(directory, detail=False)
            return sorted({key[len(prefix) :].strip("/") for key in keys if key.startswith(prefix)} - {""})
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove_path(path: str) -> None:
    """Delete a file, or a directory recursively. A missing `path` is ignored. Raises if anything remains."""
    if not is_remote(path) and (os.path.islink(path) or not os.path.isdir(path)):
        remove_file(path)
        return
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            with _connect_s3(path, "delete") as s3:
                s3.rm(path, recursive=True)
        else:
            shutil.rmtree(path)
    # Some versions of s3fs ignore the errors of single keys, and rmtree stops at a file that has vanished.
    if path_exists(path):
        raise RunError(f"Cannot delete {path}. Check that deleting is permitted, and run again.")


def remove_file(path: str) -> None:
    """Delete one file. A missing `path` is ignored."""
    with contextlib.suppress(FileNotFoundError):
        if is_remote(path):
            with _connect_s3(path, "delete") as s3:
                s3.rm_file(path)
        else:
            os.unlink(path)


def remove_empty_directory(path: str) -> None:
    """Delete a local directory if it is empty. S3 has no empty directories."""
    if not is_remote(path):
        with contextlib.suppress(OSError):
            os.rmdir(path)


def discard_path(path: str) -> None:
    """Like `remove_path`, for files that nothing will read again: a failure is only a warning."""
    try:
        remove_path(path)
    except STORAGE_ERRORS as error:
        logger.warning("Unused files remain in %s. %s", path, error)


def get_file_size(path: str) -> int:
    """Return the size in bytes. Raises FileNotFoundError if `path` is not a file."""
    if is_remote(path):
        with _connect_s3(path) as s3:
            info = s3.info(path)
        if info["type"] == "file":
            return int(info["size"])
    elif os.path.isfile(path):
        return os.path.getsize(path)
    raise FileNotFoundError(errno.ENOENT, "No such file", path)


def is_file(path: str) -> bool:
    """Return whether `path` is a file."""
    try:
        return get_file_size(path) >= 0
    except FileNotFoundError:
        return False


def get_etag(url: str) -> str:
    """Return the ETag of an S3 object, which changes with its content."""
    with _connect_s3(url) as s3:
        return str(s3.info(url).get("ETag"))


def read_file(path: str, start: int = 0, size: int | None = None) -> np.ndarray:
    """Return up to `size` bytes from `start` as a read-only array, memory-mapped if large and local."""
    if size == 0:
        data = b""
    elif is_remote(path):
        with _connect_s3(path) as s3:
            data = s3.cat_file(path, start=start or None, end=None if size is None else start + size)
    else:
        data = _read_local_file(path, start, size)
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False
    return array


def _read_local_file(path: str, start: int, size: int | None) -> Any:
    """Read through one open file, so that a concurrent replacement yields the old or the new content."""
    with open(path, "rb") as file:
        remaining_bytes = max(os.fstat(file.fileno()).st_size - start, 0)
        size_bytes = remaining_bytes if size is None else min(size, remaining_bytes)
        if size_bytes < _MIN_MMAP_BYTES:
            file.seek(start)
            return file.read(size_bytes)
    import pyarrow as pa

    # Unlike the standard library's, Arrow's map does not hold a file descriptor open.
    with pa.memory_map(path) as mapped:
        mapped.seek(start)
        return mapped.read_buffer(size)


def write_file(path: str, *buffers: Any, durable: bool = False) -> None:
    """Atomically replace `path` with the concatenated `buffers`, and fsync it if `durable`."""
    if is_remote(path):
        with _connect_s3(path, "write") as s3:
            s3.pipe_file(path, b"".join(buffers))
        return
    directory = os.path.dirname(path)
    temporary_path = join_path(directory, f".{uuid.uuid4().hex}.partial")
    try:
        with translate_write_errors(path):
            os.makedirs(directory, exist_ok=True)
            with open(temporary_path, "wb") as file:
                file.writelines(buffers)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(temporary_path, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary_path)
        raise
    if durable:
        sync_paths([directory, os.path.dirname(directory)])


def create_file(path: str, data: bytes) -> bool:
    """Create `path` unless it exists, and return whether this call did. Only one concurrent call can.

    A local file is empty for a moment.
    """
    if is_remote(path):
        return _create_s3_object(path, data)
    with translate_write_errors(path):
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "xb") as file:
                file.write(data)
        except (FileExistsError, FileNotFoundError):  # The second if the directory was deleted meanwhile.
            return False
        except OSError:
            remove_file(path)
            raise
    return True


def _create_s3_object(url: str, data: bytes) -> bool:
    with _connect_s3(url, "write") as s3:
        try:
            s3.pipe_file(url, data, mode="create")  # Sends "If-None-Match: *".
            return True
        except OSError as error:
            # s3fs raises FileExistsError only for AWS's form of a failed condition, so check the code.
            if not re.search("PreconditionFailed|ConditionalRequestConflict", str(error.__cause__)):
                raise
    try:
        return bytes(read_file(url)) == data  # A retried request can conflict with its own first attempt.
    except FileNotFoundError:
        return False


def create_directory(path: str) -> None:
    """Create a local directory and its parents. Raises InputError unless it is then writable."""
    if is_remote(path):
        return
    try:
        os.makedirs(path, exist_ok=True)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    if not os.access(path, os.W_OK):
        raise InputError(f"{path} is not writable. Choose another path.")


def sync_paths(paths: Iterable[str]) -> None:
    """Call fsync on the local files and directories among `paths`."""
    for path in paths:
        if is_remote(path):
            continue
        try:
            with translate_write_errors(path):
                descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)
        except RunError:
            if not os.path.isdir(path):  # Some file systems cannot fsync a directory.
                raise


@contextlib.contextmanager
def translate_write_errors(name: str) -> Iterator[None]:
    """Turn an OSError of the block, which often names no file, into a RunError that names `name`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"No disk space is left to write {name} ({error.strerror}). Free disk space and rerun."
            raise RunError(message) from None
        raise RunError(f"Cannot write {name}: {error.strerror or error}.") from None
