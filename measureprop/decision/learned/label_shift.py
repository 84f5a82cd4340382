"""Compare held-out seeds with unlabeled nodes, since seeds are often not a random sample.

A model that is fitted on the seeds learns their class fractions. If the graph's differ, its predictions on
unlabeled nodes reveal that (Saerens, Latinne and Decaestecker, 2002).
"""

from typing import NamedTuple

import numpy as np

from measureprop.decision.learned.logit import apply_softmax

HARDER_SEEDS = "the seeds are harder to predict than the unlabeled nodes, as are those that suggest selects"
ATYPICAL_SEEDS = "the seeds are easier to predict than the unlabeled nodes, or differ from them in degree"

_RELIABLE_CLASS_SEEDS = 25  # With this many per class, estimated log fractions are shrunk by half.
_PSEUDO_COUNT = 2.0  # Per class: the Dirichlet prior of the graph's fractions, if the seeds are not random.
_EM_ITERATIONS = 40
# The prior log odds that the seeds are not random, with and without equal counts in most classes.
_STRATIFIED_LOG_ODDS, _DEFAULT_LOG_ODDS = 4.0, -2.0
# Two means differ if their gap exceeds all three: in standard errors, in standard deviations, and as is.
_MAX_Z_SCORE, _MAX_EFFECT_SIZE, _MIN_GAP = 3.0, 0.15, 0.01


class Population(NamedTuple):
    """The model's (n, m) logits at some nodes, and the logarithms of their edge counts."""

    logits: np.ndarray
    log_counts: np.ndarray


def correct_label_shift(
    seeds: Population,
    nodes: Population,
    targets: np.ndarray,
    seed_counts: np.ndarray,
    class_priors: np.ndarray | None,
) -> tuple[np.ndarray, str | None]:
    """Return each class's fraction of the graph over its fraction of the seeds, whose classes are `targets`.

    Also return how the seeds, weighted by those ratios, differ from the unlabeled `nodes`, if they do. An
    estimated shift that leaves a difference is discarded: the nodes may be of a kind that has no seeds.
    """
    seed_fractions = apply_softmax(seeds.logits).mean(axis=0, dtype=np.float64)
    if class_priors is not None:
        ratios = np.maximum(class_priors, 1e-9) / seed_fractions
        return ratios, _find_difference(seeds, nodes, targets, ratios)
    is_stratified, m = are_counts_stratified(seed_counts), len(seed_counts)
    sample_size = 1 / (1 / len(seeds.logits) + 1 / len(nodes.logits))  # Both samples are noisy.
    fractions, log_odds = _estimate_fractions(apply_softmax(nodes.logits) / seed_fractions, sample_size)
    log_odds += _STRATIFIED_LOG_ODDS if is_stratified else _DEFAULT_LOG_ODDS
    shift_probability = (1 + np.tanh(log_odds / 2)) / 2
    difference = _find_difference(seeds, nodes, targets, (fractions / seed_fractions) ** shift_probability)
    if difference and not is_stratified:
        return np.ones(m), difference
    fractions **= sample_size / (sample_size + m * _RELIABLE_CLASS_SEEDS)
    return (fractions / fractions.sum() / seed_fractions) ** shift_probability, difference


def are_counts_stratified(seed_counts: np.ndarray) -> bool:
    """Return whether most classes have the same count, above 2, which random sampling rarely gives."""
    values, multiplicities = np.unique(seed_counts.round(), return_counts=True)
    return bool(np.any((values > 2) & (2 * multiplicities > len(seed_counts))))


def _estimate_fractions(likelihoods: np.ndarray, sample_size: float) -> tuple[np.ndarray, float]:
    """Return the nodes' class fractions, and the log Bayes factor against those of the seeds.

    `likelihoods` are the nodes' probabilities over the seeds' fractions. The estimate is by expectation
    maximization, and the factor a Laplace approximation with a diagonal Hessian.
    """
    n, m = likelihoods.shape
    fractions = np.full(m, 1 / m)
    for _ in range(_EM_ITERATIONS):
        counts = fractions * (1 / (likelihoods @ fractions) @ likelihoods) * sample_size / n
        fractions = (counts + _PSEUDO_COUNT) / (sample_size + m * _PSEUDO_COUNT)
    evidence = likelihoods @ fractions
    information = sample_size * (likelihoods * fractions / evidence[:, None]).var(axis=0)
    log_factor = sample_size * np.log(evidence).mean() + _PSEUDO_COUNT * np.log(m * fractions).sum()
    return fractions, log_factor - np.log1p(information / _PSEUDO_COUNT).sum() * (m - 1) / (2 * m)


def _find_difference(
    seeds: Population, nodes: Population, targets: np.ndarray, ratios: np.ndarray
) -> str | None:
    """Compare the confidence and the degree of the nodes with those of the seeds, weighted by class."""
    weights = targets @ ratios / np.sum(targets @ ratios)
    standard_error = np.sqrt(weights @ weights + 1 / len(nodes.logits))

    def compute_significant_gap(seed_values: np.ndarray, node_values: np.ndarray) -> float:
        gap, deviation = weights @ seed_values - node_values.mean(), max(seed_values.std(), node_values.std())
        return (
            gap
            if abs(gap) > deviation * max(_MAX_Z_SCORE * standard_error, _MAX_EFFECT_SIZE) + _MIN_GAP
            else 0.0
        )

    gap = compute_significant_gap(
        *(apply_softmax(group.logits + np.log(ratios)).max(axis=1) for group in (seeds, nodes))
    )
    if gap < 0:
        return HARDER_SEEDS
    return ATYPICAL_SEEDS if gap or compute_significant_gap(seeds.log_counts, nodes.log_counts) else None
