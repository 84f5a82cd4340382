"""Pajek networks: ``*Vertices``, and then sections of arcs and edges as pairs, lists or a matrix.

networkx's parser is not used: it reads the second neighbor of an ``*Edgeslist`` as a weight, merges vertices
that share a label, and applies the direction of the first section to all.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, match_regex, to_mask, to_numpy
from measureprop.core.errors import InputError
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat, can_labels_be_ids, parse_node_numbers
from measureprop.io.tables.lists import LineReader
from measureprop.io.tables.records import WHITESPACE
from measureprop.io.tables.rows import RowBatch

_SIGNATURE = re.compile(
    rb"(?i)(?:(?:%|/\*|\*network\b)[^\r\n]*+|\s)*+\*vertices\s+(\d{1,9})(?:[ \t]+(\d{1,9}))?"
)
_EDGE_SECTIONS = ("*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix")
_MAX_UNLABELED_NODES = 2**25


class _PajekReader:
    """Reads one network. A two-mode network has one range of vertex numbers, so it needs no node types."""

    def __init__(self, file: EdgeFile) -> None:
        self._file, self._is_weighted = file, False
        self._n_nodes, self._first_mode_count = map(int, next(_SIGNATURE.finditer(file.head)).groups(b"0"))
        self._labels: dict[int, str] = {}
        self._matrix_row_count = 0

    def iter_batches(self) -> Iterator[EdgeBatch]:
        file, ids = self._file, None
        reader = LineReader(
            file.iter_chunks(), file.name, dataclasses.replace(file.options, comment="%"), WHITESPACE
        )
        for section, rows, positions in self._iter_sections(reader):
            if section == "*vertices" and ids is None:
                self._read_labels(rows, positions)
            elif section in _EDGE_SECTIONS:
                if ids is None:
                    ids = self._build_ids()
                    yield EdgeBatch(ids[:0], ids[:0], None, ids)
                source, target, weight = self._parse_edges(section, rows, positions)
                source, target = (ids.take(from_numpy(numbers - 1)) for numbers in (source, target))
                yield EdgeBatch(source, target, weight, is_symmetric=section.startswith("*edges"))
            elif section:
                raise InputError(
                    f"{rows.format_location(0)}: unexpected section {section}. Save one network alone."
                )
        file.report.update(reader.report, format="pajek", nodes=self._n_nodes)
        file.record_weight("value" if self._is_weighted else None)

    def _iter_sections(self, reader: LineReader) -> Iterator[tuple[str, RowBatch, np.ndarray]]:
        """Yield the lowercase keyword of a section, some of its cells, and their positions in their lines."""
        section, vertices_count = "", 0
        for rows, positions in reader.iter_cells():
            is_keyword = to_mask(pc.starts_with(rows.columns[0], "*")) & (positions == 0)
            for start, stop in itertools.pairwise(
                sorted({0, *np.flatnonzero(is_keyword).tolist(), len(rows)})
            ):
                indices = np.arange(start, stop)
                if is_keyword[start]:
                    section, self._matrix_row_count = rows.columns[0][start].as_py().lower(), 0
                    vertices_count += section == "*vertices"
                    indices = indices[np.asarray(rows.lines)[indices] > rows.lines[start]]
                if vertices_count > 1:
                    raise InputError(
                        f"{rows.format_location(start)}: a second *Vertices section. Save one network alone."
                    )
                if len(indices):
                    yield section, rows.take_rows(indices), positions[indices]

    def _read_labels(self, rows: RowBatch, positions: np.ndarray) -> None:
        indices = np.flatnonzero(positions == 1)
        numbers = parse_node_numbers(rows.take_rows(indices - 1), 0, self._n_nodes)
        self._labels.update(
            zip(numbers.to_pylist(), rows.take_rows(indices).columns[0].to_pylist(), strict=True)
        )

    def _build_ids(self) -> pa.Array:
        """Return the labels of the vertices if they are distinct, or else their numbers."""
        if self._n_nodes - len(self._labels) > _MAX_UNLABELED_NODES:
            raise InputError(
                f"{self._file.name} declares {self._n_nodes:,} vertices; the limit without labels is "
                f"{_MAX_UNLABELED_NODES:,}. List the edges in a CSV file."
            )
        numbers = range(1, self._n_nodes + 1)
        if self._labels and can_labels_be_ids(self._file.name, list(map(self._labels.get, numbers))):
            return from_text([self._labels[number] for number in numbers])
        return from_numpy(np.arange(1, self._n_nodes + 1))

    def _parse_edges(
        self, section: str, rows: RowBatch, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Return the 1-based endpoints of the edges in `rows`, and their weights."""
        if section == "*matrix":
            return self._parse_matrix(rows, positions)
        is_list, is_last = section.endswith("list"), np.append(positions[1:] == 0, True)
        rows.reject_rows(is_last & (positions == 0) & (not is_list), 0, "the edge from {} has no target.")
        targets = np.flatnonzero(positions >= 1 if is_list else positions == 1)
        source, target = (
            to_numpy(parse_node_numbers(rows.take_rows(indices), 0, self._n_nodes))
            for indices in (targets - positions[targets], targets)
        )
        # A weight precedes any attributes, such as "c Red".
        is_value = (positions == 2) & ~match_regex(
            rows.columns[0], r"^([A-Za-z]{1,2}|[ahk][12]|lphi|fos|font)$"
        )
        if is_list or self._file.options.unweighted or not is_value.any():
            return source, target, None
        self._is_weighted, weight, values = True, np.ones(len(rows)), np.flatnonzero(is_value)
        weight[values - 1] = rows.take_rows(values).parse_weights(0)
        return source, target, weight[targets]

    def _parse_matrix(
        self, rows: RowBatch, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The matrix of a two-mode network has the first mode as rows, and the second as columns."""
        source = self._matrix_row_count + np.cumsum(positions == 0)
        target, is_last = self._first_mode_count + positions + 1, np.append(positions[1:] == 0, True)
        is_outside = (source > (self._first_mode_count or self._n_nodes)) | (
            is_last & (target != self._n_nodes)
        )
        rows.reject_rows(is_outside, 0, "the row does not fit the declared number of vertices.")
        self._matrix_row_count, self._is_weighted = int(source[-1]), not self._file.options.unweighted
        values = rows.parse_weights(0) if self._is_weighted else rows.parse_numbers(0)
        mask = values != 0
        return source[mask], target[mask], values[mask] if self._is_weighted else None


PAJEK = EdgeFormat(
    "pajek",
    lambda file: bool(_SIGNATURE.match(file.head)),
    lambda file: _PajekReader(file).iter_batches(),
    True,
)
