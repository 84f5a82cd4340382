"""The ``measureprop`` command: loads subcommands lazily, and maps errors to exit codes."""

import atexit
import gc
import io
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from measureprop.cli import commands
from measureprop.core.errors import InputError, MeasurepropError
from measureprop.core.messages import get_shell_text
from measureprop.core.signals import exit_on_termination
from measureprop.core.urls import redact_message
from measureprop.core.version import __version__

_GC_THRESHOLD = 200_000


def _buffer_standard_output() -> None:
    """Undo PYTHONUNBUFFERED, under which the rest of a short write is dropped. click always flushes."""
    if isinstance(stream := getattr(sys.stdout, "buffer", None), io.RawIOBase):
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(stream), sys.stdout.encoding, sys.stdout.errors)


class _LazyCommandGroup(click.Group):
    """Each module of `commands` defines a ``command``, and is imported only to run it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs:  # Called as the entry point, so process-wide settings are safe.
            # Most objects come from imports and are never freed. Scanning them for cycles, during the
            # imports and again at exit, takes longer than labelling a small graph.
            gc.set_threshold(_GC_THRESHOLD)
            atexit.register(gc.freeze)
            _buffer_standard_output()
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{commands.__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with exit_on_termination():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click handles this without a message.
        except (MeasurepropError, OSError, MemoryError) as error:
            message = redact_message(get_shell_text(error)) or "out of memory. Set a budget with --memory."
            click.echo(f"Error: {message}", err=True)
            sys.exit(2 if isinstance(error, InputError) else 1)


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def main() -> None:
    """Label a whole graph from a few labelled nodes.

    Start with `measureprop demo`, and then `measureprop label EDGES --seeds SEEDS -o labels.csv`.

    Exit codes: 0 done, 2 bad input or usage, 3 written but not converged, 1 anything else.
    """
