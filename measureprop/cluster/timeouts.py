"""Timeouts and intervals. The environment variables are read in the driver process."""

import os

from measureprop.core.errors import InputError

POLL_SECONDS = 0.2


def get_checkpoint_interval() -> float | None:
    """Return the fixed number of seconds between checkpoints, or None to derive it from their cost."""
    return _read_seconds("MEASUREPROP_CHECKPOINT_SECONDS")


def get_worker_timeout() -> float:
    """Return the seconds to wait for a response from a worker or the scheduler, or for a first worker."""
    return _read_seconds("MEASUREPROP_PATIENCE_SECONDS") or 30.0


def _read_seconds(variable: str) -> float | None:
    if not (text := os.environ.get(variable)):
        return None
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{variable} must be a number of seconds, not {text!r}.")
    return float(text)
