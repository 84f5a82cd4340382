"""The scratch files of a build, and the stored results of its completed tasks.

A file is a sequence of *segments*, each a few flat arrays, so one task can write a segment for each of
many readers. Files are not fsynced. Instead every segment has a checksum, which detects torn writes.
"""

import contextlib
import json
import logging
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from measureprop.core.errors import InputError, StoreError
from measureprop.core.threads import map_on_threads
from measureprop.io.storage import files
from measureprop.io.storage.lock import LockLostError
from measureprop.io.storage.transaction import SCRATCH_DIRECTORY, StoreTransaction

logger = logging.getLogger(__name__)

_DIRECTORY_PATTERN = re.compile(r".*[/\\]measureprop-build-[0-9a-f]{32}")
_MAX_ARRAYS = 8
_ALIGNMENT = 8
# A file starts with one header per segment. An array that is None has an empty type.
_HEADER_DTYPE = np.dtype(
    [
        ("digest", "<u8"),
        ("start", "<i8"),
        ("count", "<i8"),
        ("bytes", "<i8", _MAX_ARRAYS),
        ("types", "S4", _MAX_ARRAYS),
    ]
)

Segment = Sequence[np.ndarray | None]


@dataclass(frozen=True)
class ScratchStore:
    """A directory that every task of the build can access. A file is identified by `kind` and `key`.

    No task starts once `owner_file` is missing, which means that another build has taken over the store.
    """

    directory: str
    owner_file: str | None = None

    def _get_path(self, kind: str, key: int | str) -> str:
        return files.join_path(self.directory, kind, str(key))

    def write_segments(self, kind: str, key: int | str, *segments: Segment) -> None:
        """Write a file of segments."""
        headers = np.zeros(len(segments), _HEADER_DTYPE)
        buffers, start = [headers.view(np.uint8)], headers.nbytes
        for index, segment in enumerate(segments):
            header, digest = headers[index], xxhash.xxh3_64()
            header["start"], header["count"] = start, len(segment)
            for slot, array in enumerate(segment):
                if array is not None:
                    header["types"][slot], header["bytes"][slot] = array.dtype.str, array.nbytes
                    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
                    for buffer in (data, np.zeros(-len(data) % _ALIGNMENT, np.uint8)):
                        buffers.append(buffer)
                        digest.update(buffer.data)
                        start += len(buffer)
            digest.update(header.tobytes()[8:])
            header["digest"] = digest.intdigest()
        files.write_file(self._get_path(kind, key), *buffers)

    def read_segment(self, kind: str, key: int | str, segment: int = 0) -> list[Any]:
        """Return the read-only arrays of one segment, after verifying its checksum."""
        path = self._get_path(kind, key)
        try:
            raw = files.read_file(path, segment * _HEADER_DTYPE.itemsize, _HEADER_DTYPE.itemsize)
            header = raw.view(_HEADER_DTYPE)[0]
            sizes = header["bytes"].tolist()
            padded = [size + -size % _ALIGNMENT for size in sizes]
            data = files.read_file(path, int(header["start"]), sum(padded))
        except (FileNotFoundError, IndexError, ValueError):
            raise _make_corrupt_file_error(path) from None
        digest = xxhash.xxh3_64(data.data)
        digest.update(raw[8:].data)
        if digest.intdigest() != header["digest"]:
            raise _make_corrupt_file_error(path)
        arrays, start = [], 0
        for dtype, size, padded_size in zip(header["types"][: header["count"]], sizes, padded, strict=False):
            arrays.append(data[start : start + size].view(dtype.decode()) if dtype else None)
            start += padded_size
        return arrays

    def gather_segments(self, kind: str, n_files: int, segment: int) -> list[Any]:
        """Read `segment` from files ``0:n_files`` of `kind`, and concatenate the corresponding arrays."""
        by_array = zip(*[self.read_segment(kind, key, segment) for key in range(n_files)], strict=True)
        return [None if arrays[0] is None else np.concatenate(arrays) for arrays in by_array]

    def delete_files(self, kinds: Iterable[str], key: int | str | None = None) -> None:
        """Delete file `key` of each of `kinds`, or all their files if `key` is None."""
        for kind in kinds:
            directory = files.join_path(self.directory, kind)
            names = files.list_names(directory) if key is None else [str(key)]
            # Freeing a large file's pages takes a while, so several threads delete.
            map_on_threads(files.discard_path, [files.join_path(directory, name) for name in names])

    def read_result(self, step: str, key: int | str = 0) -> Any:
        """Return the result that `run_once` stored for `step` and `key`, or None."""
        if not files.path_exists(self._get_path(f"done-{step}", key)):
            return None
        return json.loads(self.read_segment(f"done-{step}", key)[0].tobytes())

    def run_once(self, step: str, key: int | str, function: Callable[[], Any]) -> Any:
        """Call `function` unless its result is already stored. It must return JSON other than null."""
        if (result := self.read_result(step, key)) is not None:
            return result
        if self.owner_file is not None and not files.path_exists(self.owner_file):
            raise LockLostError(f"Another build has deleted {self.owner_file}, so this one stopped.")
        try:
            text = json.dumps(function())
        except StoreError:
            # A worker that was thought lost may have finished this task meanwhile, and deleted its input.
            if (result := self.read_result(step, key)) is None:
                raise
            return result
        self.write_segments(f"done-{step}", key, [np.frombuffer(text.encode(), np.uint8)])
        return json.loads(text)


@contextlib.contextmanager
def open_scratch(target: StoreTransaction, job_digest: str, parent: str | None) -> Iterator[ScratchStore]:
    """Yield the scratch files of an interrupted build with the same `job_digest`, or else new ones.

    New files get a directory with a unique name, in `parent` or in the store, and the store records it
    together with `job_digest`. So files that other builds left, or still write, are never read.
    """
    index = ScratchStore(files.join_path(target.path, SCRATCH_DIRECTORY))
    try:
        previous = index.read_result("start")
    except StoreError:
        previous = None
    if previous and previous["job"] == job_digest and files.path_exists(previous["folder"]):
        logger.info("Resuming the interrupted build of %s.", target.path)
        scratch = ScratchStore(previous["folder"])
    else:
        if previous and _DIRECTORY_PATTERN.fullmatch(previous["folder"]):
            files.discard_path(previous["folder"])
        target.remove_partial_output()
        name = f"measureprop-build-{uuid.uuid4().hex}"
        scratch = ScratchStore(files.join_path(parent or index.directory, name))
        if not files.is_remote(scratch.directory):
            os.makedirs(scratch.directory, 0o777 if parent != tempfile.gettempdir() else 0o700)
        for location in (index, scratch):
            location.run_once("start", 0, lambda: {"job": job_digest, "folder": scratch.directory})
    if parent is not None:  # A successor deletes the files in the store, but may not reach those in `parent`.
        owner_file = files.join_path(index.directory, os.path.basename(scratch.directory))
        files.write_file(owner_file)
        scratch = ScratchStore(scratch.directory, owner_file)
    try:
        yield scratch
    except InputError:
        target.check_owner()
        files.discard_path(scratch.directory)
        target.roll_back()
        raise
    if parent is not None:  # Committing has deleted the store's own scratch directory.
        files.discard_path(scratch.directory)


def _make_corrupt_file_error(path: str) -> StoreError:
    return StoreError(f"The scratch file {path} is missing or corrupt. Run the build again: it will restart.")


def split_into_segments(offsets: np.ndarray, *arrays: np.ndarray | None) -> list[list[np.ndarray | None]]:
    """Return one segment for each range ``offsets[i]:offsets[i + 1]`` of `arrays`."""
    spans = map(slice, offsets[:-1].tolist(), offsets[1:].tolist())
    return [[None if array is None else array[span] for array in arrays] for span in spans]


def downcast_losslessly(values: np.ndarray) -> np.ndarray:
    """Return `values` as uint32 or float32 if that is exact, and otherwise unchanged."""
    if values.dtype.kind != "f":
        in_range = not values.size or (values.min() >= 0 and values.max() < 2**32)
        return values.astype(np.uint32, copy=False) if in_range else values
    with np.errstate(over="ignore", under="ignore"):
        downcast = values.astype(np.float32, copy=False)
    return downcast if np.array_equal(downcast, values) else values
