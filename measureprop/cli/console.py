"""A command's output on standard error: progress bars, log messages and warnings."""

import contextlib
import logging
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from measureprop.core.escapes import escape_controls
from measureprop.core.messages import get_shell_text
from measureprop.core.progress import show_progress

add_quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")


def print_message(text: str) -> None:
    """Print `text` to standard error, with control characters other than newline escaped."""
    escaped_text = escape_controls(text, keep="\n")
    click.echo(("\r\x1b[K" if sys.stderr.isatty() else "") + escaped_text, err=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage() if record.args else get_shell_text(record.msg)
        print_message(("Warning: " if record.levelno >= logging.WARNING else "") + text)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print_message(f"Warning: {get_shell_text(message)}")


@contextlib.contextmanager
def log_to_console(quiet: bool = False) -> Iterator[None]:
    """Show the library's progress, log messages and warnings within the context."""
    logger, handler = logging.getLogger("measureprop"), _ConsoleHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings(), show_progress(not quiet):
            warnings.showwarning = _show_warning
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
