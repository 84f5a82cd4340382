"""The fold chooser."""

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.core.gather import gather_ids
from measureprop.decision.folds import order_candidates, shuffle_candidates, split_folds

# Two paths, 0-19 and 20-29, and the edge 30-31. Seeds 19, 29 and 30 are singletons.
MATRIX = sp.block_diag([sp.eye_array(n, k=1) for n in (20, 10, 2)])
SEEDS = dict.fromkeys([*range(8), 20, 21], "a") | dict.fromkeys([10, 11, 12, 13, 29, 30], "b") | {19: "c"}


def select_ids(select_entries, **options):
    problem = mp.propagate(MATRIX, SEEDS, **options).problem
    nodes = problem.seeds.node[select_entries(problem.graph, problem.seeds)]
    return np.array(gather_ids(problem.graph, nodes).to_pylist())


@pytest.mark.parametrize(("include_singletons", "excluded"), [(False, {19, 29, 30}), (True, {30})])
def test_every_component_retains_a_seed(include_singletons, excluded):
    ids = select_ids(lambda graph, seeds: order_candidates(graph, seeds, None, include_singletons))
    assert sorted(ids) == sorted(SEEDS.keys() - excluded)


def test_folds_are_disjoint_and_stratified():
    ids = select_ids(order_candidates)
    folds = split_folds(ids, 2)
    assert sorted(np.concatenate(folds)) == sorted(ids)
    for fold in folds:
        assert np.bincount(fold // 10).tolist() == [4, 2, 1]


def test_random_order_is_invariant_to_node_order_and_shards():
    def shuffle_all(graph, seeds):
        return shuffle_candidates(graph, seeds, np.arange(len(seeds.node)), random_state=1)

    expected = select_ids(shuffle_all, ordering="none")
    np.testing.assert_array_equal(select_ids(shuffle_all, ordering="rcm", shards=3), expected)
