"""The shards of an in-memory graph that are sent to one worker."""

from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.shard import Shard


class GraphSubset(Graph):
    """The sizes of all of `graph`, and the edges, components and input rows of `shards`. It has no ids."""

    def __init__(self, graph: Graph, shards: range) -> None:
        self.bounds, self.edge_counts, self.ghost_counts = graph.bounds, graph.edge_counts, graph.ghost_counts
        self.weighted, self.weight_scale = graph.weighted, graph.weight_scale
        self.path, self.report, self.node_types = None, graph.report, graph.node_types
        self._edges = {shard: (graph.read_shard(shard), graph.read_shard(shard, True)) for shard in shards}
        self._components = {shard: graph.read_components(shard) for shard in shards}
        self._input_rows = {shard: graph.read_input_rows(shard) for shard in shards}

    @property
    def digest(self) -> str:
        raise TypeError("A subset of a graph has no digest.")

    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        return self._edges[shard_index][transposed]

    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        return self.read_shard(shard_index, transposed).ghosts

    def read_components(self, shard_index: int) -> np.ndarray:
        return self._components[shard_index]

    def read_input_rows(self, shard_index: int) -> np.ndarray:
        return self._input_rows[shard_index]

    def read_ids(self, shard_index: int) -> Any:
        raise TypeError("Ids are not sent to workers.")

    def lookup_any_type(self, ids: Any) -> np.ndarray:
        raise TypeError("Ids are not sent to workers.")
