"""The interface that methods use: fields, sweeps and per-shard functions, on any executor."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.seeds import Seeds
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import CoarseLevel
from measureprop.engine.executor import Executor, Sweep
from measureprop.engine.fields import Field
from measureprop.engine.memory_plan import MemoryPlan
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import Role, RowStep, Step

R = TypeVar("R")

logger = logging.getLogger(__name__)


class Engine:
    """Runs a method's steps on a graph. `client` is the user's dask client, for tasks other than sweeps.

    Level 0 is the graph, and level ``l`` is ``coarse_levels[l - 1]``. Coarse levels have no seeds.
    If `output_node_type` is set, a decision measures class fractions over the nodes of that type.
    """

    def __init__(
        self,
        graph: Graph,
        seeds: Seeds,
        executor: Executor,
        client: Any = None,
        output_node_type: str | None = None,
    ) -> None:
        self.graph, self.executor, self.client = graph, executor, client
        self.output_node_type = output_node_type
        self.fields: dict[str, Field] = {}
        self.coarse_levels: Sequence[CoarseLevel] = ()
        self.coarse_fields: dict[str, Field] = {}
        self.dtype = np.dtype(np.float32)
        self.memory_plans: list[MemoryPlan] = []
        self.has_spilled = False
        self.set_seeds(seeds)

    def set_seeds(self, seeds: Seeds) -> None:
        """Replace the seeds that steps and shard views see."""
        self.seeds = seeds
        self.seed_cache: dict[str, Any] = {}  # Values that a method derives from the seeds. Never saved.
        self.executor.set_seeds(seeds)

    def attach_levels(self, levels: Sequence[CoarseLevel]) -> None:
        """Set the coarse levels, finest first. The next call must be `allocate_fields`."""
        self.coarse_levels = levels
        self.executor.attach_levels(levels)

    def allocate_fields(
        self,
        fields: Mapping[str, Field],
        dtype: Any = None,
        keep: Collection[str] = (),
        coarse_fields: Mapping[str, Field] | None = None,
    ) -> None:
        """Replace the fields by zeroed ones; those named in `keep` retain their values.

        `dtype` is float32 or float64, and is unchanged by default. If memory is insufficient the last
        fields spill first, so list the gathered fields first. Every coarse level gets zeroed
        `coarse_fields`, which checkpoints and shard views omit.
        """
        has_new_layout = (
            fields.keys() - self.fields.keys() or coarse_fields or dtype not in (None, self.dtype)
        )
        self.fields, self.dtype = dict(fields), np.dtype(dtype or self.dtype)
        self.coarse_fields = dict(coarse_fields or {})
        plans = self.executor.allocate_fields(self.fields, self.dtype, tuple(keep), self.coarse_fields)
        self.has_spilled |= any(plan.spilled for plan in plans)
        if has_new_layout and plans != self.memory_plans:
            self.memory_plans = plans
            largest_plan = max(plans, key=lambda plan: plan.estimate_bytes)
            logger.info("Memory%s: %s", " per worker" if len(plans) > 1 else "", largest_plan)

    def run_sweep(
        self,
        step: Step | RowStep,
        gather: str | float | None = None,
        transposed: bool = False,
        level: int = 0,
        gather_level: int | None = None,
        **keywords: Any,
    ) -> dict[str, Any]:
        """Run `step` on every node of `level`, and return its sums by name.

        The step's `NeighborSum` parameter receives ``Σ_j w_ij g_j``, where `gather` is the name of the
        field ``g`` (which the step must not write) or a constant, which gives one column. With `transposed`
        it is ``Σ_j w_ji g_j``. Sums are accumulated in float64, block by block, so they are independent of
        the thread count and the worker count.

        ``g`` is a field of `gather_level`, by default `level`. With ``level - 1`` the sum is over the node's
        members (restriction), and with ``level + 1`` it is the row of its aggregate, or 0 (prolongation).
        """
        gather_level = level if gather_level is None else gather_level
        sums = self.executor.run_sweep(Sweep(step, gather, transposed, keywords, level, gather_level))
        if not sums.columns:
            return {}
        totals = sums.by_shard.sum(axis=0)
        return {  # A `Sum` has a column per fold.
            name: totals[columns] if role is Role.CLASS_SUMS else sum(totals[columns].tolist())
            for name, (role, columns) in sums.columns.items()
        }

    def load_fields(self, shards: Sequence[Mapping[str, np.ndarray]], level: int = 0) -> None:
        """Fill fields from one mapping of named arrays per shard, each read by the shard's process."""
        self.executor.load_fields(dict(enumerate(shards)), level)

    def read_field(self, name: str, level: int = 0) -> np.ndarray:
        """Return a copy of a field in this process. It is meant for small levels."""
        return self.executor.read_field(name, level)

    def map_shards(self, function: Callable[[ShardView], R]) -> list[R]:
        """Call a picklable `function` on each shard's `ShardView`, in the process that holds the shard."""
        return self.executor.map_shards(function)

    def map_row_ranges(self, function: Callable[[ShardView], R]) -> list[R]:
        """Like `map_shards`, on the views of `ShardView.split_rows`, so that one shard uses all threads."""
        return [result for results in self.map_shards(partial(_map_ranges, function)) for result in results]


def _map_ranges(function: Callable[[ShardView], R], shard: ShardView) -> list[R]:
    return map_on_threads(function, shard.split_rows())
