"""Samples of nodes, chosen by a hash of the input row so that they do not depend on the node order."""

from functools import partial

import numpy as np

from measureprop.core.gather import gather_values
from measureprop.core.seeds import Seeds
from measureprop.decision.folds import split_seeds
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.methods.reachability import find_node_groups, get_seed_components

_OTHER_TYPE = 2.0**20  # Added to the hash of a node of another type, so that no rate selects it.


def densify_seeds(seeds: Seeds, nodes: np.ndarray) -> np.ndarray:
    """Return the (len(nodes), m) given distributions of the ascending `nodes`, or 0 for unlabeled ones."""
    selected = split_seeds(seeds, nodes)[1]
    distributions = np.zeros((len(nodes), seeds.n_classes), np.float32)
    distributions[np.searchsorted(nodes, selected.node), selected.label] = selected.probability
    return distributions


def find_seed_type_rows(engine: Engine) -> range:
    """Return the input rows of the output's node type, or else of the seeds' if they share one."""
    graph, node_type = engine.graph, engine.output_node_type
    if node_type is None and graph.node_types:
        type_codes = np.unique(gather_values(graph, graph.read_type_codes, engine.seeds.node))
        node_type = list(graph.node_types)[type_codes[0]] if len(type_codes) == 1 else None
    return graph.get_type_rows(node_type)


def hash_input_rows(view: ShardView, type_rows: range) -> np.ndarray:
    """Return a hash of each node: in [0, 1) if its input row is in `type_rows`, else above any rate."""
    first_node = view.graph.bounds[view.shard_index]
    input_rows = view.graph.read_input_rows(view.shard_index)[
        view.start - first_node : view.stop - first_node
    ]
    hashes = input_rows.astype(np.uint32) * np.uint32(2654435761) / 2**32
    return hashes + _OTHER_TYPE * ((input_rows < type_rows.start) | (input_rows >= type_rows.stop))


def sample_unlabeled_nodes(engine: Engine, count: int) -> np.ndarray:
    """Return about `count` reachable nodes of `find_seed_type_rows` that are not seeds, in hash order."""
    type_rows, components = find_seed_type_rows(engine), np.unique(get_seed_components(engine))
    rate = count / max(len(type_rows) - len(engine.seeds.start_offsets), 1)
    samples = engine.map_shards(partial(_sample_shard, type_rows, rate, components))
    nodes, hashes = map(np.concatenate, zip(*samples, strict=True))
    return nodes[np.argsort(hashes)]


def _sample_shard(
    type_rows: range, rate: float, components: np.ndarray, shard: ShardView
) -> tuple[np.ndarray, np.ndarray]:
    hashes = hash_input_rows(shard, type_rows)
    is_sampled = (hashes < rate) & (find_node_groups(shard, components) >= 0)
    is_sampled[shard.seeds.node - shard.start] = False
    return np.flatnonzero(is_sampled) + shard.start, hashes[is_sampled]
