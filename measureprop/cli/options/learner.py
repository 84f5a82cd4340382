"""The arguments that the commands of the in-memory learners share."""

import functools
from collections.abc import Callable
from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console
from measureprop.cli.options.execution import add_threads_option
from measureprop.cli.options.output import add_output_option
from measureprop.cli.options.readers import add_seed_options, create_seeds_option
from measureprop.cli.options.vectors import add_vector_reader_options
from measureprop.core.threads import use_threads


def add_learner_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add VECTORS, ``--seeds``, ``-o`` and the readers' flags.

    The command receives ``vectors``, ``seeds``, ``seed_options`` and the function ``write_output``.
    """

    @click.argument("files", metavar="VECTORS...", nargs=-1, required=True)
    @create_seeds_option("A table of some ids and their targets.")
    @add_output_option
    @add_vector_reader_options
    @add_seed_options
    @add_threads_option
    @add_quiet_option
    @functools.wraps(command)
    def wrapper(files: tuple[str, ...], output: str, threads: int | None, quiet: bool, **values: Any) -> None:
        from measureprop.io.writers.output import check_output, write_table
        from measureprop.neighbors.vectors import Vectors

        check_output(output, [*files, values["seeds"]])
        vectors = Vectors(list(files), **values.pop("read_options"))
        with log_to_console(quiet), use_threads(threads):
            command(vectors=vectors, write_output=lambda table: write_table([table], output), **values)

    return wrapper
