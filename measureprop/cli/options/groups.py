"""Groups of flags that are passed to a command as one argument, and share a heading in its help."""

import functools
from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_section_titles: dict[click.Parameter, str] = {}


class SectionedCommand(click.Command):
    """A command whose help lists its ungrouped options first, and then each titled group."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(_section_titles.get(parameter, "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def parse_names(text: str) -> tuple[str, ...]:
    """Split the value of a flag at commas."""
    return tuple(name.strip() for name in text.split(","))


def create_option_group(
    argument: str, *options: click.Option, factory: Callable[..., Any] = dict, title: str | None = None
) -> Decorator:
    """Return a decorator that adds `options`, and passes ``factory(**specified values)`` as `argument`.

    To avoid a collision with another group, an option may be named ``ARGUMENT_name``. A
    `SectionedCommand` lists the options under `title`.
    """
    if title is not None:
        _section_titles.update(dict.fromkeys(options, title))

    def add_options(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> Any:
            group_values = {option.name: values.pop(str(option.name)) for option in options}
            specified_values = {
                str(name).removeprefix(f"{argument}_"): value
                for name, value in group_values.items()
                if value is not None
            }
            return command(**values, **{argument: factory(**specified_values)})

        wrapper.__click_params__ = [*getattr(command, "__click_params__", []), *reversed(options)]  # type: ignore[attr-defined]
        return wrapper

    return add_options
