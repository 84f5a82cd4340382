"""Input handling common to both builds: rewinding a stream, fingerprinting a file and combining reports."""

import collections
import os
from collections.abc import Iterator, Sequence
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.edges import EdgeReader
from measureprop.io.storage import files


class RewindableReader(EdgeReader):
    """Buffers what `peek_batches` reads, so that single-use input such as a pipe can be read again."""

    def __init__(self, reader: EdgeReader) -> None:
        self.name, self.size_bytes, self.report = reader.name, 0, {}
        self._reader = reader
        self._remaining_batches: Iterator[EdgeBatch] | None = None
        self._buffered_batches: collections.deque[EdgeBatch] = collections.deque()

    def iter_batches(self) -> Iterator[EdgeBatch]:
        return self._read_batches()

    def _read_batches(self) -> Iterator[EdgeBatch]:
        while self._buffered_batches:
            yield self._buffered_batches.popleft()
        if self._remaining_batches is None:
            self._remaining_batches = self._reader.iter_batches()
        # Not "yield from", which would close the wrapped reader along with this generator.
        while (batch := next(self._remaining_batches, None)) is not None:
            yield batch
        self.report = self._reader.report

    def peek_batches(self) -> Iterator[EdgeBatch]:
        for batch in self._read_batches():
            self._buffered_batches.append(batch)
            yield batch


def get_file_fingerprint(reader: EdgeReader) -> list[Any] | None:
    """Return a reader's path, file version and options, or None unless it reads a regular file or S3."""
    path = getattr(reader, "path", "")
    if files.is_remote(path):
        return [path, files.get_etag(path), repr(reader.options)]
    if path == "-" or path.startswith(("/dev/fd/", "/dev/stdin", "/proc/")) or not os.path.isfile(path):
        return None
    stat = os.stat(path)
    return [path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, repr(reader.options)]


def make_empty_input_error() -> InputError:
    """Return the error for an input with no rows."""
    return InputError("The input has no edges. Label propagation needs at least one edge.")


def combine_reports(reports: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Sum the readers' counts. Any other key keeps its common value, or lists up to 10 distinct values."""
    name_by_weighted = {
        report["weighted"]: report["name"] for report in reports if "weighted" in report and report["edges"]
    }
    if len(name_by_weighted) > 1:
        weighted, unweighted = name_by_weighted[True], name_by_weighted[False]
        raise InputError(
            f"{weighted} has weights and {unweighted} has none. Add them, pass "
            f"{name_option('EdgeOptions.unweighted', True)}, or relate the inputs with "
            f"{name_option('EdgeOptions.weight_multipliers')}."
        )
    name_by_typed = {report["is_typed"]: report["name"] for report in reports if "is_typed" in report}
    if len(name_by_typed) > 1:
        raise InputError(
            f"{name_by_typed[True]} has node types and {name_by_typed[False]} has none. Pass "
            f"{name_option('EdgeOptions.node_types')} once per input, or "
            f"{name_option('EdgeOptions.node_types', 'none')} for one id space."
        )
    combined = {}
    for name in dict.fromkeys(name for report in reports for name in report):
        values = [report[name] for report in reports if name in report]
        if all(type(value) is int for value in values):
            combined[name] = sum(values)
        else:
            distinct = list({repr(value): value for value in values}.values())
            combined[name] = distinct[0] if len(distinct) == 1 else distinct[:10]
    combined.pop("edges", None)  # The build counts them again, as edges_read.
    combined.pop("is_typed", None)
    if len(reports) > 1 and "name" in reports[0]:
        combined["name"] = f"{reports[0]['name']} and {len(reports) - 1:,} more"
    return combined
