"""``measureprop regress``."""

import sys
from typing import Any

import click
from click import Choice, Option

from measureprop.cli.options.groups import SectionedCommand, create_option_group
from measureprop.cli.options.learner import add_learner_options

_add_model_options = create_option_group(
    "model_options",
    Option(["--method"], type=Choice(["llsr", "llr", "wkr", "llreg"]), help="[default: llsr]"),
    Option(["--bandwidth"], type=float, help="Gaussian kernel width. [default: by leave-one-out]"),
    Option(["--gamma"], type=float, help="Weight of the unlabelled points. [default: by leave-one-out]"),
    Option(["--ridge"], type=float, help="Penalty on the slopes. [default: by leave-one-out]"),
    Option(["-k", "--neighbors", "n_neighbors"], type=int, help="Points in each local model. [default: 20]"),
    Option(["--max-iter"], type=int, help="Iteration limit; exits with code 3 if hit. [default: 10000]"),
)


@click.command("regress", cls=SectionedCommand)
@add_learner_options
@_add_model_options
@click.option("--standardize", is_flag=True, help="Scale each feature to variance 1.")
def command(write_output: Any, model_options: dict[str, Any], **inputs: Any) -> None:
    """Estimate a number for each of VECTORS from a few known ones.

    It uses local linear semi-supervised regression, in memory. The seeds are a table of id and value.
    The output has the columns id, value and status (seed or inferred).
    """
    from measureprop.cli.learner_tables import regress_vectors
    from measureprop.learners.local_linear.regressor import LocalLinearRegressor

    model = LocalLinearRegressor(**model_options)
    write_output(regress_vectors(model=model, **inputs))
    if not model.converged_:
        sys.exit(3)
