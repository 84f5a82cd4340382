"""Add node features to a problem."""

from dataclasses import replace
from typing import Any

from measureprop.cluster.memory import get_total_budget
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.problem.problem import Problem


def attach_features(
    problem: Problem, node_features: Any, memory: int | str | None, seed_options: Any = None
) -> Problem:
    """Return `problem` with `node_features`: False for none, and by default the graph's vectors, if any."""
    uses_features = problem.is_ranking or problem.rule.is_learned(problem.method)
    is_default = node_features is None
    if node_features is False or (
        is_default and (problem.is_ranking or not uses_features or "vectors" not in problem.graph.report)
    ):
        return replace(problem, features=None, feature_source=None)
    if not uses_features:
        raise InputError(
            f"Only {name_option('rule', 'auto')} uses {name_option('node_features')}. "
            "Select that rule, or omit the features."
        )
    from measureprop.problem.features.loading import load_graph_vectors, load_node_features

    graph, budget_bytes = problem.graph, get_total_budget(memory, None)
    if is_default:
        features, source = load_graph_vectors(graph, budget_bytes) or (None, None)
    else:
        node_type = problem.output.output_node_type or (seed_options and seed_options.node_type)
        features, source = load_node_features(
            node_features, graph, budget_bytes, node_type if graph.node_types else None
        )
    return replace(problem, features=features, feature_source=source)
