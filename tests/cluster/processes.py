"""A dask scheduler and workers on loopback, each a process that a test can kill.

They fork from a server that preloads the imports, which take longer than the tests.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import sys

from distributed import Client, Scheduler, Worker

from measureprop.cli.main import main
from tests.runs import helpers

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [__name__, "measureprop.api.submit", "measureprop.engine.dask.recovery", "scipy.linalg"]
)


def _run_function(function, *arguments):
    sys.dont_write_bytecode = True  # Under a file size limit, Python would leave truncated .pyc files.
    function(*arguments)


def start_process(function, *arguments):
    process = _context.Process(target=_run_function, args=(function, *arguments), daemon=True)
    process.start()
    return process


def run_command(arguments, target=None, action=None, count=None):
    """Run the CLI in a new process group, as a shell would, with `action` injected before `target`."""
    os.setpgrp()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    multiprocessing.current_process().daemon = False  # It may start workers.
    os.environ["MEASUREPROP_CHECKPOINT_SECONDS"] = "0.05"
    if target is not None:
        helpers.inject_before_call(target, action, count)
    main([str(argument) for argument in arguments])


def _run_server(server_class, options):
    async def serve_forever():
        async with server_class(
            host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False, **options
        ) as server:
            await server.finished()

    logging.getLogger("distributed").setLevel(logging.ERROR)
    os.environ["MEASUREPROP_CHECKPOINT_SECONDS"] = "0.5"
    asyncio.run(serve_forever())


class ProcessCluster:
    def __init__(self, directory):
        self.directory, self.scheduler_file = directory, str(directory / "scheduler.json")
        self._processes = []
        self.scheduler = start_process(
            _run_server, Scheduler, {"scheduler_file": self.scheduler_file, "port": 0}
        )
        self.client = Client(scheduler_file=self.scheduler_file, set_as_default=False, timeout=60)

    def get_worker_pids(self):
        """Return the process ids by worker address, in the order of shard assignment."""
        return dict(sorted(self.client.run(os.getpid, on_error="ignore").items()))

    def list_workers(self):
        """Return the worker processes that are alive."""
        return [process for process in self._processes if process.is_alive()]

    def start_worker(self):
        """Start a worker, without waiting for it to join."""
        options = {"scheduler_file": self.scheduler_file, "nthreads": 1, "memory_limit": "4GB"}
        self._processes.append(
            start_process(_run_server, Worker, options | {"local_directory": str(self.directory)})
        )

    def scale_workers(self, n_workers):
        self._processes = self.list_workers()
        while len(self._processes) > n_workers:
            (process := self._processes.pop()).kill()
            process.join()
        while len(self._processes) < n_workers:
            self.start_worker()
        helpers.wait_until(lambda: len(self.client.nthreads()) == n_workers)

    def inject_fault(self, target, action, count=None, workers=None):
        """Call `inject_before_call` on `workers`, by default the last worker."""
        workers = workers or list(self.get_worker_pids())[-1:]
        self.client.run(helpers.inject_before_call, target, action, count, workers=workers)

    def close(self):
        self.client.close(timeout=1)
        for process in [*self._processes, self.scheduler]:
            process.kill()
            process.join()
