"""The flags for a job's resources and run directory."""

import functools
from collections.abc import Callable
from typing import Any

from click import IntRange, Option, option

from measureprop.cli.clients import open_client
from measureprop.cli.options.groups import Decorator, create_option_group
from measureprop.core.errors import InputError
from measureprop.core.limits import parse_bytes

_MIN_UNITLESS_BYTES = 10**6


def _validate_memory_size(size: str) -> str:
    if parse_bytes(size) < _MIN_UNITLESS_BYTES and size[-1].isdigit():
        raise InputError(f"--memory {size} has no unit. Use a size like {size}GB or {size}MB.")
    return size


_MEMORY = Option(
    ["--memory"],
    type=_validate_memory_size,
    metavar="SIZE",
    help="The memory budget per process, such as 8GB. [default: most of the free memory]",
)
_RUN_DIR = Option(["--run-dir"], metavar="DIR", help="The directory for checkpoints and the result.")
_THREADS = Option(
    ["--threads"], type=IntRange(min=1), metavar="N", help="Threads per process. [default: every core]"
)
_WORKERS = Option(["--workers"], type=IntRange(1, 256), metavar="N", help="Start N local dask workers.")
_SCHEDULER_OPTIONS = (
    Option(["--scheduler"], metavar="ADDRESS", help="A dask scheduler's address, or its scheduler file."),
    Option(["--tls-ca-file"], metavar="FILE", help="The CA certificate. [default: dask's settings]"),
    Option(["--tls-cert"], metavar="FILE", help="This client's certificate."),
    Option(["--tls-key"], metavar="FILE", help="Its private key, unless the certificate's file holds it."),
)


def _create_execution_options(*options: Option) -> Decorator:
    """Pass `options` as ``run_options``. Cluster flags become a ``client``, open during the command."""

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        @create_option_group("run_options", *options, title="Execution")
        @functools.wraps(command)
        def wrapper(run_options: dict[str, Any], **values: Any) -> Any:
            with open_client(run_options) as client:
                return command(run_options=run_options | ({"client": client} if client else {}), **values)

        return wrapper

    return add_options


add_threads_option = option("--threads", type=IntRange(min=1), metavar="N", help="[default: every core]")
_PARALLEL_OPTIONS = (_THREADS, _WORKERS, *_SCHEDULER_OPTIONS)
add_resource_options = _create_execution_options(_MEMORY, *_PARALLEL_OPTIONS)
add_run_options = _create_execution_options(_MEMORY, _RUN_DIR, *_PARALLEL_OPTIONS)
add_submit_options = _create_execution_options(_RUN_DIR, *_SCHEDULER_OPTIONS, _MEMORY)
