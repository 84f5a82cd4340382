"""Splitting a single-shard problem into shards, to store it or to distribute it to workers."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from measureprop.core.node_values import NodeValues
from measureprop.partition.balance import choose_shard_count
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.problem.problem import Problem

_MIN_CLUSTER_SHARDS = 16


def reshard_problem(problem: Problem, for_cluster: bool) -> Problem:
    """Return `problem` with the default shard count if its graph is a single shard in memory."""
    graph, method = problem.graph, problem.method
    if not isinstance(graph, MemoryGraph) or graph.n_shards > 1:
        return problem
    n_shards = choose_shard_count(graph.n_nodes, graph.n_edges)
    if for_cluster:
        n_shards = max(n_shards, min(_MIN_CLUSTER_SHARDS, graph.n_nodes))
    graph = graph.with_shard_count(n_shards)

    def split_values(owner: Any, names: Iterable[str]) -> dict[str, Any]:
        return {
            name: NodeValues(np.split(value.read_rows(0), graph.bounds[1:-1]))
            for name in names
            if isinstance(value := getattr(owner, name), NodeValues)
        }

    method = method.replace_options(**split_values(method, method.get_option_names()))
    return dataclasses.replace(problem, graph=graph, method=method, **split_values(problem, vars(problem)))
