"""``measureprop update``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console
from measureprop.cli.formatting import format_changes
from measureprop.cli.options.execution import add_run_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.output import add_recorded_result_options, add_table_options
from measureprop.cli.options.readers import add_edge_options, add_seed_options, create_seeds_option
from measureprop.cli.output import ResultWriter, write_rows


@click.command("update", cls=SectionedCommand, short_help="Update a run with more seeds or a newer graph.")
@click.argument("run")
@create_seeds_option("More seeds. They replace the run's at the same nodes.", required=False)
@click.option(
    "--graph",
    multiple=True,
    metavar="GRAPH",
    help="The whole newer graph: a store or edge files. Repeatable.",
)
@click.option(
    "--changes", metavar="FILE", help="Write the nodes whose label changed, or that entered the top."
)
@click.option("--node-features", metavar="FILE", help="Features that replace the run's, as for label.")
@add_recorded_result_options
@add_table_options
@add_edge_options
@add_seed_options
@add_run_options
@add_quiet_option
def command(
    run: str,
    seeds: str | list[str] | None,
    graph: tuple[str, ...],
    changes: str | None,
    writer: ResultWriter,
    table_options: dict[str, Any],
    run_options: dict[str, Any],
    quiet: bool,
    **reader_options: Any,
) -> None:
    """Solve the finished run in RUN again with more seeds, a newer graph or both.

    It keeps the run's options and starts from its solution. RUN is not modified: pass a new --run-dir to
    keep the result for the next update.
    """
    from measureprop.api.resume import open_result

    previous = open_result(run)
    writer = writer.with_default_output(previous.problem.output_path)
    inputs = [
        *previous.problem.inputs,
        *graph,
        seeds,
        reader_options["node_features"],
        previous.problem.output.carry_from,
        table_options.get("carry_from"),
    ]
    writer.check_paths(inputs, run_options.get("run_dir"), changes)
    if changes is not None and previous.problem.real_valued:
        raise click.UsageError("--changes needs a run with classes, but this one has real values.")
    with log_to_console(quiet):
        source = graph[0] if len(graph) == 1 else list(graph) or None
        result = previous.update(
            seeds, graph=source, output_path=writer.output, **table_options, **reader_options, **run_options
        )
        if changes is not None:
            write_rows(result.changes, changes)
        notes = (
            ""
            if quiet or result.problem.real_valued
            else format_changes(result.changes, result.problem.is_ranking)
        )
        writer.write_result(result, quiet, notes)
