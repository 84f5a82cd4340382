"""The keyword parameters that the public calls share. ``docs/api.md`` describes them.

None selects an option's default.
"""

import os
from collections.abc import Sequence
from typing import Any, TypedDict

from measureprop.io.options import ColumnSelector, EdgeOptions, SeedOptions

FilePath = str | os.PathLike[str]


class ResourceKeywords(TypedDict, total=False):
    """Where a call runs."""

    client: Any
    memory: int | str | None
    threads: int | None


class InputKeywords(TypedDict, total=False):
    """How to read the graph and the seeds."""

    ids: Any
    edge_weight: Any
    edge_options: EdgeOptions | None
    seed_options: SeedOptions | None


class GraphKeywords(InputKeywords, total=False):
    """`InputKeywords`, and the fields of `BuildOptions`."""

    directed: bool | None
    duplicates: str | None
    self_loops: str | None
    ordering: str | None
    shards: int | None


class SolverKeywords(TypedDict, total=False):
    """The options of measure propagation that `tune` does not select."""

    tol: float | None
    max_iter: int | None
    accelerate: bool | None
    p0: Any
    kappa: float | None
    balance_mean: str | None
    direction: str | None


class MethodKeywords(SolverKeywords, total=False):
    """The options of all methods, except ``random_state``, which some calls use for their folds."""

    mu: float | None
    nu: float | None
    alpha: float | None
    degree_power: float | None
    params: Any
    start_from: Any
    keep: int | None
    real_valued: bool | None
    mu1: float | None
    mu2: float | None
    mu3: float | None
    beta: float | None
    n_cuts: int | None
    noise: float | None
    min_balance: float | None


class DecisionKeywords(TypedDict, total=False):
    """How scores become labels."""

    priors: Any
    rule: str | None
    calibrate: bool | None
    min_confidence: float | None
    node_features: Any
    top_k: int | None
    multi_label: bool | None
    label_threshold: float | None
    output_node_type: str | None


class RankingTableKeywords(TypedDict, total=False):
    """The options of a ranking's table, besides ``top``."""

    top_class: Any
    carry: ColumnSelector | Sequence[ColumnSelector] | None
    carry_from: Any
    carry_id_column: ColumnSelector | None


class TableKeywords(RankingTableKeywords, total=False):
    """The options of `TabularOutput`."""

    top: int | None
    class_scores: bool | None


class LabelingKeywords(MethodKeywords, DecisionKeywords, GraphKeywords, TableKeywords, total=False):
    """The options that define a labelling problem."""


class PropagateKeywords(LabelingKeywords, total=False):
    """The options of `propagate` and `submit`."""

    random_state: int | None


class ScoringKeywords(LabelingKeywords, ResourceKeywords, total=False):
    """The options of an analysis that holds out seeds, and solves its source if that is a graph."""

    method: str | None


class AnalysisKeywords(ScoringKeywords, PropagateKeywords, total=False):
    """The options of `explain` and `suggest`."""


class TuneKeywords(SolverKeywords, DecisionKeywords, GraphKeywords, ResourceKeywords, total=False):
    """The options of `tune`."""


class RankKeywords(GraphKeywords, RankingTableKeywords, total=False):
    """The options of `rank`."""

    node_features: Any
    feature_weight: float | None
    output_node_type: str | None
    output_path: FilePath | None


class UpdateKeywords(InputKeywords, TableKeywords, total=False):
    """The options of `Result.update`."""

    node_features: Any
    output_path: FilePath | None


class RankingUpdateKeywords(UpdateKeywords, ResourceKeywords, total=False):
    """All the keywords of `Result.update`, which `Ranking.update` forwards."""

    graph: Any
    run_dir: FilePath | None
