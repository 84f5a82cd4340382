"""The memory plan of one process: which fields spill, and how many shards stay resident.

Fields have priority, because sweeps read them at random; edges are read sequentially and stream well.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from measureprop.cluster.memory import INTERPRETER_BYTES, get_default_budget
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.limits import format_bytes
from measureprop.core.messages import name_option
from measureprop.core.topology import Topology
from measureprop.engine.fields import Field

WINDOW_BYTES = 2**23  # The part of a spilled field that is mapped at a time while rows are gathered.
EXCHANGE_BYTES = 80_000_000  # dask, and the incoming and outgoing messages of ghost rows.
COARSE_LEVELS = "coarse levels"  # In a plan, all their fields and edges count as the last field.
_ALWAYS_FITS_BYTES = 2**29
_SPILL_COST = 4  # Relative extra time if every field spills; about 1 if they stay in the page cache.


@dataclass(frozen=True)
class MemoryPlan:
    """The placement of the arrays. The first `resident_shards` shards stay in memory; the others stream."""

    estimate_bytes: int
    field_bytes: int
    edge_bytes: int
    n_shards: int
    resident_shards: int
    spilled: tuple[str, ...]
    threads: int

    def __str__(self) -> str:
        fields = f"{', '.join(self.spilled)} spilled to disk" if self.spilled else "resident"
        streamed_count = self.n_shards - self.resident_shards
        edges = f"{streamed_count} of {self.n_shards} shards streamed" if streamed_count else "resident"
        return (
            f"about {format_bytes(self.estimate_bytes)}: fields {format_bytes(self.field_bytes)} ({fields}), "
            f"edges {format_bytes(self.edge_bytes)} ({edges})"
        )


class CoarseBytes(NamedTuple):
    """The memory of the coarse levels."""

    fixed_bytes: int = 0
    spillable_bytes: int = 0


def estimate_coarse_bytes(
    levels: Sequence[Topology],
    shards: range,
    ghost_counts: Sequence[int],
    fields: Mapping[str, Field],
    itemsize: int,
) -> CoarseBytes:
    """Return the memory of ``levels[1:]`` with `fields`. Level ``l`` has ``ghost_counts[l]`` ghost rows."""
    fixed_bytes = spillable_bytes = 0
    selection = slice(shards.start, shards.stop)
    row_counts = [int(level.bounds[shards.stop] - level.bounds[shards.start]) for level in levels]
    for index, level in enumerate(levels[1:], 1):
        n_rows, n_fine_rows, n_ghosts = row_counts[index], row_counts[index - 1], ghost_counts[index]
        n_edges, n_shard_ghosts = (
            int(level.edge_counts[0, selection].sum()),
            level.ghost_counts[0, selection].sum(),
        )
        fixed_bytes += 12 * n_ghosts + 4 * int(n_shard_ghosts) * bool(n_ghosts)
        spillable_bytes += sum((n_rows + n_ghosts * f.gathered) * f.width * itemsize for f in fields.values())
        spillable_bytes += 8 * n_fine_rows + 8 * n_rows  # The edges to and from the aggregates.
        if level.path is None:  # As for a graph, only copies can stream.
            fixed_bytes += 4 * n_fine_rows + 8 * (n_rows + n_edges + int(n_shard_ghosts))
            spillable_bytes += (4 * (level.n_shards > 1) + 8 * (itemsize == 8)) * n_edges
        else:
            spillable_bytes += 8 * n_rows + (4 + itemsize) * n_edges
    return CoarseBytes(fixed_bytes, spillable_bytes if fields else 0)


def plan_memory(
    graph: Graph,
    shards: range,
    n_ghosts: int,
    fields: Mapping[str, Field],
    itemsize: int,
    budget_bytes: int | None,
    threads: int,
    coarse_bytes: CoarseBytes,
) -> MemoryPlan:
    """Return the fastest plan within `budget_bytes` for a process with `shards` and `n_ghosts` ghost rows.

    Fields spill in reverse order. If no plan fits, raises an InputError that names a sufficient budget.
    """
    n_shards, selection = len(shards), slice(shards.start, shards.stop)
    row_counts = np.diff(graph.bounds)[selection]
    edge_counts, ghost_counts = graph.edge_counts[:, selection], graph.ghost_counts[:, selection]
    shard_bytes = (8 * row_counts + (4 + itemsize * graph.weighted) * edge_counts).sum(axis=0)
    row_bytes = {name: field.width * itemsize for name, field in fields.items()}
    bytes_by_field = {
        name: (int(row_counts.sum()) + n_ghosts * fields[name].gathered) * row_bytes[name] for name in fields
    }
    if coarse_bytes.spillable_bytes:
        bytes_by_field[COARSE_LEVELS], row_bytes[COARSE_LEVELS] = coarse_bytes.spillable_bytes, 0
    field_bytes, edge_bytes = sum(bytes_by_field.values()), int(shard_bytes.sum())
    fixed_bytes = INTERPRETER_BYTES + coarse_bytes.fixed_bytes
    if n_ghosts:  # Their node indices, the peers' requested rows, and each shard's ghost rows.
        fixed_bytes += EXCHANGE_BYTES + 12 * n_ghosts + 4 * int(ghost_counts.sum())
    # A shard in flight holds its stored arrays, their renumbered copies, and a method's temporaries.
    in_flight_bytes = int((8 * row_counts + (12 + itemsize) * edge_counts + 16 * ghost_counts).max(initial=0))
    if graph.path is None:  # An in-memory graph's arrays are always resident, so only copies can stream.
        fixed_bytes += int((20 * row_counts + (4 + 4 * graph.weighted) * edge_counts).sum())
        copy_bytes = 4 * (graph.n_shards > 1) + 8 * (itemsize == 8 and graph.weighted)
        shard_bytes = copy_bytes * edge_counts.sum(axis=0)
        in_flight_bytes = int(shard_bytes.max(initial=0))
    prefix_bytes = np.cumsum([0, *shard_bytes])

    resident_bytes = fixed_bytes + field_bytes + int(prefix_bytes[-1])
    if graph.path is not None:
        resident_bytes += in_flight_bytes
    if budget_bytes is None:
        budget_bytes = resident_bytes if resident_bytes < _ALWAYS_FITS_BYTES else get_default_budget()
    if resident_bytes <= budget_bytes:
        return MemoryPlan(resident_bytes, field_bytes, edge_bytes, n_shards, n_shards, (), threads)

    costs, minimum_budgets = {}, []
    for resident_field_count in range(len(bytes_by_field), -1, -1):
        spilled = tuple(bytes_by_field)[resident_field_count:]
        spilled_bytes = sum(bytes_by_field[name] for name in spilled)
        shared_bytes = fixed_bytes + field_bytes - spilled_bytes
        # Each thread processes one shard while the next is read. It maps that shard's spilled rows,
        # and copies the rows that it gathers.
        gathered_bytes = max(
            (row_bytes[name] for name in fields.keys() & spilled if fields[name].gathered), default=0
        )
        mapped_bytes = row_counts * sum(row_bytes[name] for name in spilled)
        max_mapped_bytes = int((mapped_bytes + (row_counts + ghost_counts) * gathered_bytes).max(initial=0))
        thread_bytes = 2 * in_flight_bytes + max_mapped_bytes + (2 * WINDOW_BYTES if spilled else 0)
        minimum_budgets.append(min(shared_bytes + thread_bytes, resident_bytes))
        n_threads = min(threads, n_shards, (budget_bytes - shared_bytes) // max(thread_bytes, 1))
        if n_threads > 0:
            base_bytes = shared_bytes + n_threads * thread_bytes
            n_resident = (
                0 if spilled else int(prefix_bytes.searchsorted(budget_bytes - base_bytes, "right")) - 1
            )
            total_bytes = base_bytes + int(prefix_bytes[n_resident])
            plan = MemoryPlan(total_bytes, field_bytes, edge_bytes, n_shards, n_resident, spilled, n_threads)
            costs[plan] = (1 + _SPILL_COST * spilled_bytes / max(field_bytes, 1)) / n_threads
    if not costs:
        raise InputError(
            f"This job does not fit in {format_bytes(budget_bytes)} of memory. It would in "
            f"{format_bytes(1.01 * min(minimum_budgets))}, and without spilling in "
            f"{format_bytes(1.01 * minimum_budgets[0])}. Raise {name_option('memory')}, add workers, or "
            f"build a store with more {name_option('shards')}."
        )
    return min(costs, key=lambda plan: costs[plan])
