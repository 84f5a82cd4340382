"""The graph interface, independent of where the arrays are stored.

A node has three identifiers. Its *id* is the user's text or integer. Its *input row* is its index
before reordering, which for a matrix is its row. Its *node* number is its index after reordering;
shards, ghosts, seeds and fields use that one. In a typed graph an id is unique only within its node type,
and each type has a range of input rows.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from measureprop.core.topology import Topology

if TYPE_CHECKING:
    import pyarrow as pa


class Graph(Topology):
    """An ordered, sharded graph, in memory or in a store.

    Attributes
    ----------
    weight_scale : float
        The user's weights are the shards' times this, so that any scale fits float32.
    report : dict
        What was read, merged and dropped, and how the nodes were ordered, as JSON values.
    node_types : mapping
        The node count of each type, in input row order. It is empty for an untyped graph.
    id_objects : mapping
        The Python object behind each id that stands for one, such as a tuple. It is never stored.
    """

    weight_scale: float
    report: dict[str, Any]
    node_types: Mapping[str, int] = {}
    id_objects: Mapping[Any, Any] = {}

    @property
    @abstractmethod
    def digest(self) -> str:
        """A fingerprint of the edges, the ids, the order and the shards."""

    @abstractmethod
    def read_components(self, shard_index: int) -> np.ndarray:
        """Return the weakly connected component of each node of a shard, as (n_rows,) int32."""

    @abstractmethod
    def read_input_rows(self, shard_index: int) -> np.ndarray:
        """Return the input row of each node of a shard: its slice of `old_of_new`."""

    @abstractmethod
    def read_ids(self, shard_index: int) -> "pa.Array":
        """Return the id of each node of a shard, as (n_rows,) text or int64."""

    @abstractmethod
    def lookup_any_type(self, ids: "pa.Array | np.ndarray") -> np.ndarray:
        """Like `lookup_nodes`, but an id that exists in several types matches any one of its nodes."""

    def lookup_nodes(self, ids: "pa.Array | np.ndarray", type_codes: np.ndarray | None = None) -> np.ndarray:
        """Return each id's node as int64, or -1. The integer 7 matches the text ``7`` but not ``007``.

        `type_codes` index `node_types`. Where they are -1 or None, an id that exists in several types
        raises AmbiguousIdError.
        """
        if not self.node_types:
            return self.lookup_any_type(ids)
        from measureprop.core.id_lookup import lookup_typed_ids

        shards = range(self.n_shards)
        chunks = map(self.read_ids, shards), map(self.read_type_codes, shards)
        return lookup_typed_ids(ids, type_codes, *chunks, list(self.node_types))

    def contains_ids(self, ids: "pa.Array | np.ndarray") -> np.ndarray:
        """Return a mask of the `ids` that exist in any node type."""
        return self.lookup_any_type(ids) >= 0

    def restore_id_objects(self, ids: np.ndarray) -> np.ndarray:
        """Return `ids`, with each one that is in `id_objects` replaced by its object."""
        if not self.id_objects:
            return ids
        return np.fromiter((self.id_objects.get(id_, id_) for id_ in ids.tolist()), object, len(ids))

    def get_type_rows(self, node_type: str | None) -> range:
        """Return the input rows of the nodes of `node_type`, or of all nodes if it is None."""
        if node_type is None:
            return range(self.n_nodes)
        start = sum(list(self.node_types.values())[: list(self.node_types).index(node_type)])
        return range(start, start + self.node_types[node_type])

    def read_type_codes(self, shard_index: int) -> np.ndarray:
        """Return the index in `node_types` of each node of a shard, as (n_rows,) int32."""
        stops = np.cumsum(list(self.node_types.values()), dtype=np.int32)
        return stops.searchsorted(self.read_input_rows(shard_index), "right").astype(np.int32)

    def read_type_mask(self, shard_index: int, node_type: str | None) -> np.ndarray:
        """Return a mask of a shard's nodes of `node_type`. None selects all."""
        if node_type is None:
            return np.ones(self.bounds[shard_index + 1] - self.bounds[shard_index], bool)
        input_rows, type_rows = self.read_input_rows(shard_index), self.get_type_rows(node_type)
        return (input_rows >= type_rows.start) & (input_rows < type_rows.stop)

    def get_sizes(self) -> dict[str, Any]:
        """Return the counts that a summary lists, as JSON values."""
        sizes = {"nodes": self.n_nodes, "stored_edges": self.n_edges, "shards": self.n_shards}
        return sizes | ({"node_types": dict(self.node_types)} if self.node_types else {})

    def __repr__(self) -> str:
        location = self.path or "memory"
        sizes = f"{self.n_nodes:,} nodes, {self.n_edges:,} stored edges, {self.n_shards} shards"
        return f"<Graph of {sizes} in {location}>"
