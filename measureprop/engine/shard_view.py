"""The argument of a function that `Engine.map_shards` calls."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.seeds import Seeds

_RANGE_VALUE_COUNT = 2**19  # Rows times classes. Enough to amortize a few NumPy calls.


class _FieldRows(Mapping[str, np.ndarray]):
    """The `rows` of each of `fields`, selected on access, since an executor may copy a field on access."""

    def __init__(self, fields: Mapping[str, np.ndarray], rows: slice) -> None:
        self._fields, self._rows = fields, rows

    def __getitem__(self, name: str) -> np.ndarray:
        return self._fields[name][self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


@dataclass(frozen=True)
class ShardView:
    """Nodes ``start:stop``, a shard or a range of one: their seeds, and their writable rows of each field."""

    graph: Graph
    shard_index: int
    start: int
    stop: int
    seeds: Seeds
    fields: Mapping[str, np.ndarray]
    # The shard's stored arrays, read once for all of its ranges.
    _shard_arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def read_components(self) -> np.ndarray:
        """Return the component of each node of this view."""
        if "components" not in self._shard_arrays:
            self._shard_arrays["components"] = self.graph.read_components(self.shard_index)
        first_node = int(self.graph.bounds[self.shard_index])
        return self._shard_arrays["components"][self.start - first_node : self.stop - first_node]

    def split_rows(self) -> list["ShardView"]:
        """Return at least one view of consecutive rows. They depend only on the shard and the class count."""
        n_rows = self.stop - self.start
        range_rows = max(_RANGE_VALUE_COUNT // max(self.seeds.n_classes, 8), 1)
        if n_rows <= range_rows:
            return [self]
        return [self._select_rows(row, min(row + range_rows, n_rows)) for row in range(0, n_rows, range_rows)]

    def _select_rows(self, first_row: int, stop_row: int) -> "ShardView":
        start, stop = self.start + first_row, self.start + stop_row
        fields = _FieldRows(self.fields, slice(first_row, stop_row))
        return replace(
            self, start=start, stop=stop, seeds=self.seeds.select_range(start, stop), fields=fields
        )
