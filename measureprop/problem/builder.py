"""Building a `Problem` from the arguments of `propagate`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from measureprop.cluster.memory import INTERPRETER_BYTES, get_total_budget
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.progress import track_phase
from measureprop.core.seeds import Seeds
from measureprop.decision.output import OutputOptions
from measureprop.decision.rule import Rule
from measureprop.decision.top_k import TOP_K_EXPONENTS
from measureprop.io.input_files import list_paths
from measureprop.io.readers.node_types import parse_type_name
from measureprop.methods.base import Method, ScoreFormat
from measureprop.methods.registry import get_method_class
from measureprop.partition.options import BuildOptions
from measureprop.problem.graph_source import load_graph
from measureprop.problem.label_arrays import count_label_rows
from measureprop.problem.node_features import attach_features
from measureprop.problem.node_map import match_graphs
from measureprop.problem.output import check_table_options, resolve_output_path, select_carry_source
from measureprop.problem.params_file import apply_params
from measureprop.problem.prior import is_node_prior, resolve_global_prior, resolve_node_prior
from measureprop.problem.problem import Problem
from measureprop.problem.seeds import join_seeds, join_targets, parse_class_fractions
from measureprop.problem.warm_start import PreviousResult, build_initial_values, reuse_held_out_results

DEFAULT_MAX_ITER = 5000

# For each format with a fixed decision: the option that selects it, and the values of `rule` it accepts.
_FIXED_DECISIONS = {
    ScoreFormat.REAL_VALUED: (name_option("real_valued"), ()),
    ScoreFormat.TOP_K: (name_option("keep"), ("auto", *TOP_K_EXPONENTS)),
    ScoreFormat.NODE_PRIOR: (f"{name_option('p0')} per node", ("auto", "argmax")),
}


def build_problem(
    graph: Any,
    seeds: Any,
    method_name: str = "measure",
    load_result: Callable[[Any], PreviousResult] = lambda result: result,
    /,
    *,
    max_iter: int | None = None,
    priors: Any = None,
    memory: int | str | None = None,
    client: Any = None,
    edge_options: Any = None,
    seed_options: Any = None,
    ids: Any = None,
    edge_weight: Any = None,
    output_path: Any = None,
    node_features: Any = None,
    **options: Any,
) -> Problem:
    """Validate the options, and then read the inputs. `load_result` opens the value of ``start_from``."""
    if (params := options.pop("params", None)) is not None:
        graph, method_name, options = apply_params(params, graph, method_name, options)
    max_iter = DEFAULT_MAX_ITER if max_iter is None else max_iter
    if not isinstance(max_iter, Integral) or max_iter < 1:
        raise InputError(f"{name_option('max_iter')} must be an integer of at least 1, not {max_iter!r}.")
    options = {name: value for name, value in options.items() if value is not None}
    build_options = BuildOptions(**pop_options(options, BuildOptions))
    output = select_carry_source(OutputOptions(**pop_options(options, OutputOptions)), graph, node_features)
    rule_options = pop_options(options, Rule)
    Rule(**rule_options)
    method, p0 = get_method_class(method_name).from_options(options), options.get("p0")
    _check_rule_options(method, p0, rule_options | {"priors": priors, "node_features": node_features}, output)
    previous = load_result(options["start_from"]) if "start_from" in options else None

    inputs = list_input_paths(graph, seeds, params, node_features, p0 if is_node_prior(p0) else None)
    array_options = {"ids": ids, "edge_weight": edge_weight, "n_labels": count_label_rows(seeds)}
    graph = load_graph(graph, build_options, edge_options, memory, client, **array_options)
    output = select_output_type(output, graph, output.output_node_type)
    with track_phase("seeds"):
        seeds, classes, report, p0 = _join_seeds_and_prior(graph, seeds, seed_options, p0, method.real_valued)

    def fits_in_memory(size_bytes: int) -> bool:
        return size_bytes < INTERPRETER_BYTES or size_bytes + INTERPRETER_BYTES <= get_total_budget(
            memory, client
        )

    if p0 is not None:
        method = method.replace_options(p0=p0)
    elif priors is None and node_features is None and rule_options.keys() <= {"rule"}:
        method = method.adapt_to_memory(graph.n_nodes, len(classes), output.top_k or 0, fits_in_memory)
    if method.score_format is ScoreFormat.TOP_K and rule_options.get("rule") in TOP_K_EXPONENTS:
        method = method.replace_options(rule=rule_options["rule"])
    if method.score_format in _FIXED_DECISIONS:
        rule_options = {"rule": "argmax"}  # It holds no seeds out, and the format determines the decision.
    if previous is not None:
        method = method.replace_options(
            start_from=build_initial_values(
                previous, match_graphs(previous.problem.graph, graph), classes, method
            )
        )
    rule = Rule(priors=parse_class_fractions(priors, "priors", classes, seeds), **rule_options)
    if previous is not None:
        rule = reuse_held_out_results(rule, previous, classes)
    problem = Problem(
        graph,
        seeds,
        classes,
        report,
        method,
        rule,
        int(max_iter),
        inputs,
        output,
        resolve_output_path(output_path),
    )
    check_table_options(problem, output)
    return attach_features(problem, node_features, memory, seed_options)


def select_output_type(output: OutputOptions, graph: Graph, node_type: Any) -> OutputOptions:
    """Return `output` limited to `node_type`, which must be a type of `graph` or None."""
    if node_type is not None:
        names = list(graph.node_types)
        node_type = names[parse_type_name(node_type, names, name_option("output_node_type"))]
    return replace(output, output_node_type=node_type)


def pop_options(options: dict[str, Any], option_class: Any) -> dict[str, Any]:
    """Remove the fields of the dataclass `option_class` from `options`, and return them."""
    return {field.name: options.pop(field.name) for field in fields(option_class) if field.name in options}


def _check_rule_options(method: Method, p0: Any, options: Mapping[str, Any], output: OutputOptions) -> None:
    """Reject the `options` and `output` settings that a fixed decision would ignore."""
    score_format = method.score_format
    if score_format is ScoreFormat.DENSE and is_node_prior(p0):
        score_format = ScoreFormat.NODE_PRIOR
    if score_format not in _FIXED_DECISIONS:
        return
    cause, accepted_rules = _FIXED_DECISIONS[score_format]
    unused = [name for name, value in options.items() if value is not None and value is not False]
    if options.get("rule") in accepted_rules:
        unused.remove("rule")
    if score_format is ScoreFormat.REAL_VALUED:
        unused += [name for name in ("top_k", "multi_label") if getattr(output, name)]
    if unused:
        raise InputError(f"With {cause}, {', '.join(map(name_option, unused))} cannot be used. Omit it.")


def list_input_paths(graph: Any, *other_sources: Any) -> tuple[str, ...]:
    """Return the absolute path or the URL of each source that names a file."""
    graph = getattr(graph, "path", graph)
    sources = [path for source in (graph, *other_sources) for path in list_paths(source)]
    paths = map(os.fspath, sources)
    return tuple(path if "://" in path else os.path.abspath(path) for path in paths)


def _join_seeds_and_prior(
    graph: Graph, source: Any, seed_options: Any, p0: Any, real_valued: bool
) -> tuple[Seeds, np.ndarray, dict[str, Any], np.ndarray | NodeValues | None]:
    """Return the seeds, their classes, their report, and `p0` resolved for those classes."""
    if real_valued:
        return *join_targets(graph, source, seed_options), None
    if not is_node_prior(p0):
        seeds, classes, report = join_seeds(graph, source, seed_options)
        return seeds, classes, report, resolve_global_prior(p0, classes, seeds)
    is_unseeded = source is None or (isinstance(source, Mapping) and not source)
    user_seeds, classes, report = (
        (None, np.zeros(0), {"used": 0}) if is_unseeded else join_seeds(graph, source, seed_options)
    )
    p0, seeds, classes = resolve_node_prior(
        p0, graph, user_seeds, classes, seed_options and seed_options.node_type
    )
    return seeds, classes, report, p0
