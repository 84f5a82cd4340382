"""The stored keys of format 1, and the attribute that each one holds. `Record` defines the syntax.

Stored keys and their order never change, because fingerprints cover both. After renaming an attribute,
write ``key=new_name``. Append a new option as ``key?``, so that existing runs keep their fingerprints.
"""

from dataclasses import dataclass
from typing import Any

from measureprop.core.seeds import FoldedSeeds, Seeds
from measureprop.decision.affine import AffineDecision, AllClassDecision, NodePriorDecision
from measureprop.decision.base import Decision
from measureprop.decision.output import OutputOptions
from measureprop.decision.ranking import RankingDecision
from measureprop.decision.real_values import RealValueDecision
from measureprop.decision.rule import Rule, WarmStartRule
from measureprop.decision.top_k import TopKDecision
from measureprop.engine.fields import Field
from measureprop.io.storage.arrays import ArrayEntry
from measureprop.methods.acceleration.momentum import Momentum
from measureprop.methods.acceleration.multigrid_schedule import MultigridSchedule
from measureprop.methods.base import Method
from measureprop.methods.bregman.alternating import AlternatingState
from measureprop.methods.bregman.balance import ClassBalance
from measureprop.methods.bregman.multipliers import MultipliersState
from measureprop.methods.bregman.top_k import TopKState
from measureprop.methods.linear.conjugate_gradient import LinearState
from measureprop.methods.linear.pagerank import PageRankMethod
from measureprop.methods.registry import get_method_class
from measureprop.methods.solver import SolverProgress
from measureprop.problem.features.source import FeatureSource
from measureprop.problem.features.transform import FeatureTransform
from measureprop.problem.problem import Problem
from measureprop.runs.record_type import Record, parse_keys


@dataclass(frozen=True)
class StoredProgress:
    """A `SolverProgress` whose state is a dict of stored keys."""

    state: dict[str, Any]
    history: list[dict[str, float]]
    converged: bool
    finished: bool


@dataclass(frozen=True)
class StoredCheckpoint:
    """A checkpoint's manifest. Fields have their stored names."""

    job_digest: str
    has_all_fields: bool
    progress: StoredProgress
    seeds: Seeds
    fields: dict[str, Field]
    dtype: str
    shard_entries: list[dict[str, ArrayEntry]]


@dataclass(frozen=True)
class StoredResult:
    """A result's manifest. The shards' arrays are in the subdirectory `directory_name`."""

    job_digest: str
    directory_name: str
    shard_entries: list[dict[str, ArrayEntry]]
    decision: Decision
    summary: dict[str, Any]
    history: list[dict[str, float]]


# The top-level records.
PROBLEM = Record(
    Problem,
    "seeds classes seed_report method rule inputs output previous_decisions? features? feature_source?",
    external=("graph", "max_iter", "output_path"),
)
CHECKPOINT = Record(
    StoredCheckpoint,
    "job=job_digest whole=has_all_fields course=progress seeds fields dtype shards=shard_entries",
)
RESULT = Record(
    StoredResult, "job=job_digest folder=directory_name shards=shard_entries decision summary history"
)

# The keys of `PROBLEM` that the fingerprint of the parameters excludes.
NON_PARAMETER_KEYS = ("seeds", "classes", "seed_report", "inputs", "feature_source")

# The dataclasses that are stored as ``{"object": [name, keys]}``.
OBJECTS = {
    "seeds": Record(Seeds, "n_classes node label share=probability confidence"),
    "folded seeds": Record(FoldedSeeds, "n_classes node label share=probability confidence n_folds"),
    "field": Record(Field, "width gathered saved"),
    "course": Record(StoredProgress, "state history converged ended=finished"),
    "output": Record(
        OutputOptions,
        "top_k multi_label label_threshold output_node_type? "
        "top? top_class? class_scores? carry? carry_from? carry_id_column?",
    ),
    "rule": Record(Rule, "rule priors calibrate min_confidence"),
    "remembered rule": Record(WarmStartRule, "rule priors calibrate min_confidence verdicts=held_out"),
    "decision": Record(
        AffineDecision,
        "rule components starts label factor resolution shift calibration= min_confidence keeps_ties "
        "log_odds=",
    ),
    "all-class decision": Record(
        AllClassDecision,
        "rule components starts label factor resolution shift? min_confidence keeps_ties "
        "feature_coefficients",
    ),
    "feature source": Record(FeatureSource, "transform report is_graph_vectors"),
    "feature transform": Record(FeatureTransform, "columns offset scale projection center"),
    "packed decision": Record(TopKDecision, "rule components pairs factor shift resolution"),
    "prior decision": Record(NodePriorDecision, "resolution"),
    "value decision": Record(RealValueDecision, "components"),
    "ranking decision": Record(RankingDecision, "components is_seeded degree_power feature_weight baseline"),
    "pagerank": Record(PageRankMethod, "tol damping degree_power feature_weight depth node_type start_from"),
}

# A method is stored as an object too, under its public name.
_BREGMAN_OPTIONS = "mu nu alpha tol accelerate degree_power direction p0 start_from"
METHOD_OPTIONS = {
    "measure": f"{_BREGMAN_OPTIONS} kappa balance_mean",
    "measure-sparse": f"{_BREGMAN_OPTIONS} keep rule",
    "squared": "tol mu nu accelerate start_from",
    "squared-am": _BREGMAN_OPTIONS,
    "multipliers": "mu nu tol",
    "harmonic": "tol real_valued start_from",
    "spreading": "tol alpha",
    "poisson": "tol start_from",
    "adsorption": "tol mu1 mu2 mu3 beta",
    "mincut": "n_cuts noise min_balance random_state",
}

# The solver state of each iterative method.
_MOMENTUM = Record(
    Momentum,
    "coarse= count=iteration t restarted=restart_iteration idle=iterations_since_best "
    "plain_left=remaining_plain_steps spell=fallback_iterations last best",
)
_MULTIGRID = Record(
    MultigridSchedule,
    "iteration momentum_coefficient correction_weight correction_step_size adaptation_iteration "
    "is_restarted last_objective recent_bounds recent_norms",
)
_BALANCE = Record(ClassBalance, "kappa geometric target t negligible=slack_tolerance")
_STATE_KEYS = "parameters rule= resolution certified? restores_ties? held_out="
_BREGMAN_KEYS = (
    f"{_STATE_KEYS} mu n_reached mu_alpha edge_weight total_weight seed_term momentum "
    "published=is_normalized has_extreme_weights?"
)
_BREGMAN_STATE = Record(
    AlternatingState,
    f"{_BREGMAN_KEYS} promote=needs_float64 correction= balance? multigrid=multigrid_schedule?",
    nested={"momentum": _MOMENTUM, "balance": _BALANCE, "multigrid": _MULTIGRID},
)
_LINEAR_STATE = Record(
    LinearState,
    f"{_STATE_KEYS} coupling unit=objective_unit offset faint=atol scale residual=residual_norm slope "
    "source=rhs_norm objective checked=last_true_residual noise=noise_floor score_resolution? "
    "uses_multigrid? is_restarted?",
)
SOLVER_STATES = {
    "measure": _BREGMAN_STATE,
    "measure-sparse": Record(
        TopKState,
        f"{_BREGMAN_KEYS} objectives=recent_objectives run=iterations_since_restart ceiling=max_omega "
        "promote=needs_float64? correction= balance? multigrid=multigrid_schedule?",
        nested=_BREGMAN_STATE.nested,
    ),
    "squared-am": _BREGMAN_STATE,
    "multipliers": Record(
        MultipliersState,
        f"{_STATE_KEYS} mu total_weight names=point_fields c seed_term violation length=step_size",
    ),
    **dict.fromkeys(("squared", "harmonic", "spreading", "poisson", "adsorption", "pagerank"), _LINEAR_STATE),
}

# The engine fields that a checkpoint can hold, as ``stored_name=engine_name``.
FIELDS = parse_keys(
    """
    x p degree s self_weight velocity movable=correction_mask p0
    direction move=residual diagonal anchor_fraction walked=scaled_input c j
    a b slope_a=gradient_a slope_b=gradient_b gamma pulled=in_weight multiplier
    """
)
STORED_FIELD_NAMES = {key.attribute: key.stored_name for key in FIELDS}
ENGINE_FIELD_NAMES = {key.stored_name: key.attribute for key in FIELDS}

_OBJECT_NAMES = {record.cls: name for name, record in OBJECTS.items()}


def find_object_name(value: Any) -> str | None:
    """Return the name under which `value` is stored as an object, or None if it has none."""
    return value.name if isinstance(value, Method) else _OBJECT_NAMES.get(type(value))


def get_object_record(name: str) -> Record:
    """Return the record of the object `name`. Raises TypeError for a name outside the schema."""
    if name in METHOD_OPTIONS:
        return Record(get_method_class(name), METHOD_OPTIONS[name])
    if name not in OBJECTS:
        raise TypeError(f"the object type {name!r} is not in the schema")
    return OBJECTS[name]


def encode_progress(method: Method, progress: SolverProgress) -> StoredProgress:
    state = SOLVER_STATES[method.name].encode_keys(progress.state) | {"rule": method.rule}  # 0.1.0 reads it.
    return StoredProgress(state, progress.history, progress.converged, progress.finished)


def decode_progress(method: Method, stored: StoredProgress) -> SolverProgress:
    state = SOLVER_STATES[method.name].decode_keys(stored.state)
    return SolverProgress(state, stored.history, stored.converged, stored.finished)
