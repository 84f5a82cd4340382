"""``measureprop label``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console
from measureprop.cli.options.execution import add_run_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments, add_labeling_options
from measureprop.cli.options.output import add_result_options
from measureprop.cli.output import ResultWriter


@click.command("label", cls=SectionedCommand)
@add_labeling_options
@add_result_options
@add_run_options
@add_quiet_option
def command(job: JobArguments, writer: ResultWriter, run_options: dict[str, Any], quiet: bool) -> None:
    """Label every node of GRAPH from a few seeds.

    GRAPH is an edge file, several, or a store made by `build`. The output has the columns id, label,
    score, margin and status (seed, inferred, undecided or unreachable).
    """
    from measureprop.api.propagate import propagate

    writer.check_paths(job.inputs, run_options.get("run_dir"))
    with log_to_console(quiet):
        writer.write_result(
            propagate(job.graph, job.seeds, output_path=writer.output, **job.options, **run_options), quiet
        )
