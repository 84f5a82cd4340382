"""The nodes whose label an update changed.

An updated problem's `previous_decisions` holds each node's earlier class among the current classes: -1 if it
had none, and `NEW_NODE` if it did not exist. For a ranking it is a mask of the earlier top nodes instead.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.gather import gather_values
from measureprop.core.node_values import NodeValues
from measureprop.problem.problem import Problem
from measureprop.results.carried_columns import CarriedColumns
from measureprop.results.columns import build_label_array, build_label_column
from measureprop.results.table import gather_rows

NEW_NODE = -2


def get_previous_decisions(problem: Problem) -> NodeValues:
    """Return ``problem.previous_decisions``, or raise InputError if there are none."""
    if problem.previous_decisions is None:
        raise InputError("Changes are listed only for an update of a run that has classes.")
    return problem.previous_decisions


def select_changed_rows(result: Any) -> pa.Table:
    """Return the output rows of the nodes whose label changed, in input order, with ``previous_label``."""
    graph, output, previous = result.graph, result.problem.output, get_previous_decisions(result.problem)
    node_chunks, label_chunks = [], []
    for k, arrays in enumerate(result.shard_arrays):
        old_labels = previous.read_rows(k)
        rows = np.flatnonzero(
            (old_labels != arrays["label"]) & (old_labels != NEW_NODE) & result.read_output_mask(k)
        )
        node_chunks.append(rows + graph.bounds[k])
        label_chunks.append(old_labels[rows])
    nodes, old_labels = np.concatenate(node_chunks), np.concatenate(label_chunks)
    order = np.argsort(gather_values(graph, graph.read_input_rows, nodes))
    nodes, column = nodes[order], build_label_column(old_labels[order], build_label_array(result.classes))
    batch = gather_rows(result, output, nodes).add_column(1, "previous_label", column)
    return pa.Table.from_batches([CarriedColumns(graph, output, nodes).append_columns(batch, nodes)])
