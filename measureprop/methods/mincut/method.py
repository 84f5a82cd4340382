"""The randomized minimum cut as a method: a node's distribution is its fraction of the votes."""

from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.seeds import Seeds
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.shard_view import ShardView
from measureprop.methods.base import DISTRIBUTIONS_FIELD, Capabilities, IterationResult, Method, SolverState
from measureprop.methods.mincut.matrix import assemble_matrix
from measureprop.methods.mincut.voting import MAX_EDGES, CutOptions, vote_minimum_cuts


@dataclass(frozen=True)
class MincutMethod(CutOptions, Method[SolverState]):
    """Needs the complete matrix rather than sweeps, and finishes in one iteration."""

    name = "mincut"
    rule = "argmax"
    capabilities = Capabilities(in_memory=True)

    def initialize_state(self, engine: Engine) -> SolverState:
        self.check_graph(engine.graph)
        if engine.graph.n_edges > 2 * MAX_EDGES:
            raise InputError(
                f"The method {self.name} runs in memory, on at most {2 * MAX_EDGES:,} stored edges, and "
                f"this graph has {engine.graph.n_edges:,}. Use the method measure."
            )
        engine.allocate_fields({DISTRIBUTIONS_FIELD: Field(engine.seeds.n_classes)}, np.float64)
        return SolverState(parameters={}, resolution=1e-12)

    def run_iteration(self, engine: Engine, state: SolverState) -> IterationResult:
        matrix, labels = (
            assemble_matrix(engine.graph),
            _select_hard_labels(engine.seeds, engine.graph.n_nodes),
        )
        votes = vote_minimum_cuts(matrix, labels, engine.seeds.n_classes, self, engine.client)
        state.parameters = asdict(self) | {"noise": votes.noise}
        engine.map_shards(partial(_copy_rows, votes.fractions))
        return IterationResult(objective=0.0, bound=0.0, target=0.0, final=True)

    def write_distributions(self, engine: Engine, state: SolverState) -> None:
        """`run_iteration` has written them."""

    def update_seeds(self, engine: Engine, state: SolverState) -> None:
        """`run_iteration` reads the current seeds."""

    def finalize_fields(self, engine: Engine, state: SolverState) -> None:
        """There is no other field to free."""


def _select_hard_labels(seeds: Seeds, n_nodes: int) -> np.ndarray:
    """Return each seed's most probable class, and -1 for a seed with a tie and for every other node."""
    max_probability = np.zeros(n_nodes)
    np.maximum.at(max_probability, seeds.node, seeds.probability)
    top = seeds.select_entries((seeds.probability == max_probability[seeds.node]) & (seeds.confidence > 0))
    untied = top.select_entries(np.bincount(top.node)[top.node] == 1)
    labels = np.full(n_nodes, -1)
    labels[untied.node] = untied.label
    return labels


def _copy_rows(distributions: np.ndarray, shard: ShardView) -> None:
    shard.fields[DISTRIBUTIONS_FIELD][:] = distributions[shard.start : shard.stop]
