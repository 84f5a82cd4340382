"""``measureprop winnow``."""

from typing import Any

import click
from click import Choice, Option

from measureprop.cli.options.groups import SectionedCommand, create_option_group
from measureprop.cli.options.learner import add_learner_options

_add_feature_options = create_option_group(
    "feature_options",
    Option(["--similarity"], type=Choice(["ranked", "naive", "none"]), help="[default: ranked]"),
    Option(["--landmarks", "n_landmarks"], type=int, help="Vectors to compare each with. [default: 500]"),
    Option(["--metric"], type=Choice(["euclidean", "cosine", "manhattan"]), help="[default: euclidean]"),
    Option(
        ["--native/--no-native", "append"],
        default=None,
        help="Use the vectors' own features too. [default: yes]",
    ),
)
_add_model_options = create_option_group(
    "model_options",
    Option(["--learning-rate"], type=float, help="[default: 0.4]"),
    Option(["--epochs", "n_epochs"], type=int, help="Passes over the seeds. [default: 30]"),
)


@click.command("winnow", cls=SectionedCommand, short_help="Label vectors by Winnow on similarity features.")
@add_learner_options
@_add_feature_options
@_add_model_options
@click.option("--random-state", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
def command(
    write_output: Any,
    feature_options: dict[str, Any],
    model_options: dict[str, Any],
    random_state: int,
    **inputs: Any,
) -> None:
    """Label VECTORS by Winnow, on their features and their similarities to landmarks.

    It runs in memory. The output has the columns id, label, score, margin and status.
    """
    from measureprop.cli.learner_tables import classify_vectors
    from measureprop.learners.similarity import SimilarityFeatures
    from measureprop.learners.winnow import Winnow

    features = None
    if feature_options.get("similarity") != "none":
        features = SimilarityFeatures(**feature_options, random_state=random_state)
    elif len(feature_options) > 1:
        raise click.UsageError("--landmarks, --metric and --native need a similarity.")
    write_output(
        classify_vectors(
            features=features, model=Winnow(**model_options, random_state=random_state), **inputs
        )
    )
