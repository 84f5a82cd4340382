"""Edge readers for the graph objects of other libraries."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import InputError
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.arrays import convert_node_ids
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.edge_reader import BYTES_PER_EDGE, EdgeReader
from measureprop.io.tables.rows import RowBatch
from measureprop.io.tables.typed_table import to_arrow


def take_endpoints(graph: Any, edges: list[tuple[Any, ...]], ids: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the source and target ids of the `edges` of a networkx `graph`, whose nodes have `ids`."""
    index = {node: position for position, node in enumerate(graph)}
    rows = (np.fromiter((index[edge[side]] for edge in edges), np.int64, len(edges)) for side in (0, 1))
    source, target = (ids.take(from_numpy(endpoint_rows)) for endpoint_rows in rows)
    return source, target


class NetworkxReader(EdgeReader):
    """Reads the nodes and edges of a networkx graph. Reading sets `id_objects`, as in a `Graph`."""

    def __init__(self, graph: Any, options: EdgeOptions) -> None:
        super().__init__("the networkx graph", BYTES_PER_EDGE * graph.number_of_edges(), options)
        self._graph = graph
        self.id_objects: dict[Any, Any] = {}

    def _read_batches(self) -> Iterator[EdgeBatch]:
        nodes, self.id_objects = convert_node_ids([list(self._graph)], self.name)
        edges = list(self._graph.edges(data=self.options.weight or "weight"))
        source, target = take_endpoints(self._graph, edges, nodes)
        weight = parse_edge_attribute([edge[2] for edge in edges], self.name, self.options)
        self.report.update(format="networkx", header=None, rows=len(edges), weighted=weight is not None)
        self.report["has_node_order"] = _is_order_preserved(nodes)
        self.report["columns"] = {"weight": None if weight is None else self.options.weight or "weight"}
        yield EdgeBatch(source[:0], target[:0], None, nodes)  # Nodes first, to keep their order.
        yield EdgeBatch(source, target, weight, is_symmetric=not self._graph.is_directed())


def parse_edge_attribute(values: list[Any], name: str, options: EdgeOptions) -> np.ndarray | None:
    """Return the weights in an edge attribute's `values`, where None is 1; or None if no edge has one."""
    if options.unweighted:
        return None
    if any(value is not None for value in values):
        column = to_arrow([1.0 if value is None else value for value in values])
        return RowBatch([column], range(len(values)), f"{name}, edge").parse_weights(0)
    if options.weight is not None:
        raise InputError(f"No edge of {name} has the attribute {options.weight!r}.")
    return None


def _is_order_preserved(ids: pa.Array) -> bool:
    """Return whether the build keeps `ids` in this order. It sorts them if all are integers."""
    try:
        integers = to_numpy(ids.cast(pa.int64()))
    except pa.ArrowInvalid:
        return True
    return bool(np.all(integers[:-1] < integers[1:]))
