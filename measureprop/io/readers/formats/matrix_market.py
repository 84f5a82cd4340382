"""Matrix Market's coordinate form. A rectangular matrix is the biadjacency matrix of two node types."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.options import NodeTypePair
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import (
    NODES_PER_BATCH,
    EdgeFile,
    EdgeFormat,
    iter_node_batches,
    parse_node_numbers,
)
from measureprop.io.readers.matrices import check_declared_size
from measureprop.io.readers.node_types import resolve_edge_types
from measureprop.io.tables.headers import HeaderDetector
from measureprop.io.tables.records import WHITESPACE
from measureprop.io.tables.text_table import TextTable

_BANNER = re.compile(rb"%%?MatrixMarket\s+matrix\s+(\w+)\s+(\w+)\s+([\w-]+)", re.IGNORECASE)
_SIZE_LINE = re.compile(rb"(?<=[\r\n])[ \t]*+[^%\s][^\r\n]*+")


def _read_matrix_market(file: EdgeFile) -> Iterator[EdgeBatch]:
    """Yield the entries as edges, and the 1-based row and column numbers as nodes."""
    name, chunks = file.name, file.iter_chunks()
    head = next(chunks)
    banner, size = _BANNER.match(head), _SIZE_LINE.search(head)
    form, field, symmetry = (word.decode().lower() for word in banner.groups()) if banner else ("", "", "")
    if form != "coordinate" or field == "complex" or symmetry not in ("general", "symmetric"):
        raise InputError(
            f"{name}, line 1: only Matrix Market's coordinate form is read, with real, integer or pattern "
            "entries, general or symmetric. Save the matrix in that form."
        )
    if size is None or not re.fullmatch(rb"(\s*\d{1,30}\b){3}\s*", size[0]):
        raise InputError(f"{name}: the banner is not followed by the counts of rows, columns and entries.")
    n_rows, n_columns, n_entries = map(int, size[0].split())
    check_declared_size(name, max(n_rows, n_columns), n_entries)
    is_symmetric = symmetry == "symmetric"
    node_types = _resolve_types(file, n_rows, n_columns)
    row_type, column_type = node_types or (None, None)
    node_counts = {row_type: n_rows, column_type: n_columns}

    # Commenting out the size line leaves a plain table with unchanged line numbers.
    head = head[: size.start()] + b"%" + head[size.end() :]
    layout = dataclasses.replace(file.options, header=False, separator=WHITESPACE, comment="%")
    table = TextTable(itertools.chain([head], chunks), name, layout, HeaderDetector())
    width = 2 if field == "pattern" else 3
    if table.width not in (0, width):
        raise InputError(f"{name}: a {field} matrix has {width} numbers on each line, not {table.width}.")
    weighted = width == 3 and not file.options.unweighted

    # Yield nodes first to keep their order, unless many are declared: then verify the entry count first.
    nodes = (
        batch for node_type, count in node_counts.items() for batch in iter_node_batches(count, node_type)
    )
    if max(n_rows, n_columns) <= NODES_PER_BATCH:
        yield from nodes
    for rows in table.iter_batches(range(2 + weighted)):
        source, target = parse_node_numbers(rows, 0, n_rows), parse_node_numbers(rows, 1, n_columns)
        weight = rows.parse_weights(2) if weighted else None
        yield EdgeBatch(source, target, weight, None, node_types, is_symmetric=is_symmetric)
    report = table.report
    if report["rows"] != n_entries or report["title_lines"]:
        raise InputError(
            f"{name} declares {n_entries:,} entries but contains {report['rows']:,}. Copy or export it again."
        )
    yield from nodes
    report["comment_lines"] -= 1
    file.report.update(report, format="matrix-market", header_lines=1, nodes=sum(node_counts.values()))
    file.record_weight("value" if weighted else None)


def _resolve_types(file: EdgeFile, n_rows: int, n_columns: int) -> NodeTypePair | None:
    node_types, _ = resolve_edge_types(
        file.name, file.options, None if n_rows == n_columns else ("row", "column")
    )
    if n_rows != n_columns and len(set(node_types or ())) < 2:
        raise InputError(
            f"{file.name} has {n_rows:,} rows and {n_columns:,} columns, so they are two types of node. "
            f"Omit {name_option('EdgeOptions.node_types')}, or name two types."
        )
    return node_types


MATRIX_MARKET = EdgeFormat(
    "matrix-market",
    lambda file: bool(re.match(rb"(?i)%%?MatrixMarket", file.head)),
    _read_matrix_market,
    True,
)
