"""``measureprop resume``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console
from measureprop.cli.options.execution import add_resource_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.output import add_recorded_result_options, add_table_options
from measureprop.cli.output import ResultWriter


@click.command("resume", cls=SectionedCommand, short_help="Resume a run from its last checkpoint.")
@click.argument("run_dir")
@click.option("--max-iter", type=int, help="A new iteration limit, counted from the run's first iteration.")
@add_recorded_result_options
@add_table_options
@add_resource_options
@add_quiet_option
def command(
    run_dir: str,
    max_iter: int | None,
    writer: ResultWriter,
    table_options: dict[str, Any],
    run_options: dict[str, Any],
    quiet: bool,
) -> None:
    """Resume the run in RUN_DIR from its last checkpoint, and write its labels.

    The workers and the memory budget may differ from the original run's. For a finished run, it only
    writes the labels. They go to the output that the job was started with, unless -o names another.
    """
    from measureprop.api.resume import resume
    from measureprop.problem.output import override_table_options
    from measureprop.runs.directory import RunDirectory

    problem = RunDirectory(run_dir).read_problem()
    writer = writer.with_default_output(problem.output_path)
    writer.check_paths([*problem.inputs, override_table_options(problem, table_options).carry_from])
    with log_to_console(quiet):
        writer.write_result(
            resume(run_dir, max_iter=max_iter, write_output=False, **run_options), quiet, **table_options
        )
