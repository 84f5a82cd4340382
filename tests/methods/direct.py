"""Small graphs, and each linear method's solution by a dense direct solve."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax, xlogy


def make_random_graph(n, seed=0, directed=False):
    """A connected graph whose weights are exact in float32: a ring, and some chords."""
    rng = np.random.default_rng(seed)
    weights = rng.integers(1, 17, (n, n)) / 8 * (rng.random((n, n)) < 2 / n)
    weights[np.arange(n), (np.arange(n) + 1) % n] = 1
    np.fill_diagonal(weights, 0)
    return sp.csr_matrix(weights if directed else np.maximum(weights, weights.T))


def make_path_graph(n):
    return sp.diags([np.ones(n - 1)] * 2, [-1, 1], format="csr")


def make_seed_matrix(n, seeds):
    """``R``, for seeds whose labels are 0, 1, ..."""
    rows = {node: labels if isinstance(labels, dict) else {labels: 1} for node, labels in seeds.items()}
    r = np.zeros((n, 1 + max(max(row) for row in rows.values())))
    for node, row in rows.items():
        r[node, list(row)] = np.array(list(row.values())) / sum(row.values())
    return r


def _compute_laplacian(w):
    return np.diag(w.sum(axis=1)) - w


def _normalize_rows(scores):
    return scores / scores.sum(axis=1, keepdims=True)


def solve_harmonic(w, r):
    free, f = r.sum(axis=1) == 0, r.copy()
    f[free] = np.linalg.solve(_compute_laplacian(w)[free][:, free], w[free] @ r)
    return f, np.sum(f * (_compute_laplacian(w) @ f))


def solve_spreading(w, r, alpha=0.9):
    s = w / np.sqrt(np.outer(w.sum(axis=1), w.sum(axis=1)))
    f = np.linalg.solve(np.eye(len(w)) - alpha * s, (1 - alpha) * r)
    return _normalize_rows(f), alpha * np.sum(f * (f - s @ f)) + (1 - alpha) * np.sum((f - r) ** 2)


def solve_poisson(w, r):
    component, delta = connected_components(w)[1], r.sum(axis=1, keepdims=True)
    same_component = component[:, None] == component
    source = r - delta * (same_component @ r) / (same_component @ delta)
    f = np.linalg.pinv(_compute_laplacian(w), hermitian=True, rcond=1e-12) @ source
    volume = same_component * w.sum(axis=1)
    f -= _normalize_rows(volume) @ f
    return softmax(f, axis=1), -np.sum(f * source)


def solve_squared(w, r, mu=None, nu=1e-4):
    mu, delta, u = mu or 0.1 / w.sum(axis=1).mean(), r.sum(axis=1), 1 / r.shape[1]
    p = np.linalg.solve(np.diag(delta + nu) + mu * _compute_laplacian(w), r + nu * u)
    fit = np.sum(delta[:, None] * (r / np.maximum(delta, 1e-9)[:, None] - p) ** 2)
    return p, fit + mu * np.sum(p * (_compute_laplacian(w) @ p)) + nu * np.sum((p - u) ** 2)


def solve_adsorption(w, r, mu1=1, mu2=0.01, mu3=0.01, beta=2):
    entropy, seeded = (
        -xlogy(_normalize_rows(w), _normalize_rows(w)).sum(axis=1) / np.log(2),
        r.sum(axis=1) > 0,
    )
    continuation = np.log(beta) / np.log(beta + entropy)
    injection = seeded * (1 - continuation) * np.sqrt(entropy)
    continuation[seeded & (entropy == 0)], injection[seeded & (entropy == 0)] = 0.01, 0.99
    continuation, injection = (
        weight / np.maximum(continuation + injection, 1) for weight in (continuation, injection)
    )
    smooth = mu2 * _compute_laplacian((continuation[:, None] + continuation) * w) + mu3 * np.eye(len(w))
    f = np.linalg.solve(mu1 * np.diag(injection) + smooth, mu1 * injection[:, None] * r)
    return _normalize_rows(f), mu1 * np.sum(injection[:, None] * (f - r) ** 2) + np.sum(f * (smooth @ f))


SOLVERS = {
    solve.__name__.removeprefix("solve_"): solve
    for solve in (solve_harmonic, solve_spreading, solve_poisson, solve_squared, solve_adsorption)
}
