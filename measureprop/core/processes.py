"""Identifying the process that wrote a heartbeat, so that its death is noticed without a timeout."""

import enum
import os
import socket
from collections.abc import Mapping
from typing import Any


class ProcessState(enum.Enum):
    EXITED = enum.auto()
    SUSPENDED = enum.auto()
    UNKNOWN = enum.auto()  # On another host, or running; its pid may have been reused.


def get_process_identity() -> dict[str, Any]:
    """Return this process's host and pid. Containers on one host may differ only in their pid namespace."""
    namespace = os.path.basename(os.path.realpath("/proc/self/ns/pid"))
    return {"host": socket.gethostname(), "pid": os.getpid(), "pid_namespace": namespace}


def get_process_state(identity: Mapping[str, Any]) -> ProcessState:
    """Return what this host knows about the process with `identity`."""
    if "pid" not in identity:
        return ProcessState.UNKNOWN
    if any(
        identity.get(key, value) != value for key, value in get_process_identity().items() if key != "pid"
    ):
        return ProcessState.UNKNOWN
    import psutil

    try:
        status = psutil.Process(identity["pid"]).status()
    except psutil.Error as error:
        return ProcessState.EXITED if isinstance(error, psutil.NoSuchProcess) else ProcessState.UNKNOWN
    states = {psutil.STATUS_ZOMBIE: ProcessState.EXITED, psutil.STATUS_STOPPED: ProcessState.SUSPENDED}
    return states.get(status, ProcessState.UNKNOWN)
