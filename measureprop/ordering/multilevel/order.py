"""The cluster ordering: a hierarchy of compact clusters, each of which is one range of nodes.

Only `first_level` reads the graph, as a stream of blocks. `coarsening` contracts the levels above it in
memory. From coarsest to finest, small levels are then ordered by `bisection`, and the nodes of large
levels inherit the order of their clusters.
"""

from pathlib import Path

import numpy as np

from measureprop.core.csr import CsrRows, permute_rows
from measureprop.core.parallel import make_range, take_values
from measureprop.core.progress import track_phase
from measureprop.ordering.blocks import BlockedPattern, MapFunction, Ordering
from measureprop.ordering.multilevel import bisection
from measureprop.ordering.multilevel.coarsening import Level, coarsen_level
from measureprop.ordering.multilevel.first_level import PASSES, build_first_level

_MAX_COARSEST_NODES = 400
_LEAF_NODES = 24  # Bisection stops when the leaves have about this many nodes.
_LEAF_WORK = 2**20  # It also stops at this much work per leaf, well below a shard's.
_MIN_DEPTH = 6  # The work limit does not apply to the first levels, so a small graph supports 64 shards.


def compute_cluster_order(
    blocks: BlockedPattern, map_function: MapFunction, scratch_directory: str | Path | None
) -> Ordering:
    """See `compute_ordering` for the arguments."""
    with track_phase("cluster", PASSES * blocks.n_blocks) as progress:
        members, level = build_first_level(blocks, map_function, scratch_directory, progress)
        # Per level: each cluster's members, and the cluster graph if it is small enough to bisect cheaply.
        hierarchy: list[tuple[CsrRows, Level | None]] = []
        max_size = min(max(blocks.n_edges // 16, 2**17), bisection.MAX_NODES)
        while len(level.work) > _MAX_COARSEST_NODES:
            hierarchy.append((members, level if len(level.columns) + len(level.work) <= max_size else None))
            members, level = coarsen_level(level)
        hierarchy.append((members, level))

        max_depth = max(((blocks.n_edges + blocks.n_nodes) // _LEAF_WORK).bit_length(), _MIN_DEPTH)
        order, depth = make_range(len(level.work)), 0
        boundaries: list[np.ndarray] = []
        while hierarchy:
            members, graph = hierarchy.pop()
            if graph is not None:
                inherited_depth, depth = depth, min((len(order) // _LEAF_NODES).bit_length(), max_depth)
                leaves = bisection.bisect_recursively(graph, order, depth, inherited_depth)
                boundaries = [np.unique(np.cumsum([0, *(len(leaf) for leaf in leaves)]))]
            offsets, order, _ = permute_rows(members, order)
            boundaries = [*(take_values(offsets, bounds.astype(np.uint32)) for bounds in boundaries), offsets]
    return Ordering(order.view(np.int32), "cluster", tuple(boundaries))
