"""Execution of a build's tasks on threads or on dask workers, within a memory budget."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from measureprop.cluster.timeouts import get_worker_timeout
from measureprop.cluster.workers import find_workers, wait_for_workers
from measureprop.core.errors import RunError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.threads import get_thread_count, map_on_threads, use_threads
from measureprop.partition.budget import BuildBudget, release_memory
from measureprop.partition.external.scratch import ScratchStore

Task = Callable[[Any], Any]

_POLL_INTERVAL_SECONDS = 5  # The longest wait before the set of workers is refreshed.


class TaskRunner:
    """Runs idempotent tasks that communicate only through files, so any of them can be retried anywhere."""

    def __init__(self, scratch: ScratchStore, budget: BuildBudget, client: Any = None) -> None:
        self.scratch, self.budget, self.client = scratch, budget, client
        self.driver_bytes = 0  # The part of the budget that per-node arrays occupy.

    def check_workers(self, *paths: str) -> None:
        """Raise RunError if a worker has another version of this package, or cannot see one of `paths`."""
        if self.client is not None:
            find_workers(self.client, required_paths=paths)

    def _count_task_slots(self, task_bytes: int) -> int:
        available_bytes = self.budget.usable_bytes - self.driver_bytes
        return max(available_bytes // max(task_bytes, self.budget.task_bytes), 1)

    def limit_threads(self, task_bytes: int = 0) -> contextlib.AbstractContextManager[None]:
        """Return a context with as many threads in this process as the budget has room for tasks."""
        return use_threads(min(get_thread_count(), self._count_task_slots(task_bytes)))

    def share_array(self, kind: str) -> Callable[[], np.ndarray]:
        """Return a function with which tasks get the single array in the scratch file of `kind`."""
        read = functools.partial(_read_single_array, self.scratch, kind)
        if self.client is not None:
            return read
        # Unlike a memory map, a copy has huge pages, which random reads need, and is verified only once.
        array = read().copy()
        return lambda: array

    def map_tasks(
        self,
        function: Task,
        items: Sequence[Any],
        task_bytes: int = 0,
        on_complete: Callable[[], None] = lambda: None,
    ) -> list[Any]:
        """Return the results in item order, running as many concurrent tasks as fit the budget."""
        if self.client is not None:
            with self._use_cluster():
                return self._map_on_cluster(function, items, self._count_task_slots(task_bytes), on_complete)

        # With fewer tasks than threads, each task's kernels use several.
        task_threads = -(-get_thread_count() // max(min(len(items), self._count_task_slots(task_bytes)), 1))

        def run_task(item: Any) -> Any:
            with use_threads(task_threads):
                result = function(item)
            on_complete()
            return result

        with self.limit_threads(task_bytes):
            return map_on_threads(run_task, items)

    def run_phase(
        self,
        name: str,
        function: Task,
        items: Iterable[Any],
        delete_per_task: Sequence[str] = (),
        delete_after: Sequence[str] = (),
        task_bytes: int = 0,
        file_names: Sequence[str] | None = None,
    ) -> list[Any]:
        """Map `function` as the phase `name`, reusing the results that an earlier attempt stored.

        Each task deletes its scratch file, keyed by index or by `file_names`, of each kind in
        `delete_per_task`. The kinds in `delete_after`, which every task reads, are deleted at the end.
        """
        keyed_items = list(enumerate(items) if file_names is None else zip(file_names, items, strict=True))
        task = functools.partial(_run_task_once, self.scratch, name, function, delete_per_task)
        with track_phase(name, total=len(keyed_items)) as progress:
            results = self.map_tasks(task, keyed_items, task_bytes, progress.add_progress)
            self.scratch.delete_files(delete_after)
            release_memory()
        return results

    @contextlib.contextmanager
    def _use_cluster(self) -> Iterator[None]:
        from distributed.comm import CommClosedError

        try:
            with self.client.as_current():
                yield
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or self.client.status != "running":
                raise RunError("The cluster was lost. Run the build again to resume it.") from error
            raise

    def _map_on_cluster(
        self, function: Task, items: Sequence[Any], max_tasks: int, on_complete: Callable[[], None]
    ) -> list[Any]:
        """Bound the tasks in flight: they cannot be cancelled, so cleanup after a failure waits for them."""
        from distributed import KilledWorker, wait

        results: list[Any] = [None] * len(items)
        pending = collections.deque(enumerate(items))
        running: dict[Any, int] = {}
        failures: dict[int, BaseException] = {}
        try:
            while running or (pending and not failures):
                # A worker that is not limited by memory gets one queued task as well.
                thread_counts = [worker["nthreads"] for worker in wait_for_workers(self.client).values()]
                n_slots = sum(min(threads, max_tasks) + (threads <= max_tasks) for threads in thread_counts)
                while pending and not failures and len(running) < n_slots:
                    index, item = pending.popleft()
                    # A partial prevents dask from scanning the item for keys and futures.
                    task = functools.partial(_run_on_worker, function, item)
                    running[self.client.submit(task, pure=False)] = index
                with contextlib.suppress(TimeoutError):
                    wait(list(running), _POLL_INTERVAL_SECONDS, "FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    index = running.pop(future)
                    try:
                        results[index] = future.result(get_worker_timeout())
                        on_complete()
                    except KilledWorker:
                        failures[index] = RunError(
                            f"One task killed several workers. Lower the build's {name_option('memory')}."
                        )
                    except Exception as error:
                        if future.status == "error" or not isinstance(error, TimeoutError):
                            failures[index] = error
                        else:  # The result was lost with its worker, and dask is computing it again.
                            running[future] = index
        except (KeyboardInterrupt, SystemExit):
            with contextlib.suppress(TimeoutError, CancelledError):
                wait(list(running), _POLL_INTERVAL_SECONDS)
            raise
        if failures:
            raise failures[min(failures)]
        return results


def _read_single_array(scratch: ScratchStore, kind: str) -> np.ndarray:
    return scratch.read_segment(kind, 0)[0]


def _run_on_worker(function: Task, item: Any) -> Any:
    try:
        with use_threads(1):
            return function(item)
    finally:
        release_memory()


def _run_task_once(
    scratch: ScratchStore,
    step: str,
    function: Task,
    delete_kinds: Sequence[str],
    keyed_item: tuple[int | str, Any],
) -> Any:
    key, item = keyed_item
    result = scratch.run_once(step, key, functools.partial(function, item))
    scratch.delete_files(delete_kinds, key)
    return result
