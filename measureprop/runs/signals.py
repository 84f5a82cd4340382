"""Deferring SIGINT, SIGTERM and SIGHUP until a checkpoint has been written."""

import contextlib
import logging
import signal
from collections.abc import Iterator
from typing import Any

from measureprop.core.signals import (
    TERMINATION_SIGNALS,
    handle_signals,
    raise_system_exit,
)

logger = logging.getLogger(__name__)


class StopSignals:
    """While `deferred` is set, the first signal waits for `deliver_pending`. Others act immediately.

    A signal without a handler raises SystemExit, so that workers and temporary files are released.
    """

    def __init__(self) -> None:
        self.deferred = False
        self.pending: int | None = None
        self._original_handlers: dict[int, Any] = {}

    @contextlib.contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Handle the signals during the block, on the main thread only. Deliver a pending one at its end."""
        numbers = (signal.SIGINT, *TERMINATION_SIGNALS)
        enabled = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
        with handle_signals(enabled, self._handle_signal) as self._original_handlers:
            yield
        self.deliver_pending()

    def deliver_pending(self) -> None:
        """Pass a pending signal to its original handler."""
        signal_number, self.pending = self.pending, None
        if signal_number is None:
            return
        handler = self._original_handlers[signal_number]
        (handler if callable(handler) else raise_system_exit)(signal_number, None)

    def _handle_signal(self, signal_number: int, frame: Any) -> None:
        is_first, self.pending = self.pending is None, signal_number
        if self.deferred and is_first:
            logger.warning("Stopping after a checkpoint. Repeat the signal to stop immediately.")
        else:
            self.deliver_pending()
