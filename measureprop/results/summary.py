"""The summary of a finished run, as JSON values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from measureprop.decision.base import INFERRED, STATUSES, Decision
from measureprop.engine.engine import Engine
from measureprop.engine.memory_plan import MemoryPlan
from measureprop.methods.solver import SolverProgress
from measureprop.problem.problem import Problem
from measureprop.problem.seeds import compute_seed_fractions


def to_json_label(label: Any) -> str | int | float:
    return label if isinstance(label, str | int | float) else str(label)


def count_nodes(arrays: Mapping[str, np.ndarray], mask: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the count of a shard's nodes in `mask` per status, followed by the inferred count per class."""
    status = np.where(mask, arrays["status"], -1)
    by_status = [np.count_nonzero(status == code) for code in range(len(STATUSES))]
    return np.append(by_status, np.bincount(arrays["label"][status == INFERRED], minlength=n_classes))


def summarize_counts(problem: Problem, counts: Any) -> dict[str, Any]:
    """Return the summary's entries about the output nodes. `counts` sums `count_nodes` over shards."""
    seeds, node_type = problem.seeds, problem.output.output_node_type
    by_status, predicted = counts[: len(STATUSES)].tolist(), counts[len(STATUSES) :]
    by_class = {
        "label": list(map(to_json_label, problem.classes.tolist())),
        "seeds": np.bincount(seeds.label, minlength=seeds.n_classes).tolist(),
        "seed_share": compute_seed_fractions(seeds).tolist(),
        "predicted": predicted.tolist(),
        "predicted_share": (predicted / max(predicted.sum(), 1)).tolist(),
    }
    classes = [dict(zip(by_class, row, strict=True)) for row in zip(*by_class.values(), strict=True)]
    return ({} if node_type is None else {"output_node_type": node_type}) | {
        "status": dict(zip(STATUSES, by_status, strict=True)),
        "classes": [] if problem.real_valued else classes,
    }


def _summarize_plan(plan: MemoryPlan) -> dict[str, Any]:
    return {
        "estimate_bytes": plan.estimate_bytes,
        "field_bytes": plan.field_bytes,
        "edge_bytes": plan.edge_bytes,
        "n_shards": plan.n_shards,
        "resident_shards": plan.resident_shards,
        "spilled": plan.spilled,
        "threads": plan.threads,
    }


def build_summary(
    problem: Problem,
    engine: Engine,
    progress: SolverProgress,
    decision: Decision,
    counts: Any,
    seconds: dict[str, float],
) -> dict[str, Any]:
    """`counts` sums `count_nodes` over shards. `seconds` is aliased, so that later phases appear in it."""
    graph, last_iteration = problem.graph, progress.history[-1]
    certified = progress.state.certified
    return {
        "graph": graph.get_sizes() | graph.report,
        "seeds": problem.seed_report,
        "features": problem.feature_source and problem.feature_source.report,
        "method": problem.method.name,
        "parameters": progress.state.parameters,
        "rule": decision.rule,
        "converged": progress.converged,
        "iterations": len(progress.history),
        "objective": last_iteration["objective"],
        # Without a certificate, the only known lower bound on the optimum is 0.
        "bound": last_iteration["bound"] if certified else last_iteration["objective"],
        "certified": certified,
        "precision": engine.dtype.name,
        **summarize_counts(problem, counts),
        "memory": [_summarize_plan(plan) for plan in engine.memory_plans],
        "seconds": seconds,
    }
