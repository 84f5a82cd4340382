"""Discovery and validation of a dask cluster's workers, for builds and solves."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from measureprop.cluster.timeouts import POLL_SECONDS, get_worker_timeout
from measureprop.core.errors import InputError, RunError
from measureprop.core.version import __version__

R = TypeVar("R")
WorkerInfo = dict[str, dict[str, Any]]  # The scheduler's record of each worker, by address.

logger = logging.getLogger(__name__)

_SCHEDULER_LOST = (
    "The connection to the dask scheduler is lost. Restart the cluster. Then repeat a build, or `resume` "
    "a run that has a run directory; both continue from their saved state."
)
_SHARED_PATH_HINT = "Use a file system that every worker mounts at the same path, or s3://."


class WorkerLostError(Exception):
    """The worker at address ``args[0]`` has died or does not respond."""


@dataclass(frozen=True)
class Worker:
    """A validated worker. `memory_limit` is 0 if unlimited; `can_write` refers to the probed directory."""

    address: str
    host: str
    threads: int
    memory_limit: int
    can_write: bool


def check_client(client: Any) -> None:
    """Raise unless `client` is a blocking dask client that is connected to a scheduler."""
    from distributed import Client

    if not isinstance(client, Client) or client.asynchronous:
        raise InputError(f"client must be a blocking dask.distributed.Client, not {client!r:.80}.")
    check_scheduler(client)


def check_scheduler(client: Any) -> None:
    if client.status != "running":
        raise RunError(_SCHEDULER_LOST)


def get_worker_info(client: Any) -> WorkerInfo:
    """Return the scheduler's current record of each worker."""
    check_scheduler(client)
    return client.sync(_request_worker_info, client)


async def _request_worker_info(client: Any) -> WorkerInfo:
    check_scheduler(client)
    try:
        return (await _await_with_timeout(client, client.scheduler.identity(n_workers=-1)))["workers"]
    except OSError:
        raise RunError(_SCHEDULER_LOST) from None


def wait_for_workers(client: Any) -> WorkerInfo:
    """Like `get_worker_info`, but wait up to the worker timeout for at least one worker."""
    return next(filter(None, _poll_worker_info(client)))


def find_workers(
    client: Any,
    graph_path: str | None = None,
    directory: str | None = None,
    excluded_workers: Collection[str] = (),
    required_paths: Sequence[str] = (),
) -> list[Worker]:
    """Return the workers that respond, sorted by host. `excluded_workers` are used only if no other exists.

    Raises a RunError if none responds within the worker timeout, or if one has another version of this
    package, or cannot see `graph_path` or one of `required_paths`. Write access is probed in `directory`.
    """
    check_client(client)
    paths = [*required_paths, f"{graph_path}/zarr.json"] if graph_path else required_paths

    async def probe_worker(address: str, info: dict[str, Any]) -> Worker | None:
        try:
            request = client.run(_make_probe(), __version__, paths, directory, workers=[address])
            version, missing_path, can_write = (await _await_with_timeout(client, request))[address]
        except (OSError, RuntimeError):  # A worker that is closing raises either.
            check_scheduler(client)
            return None
        if version != __version__:
            raise RunError(
                f"The worker at {address} has {f'measureprop {version}' if version else 'no measureprop'}. "
                f"Install measureprop {__version__} on every worker."
            )
        if missing_path is not None:
            raise RunError(f"The worker at {address} cannot see {missing_path}. {_SHARED_PATH_HINT}")
        return Worker(address, info["host"], info["nthreads"], info["memory_limit"] or 0, can_write)

    async def probe_workers(worker_info: WorkerInfo) -> list[Worker]:
        addresses = worker_info.keys() - set(excluded_workers) or worker_info
        tasks = {
            address: asyncio.ensure_future(probe_worker(address, worker_info[address]))
            for address in addresses
        }
        try:
            # dask keeps connecting to a worker that has left, so stop waiting for such a worker.
            while tasks and (await asyncio.wait(tasks.values(), timeout=5 * POLL_SECONDS))[1]:
                for address in tasks.keys() - (await _request_worker_info(client)).keys():
                    tasks.pop(address).cancel()
            probes = await asyncio.gather(*tasks.values())
        finally:
            for task in tasks.values():
                task.cancel()
        return sorted(filter(None, probes), key=lambda worker: (worker.host, worker.address))

    return next(filter(None, (client.sync(probe_workers, info) for info in _poll_worker_info(client))))


def check_writable(workers: Sequence[Worker], directory: str) -> None:
    """Raise a RunError unless all `workers`, which were probed with `directory`, can write in it."""
    for worker in workers:
        if not worker.can_write:
            raise RunError(
                f"The worker at {worker.address} cannot see or write {directory}. {_SHARED_PATH_HINT}"
            )


def _poll_worker_info(client: Any) -> Iterator[WorkerInfo]:
    """Yield `get_worker_info` repeatedly, and raise a RunError once the worker timeout has expired."""
    deadline = time.monotonic() + get_worker_timeout()
    for poll_index in itertools.count():
        yield get_worker_info(client)
        if time.monotonic() > deadline:
            raise RunError(
                f"The cluster has had no workers for {get_worker_timeout():g} seconds. Start workers, "
                "or raise the timeout by setting MEASUREPROP_PATIENCE_SECONDS."
            )
        if poll_index == 0:
            logger.info("Waiting for a worker to join.")
        time.sleep(POLL_SECONDS)


async def _await_with_timeout(client: Any, request: Awaitable[R]) -> R:
    """Await a `request` through the scheduler. Raises TimeoutError after the worker timeout."""
    task = asyncio.ensure_future(request)
    try:
        # Counting polls, unlike reading a clock, excludes the time for which this process is suspended.
        for _ in range(1 + int(get_worker_timeout() / POLL_SECONDS)):
            check_scheduler(client)
            if (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                return task.result()
        raise TimeoutError
    finally:
        task.cancel()


def _make_probe() -> Callable[..., Any]:
    """Return a nested function, which is pickled by value and so runs on a worker without this version."""

    async def run_probe(expected_version: str, paths: Sequence[str], directory: str | None) -> Any:
        import asyncio
        import os

        def inspect_worker() -> tuple[str | None, str | None, bool]:
            """Return the installed version, the first missing path, and whether `directory` is writable."""
            try:
                from measureprop import __version__ as version
            except ImportError:
                return None, None, False
            if version != expected_version:
                return version, None, False
            from measureprop.core.errors import MeasurepropError
            from measureprop.io.storage.files import is_remote, path_exists

            def describe_missing(path: str) -> str | None:
                try:
                    return None if path_exists(path) else path
                except (MeasurepropError, OSError) as error:
                    return f"{path} ({error})"

            is_visible = directory and describe_missing(f"{directory}/zarr.json") is None
            can_write = directory and is_visible and (is_remote(directory) or os.access(directory, os.W_OK))
            return version, next(filter(None, map(describe_missing, paths)), None), bool(can_write)

        return await asyncio.to_thread(inspect_worker)

    return run_probe
