"""The flags of the edge and seed readers."""

from typing import Any

from click import Choice, Context, Option, Parameter, option

from measureprop.cli.options.groups import Decorator, create_option_group
from measureprop.io.options import EDGE_FORMATS, EdgeOptions, SeedOptions


def create_table_options(group: str, files: str, prefix: str = "") -> list[Option]:
    """Create the flags for the fields of `TableOptions`, for the option group named `group`."""

    def create_option(name: str, **settings: Any) -> Option:
        return Option([f"--{prefix}{name}", f"{group}_{name}"], **settings)

    return [
        Option(
            [f"--{prefix}header/--no-{prefix}header", f"{group}_header"],
            default=None,
            help=f"Whether {files} have a header.",
        ),
        create_option(
            "separator",
            metavar="CHAR",
            help=f"The separator in {files}: a character, 'tab' or 'space'.",
        ),
        create_option("encoding", metavar="NAME", help=f"The encoding of {files}, if not UTF-8."),
        create_option("decimal", type=Choice([".", ","]), help=f"The decimal mark in {files}."),
        create_option("comment", metavar="CHARS", help=f"What begins a comment line in {files}, or 'none'."),
        create_option("sheet", metavar="NAME", help=f"The sheet of .xlsx {files}."),
    ]


def _create_column_option(flag: str, name: str, description: str) -> Option:
    return Option([flag, name], metavar="COLUMN", help=f"The name, or position from 1, of {description}.")


def _omit_if_empty(context: Context, parameter: Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


def _parse_numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _unwrap_single_path(
    context: Context, parameter: Parameter, paths: tuple[str, ...]
) -> str | list[str] | None:
    return paths[0] if len(paths) == 1 else list(paths) or None


def create_seeds_option(description: str, required: bool = True) -> Decorator:
    """Return a decorator that adds ``--seeds``, whose value is a path, or a list if it is repeated."""
    return option(
        "--seeds",
        required=required,
        multiple=True,
        callback=_unwrap_single_path,
        metavar="FILE",
        help=f"{description} Repeatable.",
    )


add_edge_options = create_option_group(
    "edge_options",
    _create_column_option("--source-column", "edge_options_source", "the edges' sources"),
    _create_column_option("--target-column", "edge_options_target", "the edges' targets"),
    _create_column_option("--weight-column", "edge_options_weight", "the edges' weights"),
    Option(["--unweighted"], is_flag=True, default=None, help="Ignore the edges' weights."),
    Option(
        ["--format", "edge_options_format"],
        type=Choice(EDGE_FORMATS),
        help="The format of the edge files. 'adjacency': each line is a node and its neighbors. "
        "[default: detected]",
    ),
    Option(
        ["--node-types"],
        multiple=True,
        callback=_omit_if_empty,
        metavar="A,B|header|none",
        help="The types of the sources and the targets; 'header' takes them from the column names, and "
        "'none' declares one id space. Once, or once per input.",
    ),
    Option(
        ["--weight-multipliers"],
        type=_parse_numbers,
        metavar="X,Y,...",
        help="A factor for the weights of each input.",
    ),
    *create_table_options("edge_options", "edge files"),
    factory=EdgeOptions,
    title="Reading edges",
)
add_seed_options = create_option_group(
    "seed_options",
    _create_column_option("--id-column", "seed_options_id", "the seeds' ids"),
    _create_column_option("--label-column", "seed_options_label", "the seeds' labels"),
    _create_column_option("--seed-weight-column", "seed_options_weight", "the labels' weights; or 'none'"),
    _create_column_option("--confidence-column", "seed_options_confidence", "the seeds' confidences"),
    Option(
        ["--seed-node-type", "seed_options_node_type"], metavar="TYPE", help="The node type of the seeds."
    ),
    Option(
        ["--unlabelled"],
        multiple=True,
        callback=_omit_if_empty,
        metavar="LABEL",
        help="A label that means 'no label', such as unknown; '' makes every label a class. Repeatable.",
    ),
    Option(
        ["--seed-status", "seed_options_status"],
        metavar="A,B,...",
        help="The rows of a result file to read as seeds, by status; or 'all'.",
    ),
    Option(["--first-id"], type=int, metavar="N", help="Read one label per line, for the ids from N."),
    Option(["--label-lists"], is_flag=True, default=None, help="Read each line as an id and its labels."),
    Option(["--label-separator"], metavar="TEXT", help="What separates the labels in one cell; or 'none'."),
    *create_table_options("seed_options", "seed files", prefix="seed-"),
    factory=SeedOptions,
    title="Reading seeds",
)
