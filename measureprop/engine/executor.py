"""The interface between the engine and the processes or devices that hold a graph's shards."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from measureprop.core.seeds import Seeds
from measureprop.core.topology import CoarseLevel
from measureprop.engine.fields import Field
from measureprop.engine.memory_plan import MemoryPlan
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import Role, RowStep, Step

R = TypeVar("R")
ShardArrays = Mapping[int, Mapping[str, np.ndarray]]  # By shard index, then by field name.


class Sweep(NamedTuple):
    """The arguments of `Engine.run_sweep`."""

    step: Step | RowStep
    gather: str | float | None
    transposed: bool
    keywords: Mapping[str, Any]
    level: int
    gather_level: int


class SweepSums(NamedTuple):
    """A sweep's float64 sums, a row per nonempty shard. `columns` has each sum's role and columns."""

    columns: Mapping[str, tuple[Role, slice]]
    by_shard: np.ndarray


class Executor(Protocol):
    """Holds the fields of a graph's shards and runs steps on them. Results are in shard order."""

    def set_seeds(self, seeds: Seeds) -> None:
        """Replace the seeds."""

    def attach_levels(self, levels: Sequence[CoarseLevel]) -> None:
        """Replace the coarse levels. The next call must be `allocate_fields`."""

    def allocate_fields(
        self,
        fields: Mapping[str, Field],
        dtype: np.dtype,
        keep: Collection[str],
        coarse_fields: Mapping[str, Field],
    ) -> list[MemoryPlan]:
        """Replace the fields by zeroed ones, except the graph's in `keep`. Returns one plan per process."""

    def load_fields(self, arrays: ShardArrays, level: int) -> None:
        """Copy each shard's arrays into the fields of the same names."""

    def read_field(self, name: str, level: int) -> np.ndarray:
        """Return a copy of a field, without its ghost rows."""

    def run_sweep(self, sweep: Sweep) -> SweepSums:
        """Update the ghost rows of the gathered field, then run the step on every node."""

    def map_shards(self, function: Callable[[ShardView], R]) -> list[R]:
        """Call `function` on a view of each shard. Its writes to the view's fields persist."""


class WorkerExecutor(Executor, Protocol):
    """An `Executor` for one worker's range of shards. Its caller exchanges the ghost rows with the peers.

    `copy_rows` and `write_ghost_rows` are called from other threads, while a sweep runs.
    """

    budget_bytes: int | None

    def get_bounds(self, level: int) -> np.ndarray:
        """Return the bounds of all shards of `level`, including those of other workers."""

    def get_ghosts(self, level: int) -> np.ndarray:
        """Return the nodes of other workers that this one reads, ascending."""

    def get_row_dtype(self, name: str, level: int) -> np.dtype:
        """Return the subarray dtype of one row of a field."""

    def copy_rows(self, name: str, level: int, rows: np.ndarray, out: np.ndarray) -> None:
        """Copy `rows` of a field to `out`. Row 0 is this worker's first node."""

    def write_ghost_rows(self, name: str, level: int, first_ghost: int, values: np.ndarray) -> None:
        """Set a field's rows for the ghosts from index `first_ghost` of `get_ghosts`."""

    def run_sweep(self, sweep: Sweep, wait_for_ghosts: Callable[[], object] | None = None) -> SweepSums:
        """Run the step on every node. `wait_for_ghosts` must be called before a ghost row is read."""
