"""A plot of how well a similarity separates the classes."""

from typing import Any, Unpack

import numpy as np

from measureprop.learners.similarity import SimilarityKeywords, similarity_margins
from measureprop.reporting.plots import create_axes


def plot_margins(
    X: Any, y: Any, ax: Any = None, label: str | None = None, **options: Unpack[SimilarityKeywords]
) -> Any:
    """Draw `similarity_margins`, sorted, on the matplotlib axes `ax` or on new ones, and return the axes."""
    margins = similarity_margins(X, y, **options)
    ax = create_axes() if ax is None else ax
    ax.plot(np.sort(margins), label=label)
    ax.axhline(0, color="grey", linewidth=0.8)
    ax.set(xlabel="points, sorted by margin", ylabel="similarity to own class − to the other")
    if label is not None:
        ax.legend()
    return ax
