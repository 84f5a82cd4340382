"""The flags that make a graph from vectors."""

import functools
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click
from click import Choice, Option

from measureprop.cli.options.groups import create_option_group, parse_names
from measureprop.cli.options.readers import create_table_options
from measureprop.io.options import TableOptions
from measureprop.neighbors.options import KINDS, METRICS, SEARCHES, WEIGHTS


def _create_column_options(group: str) -> list[Option]:
    return [
        Option(
            ["--vector-id-column", f"{group}_id_column"],
            metavar="COLUMN",
            help="The name, or position from 1, of the vectors' ids; or 'none'.",
        ),
        Option(["--features"], type=parse_names, metavar="A,B,...", help="The feature columns."),
        Option(["--ignore-columns"], type=parse_names, metavar="A,B,...", help="Non-feature columns."),
    ]


# Keywords of `Vectors`, for commands that read vectors but no edges.
add_vector_reader_options = create_option_group(
    "read_options",
    *_create_column_options("read_options"),
    *create_table_options("read_options", "vector files"),
    title="Reading vectors",
)

_add_graph_options = create_option_group(
    "graph_options",
    Option(
        ["--vectors"],
        multiple=True,
        metavar="FILE",
        help="Make the graph from feature vectors: .npy, sparse .npz, zarr, Parquet or CSV. May be a glob.",
    ),
    Option(["-k", "--neighbors", "n_neighbors"], type=int, help="Neighbours of each vector. [default: 10]"),
    Option(["--metric"], type=Choice(METRICS), help="[default: euclidean]"),
    Option(["--kind"], type=Choice(KINDS), help="The type of neighbour graph. [default: knn]"),
    Option(["--weights"], type=Choice(WEIGHTS), help="[default: gaussian]"),
    Option(["--width"], type=float, help="Gaussian kernel width. [default: tuned at each vector]"),
    Option(["--radius"], type=float, help="For --kind radius. [default: the median k-th distance]"),
    Option(["--search"], type=Choice(SEARCHES), help="[default: exact when small]"),
    Option(["--recall"], type=float, help="Target recall of an approximate search. [default: 0.95]"),
    *_create_column_options("graph_options"),
    title="A graph from vectors",
)


def add_vector_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--vectors`` and its flags, and pass ``vectors: Vectors | None``.

    Apply it below `add_edge_options`, whose flags for text tables then apply to the vectors.
    """

    @_add_graph_options
    @functools.wraps(command)
    def wrapper(**values: Any) -> Any:
        from measureprop.neighbors.vectors import Vectors

        graph_options = values.pop("graph_options")
        if not (vectors := graph_options.pop("vectors", ())):
            if graph_options:
                raise click.UsageError("Options such as -k and --metric need --vectors.")
            return command(vectors=None, **values)
        table_options = values.get("edge_options") or TableOptions()
        graph_options |= {field.name: getattr(table_options, field.name) for field in fields(TableOptions)}
        return command(vectors=Vectors(list(vectors), **graph_options), **values)

    return wrapper


def select_graph_source(files: tuple[str, ...], vectors: Any) -> Any:
    """Return `files` (edge files or a store) or `vectors`. Exactly one must be specified."""
    if not files and vectors is None:
        raise click.UsageError("Missing input. Pass the graph's files, or --vectors.")
    if files and vectors is not None:
        raise click.UsageError("Pass a graph's files or --vectors, not both. Quote a glob of vectors.")
    return vectors or (files[0] if len(files) == 1 else list(files))
