"""The thesis's synthetic data sets. Each generator returns features ``X`` and targets ``y``."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from measureprop.core.validation import check_count, check_number

Dataset = tuple[np.ndarray, np.ndarray]


def make_gong(
    n_samples: int = 800, *, start: float = 0.4, noise_variance: float = 0.1, random_state: Any = None
) -> Dataset:
    """``y = sin(15 / x) / x`` plus Gaussian noise, at (n, 1) points drawn uniformly from `start` to 1.

    The frequency increases as x decreases, so no single bandwidth suits the whole range.
    """
    rng = check_random_state(random_state)
    x = rng.uniform(
        check_number("start", start, maximum=1, exclude_minimum=True), 1, check_count("n_samples", n_samples)
    )
    noise = rng.normal(0, np.sqrt(check_number("noise_variance", noise_variance)), len(x))
    return x[:, None], np.sin(15 / x) / x + noise


def make_circle(n_samples: int = 1000, *, random_state: Any = None) -> Dataset:
    """(n, 2) points drawn uniformly from a square, of class 1 inside a central circle of half its area.

    No line separates the classes, but similarity features do.
    """
    X = check_random_state(random_state).uniform(-1, 1, (check_count("n_samples", n_samples), 2))
    return X, ((X**2).sum(axis=1) < 2 / np.pi).astype(int)


def make_blobs_and_lines(
    n_samples: int = 1000,
    n_features: int = 50,
    *,
    n_centers: int = 20,
    n_flips: int = 2,
    random_state: Any = None,
) -> Dataset:
    """(n, d) bits and two classes, which need both native and similarity features.

    Half of the points are random, and their first bit is their class. The others copy one of
    `n_centers` random centers, with `n_flips` bits flipped, and take its class. The centers' classes
    are half 0 and half 1, whatever their first bits. The rows are shuffled.
    """
    rng = check_random_state(random_state)
    n, d = check_count("n_samples", n_samples), check_count("n_features", n_features)
    centers = rng.randint(2, size=(check_count("n_centers", n_centers), d))
    centers[:, 0] = np.arange(n_centers) // 2 % 2
    center_indices = rng.randint(n_centers, size=n // 2)
    flip_mask = rng.random_sample((n // 2, d)).argsort(axis=1) < check_count("n_flips", n_flips, 0, d)
    lines = rng.randint(2, size=(n - n // 2, d))
    X = np.vstack([centers[center_indices] ^ flip_mask, lines])
    y = np.concatenate([center_indices % 2, lines[:, 0]])
    order = rng.permutation(n)
    return X[order].astype(np.float64), y[order]
