"""The dask client for ``--workers`` or ``--scheduler``."""

import contextlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from measureprop.core.errors import InputError, RunError

_CONNECT_TIMEOUT_SECONDS = 10

# SIGINT goes to the whole process group, and the workers must survive it to write the checkpoint.
_SET_PROCESS_GROUP_SCRIPT = "import os\nos.setpgrp()\n"


def open_client(options: dict[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """Pop the cluster flags from `options`. Return a context manager for their client, or for None."""
    worker_count, scheduler = options.pop("workers", None), options.pop("scheduler", None)
    tls_files = [options.pop(name, None) for name in ("tls_ca_file", "tls_cert", "tls_key")]
    if worker_count is not None and scheduler is not None:
        raise InputError("--workers starts a cluster and --scheduler connects to one. Pass only one.")
    if scheduler is not None:
        return _connect_to_scheduler(scheduler, *tls_files)
    if any(tls_files):
        raise InputError("The --tls options need --scheduler.")
    if worker_count is None:
        return contextlib.nullcontext()
    return _start_local_cluster(worker_count, options.get("threads"), options.get("memory"))


@contextlib.contextmanager
def _start_local_cluster(worker_count: int, threads: int | None, memory: str | None) -> Iterator[Any]:
    from distributed import Client, LocalCluster
    from distributed.system import MEMORY_LIMIT

    from measureprop.core.threads import get_thread_count

    with (
        tempfile.TemporaryDirectory(prefix="measureprop-workers-") as directory,
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=threads or max(get_thread_count() // worker_count, 1),
            # dask's "auto" depends on the thread count. The memory plan enforces an explicit budget.
            memory_limit=MEMORY_LIMIT // worker_count if memory is None else 0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=directory,
            preload=[_SET_PROCESS_GROUP_SCRIPT] if hasattr(os, "setpgrp") else [],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        yield client


@contextlib.contextmanager
def _connect_to_scheduler(
    scheduler: str, ca_file: str | None, cert: str | None, key: str | None
) -> Iterator[Any]:
    from distributed import Client, Security

    from measureprop.cluster.elasticity import keep_cluster_active

    for file in filter(None, (ca_file, cert, key)):
        if not os.path.isfile(file):
            raise InputError(f"The TLS file {file} does not exist.")
    security = None
    if ca_file or cert or key:
        if not (ca_file and cert):
            raise InputError("TLS needs both --tls-ca-file and --tls-cert.")
        security = Security(True, tls_ca_file=ca_file, tls_client_cert=cert, tls_client_key=key)
    address = _resolve_address(scheduler)
    try:
        client = Client(address, security=security, timeout=_CONNECT_TIMEOUT_SECONDS)
    except OSError as error:
        cause = error.__cause__ or error
        raise RunError(
            f"Cannot reach the scheduler at {address}: {cause}. Check that it is running."
        ) from None
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot connect to {address}: {error}. Use tcp://HOST:PORT, or tls:// with the --tls options."
        ) from None
    try:
        with keep_cluster_active(client):
            yield client
    finally:
        with contextlib.suppress(OSError):  # The scheduler may already be unreachable.
            client.close(timeout=2)


def _resolve_address(scheduler: str) -> str:
    """Return `scheduler`, or the address in that file. dask would block indefinitely on a missing file."""
    if not os.path.isfile(scheduler):
        if ":" not in scheduler:
            raise InputError(f"{scheduler} is neither a scheduler file nor an address like tcp://HOST:8786.")
        return scheduler
    try:
        with open(scheduler, "rb") as file:
            return str(json.load(file)["address"])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{scheduler} is not a file that `dask scheduler --scheduler-file` wrote.") from None
