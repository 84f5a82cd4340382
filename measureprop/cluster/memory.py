"""Memory budgets of this process and of dask workers, for builds and solves."""

from collections import Counter
from typing import Any

from measureprop.cluster.workers import check_client, wait_for_workers
from measureprop.core.cgroups import read_memory_limit
from measureprop.core.limits import parse_bytes

INTERPRETER_BYTES = 250_000_000  # Python, its libraries and the compiled kernels.
# Fractions of a worker's memory limit, for one run and for all of its runs together. dask pauses a worker
# at 80%, and cannot spill an actor.
RUN_MEMORY_FRACTION, TOTAL_MEMORY_FRACTION = 0.6, 0.75


def get_default_budget() -> int:
    """Return 85% of this process's resident and available bytes, or of its cgroup limit if that is lower."""
    import psutil

    available_bytes = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    return int(0.85 * min(available_bytes, read_memory_limit() or available_bytes))


def compute_worker_budget(memory_limit: int | None, colocated_count: int) -> int:
    """Return the default budget of a worker, one of `colocated_count` on its machine."""
    if memory_limit:
        return int(RUN_MEMORY_FRACTION * memory_limit)
    return get_default_budget() // colocated_count


def get_process_budget(memory: int | str | None, client: Any) -> int:
    """Return `memory` in bytes, or by default a budget that this process and every worker can meet."""
    if memory is not None:
        return parse_bytes(memory)
    if client is not None:
        check_client(client)
        wait_for_workers(client)  # An adaptive cluster may have none yet.
    return min([get_default_budget(), *_list_worker_budgets(client)])


def get_total_budget(memory: int | str | None, client: Any) -> int:
    """Return the bytes that a solve may use: in this process, or on all workers of `client` together."""
    budgets = _list_worker_budgets(client) or [get_default_budget()]
    return len(budgets) * (min(budgets) if memory is None else parse_bytes(memory))


def _list_worker_budgets(client: Any) -> list[int]:
    workers = [] if client is None else client.scheduler_info(n_workers=-1)["workers"].values()
    counts = Counter(worker["host"] for worker in workers)
    return [compute_worker_budget(worker["memory_limit"], counts[worker["host"]]) for worker in workers]
