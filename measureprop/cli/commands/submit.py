"""``measureprop submit``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console, print_message
from measureprop.cli.options.execution import add_submit_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments, add_labeling_options
from measureprop.core.errors import InputError


@click.command("submit", cls=SectionedCommand)
@add_labeling_options
@click.option("-o", "--output", metavar="FILE", help="A label file for the job to write when it ends.")
@add_submit_options
@add_quiet_option
def command(job: JobArguments, output: str | None, run_options: dict[str, Any], quiet: bool) -> None:
    """Start labelling GRAPH on a dask cluster, and return immediately.

    It needs --scheduler, and a --run-dir that the workers can access. The job outlives this command,
    which prints the run directory: pass that to `status`, `cancel` and `resume`.
    """
    from measureprop.api.submit import submit

    if not {"client", "run_dir"} <= run_options.keys():
        raise InputError("submit needs --scheduler and --run-dir. To run on this machine, use `label`.")
    with log_to_console(quiet):
        run_dir = submit(job.graph, job.seeds, output=output, **job.options, **run_options).run_dir
    click.echo(run_dir)
    if not quiet:
        print_message(f"Submitted. Follow it with: measureprop status --watch {run_dir}")
