"""The flags of the decision rule and the output table."""

from click import Option

from measureprop.cli.options.groups import create_option_group


def create_features_option(help_text: str) -> Option:
    return Option(["--node-features"], metavar="FILE", type=_parse_features, help=help_text)


def _parse_features(text: str) -> str | bool:
    return text != "none" and text


add_rule_options = create_option_group(
    "rule_options",
    create_features_option(
        "Features of the nodes: a table with ids, .npy, sparse .npz or zarr. 'none' ignores the vectors."
    ),
    Option(["--priors"], metavar="FRACTIONS", help="Class fractions: cat=0.8,dog=0.2, seeds or uniform."),
    Option(["--rule"], metavar="NAME", help="auto, centred, mass or argmax. [default: by method]"),
    Option(["--calibrate"], is_flag=True, default=None, help="Add probabilities from held-out seeds."),
    Option(["--min-confidence"], type=float, metavar="P", help="Omit labels with a probability below P."),
    Option(["--top-k"], type=int, metavar="K", help="Write each node's top K labels and their scores."),
    Option(["--multi-label"], is_flag=True, default=None, help="Write a row for each label of a node."),
    Option(
        ["--label-threshold"],
        type=float,
        help="With --multi-label, a label's minimum ratio to the top score. [default: by the seeds]",
    ),
    Option(
        ["--output-node-type"], metavar="TYPE", help="Limit results and class fractions to one node type."
    ),
    title="Deciding labels",
)
