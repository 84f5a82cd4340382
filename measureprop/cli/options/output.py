"""The flags for a command's output files."""

from click import Option, option

from measureprop.cli.options.groups import Decorator, create_option_group, parse_names
from measureprop.cli.output import ResultWriter

_OUTPUT_HELP = "A .csv, .tsv or .parquet file. [default: {}]"


def _create_result_options(default_output: str) -> Decorator:
    return create_option_group(
        "writer",
        Option(["-o", "--output"], metavar="FILE", help=_OUTPUT_HELP.format(default_output)),
        Option(["--summary"], metavar="FILE", help="Also write the run's summary as JSON."),
        factory=ResultWriter,
    )


add_output_option = option(
    "-o", "--output", default="-", metavar="FILE", help=_OUTPUT_HELP.format("standard output")
)
add_result_options = _create_result_options("standard output")
add_recorded_result_options = _create_result_options("the run's output, or else standard output")
add_table_options = create_option_group(
    "table_options",
    Option(["--top"], type=int, metavar="N", help="Write only each class's N best nodes that are not seeds."),
    Option(["--top-class"], metavar="LABEL", help="With --top, only this class."),
    Option(["--class-scores"], is_flag=True, default=None, help="Add a column score_LABEL for each class."),
    Option(
        ["--carry"],
        type=parse_names,
        metavar="A,B,...",
        help="Add these columns of --carry-from. [default: all]",
    ),
    Option(
        ["--carry-from"],
        metavar="FILE",
        help="A table with a row per node. [default: the vectors or features]",
    ),
    Option(
        ["--carry-id-column"], metavar="COLUMN", help="The name, or position from 1, of its ids; or 'none'."
    ),
    title="The output table",
)
