"""Sharded edges without ids: what a graph and the coarse levels of its multigrid hierarchy have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from measureprop.core.shard import Shard

NO_AGGREGATE = -1


class Topology(ABC):
    """A weight matrix in shards.

    Attributes
    ----------
    bounds : (n_shards + 1,) int64
        Shard ``k`` owns nodes ``bounds[k]:bounds[k + 1]``. A shard may be empty.
    edge_counts, ghost_counts : (1, n_shards) int64, or (2, n_shards) if directed
        Stored edges and ghosts per shard. The second row describes the transpose.
    weighted : bool
        Whether shards carry weights.
    path : str or None
        Where the arrays are stored, as an absolute path or a URL; None if they are in memory.
    """

    bounds: np.ndarray
    edge_counts: np.ndarray
    ghost_counts: np.ndarray
    weighted: bool
    path: str | None

    @property
    def n_nodes(self) -> int:
        return int(self.bounds[-1])

    @property
    def n_edges(self) -> int:
        """The number of stored edges. An undirected edge counts twice."""
        return int(self.edge_counts[0].sum())

    @property
    def n_shards(self) -> int:
        return len(self.bounds) - 1

    @property
    def directed(self) -> bool:
        return len(self.edge_counts) == 2

    @abstractmethod
    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        """Return one shard's edges, or the same rows of the transpose. The arrays may be read-only."""

    @abstractmethod
    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        """Return ``read_shard(shard_index, transposed).ghosts`` without reading the edges."""


class CoarseLevel(Topology):
    """An undirected graph whose nodes are *aggregates*: disjoint sets of nodes of the next finer level.

    Shard ``k`` holds the aggregates of the finer level's shard ``k``. An edge's weight is the sum of the
    weights between its two aggregates, or for a directed graph the mean of that sum over both directions.
    """

    weighted = True

    @abstractmethod
    def read_aggregates(self, shard_index: int) -> np.ndarray:
        """Return, for each row of the finer shard, its aggregate's row in this shard or `NO_AGGREGATE`."""


class MemoryLevel(CoarseLevel):
    """A level whose `shards` and int32 `aggregates` are in memory, by shard index. They may be a subset."""

    path = None

    def __init__(
        self,
        bounds: np.ndarray,
        edge_counts: np.ndarray,
        ghost_counts: np.ndarray,
        shards: Mapping[int, Shard],
        aggregates: Mapping[int, np.ndarray],
    ) -> None:
        self.bounds, self.edge_counts, self.ghost_counts = bounds, edge_counts, ghost_counts
        self._shards, self._aggregates = shards, aggregates

    @classmethod
    def from_level(cls, level: CoarseLevel, shards: range) -> "MemoryLevel":
        """Return the sizes of all of `level`, and the arrays of `shards`."""
        edges = {shard: level.read_shard(shard) for shard in shards}
        aggregates = {shard: level.read_aggregates(shard) for shard in shards}
        return cls(level.bounds, level.edge_counts, level.ghost_counts, edges, aggregates)

    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        return self._shards[shard_index]

    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        return self._shards[shard_index].ghosts

    def read_aggregates(self, shard_index: int) -> np.ndarray:
        return self._aggregates[shard_index]


class LevelWriter(Protocol):
    """The destination of a hierarchy's arrays. It is picklable, and levels are numbered from 1."""

    def write_shard(self, level: int, shard_index: int, shard: Shard, aggregates: np.ndarray) -> Any:
        """Write one shard of a level, in any process, and return a picklable record of it."""

    def open_level(self, level: int, records: Sequence[Any]) -> CoarseLevel:
        """Return the level whose shards have `records`."""


class MemoryLevelWriter:
    """A `LevelWriter` whose records are the arrays themselves."""

    def write_shard(self, level: int, shard_index: int, shard: Shard, aggregates: np.ndarray) -> Any:
        return shard, aggregates

    def open_level(self, level: int, records: Sequence[Any]) -> CoarseLevel:
        shards, aggregates = zip(*records, strict=True)
        return MemoryLevel(
            np.array([0, *(shard.stop for shard in shards)]),
            np.array([[len(shard.indices) for shard in shards]]),
            np.array([[len(shard.ghosts) for shard in shards]]),
            dict(enumerate(shards)),
            dict(enumerate(aggregates)),
        )
