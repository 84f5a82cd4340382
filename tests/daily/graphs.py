"""Graphs with communities, and PageRank by a direct solve."""

import numpy as np
import scipy.sparse as sp
from click.testing import CliRunner

from measureprop.cli.main import main


def make_communities(n=240, n_classes=3, random_state=0):
    """Return a connected, weighted matrix, and each node's community."""
    rng, truth = np.random.default_rng(random_state), np.arange(n) % n_classes
    is_edge = rng.random((n, n)) < np.where(truth[:, None] == truth, 8 * n_classes / n, 1 / n)
    weights = np.triu(is_edge * rng.uniform(0.5, 2, (n, n)), 1) + 0.1 * np.eye(n, k=1)
    return sp.csr_array(weights + weights.T), truth


def solve_pagerank(matrix, weights, damping=0.95, degree_power=1.0):
    """Return PageRank from the seeds ``{row: weight}``, by its definition, over a power of the degree."""
    dense = matrix.toarray()
    degree, restart = dense.sum(axis=0), np.zeros(len(dense))
    degree[degree == 0] = 1
    restart[list(weights)] = list(weights.values())
    pagerank = np.linalg.solve(
        np.eye(len(dense)) - damping * dense / degree, (1 - damping) * restart / restart.sum()
    )
    return pagerank / degree**degree_power


def list_edges(matrix):
    """Return the upper triangle as ``(source, target, weight)`` with text ids."""
    edges = sp.triu(matrix).tocoo()
    return [(f"n{i}", f"n{j}", float(w)) for i, j, w in zip(edges.row, edges.col, edges.data, strict=True)]


def write_csv(path, header, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header.split(","), *rows]))
    return path


def run_command(*arguments, exit_code=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == exit_code, outcome.output
    return outcome
