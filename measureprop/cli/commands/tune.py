"""``measureprop tune``."""

from typing import Any

import click

from measureprop.cli.console import add_quiet_option, log_to_console, print_message
from measureprop.cli.formatting import format_mapping
from measureprop.cli.options.execution import add_resource_options
from measureprop.cli.options.groups import SectionedCommand
from measureprop.cli.options.job import JobArguments, add_job_options


@click.command("tune", cls=SectionedCommand, short_help="Choose a method and parameters by cross-validation.")
@add_job_options
@click.option("-o", "--output", metavar="FILE", default="-", help="A JSON file. [default: standard output]")
@click.option("--folds", type=int, default=5, show_default=True, help="The number of cross-validation folds.")
@add_resource_options
@add_quiet_option
def command(job: JobArguments, output: str, folds: int, run_options: dict[str, Any], quiet: bool) -> None:
    """Choose a method and parameters for GRAPH by cross-validation over the seeds.

    Writes a file for `label --params`. The defaults are kept unless a setting is clearly better.
    With `--method measure`, no other method is tried.
    """
    from measureprop.api.tune import tune
    from measureprop.io.writers.output import check_output

    check_output(output, job.inputs, table=False)
    with log_to_console(quiet):
        tuning = tune(job.graph, job.seeds, folds=folds, **job.options, **run_options)
    tuning.write(output)
    if not quiet:
        print_message(f"  accuracy      z  setting, on {tuning.n_held_out:,} held-out seeds")
        for setting in tuning.settings:
            marker = "*" if setting["params"] == tuning.params else " "
            line = f"{marker} {setting['accuracy']:8.1%} {setting['z']:6.1f}  "
            line += format_mapping(setting["params"])
            print_message(line)
        print_message(
            "No setting is clearly better, so the defaults stay." if tuning.kept_defaults else "* is chosen."
        )
