"""Showing a dask scheduler that its cluster is in use while no task runs.

A scheduler sees neither actor calls nor work in the driver. It shuts down after its `idle_timeout`, and an
adaptive cluster shrinks to zero workers, unless a task is waiting. A task that requires a resource that no
worker has waits indefinitely without occupying a thread, and the scheduler forgets it if the client dies.
"""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from measureprop.cluster.workers import check_client

# dask assumes that an unknown task takes 0.5 s, and requests one thread for every 5 s of waiting tasks.
_TASKS_PER_THREAD = 10


@contextlib.contextmanager
def keep_cluster_active(client: Any, thread_count: int = 1) -> Iterator[None]:
    """Keep the cluster of `client`, if any, from idling in the block. An adaptive one gets `thread_count`."""
    futures = []
    if client is not None:
        check_client(client)
        task_indices = range(_TASKS_PER_THREAD * (thread_count - 1) + 1)
        keys = [f"measureprop-demand-{uuid.uuid4().hex}" for _ in task_indices]
        futures = client.map(int, task_indices, key=keys, resources={"measureprop-demand": 1})
    try:
        yield
    finally:
        for future in futures:
            future.release()
