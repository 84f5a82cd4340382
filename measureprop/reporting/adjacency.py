"""A plot of a graph's sparsity pattern, before and after ordering."""

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.io.writers.output import check_output, open_atomic
from measureprop.partition.locality import compute_adjacency_histograms
from measureprop.reporting.plots import require_matplotlib

_FORMATS = ("png", "pdf", "svg")


def draw_adjacency(graph: Graph, path: str) -> None:
    """Write the plot to `path`, whose suffix determines the format."""
    if (file_format := path.rpartition(".")[2].lower()) not in _FORMATS:
        raise InputError(f"Cannot infer the format of {path}. Use the suffix .png, .pdf or .svg.")
    check_output(path, [graph.path], table=False)
    require_matplotlib()
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    patterns = compute_adjacency_histograms(graph)
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    color_norm = LogNorm(0.5, max(*(pattern.max() for pattern in patterns), 2))
    titles = "Input order", "Stored order"
    for axes, pattern, title in zip(figure.subplots(1, 2), patterns, titles, strict=True):
        image = axes.imshow(pattern, "Blues", color_norm, extent=(0, graph.n_nodes, graph.n_nodes, 0))
        axes.set_title(title)
    figure.colorbar(image, ax=figure.axes, label="stored edges")
    with open_atomic(path) as file:
        figure.savefig(file, format=file_format, dpi=120)
