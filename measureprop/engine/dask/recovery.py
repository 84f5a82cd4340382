"""Recovery from workers that leave or join during a run.

On any change the actors are released, the shards are reassigned, and the work restarts from its last
checkpoint, if it has one. Solver state is never replayed or patched.
"""

import logging
import math
from collections.abc import Callable
from typing import Any, TypeVar

from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.cluster.workers import (
    WorkerLostError,
    check_client,
    check_scheduler,
    check_writable,
    find_workers,
    get_worker_info,
)
from measureprop.core.errors import RunError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.engine.dask.downscaling import ShardHolderGuard
from measureprop.engine.dask.executor import DaskExecutor

R = TypeVar("R")

logger = logging.getLogger(__name__)

MAX_LOSSES = 8  # Between two checkpoints.
_EDGES_PER_THREAD = 2**24  # With fewer, dask's latency dominates a sweep.


class _WorkersJoined(Exception):
    """Requests a restart that includes the new workers."""


class ClusterSupervisor:
    """Keeps a run alive on the workers of `client`, which must all be able to write in `directory`."""

    def __init__(self, client: Any, graph: Graph, budget_bytes: int | None, directory: str | None) -> None:
        self._client, self._graph, self._budget_bytes, self._directory = (
            client,
            graph,
            budget_bytes,
            directory,
        )
        self._recovery_count = self._losses_since_checkpoint = 0
        self._excluded_workers: set[str] = set()

    def run_with_recovery(self, function: Callable[[DaskExecutor], R], check_stop: Callable[[], None]) -> R:
        """Call `function` with a new executor until it returns. `check_stop` may raise to end a wait."""
        check_client(self._client)
        self._client.register_plugin(ShardHolderGuard())
        thread_count = min(math.ceil(self._graph.n_edges / _EDGES_PER_THREAD), self._graph.n_shards)
        with keep_cluster_active(self._client, thread_count):
            while True:
                check_stop()
                self._executor = self._create_executor()
                try:
                    with track_phase("connect"):
                        self._executor.start_actors(check_stop)
                    return function(self._executor)
                except _WorkersJoined:
                    logger.info("Workers have joined, so the shards are reassigned.")
                except WorkerLostError as error:
                    self._record_loss(error.args[0])
                finally:
                    self._executor.close()

    def handle_checkpoint(self) -> None:
        """Restart from the checkpoint just written, if there are new workers and enough shards for them."""
        self._losses_since_checkpoint = 0
        can_add_workers = len(self._executor.workers) < self._graph.n_shards
        if can_add_workers and get_worker_info(self._client).keys() - self._known_workers:
            raise _WorkersJoined
        self._excluded_workers.clear()

    def get_report(self) -> dict[str, Any]:
        """Return the summary's entries. The workers' statistics start at the last assignment of shards."""
        return {"workers": self._executor.get_report(), "recoveries": self._recovery_count}

    def _create_executor(self) -> DaskExecutor:
        workers = find_workers(self._client, self._graph.path, self._directory, self._excluded_workers)
        self._known_workers = {worker.address for worker in workers} | self._excluded_workers
        if self._directory is not None:
            check_writable(workers, self._directory)
        return DaskExecutor(self._client, self._graph, workers, self._budget_bytes)

    def _record_loss(self, address: str) -> None:
        check_scheduler(self._client)
        self._excluded_workers.add(address)
        self._recovery_count += 1
        self._losses_since_checkpoint += 1
        if self._losses_since_checkpoint >= MAX_LOSSES:
            raise RunError(
                f"Workers were lost {MAX_LOSSES} times without a new checkpoint, most recently {address}. "
                f"If their logs show that they ran out of memory, set a lower {name_option('memory')}."
            ) from None
        logger.warning("Lost the worker at %s. Continuing without it.", address)
