"""Binding of a step's parameters to fields and constants."""

import functools
from array import array
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol, cast

import numba
import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.core.thread_team import run_on_team
from measureprop.core.threads import map_on_threads
from measureprop.engine.cpu import tiles
from measureprop.engine.cpu.block_table import BlockTable, EdgeTable
from measureprop.engine.cpu.field_array import FieldArray
from measureprop.engine.executor import Sweep
from measureprop.engine.step import Role, RowBlock, RowStep, Step
from measureprop.jit.decorators import compile_callback
from measureprop.jit.native import get_address
from measureprop.jit.simd_gather import compile_gather
from measureprop.jit.simd_memory import PADDING_VALUE_COUNT
from measureprop.jit.simd_types import COLUMN_BYTES, Tile

_FIELD_ACTIONS = {Role.IN: tiles.READ, Role.OUT: tiles.WRITE, Role.IN_OUT: tiles.READ | tiles.WRITE}
MIN_WORK_PER_THREAD = 2**16  # Values of the tiles, plus edges. Less costs more to dispatch than it saves.
_MAX_CLAIMED_ROWS = 16384  # A thread claims consecutive blocks, since they gather mostly the same rows.
_CACHED_FIELD_BYTES = 2**22  # A field that is this small stays in the cache without prefetching.


class Task(NamedTuple):
    """Some blocks of a sweep, with their edges and the field that those index. Blocks fill rows of `sums`."""

    blocks: BlockTable
    edges: EdgeTable
    gathered: FieldArray | None
    keywords: Mapping[str, Any]
    sums: np.ndarray


class Binding(Protocol):
    """A step with its fields. `sum_columns` locates each of its sums in a row of `n_sums` values."""

    sum_columns: dict[str, tuple[Role, slice]]
    n_sums: int

    def run_task(self, task: Task, threads: int) -> None:
        """Process the blocks of `task` on at most `threads` threads."""


class Binder:
    """Binds sweeps to `seeds`, and to `fields` whose row 0 is node `first_node`."""

    def __init__(
        self, fields: Mapping[str, FieldArray], dtype: np.dtype, seeds: Seeds, first_node: int
    ) -> None:
        self.fields, self.dtype, self.seeds, self.first_node = fields, dtype, seeds, first_node
        self.seed_addresses = [values.ctypes.data for values in self.seeds.arrays.values()]
        self._bindings: dict[Hashable, Binding] = {}

    def bind_sweep(self, sweep: Sweep, gathered: FieldArray | None) -> Binding:
        """Return a binding, which all sweeps share that differ only in the values of their constants."""
        if isinstance(sweep.step, RowStep):
            return _RowBinding(sweep.step, self)
        arguments = {name: _describe_argument(value) for name, value in sweep.keywords.items()}
        key = sweep.step, sweep.gather, sweep.gather_level, *arguments.items()
        if (binding := self._bindings.get(key)) is None:
            binding = self._bindings[key] = _TileBinding(sweep, arguments, gathered, self)
        return binding


def _describe_argument(value: Any) -> str | tuple[int, ...]:
    """Return a field's name, or a constant's shape."""
    return value if isinstance(value, str) else () if isinstance(value, float) else np.shape(value)


@functools.cache
def compile_step(step: Step, dtype: np.dtype) -> Any:
    """Return the callback of `step`."""
    tile = Tile(numba.from_dtype(dtype))
    return compile_callback(step.function, (numba.int64, *[tile] * len(step.roles)))


class _TileBinding:
    """`arguments` are results of `_describe_argument`. `gathered` is None unless `sweep` gathers a field."""

    def __init__(
        self, sweep: Sweep, arguments: Mapping[str, Any], gathered: FieldArray | None, binder: Binder
    ) -> None:
        step, seeds, dtype = cast(Step, sweep.step), binder.seeds, binder.dtype
        if unknown := arguments.keys() - step.roles.keys():
            raise TypeError(f"{step.function.__name__} has no parameter {sorted(unknown)}.")
        if sweep.gather is None and Role.NEIGHBOR_SUM in step.roles.values():
            raise TypeError(f"{step.function.__name__} has a NeighborSum parameter, but gather is None.")
        self._constant_shapes: dict[str, tuple[int, ...]] = {}
        self.sum_columns: dict[str, tuple[Role, slice]] = {}
        self.n_sums = self._n_constants = 0
        gather_address = self._bind_gather(sweep, gathered, dtype)

        slots, offset = [], 0
        for name, role in step.roles.items():
            slot = self._make_slot(name, role, arguments.get(name, name), binder)
            slots.append(slot._replace(tile_offset=offset))
            n_columns = slot.width * (1 + 8 // dtype.itemsize if slot.action == tiles.SUM else 1)
            offset += (n_columns | 1) * COLUMN_BYTES  # An odd count spreads wide tiles over the cache sets.
        self._slots = np.array(slots, np.int64)
        self._row_work = sum(slot.width for slot in slots if slot.action != tiles.CONSTANT)
        arguments_offset = offset + max(slot.width for slot in slots) * COLUMN_BYTES + 8 * PADDING_VALUE_COUNT
        node, label, probability, confidence = binder.seed_addresses
        self._sweep_address = tiles.compile_sweep(dtype).address
        self._program = tiles.Program(
            step=compile_step(step, dtype).address,
            gather=gather_address,
            m=seeds.n_classes // seeds.n_folds,
            n_folds=seeds.n_folds,
            slots=get_address(self._slots),
            n_slots=len(slots),
            n_sums=self.n_sums,
            buffer_offset=offset,
            arguments_offset=arguments_offset,
            workspace_bytes=_align_to_column(arguments_offset + 8 * seeds.n_folds * len(slots)),
            first_node=binder.first_node,
            n_entries=len(seeds.node),
            node=node,
            label=label,
            probability=probability,
            confidence=confidence,
        )

    def run_task(self, task: Task, threads: int) -> None:
        blocks, edges, gathered, keywords, sums = task
        if not (n_blocks := len(blocks.records)):
            return
        work = blocks.n_rows * self._row_work + edges.n_edges * (1 + self._gather_slot.width // 8)
        threads = min(threads, n_blocks, work // MIN_WORK_PER_THREAD) or 1
        constants = array("d")  # Unlike a NumPy array, it is quick to create.
        for name, shape in self._constant_shapes.items():
            if shape:
                constants.frombytes(np.asarray(keywords[name], np.float64).tobytes())
            else:
                constants.append(keywords[name])
        workspaces = np.empty(threads * self._program.workspace_bytes + COLUMN_BYTES, np.uint8)
        job = tiles.Job(
            next_block=0,
            claim_size=min(n_blocks // (8 * threads), _MAX_CLAIMED_ROWS * n_blocks // blocks.n_rows) or 1,
            blocks=blocks.address,
            n_blocks=n_blocks,
            edges=edges.address,
            first_shard=edges.first_shard,
            gathered=gathered.address if gathered else get_address(self._gathered_constant),
            constants=constants.buffer_info()[0],
            sums=get_address(sums) if self.n_sums else 0,
            workspaces=_align_to_column(get_address(workspaces)),
        )
        values = array("q", job + self._program)
        run_on_team(self._sweep_address, values.buffer_info()[0], threads)

    def _bind_gather(self, sweep: Sweep, gathered: FieldArray | None, dtype: np.dtype) -> int:
        """Return the address of the gather's callback, or 0."""
        if gathered is None:
            self._gather_slot = tiles.Slot(tiles.GATHER, 1)
            self._gathered_constant = np.full(1, sweep.gather or 0, dtype)
            return 0 if sweep.gather is None else compile_gather(0, dtype, False).address
        width, has_same_rows = (
            gathered.rows.shape[1],
            sweep.gather_level == sweep.level and not gathered.spilled,
        )
        self._gather_slot = tiles.Slot(tiles.GATHER, width, gathered.address if has_same_rows else 0)
        return compile_gather(width, dtype, gathered.rows.nbytes > _CACHED_FIELD_BYTES).address

    def _make_slot(self, name: str, role: Role, argument: Any, binder: Binder) -> tiles.Slot:
        m, n_folds = binder.seeds.n_classes, binder.seeds.n_folds
        match role:
            case Role.IN if not isinstance(argument, str):
                return self._make_constant_slot(name, argument)
            case Role.IN | Role.OUT | Role.IN_OUT:
                field = binder.fields[argument]
                return tiles.Slot(_FIELD_ACTIONS[role], field.rows.shape[1], field.address)
            case Role.NEIGHBOR_SUM:
                return self._gather_slot
            case Role.SEED_MASS:
                return tiles.Slot(tiles.SEED_MASS, m)
            case Role.SEED_WEIGHT:
                return tiles.Slot(tiles.SEED_WEIGHT, n_folds)
            case Role.SCRATCH:
                return tiles.Slot(0, m)
        width, offset = n_folds if role is Role.SUM else m, self.n_sums
        self.n_sums += width
        self.sum_columns[name] = role, slice(offset, self.n_sums)
        return tiles.Slot(tiles.SUM, width, offset)

    def _make_constant_slot(self, name: str, shape: tuple[int, ...]) -> tiles.Slot:
        """Bind a number, or a vector with one number per class."""
        (width,), offset = shape or (1,), self._n_constants
        self._constant_shapes[name], self._n_constants = shape, offset + width
        return tiles.Slot(tiles.CONSTANT, width, offset)


def _align_to_column(offset: int) -> int:
    return -(-offset // COLUMN_BYTES) * COLUMN_BYTES


class _RowBinding:
    def __init__(self, step: RowStep, binder: Binder) -> None:
        self._function, self._binder = step.function, binder
        self.sum_columns = {name: (Role.SUM, slice(index, index + 1)) for index, name in enumerate(step.sums)}
        self.n_sums = len(step.sums)

    def run_task(self, task: Task, threads: int) -> None:
        binder = self._binder

        def process_block(record: tuple[int, ...]) -> None:
            index, shard_index, shard_row, field_row, n_rows = record
            edges, start = task.edges.get_edges(shard_index), binder.first_node + field_row
            block = RowBlock(
                start,
                edges._replace(indptr=edges.indptr[shard_row : shard_row + n_rows + 1]),
                cast(FieldArray, task.gathered).rows,  # A `RowStep` must gather a field.
                binder.seeds.select_range(start, start + n_rows),
                {name: field.rows[field_row : field_row + n_rows] for name, field in binder.fields.items()},
            )
            task.sums[index] = self._function(block, **task.keywords)

        map_on_threads(process_block, task.blocks.records.tolist(), threads)
