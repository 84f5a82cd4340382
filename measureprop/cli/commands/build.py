"""``measureprop build``."""

from dataclasses import asdict
from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console, print_message
from measureprop.cli.formatting import format_graph_lines, format_lines, format_seconds
from measureprop.cli.options.build import add_build_options
from measureprop.cli.options.execution import add_resource_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.readers import add_edge_options
from measureprop.cli.options.vectors import add_vector_options, select_graph_source


@click.command("build", cls=SectionedCommand, short_help="Order, shard and store a graph.")
@click.argument("edges", nargs=-1)
@click.option("-o", "--output", required=True, metavar="STORE", help="A new directory, or an s3:// URL.")
@click.option("--overwrite", is_flag=True, help="Replace the graph at STORE, once the new one is complete.")
@click.option("--scratch", metavar="DIR", help="The directory for temporary files. [default: inside STORE]")
@click.option("--remove", metavar="FILE", multiple=True, help="Edges to remove from the store among EDGES.")
@add_build_options
@add_edge_options
@add_vector_options
@add_resource_options
@add_quiet_option
def command(
    edges: tuple[str, ...],
    output: str,
    remove: tuple[str, ...],
    build_options: Any,
    run_options: dict[str, Any],
    quiet: bool,
    **options: Any,
) -> None:
    """Order and shard the graph of EDGES or of --vectors, and store it for labelling.

    EDGES are files, globs or directories of Parquet files, and need not fit in memory. After an
    interruption, the same command resumes the build.

    If one of EDGES is a store, the others are appended to its graph, and the store stays as it is.
    """
    from measureprop.api.build import build
    from measureprop.core.progress import collect_phase_times

    if output == "-":
        raise click.UsageError("A store cannot be written to standard output. Pass a new directory to -o.")
    source = select_graph_source(edges, options.pop("vectors"))
    flags = click.get_current_context().params
    specified = {name: value for name, value in asdict(build_options).items() if flags[name] is not None}
    with log_to_console(quiet), collect_phase_times() as seconds:
        graph = build(source, output, remove=list(remove) or None, **specified, **run_options, **options)
    if not quiet:
        lines = format_graph_lines(graph.report | graph.get_sizes())
        print_message(format_lines(lines | {"Time": format_seconds(seconds), "Wrote": graph.path}))
