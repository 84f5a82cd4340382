"""The problem of an update: a finished run's options, with more seeds or a newer graph, and a warm start."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option, select_text
from measureprop.core.node_values import NodeValues
from measureprop.core.progress import track_phase
from measureprop.core.seeds import FoldedSeeds
from measureprop.io.input_files import is_path
from measureprop.io.readers.seed_table import sort_classes
from measureprop.io.storage.graph_store import is_store
from measureprop.methods.linear.pagerank import PageRankMethod
from measureprop.partition.options import BuildOptions
from measureprop.problem.builder import list_input_paths, select_output_type
from measureprop.problem.graph_source import load_graph
from measureprop.problem.node_features import attach_features
from measureprop.problem.node_map import NodeMap, match_graphs
from measureprop.problem.output import override_table_options, resolve_output_path, select_carry_source
from measureprop.problem.problem import Problem
from measureprop.problem.ranking_seeds import DEFAULT_LABEL, join_ranking_seeds
from measureprop.problem.seeds import find_class_indices, join_seeds, join_targets, merge_seeds, relabel_seeds
from measureprop.problem.warm_start import build_initial_values, convert_result_array, reuse_held_out_results
from measureprop.results.changes import NEW_NODE
from measureprop.results.ranking_table import mark_top_nodes

_MIN_SHARED_FRACTION = 0.5  # Of the run's nodes. A graph with fewer probably holds only the new edges.
_APPEND_CALL = select_text("build([store, edges], new_store)", "`measureprop build STORE EDGES -o NEW_STORE`")


def build_updated_problem(
    previous: Any,
    seeds: Any,
    graph_source: Any,
    memory: int | str | None,
    client: Any,
    *,
    seed_options: Any = None,
    edge_options: Any = None,
    ids: Any = None,
    edge_weight: Any = None,
    output_path: Any = None,
    node_features: Any = None,
    **table_options: Any,
) -> Problem:
    """Take the arguments of `Result.update`, where `previous` is that result."""
    old = previous.problem
    seeds = None if isinstance(seeds, Mapping | list) and not seeds and graph_source is not None else seeds
    if seeds is None and graph_source is None:
        raise InputError(f"An update needs more seeds, a newer {name_option('graph')} or both.")
    output = select_carry_source(override_table_options(old, table_options), None, None)
    graph = old.graph
    if graph_source is not None:
        graph = load_graph(
            graph_source,
            _get_edge_policy(old.graph, graph_source),
            edge_options,
            memory,
            client,
            ids=ids,
            edge_weight=edge_weight,
        )
    with track_phase("seeds"):
        node_map = match_graphs(old.graph, graph)
        problem = replace(
            _move_problem(old, graph, node_map),
            inputs=tuple(dict.fromkeys([*old.inputs, *list_input_paths(graph_source, seeds, node_features)])),
            output=select_output_type(output, graph, output.output_node_type),
            output_path=resolve_output_path(output_path) or old.output_path,
        )
        if seeds is not None:
            problem = _add_seeds(problem, seeds, seed_options)
        if not len(problem.seeds.node):
            raise InputError("No seed of the run is a node of the new graph. Pass seeds too.")
    if node_features is not None or (
        graph_source is not None and "vectors" in graph.report and _uses_graph_vectors(old)
    ):
        problem = attach_features(problem, node_features, memory, seed_options)
    with track_phase("warm start"):
        return _start_warm(problem, previous, node_map)


def _uses_graph_vectors(problem: Problem) -> bool:
    return problem.feature_source is not None and problem.feature_source.is_graph_vectors


def _get_edge_policy(graph: Graph, source: Any) -> BuildOptions:
    """Return the options that built `graph` from its edges, unless `source` is built already."""
    if isinstance(source, Graph) or (is_path(source) and is_store(source)):
        return BuildOptions()
    policy = {name: graph.report[name] for name in ("duplicates", "self_loops") if name in graph.report}
    return BuildOptions(directed=graph.directed, **policy)


def _move_problem(problem: Problem, graph: Graph, node_map: NodeMap) -> Problem:
    """Return `problem` on `graph`. Seeds that are no longer nodes are dropped, with a warning."""
    problem.method.check_graph(graph)
    if (shared_count := node_map.count_shared_nodes()) < _MIN_SHARED_FRACTION * problem.graph.n_nodes:
        raise InputError(
            f"The new graph has only {shared_count:,} of the run's {problem.graph.n_nodes:,} nodes. "
            "An update needs the whole graph, not only its new edges: append them with "
            f"{_APPEND_CALL}. For an unrelated graph, start a new run."
        )
    seeds = replace(problem.seeds, node=node_map.find_new_nodes(problem.seeds.node))
    if dropped_count := len(np.unique(problem.seeds.node[seeds.node < 0])):
        warnings.warn(f"{dropped_count:,} of the run's seeds are not in the new graph.", stacklevel=4)
    seeds = seeds.select_entries(seeds.node >= 0)
    seeds = seeds.select_entries(np.argsort(seeds.node, kind="stable"))
    method = problem.method
    if isinstance(method.p0, NodeValues):
        method = method.replace_options(p0=node_map.move_values(method.p0, 1 / seeds.n_classes))
    report = {"used": len(seeds.start_offsets), "not_in_graph": dropped_count}
    features = problem.features and node_map.move_values(problem.features, 0)
    return replace(problem, graph=graph, seeds=seeds, method=method, features=features, seed_report=report)


def _add_seeds(problem: Problem, source: Any, seed_options: Any) -> Problem:
    """Return `problem` with the seeds in `source` added, in place of any at the same nodes."""
    if problem.real_valued:
        seeds, classes, report = join_targets(
            problem.graph, source, seed_options, (problem.seeds, problem.classes)
        )
    else:
        added_seeds, added_classes, report = (join_ranking_seeds if problem.is_ranking else join_seeds)(
            problem.graph, source, seed_options
        )
        if problem.is_ranking:
            added_classes = _match_default_label(problem.classes, added_classes)
        classes = problem.classes
        if new_labels := added_classes[find_class_indices(added_classes, classes) < 0].tolist():
            if problem.method.p0 is not None or problem.rule.priors is not None:
                raise InputError(
                    f"The run's {name_option('p0')} or {name_option('priors')} have no value for the new "
                    f"class {new_labels[0]!r}. Start a new run."
                )
            classes = sort_classes([*classes.tolist(), *new_labels])[0]
        seeds = merge_seeds(
            relabel_seeds(problem.seeds, find_class_indices(problem.classes, classes), len(classes)),
            relabel_seeds(added_seeds, find_class_indices(added_classes, classes), len(classes)),
        )
        if isinstance(seeds, FoldedSeeds):
            seeds = replace(seeds, n_folds=len(classes))
    report |= {"added": report["used"], "used": len(seeds.start_offsets)}
    return replace(problem, seeds=seeds, classes=classes, seed_report=report)


def _match_default_label(classes: np.ndarray, added_classes: np.ndarray) -> np.ndarray:
    """Seeds without labels belong to a ranking's only class. Any other mixture is ambiguous."""
    has_labels, added_has_labels = (labels.tolist() != [DEFAULT_LABEL] for labels in (classes, added_classes))
    if not added_has_labels and len(classes) == 1:
        return classes
    if has_labels and not added_has_labels:
        raise InputError("The ranking has several classes, so the new seeds need labels.")
    if added_has_labels and not has_labels:
        raise InputError(
            "The ranking's seeds have no labels, but the new seeds do. Pass only the ids of the new cases."
        )
    return added_classes


def _start_warm(problem: Problem, previous: Any, node_map: NodeMap) -> Problem:
    """Return `problem` with the solution and the decisions of `previous`."""
    method, rule, classes = problem.method, problem.rule, problem.classes
    new_of_old = find_class_indices(previous.classes, classes)
    if isinstance(method, PageRankMethod):
        scores = convert_result_array(
            previous, "distributions", partial(_scatter_columns, new_of_old, len(classes))
        )
        method = replace(
            method,
            start_from=node_map.move_values(scores, 0),
            depth=max(method.depth, problem.output.top or 0),
        )
        top_mask = mark_top_nodes(previous, problem, node_map, new_of_old)
        return replace(problem, method=method, previous_decisions=top_mask)
    if "start_from" in method.get_option_names():
        method = method.replace_options(start_from=build_initial_values(previous, node_map, classes, method))
        rule = reuse_held_out_results(rule, previous, classes)
    labels = convert_result_array(previous, "label", np.append(new_of_old, np.int32(-1)).take)
    previous_labels = None if problem.real_valued else node_map.move_values(labels, NEW_NODE)
    return replace(problem, method=method, rule=rule, previous_decisions=previous_labels)


def _scatter_columns(new_of_old: np.ndarray, n_classes: int, rows: np.ndarray) -> np.ndarray:
    scattered = np.zeros((len(rows), n_classes), rows.dtype)
    scattered[:, new_of_old] = rows
    return scattered
