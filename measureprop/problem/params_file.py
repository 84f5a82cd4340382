"""Parameter files: one JSON object of the options that `tune` selects."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_command, name_option
from measureprop.neighbors.vectors import Vectors

TUNED_OPTIONS = ("mu", "nu", "alpha", "degree_power")
_ALLOWED_KEYS = ("method", *TUNED_OPTIONS, "n_neighbors")
_MAX_BYTES = 2**16


def read_params(source: Any) -> dict[str, Any]:
    """Return the options of a parameter file, a mapping or a `Tuning`."""
    source_name, params = "params", getattr(source, "params", source)
    if isinstance(source, str | os.PathLike):
        source_name = os.fspath(source)
        try:
            with open(source, "rb") as file:
                params = json.loads(file.read(_MAX_BYTES))
        except OSError as error:
            raise InputError(f"Cannot read {source_name}: {error.strerror}.") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{source_name} is not JSON: {error}. Write it with {name_command('tune')}."
            ) from None
    if not isinstance(params, Mapping) or params.keys() - set(_ALLOWED_KEYS):
        raise InputError(
            f"{source_name} must map some of {', '.join(_ALLOWED_KEYS)} to values, and nothing else."
        )
    return dict(params)


def apply_params(
    source: Any, graph: Any, method: str, options: dict[str, Any]
) -> tuple[Any, str, dict[str, Any]]:
    """Return `graph`, `method` and `options` updated from `source`. Explicit options take precedence."""
    params = read_params(source)
    tuned_method = params.pop("method", method)
    if method not in ("measure", tuned_method):
        raise InputError(
            f"The parameters are for the method {tuned_method}, not {method}. Omit {name_option('method')} "
            f"or {name_option('params')}."
        )
    if (k := params.pop("n_neighbors", None)) is not None:
        if not isinstance(graph, Vectors):
            raise InputError(
                f"The parameters set n_neighbors to {k}, which needs vectors. Give the vectors, or build "
                "the graph with that neighbor count and remove n_neighbors."
            )
        graph = with_neighbor_count(graph, k)
    params = {name: value for name, value in params.items() if options.get(name) is None}
    return graph, tuned_method, options | params


def with_neighbor_count(vectors: Vectors, k: int) -> Vectors:
    """Return a copy of `vectors` with ``n_neighbors=k``."""
    updated = copy.copy(vectors)
    updated.options = replace(vectors.options, n_neighbors=k)
    return updated
