"""The actor that holds a `LocalExecutor` on a dask worker, and fetches its ghost rows from its peers.

Every public method is a coroutine, so an actor responds to peers and pings while its kernels run on a
separate thread. The driver's calls are barriers, and a step never writes the field that it gathers, so
a peer may read that field at any time during the sweep.
"""

import asyncio
import contextlib
import pickle
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from distributed import Status, get_worker
from distributed.protocol import to_serialize

from measureprop.cluster.memory import INTERPRETER_BYTES, TOTAL_MEMORY_FRACTION, compute_worker_budget
from measureprop.cluster.workers import WorkerLostError
from measureprop.core.graph import Graph
from measureprop.core.threads import use_threads
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.executor import WorkerExecutor
from measureprop.engine.memory_plan import MemoryPlan

MESSAGE_BYTES, MAX_CONCURRENT_MESSAGES = 2**22, 4

_actors: "weakref.WeakSet[ShardActor]" = weakref.WeakSet()  # One for each run on this worker.
_planning_lock = threading.Lock()


@dataclass(frozen=True)
class Peer:
    """An actor's worker address and dask key, and the shards that it owns."""

    address: str
    key: str
    shards: range


@dataclass(frozen=True)
class Assignment:
    """The configuration of actor ``peers[index]``. Its machine has `colocated_count` of the actors."""

    graph: Graph
    shards: range
    peers: Sequence[Peer]
    index: int
    threads: int
    budget_bytes: int | None
    memory_limit: int
    colocated_count: int
    timeout_seconds: float


@dataclass
class ActorStatistics:
    """The cost of an actor's sweeps. `exchange_seconds` is the wait for ghost rows, after interior blocks."""

    kernel_seconds: float = 0.0
    exchange_seconds: float = 0.0
    bytes_received: int = 0
    bytes_sent: int = 0


async def call_actor(
    rpc: Any, peer: Peer, method: Callable[..., Any], *arguments: Any, timeout_seconds: float | None = None
) -> Any:
    """Call a `method` of `ShardActor` through `rpc`. Raises WorkerLostError if `peer` does not respond.

    This sends the same message as `distributed.Actor`. A call through that class cannot be cancelled,
    and so hangs when its worker dies.
    """
    try:
        async with asyncio.timeout(timeout_seconds):
            worker = rpc(peer.address)
            response = await worker.actor_execute(function=method.__name__, actor=peer.key, args=arguments)
    except (OSError, KeyError) as error:  # A KeyError means that the actor has been released.
        raise WorkerLostError(peer.address) from error
    if response["status"] != "OK":
        if method is not ShardActor.check_alive:
            # A worker that is closing fails in many ways, and may blame a peer. Its own loss is the cause.
            await call_actor(rpc, peer, ShardActor.check_alive, timeout_seconds=timeout_seconds)
        raise response["exception"]
    return response["result"]


class ShardActor:
    """One worker's shards in one attempt at a run. A `payload` is a pickled tuple of arguments."""

    def __init__(self) -> None:
        self._worker = get_worker()
        self._thread = ThreadPoolExecutor(1, "measureprop-actor")
        # By peer index and level, the rows that are its ghosts.
        self._requested_rows: dict[tuple[int, int], np.ndarray] = {}
        # By level: a peer, and the range of ghosts that it owns.
        self._ghost_sources: dict[int, list[tuple[Peer, int, int]]] = {}
        self._buffers: dict[Any, np.ndarray] = {}
        self._exchange: Future[None] | None = None
        self._statistics = ActorStatistics()
        self._planned_bytes = 0

    async def check_alive(self) -> None:
        """Raise WorkerLostError if this worker is closing. Any response shows that it is reachable."""
        if self._worker.status in (Status.closing, Status.closed, Status.failed):
            raise WorkerLostError(self._worker.address)

    async def assign_shards(self, payload: bytes) -> None:
        await asyncio.wrap_future(self._thread.submit(lambda: self._create_executor(*pickle.loads(payload))))

    async def attach_levels(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._executor.attach_levels, payload)

    async def register_ghosts(self, level: int) -> None:
        """Send each peer the indices of the rows to fetch, once, so that an exchange sends only values."""
        peers, index = self._assignment.peers, self._assignment.index
        ghosts, bounds = self._executor.get_ghosts(level), self._executor.get_bounds(level)
        self._ghost_sources[level] = []
        # Each actor starts with its successor, so that they do not all call the same peer at once.
        for peer in [*peers[index + 1 :], *peers[:index]]:
            start, stop = np.searchsorted(ghosts, bounds[[peer.shards.start, peer.shards.stop]]).tolist()
            if stop > start:
                self._ghost_sources[level].append((peer, start, stop))
                rows = (ghosts[start:stop] - bounds[peer.shards.start]).astype(np.uint32)
                await self._call_peer(peer, ShardActor.set_requested_rows, level, to_serialize(rows))

    async def set_requested_rows(self, peer_index: int, level: int, rows: np.ndarray) -> None:
        self._requested_rows[peer_index, level] = rows

    async def read_requested_rows(
        self, peer_index: int, level: int, name: str, start: int, stop: int
    ) -> np.ndarray:
        """Return elements ``start:stop`` of the rows of field `name` that a peer has requested."""
        rows = self._requested_rows[peer_index, level][start:stop]
        # Reuse buffers, since new pages cost more than the copy. A chunk is requested again only after
        # it has arrived.
        key = peer_index, start, len(rows), self._executor.get_row_dtype(name, level)
        if (out := self._buffers.get(key)) is None:
            out = np.empty(*key[2:])
            buffer_bytes = sum(buffer.nbytes for buffer in self._buffers.values())
            if buffer_bytes < MAX_CONCURRENT_MESSAGES * MESSAGE_BYTES:
                self._buffers[key] = out
        self._statistics.bytes_sent += out.nbytes
        await asyncio.to_thread(self._executor.copy_rows, name, level, rows, out)
        return out

    async def set_seeds(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._executor.set_seeds, payload)

    async def allocate_fields(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._allocate_within_budget, payload)

    async def load_fields(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._executor.load_fields, payload)

    async def read_field(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._executor.read_field, payload)

    async def map_shards(self, payload: bytes) -> bytes:
        return await self._run_in_thread(self._executor.map_shards, payload)

    async def run_sweep(self, payload: bytes, level: int, gathered_field: str | None) -> bytes:
        """Run a sweep, while the ghost rows of `gathered_field` are fetched."""
        wait_for_ghosts = None
        if gathered_field is not None and self._ghost_sources[level]:
            fetch = self._fetch_ghost_rows(level, gathered_field)
            self._exchange = asyncio.run_coroutine_threadsafe(fetch, asyncio.get_running_loop())
            wait_for_ghosts = partial(self._wait_for_exchange, self._exchange)
        start_time = time.perf_counter()
        run_sweep = partial(self._executor.run_sweep, wait_for_ghosts=wait_for_ghosts)
        response = await self._run_in_thread(run_sweep, payload)
        self._statistics.kernel_seconds += time.perf_counter() - start_time
        return response

    async def get_statistics(self) -> bytes:
        return pickle.dumps(self._statistics)

    async def close(self) -> None:
        """Free the memory, after any running call has ended and can write no more files."""
        if self._exchange is not None:
            self._exchange.cancel()
        await asyncio.to_thread(self._thread.shutdown, cancel_futures=True)
        self._requested_rows.clear()
        self._buffers.clear()
        self._planned_bytes = 0
        with contextlib.suppress(AttributeError):
            del self._executor, self._assignment

    async def _run_in_thread(self, function: Callable[..., Any], payload: bytes) -> bytes:
        def call_function() -> bytes:
            with use_threads(self._assignment.threads):
                return pickle.dumps(function(*pickle.loads(payload)), pickle.HIGHEST_PROTOCOL)

        return await asyncio.wrap_future(self._thread.submit(call_function))

    async def _call_peer(self, peer: Peer, method: Callable[..., Any], *arguments: Any) -> Any:
        index, seconds = self._assignment.index, self._assignment.timeout_seconds
        return await call_actor(self._worker.rpc, peer, method, index, *arguments, timeout_seconds=seconds)

    def _create_executor(self, assignment: Assignment) -> None:
        self._assignment = assignment
        default_bytes = compute_worker_budget(assignment.memory_limit, assignment.colocated_count)
        self._budget_bytes = assignment.budget_bytes or default_bytes
        self._executor: WorkerExecutor = LocalExecutor(
            assignment.graph, None, self._worker.local_directory, assignment.shards
        )

    def _allocate_within_budget(self, *arguments: Any) -> MemoryPlan:
        """Allocate within this run's budget, and within the memory that the worker's other runs leave."""
        with _planning_lock:
            self._executor.budget_bytes = self._budget_bytes
            if limit := self._assignment.memory_limit:
                reserved_bytes = sum(actor._planned_bytes for actor in _actors if actor is not self)
                available_bytes = int(TOTAL_MEMORY_FRACTION * limit - reserved_bytes)
                self._executor.budget_bytes = min(self._budget_bytes, available_bytes)
            (plan,) = self._executor.allocate_fields(*arguments)
            self._planned_bytes = plan.estimate_bytes - INTERPRETER_BYTES
            _actors.add(self)
        return plan

    def _wait_for_exchange(self, exchange: Future[None]) -> None:
        start_time = time.perf_counter()
        exchange.result()
        seconds = time.perf_counter() - start_time
        self._statistics.exchange_seconds += seconds
        self._statistics.kernel_seconds -= seconds

    async def _fetch_ghost_rows(self, level: int, name: str) -> None:
        executor = self._executor
        chunk_rows = max(MESSAGE_BYTES // executor.get_row_dtype(name, level).itemsize, 1)
        chunks = (
            (peer, peer_start, start, min(start + chunk_rows, peer_stop))
            for peer, peer_start, peer_stop in self._ghost_sources[level]
            for start in range(peer_start, peer_stop, chunk_rows)
        )

        async def fetch_chunks() -> None:
            for peer, peer_start, start, stop in chunks:
                bounds = start - peer_start, stop - peer_start
                values = await self._call_peer(peer, ShardActor.read_requested_rows, level, name, *bounds)
                await asyncio.to_thread(executor.write_ghost_rows, name, level, start, values)
                self._statistics.bytes_received += values.nbytes

        await asyncio.gather(*(fetch_chunks() for _ in range(MAX_CONCURRENT_MESSAGES)))
