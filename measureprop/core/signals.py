"""Turning termination signals into an exception, so that temporary files and workers are released."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

SignalHandler = Callable[[int, FrameType | None], Any]

TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


@contextlib.contextmanager
def handle_signals(signal_numbers: Iterable[int], handler: SignalHandler) -> Iterator[dict[int, Any]]:
    """Install `handler` during the block, on the main thread only. Yield the handlers that it replaces."""
    original_handlers = {}
    try:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal_numbers:
                original_handlers[signal_number] = signal.signal(signal_number, handler)
        yield original_handlers
    finally:
        for signal_number, original_handler in original_handlers.items():
            signal.signal(signal_number, original_handler)


def exit_on_termination() -> contextlib.AbstractContextManager[Any]:
    """Raise SystemExit in the block on SIGTERM or SIGHUP, unless the program handles or ignores it."""
    unhandled = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    return handle_signals(unhandled, raise_system_exit)


def raise_system_exit(signal_number: int, frame: FrameType | None) -> None:
    """Handle a signal by exiting with code 1. A repeated signal does not interrupt the cleanup."""
    if not isinstance(sys.exception(), SystemExit):
        raise SystemExit(f"Stopped by {signal.Signals(signal_number).name}.")
