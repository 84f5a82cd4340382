"""The base class of edge readers, which applies the options that are independent of the format."""

import abc
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, to_mask
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.edge_batch import EdgeBatch

BYTES_PER_EDGE = 24
"""Two int64 ids and a weight: the size estimate for in-memory sources."""


class EdgeReader(abc.ABC):
    """Reads one file, table or partition of the edges, independently of the others.

    Attributes
    ----------
    name : str
        The display name, for messages.
    size_bytes : int
        The stored size, or 0 if unknown.
    options : EdgeOptions
        With this input's entry of `node_types` and of `weight_multipliers`.
    directed : bool
        Whether the graph is directed, so that symmetric edges must be yielded in both directions.
    report : dict
        Counts of lines read and skipped, for the JSON summary.
        Complete once `iter_batches` is exhausted.
    """

    directed = False

    def __init__(self, name: str, size_bytes: int, options: EdgeOptions) -> None:
        self.name, self.size_bytes, self.options = name, size_bytes, options
        self.report: dict[str, Any] = {}

    def iter_batches(self) -> Iterator[EdgeBatch]:
        """Yield the edges in batches of a few megabytes. Repeatable, except for a pipe."""
        self.report = {"name": self.name, "edges": 0}
        multipliers = self.options.weight_multipliers
        for batch in map(self._apply_node_types, self._read_batches()):
            if multipliers:
                batch = self._scale_weights(batch, multipliers[0])
            self.report["edges"] += len(batch.source)
            self.report["is_typed"] = bool(batch.node_types)
            yield batch
            if self.directed and batch.is_symmetric:
                yield _reverse_edges(batch)
        if multipliers:
            self.report.update(weighted=True, weight_multiplier=multipliers[0])

    @abc.abstractmethod
    def _read_batches(self) -> Iterator[EdgeBatch]:
        """Yield the batches. A format in which sources and targets can differ in type sets `node_types`."""

    def _apply_node_types(self, batch: EdgeBatch) -> EdgeBatch:
        if self.options.node_types in (None, "none") or (batch.node_types and not batch.is_symmetric):
            return batch
        pair = batch.node_types or self.options.node_type_pair
        if pair is None or pair[0] != pair[1]:
            raise InputError(
                f"{self.name} has one id space, so its sources and targets have one node type. Omit "
                f"{name_option('EdgeOptions.node_types')}, or repeat one name, as in user,user."
            )
        return batch._replace(node_types=pair)

    def _scale_weights(self, batch: EdgeBatch, multiplier: float) -> EdgeBatch:
        if batch.weight is None:
            return batch._replace(weight=np.full(len(batch.source), multiplier))
        if float(batch.weight.max(initial=0)) * multiplier == np.inf:
            raise InputError(f"{self.name}: the multiplier {multiplier:g} overflows a weight. Reduce it.")
        return batch._replace(weight=batch.weight * multiplier)


def _reverse_edges(batch: EdgeBatch) -> EdgeBatch:
    """Return the opposite direction of each edge of a symmetric `batch`, except self-loops."""
    mask = to_mask(pc.not_equal(batch.source, batch.target))
    source, target = (ids.filter(from_numpy(mask)) for ids in (batch.target, batch.source))
    weight = None if batch.weight is None else batch.weight[mask]
    return batch._replace(source=source, target=target, weight=weight, nodes=None)
