"""Copying per-node input into a field."""

from functools import partial

from measureprop.core.node_values import NodeValues
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView


def load_field(engine: Engine, field: str, values: NodeValues, offset: float = 0.0) -> None:
    """Write ``values + offset`` into a field of their width."""
    engine.map_shards(partial(_load_shard, field, values, offset))


def _load_shard(field: str, values: NodeValues, offset: float, shard: ShardView) -> None:
    shard.fields[field][:] = values.read_rows(shard.shard_index)
    if offset:
        shard.fields[field] += offset
