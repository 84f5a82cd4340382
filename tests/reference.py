"""Reference implementations of measure propagation: dense float64 equations, and a convex solver."""

import numpy as np
import scipy.sparse as sp
from scipy.special import rel_entr, softmax


def make_random_problem(seed, n=40, m=3, degree=4, n_seeds=8):
    """Return symmetric weights, seeds in the form for `propagate`, and their (n, m) distributions."""
    rng = np.random.default_rng(seed)
    weights = np.triu(rng.random((n, n)) * (rng.random((n, n)) < degree / n), 1)
    weights[0, 1] = 0.5
    r = np.zeros((n, m))
    r[rng.choice(n, n_seeds, replace=False), np.arange(n_seeds) % m] = 1
    seeds = {int(i): int(r[i].argmax()) for i in np.flatnonzero(r.any(axis=1))}
    return sp.csr_array(weights + weights.T), seeds, r


def compute_objective(matrix, r, p, q, mu, nu, alpha):
    """Compute C(p, q) term by term from its definition."""
    w = matrix.toarray() + alpha * np.eye(len(r))
    divergence = rel_entr(p[:, None], q[None]).sum(axis=2)
    return rel_entr(r, q).sum() + mu * (w * divergence)[w > 0].sum() + nu * rel_entr(p, 1 / r.shape[1]).sum()


def iterate_reference(matrix, r, mu, nu, alpha):
    """Yield (p, q, B) for each of the paper's iterations."""
    w, q = matrix.toarray() + alpha * np.eye(len(r)), np.full(r.shape, 1 / r.shape[1])
    gamma, weight = nu + mu * w.sum(axis=1), r.sum(axis=1) + mu * w.sum(axis=0)
    while True:
        p = softmax(mu * w @ np.log(q) / gamma[:, None], axis=1)
        q, previous_q = np.maximum((r + mu * w.T @ p) / weight[:, None], 1e-300), q
        yield p, q, weight @ np.log(q / previous_q).max(axis=1)


def solve_convex_problem(matrix, r, mu, nu, alpha):
    """Return (C*, p) from cvxpy, independently of the alternating steps."""
    import cvxpy as cp

    w = sp.coo_array(matrix + alpha * sp.eye_array(len(r)))
    p, q = cp.Variable(r.shape, nonneg=True), cp.Variable(r.shape, nonneg=True)
    edges = w.data @ cp.sum(cp.rel_entr(p[w.row], q[w.col]), axis=1)
    seeds = cp.sum(cp.rel_entr(r[r > 0], q[r > 0]))
    problem = cp.Problem(
        cp.Minimize(seeds + mu * edges + nu * cp.sum(cp.rel_entr(p, 1 / r.shape[1]))),
        [cp.sum(p, axis=1) == 1, cp.sum(q, axis=1) == 1],
    )
    return problem.solve(solver="CLARABEL"), p.value
