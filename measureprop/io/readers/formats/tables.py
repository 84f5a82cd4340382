"""Edges in tables: delimited text, including KONECT's and Neo4j's, Parquet, workbooks and data frames."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from measureprop.io.columns.edge_header import EdgeHeaderDetector
from measureprop.io.columns.edges import UnnamedWeightCheck, select_edge_columns
from measureprop.io.columns.roles import EDGE_WEIGHT, SOURCE, TARGET
from measureprop.io.options import EdgeOptions, NodeTypePair
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat
from measureprop.io.readers.node_types import resolve_edge_types
from measureprop.io.tables.formats import is_binary_table, open_binary_table
from measureprop.io.tables.partitions import append_partition_columns
from measureprop.io.tables.rows import Table
from measureprop.io.tables.text_table import TextTable

_KONECT_BANNER = re.compile(
    rb"(?:%[^\r\n]*+\s++){0,20}?%\s*(sym|asym|bip)\b[ \t,;]*+(\w*+)(?:[ \t,;]++\w++)?[ \t,;]*[\r\n]"
)
_KONECT_TYPES = ("left", "right")


def read_edge_table(
    table: Table, options: EdgeOptions, report: dict[str, Any], declared_types: NodeTypePair | None = None
) -> Iterator[EdgeBatch]:
    """Yield the edges of `table`, and add its columns and counts to `report`."""
    if table.width:
        columns = select_edge_columns(table, options)
        indices = [columns.indices[role] for role in (SOURCE, TARGET, EDGE_WEIGHT) if role in columns.indices]
        names = list(map(columns.get_name, indices[:2]))
        node_types, entities = resolve_edge_types(table.name, options, declared_types, names)
        weight_check, is_weighted = UnnamedWeightCheck(columns), EDGE_WEIGHT in columns.indices
        for rows in table.iter_batches(indices):
            source, target = rows.parse_ids(0, "source"), rows.parse_ids(1, "target")
            if source.type != target.type:
                source, target = source.cast(pa.string()), target.cast(pa.string())
            weight = rows.parse_weights(2) if is_weighted else None
            if weight is not None and options.weight is None and not table.names:
                weight_check.add_weights(weight)
            yield EdgeBatch(source, target, weight, None, node_types, entities)
        weight_check.check_weights()
        if node_types:  # Even without rows: Neo4j's header may be a file of its own.
            report["is_typed"] = True
        report.update(columns=columns.describe_roles(SOURCE, TARGET, EDGE_WEIGHT), weighted=is_weighted)
        report.update(ignored_columns=columns.describe_unused(indices))
    report.update(table.report)


def _read_file_table(
    file: EdgeFile,
    table: Table,
    detector: EdgeHeaderDetector,
    options: EdgeOptions,
    declared_types: NodeTypePair | None = None,
) -> Iterator[EdgeBatch]:
    table = append_partition_columns(table, file.partition)
    for batch in read_edge_table(table, options, file.report, declared_types):
        detector.check_ids(batch.source, batch.target)
        yield batch
    detector.check_resolved()


def _read_binary_table(file: EdgeFile) -> Iterator[EdgeBatch]:
    detector = EdgeHeaderDetector(file.name, file.options)
    table = open_binary_table(file.stream, file.magic, file.name, file.options, detector)
    return _read_file_table(file, table, detector, file.options)


def _read_text_table(file: EdgeFile) -> Iterator[EdgeBatch]:
    options, detector = file.options, EdgeHeaderDetector(file.name, file.options)
    table = TextTable(file.iter_chunks(), file.name, options, detector)
    banner = _KONECT_BANNER.match(file.head)
    structure = banner[1] if banner else None
    if banner and banner[2] and table.width > 2 and not table.names:
        # KONECT's columns are the endpoints, the weight or multiplicity, and a timestamp.
        selectors = {
            "source": options.source or 1,
            "target": options.target or 2,
            "weight": options.weight or 3,
        }
        options = dataclasses.replace(options, **selectors)  # type: ignore[arg-type]
    for batch in _read_file_table(
        file, table, detector, options, _KONECT_TYPES if structure == b"bip" else None
    ):
        yield batch._replace(is_symmetric=structure == b"sym")


BINARY_TABLE = EdgeFormat(
    "table", lambda file: is_binary_table(file.magic, file.name), _read_binary_table, True
)
TEXT_TABLE = EdgeFormat("edges", lambda file: True, _read_text_table)
