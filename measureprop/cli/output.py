"""A command's result: the label file, the summary and the exit code."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from measureprop.cli.console import print_message
from measureprop.cli.formatting import format_summary


@dataclass(frozen=True)
class ResultWriter:
    output: str | None = None  # None is standard output.
    summary: str | None = None

    def with_default_output(self, recorded_output: str | None) -> "ResultWriter":
        """Return a writer to a run's `recorded_output`, unless an output is specified."""
        return replace(self, output=self.output or recorded_output)

    def check_paths(
        self, inputs: Sequence[Any], run_dir: str | None = None, other_table: str | None = None
    ) -> None:
        """Raise InputError if an output is unwritable, or would overwrite `inputs` or files of `run_dir`."""
        from measureprop.io.writers.output import check_distinct_outputs, check_output
        from measureprop.runs.run_files import RunFiles

        check_distinct_outputs([self.output or "-", other_table, self.summary, run_dir])
        if run_dir is not None:
            inputs = [*inputs, *RunFiles(run_dir).list_reserved_paths()]
        for table in filter(None, (self.output, other_table)):
            check_output(table, inputs)
        if self.summary is not None:
            check_output(self.summary, inputs, table=False)

    def write_result(self, result: Any, quiet: bool, notes: str = "", **table_options: Any) -> None:
        """Write the files, print the summary and `notes`, and exit with code 3 unless the run converged."""
        from measureprop.core.progress import collect_phase_times

        with collect_phase_times() as seconds:
            result.write(self.output or "-", **table_options)
        summary = {**result.summary, "seconds": result.summary["seconds"] | seconds}
        if self.summary is not None:
            write_json(summary, self.summary)
        if not quiet:
            print_message(format_summary(summary, self.output) + notes)
        if not result.converged:
            sys.exit(3)


def write_json(value: Any, output: str) -> None:
    from measureprop.io.writers.output import open_atomic

    with open_atomic(output) as file:
        file.write(json.dumps(value, indent=2).encode() + b"\n")


def write_rows(table: Any, output: str, as_json: bool = False) -> None:
    """Write an Arrow `table` to `output`. An empty table keeps its header."""
    import pyarrow as pa

    from measureprop.io.writers.output import write_table

    if as_json:
        write_json(table.to_pylist(), output)
    else:
        columns = [column.combine_chunks() for column in table.columns]
        write_table([pa.record_batch(columns, schema=table.schema)], output)
