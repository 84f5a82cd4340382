"""Warm starts: continuing from a previous result's distributions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, Protocol

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.packed import split_packed, unpack_rows
from measureprop.decision.rule import Rule, WarmStartRule
from measureprop.methods.base import Method
from measureprop.problem.node_map import LazyShards, NodeMap
from measureprop.problem.problem import Problem
from measureprop.problem.seeds import find_class_indices

_SMOOTHING = 1e-12  # Added to every probability, because 0 has no logarithm.


class PreviousResult(Protocol):
    """The attributes of a `Result` that a warm start reads."""

    problem: Problem
    shard_arrays: Sequence[Mapping[str, np.ndarray]]
    summary: dict[str, Any]


def build_initial_values(
    previous: PreviousResult, node_map: NodeMap, classes: np.ndarray, method: Method
) -> NodeValues:
    """Return the ``start_from`` values for `method`, read on access. Classes are matched by label."""
    old_method, n_classes = previous.problem.method, len(classes)
    if previous.problem.is_ranking:
        raise InputError(f"{name_option('start_from')} needs a run that labels, not a ranking.")
    if method.real_valued != old_method.real_valued or method.keep not in (None, old_method.keep):
        raise InputError(
            f"{name_option('start_from')} needs a run with the same {name_option('real_valued')} and "
            f"{name_option('keep')} as this one."
        )
    new_of_old = np.arange(2) if method.real_valued else find_class_indices(previous.problem.classes, classes)
    if np.all(new_of_old < 0):
        raise InputError(
            f"The run that {name_option('start_from')} names has no class in common with these seeds."
        )
    if not node_map.count_shared_nodes():
        raise InputError(
            f"The run that {name_option('start_from')} names has no node in common with this graph."
        )
    if method.keep is not None:
        convert_rows = partial(_convert_packed_rows, new_of_old)
        uniform_row = np.append(np.zeros(2 * method.keep), 1 / n_classes)
    else:
        convert_rows = partial(_convert_dense_rows, new_of_old, n_classes, old_method.keep is not None)
        uniform_row = np.full(n_classes, 1 / n_classes)
    return node_map.move_values(convert_result_array(previous, "distributions", convert_rows), uniform_row)


def convert_result_array(
    previous: PreviousResult, name: str, convert_rows: Callable[[np.ndarray], np.ndarray]
) -> NodeValues:
    """Return the array `name` of `previous`, with `convert_rows` applied to each shard on access."""
    read_shard = partial(_read_converted_rows, previous.shard_arrays, name, convert_rows)
    return NodeValues(LazyShards(read_shard, len(previous.shard_arrays)))


def _read_converted_rows(
    shard_arrays: Sequence[Mapping[str, np.ndarray]],
    name: str,
    convert_rows: Callable[[np.ndarray], np.ndarray],
    shard_index: int,
) -> np.ndarray:
    return convert_rows(shard_arrays[shard_index][name])


def _convert_packed_rows(new_of_old: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`new_of_old` is each previous class's current index, or -1."""
    excess, classes, remainder = split_packed(rows)
    classes = new_of_old[classes.astype(np.int64)]
    excess = np.where(classes < 0, 0, excess)
    order = np.argsort(-excess, axis=1, kind="stable")
    columns = [np.take_along_axis(array, order, axis=1) for array in (excess, np.maximum(classes, 0))]
    return np.hstack([*columns, remainder], dtype=np.float32)


def _convert_dense_rows(new_of_old: np.ndarray, m: int, was_packed: bool, rows: np.ndarray) -> np.ndarray:
    """A new class starts at ``1 / m``."""
    rows = unpack_rows(rows, len(new_of_old)) if was_packed else rows
    if len(new_of_old) != m or np.any(new_of_old != np.arange(m)):
        retained = rows[:, new_of_old >= 0] + _SMOOTHING
        retained = retained / retained.sum(axis=1, keepdims=True) * (retained.shape[1] / m)
        rows = np.full((len(rows), m), 1 / m, rows.dtype)
        rows[:, new_of_old[new_of_old >= 0]] = retained
    return rows + _SMOOTHING


def reuse_held_out_results(rule: Rule, previous: PreviousResult, classes: np.ndarray) -> Rule:
    """Return `rule` with the weights that `previous` fitted, if they are for the same classes and priors."""
    old_problem, held_out = previous.problem, previous.summary.get("held_out")
    rule = Rule(**{field.name: getattr(rule, field.name) for field in fields(Rule)})
    pairs: list[tuple[Any, Any]] = [(old_problem.classes, classes), (old_problem.rule.priors, rule.priors)]
    is_same_task = all(np.array_equal(*pair) for pair in pairs)
    return WarmStartRule(**vars(rule), held_out=held_out) if held_out and is_same_task else rule
