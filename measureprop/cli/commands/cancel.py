"""``measureprop cancel``."""

import click

from measureprop.cli.formatting import format_status


@click.command("cancel", short_help="Stop a run after a checkpoint.")
@click.argument("run_dir")
def command(run_dir: str) -> None:
    """Stop the run in RUN_DIR, once it has written a checkpoint for `resume`."""
    from measureprop.runs.job import Job

    click.echo(format_status(Job(run_dir).cancel()))
