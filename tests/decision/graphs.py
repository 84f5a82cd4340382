"""Small graphs with known classes."""

import numpy as np
import scipy.sparse as sp


def generate_block_graph(sizes, within_fraction=0.85, degree=6, seed=0):
    """Return a random graph with about `within_fraction` of its edges within classes, and the classes."""
    rng = np.random.default_rng(seed)
    truth, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum([0, *sizes])
    n = len(truth)
    source = np.tile(np.arange(n), degree)
    within = starts[truth[source]] + rng.integers(np.array(sizes)[truth[source]])
    target = np.where(rng.random(len(source)) < within_fraction, within, rng.integers(n, size=len(source)))
    directed = sp.csr_matrix((np.ones(len(source)), (source, target)), shape=(n, n))
    return directed + directed.T, truth


def sample_seeds(truth, count, seed=0):
    rows = np.random.default_rng(seed).choice(len(truth), count, replace=False)
    return {int(row): int(truth[row]) for row in rows}


def compute_accuracy(result, truth):
    return np.mean((result.labels == truth)[result.status != "seed"])
