"""Charts on matplotlib axes."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.reporting.charts import CHART_BUILDERS, COLORS, BarChart, LineChart, MatrixChart, RunData
from measureprop.reporting.text import format_label


def plot_chart(kind: str, run: RunData, ax: Any) -> Any:
    """Draw the chart `kind` of `CHART_BUILDERS` on `ax`, or on new axes, and return the axes."""
    if kind not in CHART_BUILDERS:
        raise InputError(f"kind must be one of {', '.join(CHART_BUILDERS)}, not {kind!r}.")
    if (chart := CHART_BUILDERS[kind](run)) is None:
        needs_evaluation = kind in ("reliability", "confusion") and run.evaluation is None
        hint = " Pass evaluation=evaluate(result)." if needs_evaluation else ""
        raise InputError(f"This run has no data for kind={kind!r}.{hint}")
    ax = create_axes() if ax is None else ax
    if isinstance(chart, LineChart):
        _plot_lines(chart, ax)
    elif isinstance(chart, BarChart):
        _plot_bars(chart, ax)
    elif isinstance(chart, MatrixChart):
        _plot_matrix(chart, ax)
    ax.set_title(chart.title)
    if isinstance(chart, LineChart | BarChart) and len(chart.series) > 1:
        ax.legend()
    return ax


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise InputError("Plots need matplotlib: pip install matplotlib.")


def create_axes() -> Any:
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _plot_lines(chart: LineChart, ax: Any) -> None:
    for (name, values), color in zip(chart.series.items(), COLORS, strict=False):
        if chart.filled:
            ax.stairs(values, chart.x, fill=True, color=color)
        else:
            ax.plot(chart.x, values, marker="o" if len(values) <= 20 else "", color=color, label=name)
    if chart.diagonal:
        ax.plot([0, 1], [0, 1], "--", color="gray")
    if chart.log_scale and max(map(max, chart.series.values())) > 0:
        ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel=chart.x_label, ylabel=chart.y_label)


def _plot_bars(chart: BarChart, ax: Any) -> None:
    height = 0.8 / len(chart.series)
    for index, (name, values) in enumerate(chart.series.items()):
        positions = np.arange(len(values)) + (index + 0.5) * height - 0.4
        ax.barh(positions, values, height, color=COLORS[index], label=name)
    _set_tick_labels(ax.yaxis, chart.names)
    ax.xaxis.set_major_formatter(lambda value, _: chart.value_format.format(value))
    ax.locator_params(axis="x", nbins=5)
    ax.invert_yaxis()


def _plot_matrix(chart: MatrixChart, ax: Any) -> None:
    counts = np.array(chart.counts)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    ax.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        color = "white" if fractions[row, column] > 0.6 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", color=color, size="small")
    _set_tick_labels(ax.yaxis, chart.rows)
    _set_tick_labels(ax.xaxis, chart.columns, rotation=90)
    ax.set(xlabel="predicted", ylabel="true")


def _set_tick_labels(axis: Any, names: list[str], **style: Any) -> None:
    # Disable mathtext, since labels may contain dollar signs.
    axis.set_ticks(range(len(names)), [format_label(name, 24) for name in names], parse_math=False, **style)
