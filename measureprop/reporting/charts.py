"""Chart data, independent of the renderer. Every chart has a bounded size."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from measureprop.decision.base import INFERRED
from measureprop.reporting import text
from measureprop.reporting.text import JsonObject, format_label, select_largest

COLORS = ("#0072b2", "#e69f00", "#009e73")  # From Okabe and Ito's colour-blind-safe palette.

_MAX_CURVE_POINTS = 400
_FINE_BIN_COUNT = 100_000
_MAX_BINS = 40
_MAX_WORKERS = 16


@dataclass(frozen=True)
class RunData:
    """The attributes of a `Result`, and of any `Evaluation`, that charts are built from."""

    summary: JsonObject
    history: Sequence[JsonObject]
    shard_arrays: Sequence[Mapping[str, np.ndarray]]
    evaluation: JsonObject | None = None
    read_output_mask: Callable[[int], np.ndarray | bool] = lambda shard_index: True


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str


@dataclass(frozen=True)
class LineChart(Chart):
    """Lines over a shared `x`. If `filled`, it is a histogram and `x` holds the bin edges."""

    x_label: str
    y_label: str
    x: list[float]
    series: dict[str, list[float]]
    log_scale: bool = False
    filled: bool = False
    diagonal: bool = False


@dataclass(frozen=True)
class BarChart(Chart):
    """A bar for each name and series. `value_format` is a `str.format` template."""

    names: list[str]
    series: dict[str, list[float]]
    value_format: str


@dataclass(frozen=True)
class MatrixChart(Chart):
    """Counts by true and predicted class."""

    rows: list[str]
    columns: list[str]
    counts: list[list[int]]


def _build_convergence_chart(run: RunData) -> LineChart:
    indices = np.unique(np.linspace(0, len(run.history) - 1, _MAX_CURVE_POINTS).round().astype(int))
    series = {key: [run.history[i][key] for i in indices] for key in ("iteration", "objective", "bound")}
    caption = "The bound is the stopping measure. It restarts after each hold-out stage."
    return LineChart("Convergence", caption, "iteration", "", series.pop("iteration"), series, log_scale=True)


def _build_class_fraction_chart(run: RunData) -> BarChart | None:
    if not (classes := run.summary["classes"]):
        return None
    sizes = [max(row["seed_share"], row["predicted_share"]) for row in classes]
    rows = [classes[y] for y in select_largest(sizes, text.MAX_CLASSES_SHOWN)]
    series = {"seeds": [row["seed_share"] for row in rows]}
    series["predicted"] = [row["predicted_share"] for row in rows]
    caption = "Each class's fraction of the seeds, and of the inferred nodes."
    if len(rows) < len(classes):
        caption += f" These are the {len(rows)} largest of {len(classes):,}."
    names = [format_label(row["label"]) for row in rows]
    return BarChart("Class shares", caption, names, series, "{:.1%}" if max(sizes) > 0.02 else "{:.3%}")


def _build_confidence_chart(run: RunData) -> LineChart | None:
    """Accumulate a fine histogram shard by shard, and merge its bins over the occupied range."""
    if not run.summary["classes"] or not run.summary["status"]["inferred"]:
        return None
    name, caption = "probability", "Calibrated on held-out seeds."
    if name not in run.shard_arrays[0]:
        name, caption = "score", "Scores are uncalibrated: they rank labels, but do not estimate accuracy."
    fine_counts = np.zeros(_FINE_BIN_COUNT, np.int64)
    for shard_index, arrays in enumerate(run.shard_arrays):
        is_inferred = (arrays["status"] == INFERRED) & run.read_output_mask(shard_index)
        bins = (np.nan_to_num(arrays[name][is_inferred]) * _FINE_BIN_COUNT).astype(np.int64)
        fine_counts += np.bincount(bins.clip(0, _FINE_BIN_COUNT - 1), minlength=_FINE_BIN_COUNT)
    first_bin, last_bin = np.flatnonzero(fine_counts)[[0, -1]]
    width = (last_bin - first_bin) // _MAX_BINS + 1
    bin_edges = np.arange(last_bin + 1, first_bin - width, -width)[::-1].clip(0)
    series = {"": np.diff(np.append(0, fine_counts.cumsum())[bin_edges]).tolist()}
    x = (bin_edges / _FINE_BIN_COUNT).tolist()
    return LineChart("Confidence", caption, f"{name} of the label", "inferred nodes", x, series, filled=True)


def _build_reliability_chart(run: RunData) -> LineChart | None:
    if run.evaluation is None or not (bins := run.evaluation["reliability"]):
        return None
    name, hint = "score", "A rising line means that it ranks well."
    if calibrated := run.evaluation["calibrated"]:
        name, hint = "probability", "Perfect calibration lies on the diagonal."
    caption = f"The scored nodes in equal-sized bins by {name}. {hint}"
    x, y = ([row[key] for row in bins] for key in ("confidence", "accuracy"))
    return LineChart("Reliability", caption, f"mean {name}", "accuracy", x, {"": y}, diagonal=calibrated)


def _build_confusion_chart(run: RunData) -> MatrixChart | None:
    if run.evaluation is None:
        return None
    rows, columns, counts = text.build_confusion_matrix(run.evaluation)
    caption = "True classes down, predicted across, shaded by fraction of the row."
    if rows[-1] == text.OTHER_CLASSES:
        caption += f" Of {len(run.evaluation['classes']):,} classes, the smaller are pooled, correct or not."
    return MatrixChart("Confusion", caption, rows, columns, counts)


def _build_phase_chart(run: RunData) -> BarChart | None:
    if not (seconds := run.summary["seconds"]):
        return None
    names = list(map(format_label, seconds))
    return BarChart("Time per phase", "", names, {"": list(seconds.values())}, "{:,.3f} s")


def _build_worker_chart(run: RunData) -> BarChart | None:
    if not (workers := run.summary.get("workers")):
        return None
    rows = [workers[i] for i in select_largest([row["kernel_seconds"] for row in workers], _MAX_WORKERS)]
    series = {name: [row[f"{name}_seconds"] for row in rows] for name in ("kernel", "exchange", "waiting")}
    caption = f"The {len(rows)} busiest of {len(workers):,} workers." if len(rows) < len(workers) else ""
    names = [format_label(row["address"].rpartition("://")[2]) for row in rows]
    return BarChart("Time per worker", caption, names, series, "{:,.3f} s")


# By the `kind` of `Result.plot`. A builder returns None if the run has no data for its chart.
CHART_BUILDERS: dict[str, Callable[[RunData], Chart | None]] = {
    "convergence": _build_convergence_chart,
    "shares": _build_class_fraction_chart,
    "confidence": _build_confidence_chart,
    "reliability": _build_reliability_chart,
    "confusion": _build_confusion_chart,
    "phases": _build_phase_chart,
    "workers": _build_worker_chart,
}
