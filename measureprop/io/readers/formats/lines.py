"""Formats with lines of any length: adjacency lists, Cytoscape's SIF and networkx's edge lists."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, is_empty, match_regex
from measureprop.core.messages import name_option
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat
from measureprop.io.readers.node_types import resolve_edge_types
from measureprop.io.tables.dialect import parse_separator_option
from measureprop.io.tables.lists import LineReader, ListTable
from measureprop.io.tables.records import WHITESPACE

_ATTRIBUTES = re.compile(rb"(?:#[^\n]*+\n)*+[^\s,;]++ [^\s,;]++ \{('[^\r\n]*)?\}[\r\n]")


def _read_adjacency(file: EdgeFile) -> Iterator[EdgeBatch]:
    """Read lines of a node followed by its neighbors."""
    table = ListTable(file.iter_chunks(), file.name, file.options)
    node_types, _ = resolve_edge_types(file.name, file.options)
    for rows in table.iter_batches([0, 1]):
        is_edge = from_numpy(~is_empty(rows.columns[1]))
        source, target = (column.filter(is_edge) for column in rows.columns)
        nodes = rows.columns[0].filter(from_numpy(np.diff(rows.lines, prepend=0) > 0))
        yield EdgeBatch(source, target, None, nodes, node_types)
    file.report.update(table.report)
    file.record_weight(None)


def _read_sif(file: EdgeFile) -> Iterator[EdgeBatch]:
    """Read lines of a node, a relation and the related nodes. In a file with tabs, ids may contain spaces."""
    separator = parse_separator_option(file.options) or ("\t" if b"\t" in file.head else WHITESPACE)
    reader = LineReader(file.iter_chunks(), file.name, file.options, separator)
    node_types, _ = resolve_edge_types(file.name, file.options)
    for index, (rows, positions) in enumerate(reader.iter_cells()):
        if file.options.header and index == 0:
            row_indices = np.flatnonzero(np.asarray(rows.lines) > rows.lines[0])
            rows, positions = rows.take_rows(row_indices), positions[row_indices]
        is_last = np.append(positions[1:] == 0, True)
        rows.reject_rows(
            is_last & (positions == 1),
            0,
            f"the relation {{}} has no target. Add one, or pass "
            f"{name_option('EdgeOptions.format', 'edges')}.",
        )
        cells, targets = rows.parse_ids(0), np.flatnonzero(positions >= 2)
        source, target = (
            cells.take(from_numpy(indices)) for indices in (targets - positions[targets], targets)
        )
        yield EdgeBatch(source, target, None, cells.filter(from_numpy(positions == 0)), node_types)
    file.report.update(reader.report, format="sif")
    file.record_weight(None)


def _read_networkx_edge_list(file: EdgeFile) -> Iterator[EdgeBatch]:
    """Read lines such as ``a b {'weight': 2}``. A regex extracts the weight, without ``eval``."""
    reader = LineReader(file.iter_chunks(), file.name, file.options, WHITESPACE)
    node_types, _ = resolve_edge_types(file.name, file.options)
    key, is_weighted = str(file.options.weight or "weight"), False
    for rows in reader.iter_lines():
        (text,) = rows.columns
        is_valid = match_regex(text, r"^([^\s\v]+[\s\v]+){2}\{.*\}$")
        rows.reject_rows(~is_valid, 0, "{} is not two ids and their attributes.")
        words = pc.ascii_split_whitespace(text, max_splits=2).flatten()
        source, target = (words.take(from_numpy(np.arange(endpoint, len(words), 3))) for endpoint in (0, 1))
        (values,) = pc.extract_regex(
            text, rf"'{re.escape(key)}': (?:np\.\w+\()?(?P<weight>[^,)}}]*)"
        ).flatten()
        weight, absent = None, is_empty(values)
        if not (file.options.unweighted or absent.all()):
            values = pc.if_else(from_numpy(absent), from_text(["1"])[0], values)
            weight, is_weighted = rows.replace_column(0, values).parse_weights(0), True
        yield EdgeBatch(source, target, weight, None, node_types)
    file.report.update(reader.report, format="networkx")
    file.record_weight(key if is_weighted else None)


def _is_sif(file: EdgeFile) -> bool:
    """Return whether the extension is ``.sif``, and no option reads the file as a table."""
    return file.extension == "sif" and file.options.source is None and file.options.target is None


ADJACENCY = EdgeFormat("adjacency", lambda file: file.extension == "adjlist", _read_adjacency)
SIF = EdgeFormat("sif", _is_sif, _read_sif)
NETWORKX_EDGE_LIST = EdgeFormat(
    "networkx", lambda file: bool(_ATTRIBUTES.match(file.head)), _read_networkx_edge_list, True
)
