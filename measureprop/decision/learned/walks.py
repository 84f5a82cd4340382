"""The fields of the learned decision, and sweeps over a node's edges in both directions."""

from functools import partial
from typing import Any

import numpy as np

from measureprop.core.graph import Graph
from measureprop.decision.base import POSTERIOR
from measureprop.decision.fixed_rules import read_directions
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, NeighborSum, Out, SeedMass, SeedWeight, Step, step
from measureprop.jit.decorators import inline
from measureprop.jit.simd import where_positive
from measureprop.methods.base import DISTRIBUTIONS_FIELD

# With `POSTERIOR` and the distributions, there are as many fields with a column per class as in the solver.
EVIDENCE = "evidence"
DEGREE = "total_degree"

_REVERSE_SUM = "reverse_sum"
_EDGE_COUNT = "edge_count"


def list_decision_fields(graph: Graph, n_columns: int, extra_fields: dict[str, Field]) -> dict[str, Field]:
    """Return the fields besides the distributions, for `n_columns` classes in all folds."""
    fields = (
        dict.fromkeys((POSTERIOR, EVIDENCE), Field(n_columns, gathered=True))
        | {DEGREE: Field(1)}
        | extra_fields
    )
    if graph.weighted:
        fields[_EDGE_COUNT] = Field(1)
    if graph.directed:
        fields[_REVERSE_SUM] = Field(n_columns)
    return fields


def fill_degrees(engine: Engine) -> None:
    sum_neighbor_column(engine, 1.0, DEGREE)
    if engine.graph.weighted:
        engine.map_shards(_count_edges)


def replace_fields(engine: Engine, fields: dict[str, Field], keep: tuple[str, ...]) -> None:
    """Allocate `fields` beside the distributions, which are the first to spill."""
    fields = fields | {DISTRIBUTIONS_FIELD: engine.fields[DISTRIBUTIONS_FIELD]}
    engine.fields = fields  # Suppresses the log message for a new memory plan.
    engine.allocate_fields(fields, keep=(*keep, DISTRIBUTIONS_FIELD))


def get_edge_count_field(engine: Engine) -> str:
    """Return the field of edge counts. Unlike a weighted degree, one heavy edge cannot dominate a count."""
    return _EDGE_COUNT if engine.graph.weighted else DEGREE


def sweep_neighbors(engine: Engine, step: Step, field: str, **keywords: Any) -> None:
    """Run `step` with `field` summed over outgoing edges, and in ``reverse_sum`` over incoming edges."""
    reverse_sum: str | np.ndarray = np.zeros(engine.seeds.n_classes)
    if engine.graph.directed:
        engine.run_sweep(_copy_sum, field, transposed=True, output=(reverse_sum := _REVERSE_SUM))
    engine.run_sweep(step, field, reverse_sum=reverse_sum, degree=DEGREE, **keywords)


def sum_neighbor_column(engine: Engine, source: str | float, target: str) -> None:
    """Write the sum of the single column `source` over each node's edges, in both directions, to `target`."""
    engine.run_sweep(_add_column_sum, source, previous=0.0, total=target)
    if engine.graph.directed:
        engine.run_sweep(_add_column_sum, source, transposed=True, previous=target, total=target)


def gather_fields(engine: Engine, names: list[str], nodes: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each of the fields `names` at the ascending `nodes`."""
    shard_rows = engine.map_shards(partial(_gather_shard_rows, names, nodes))
    return [np.concatenate(rows) for rows in zip(*shard_rows, strict=True)]


def _gather_shard_rows(names: list[str], nodes: np.ndarray, shard: ShardView) -> list[np.ndarray]:
    rows = nodes[slice(*np.searchsorted(nodes, (shard.start, shard.stop)))] - shard.start
    return [shard.fields[name][rows] for name in names]


def _count_edges(shard: ShardView) -> None:
    shard.fields[_EDGE_COUNT][:, 0] = sum(np.diff(edges.indptr) for edges in read_directions(shard))


@inline
def convert_to_mean(m: int, neighbor_sum: Any, reverse_sum: Any, degree: Any) -> None:
    """Replace `neighbor_sum` by the weighted mean over both directions, or by 0 for an isolated node."""
    scale = where_positive(degree, 1.0 / degree, 0.0)
    for y in range(m):
        neighbor_sum[y] = scale * (neighbor_sum[y] + reverse_sum[y])


@inline
def write_clamped(m: int, values: Any, mass: Any, seed: Any, output: Any) -> None:
    """Write `values` to `output`, except that a seed gets its given distribution."""
    scale = where_positive(seed, 1.0 / seed, 0.0)
    for y in range(m):
        output[y] = where_positive(seed, scale * mass[y], values[y])


@step
def write_seed_labels(m: int, mass: SeedMass, seed: SeedWeight, output: Out) -> None:
    write_clamped(m, mass, mass, seed, output)


@step
def average_neighbors(m: int, neighbor_sum: NeighborSum, reverse_sum: In, degree: In, output: Out) -> None:
    convert_to_mean(m, neighbor_sum, reverse_sum, degree)
    for y in range(m):
        output[y] = neighbor_sum[y]


@step
def _copy_sum(m: int, neighbor_sum: NeighborSum, output: Out) -> None:
    for y in range(m):
        output[y] = neighbor_sum[y]


@step
def _add_column_sum(m: int, neighbor_sum: NeighborSum, previous: In, total: Out) -> None:
    total[0] = previous + neighbor_sum
