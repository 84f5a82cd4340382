"""The part of `bench.faults` that runs in its drivers and workers, which fork from one server process.

Importing this module in that server loads the kernels once, and makes every write and every sweep report
to the benchmark and wait for its reply. The benchmark injects its faults while they wait.
"""

import faulthandler
import functools
import gc
import importlib
import itertools
import os
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Client
from typing import Any

import dask
from distributed.versions import get_versions

from bench.fault_job import SOCKET_VARIABLE, compute_reference, write_edges
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.io.storage import files
from measureprop.io.writers.output import _OutputFile
from measureprop.runs.checkpoint import CheckpointStore

CHECKPOINT_INTERVAL = 3  # In iterations.
PRELOADED_MODULES = (
    "s3fs",
    "distributed.protocol.numpy",
    "distributed.http.worker.prometheus",
    "measureprop.api.submit",
    "measureprop.engine.dask.recovery",
)


def classify_write(path: str, *_: Any) -> str:
    """Return the phase that writes `path`."""
    phases = {"/graph/": "build", "/checkpoints/": "checkpoint", "/result/": "output"}
    return next((phase for name, phase in phases.items() if name in path), "solve")


def report_calls(owner: Any, name: str, get_phase: Callable[..., str], is_write: bool) -> None:
    """Make the function `name` of `owner` report each call before it runs."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        with Client(os.environ[SOCKET_VARIABLE]) as connection:
            connection.send((get_phase(*arguments), is_write, os.getpid()))
            connection.recv()
        return function(*arguments, **keywords)

    setattr(owner, name, wrapper)


# Every process would otherwise repeat this work, which takes longer than a job.
for module in PRELOADED_MODULES:
    importlib.import_module(module)
get_versions()
dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"})
with tempfile.TemporaryDirectory() as directory:
    compute_reference(write_edges(directory), directory, variant=0)
gc.freeze()
faulthandler.register(signal.SIGUSR1)  # To locate a hang.
report_calls(files, "write_file", classify_write, is_write=True)
report_calls(_OutputFile, "write", lambda *_: "output", is_write=True)
report_calls(LocalExecutor, "run_sweep", lambda *_: "solve", is_write=False)
_iterations = itertools.count(1)
CheckpointStore.is_due = lambda self, engine: next(_iterations) % CHECKPOINT_INTERVAL == 0
