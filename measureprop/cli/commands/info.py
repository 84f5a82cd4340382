"""``measureprop info``."""

import json

import click

from measureprop.cli.console import log_to_console
from measureprop.cli.formatting import format_graph_lines, format_lines
from measureprop.core.escapes import escape_controls
from measureprop.core.limits import format_bytes


@click.command("info", short_help="Describe a stored graph.")
@click.argument("store")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--plot",
    metavar="FILE",
    help="Draw the adjacency pattern before and after ordering, as .png, .pdf or .svg.",
)
def command(store: str, as_json: bool, plot: str | None) -> None:
    """Describe a stored graph: its size, build options, locality and shard balance."""
    from measureprop.io.storage.graph_store import StoredGraph
    from measureprop.partition import locality

    with log_to_console():
        graph = StoredGraph(store)
        if plot is not None:
            from measureprop.reporting.adjacency import draw_adjacency

            draw_adjacency(graph, plot)
        layout = locality.compute_locality_statistics(graph)
    properties = graph.get_sizes() | {"directed": graph.directed, "weighted": graph.weighted}
    if as_json:
        store_properties = {"path": graph.path, "bytes": graph.size_bytes, "digest": graph.digest}
        click.echo(json.dumps({**store_properties, **properties, **layout, "report": graph.report}, indent=2))
        return
    direction = "directed" if graph.directed else "undirected"
    lines = {
        "Store": f"{graph.path}, {format_bytes(graph.size_bytes)}, digest {graph.digest}",
        **format_graph_lines(graph.report | properties),
        "Kind": f"{direction}, {'weighted' if graph.weighted else 'unweighted'}",
        "Ghosts": f"{layout['ghost_rows']:,} rows, {layout['ghost_rows_per_node']:.3g} per node; "
        f"{layout['crossing_share']:.1%} of edges leave their shard",
        "Balance": f"the largest shard has {layout['imbalance']:.2f} times the mean work",
        "Locality": f"the median edge spans {layout['median_span']:,} nodes; "
        f"{layout['miss_share']:.0%} of edges miss the cache",
    }
    # A store is untrusted input, so its control characters are escaped.
    click.echo(format_lines({title: escape_controls(line) for title, line in lines.items()}))
