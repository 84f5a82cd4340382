"""Input with one row per node, such as a per-node prior or an earlier run's distributions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class NodeValues:
    """An (n, width) array in node order, split at a graph's shard bounds.

    `shards` is a list of arrays, or a sequence that reads each array lazily from a store.
    """

    shards: Sequence[np.ndarray]

    def read_rows(self, shard_index: int) -> np.ndarray:
        """Return the (n_rows, width) values of one shard."""
        return np.asarray(self.shards[shard_index])
