"""The batch type that every edge reader yields."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from measureprop.io.options import NodeTypePair


class EdgeBatch(NamedTuple):
    """Edges as listed in the input, including duplicates, self-loops and zero weights.

    Attributes
    ----------
    source, target : pyarrow.Array
        Ids, without nulls: both int64 if the source is typed as integers, or else both string.
    weight : ndarray of float64, or None
        Finite and non-negative. It may be read-only.
    nodes : pyarrow.Array or None
        Ids, of the same type, that exist whether or not an edge refers to them.
    node_types : (str, str) or None
        The node type of every source and of every target. `nodes` have the first.
    entities : (str, str) or None
        What the id columns of an untyped batch are named for, such as ``("user", "movie")``. The build
        rejects an id that occurs under two names.
    is_symmetric : bool
        Whether the input declares the edges undirected, and lists each in one direction.
    """

    source: pa.Array
    target: pa.Array
    weight: np.ndarray | None = None
    nodes: pa.Array | None = None
    node_types: NodeTypePair | None = None
    entities: NodeTypePair | None = None
    is_symmetric: bool = False
