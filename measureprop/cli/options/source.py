"""The arguments shared by evaluate, explain, report and suggest."""

import functools
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from click import Option, option

from measureprop.cli.console import add_quiet_option
from measureprop.cli.options.execution import add_resource_options
from measureprop.cli.options.groups import create_option_group
from measureprop.cli.options.job import JobArguments, add_job_options
from measureprop.io.options import EdgeOptions
from measureprop.partition.options import BuildOptions

add_json_option = option("--json", "as_json", is_flag=True, help="Write JSON.")
add_scoring_options = create_option_group(
    "scoring_options",
    Option(["--truth"], metavar="FILE", help="True labels, in the format of a seed file."),
    Option(["--folds"], type=int, metavar="K", help="Cross-validation folds. [default: 5]"),
    Option(["--holdout"], type=float, metavar="FRACTION", help="Hold out this fraction of the seeds, once."),
    Option(["--random-state"], type=int, help="Determines the held-out seeds. [default: 0]"),
)


def add_source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the job, resource and quiet flags. ``job.options`` gets all that differ from their defaults."""

    @add_job_options
    @add_resource_options
    @add_quiet_option
    @functools.wraps(command)
    def wrapper(job: JobArguments, run_options: dict[str, Any], **values: Any) -> Any:
        defaults = asdict(BuildOptions()) | {"edge_options": EdgeOptions()}
        overrides = {name: value for name, value in job.options.items() if value != defaults.get(name)}
        return command(job=replace(job, options=overrides | {"seeds": job.seeds} | run_options), **values)

    for parameter in wrapper.__click_params__:  # type: ignore[attr-defined]
        if parameter.name == "seeds":
            parameter.required, parameter.help = False, "The seeds, if SOURCE is a graph."
        elif parameter.name == "graph":
            parameter.metavar = "SOURCE"
    return wrapper
