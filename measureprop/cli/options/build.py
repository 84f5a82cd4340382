"""The flags of `BuildOptions`: the edge policy, node order and shard count."""

from click import Choice, Option

from measureprop.cli.options.groups import create_option_group
from measureprop.partition.options import DUPLICATES, ORDERINGS, SELF_LOOPS, BuildOptions

add_build_options = create_option_group(
    "build_options",
    Option(["--directed"], is_flag=True, default=None, help="Keep each edge's direction."),
    Option(
        ["--duplicates"],
        type=Choice(DUPLICATES),
        help=f"The weight of an edge that is listed more than once. [default: {BuildOptions.duplicates}]",
    ),
    Option(
        ["--self-loops"],
        type=Choice(SELF_LOOPS),
        help=f"Edges from a node to itself. [default: {BuildOptions.self_loops}]",
    ),
    Option(["--ordering"], type=Choice(ORDERINGS), help=f"Node order. [default: {BuildOptions.ordering}]"),
    Option(["--shards"], type=int, metavar="N", help="The number of shards. [default: by the graph's size]"),
    factory=BuildOptions,
    title="The graph",
)
