"""Select held-out seeds, and solve without them."""

from dataclasses import fields, replace

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.seeds import Seeds
from measureprop.core.validation import check_count, check_number
from measureprop.decision.folds import (
    find_top_entries,
    shuffle_candidates,
    split_folds,
    split_seeds,
)
from measureprop.decision.rule import Rule, can_calibrate
from measureprop.evaluation.source import Source
from measureprop.evaluation.truth import select_top_labels
from measureprop.results.result import Result

DEFAULT_FOLD_COUNT = 5
MAX_FOLD_COUNT = 1000


def find_holdout_candidates(seeds: Seeds) -> np.ndarray:
    """Return the top entry of each seed, except the only seed of a class."""
    entries = find_top_entries(seeds)
    return entries[np.bincount(seeds.label)[seeds.label[entries]] > 1]


def select_held_out_sets(
    source: Source, folds: int | None, holdout: float | None, random_state: int
) -> list[Seeds]:
    """Return the true labels of each stratified fold, or of one set with the fraction `holdout`."""
    if folds is not None and holdout is not None:
        raise InputError(f"Pass {name_option('folds')} or {name_option('holdout')}, not both.")
    graph, seeds = source.problem.graph, source.problem.seeds
    if len(candidates := find_holdout_candidates(seeds)) < 2:
        raise InputError("Too few seeds to hold any out: no class has two seeds. Label more nodes.")
    random_state = check_count("random_state", random_state, 0, 2**63)
    nodes = seeds.node[shuffle_candidates(graph, seeds, candidates, random_state)]
    if holdout is None:
        fold_count = DEFAULT_FOLD_COUNT if folds is None else check_count("folds", folds, 2, MAX_FOLD_COUNT)
        node_sets = split_folds(nodes, fold_count)
    else:
        fraction = check_number("holdout", holdout, maximum=0.99, exclude_minimum=True)
        count = min(max(round(fraction * len(nodes)), 1), len(nodes) - 1)
        node_sets = [nodes[((np.arange(count) + 0.5) * len(nodes) / count).astype(np.int64)]]
    truth = select_top_labels(seeds)
    return [split_seeds(truth, node_set)[1] for node_set in node_sets]


def solve_without(source: Source, held_out: Seeds) -> Result:
    """Return the result of the problem without the seeds `held_out`."""
    problem = source.problem
    method = problem.method
    # A warm start leaks the held-out labels, as do the weights of a `WarmStartRule`.
    if method.start_from is not None:
        method = method.replace_options(start_from=None)
    rule = Rule(**{field.name: getattr(problem.rule, field.name) for field in fields(Rule)})
    training = split_seeds(problem.seeds, held_out.node)[0]
    return source.solve_problem(replace(problem, seeds=training, method=method, rule=rule))


def can_calibrate_without(source: Source, held_out: Seeds) -> bool:
    training = split_seeds(source.problem.seeds, held_out.node)[0]
    return can_calibrate(source.problem.graph, training)
