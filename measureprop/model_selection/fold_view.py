"""A view of one fold of an engine that solves several folds in one sweep."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from measureprop.core.seeds import FoldedSeeds, Seeds
from measureprop.engine.engine import Engine
from measureprop.engine.executor import Executor
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD

R = TypeVar("R")


def create_fold_engine(engine: Engine, fold_index: int) -> Engine:
    """Return an engine whose `map_shards` sees one fold's seeds and a copy of its distributions."""
    seeds = cast(FoldedSeeds, engine.seeds).select_fold(fold_index)
    return Engine(
        engine.graph, seeds, _FoldExecutor(engine.executor, fold_index), None, engine.output_node_type
    )


@dataclass(frozen=True)
class _FoldExecutor:
    executor: Executor
    fold_index: int

    def map_shards(self, function: Callable[[ShardView], R]) -> list[R]:
        return self.executor.map_shards(partial(_map_fold, self.fold_index, function))

    def set_seeds(self, seeds: Seeds) -> None:
        """Do nothing: `executor` already has the seeds of all folds."""

    def _refuse_call(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("A view of one fold supports only map_shards.")

    attach_levels = allocate_fields = load_fields = read_field = run_sweep = _refuse_call


def _map_fold(fold_index: int, function: Callable[[ShardView], R], view: ShardView) -> R:
    seeds = cast(FoldedSeeds, view.seeds).select_fold(fold_index)
    columns = slice(fold_index * seeds.n_classes, (fold_index + 1) * seeds.n_classes)
    distributions = np.ascontiguousarray(view.fields[DISTRIBUTIONS_FIELD][:, columns])
    return function(replace(view, seeds=seeds, fields={DISTRIBUTIONS_FIELD: distributions}))
