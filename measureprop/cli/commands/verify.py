"""``measureprop verify``."""

import click

from measureprop.cli.console import add_quiet_option, log_to_console


@click.command("verify")
@click.argument("store")
@add_quiet_option
def command(store: str, quiet: bool) -> None:
    """Check every file of a stored graph against its manifest.

    Exits with code 2, and names the file, if one is missing or corrupt.
    """
    from measureprop.core.limits import format_bytes
    from measureprop.io.storage.graph_store import StoredGraph

    with log_to_console(quiet):
        graph = StoredGraph(store)
        graph.verify()
    if not quiet:
        click.echo(f"{graph.path} is intact: {format_bytes(graph.size_bytes)} checked.")
