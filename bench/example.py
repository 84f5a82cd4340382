"""Draw the README's picture: three noisy spirals, labelled from five seeds each with the rule ``mass``."""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.sparse.csgraph import connected_components

import measureprop as mp

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
CLASS_COLORS = np.array(["#0072b2", "#e69f00", "#009e73"])
UNLABELED_COLOR = "#aab2ba"
POINTS_PER_CLASS, SEEDS_PER_CLASS = 700, 5


def make_spirals(rng):
    """Return (n, 2) points and their classes, with one spiral per class."""
    classes = np.repeat(np.arange(len(CLASS_COLORS)), POINTS_PER_CLASS)
    radii = np.sqrt(rng.uniform(0.02, 1, len(classes)))
    angles = 2 * np.pi * (radii + classes / len(CLASS_COLORS))
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return points + rng.normal(scale=0.05, size=points.shape), classes


def draw_graph(axes, title, points, graph, colors, seeds):
    """Draw the edges of `graph`, its nodes in `colors`, and `seeds`, a dict of classes by row, as stars."""
    edges = np.column_stack(sp.triu(graph).nonzero())
    axes.add_collection(LineCollection(points[edges], colors=UNLABELED_COLOR, linewidths=0.3, zorder=0))
    axes.scatter(*points.T, s=6, c=colors, linewidths=0)
    seed_colors = CLASS_COLORS[list(seeds.values())]
    axes.scatter(*points[list(seeds)].T, s=260, c=seed_colors, marker="*", edgecolors="black")
    axes.set(title=title, aspect="equal")
    axes.set_axis_off()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-directory", type=Path, default=DOCS_DIRECTORY)
    output_path = parser.parse_args().output_directory / "example.png"
    rng = np.random.default_rng(0)
    points, classes = make_spirals(rng)
    seeds = {
        int(row): label
        for label in range(len(CLASS_COLORS))
        for row in rng.choice(np.flatnonzero(classes == label), SEEDS_PER_CLASS, replace=False)
    }
    graph = mp.neighbor_graph(points)
    assert connected_components(graph)[0] == 1, "Disconnected spirals would be trivial to label."
    labels = mp.propagate(graph, seeds, rule="mass").labels
    colors = [UNLABELED_COLOR if label is None else CLASS_COLORS[label] for label in labels]

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    input_axes, result_axes = figure.subplots(1, 2)
    input_title = f"{len(points):,} nodes, {len(seeds)} seeds"
    draw_graph(input_axes, input_title, points, graph, UNLABELED_COLOR, seeds)
    draw_graph(result_axes, "Labelled by measureprop", points, graph, colors, seeds)
    figure.savefig(output_path, dpi=100, metadata={"Software": None})
    print(f"{np.mean(labels == classes):.1%} of the labels in {output_path} are correct.")


if __name__ == "__main__":
    main()
