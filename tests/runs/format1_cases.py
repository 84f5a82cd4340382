"""The calls that wrote ``fixtures/format1/runs.tar.xz``. Never change them: the archive holds their digests.

The inputs come from integer arithmetic, so that they do not depend on a random generator's version.
"""

import numpy as np
import scipy.sparse as sp

import measureprop as mp


def make_ring(node_count, hops=(1, 2, 5)):
    """Return a weighted ring with edges of the lengths `hops`, and four isolated nodes after it."""
    ring_size = node_count - 4
    sources = np.repeat(np.arange(ring_size), len(hops))
    targets = (sources + np.tile(hops, ring_size)) % ring_size
    weights = (1 + (sources * 7 + targets * targets * 3) % 8) / 8
    return sp.csr_matrix((weights, (sources, targets)), (node_count, node_count))


SMALL = make_ring(124)
FEW_SEEDS = {3: "a", 21: "a", 50: "b", 66: "b", 95: "c"}
DENSE_SEEDS = {node: "abc"[(node // 40 + (node % 21 == 0)) % 3] for node in range(0, 120, 3)}
SOFT_SEEDS = FEW_SEEDS | {35: {"a": 0.5, "b": 0.5}, 80: {"b": 0.25, "c": 0.75}}
SKEWED = make_ring(1204, (1, 3, 11))
SKEWED_SEEDS = {node: "aaaabc"[(node // 200 + (node % 33 == 0)) % 6] for node in range(0, 1200, 3)}
LARGE = make_ring(10_204, (1, 101))
LARGE_SEEDS = {node: "ab"[node // 5100] for node in range(100, 10_200, 850)}
NODE_PRIOR = (1 + (np.arange(124)[:, None] // 40 == np.arange(3))) / 4

ITERATIVE_METHODS = (
    *("measure", "measure-sparse", "squared", "squared-am", "multipliers"),
    *("harmonic", "spreading", "poisson", "adsorption"),
)

# Name: (graph, seeds, options). `start_from` and `params` are paths in the archive.
CASES = {
    **{method: (SMALL, FEW_SEEDS, {"method": method}) for method in ITERATIVE_METHODS},
    "mincut": (SMALL, {3: "a", 21: "a", 66: "b"}, {"method": "mincut", "n_cuts": 10}),
    "unaccelerated": (SMALL, DENSE_SEEDS, {"accelerate": False, "rule": "centred"}),
    "balance": (SMALL, FEW_SEEDS, {"kappa": 5.0}),
    "geometric_balance": (SMALL, FEW_SEEDS, {"kappa": 5.0, "balance_mean": "geometric"}),
    "held_out": (SKEWED, SKEWED_SEEDS, {}),
    "coarse_correction": (LARGE, LARGE_SEEDS, {}),
    "calibration": (SMALL, DENSE_SEEDS, {"min_confidence": 0.6}),
    "linear_calibration": (SMALL, DENSE_SEEDS, {"method": "poisson", "calibrate": True}),
    "refined_scores": (SKEWED, {node: "abc"[node // 400] for node in range(0, 1200, 40)}, {}),
    "top_k": (SMALL, FEW_SEEDS, {"top_k": 2, "rule": "mass"}),
    "top_classes": (SMALL, FEW_SEEDS | {110: "d"}, {"keep": 2, "top_k": 2}),
    "multi_label": (SMALL, SOFT_SEEDS, {"multi_label": True, "label_threshold": 0.5}),
    "class_priors": (SMALL, FEW_SEEDS, {"priors": "uniform", "p0": {"a": 0.5, "b": 0.3, "c": 0.2}}),
    "real_values": (SMALL, {3: 1.5, 50: -2.0, 95: 7.0}, {"method": "harmonic", "real_valued": True}),
    "node_prior": (SMALL, FEW_SEEDS, {"p0": NODE_PRIOR, "nu": 0.001}),
    "warm_start": (SKEWED, SKEWED_SEEDS | {1: "c"}, {"start_from": "held_out/finished", "tol": 1e-4}),
    "linear_warm_start": (SMALL, DENSE_SEEDS, {"method": "harmonic", "start_from": "harmonic/finished"}),
    "directed": (SMALL, DENSE_SEEDS, {"directed": True, "direction": "D1"}),
    "parameter_file": (SMALL, DENSE_SEEDS, {"params": "params.json"}),
    "float64_fallback": (SMALL, DENSE_SEEDS, {"tol": 2e-5, "mu": 1e-4, "nu": 0, "rule": "mass"}),
}


def run_case(name, root, **overrides):
    """Call `propagate` as the case `name` did, with the archive extracted in `root`."""
    graph, seeds, options = CASES[name]
    paths = {key: root / options[key] for key in ("start_from", "params") if key in options}
    return mp.propagate(graph, seeds, shards=2, ordering="none", **options | paths | overrides)
