"""``measureprop rank``."""

from typing import Any

import click
from click import Option

from measureprop.cli.console import add_quiet_option, log_to_console
from measureprop.cli.options.execution import add_run_options
from measureprop.cli.options.groups import SectionedCommand, create_option_group
from measureprop.cli.options.job import JobArguments, create_job_options
from measureprop.cli.options.output import add_result_options, add_table_options
from measureprop.cli.options.rule import create_features_option
from measureprop.cli.output import ResultWriter

_add_ranking_options = create_option_group(
    "method_options",
    Option(
        ["--damping"], type=float, help="The probability that a walk continues. [default: 0.95, or validated]"
    ),
    Option(
        ["--degree-power"], type=float, help="Divide by the degree to this power. [default: 1, or validated]"
    ),
    Option(
        ["--validate/--no-validate"],
        default=None,
        help="Hold out seeds for recall and parameters. [default: yes]",
    ),
    create_features_option("Features of the nodes: a table with ids, .npy, sparse .npz or zarr."),
    Option(["--feature-weight"], type=float, help="The weight of the features. [default: validated]"),
    Option(["--tol"], type=float, help="Stop at this relative residual. [default: 1e-5]"),
    Option(["--max-iter"], type=int, help="Iteration limit; exits with code 3 if hit. [default: 5000]"),
    Option(["--output-node-type"], metavar="TYPE", help="Rank only the nodes of this type."),
    title="The ranking",
)


@click.command("rank", cls=SectionedCommand)
@create_job_options(
    "A list of ids, with optional weights or labels.", _add_ranking_options, add_table_options
)
@add_result_options
@add_run_options
@add_quiet_option
def command(job: JobArguments, writer: ResultWriter, run_options: dict[str, Any], quiet: bool) -> None:
    """Rank the nodes of GRAPH by their proximity to known cases.

    The score is personalized PageRank from the seeds, divided by the degree. The output has the columns id,
    score, rank and status, by descending score. Seeds with several labels give a ranking for each.
    """
    from measureprop.api.rank import rank

    writer.check_paths(job.inputs, run_options.get("run_dir"))
    with log_to_console(quiet):
        writer.write_result(
            rank(job.graph, job.seeds, output_path=writer.output, **job.options, **run_options), quiet
        )
