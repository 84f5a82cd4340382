"""The interface of an edge file format, and the open file that it reads."""

import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.io.datasets import Partition
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.tables.decoding import LongLineError, make_long_line_error, read_text_chunks
from measureprop.io.tables.rows import RowBatch

logger = logging.getLogger(__name__)

NODES_PER_BATCH = 2**21


@dataclass
class EdgeFile:
    """An open, decompressed file. A format reads either `stream` or the text, and updates `report`."""

    name: str
    stream: BinaryIO
    magic: bytes
    partition: Partition
    options: EdgeOptions
    report: dict[str, Any]

    @property
    def extension(self) -> str:
        """The lowercase extension of the name, before that of a codec."""
        return re.sub(r"\.(gz|zst|bz2)$", "", self.name.lower()).rpartition(".")[2]

    @functools.cached_property
    def _chunks(self) -> Iterator[bytes]:
        return read_text_chunks(self.stream, self.name, self.options.encoding)

    @functools.cached_property
    def head(self) -> bytes:
        """The first lines, as UTF-8."""
        try:
            return next(self._chunks, b"")
        except LongLineError:
            raise make_long_line_error(self.name, 1) from None

    def iter_chunks(self) -> Iterator[bytes]:
        """Return the text in chunks of whole lines, starting with `head`."""
        return itertools.chain([self.head], self._chunks)

    def record_weight(self, source: str | None) -> None:
        """Record where the weights come from, or that there are none."""
        self.report.update(weighted=source is not None, columns={"weight": source})


class EdgeFormat(NamedTuple):
    """A format of edge files.

    Attributes
    ----------
    name : str
        The value of ``EdgeOptions.format`` and of the report's ``format``.
    matches_file : callable
        Detects the format.
    read_batches : callable
    has_signature : bool
        Whether `matches_file` is certain, so that no other format may be chosen.
    """

    name: str
    matches_file: Callable[[EdgeFile], bool]
    read_batches: Callable[[EdgeFile], Iterator[EdgeBatch]]
    has_signature: bool = False


def iter_node_batches(n_nodes: int, node_type: str | None = None) -> Iterator[EdgeBatch]:
    """Declare the nodes 1 to `n_nodes`."""
    for start in range(0, n_nodes, NODES_PER_BATCH):
        nodes = from_numpy(np.arange(start, min(start + NODES_PER_BATCH, n_nodes), dtype=np.int64) + 1)
        yield EdgeBatch(nodes[:0], nodes[:0], None, nodes, (node_type, node_type) if node_type else None)


def parse_node_numbers(rows: RowBatch, column: int, n_nodes: int) -> pa.Array:
    """Return `column` as integers from 1 to `n_nodes`."""
    index = rows.parse_numbers(column, "index")
    valid = (index >= 1) & (index <= n_nodes) & (index == np.floor(index))
    rows.reject_rows(~valid, column, f"the index {{}} is not one of 1 to {n_nodes:,}, the declared size.")
    return from_numpy(index.astype(np.int64))


def can_labels_be_ids(name: str, labels: Sequence[Any]) -> bool:
    """Return whether every node has a distinct label, where None is no label. Warn if only some have."""
    are_distinct = len({str(label) for label in labels if label is not None}) == len(labels)
    if not are_distinct and any(label is not None for label in labels):
        logger.warning("%s has missing or repeated node labels, so its node numbers are the ids.", name)
    return are_distinct
