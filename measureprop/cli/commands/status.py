"""``measureprop status``."""

import json
import sys
import time

import click

from measureprop.cli.formatting import format_status

_POLL_INTERVAL_SECONDS = 0.2


@click.command("status")
@click.argument("run_dir")
@click.option("--watch", is_flag=True, help="Follow the run until it ends, and exit with its exit code.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
def command(run_dir: str, watch: bool, as_json: bool) -> None:
    """Print the state of the run in RUN_DIR.

    The state is queued, running, done, cancelled, stopped (by a signal), failed, or lost (its driver's
    heartbeat has expired). Only RUN_DIR is read, so no cluster is needed.
    """
    from measureprop.runs.job import ACTIVE_STATES, Job

    job, previous_line = Job(run_dir), None
    while True:
        status = job.status()
        if (line := format_status(status)) != previous_line:
            click.echo(json.dumps(status) if as_json else line)
        previous_line = line
        if not watch:
            return
        if status["state"] == "done":
            sys.exit(0 if status.get("converged", True) else 3)
        if status["state"] not in ACTIVE_STATES:
            sys.exit(1)
        time.sleep(_POLL_INTERVAL_SECONDS)
