"""``measureprop explain``."""

import functools
from collections.abc import Callable
from typing import Any

import click

from measureprop.cli.analysis import run_analysis, write_analysis
from measureprop.cli.console import print_message
from measureprop.cli.options.groups import SectionedCommand, create_option_group
from measureprop.cli.options.job import JobArguments
from measureprop.cli.options.source import add_json_option, add_source_options
from measureprop.cli.output import write_rows


def _add_node_argument(command: Callable[..., Any]) -> Callable[..., Any]:
    """Pass the last positional argument as `node`, or None with ``--contradicted``."""

    @click.option("--contradicted", is_flag=True, help="List the seeds that their neighbors contradict.")
    @functools.wraps(command)
    def wrapper(graph: tuple[str, ...], contradicted: bool, **values: Any) -> Any:
        if contradicted:
            return command(graph=graph, node=None, **values)
        if len(graph) < (1 if values["vectors"] else 2):
            raise click.UsageError("Pass a run or a graph, and then a node's ID or --contradicted.")
        return command(graph=graph[:-1], node=graph[-1], **values)

    return wrapper


@click.command("explain", cls=SectionedCommand, short_help="Explain a label, or find contradicted seeds.")
@create_option_group(
    "node_options",
    click.Option(["--node-type"], metavar="TYPE", help="The type of ID, if it exists in several."),
    click.Option(["--max-neighbors"], type=int, metavar="N", help="The neighbors to list. [default: 10]"),
    click.Option(["--max-seeds"], type=int, metavar="N", help="The nearest seeds to list. [default: 5]"),
)
@click.option("--folds", type=int, metavar="K", help="With --contradicted, the number of folds. [default: 5]")
@click.option("-o", "--output", metavar="FILE", help="Write the table, or the JSON, here.")
@add_json_option
@_add_node_argument
@add_source_options
def command(
    job: JobArguments,
    node: str | None,
    node_options: dict[str, Any],
    folds: int | None,
    output: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Explain a node's label by its neighbors and its nearest seeds.

    \b
      measureprop explain SOURCE ID
      measureprop explain SOURCE --contradicted

    SOURCE is a run directory, or a graph with --seeds. Put -- before an ID that begins with a dash.
    """
    from measureprop.evaluation.contradicted import contradicted_seeds
    from measureprop.evaluation.explain import explain

    if node_options if node is None else folds is not None:
        raise click.UsageError(
            "--node-type, --max-neighbors and --max-seeds need an ID; --folds needs --contradicted."
        )
    with run_analysis(job, quiet, {output: not as_json}):
        if node is not None:
            explanation = explain(job.graph, node, **node_options, **job.options)
            write_analysis(explanation, output, as_json)
            return
        table = contradicted_seeds(job.graph, folds=folds, **job.options)
        write_rows(table, output or "-", as_json)
        if not quiet:
            print_message(f"Contradicted seeds: {len(table):,}")
