"""Read seeds from dictionaries, series, tables and files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.io.columns.roles import LABEL
from measureprop.io.datasets import parse_hive_partitions
from measureprop.io.input_files import InputFile, find_files, list_paths
from measureprop.io.options import SeedOptions
from measureprop.io.readers.node_types import UNSPECIFIED_TYPE, find_type_code
from measureprop.io.readers.normalization import NodePredicate
from measureprop.io.readers.seed_mapping import MappingSeedReader
from measureprop.io.readers.seed_reader import SeedContext, SeedReader
from measureprop.io.readers.seed_rows import TableSeedReader
from measureprop.io.readers.seed_table import SeedTable, build_seed_table
from measureprop.io.tables.typed_table import is_frame

__all__ = ["SeedOptions", "SeedTable", "open_seeds", "read_seeds"]


def read_seeds(
    source: Any,
    options: SeedOptions | None = None,
    is_node: NodePredicate | None = None,
    numeric: bool = False,
    node_types: Sequence[str] = (),
    default_label: str | None = None,
) -> SeedTable:
    """Read seeds. An empty, None or NaN label leaves its id unlabeled; no seeds at all is an error.

    Parameters
    ----------
    source
        ``{id: label}``, ``{id: {label: weight}}``, ``{id: [labels]}``, a pandas Series, a table,
        a list of ``(id, label[, weight])``, or a path or a list of paths. A file's labels are text.
    options : SeedOptions, optional
    is_node : callable, optional
        Maps an Arrow array of text ids to a mask of those in the graph. Used to detect a header with
        unknown names, and to match ids that differ in Unicode normalization or formula escaping.
    numeric : bool
        The labels are real values, of which there may be any number. In a table, NA is a missing value.
    node_types : sequence of str
        The graph's node types, which the seeds' `type_codes` index.
    default_label : str, optional
        The label of every row of a table without a label column, which may then be a list of ids.

    Examples
    --------
    >>> seeds = read_seeds({"a": "dog", "b": {"cat": 3, "dog": 1}, "c": None})
    >>> seeds.ids.to_pylist(), seeds.classes[seeds.label].tolist(), seeds.report["unlabelled"]
    (['a', 'b', 'b'], ['dog', 'cat', 'dog'], 1)
    """
    return build_seed_table(open_seeds(source, options, is_node, numeric, node_types, default_label), is_node)


def open_seeds(
    source: Any,
    options: SeedOptions | None = None,
    is_node: NodePredicate | None = None,
    numeric: bool = False,
    node_types: Sequence[str] = (),
    default_label: str | None = None,
) -> SeedReader:
    """Return a batched reader. Takes the parameters of `read_seeds`, but does not normalize ids."""
    context = SeedContext(options or SeedOptions(), is_node, numeric, node_types, default_label)
    if isinstance(source, Mapping):
        return MappingSeedReader(list(source), list(source.values()), True, context)
    if hasattr(source, "iloc") and source.ndim == 1:
        type_code = find_type_code(str(source.index.name or ""), node_types)
        if type_code != UNSPECIFIED_TYPE and context.options.node_type is None:
            context = replace(context, options=replace(context.options, node_type=node_types[type_code]))
        return MappingSeedReader(
            source.index.tolist(), source.tolist(), source.index.is_unique, context, True
        )
    if paths := list_paths(source):
        files = dict.fromkeys(file for path in paths for file in find_files(path))
        return TableSeedReader(list(map(_add_label_partition, files)), context)
    if is_frame(source) or isinstance(source, list | tuple | np.ndarray):
        one_column = hasattr(source, "iloc") and source.shape[1] == 1 and not any(source.index.names)
        table = source.rename_axis("id") if one_column and default_label is None else source
        return TableSeedReader([table], context)
    raise InputError(
        f"Cannot read seeds from a {type(source).__name__}. Pass {{id: label}}, a table or a path."
    )


def _add_label_partition(file: InputFile) -> InputFile:
    """Keep a key such as ``label=cat/`` even if the user's path points inside that partition."""
    (keys,) = parse_hive_partitions([file.path.partition("?")[0]])
    label_keys = {name: value for name, value in keys if re.fullmatch(LABEL.tiers[0], name.lower())}
    return file._replace(partition=tuple((label_keys | dict(file.partition)).items()))
