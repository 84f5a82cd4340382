"""``measureprop suggest``."""

import click

from measureprop.cli.analysis import run_analysis
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments
from measureprop.cli.options.source import add_json_option, add_source_options
from measureprop.cli.output import write_rows


@click.command("suggest", cls=SectionedCommand)
@click.option("-n", "--count", type=int, default=20, show_default=True, help="How many nodes to suggest.")
@click.option("-o", "--output", metavar="FILE", default="-", help="A table. [default: standard output]")
@add_json_option
@add_source_options
def command(job: JobArguments, count: int, output: str, as_json: bool, quiet: bool) -> None:
    """List the nodes to label next, spread over the graph.

    SOURCE is a run directory, or a graph with --seeds.
    """
    from measureprop.evaluation.suggest import suggest

    with run_analysis(job, quiet, {output: not as_json}):
        write_rows(suggest(job.graph, count, **job.options), output, as_json)
