"""METIS graphs: a line ``n m [fmt [ncon]]``, and then the neighbors of node k on the k-th line."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.formats.base import EdgeFile, EdgeFormat, iter_node_batches, parse_node_numbers
from measureprop.io.readers.matrices import check_declared_size
from measureprop.io.tables.lists import LineReader
from measureprop.io.tables.records import WHITESPACE

_HEADER = re.compile(
    rb"(?:%[^\r\n]*+|\s)*+(\d{1,18})[ \t]+(\d{1,18})"
    rb"(?:[ \t]+([01]{1,3})(?:[ \t]+(\d{1,4}))?)?[ \t]*(?:\r\n|\r|\n)"
)
_SAMPLE_BYTES = 2**14


class _Header(NamedTuple):
    n_nodes: int
    n_edges: int
    node_value_count: int  # The size and weights of a node, which precede its neighbors.
    stride: int  # 2 if a weight follows each neighbor, or else 1.
    end_offset: int


def _parse_header(head: bytes) -> _Header | None:
    if not (match := _HEADER.match(head)):
        return None
    has_size, has_node_weights, has_edge_weights = map(int, (match[3] or b"").decode().zfill(3))
    node_value_count = has_size + has_node_weights * int(match[4] or 1)
    return _Header(int(match[1]), int(match[2]), node_value_count, 1 + has_edge_weights, match.end())


def _is_metis(file: EdgeFile) -> bool:
    """Return whether the first lines list each edge among their nodes twice, as an edge list does not."""
    if file.extension == "metis":
        return True
    if (header := _parse_header(file.head)) is None:
        return False
    sample = file.head[header.end_offset :][: _SAMPLE_BYTES + 1]
    is_complete = len(sample) <= _SAMPLE_BYTES
    lines = [line.split() for line in sample.splitlines()[: None if is_complete else -1] if line[:1] != b"%"]
    neighbors = [line[header.node_value_count :: header.stride] for line in lines]
    if any(lines[header.n_nodes :]) or not all(
        cell.isdigit() and len(cell) < 19 for line in neighbors for cell in line
    ):
        return False
    edges = {(node, int(cell)) for node, line in enumerate(neighbors, 1) for cell in line}
    inner_edges = {(source, target) for source, target in edges if target <= len(lines)}
    if any(not 1 <= target <= header.n_nodes for _, target in edges) or any(
        (target, source) not in inner_edges for source, target in inner_edges
    ):
        return False
    inner_count = sum(source != target for source, target in inner_edges)
    if file.extension == "graph":
        return not is_complete or (inner_count > 0 and len(edges) <= 2 * header.n_edges)
    return inner_count == len(edges) == 2 * header.n_edges > 0 if is_complete else inner_count >= 10


def _read_metis(file: EdgeFile) -> Iterator[EdgeBatch]:
    """Yield each edge once, and the 1-based node numbers. Node sizes and weights are ignored."""
    if (header := _parse_header(file.head)) is None:
        raise InputError(f"{file.name}: the first line is not METIS's counts of nodes and edges.")
    check_declared_size(file.name, header.n_nodes, header.n_edges)
    reader = LineReader(
        file.iter_chunks(), file.name, dataclasses.replace(file.options, comment="%"), WHITESPACE
    )
    is_weighted = header.stride == 2 and not file.options.unweighted
    last_node, forward_count, backward_count = -1, 0, 0  # The header is node 0.
    for records, is_row, lines in reader.iter_records():
        # A blank line is a node without neighbors, unless it precedes the header.
        is_counted = ~records.is_comment & ((last_node >= 0) | (np.cumsum(is_row) > 0))
        node_of_record = last_node + np.cumsum(is_counted)
        last_node += int(is_counted.sum())
        if not (is_row := is_row & (node_of_record > 0)).any():
            continue
        rows, positions = reader.extract_cells(records, is_row, lines)
        nodes, positions = (
            node_of_record[np.asarray(rows.lines) - lines[0]],
            positions - header.node_value_count,
        )
        is_neighbor = (positions >= 0) & (positions % header.stride == 0)
        rows.reject_rows(nodes > header.n_nodes, 0, f"the file declares only {header.n_nodes:,} nodes.")
        if header.stride == 2:
            rows.reject_rows(
                is_neighbor & np.append(np.diff(nodes) > 0, True), 0, "the neighbor {} has no weight."
            )
        indices = np.flatnonzero(is_neighbor)
        source, target = (
            nodes[indices],
            to_numpy(parse_node_numbers(rows.take_rows(indices), 0, header.n_nodes)),
        )
        forward_count += int((source < target).sum())
        backward_count += int((source > target).sum())
        mask = source <= target
        weight = rows.take_rows(indices[mask] + 1).parse_weights(0) if is_weighted else None
        yield EdgeBatch(from_numpy(source[mask]), from_numpy(target[mask]), weight, is_symmetric=True)
    if forward_count != header.n_edges or backward_count != header.n_edges:
        raise InputError(
            f"{file.name} declares {header.n_edges:,} edges in METIS format, but lists {forward_count:,} at "
            f"their first node and {backward_count:,} at their second. Copy or export it again. If it is a "
            f"list of edges, pass {name_option('EdgeOptions.format', 'edges')}."
        )
    yield from iter_node_batches(header.n_nodes)
    file.report.update(reader.report, format="metis", nodes=header.n_nodes)
    file.record_weight("edge weight" if is_weighted else None)


METIS = EdgeFormat("metis", _is_metis, _read_metis)
