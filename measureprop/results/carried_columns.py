"""Columns of a user's node table, joined to the rows of an output table."""

import warnings

import numpy as np
import pyarrow as pa

from measureprop.core.errors import AmbiguousIdError, InputError
from measureprop.core.gather import gather_ids
from measureprop.core.graph import Graph
from measureprop.decision.output import OutputOptions
from measureprop.problem.output import open_carried_table
from measureprop.results.columns import build_nullable_array

_COLLISION_PREFIX = "input_"


class CarriedColumns:
    """The columns that `output` carries, if any. With `nodes`, only their rows are held in memory."""

    def __init__(self, graph: Graph, output: OutputOptions, nodes: np.ndarray | None = None) -> None:
        self._columns: dict[str, pa.Array] = {}
        if output.carry_from is None:
            return
        table = open_carried_table(output, graph).read_rows(
            None if nodes is None else gather_ids(graph, nodes)
        )
        try:
            row_nodes = graph.lookup_nodes(table.ids, table.type_codes)
        except AmbiguousIdError as error:
            raise InputError(f"{table.name}: {error} Add a column node_type.") from None
        self._rows = np.flatnonzero(row_nodes >= 0)
        self._rows = self._rows[np.argsort(row_nodes[self._rows])]
        self._nodes, self._columns = row_nodes[self._rows], table.columns
        if len(repeated := np.flatnonzero(np.diff(self._nodes) == 0)):
            node_id = table.ids[self._rows[repeated[0]]].as_py()
            raise InputError(f"{table.name} has several rows for the id {node_id!r}. Keep one row per node.")
        if not len(self._nodes) and (nodes is None or len(nodes)):
            warnings.warn(f"No id of {table.name} is in the output, so its columns are empty.", stacklevel=2)

    def append_columns(self, batch: pa.RecordBatch, nodes: np.ndarray) -> pa.RecordBatch:
        """Return `batch`, whose rows are `nodes`, with the carried columns. A missing row gives nulls."""
        if not self._columns:
            return batch
        indices = self._nodes.searchsorted(nodes)
        has_row = indices < len(self._nodes)
        has_row[has_row] = self._nodes[indices[has_row]] == nodes[has_row]
        indices[has_row] = self._rows[indices[has_row]]
        rows = build_nullable_array(indices, has_row)
        for name, column in self._columns.items():
            while name in batch.schema.names:
                name = _COLLISION_PREFIX + name
            batch = batch.append_column(name, column.take(rows))
        return batch
