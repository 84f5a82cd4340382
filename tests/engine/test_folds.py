"""Folds of the seeds as extra columns of one sweep."""

import numpy as np
import pytest
import scipy.sparse as sp

from measureprop.api.prepare import prepare_problem
from measureprop.core.seeds import FoldedSeeds
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.methods.solver import run_solver
from measureprop.model_selection.fold_view import create_fold_engine
from tests.decision.graphs import generate_block_graph


def collect_distributions(engine):
    return np.concatenate(engine.map_shards(lambda view: view.fields["p"]))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("measure", {}),
        ("measure", {"degree_power": 0.5}),
        ("harmonic", {}),
        ("poisson", {}),
        ("spreading", {}),
    ],
)
def test_folded_solve_matches_separate_solves(method, options):
    matrix, truth = generate_block_graph([40, 50, 43])
    matrix, truth = sp.block_diag([matrix, matrix]).tocsr(), np.tile(truth, 2)
    seeds = {row: int(truth[row]) for row in range(0, len(truth), 5)} | {7: {0: 0.3, 2: 0.7}}
    problem = prepare_problem(matrix, seeds, method, tol=2e-5, shards=3, **options)
    graph, all_seeds = problem.graph, problem.seeds
    folds = [all_seeds.select_entries(all_seeds.node % 3 != index) for index in range(3)]

    def solve_with_seeds(seeds):
        engine = Engine(graph, seeds, LocalExecutor(graph))
        assert run_solver(engine, problem.method, 5000).converged
        return engine

    folded_engine = solve_with_seeds(FoldedSeeds.from_folds(folds))
    for index, seeds in enumerate(folds):
        actual = collect_distributions(create_fold_engine(folded_engine, index))
        assert actual == pytest.approx(collect_distributions(solve_with_seeds(seeds)), abs=2e-3)
