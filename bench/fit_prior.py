"""Fit the priors of the learned decision on real labeled graphs, and write the package's data file.

Each case, a graph with a draw of seeds, gives channels at nodes whose classes are known. A conditional logit
is fitted to each case. A prior is the mean and the covariance of those weights over the cases.
The channels are cached on disk, so delete that cache after changing their code.
"""

import argparse
import functools
import json
from pathlib import Path

import numpy as np

from bench import graphs, labeled_graphs
from measureprop.api.prepare import prepare_problem
from measureprop.decision.learned import channels, model, ridge
from measureprop.decision.learned.logit import fit_logit
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.methods.solver import run_solver

# For each prior: its channels, and the seedings of its cases. With many seeds, a prior hardly matters.
PRIORS = {
    "unfitted": (channels.PRIOR_CHANNELS, ("5 per class", "2%")),
    "edges": (channels.EDGE_CHANNELS, ("5 per class", "2%", "10%")),
    "features": ((*channels.EDGE_CHANNELS, *ridge.FEATURE_CHANNELS), ("5 per class", "2%", "10%")),
}
DRAW = -1  # The benchmarks score the draws from 0.

_SAMPLE_ROWS = 1500
_CASE_SD = 1.0  # Of the prior of a case's own fit, which keeps the weights of redundant channels small.
_COVARIANCE_FACTOR = 0.5  # A few held-out seeds give noisier weights than the Gaussian model implies.


def sample_case(data, name, seeding):
    """Return the channels of some unlabeled nodes of a case, and their one-hot classes."""
    matrix, truth = labeled_graphs.load_graph(data, name)
    rows = labeled_graphs.draw_seeds(truth, seeding, DRAW)
    problem = prepare_problem(
        matrix,
        graphs.get_seed_labels(truth, rows),
        ordering="none",
        shards=1,
        node_features=labeled_graphs.load_features(data, name),
    )
    engine = Engine(problem.graph, problem.seeds, LocalExecutor(problem.graph))
    resolution = run_solver(engine, problem.method, problem.max_iter).state.resolution
    node_truth = truth[problem.graph.read_input_rows(0)]
    candidates = np.setdiff1d(np.flatnonzero(node_truth >= 0), problem.seeds.node)
    nodes = np.sort(np.random.default_rng(0).permutation(candidates)[:_SAMPLE_ROWS])
    fractions = channels.compute_seed_fractions(problem.seeds)
    sample = channels.sample_channels(
        engine, problem.features, resolution, fractions, nodes, np.zeros_like(nodes)
    )
    return sample, np.eye(len(fractions), dtype=np.float32)[node_truth[nodes]]


def load_case(data, name, seeding):
    """Return `sample_case`, cached on disk."""
    file = graphs.CACHE / f"channels-{Path(name).name}-{seeding}.npz"
    if not file.exists():
        sample, targets = sample_case(data, name, seeding)
        np.savez(file, targets=targets, **sample.channels)
    with np.load(file) as saved:
        targets = saved["targets"]
        return channels.ChannelSample(dict(saved), targets[:, :0]), targets


@functools.cache
def fit_case(data, name, seeding, channel_names):
    """Return the posterior mean and covariance of a case's weights, or None if it lacks a channel."""
    (sample, targets), k = load_case(data, name, seeding), len(channel_names)
    if not sample.channels.keys() >= set(channel_names):
        return None
    design = model.build_design(sample, channel_names)
    fit = fit_logit(design, targets, np.zeros(k), _CASE_SD**2 * np.eye(k), np.zeros(0))
    return fit.parameters, np.linalg.inv(fit.hessian)


def fit_priors(data, names):
    """Return the priors from the graphs `names`, as the JSON values of the data file."""
    priors = {}
    for prior_name, (channel_names, seedings) in PRIORS.items():
        posteriors = [fit_case(data, name, seeding, channel_names) for name in names for seeding in seedings]
        weights, covariances = map(np.array, zip(*filter(None, posteriors), strict=True))
        # Weighting by precision ignores a case in which a channel is constant.
        between = np.cov(weights.T) + 1e-3 * np.eye(len(channel_names))
        precisions = np.linalg.inv(between + covariances)
        mean = np.linalg.solve(precisions.sum(axis=0), (precisions @ weights[:, :, None]).sum(axis=0)[:, 0])
        covariance = _COVARIANCE_FACTOR * between
        is_unobserved = np.diagonal(covariances, 0, 1, 2).min(axis=0) > _CASE_SD**2 / 2
        covariance += np.diag(is_unobserved * (2 * _CASE_SD) ** 2)
        priors[prior_name] = {
            "channels": channel_names,
            "mean": mean.round(4).tolist(),
            "covariance": covariance.round(6).tolist(),
        }
    return priors


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="The directory of the real data sets.")
    parser.add_argument("--graphs", nargs="+", default=labeled_graphs.PRIOR_NAMES)
    parser.add_argument("--output", type=Path, default=Path(model.__file__).with_name(model.PRIOR_FILE))
    args = parser.parse_args()
    lines = [
        f" {json.dumps(name)}: {json.dumps(prior)}"
        for name, prior in fit_priors(args.data, args.graphs).items()
    ]
    args.output.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
