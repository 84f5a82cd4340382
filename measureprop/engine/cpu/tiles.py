"""The compiled loop that runs every sweep of a `Step`.

For each tile of rows it gathers a field over the rows' edges, transposes that and the rows'
other fields into tiles, calls the step, and transposes back what the step wrote. A field is thus read and
written once per sweep, and stays unpadded. The gather and the step are called by address, so this loop is
compiled once per precision, for all methods and class counts.

All arguments are records at raw addresses, so threads share no reference count and need no GIL.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from measureprop.engine.step import MAX_TILES
from measureprop.jit.decorators import compile_callback, inline
from measureprop.jit.native import add_atomically, call_address, define_record, emit_indirect_call, get_record
from measureprop.jit.simd_gather import EDGES
from measureprop.jit.simd_memory import (
    add_column,
    copy_values,
    count_lanes,
    make_pointer,
    offset_pointer,
    prefetch_pointer,
)
from measureprop.jit.simd_transpose import transpose_from_tile, transpose_to_tile
from measureprop.jit.simd_types import COLUMN_BYTES, I64

# Bit flags for the actions on a step's parameter.
READ, WRITE, GATHER, CONSTANT, SEED_MASS, SEED_WEIGHT, SUM = (1 << bit for bit in range(7))


class Slot(NamedTuple):
    """One parameter of a step. Offsets are in bytes, from the start of a thread's workspace."""

    action: int
    width: int
    source: int = 0  # The address of a field with this level's rows, or an index into the constants or sums.
    tile_offset: int = 0  # A `SUM` tile is followed by its float64 totals.


class Program(NamedTuple):
    """What all sweeps of one binding share. Functions and arrays are addresses."""

    step: int
    gather: int
    m: int
    n_folds: int
    slots: int
    n_slots: int
    n_sums: int
    buffer_offset: int  # The buffer holds a tile's rows before or after a transpose.
    arguments_offset: int
    workspace_bytes: int
    first_node: int
    n_entries: int  # The length of the next four, the arrays of `Seeds`.
    node: int
    label: int
    probability: int
    confidence: int


class Job(NamedTuple):
    """One call of the loop. Threads claim `claim_size` blocks at a time, by advancing `next_block`."""

    next_block: int
    claim_size: int
    blocks: int
    n_blocks: int
    edges: int  # An `EDGES` record for each shard from `first_shard`.
    first_shard: int
    gathered: int
    constants: int
    sums: int
    workspaces: int


SLOT, _JOB = define_record(*Slot._fields), define_record(*Job._fields, *Program._fields)
# Rows of one shard. Block `index` fills that row of the sums.
BLOCK = define_record("index", "shard_index", "shard_row", "field_row", "n_rows")

_PREFETCH_TILE_COUNT = 4
_PREFETCH_GATHERED_LINE_COUNT = 4096  # Most edges lead to nearby rows, which load faster sequentially.
_EDGES_BYTES = EDGES.itemsize
_INT32, _INT64, _FLOAT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)


@intrinsic
def _call_step(typing: Any, address: Any, m: Any, tiles: Any, count: Any) -> Any:
    """Call a step with `m` and the first `count` addresses in `tiles`."""

    def emit_code(context: Any, builder: Any, sig: Any, values: Any) -> None:
        address, m, tiles, count = values
        exit_block = builder.append_basic_block()
        switch = builder.switch(count, exit_block)
        for n in range(1, MAX_TILES + 1):
            switch.add_case(I64(n), case := builder.append_basic_block())
            builder.position_at_end(case)
            arguments = [builder.load(builder.gep(tiles, [I64(i)])) for i in range(n)]
            emit_indirect_call(builder, address, [m, *arguments])
            builder.branch(exit_block)
        builder.position_at_end(exit_block)

    return types.void(types.int64, types.int64, tiles, types.int64), emit_code


@inline
def _prefetch_lines(start: Any, first_line: int, count: int) -> None:
    for line in range(first_line, first_line + count):
        prefetch_pointer(offset_pointer(start, line * count_lanes(start)))


@inline
def _write_seeds(tile: Any, slot: Any, job: Any, first_node: int, entries: range, scale: float) -> None:
    """Write the tile's seed entries times `scale`, which is 0 to clear them."""
    for entry in entries:
        y, value = (
            make_pointer(_INT32, job.label)[entry],
            scale * make_pointer(_FLOAT64, job.confidence)[entry],
        )
        lane = make_pointer(_INT64, job.node)[entry] - first_node
        if slot.action == SEED_MASS:
            tile[y * count_lanes(tile) + lane] = value * make_pointer(_FLOAT64, job.probability)[entry]
        else:
            tile[y // job.m * count_lanes(tile) + lane] = value


@inline
def _find_seed_entry(job: Any, node: int) -> int:
    """Return the index of the first seed entry whose node is at least `node`."""
    low, high = 0, job.n_entries
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if make_pointer(_INT64, job.node)[middle] < node else (low, middle)
    return low


@inline
def _sweep_tile(job: Any, block: Any, row: int, entries: range, workspace: int, dtype: Any) -> None:
    """Run the step on the tile at `row` of `block`. A shard's last tile passes through the buffer."""
    buffer = make_pointer(dtype, workspace + job.buffer_offset)
    n, field_row = count_lanes(buffer), block.field_row + row
    n_rows = n if row + n < block.n_rows else block.n_rows - row
    for i in range(job.n_slots):
        slot = get_record(SLOT, job.slots, i)
        tile, width = make_pointer(dtype, workspace + slot.tile_offset), slot.width
        if slot.action & (READ | GATHER):
            rows = offset_pointer(make_pointer(dtype, slot.source), field_row * width)
            if slot.source:
                distance = (
                    _PREFETCH_GATHERED_LINE_COUNT if slot.action == GATHER else _PREFETCH_TILE_COUNT * width
                )
                _prefetch_lines(rows, distance, width)
            if slot.action == GATHER:
                edges = job.edges + (block.shard_index - job.first_shard) * _EDGES_BYTES
                call_address(job.gather, (buffer, job.gathered, width, edges, block.shard_row + row, n_rows))
                rows = buffer
            elif n_rows < n:
                copy_values(buffer, rows, n_rows * width)
                rows = buffer
            transpose_to_tile(tile, rows, width)
        elif slot.action & (SEED_MASS | SEED_WEIGHT):
            _write_seeds(tile, slot, job, job.first_node + field_row, entries, 1.0)

    arguments = make_pointer(_INT64, workspace + job.arguments_offset)
    for fold in range(job.n_folds):
        _call_step(job.step, job.m, offset_pointer(arguments, fold * job.n_slots), job.n_slots)

    for i in range(job.n_slots):
        slot = get_record(SLOT, job.slots, i)
        tile, width = make_pointer(dtype, workspace + slot.tile_offset), slot.width
        if slot.action & WRITE:
            field_rows = offset_pointer(make_pointer(dtype, slot.source), field_row * width)
            transpose_from_tile(tile, field_rows if n_rows == n else buffer, width)
            if n_rows < n:
                copy_values(field_rows, buffer, n_rows * width)
            if slot.action == WRITE:
                _prefetch_lines(field_rows, _PREFETCH_TILE_COUNT * width, width)
        elif slot.action & (SEED_MASS | SEED_WEIGHT):
            _write_seeds(tile, slot, job, job.first_node + field_row, entries, 0.0)
        elif slot.action == SUM:
            totals = make_pointer(_FLOAT64, workspace + slot.tile_offset + width * COLUMN_BYTES)
            for y in range(width):
                add_column(offset_pointer(totals, y * n), offset_pointer(tile, y * n), n_rows)


@inline
def _initialize_workspace(job: Any, workspace: int, dtype: Any) -> None:
    """Zero the tiles, fill the constant ones, and list the addresses that the step receives for each fold."""
    words, n = make_pointer(_INT64, workspace), count_lanes(dtype)
    for index in range(job.arguments_offset // 8):
        words[index] = 0
    arguments = make_pointer(_INT64, workspace + job.arguments_offset)
    for i in range(job.n_slots):
        slot = get_record(SLOT, job.slots, i)
        tile = workspace + slot.tile_offset
        if slot.action == CONSTANT:
            for index in range(slot.width * n):
                make_pointer(dtype, tile)[index] = make_pointer(_FLOAT64, job.constants)[
                    slot.source + index // n
                ]
        for fold in range(job.n_folds):  # Folds split a tile's columns, or share a single column.
            arguments[fold * job.n_slots + i] = tile + fold * (slot.width // job.n_folds) * COLUMN_BYTES


@functools.cache
def compile_sweep(dtype: np.dtype) -> Any:
    """Return the callback ``(job_address, thread_index)``, which sweeps blocks until none is left.

    The address is that of the values of a `Job`, followed by those of a `Program`.
    """

    def sweep_blocks(job_address: int, thread_index: int) -> None:
        job = get_record(_JOB, job_address, 0)
        workspace, n = job.workspaces + thread_index * job.workspace_bytes, count_lanes(dtype)
        _initialize_workspace(job, workspace, dtype)
        position = add_atomically(job, job.claim_size)
        while position < job.n_blocks:
            block = get_record(BLOCK, job.blocks, position)
            first_node = job.first_node + block.field_row
            entry, nodes = _find_seed_entry(job, first_node), make_pointer(_INT64, job.node)
            for row in range(0, block.n_rows, n):
                first_entry, stop_row = entry, row + n if row + n < block.n_rows else block.n_rows
                while entry < job.n_entries and nodes[entry] < first_node + stop_row:
                    entry += 1
                _sweep_tile(job, block, row, range(first_entry, entry), workspace, dtype)

            sums = offset_pointer(make_pointer(_FLOAT64, job.sums), block.index * job.n_sums)
            for i in range(job.n_slots):
                slot = get_record(SLOT, job.slots, i)
                if slot.action == SUM:
                    totals = make_pointer(_FLOAT64, workspace + slot.tile_offset + slot.width * COLUMN_BYTES)
                    for y in range(slot.width):
                        total = 0.0
                        for index in range(y * n, (y + 1) * n):
                            total += totals[index]
                            totals[index] = 0
                        sums[slot.source + y] = total
            position += 1
            if position % job.claim_size == 0:
                position = add_atomically(job, job.claim_size)

    sweep_blocks.__qualname__ += dtype.name
    return compile_callback(sweep_blocks, (types.int64, types.int64))
