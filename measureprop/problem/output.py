"""Matching the options of the output table to a graph and its classes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.urls import is_url
from measureprop.decision.output import MAX_LABELS, TABLE_OPTIONS, OutputOptions
from measureprop.io.input_files import list_paths
from measureprop.neighbors.vectors import Vectors
from measureprop.problem.problem import Problem
from measureprop.problem.seeds import find_class_indices

if TYPE_CHECKING:
    from measureprop.io.readers.node_table import NodeTableReader


def _get_absolute_path(path: str | os.PathLike[str]) -> str:
    """Return a URL as it is, and a local path as an absolute one. A trailing separator is preserved."""
    path = os.fspath(path)
    if is_url(path):
        return path
    return os.path.join(os.path.abspath(os.path.expanduser(os.path.dirname(path))), os.path.basename(path))


def resolve_output_path(path: str | os.PathLike[str] | None) -> str | None:
    """Return the absolute form of a job's output, or None for standard output, a pipe or a device."""
    if path is None:
        return None
    from measureprop.io.writers.output import is_stream

    return None if is_stream(os.fspath(path)) else _get_absolute_path(path)


def select_carry_source(output: OutputOptions, graph_source: Any, feature_source: Any) -> OutputOptions:
    """Return `output` with absolute ``carry_from`` paths. The default is the vectors or the features."""
    is_from_vectors = output.carry_from is None and isinstance(graph_source, Vectors)
    source = output.carry_from
    if source is None and output.carry:
        source = graph_source.source if is_from_vectors else feature_source
    if source is None:
        return output
    if not (paths := list_paths(source)) or "-" in paths:
        raise InputError(
            "A run can carry columns only from files. Pass a table in memory to the result instead: "
            "result.to_pandas(carry_from=table)."
        )
    id_column = output.carry_id_column
    if is_from_vectors and id_column is None:
        from measureprop.io.readers.node_table import find_vector_id_column

        id_column = find_vector_id_column(paths[0], graph_source.read_options)
    return replace(output, carry_from=tuple(map(_get_absolute_path, paths)), carry_id_column=id_column)


def check_table_options(problem: Problem, output: OutputOptions) -> None:
    """Raise InputError if the table of `problem` cannot have the options `output`."""
    if problem.real_valued and (output.top or output.class_scores):
        raise InputError(
            f"{name_option('top')} and {name_option('class_scores')} need classes, but this run has real "
            "values."
        )
    if output.class_scores and (problem.is_ranking or output.multi_label):
        raise InputError(
            f"{name_option('class_scores')} does not apply to a ranking or to {name_option('multi_label')}, "
            "which have a row per class."
        )
    if output.class_scores and len(problem.classes) > MAX_LABELS:
        raise InputError(
            f"{name_option('class_scores')} allows up to {MAX_LABELS} classes. Use {name_option('top_k')} "
            "instead."
        )
    if output.class_scores and {str(rank) for rank in range(2, 1 + (output.top_k or 0))} & set(
        map(str, problem.classes)
    ):
        raise InputError(
            f"{name_option('class_scores')} and {name_option('top_k')} would both write a column such as "
            "score_2. Omit one of them."
        )
    if output.top_class is not None and output.top is None:
        raise InputError(f"{name_option('top_class')} needs {name_option('top')}, the number of nodes.")
    list_top_classes(output, problem.classes)
    if output.carry_from is not None:
        open_carried_table(output, problem.graph).check_columns()
    elif output.carry or output.carry_id_column:
        raise InputError(
            f"{name_option('carry')} needs {name_option('carry_from')}, the table that has those columns."
        )


def override_table_options(problem: Problem, options: Mapping[str, Any]) -> OutputOptions:
    """Return the output options of `problem`, with the `TABLE_OPTIONS` in `options` replaced."""
    if unknown := sorted(options.keys() - set(TABLE_OPTIONS)):
        raise InputError(f"A table has no option {unknown[0]}. It takes {', '.join(TABLE_OPTIONS)}.")
    output = replace(problem.output, **options)
    if options:
        check_table_options(problem, output)
    return output


def list_top_classes(output: OutputOptions, classes: np.ndarray) -> list[int]:
    """Return the index of ``output.top_class``, or else all class indices."""
    if output.top_class is None:
        return list(range(len(classes)))
    if (index := int(find_class_indices(np.array([output.top_class], object), classes)[0])) < 0:
        names = ", ".join(map(str, classes[:20]))
        raise InputError(f"{name_option('top_class')} is {output.top_class!r}, but the classes are {names}.")
    return [index]


def open_carried_table(output: OutputOptions, graph: Graph) -> "NodeTableReader":
    """Return the reader of ``output.carry_from``."""
    from measureprop.io.readers.node_table import NodeTableReader

    return NodeTableReader(
        output.carry_from,
        output.carry,
        output.carry_id_column,
        list(graph.node_types),
        output.output_node_type,
    )
