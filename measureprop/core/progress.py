"""Named phases of work, timed for the summary and optionally shown as progress bars."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_progress_enabled: ContextVar[bool] = ContextVar("progress_enabled", default=False)
_phase_seconds: ContextVar[dict[str, float] | None] = ContextVar("phase_seconds", default=None)

_BAR_DELAY_SECONDS = 0.5  # A phase that finishes within this time draws no bar.


class PhaseProgress:
    """The handle through which a running phase reports progress."""

    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def add_progress(self, amount: float = 1, note: str | None = None) -> None:
        """Count `amount` more units as complete, and show `note` beside the bar."""
        if self._bar is not None:
            if note is not None:
                self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(amount)


def _is_stderr_interactive() -> bool:
    """Return whether standard error is a terminal or a notebook cell, not a file or a pipe."""
    return sys.stderr is not None and (
        sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    )


@contextlib.contextmanager
def track_phase(name: str, total: float | None = None, unit: str | None = None) -> Iterator[PhaseProgress]:
    """Time a block as phase `name`, with a bar of `total` units. Without `unit`, show only a percentage."""
    bar = None
    if _progress_enabled.get() and _is_stderr_interactive():
        from tqdm import tqdm

        bar_format = "{l_bar}{bar}| {elapsed}{postfix}" if total and not unit else None
        bar = tqdm(
            desc=name,
            total=total,
            unit=f" {unit or 'steps'}",
            unit_scale=True,
            bar_format=bar_format,
            leave=False,
            delay=_BAR_DELAY_SECONDS,
            dynamic_ncols=True,
        )
    start_time = time.perf_counter()
    try:
        yield PhaseProgress(bar)
    finally:
        if bar is not None:
            bar.close()
        if (seconds := _phase_seconds.get()) is not None:
            seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start_time


@contextlib.contextmanager
def collect_phase_times() -> Iterator[dict[str, float]]:
    """Collect the duration in seconds of every phase in the block. Nested blocks share one dictionary."""
    outer_seconds = _phase_seconds.get()
    seconds = {} if outer_seconds is None else outer_seconds
    token = _phase_seconds.set(seconds)
    try:
        yield seconds
    finally:
        _phase_seconds.reset(token)


@contextlib.contextmanager
def show_progress(shown: bool = True) -> Iterator[None]:
    """Draw progress bars on standard error for the calls in the block, unless it is redirected."""
    token = _progress_enabled.set(shown)
    try:
        yield
    finally:
        _progress_enabled.reset(token)
