"""The driver's side of a run on dask: one `ShardActor` per worker, and failure detection.

Actors are not fault tolerant. Any failure raises WorkerLostError, and `recovery` restarts with new actors.
"""

import asyncio
import contextlib
import itertools
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from distributed.actor import ProxyRPC
from distributed.protocol import to_serialize

from measureprop.cluster.timeouts import POLL_SECONDS, get_worker_timeout
from measureprop.cluster.workers import Worker, WorkerLostError, check_scheduler, get_worker_info
from measureprop.core.errors import RunError
from measureprop.core.graph import Graph
from measureprop.core.seeds import Seeds
from measureprop.core.topology import CoarseLevel, MemoryLevel
from measureprop.engine.dask.actor import Assignment, Peer, ShardActor, call_actor
from measureprop.engine.dask.graph_subset import GraphSubset
from measureprop.engine.executor import ShardArrays, Sweep, SweepSums
from measureprop.engine.fields import Field
from measureprop.engine.memory_plan import MemoryPlan
from measureprop.engine.shard_view import ShardView

R = TypeVar("R")

_PING_INTERVAL_SECONDS = 2.0
_DIRECT_TIMEOUT_SECONDS = 3.0  # If workers are not reachable in this time, calls go through the scheduler.


class DaskExecutor:
    """An `Executor` on dask `workers`. Call `start_actors` first, and always call `close`."""

    def __init__(
        self, client: Any, graph: Graph, workers: Sequence[Worker], budget_bytes: int | None
    ) -> None:
        self._client, self._graph, self._budget_bytes = client, graph, budget_bytes
        self.workers = sorted(workers, key=lambda worker: -worker.threads)[: graph.n_shards]
        self._shards = assign_shards(graph, [worker.threads for worker in self.workers])
        name = f"measureprop-actor-{uuid.uuid4().hex}"
        self._peers = [
            Peer(worker.address, f"{name}-{index}", shards)
            for index, (worker, shards) in enumerate(zip(self.workers, self._shards, strict=True))
        ]
        self._rpc: Callable[[str], Any] = client.rpc
        self._actors: list[Any] = []
        self._monitors: list[asyncio.Task[None]] = []
        self._lost_workers: set[str] = set()
        self._sweep_seconds = 0.0

    def start_actors(self, check_stop: Callable[[], None]) -> None:
        """Start the actors. `check_stop` is polled while they wait for a busy worker."""
        for peer in self._peers:
            options = {"key": peer.key, "workers": [peer.address], "priority": 100}
            self._actors.append(self._client.submit(ShardActor, actor=True, **options))
        for poll_count in itertools.count(1):
            if all(actor.status == "finished" for actor in self._actors):
                break
            # An actor also fails when its worker leaves, so list the workers after the failures.
            failed_actors = [actor for actor in self._actors if actor.status == "error"]
            for address in {peer.address for peer in self._peers} - get_worker_info(self._client).keys():
                raise WorkerLostError(address)
            for actor in failed_actors:
                raise RunError(f"A worker cannot start measureprop: {actor.exception()!r}")
            time.sleep(min(0.002 * poll_count, POLL_SECONDS))
            check_stop()
        self._client.sync(self._connect_workers)
        assignments = map(self._make_assignment, range(len(self._peers)))
        self._scatter_call(ShardActor.assign_shards, [(_serialize_arguments(item),) for item in assignments])
        self._broadcast_call(ShardActor.register_ghosts, 0)

    def attach_levels(self, levels: Sequence[CoarseLevel]) -> None:
        is_shared = all(level.path and level.path == self._graph.path for level in levels)
        subsets = (
            [level if is_shared else MemoryLevel.from_level(level, shards) for level in levels]
            for shards in self._shards
        )
        self._scatter_call(ShardActor.attach_levels, [(_serialize_arguments(subset),) for subset in subsets])
        for level in range(1, len(levels) + 1):
            self._broadcast_call(ShardActor.register_ghosts, level)

    def set_seeds(self, seeds: Seeds) -> None:
        bounds = self._graph.bounds.tolist()
        subsets = (seeds.select_range(bounds[shards.start], bounds[shards.stop]) for shards in self._shards)
        self._scatter_call(ShardActor.set_seeds, [(_serialize_arguments(subset),) for subset in subsets])

    def allocate_fields(
        self,
        fields: Mapping[str, Field],
        dtype: np.dtype,
        keep: Collection[str],
        coarse_fields: Mapping[str, Field],
    ) -> list[MemoryPlan]:
        payload = _serialize_arguments(fields, dtype, keep, coarse_fields)
        return self._broadcast_call(ShardActor.allocate_fields, payload)

    def load_fields(self, arrays: ShardArrays, level: int) -> None:
        subsets = ({shard: arrays[shard] for shard in shards} for shards in self._shards)
        payloads = [(_serialize_arguments(subset, level),) for subset in subsets]
        self._scatter_call(ShardActor.load_fields, payloads)

    def read_field(self, name: str, level: int) -> np.ndarray:
        return np.concatenate(self._broadcast_call(ShardActor.read_field, _serialize_arguments(name, level)))

    def run_sweep(self, sweep: Sweep) -> SweepSums:
        start_time, payload = time.perf_counter(), _serialize_arguments(sweep)
        needs_ghosts = isinstance(sweep.gather, str) and sweep.gather_level == sweep.level
        gathered_field = sweep.gather if needs_ghosts else None
        responses = self._broadcast_call(ShardActor.run_sweep, payload, sweep.level, gathered_field)
        self._sweep_seconds += time.perf_counter() - start_time
        return SweepSums(responses[0].columns, np.concatenate([sums.by_shard for sums in responses]))

    def map_shards(self, function: Callable[[ShardView], R]) -> list[R]:
        return list(
            itertools.chain(*self._broadcast_call(ShardActor.map_shards, _serialize_arguments(function)))
        )

    def get_report(self) -> list[dict[str, Any]]:
        """Return, for each worker, the breakdown of the sweeps' time and the bytes of ghost rows."""
        report, responses = [], self._broadcast_call(ShardActor.get_statistics)
        for worker, shards, statistics in zip(self.workers, self._shards, responses, strict=True):
            idle_seconds = self._sweep_seconds - statistics.kernel_seconds - statistics.exchange_seconds
            report.append(
                {
                    "address": worker.address,
                    "threads": worker.threads,
                    "shards": len(shards),
                    "kernel_seconds": statistics.kernel_seconds,
                    "exchange_seconds": statistics.exchange_seconds,
                    "bytes_received": statistics.bytes_received,
                    "bytes_sent": statistics.bytes_sent,
                    "waiting_seconds": max(idle_seconds, 0.0),
                }
            )
        return report

    def close(self) -> None:
        """Close the actors that are still alive, and release all of them."""
        with contextlib.suppress(RuntimeError):  # The client's event loop may have closed.
            self._client.sync(self._close_actors)
        for actor in self._actors:
            actor.release()

    def _make_assignment(self, index: int) -> Assignment:
        worker, shards = self.workers[index], self._shards[index]
        return Assignment(
            graph=self._graph if self._graph.path else GraphSubset(self._graph, shards),
            shards=shards,
            peers=self._peers,
            index=index,
            threads=worker.threads,
            budget_bytes=self._budget_bytes,
            memory_limit=worker.memory_limit,
            colocated_count=Counter(other.host for other in self.workers)[worker.host],
            timeout_seconds=get_worker_timeout(),
        )

    def _broadcast_call(self, method: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self._scatter_call(method, [arguments] * len(self._peers))

    def _scatter_call(self, method: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call `method` on every actor with its element of `arguments`, and unpickle the responses."""

        async def call_actors() -> list[Any]:
            pairs = zip(self._peers, arguments, strict=True)
            return await self._await_calls(
                [call_actor(self._rpc, peer, method, *args) for peer, args in pairs]
            )

        check_scheduler(self._client)
        try:
            responses = self._client.sync(call_actors)
        except WorkerLostError as error:
            self._lost_workers.add(error.args[0])
            raise
        return [None if response is None else pickle.loads(response) for response in responses]

    async def _await_calls(self, calls: Sequence[Awaitable[Any]]) -> list[Any]:
        """Return the results of `calls`, unless one of them or a monitor raises first."""
        tasks = [asyncio.ensure_future(call) for call in calls]
        results = asyncio.gather(*tasks)
        results.add_done_callback(_retrieve_exception)
        try:
            futures: list[asyncio.Future[Any]] = [results, *self._monitors]
            completed, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
            return (results if results in completed else completed.pop()).result()
        finally:
            for task in tasks:
                task.cancel()

    def _ping_workers(self, seconds: float) -> list[Awaitable[None]]:
        method = ShardActor.check_alive
        return [call_actor(self._rpc, peer, method, timeout_seconds=seconds) for peer in self._peers]

    async def _connect_workers(self) -> None:
        """Call the workers directly if they are reachable, which avoids a new connection for each call."""
        is_direct = self._client.direct_to_workers
        if is_direct is None:
            errors = await asyncio.gather(
                *self._ping_workers(_DIRECT_TIMEOUT_SECONDS), return_exceptions=True
            )
            is_direct = not any(errors)
        if not is_direct:
            self._rpc = lambda address: ProxyRPC(self._client.scheduler, address)
        self._monitors = [
            asyncio.create_task(self._monitor_actors()),
            asyncio.create_task(self._monitor_pings()),
        ]
        for monitor in self._monitors:
            monitor.add_done_callback(_retrieve_exception)

    async def _monitor_actors(self) -> None:
        while True:
            check_scheduler(self._client)
            for peer, actor in zip(self._peers, self._actors, strict=True):
                if actor.status != "finished":
                    raise WorkerLostError(peer.address)
            await asyncio.sleep(POLL_SECONDS)

    async def _monitor_pings(self) -> None:
        """Detect an unreachable worker, which the scheduler takes minutes to remove."""
        while True:
            await asyncio.sleep(_PING_INTERVAL_SECONDS)
            await asyncio.gather(*self._ping_workers(get_worker_timeout()))

    async def _close_actors(self) -> None:
        for monitor in self._monitors:
            monitor.cancel()
        seconds = get_worker_timeout()
        calls = {
            asyncio.ensure_future(
                call_actor(self._rpc, peer, ShardActor.close, timeout_seconds=seconds)
            ): actor
            for peer, actor in zip(self._peers, self._actors, strict=False)
            if peer.address not in self._lost_workers and actor.status == "finished"
        }
        while self._client.status == "running" and (
            pending := [
                call for call, actor in calls.items() if not call.done() and actor.status == "finished"
            ]
        ):
            await asyncio.wait(pending, timeout=POLL_SECONDS)
        for call in calls:
            call.add_done_callback(_retrieve_exception)
            call.cancel()


def assign_shards(graph: Graph, threads: Sequence[int]) -> list[range]:
    """Return a contiguous range of shards for each worker, with work in proportion to its `threads`.

    Requires ``len(threads) <= graph.n_shards``.
    """
    prefix_work = np.cumsum([0, *(np.diff(graph.bounds) + graph.edge_counts.sum(axis=0))])
    bounds = [0]
    for index in range(len(threads) - 1):
        assigned_work = prefix_work[bounds[-1]]
        target = assigned_work + (prefix_work[-1] - assigned_work) * threads[index] / sum(threads[index:])
        nearest = int(np.searchsorted(prefix_work, target))
        if nearest > 0 and target - prefix_work[nearest - 1] < prefix_work[nearest] - target:
            nearest -= 1
        bounds.append(min(max(nearest, bounds[-1] + 1), graph.n_shards - (len(threads) - 1 - index)))
    return [range(*pair) for pair in itertools.pairwise([*bounds, graph.n_shards])]


def _serialize_arguments(*arguments: Any) -> Any:
    """Return a single pickle, since dask would otherwise traverse containers and turn lists into tuples."""
    data = cloudpickle.dumps(arguments)
    return data if len(data) < 2**16 else to_serialize(data)


def _retrieve_exception(task: "asyncio.Future[Any]") -> None:
    """Prevent asyncio from logging a failure that follows the first one."""
    if not task.cancelled():
        task.exception()
