"""The fields and the sweeps of one level, the graph or a coarse level, on the threads of one process."""

import tempfile
from collections.abc import Callable, Collection, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.core.threads import map_on_threads
from measureprop.core.topology import Topology
from measureprop.engine.cpu.binding import Binder, Binding, Task
from measureprop.engine.cpu.block_table import NO_EDGES, BlockTable, EdgeTable
from measureprop.engine.cpu.edge_cache import EdgeCache
from measureprop.engine.cpu.field_array import FieldArray
from measureprop.engine.cpu.transfer import TransferEdges
from measureprop.engine.edges import Edges
from measureprop.engine.executor import Sweep, SweepSums
from measureprop.engine.fields import Field
from measureprop.engine.memory_plan import WINDOW_BYTES, MemoryPlan

_FAULT_AROUND_BYTES = 2**16  # The kernel maps this much around a page that is accessed.


class LocalLevel:
    """The edges and fields of `shards` of `topology`."""

    def __init__(self, topology: Topology, shards: range, spill_directory: str | None) -> None:
        self.topology, self.shards, self._spill_directory = topology, shards, spill_directory
        self.edges = EdgeCache(topology, shards)
        self._blocks = BlockTable.from_shards(self.edges, topology.n_nodes)
        self._first_blocks = np.flatnonzero(self._blocks.records["shard_row"] == 0)  # Of each nonempty shard.
        self.fields: dict[str, FieldArray] = {}
        self._dtype = np.dtype(np.float32)
        # The resident edges by `transposed` or by transfer, and their interior and boundary blocks.
        self._edge_tables: dict[Hashable, EdgeTable] = {}
        self._split_blocks: dict[bool, tuple[BlockTable, BlockTable]] = {}

    def set_seeds(self, seeds: Seeds) -> None:
        self.seeds = seeds
        self._reset_binder()

    def allocate_fields(
        self, fields: Mapping[str, Field], dtype: np.dtype, keep: Collection[str], plan: MemoryPlan
    ) -> None:
        self._edge_tables.clear()
        self.edges.apply_plan(dtype, plan.resident_shards)
        retained = {name: self.fields[name] for name in keep}
        self.fields, self._dtype, self.plan = {}, dtype, plan
        self._reset_binder()  # This also releases the old fields.
        self._spilled_names = [name for name in plan.spilled if name in fields]
        # Spill first, so that the memory is free before a resident field is copied.
        for name in sorted(fields, key=lambda name: name not in plan.spilled):
            self.fields[name] = self._make_field(fields[name], name in plan.spilled, retained.pop(name, None))

    def run_sweep(self, sweep: Sweep, wait_for_ghosts: Callable[[], object] | None = None) -> SweepSums:
        """Run a sweep that gathers over this level's edges, or not at all.

        `wait_for_ghosts` returns once the ghost rows are current. Resident interior blocks are swept first.
        """
        binding, task = self._make_task(sweep, self)
        transposed, threads = sweep.transposed and self.topology.directed, self.plan.threads
        if sweep.gather is None and self._spilled_names:
            self._sweep_shards(binding, lambda shard_index: task, self)
        elif sweep.gather is None:
            binding.run_task(task, threads)
        elif self.plan.resident_shards < len(self.shards) or self.plan.spilled:
            if wait_for_ghosts is not None:
                wait_for_ghosts()
            self._sweep_streamed(binding, task, transposed)
        else:
            edges = self._get_edge_table(transposed, lambda shard: self.edges.get_edges(shard, transposed))
            blocks = task.blocks
            if wait_for_ghosts is not None:
                if transposed not in self._split_blocks:
                    self._split_blocks[transposed] = edges.split_blocks(blocks, blocks.n_rows)
                interior_blocks, blocks = self._split_blocks[transposed]
                binding.run_task(task._replace(blocks=interior_blocks, edges=edges), threads)
                wait_for_ghosts()
            binding.run_task(task._replace(blocks=blocks, edges=edges), threads)
        return self._sum_blocks(binding, task)

    def run_transfer(self, sweep: Sweep, source: "LocalLevel", transfer: TransferEdges) -> SweepSums:
        """Run a sweep that gathers a field of the adjacent level `source` over the `transfer` edges."""
        binding, task = self._make_task(sweep, source)
        restricts = sweep.gather_level < sweep.level

        def get_edges(shard_index: int) -> Edges:
            return transfer.get_edges(shard_index, restricts)

        if transfer.is_resident and not source.plan.spilled and not self._spilled_names:
            edges = self._get_edge_table((transfer, restricts), get_edges)
            binding.run_task(task._replace(edges=edges), self.plan.threads)
        else:
            self._sweep_shards(binding, lambda k: task._replace(edges=EdgeTable([get_edges(k)], k)), source)
        return self._sum_blocks(binding, task)

    def release_shard(self, shard_index: int) -> None:
        """Unmap a shard's rows of the spilled fields."""
        for name in self._spilled_names:
            rows = self.edges.field_rows[shard_index]
            self.fields[name].release_rows(rows.start, rows.stop)

    def _make_field(self, field: Field, spilled: bool, old_array: FieldArray | None) -> FieldArray:
        """Return an array with the values of `old_array`, which is reused if it is compatible."""
        n_rows = self.edges.stop - self.edges.start + (len(self.edges.ghosts) if field.gathered else 0)
        is_compatible = old_array and old_array.rows.dtype == self._dtype and len(old_array.rows) >= n_rows
        if old_array and is_compatible and old_array.spilled == spilled:
            return old_array
        directory = (self._spill_directory or tempfile.gettempdir()) if spilled else None
        new_array = FieldArray(n_rows, field.width, self._dtype, directory)
        if old_array:
            self._copy_field(old_array, new_array)
        return new_array

    def _copy_field(self, source: FieldArray, target: FieldArray) -> None:
        """Copy the rows without ghosts, in windows that bound the mapped part of a spilled field."""
        n_rows, window_rows = self._blocks.n_rows, max(WINDOW_BYTES // target.rows.strides[0], 1)

        def copy_window(start: int) -> None:
            stop = min(start + window_rows, n_rows)
            target.rows[start:stop] = source.rows[start:stop]
            source.release_rows(start, stop)
            target.release_rows(start, stop)

        map_on_threads(copy_window, range(0, n_rows, window_rows), self.plan.threads)

    def _reset_binder(self) -> None:
        self._binder = Binder(self.fields, self._dtype, self.seeds, self.edges.start)

    def _make_task(self, sweep: Sweep, source: "LocalLevel") -> tuple[Binding, Task]:
        """Bind `sweep`, and return a task with all blocks and no edges."""
        gathered = source.fields[sweep.gather] if isinstance(sweep.gather, str) else None
        binding = self._binder.bind_sweep(sweep, gathered)
        sums = np.empty((len(self._blocks.records), binding.n_sums))
        return binding, Task(self._blocks, NO_EDGES, gathered, sweep.keywords, sums)

    def _sum_blocks(self, binding: Binding, task: Task) -> SweepSums:
        return SweepSums(binding.sum_columns, np.add.reduceat(task.sums, self._first_blocks))

    def _get_edge_table(self, key: Hashable, get_edges: Callable[[int], Edges]) -> EdgeTable:
        if (table := self._edge_tables.get(key)) is None:
            shard_edges = map_on_threads(get_edges, self.shards, self.plan.threads)
            table = self._edge_tables[key] = EdgeTable(shard_edges, self.shards.start)
        return table

    def _sweep_shards(self, binding: Binding, make_task: Callable[[int], Task], source: "LocalLevel") -> None:
        """Sweep one shard per thread at a time, and then release its rows here and in `source`."""

        def process_shard(shard_index: int) -> None:
            task = make_task(shard_index)._replace(blocks=self._blocks.select_shard(shard_index))
            binding.run_task(task, threads=1)
            for level in {self, source}:
                level.release_shard(shard_index)

        map_on_threads(process_shard, self.shards, self.plan.threads)

    def _sweep_streamed(self, binding: Binding, task: Task, transposed: bool) -> None:
        spilled_source = task.gathered if task.gathered and task.gathered.spilled else None
        read_edges = self.edges.read_local_edges if spilled_source else self.edges.get_edges
        threads, lock = self.plan.threads, Lock()
        pending_reads: dict[int, Future[Edges]] = {}
        unread_shards = iter(self.shards)

        def prefetch_edges(shard_index: int) -> Edges:
            edges = read_edges(shard_index, transposed)
            for array in edges:
                array[:: _FAULT_AROUND_BYTES // array.itemsize].sum()  # A memory map is read on access.
            return edges

        def make_shard_task(shard_index: int) -> Task:
            with lock:
                while len(pending_reads) <= threads or shard_index not in pending_reads:
                    if (next_shard := next(unread_shards, None)) is None:
                        break
                    pending_reads[next_shard] = readers.submit(prefetch_edges, next_shard)
                future = pending_reads.pop(shard_index)
            edges = EdgeTable([future.result()], shard_index)
            gathered = spilled_source and self._copy_gathered_rows(spilled_source, shard_index, transposed)
            return task._replace(edges=edges, gathered=gathered or task.gathered)

        with ThreadPoolExecutor(threads, "measureprop-read") as readers:
            self._sweep_shards(binding, make_shard_task, self)

    def _copy_gathered_rows(self, field: FieldArray, shard_index: int, transposed: bool) -> FieldArray:
        """Copy the rows of a spilled field that a shard reads, in the order of its local column indices."""
        local_rows = field.rows[self.edges.field_rows[shard_index]]
        ghost_rows = self.edges.get_ghost_rows(shard_index, transposed)
        copy = FieldArray(len(local_rows) + len(ghost_rows), local_rows.shape[1], self._dtype)
        copy.rows[: len(local_rows)] = local_rows
        field.copy_rows(ghost_rows, copy.rows[len(local_rows) :])
        return copy
