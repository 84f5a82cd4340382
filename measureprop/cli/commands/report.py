"""``measureprop report``."""

from typing import Any

import click

from measureprop.cli.analysis import run_analysis
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments
from measureprop.cli.options.source import add_scoring_options, add_source_options


@click.command("report", cls=SectionedCommand)
@click.option("-o", "--output", metavar="FILE", default="-", help="The page. [default: standard output]")
@add_scoring_options
@add_source_options
def command(job: JobArguments, output: str, scoring_options: dict[str, Any], quiet: bool) -> None:
    """Write one self-contained HTML page about a run.

    SOURCE is a run directory, or a graph with --seeds. Without --truth, the seeds are cross-validated;
    above two million stored edges, that requires --folds or --holdout.
    """
    from measureprop.evaluation.report import report

    with run_analysis(job, quiet, {output: False}, scoring_options.get("truth")):
        report(job.graph, output, **scoring_options, **job.options)
