"""``measureprop predict``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console, print_message
from measureprop.cli.options.execution import add_threads_option
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.output import add_output_option
from measureprop.cli.options.vectors import add_vector_reader_options


@click.command("predict", cls=SectionedCommand, short_help="Label new vectors from a saved run.")
@click.argument("run_dir")
@click.argument("files", nargs=-1)
@click.option("--vectors", multiple=True, metavar="FILE", help="An alternative to FILES.")
@add_output_option
@add_vector_reader_options
@add_threads_option
@add_quiet_option
def command(
    run_dir: str,
    files: tuple[str, ...],
    vectors: tuple[str, ...],
    output: str,
    read_options: dict[str, Any],
    threads: int | None,
    quiet: bool,
) -> None:
    """Label the new points in FILES from a saved run, without a new solve.

    RUN_DIR is the --run-dir of a `label` on vectors, or on a store built from them. FILES hold
    vectors with the same features, and need not fit in memory.
    """
    from measureprop.api.predict import predict_to_file
    from measureprop.core.threads import use_threads

    if not files and not vectors:
        raise click.UsageError("Pass the new points as FILES or with --vectors.")
    with log_to_console(quiet), use_threads(threads):
        counts = predict_to_file(run_dir, [*files, *vectors], output, **read_options)
    if not quiet:
        print_message("Points " + ", ".join(f"{count:,} {status}" for status, count in counts.items()))
