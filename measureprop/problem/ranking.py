"""Building the `Problem` of a ranking from the arguments of `rank`."""

from dataclasses import replace
from typing import Any

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.core.validation import check_count
from measureprop.decision.output import OutputOptions
from measureprop.decision.rule import Rule
from measureprop.methods.linear.pagerank import DEFAULT_DEPTH, PageRankMethod
from measureprop.partition.options import BuildOptions
from measureprop.problem.builder import DEFAULT_MAX_ITER, list_input_paths, pop_options, select_output_type
from measureprop.problem.graph_source import load_graph
from measureprop.problem.node_features import attach_features
from measureprop.problem.output import check_table_options, resolve_output_path, select_carry_source
from measureprop.problem.problem import Problem
from measureprop.problem.ranking_seeds import join_ranking_seeds

_DEFAULT_FEATURE_WEIGHT = 0.5  # If no seed can be held out.
_METHOD_OPTIONS = ("damping", "degree_power", "feature_weight", "tol")


def build_ranking_problem(
    graph: Any,
    seeds: Any,
    *,
    max_iter: int = DEFAULT_MAX_ITER,
    memory: int | str | None = None,
    client: Any = None,
    edge_options: Any = None,
    seed_options: Any = None,
    ids: Any = None,
    edge_weight: Any = None,
    node_features: Any = None,
    output_path: Any = None,
    **options: Any,
) -> Problem:
    """Validate the options, and then read the inputs."""
    build_options = BuildOptions(**pop_options(options, BuildOptions))
    output = select_carry_source(OutputOptions(**pop_options(options, OutputOptions)), graph, node_features)
    if unused := [
        *options.keys() - set(_METHOD_OPTIONS),
        *filter(output.__getattribute__, ("top_k", "multi_label")),
    ]:
        raise InputError(f"rank does not use {', '.join(map(name_option, sorted(unused)))}. Omit it.")
    if node_features is None and "feature_weight" in options:
        raise InputError(f"{name_option('feature_weight')} needs {name_option('node_features')}.")
    if node_features is not None:
        options.setdefault("feature_weight", _DEFAULT_FEATURE_WEIGHT)
    method, max_iter = PageRankMethod(**options), check_count("max_iter", max_iter)

    inputs = list_input_paths(graph, seeds, node_features)
    graph = load_graph(graph, build_options, edge_options, memory, client, ids=ids, edge_weight=edge_weight)
    method.check_graph(graph)
    output = select_output_type(output, graph, output.output_node_type)
    method = replace(method, depth=max(DEFAULT_DEPTH, output.top or 0), node_type=output.output_node_type)
    with track_phase("seeds"):
        seeds, classes, report = join_ranking_seeds(graph, seeds, seed_options)
    problem = Problem(
        graph,
        seeds,
        classes,
        report,
        method,
        Rule("argmax"),
        max_iter,
        inputs,
        output,
        resolve_output_path(output_path),
    )
    check_table_options(problem, output)
    return attach_features(problem, node_features, memory, seed_options)
