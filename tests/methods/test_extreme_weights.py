import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp

PATH = [(node, node + 1, 1.0) for node in range(9)]


@pytest.mark.parametrize("method", ["measure", "squared"])
def test_extreme_weight_in_another_component_changes_no_label(method):
    expected = mp.propagate(PATH, {0: "A", 9: "B"}, method, rule="argmax")
    result = mp.propagate([*PATH, (20, 21, 1e9)], {0: "A", 9: "B", 20: "A"}, method, rule="argmax")
    assert result.converged
    assert "".join(result.labels) == "AAAAABBBBBAA"
    assert result.summary["parameters"]["mu"] == pytest.approx(expected.summary["parameters"]["mu"])


@pytest.mark.parametrize(("node", "weight"), [(0, 1e5), (200, 1e10)], ids=["at a seed", "elsewhere"])
def test_one_extreme_weight_changes_few_labels(node, weight):
    rng, size = np.random.default_rng(0), 1000
    sources = rng.integers(2 * size, size=10 * size)
    communities = (sources // size + (rng.random(len(sources)) < 0.02)) % 2
    endpoints = (
        np.append(sources, node),
        np.append(communities * size + rng.integers(size, size=len(sources)), 100),
    )
    seeds = {row: row // size for row in [*range(10), *range(size, size + 10)]}

    def count_errors(weight):
        matrix = sp.csr_array((np.append(np.ones(len(sources)), weight), endpoints), (2 * size, 2 * size))
        result = mp.propagate(matrix, seeds, rule="mass", max_iter=100)
        return np.count_nonzero(result.labels != np.arange(2 * size) // size)

    assert count_errors(weight) <= count_errors(1.0) + 2 < 10
