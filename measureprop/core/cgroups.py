"""The CPU and memory limits of this process's control groups, version 1 or 2.

A limit may be set on any ancestor: SLURM sets it on the job's group, and runs tasks in groups below it.
dask, joblib and psutil read only the root or only the process's own group, so they miss it.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

PROC_DIRECTORY = Path("/proc/self")


def read_cpu_limit() -> int | None:
    """Return the lowest CPU quota in cores, rounded up, or None. A cpuset shows in the affinity."""
    limits = []
    for directory in _list_group_directories("cpu"):
        numbers = _read_limits(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(numbers) == 2:  # Otherwise there is only a period.
            limits.append(math.ceil(numbers[0] / numbers[1]))
    return min(limits, default=None)


def read_memory_limit() -> int | None:
    """Return the lowest limit in bytes at which this process would be killed or throttled, or None."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    directories = _list_group_directories("memory")
    return min(
        (limit for directory in directories for limit in _read_limits(directory, *names)), default=None
    )


def _read_text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text(errors="surrogateescape")
    return ""


def _read_limits(directory: Path, *names: str) -> list[int]:
    """Return the numbers in the files `names`, without "max" and -1, which mean no limit."""
    return [int(word) for name in names for word in _read_text(directory / name).split() if word.isdecimal()]


def _list_group_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's groups for `controller`, and of their mounted ancestors."""
    groups = {}  # By file system type.
    for line in _read_text(PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _read_text(PROC_DIRECTORY / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        (root, mount_point), (kind, *_, options) = mount.split()[3:5], source.split()
        if kind in groups and (kind == "cgroup2" or controller in options.split(",")):
            # A container may see only a subtree, whose root is mounted in place of the hierarchy's.
            group = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else Path()
            yield from (mount_point / ancestor for ancestor in (group, *group.parents))
