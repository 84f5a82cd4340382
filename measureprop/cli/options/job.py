"""The graph, seed and method arguments of the commands that solve."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import click

from measureprop.cli.options.build import add_build_options
from measureprop.cli.options.groups import Decorator
from measureprop.cli.options.method import add_method_options
from measureprop.cli.options.output import add_table_options
from measureprop.cli.options.readers import add_edge_options, add_seed_options, create_seeds_option
from measureprop.cli.options.rule import add_rule_options
from measureprop.cli.options.vectors import add_vector_options, select_graph_source
from measureprop.core.errors import InputError

_KEYWORD_GROUPS = ("method_options", "rule_options", "table_options")  # Passed on as keywords.


@dataclass(frozen=True)
class JobArguments:
    """The arguments of `measureprop.propagate`, and the paths of its input files."""

    graph: Any
    seeds: str | list[str] | None
    options: dict[str, Any]
    inputs: tuple[str, ...]


def create_job_options(seeds_help: str, *groups: Decorator) -> Decorator:
    """Return a decorator that passes GRAPH, ``--seeds``, the readers' flags and `groups` as `job`."""
    return functools.partial(_add_job_options, seeds_help, groups)


def _add_job_options(
    seeds_help: str, groups: tuple[Decorator, ...], command: Callable[..., Any]
) -> Callable[..., Any]:
    @add_build_options
    @add_edge_options
    @add_vector_options
    @add_seed_options
    @functools.wraps(command)
    def wrapper(graph: tuple[str, ...], seeds: str | list[str] | None, vectors: Any, **values: Any) -> Any:
        from measureprop.io.input_files import find_files, list_paths

        options = {key: value for group in _KEYWORD_GROUPS for key, value in values.pop(group, {}).items()}
        options |= asdict(values.pop("build_options"))
        options |= {name: values.pop(name) for name in ("edge_options", "seed_options")}
        inputs = (*graph, *(vectors.source if vectors else ()), *list_paths(seeds))
        inputs += tuple(
            options[name] for name in ("params", "p0", "carry_from", "node_features") if options.get(name)
        )
        if "start_from" in options:
            from measureprop.runs.run_files import RunFiles

            inputs += tuple(RunFiles(options["start_from"]).list_reserved_paths())
        if inputs.count("-") > 1:
            raise InputError("Only one input can come from standard input. Save the others to files.")
        for path in list_paths(seeds):
            find_files(path)  # Fail early: seeds are read after the graph, which may be slow.
        job = JobArguments(select_graph_source(graph, vectors), seeds, options, inputs)
        return command(job=job, **values)

    for add_options in reversed(groups):
        wrapper = add_options(wrapper)  # type: ignore[assignment]
    return click.argument("graph", nargs=-1)(create_seeds_option(seeds_help)(wrapper))


_SEEDS_HELP = "A table of id, label and optional weight."
add_job_options = create_job_options(_SEEDS_HELP, add_method_options, add_rule_options)
add_labeling_options = create_job_options(
    _SEEDS_HELP, add_method_options, add_rule_options, add_table_options
)
