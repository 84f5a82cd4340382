"""Personalized PageRank divided by the weighted degree, for ranking nodes from known cases.

PageRank is ``π = (1 − a) s + a W D⁻¹ π``, for the damping ``a`` and seed weights ``s`` that sum to 1. The
unknown here is ``x = D⁻¹ π``, which solves the symmetric system ``(D − a W) x = (1 − a) s``.

The seeds are `FoldedSeeds` with one class per fold, so that each column converges relative to its own
scores. A seed's weight is its ``confidence``.

Scores decay by a constant factor per hop, so ordering all nodes would take as many iterations as the graph
has hops. Only the `depth` highest rows must converge relative to their own magnitude.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import Seeds
from measureprop.core.validation import check_number
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.engine.step import In, Out, Sum, step
from measureprop.jit.simd import where_positive
from measureprop.methods.base import DISTRIBUTIONS_FIELD, IterationResult, ScoreFormat
from measureprop.methods.linear.conjugate_gradient import ROW_TOLERANCE_FACTOR, LinearMethod, LinearState
from measureprop.methods.linear.spreading import write_degree_diagonal
from measureprop.methods.reachability import find_node_groups, get_seed_components

DEGREE_FIELD = "diagonal"  # The weighted degree, or 1 for an isolated node.
MAX_DAMPING = 0.9999
MAX_FEATURE_WEIGHT = 4
DEFAULT_DEPTH = 100_000

_MIN_SCORE = 1e-18  # Of `x` times the mean degree. The float32 recurrence resolves nothing smaller.
_SAMPLED_DEPTH = 1000  # The number of sampled rows above the depth.


@step
def _sum_diagonal(m: int, diagonal: In, total: Sum) -> None:
    total[0] = diagonal[0]


@step
def _write_resolved_scores(m: int, x: In, noise_floor: In, p: Out) -> None:
    for y in range(m):
        p[y] = where_positive(x[y] - noise_floor, x[y], 0.0)


@dataclass(frozen=True, eq=False)
class PageRankMethod(LinearMethod):
    """Its distributions are ``x``. The decision applies `degree_power` and `feature_weight` to them.

    `depth` counts the nodes of `node_type`, or all nodes if that is None.
    """

    name = "pagerank"

    damping: float = 0.95
    degree_power: float = 1.0
    feature_weight: float = 0.0
    depth: int = DEFAULT_DEPTH
    node_type: str | None = None
    start_from: NodeValues | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("damping", self.damping, maximum=MAX_DAMPING, exclude_minimum=True)
        check_number("degree_power", self.degree_power, maximum=1)
        check_number("feature_weight", self.feature_weight, maximum=MAX_FEATURE_WEIGHT)

    @property
    def score_format(self) -> ScoreFormat:
        return ScoreFormat.RANKING

    def check_graph(self, graph: Graph) -> None:
        if graph.directed:
            raise InputError(
                f"rank needs an undirected graph. Read or build the graph without {name_option('directed')}."
            )

    def fill_diagonal(self, engine: Engine, state: LinearState) -> None:
        engine.run_sweep(write_degree_diagonal, gather=1.0)
        state.coupling, state.atol = float(self.damping), self._rtol * _compute_min_score(engine)
        state.parameters |= {"damping": float(self.damping), "degree_power": float(self.degree_power)}
        if self.feature_weight:
            state.parameters["feature_weight"] = float(self.feature_weight)

    def fill_right_hand_side(self, engine: Engine, state: LinearState) -> float:
        seeds = engine.seeds
        engine.map_shards(partial(_write_right_hand_side, compute_total_weights(seeds), 1 - state.coupling))
        return 0.0

    def load_initial_guess(self, engine: Engine, state: LinearState) -> None:
        if self.start_from is not None:
            engine.map_shards(partial(_load_reachable_rows, self.start_from, *find_seeded_components(engine)))

    def run_iteration(self, engine: Engine, state: LinearState) -> IterationResult:
        depth = self.depth + len(engine.seeds.node)
        if state.relative_residual < 2 * self.tol and depth < len(engine.graph.get_type_rows(self.node_type)):
            state.atol = max(state.atol, self._rtol * _estimate_score_at_depth(engine, self.node_type, depth))
        return super().run_iteration(engine, state)

    def write_distributions(self, engine: Engine, state: LinearState) -> None:
        noise_floor = max(_compute_min_score(engine), state.noise_floor)
        engine.run_sweep(_write_resolved_scores, noise_floor=noise_floor)

    def finalize_fields(self, engine: Engine, state: LinearState) -> None:
        self.write_distributions(engine, state)
        names = (DISTRIBUTIONS_FIELD, DEGREE_FIELD)
        engine.allocate_fields({name: engine.fields[name] for name in names}, keep=names)

    @property
    def _rtol(self) -> float:
        return min(ROW_TOLERANCE_FACTOR * self.tol, 0.1)


def compute_total_weights(seeds: Seeds) -> np.ndarray:
    """Return the sum of the seeds' weights in each column."""
    return np.bincount(seeds.label, seeds.confidence, seeds.n_classes)


def compute_total_degree(engine: Engine) -> float:
    """Return the sum of `DEGREE_FIELD`."""
    return engine.run_sweep(_sum_diagonal)["total"] / engine.seeds.n_folds


def find_seeded_components(engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    """Return the components that contain seeds, and a mask of the columns in which each of them does."""
    components, groups = np.unique(get_seed_components(engine), return_inverse=True)
    is_seeded = np.zeros((len(components), engine.seeds.n_classes), bool)
    is_seeded[groups, engine.seeds.label] = True
    return components, is_seeded


def find_reachable_rows(shard: ShardView, components: np.ndarray, is_seeded: np.ndarray) -> np.ndarray:
    """Return an (n_rows, m) mask of the rows that have a path to a seed of each column."""
    groups = find_node_groups(shard, components)
    return is_seeded[groups] & (groups >= 0)[:, None]


def _load_reachable_rows(
    values: NodeValues, components: np.ndarray, is_seeded: np.ndarray, shard: ShardView
) -> None:
    """Elsewhere the solution is exactly 0, which the iteration would only approach."""
    shard.fields["x"][:] = values.read_rows(shard.shard_index) * find_reachable_rows(
        shard, components, is_seeded
    )


def _compute_min_score(engine: Engine) -> float:
    return _MIN_SCORE * engine.graph.n_nodes / compute_total_degree(engine)


def _write_right_hand_side(total_weights: np.ndarray, restart_probability: float, shard: ShardView) -> None:
    right_hand_side, seeds = shard.fields["residual"], shard.seeds
    right_hand_side[:] = 0
    weights = seeds.confidence / total_weights[seeds.label]
    right_hand_side[seeds.node - shard.start, seeds.label] = restart_probability * weights


def _estimate_score_at_depth(engine: Engine, node_type: str | None, depth: int) -> float:
    """Return the value that about `depth` rows of ``x`` reach in every column, from a sample of the rows."""
    stride = 1 + depth // _SAMPLED_DEPTH
    count = 1 + depth // stride
    samples = np.concatenate(engine.map_shards(partial(_sample_top_rows, node_type, stride, count)))
    return float(np.sort(samples, axis=0)[-count].min()) if count <= len(samples) else 0.0


def _sample_top_rows(node_type: str | None, stride: int, count: int, shard: ShardView) -> np.ndarray:
    """Return the `count` largest values of each column of ``x``, in every `stride`-th row of `node_type`."""
    mask = shard.graph.read_type_mask(shard.shard_index, node_type)
    return np.sort(shard.fields["x"][np.flatnonzero(mask)[::stride]], axis=0)[-count:]
