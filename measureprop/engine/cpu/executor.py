"""The executor for the threads of one process."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from measureprop.core.graph import Graph
from measureprop.core.seeds import Seeds
from measureprop.core.threads import get_thread_count, map_on_threads, use_threads
from measureprop.core.topology import CoarseLevel
from measureprop.engine.cpu.level import LocalLevel
from measureprop.engine.cpu.transfer import TransferEdges
from measureprop.engine.executor import ShardArrays, Sweep, SweepSums
from measureprop.engine.fields import Field
from measureprop.engine.memory_plan import COARSE_LEVELS, MemoryPlan, estimate_coarse_bytes, plan_memory
from measureprop.engine.shard_view import ShardView
from measureprop.jit.decorators import as_read_only

R = TypeVar("R")

_SEED_DTYPES = np.int64, np.int32, np.float64, np.float64  # As the compiled loop reads them.


class LocalExecutor:
    """A `WorkerExecutor` for `shards` (default: all), within `budget_bytes` (default: the available memory).

    ``levels[0]`` holds the graph's fields, and the others those of its coarse levels.
    """

    def __init__(
        self,
        graph: Graph,
        budget_bytes: int | None = None,
        spill_directory: str | None = None,
        shards: range | None = None,
    ) -> None:
        self.graph, self.shards = graph, range(graph.n_shards) if shards is None else shards
        self.budget_bytes, self._spill_directory = budget_bytes, spill_directory
        self.levels = [LocalLevel(graph, self.shards, spill_directory)]
        self._transfers: list[TransferEdges] = []  # Element l is between the levels l and l + 1.

    def attach_levels(self, levels: Sequence[CoarseLevel]) -> None:
        del self.levels[1:], self._transfers[:]
        for level in levels:
            self.levels.append(LocalLevel(level, self.shards, self._spill_directory))
            self._transfers.append(TransferEdges(level, self.levels[-2].edges, self.levels[-1].edges))
        self.set_seeds(self._seeds)

    def set_seeds(self, seeds: Seeds) -> None:
        self._seeds = seeds.replace_arrays(map(as_read_only, seeds.arrays.values(), _SEED_DTYPES))
        self.levels[0].set_seeds(self._seeds)
        for level in self.levels[1:]:
            level.set_seeds(self._seeds.select_entries(slice(0)))

    def allocate_fields(
        self,
        fields: Mapping[str, Field],
        dtype: np.dtype,
        keep: Collection[str],
        coarse_fields: Mapping[str, Field],
    ) -> list[MemoryPlan]:
        topologies = [level.topology for level in self.levels]
        ghost_counts = [len(level.edges.ghosts) for level in self.levels]
        coarse_bytes = estimate_coarse_bytes(
            topologies, self.shards, ghost_counts, coarse_fields, dtype.itemsize
        )
        limits = self.budget_bytes, get_thread_count()
        plan = plan_memory(
            self.graph, self.shards, ghost_counts[0], fields, dtype.itemsize, *limits, coarse_bytes
        )
        is_resident = bool(coarse_fields) and COARSE_LEVELS not in plan.spilled
        coarse_plan = replace(
            plan,
            resident_shards=len(self.shards) if is_resident else 0,
            spilled=() if is_resident else tuple(coarse_fields),
        )
        for level, transfer in zip(self.levels[1:], self._transfers, strict=True):
            transfer.apply_plan(dtype, is_resident)
            level.allocate_fields(coarse_fields, dtype, (), coarse_plan)
        self.levels[0].allocate_fields(fields, dtype, keep, plan)
        return [plan]

    def load_fields(self, arrays: ShardArrays, level: int) -> None:
        def load_shard(shard_index: int, fields: dict[str, np.ndarray]) -> None:
            for name in arrays[shard_index]:
                fields[name][:] = arrays[shard_index][name]

        self._map_fields(load_shard, level, threads=1 if level else None)

    def read_field(self, name: str, level: int) -> np.ndarray:
        local_level = self.levels[level]
        return local_level.fields[name].rows[: local_level.edges.stop - local_level.edges.start].copy()

    def get_bounds(self, level: int) -> np.ndarray:
        return self.levels[level].topology.bounds

    def get_ghosts(self, level: int) -> np.ndarray:
        return self.levels[level].edges.ghosts

    def get_row_dtype(self, name: str, level: int) -> np.dtype:
        rows = self.levels[level].fields[name].rows
        return np.dtype((rows.dtype, rows.shape[1:]))

    def copy_rows(self, name: str, level: int, rows: np.ndarray, out: np.ndarray) -> None:
        self.levels[level].fields[name].copy_rows(rows, out)

    def write_ghost_rows(self, name: str, level: int, first_ghost: int, values: np.ndarray) -> None:
        field, edges = self.levels[level].fields[name], self.levels[level].edges
        start = edges.stop - edges.start + first_ghost
        field.rows[start : start + len(values)] = values
        field.release_rows(start, start + len(values))

    def run_sweep(self, sweep: Sweep, wait_for_ghosts: Callable[[], object] | None = None) -> SweepSums:
        level = self.levels[sweep.level]
        if sweep.gather_level == sweep.level:
            return level.run_sweep(sweep, wait_for_ghosts)
        transfer = self._transfers[min(sweep.level, sweep.gather_level)]
        return level.run_transfer(sweep, self.levels[sweep.gather_level], transfer)

    def map_shards(self, function: Callable[[ShardView], R]) -> list[R]:
        def process_shard(shard_index: int, fields: dict[str, np.ndarray]) -> R:
            start, stop = self.graph.bounds[shard_index : shard_index + 2].tolist()
            seeds = self._seeds.select_range(start, stop)
            return function(ShardView(self.graph, shard_index, start, stop, seeds, fields))

        return self._map_fields(process_shard, 0)

    def _map_fields(
        self, function: Callable[[int, dict[str, np.ndarray]], R], level: int, threads: int | None = None
    ) -> list[R]:
        """Call `function` with the index of each shard, and its rows of the fields of `level`."""
        local_level = self.levels[level]

        def process_shard(shard_index: int) -> R:
            rows = local_level.edges.field_rows[shard_index]
            result = function(
                shard_index, {name: field.rows[rows] for name, field in local_level.fields.items()}
            )
            local_level.release_shard(shard_index)
            return result

        with use_threads(threads or local_level.plan.threads):
            return map_on_threads(process_shard, self.shards)
