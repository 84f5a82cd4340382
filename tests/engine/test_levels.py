import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.core.seeds import Seeds
from measureprop.core.shard import Shard
from measureprop.core.topology import NO_AGGREGATE, MemoryLevel
from measureprop.engine import memory_plan
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import NeighborSum, Out, step


@step
def store_sum(m: int, neighbor_sum: NeighborSum, f: Out) -> None:
    for y in range(m):
        f[y] = neighbor_sum[y]


@pytest.mark.parametrize("spilled", [False, True])
@pytest.mark.parametrize("minimum_aggregate", [NO_AGGREGATE, 0])
def test_transfers_match_sparse_products(spilled, minimum_aggregate, tmp_path, monkeypatch):
    rng, m, coarse_bounds = np.random.default_rng(0), 3, np.array([0, 20, 21, 40])
    graph = mp.build(sp.diags_array(np.ones(299), offsets=1).tocsr(), tmp_path / "graph", shards=3)
    sizes, coarse_sizes = np.diff(graph.bounds), np.diff(coarse_bounds)
    aggregates = {k: rng.integers(minimum_aggregate, coarse_sizes[k], sizes[k], np.int32) for k in range(3)}
    no_edges = np.zeros(0, np.uint32), np.zeros(0, np.float32), np.zeros(0, np.int64)
    shards = {
        k: Shard(*coarse_bounds[k : k + 2], np.zeros(coarse_sizes[k] + 1, int), *no_edges) for k in range(3)
    }
    if spilled:
        plan = memory_plan.MemoryPlan(0, 0, 0, 3, 0, ("f", memory_plan.COARSE_LEVELS), 2)
        monkeypatch.setattr("measureprop.engine.cpu.executor.plan_memory", lambda *_: plan)
    engine = Engine(
        graph, Seeds(m, np.zeros(1, int), np.zeros(1, np.int32), np.ones(1), np.ones(1)), LocalExecutor(graph)
    )
    engine.attach_levels([MemoryLevel(coarse_bounds, *np.zeros((2, 1, 3), int), shards, aggregates)])
    engine.allocate_fields({"f": Field(m)}, np.float64, coarse_fields={"f": Field(m)})
    values = rng.normal(size=(300, m))
    engine.load_fields([{"f": rows} for rows in np.split(values, graph.bounds[1:-1])])
    prolongation = sp.block_diag([aggregates[k][:, None] == np.arange(coarse_sizes[k]) for k in range(3)])

    engine.run_sweep(store_sum, "f", level=1, gather_level=0)
    np.testing.assert_allclose(engine.read_field("f", 1), prolongation.T @ values)
    engine.run_sweep(store_sum, "f", gather_level=1)
    np.testing.assert_allclose(engine.read_field("f"), prolongation @ (prolongation.T @ values))
