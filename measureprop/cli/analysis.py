"""The output and exit code of evaluate, explain, report and suggest."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import click

from measureprop.cli.console import log_to_console
from measureprop.cli.options.job import JobArguments
from measureprop.cli.output import write_json, write_rows
from measureprop.core.errors import ConvergenceWarning


@contextlib.contextmanager
def run_analysis(
    job: JobArguments, quiet: bool, outputs: dict[Any, bool], truth: str | None = None
) -> Iterator[None]:
    """Show progress, and exit with code 3 after the block if a solve did not converge.

    `outputs` maps each output path, or None, to whether it is a table. The paths are validated first.
    """
    from measureprop.evaluation.source import is_run
    from measureprop.io.writers.output import check_distinct_outputs, check_output
    from measureprop.runs.directory import RunDirectory

    check_distinct_outputs(outputs)
    for output in outputs.keys() - {None, "-"}:
        run_inputs = RunDirectory(job.graph).read_problem().inputs if is_run(job.graph) else ()
        check_output(output, [*job.inputs, *run_inputs, truth], table=outputs[output])
    categories = set()
    with log_to_console(quiet):
        show_warning = warnings.showwarning

        def record_warning(message: Any, category: type[Warning], *args: Any) -> None:
            categories.add(category)
            show_warning(message, category, *args)

        warnings.showwarning = record_warning  # type: ignore[assignment]
        yield
    if ConvergenceWarning in categories:
        sys.exit(3)


def write_analysis(analysis: Any, output: str | None, as_json: bool) -> None:
    """Write an evaluation or explanation as JSON, or else as text and as a table in any `output`."""
    if as_json:
        write_json(analysis.to_dict(), output or "-")
        return
    if output is not None:
        write_rows(analysis.to_arrow(), output)
    click.echo(analysis, err=output == "-")
