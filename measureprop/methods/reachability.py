"""Reachability and degrees. A node is reachable if its component contains a seed."""

from functools import partial

import numpy as np

from measureprop.core.search import find_indices
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, NeighborSum, Out, step


def get_seed_components(engine: Engine) -> np.ndarray:
    """Return the component of each seed entry."""
    return np.concatenate(engine.map_shards(_get_shard_seed_components))


def _get_shard_seed_components(shard: ShardView) -> np.ndarray:
    if not len(shard.seeds.node):
        return np.zeros(0, np.int32)
    return shard.graph.read_components(shard.shard_index)[shard.seeds.node - shard.start]


def find_node_groups(shard: ShardView, seeded_components: np.ndarray) -> np.ndarray:
    """Return each node's *group*: the index of its component in the sorted `seeded_components`, or -1."""
    return find_indices(shard.read_components(), seeded_components)


@step
def sum_weights(m: int, neighbor_sum: NeighborSum, s: In, degree: Out) -> None:
    degree[0] = s * neighbor_sum


def fill_degree(
    engine: Engine,
    field: str = "degree",
    transposed: bool = False,
    scale: str | float = 1.0,
    all_reachable: bool = False,
) -> tuple[int, float]:
    """Write each node's weighted degree to `field`. Return the count and total degree of the reachable nodes.

    With a `scale`, the name of a gathered field ``s``, the weights are ``s_i w_ij s_j``. With
    `all_reachable`, every node counts as reachable.
    """
    engine.run_sweep(sum_weights, gather=scale, transposed=transposed, s=scale, degree=field)
    seeded_components = None if all_reachable else np.unique(get_seed_components(engine))
    totals = engine.map_row_ranges(partial(_sum_reachable_degree, field, seeded_components))
    return sum(count for count, _ in totals), sum(total for _, total in totals)


def _sum_reachable_degree(field: str, components: np.ndarray | None, shard: ShardView) -> tuple[int, float]:
    degrees = shard.fields[field][:, 0]
    degrees = degrees.copy() if components is None else degrees[find_node_groups(shard, components) >= 0]
    return len(degrees), float(degrees.sum(dtype=np.float64))
