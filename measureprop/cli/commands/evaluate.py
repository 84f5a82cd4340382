"""``measureprop evaluate``."""

from typing import Any

import click

from measureprop.cli.analysis import run_analysis, write_analysis
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments
from measureprop.cli.options.source import add_json_option, add_scoring_options, add_source_options
from measureprop.cli.output import write_rows


@click.command("evaluate", cls=SectionedCommand, short_help="Score labels by truth or cross-validation.")
@add_scoring_options
@click.option("-o", "--output", metavar="FILE", help="Write the scores per class, or the JSON, here.")
@click.option("--confusion", metavar="FILE", help="Write the confusion matrix here, a row per cell.")
@add_json_option
@add_source_options
def command(
    job: JobArguments,
    scoring_options: dict[str, Any],
    output: str | None,
    confusion: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Score labels on nodes that were not seeds, and compare them with the majority-class baseline.

    SOURCE is a run directory, a graph with --seeds, or a label file with --truth. Without --truth, the
    seeds are cross-validated.
    """
    from measureprop.evaluation.evaluate import evaluate

    if confusion is not None and confusion == (output or "-"):
        raise click.UsageError("--confusion and --output must be different files.")
    with run_analysis(job, quiet, {output: not as_json, confusion: True}, scoring_options.get("truth")):
        evaluation = evaluate(job.graph, **scoring_options, **job.options)
        if confusion is not None:
            write_rows(evaluation.to_confusion_table(), confusion)
        write_analysis(evaluation, output, as_json)
