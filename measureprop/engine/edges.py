"""A shard's edges in the form that kernels read."""

from typing import Any, NamedTuple

import numpy as np

from measureprop.core.shard import Shard
from measureprop.jit.decorators import as_read_only


class Edges(NamedTuple):
    """Read-only CSR arrays, whose `indices` are rows of the gathered field.

    `weights` has the fields' dtype. If it has a single element, that is the weight of every edge.
    """

    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_shard(cls, shard: Shard, dtype: Any) -> "Edges":
        """Return the edges of `shard` with local column indices: its rows, followed by its ghosts."""
        weights = np.ones(1) if shard.weights is None else shard.weights
        return cls(as_read_only(shard.indptr), as_read_only(shard.indices), as_read_only(weights, dtype))
