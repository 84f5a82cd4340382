"""Seeded fault injection: jobs on real worker processes and an S3 server, all on loopback. Linux only.

    python -m bench.faults [--jobs 200] [--seed 0] [--first-job 0] [--verbose]

Each job gets one or two faults, at writes or sweeps drawn uniformly from one phase. A job that stops is
started again, as a user would. The exit code is 1 if any job hangs, crashes or ends with other bits.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import random
import resource
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Listener
from pathlib import Path
from typing import Any

from bench.common import print_header, print_row
from bench.fault_job import (
    SOCKET_VARIABLE,
    VARIANT_COUNT,
    JobPaths,
    compute_reference,
    run_attempt,
    write_edges,
)
from measureprop.io.storage import files
from tests.cluster.processes import ProcessCluster, start_process
from tests.s3_server import configure_s3_clients, serve_s3

PHASES = ("build", "solve", "checkpoint", "output")
KINDS = ("kill worker", "retire worker", "join worker", "kill client", "terminate client", "fail writes")
OUTCOMES = ("by itself", "resumed after a signal", "resumed after an error", "hang", "crash", "other bits")

BUCKET = "faults"
S3_FRACTION, SUBMITTED_FRACTION, SECOND_FAULT_FRACTION = 0.2, 0.3, 0.3
ATTEMPT_TIMEOUT_SECONDS = 180


@dataclass(frozen=True)
class Fault:
    """A fault at the event `index` of `phase`. With "fail writes", `write_count` consecutive writes fail."""

    kind: str
    phase: str
    index: int
    write_count: int


class FaultInjector:
    """Counts the events that `bench.fault_points` reports, and injects the faults of the current job."""

    def __init__(self, cluster: ProcessCluster, listener: Listener, s3: Any) -> None:
        self._cluster, self._listener, self._s3 = cluster, listener, s3
        self._lock = threading.Lock()
        self._failing_write_count: int | None = None
        self._is_remote, self._leaving_pids = False, set()
        self.start_job([], is_remote=False)
        self.client_process: Any = None
        threading.Thread(target=self._serve_events, daemon=True).start()

    def start_job(self, faults: list[Fault], is_remote: bool) -> None:
        with self._lock:
            self._faults, self._is_remote = faults, is_remote
            self.event_counts: collections.Counter[str] = collections.Counter()
            self.injected: list[Fault] = []

    def restore_services(self) -> None:
        """Allow writes, and restore two workers."""
        with self._lock:
            self._set_write_failures(None)
            for process in self._cluster.list_workers():
                if process.pid in self._leaving_pids:
                    process.kill()
                    process.join()
        self._cluster.scale_workers(2)

    def _serve_events(self) -> None:
        while True:
            with contextlib.suppress(EOFError, ConnectionError), self._listener.accept() as connection:
                with self._lock:
                    self._handle_event(*connection.recv())
                connection.send(None)

    def _handle_event(self, phase: str, is_write: bool, pid: int) -> None:
        for fault in self._faults:
            if (fault.phase, fault.index) == (phase, self.event_counts[phase]):
                self._inject_fault(fault, pid)
                self.injected.append(fault)
        self.event_counts[phase] += 1
        if is_write and self._failing_write_count == 0:
            self._set_write_failures(None)
        elif is_write and self._failing_write_count is not None:
            self._failing_write_count -= 1

    def _inject_fault(self, fault: Fault, pid: int) -> None:
        if fault.kind == "fail writes":
            self._set_write_failures(fault.write_count)
        elif fault.kind == "kill client":
            self.client_process.kill()
        elif fault.kind == "terminate client":
            self.client_process.terminate()
        elif fault.kind == "join worker":
            self._cluster.start_worker()
        else:
            self._remove_worker(pid, is_graceful=fault.kind == "retire worker")

    def _remove_worker(self, pid: int, is_graceful: bool) -> None:
        """Remove the worker `pid`, or any worker if that is the client. The last one is replaced."""
        pids = [
            process.pid for process in self._cluster.list_workers() if process.pid not in self._leaving_pids
        ]
        self._leaving_pids.add(pid := pid if pid in pids else pids[0])
        if is_graceful:
            self._cluster.client.run(_close_worker, pid, on_error="ignore")
        else:
            os.kill(pid, signal.SIGKILL)
        if len(pids) == 1:
            self._cluster.start_worker()

    def _set_write_failures(self, write_count: int | None) -> None:
        """Make the kernel or the S3 server refuse writes, or accept them again if `write_count` is None."""
        if write_count is None and self._failing_write_count is None:
            return
        self._failing_write_count = write_count
        if not self._is_remote:
            limit = resource.RLIM_INFINITY if write_count is None else 16
            for process in [self.client_process, *self._cluster.list_workers()]:
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        elif write_count is None:
            self._s3.call_s3("delete_bucket_policy", Bucket=BUCKET)
        else:
            denial = {"Effect": "Deny", "Principal": "*", "Action": ["s3:PutObject", "s3:DeleteObject"]}
            policy = {"Statement": [denial | {"Resource": f"arn:aws:s3:::{BUCKET}/*"}]}
            self._s3.call_s3("put_bucket_policy", Bucket=BUCKET, Policy=json.dumps(policy))


def _close_worker(pid: int, dask_worker: Any) -> None:
    if pid == os.getpid():
        dask_worker.loop.add_callback(dask_worker.close_gracefully)


class FaultBench:
    """Runs jobs in `directory` and on S3, and compares them with undisturbed runs in this process."""

    def __init__(self, directory: str, cluster: ProcessCluster, injector: FaultInjector) -> None:
        self._directory, self._cluster, self._injector = directory, cluster, injector
        self._edges = write_edges(directory)
        self._references = [
            compute_reference(self._edges, directory, index) for index in range(VARIANT_COUNT)
        ]
        self.messages: list[str] = []
        assert self._complete_job(self._make_paths(directory + "/job", 0, True), False) == "by itself", (
            self.messages
        )
        self._event_counts = injector.event_counts

    def run_job(self, rng: random.Random) -> tuple[str, list[Fault], str]:
        """Return a random job's outcome, the faults that it reached, and its description."""
        is_remote, is_submitted = rng.random() < S3_FRACTION, rng.random() < SUBMITTED_FRACTION
        faults = []
        for _ in range(1 + (rng.random() < SECOND_FAULT_FRACTION)):
            kind, phase = rng.choice(KINDS), rng.choice(PHASES)
            faults.append(
                Fault(kind, phase, rng.randrange(self._event_counts[phase]), rng.choice([1, 3, 10**6]))
            )
        root = f"s3://{BUCKET}/job" if is_remote else f"{self._directory}/job"
        paths = self._make_paths(
            root, rng.randrange(VARIANT_COUNT), any(fault.phase == "build" for fault in faults)
        )
        self._injector.start_job(faults, is_remote)
        outcome = self._complete_job(paths, is_submitted)
        return outcome, self._injector.injected, f"{is_remote=} {is_submitted=} {faults}"

    def _make_paths(self, root: str, variant: int, needs_build: bool) -> JobPaths:
        root += f"-{os.urandom(4).hex()}"
        files.create_directory(root)
        graph = f"{root if needs_build else self._directory}/graph"
        return JobPaths(self._edges, graph, f"{root}/run", f"{root}/labels.csv", variant)

    def _complete_job(self, paths: JobPaths, is_submitted: bool) -> str:
        outcome, self.messages = "by itself", []
        expected_file = files.read_file(f"{self._directory}/reference-{paths.variant}.csv")
        while True:
            injected_count = len(self._injector.injected)
            state, text = self._run_attempt(paths, is_submitted)
            self.messages.append(f"{state}: {text}")
            if files.path_exists(paths.output) and bytes(files.read_file(paths.output)) != bytes(
                expected_file
            ):
                return "other bits"
            if state == "done":
                return outcome if text == self._references[paths.variant] else "other bits"
            if state in ("hang", "crash"):
                return state
            if len(self._injector.injected) == injected_count:  # It stopped without a cause.
                return "crash"
            outcome = "resumed after an error" if state == "error" else "resumed after a signal"

    def _run_attempt(self, paths: JobPaths, is_submitted: bool) -> tuple[str, str]:
        self._injector.restore_services()
        receiver, sender = multiprocessing.Pipe(duplex=False)
        process = start_process(run_attempt, paths, is_submitted, self._cluster.scheduler_file, sender)
        self._injector.client_process = process
        sender.close()
        try:
            return receiver.recv() if receiver.poll(ATTEMPT_TIMEOUT_SECONDS) else ("hang", "")
        except EOFError:
            return "signal", ""
        finally:
            process.kill()
            process.join()


@contextlib.contextmanager
def start_bench() -> Iterator[FaultBench]:
    """Start the S3 server and the cluster, and yield a `FaultBench`."""
    with contextlib.ExitStack() as stack:
        s3 = stack.enter_context(serve_s3(stack.enter_context(configure_s3_clients()), BUCKET))
        directory = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        os.environ[SOCKET_VARIABLE] = address = f"{directory}/events"
        listener = Listener(address, backlog=64)
        stack.callback(listener.close)
        multiprocessing.set_forkserver_preload(["tests.cluster.processes", "bench.fault_points"])
        stack.callback((cluster := ProcessCluster(Path(directory))).close)
        yield FaultBench(directory, cluster, FaultInjector(cluster, listener, s3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first-job", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print each job's faults and errors")
    args = parser.parse_args()
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with start_bench() as bench:
        for index in range(args.first_job, args.first_job + args.jobs):
            outcome, faults, description = bench.run_job(random.Random(f"{args.seed}-{index}"))
            for row in {"all jobs", *(fault.kind for fault in faults), *(fault.phase for fault in faults)}:
                counts[row][outcome] += 1
            if args.verbose or outcome in OUTCOMES[3:]:
                print(
                    f"job {index}: {outcome}; {len(faults)} injected; {description}",
                    *bench.messages,
                    sep="\n  ",
                    flush=True,
                )
    print_header("jobs with", *OUTCOMES)
    for row in (*KINDS, *PHASES, "all jobs"):
        print_row([row, *(counts[row][outcome] for outcome in OUTCOMES)])
    sys.exit(any(counts["all jobs"][outcome] for outcome in OUTCOMES[3:]))


if __name__ == "__main__":
    main()
