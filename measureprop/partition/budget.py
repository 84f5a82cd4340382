"""The memory budget of a build, and the task and shard sizes derived from it."""

import contextlib
import ctypes
import math
from dataclasses import dataclass, replace

import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_SHARDS, format_bytes
from measureprop.core.messages import name_option
from measureprop.partition.balance import choose_shard_count, choose_shard_work

ENTRY_BYTES = 64  # The peak memory of any task, per stored edge that it processes.

_TASK_ENTRY_LIMITS = (2**14, 2**23)  # Larger tasks were no faster.
_INPUT_BYTES_PER_ENTRY = 5  # In Parquet files of weighted edges; CSV takes about twice that.
_ALWAYS_ALLOWED_BYTES = 2**26


@dataclass(frozen=True)
class BuildBudget:
    """The memory limit of each process of a build. `reserved_bytes` is for Python and its libraries."""

    total_bytes: int
    reserved_bytes: int
    max_task_entries: int = _TASK_ENTRY_LIMITS[1]

    @property
    def usable_bytes(self) -> int:
        """The memory for tasks. A budget below `reserved_bytes` cannot be met, but still sets their size."""
        return max(self.total_bytes - self.reserved_bytes, self.total_bytes // 8)

    @property
    def task_entries(self) -> int:
        """Stored edges per task: a power of two, independent of the thread and worker counts."""
        max_entries = max(self.usable_bytes // (4 * ENTRY_BYTES), 1)
        return min(max(1 << (max_entries.bit_length() - 1), _TASK_ENTRY_LIMITS[0]), self.max_task_entries)

    @property
    def task_bytes(self) -> int:
        return self.task_entries * ENTRY_BYTES

    def limit_task_size(self, input_bytes: int) -> "BuildBudget":
        """Return a budget with tasks of about one shard's work, so that there are enough for many cores."""
        shard_work = choose_shard_work(input_bytes // _INPUT_BYTES_PER_ENTRY)
        return replace(self, max_task_entries=2 ** round(math.log2(shard_work)))

    def choose_shard_count(self, n_nodes: int, n_edges: int) -> int:
        """Return the default shard count, doubled until one shard fits the budget."""
        n_shards = choose_shard_count(n_nodes, n_edges)
        max_work = 2 * replace(self, max_task_entries=_TASK_ENTRY_LIMITS[1]).task_entries
        while n_shards < MAX_SHARDS and n_shards * max_work < n_nodes + n_edges:
            n_shards *= 2
        return n_shards

    def can_allocate(self, required_bytes: int) -> bool:
        """Return whether an indivisible allocation is allowed. Small ones always are."""
        small_bytes = min(max(self.total_bytes, 4 * self.task_bytes), _ALWAYS_ALLOWED_BYTES)
        return required_bytes <= max(self.usable_bytes, small_bytes)

    def require_bytes(self, required_bytes: int, subject: str, hint: str = "") -> None:
        """Raise InputError if `required_bytes` cannot be allocated. `hint` is an alternative fix."""
        if not self.can_allocate(required_bytes):
            suggested = format_bytes(1.01 * (required_bytes + self.reserved_bytes + 2 * self.task_bytes))
            alternative = f", or {hint}" if hint else ""
            raise InputError(
                f"{subject} does not fit in {format_bytes(self.total_bytes)} of memory. Raise "
                f"{name_option('memory')} to {suggested}{alternative}."
            )


def release_memory() -> None:
    """Return the free pages of Arrow's allocator and of malloc, often hundreds of megabytes, to the OS."""
    pa.default_memory_pool().release_unused()
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Only glibc has malloc_trim.
        ctypes.CDLL(None).malloc_trim(0)
